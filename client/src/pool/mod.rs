//! Connections to a changing set of your own servers, in any protocol.
//!
//! A pool keeps three questions apart: which servers there are (a list, a [`Source`], and what
//! connections advertise), which of them to try next (a [`Selector`]), and when to try (a
//! [`Backoff`](crate::Backoff) and a [`Retry`]).

mod builder;
mod call;
mod connector;
mod driver;
mod event;
mod handle;
mod in_use;
mod line;
mod link;
mod plan;
mod source;
#[cfg(feature = "dns")]
mod srv;
#[cfg(test)]
pub(crate) mod tests;

#[cfg(any(feature = "outbox", feature = "standby"))]
pub use self::connector::Confirmation;
#[cfg(feature = "dns")]
pub use self::srv::Srv;
pub use self::{
    builder::PoolBuilder,
    call::Call,
    connector::{Advertiser, Connector, Fault, Target},
    event::Event,
    handle::{Pool, State},
    plan::Retry,
    source::Source,
};
pub(crate) use self::{call::CALL_TIMEOUT, driver::NO_CONNECTION, handle::Wait};
#[cfg(feature = "outbox")]
pub(crate) use self::{in_use::InUse, link::Needs};
pub use crate::servers::{
    Candidate, ConnectError, InOrder, Origin, Pick, PrimaryThenBackup, Selector, Server, Shuffled, Weighted,
};
