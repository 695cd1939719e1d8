//! The work that only a leader does: preparing writes for the log, and timing leases.
//!
//! All of it is done under a [`Leadership`](crate::raft::Leadership), so it has no effect outside that one Raft term.

mod key_locks;
mod lease_clock;
mod lessor;
mod pipelines;
mod timing;
mod writes;

pub(crate) use self::{lessor::Lessor, writes::Writer};
