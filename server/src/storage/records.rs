//! The records of the data directory. Peers exchange some of them too.
//!
//! Add fields, and never reuse a tag. Any other change needs a new format version and a migration.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::state::{ElapsedClock, Hash128, Roster};

/// The member that a data directory belongs to. It is written at creation, on entering a group, and at a recovery.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Identity {
    /// The Raft id, drawn at random and never reused.
    #[prost(fixed64, tag = 1)]
    pub(crate) id: u64,
    #[prost(string, tag = 2)]
    pub(crate) name: String,
    /// `None` until the member has entered a group.
    #[prost(message, optional, tag = 3)]
    pub(crate) bootstrap: Option<Bootstrap>,
}

/// How a group began: its id, its first epoch and its first members.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Bootstrap {
    #[prost(fixed64, tag = 1)]
    pub(crate) group: u64,
    #[prost(uint64, tag = 2)]
    pub(crate) epoch: u64,
    #[prost(btree_map = "fixed64, message", tag = 3)]
    pub(crate) members: BTreeMap<u64, Node>,
    /// The ids of the groups that this one was recovered from. It continues their log, and so has their first epoch.
    #[prost(fixed64, repeated, tag = 4)]
    pub(crate) succeeds: Vec<u64>,
}

/// A member's name and addresses.
#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Node {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(string, tag = 2)]
    pub(crate) peer_address: String,
    #[prost(string, tag = 3)]
    pub(crate) url: String,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Vote {
    #[prost(uint64, tag = 1)]
    pub(crate) term: u64,
    #[prost(fixed64, tag = 2)]
    pub(crate) member: u64,
    /// Whether a quorum granted it.
    #[prost(bool, tag = 3)]
    pub(crate) committed: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct LogId {
    #[prost(uint64, tag = 1)]
    pub(crate) term: u64,
    #[prost(uint64, tag = 2)]
    pub(crate) index: u64,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LogEntry {
    #[prost(message, required, tag = 1)]
    pub(crate) id: LogId,
    /// `None` is the blank entry with which a leader starts its term.
    #[prost(oneof = "Payload", tags = "2, 3")]
    pub(crate) payload: Option<Payload>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Payload {
    /// An encoded [`crate::state::Batch`].
    #[prost(bytes = "bytes", tag = 2)]
    Batch(Bytes),
    #[prost(message, tag = 3)]
    Membership(Membership),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Membership {
    /// There are two sets during a joint change, and otherwise one.
    #[prost(message, repeated, tag = 1)]
    pub(crate) voters: Vec<Voters>,
    /// Voters and learners.
    #[prost(btree_map = "fixed64, message", tag = 2)]
    pub(crate) nodes: BTreeMap<u64, Node>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Voters {
    #[prost(fixed64, repeated, tag = 1)]
    pub(crate) ids: Vec<u64>,
}

/// How much of the Raft log a state reflects.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Applied {
    #[prost(message, optional, tag = 1)]
    pub(crate) last: Option<LogId>,
    /// The entry that `membership` came from.
    #[prost(message, optional, tag = 2)]
    pub(crate) membership_entry: Option<LogId>,
    #[prost(message, required, tag = 3)]
    pub(crate) membership: Membership,
    /// The members that have left it, oldest first. They may not join again under these ids.
    #[prost(fixed64, repeated, tag = 4)]
    pub(crate) removed: Vec<u64>,
    /// The first entry of each of the latest terms, oldest first, with none left out in between.
    #[prost(message, repeated, tag = 5)]
    pub(crate) term_starts: Vec<LogId>,
}

/// The state's summary record. It is rewritten in the same atomic batch as every change to the state.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Head {
    #[prost(message, required, tag = 1)]
    pub(super) applied: Applied,
    #[prost(uint64, tag = 2)]
    pub(super) epoch: u64,
    #[prost(uint64, tag = 3)]
    pub(super) commit: u64,
    #[prost(message, required, tag = 4)]
    pub(super) digest: Hash128,
    /// The commit log holds every commit after this one.
    #[prost(uint64, tag = 5)]
    pub(super) oldest: u64,
    /// The size of the commit log's records.
    #[prost(uint64, tag = 6)]
    pub(super) commit_bytes: u64,
    #[prost(uint32, tag = 7)]
    pub(super) feature_level: u32,
    #[prost(message, optional, tag = 8)]
    pub(super) clock: Option<ElapsedClock>,
    /// The log has every unleased commit after this time, or with 0 every one. Release 0.1.0 leaves it out.
    #[prost(uint64, optional, tag = 9)]
    pub(super) log_cut_ms: Option<u64>,
    /// The size of the log's excerpts, and how many commits they hold.
    #[prost(uint64, tag = 10)]
    pub(super) excerpt_bytes: u64,
    #[prost(uint64, tag = 11)]
    pub(super) excerpt_commits: u64,
    #[prost(uint64, tag = 12)]
    pub(super) purges: u64,
    #[prost(uint64, tag = 13)]
    pub(super) purged_through: u64,
    #[prost(uint64, optional, tag = 14)]
    pub(super) events_forgotten_ms: Option<u64>,
    #[prost(message, optional, tag = 15)]
    pub(super) roster: Option<Roster>,
    /// The kept versions up to this number have rows, and later ones are only in their commits. With `None`, as in
    /// format 1, all have rows. It is never below `oldest`.
    #[prost(uint64, optional, tag = 16)]
    pub(super) rows_through: Option<u64>,
    /// The outcomes with lower serials have lapsed.
    #[prost(uint64, tag = 17)]
    pub(super) first_outcome: u64,
    #[prost(uint64, tag = 18)]
    pub(super) next_history_serial: u64,
    /// The [weight](super::commits::CommitRecord::weight) of the commits after `rows_through`.
    #[prost(uint64, tag = 19)]
    pub(super) rowless_bytes: u64,
}

/// One record of a state on its way to another member.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Row {
    /// The table's byte, and the key within the table.
    #[prost(bytes = "vec", tag = 1)]
    pub(super) key: Vec<u8>,
    #[prost(bytes = "vec", tag = 2)]
    pub(super) value: Vec<u8>,
}
