//! Runs Raft. This is the only folder that uses the openraft crate.
//!
//! [`RaftNode`] is this member's running Raft, and is the place to start reading. A [`Leadership`] offers what the
//! member may do while it leads in one term. [`RaftNode::call_leader`] takes a request to the leader, wherever that is.

mod config;
mod dead_leader;
mod elections;
mod fair_queue;
mod hold_back;
mod leader_client;
mod leadership;
mod log_store;
mod machine;
mod members;
mod network;
mod node;
mod proposer;
mod purge;
mod read_barrier;
mod rpc;
mod scrub;
mod stalls;
mod types;

#[cfg(test)]
pub(crate) use self::types::is_valid_entry;
pub(crate) use self::{
    config::RaftConfig,
    leader_client::{CallError, CallKind, LeaderCall, NOT_LEADER},
    leadership::Leadership,
    members::{Membership, MembershipChange},
    node::RaftNode,
    proposer::{EncodedCommand, Milestones, Proposed, Submitted},
    rpc::{IncomingSnapshot, RaftRpc},
    stalls::watch_for_stalls,
};

/// The target under which Raft's own lines appear in the log.
pub(crate) const RAFT_LOG_TARGET: &str = "openraft";
