//! The messages that members exchange.
//!
//! Members of adjacent releases must understand each other: add fields, and never reuse a tag.

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::{
    state::{Hash128, Outcome},
    storage::records::{Applied, Bootstrap, LogEntry, LogId, Node, Row, Vote},
};

#[derive(Clone, PartialEq, Message)]
pub(crate) struct RequestFrame {
    /// The response repeats this number.
    #[prost(uint64, tag = 1)]
    pub(crate) serial: u64,
    /// The recipient refuses any request but a probe unless this and `recipient` are its own ids. Otherwise a member whose
    /// disk was wiped would vote as its predecessor.
    #[prost(fixed64, tag = 2)]
    pub(crate) group: u64,
    #[prost(fixed64, tag = 3)]
    pub(crate) recipient: u64,
    /// This is `None` if the request is of a kind that a later release added.
    #[prost(oneof = "Request", tags = "4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18")]
    pub(crate) request: Option<Request>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Request {
    /// Asks for the recipient's [`Profile`].
    #[prost(message, tag = 4)]
    Probe(()),
    #[prost(message, tag = 5)]
    Append(Append),
    #[prost(message, tag = 6)]
    PreVote(VoteRequest),
    #[prost(message, tag = 7)]
    Vote(VoteRequest),
    #[prost(message, tag = 8)]
    TransferLeader(TransferLeader),
    #[prost(message, tag = 9)]
    SnapshotPiece(SnapshotPiece),
    #[prost(message, tag = 10)]
    SnapshotEnd(SnapshotEnd),
    /// Asks the leader how many entries a member must have applied before it answers a linearizable read.
    #[prost(message, tag = 11)]
    ReadIndex(()),
    /// An encoded [`crate::state::Command`]. Unless the leader must resolve it, these bytes go into the log.
    #[prost(bytes = "bytes", tag = 12)]
    Write(Bytes),
    #[prost(message, tag = 13)]
    Join(Join),
    #[prost(message, tag = 14)]
    Lease(LeaseRequest),
    #[prost(message, tag = 15)]
    Member(MemberCommand),
    /// Gives the sender's digest, and asks for the recipient's after the same log entry.
    #[prost(message, tag = 16)]
    Digest(Digest),
    #[prost(message, tag = 17)]
    Status(()),
    /// Asks whether the leader with this Raft id refuses the recipient's connections too. The response is `Done` if so.
    #[prost(fixed64, tag = 18)]
    IsLeaderDead(u64),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct ResponseFrame {
    #[prost(uint64, tag = 1)]
    pub(crate) serial: u64,
    #[prost(oneof = "Response", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15")]
    pub(crate) response: Option<Response>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Response {
    /// Nothing was done, for this reason.
    #[prost(string, tag = 2)]
    Refused(String),
    #[prost(message, tag = 3)]
    Done(()),
    #[prost(message, tag = 4)]
    Profile(Box<Profile>),
    /// The log does not have the entry that an append follows.
    #[prost(message, tag = 5)]
    Conflict(()),
    /// The recipient's vote. In response to an append, it is higher than the sender's.
    #[prost(message, tag = 6)]
    Vote(Vote),
    #[prost(message, tag = 7)]
    VoteResult(VoteResponse),
    #[prost(uint64, tag = 8)]
    ReadIndex(u64),
    #[prost(message, tag = 9)]
    Outcome(Outcome),
    /// The write may or may not apply.
    #[prost(message, tag = 10)]
    OutcomeUnknown(()),
    /// Not done yet, so try again: the join is under way, the digest is not known, or the write waited too long.
    #[prost(message, tag = 11)]
    Pending(()),
    #[prost(message, tag = 12)]
    Lease(LeaseResponse),
    #[prost(message, tag = 13)]
    Digest(Digest),
    /// The body of `/v1/status`, whose format is as stable as that of these messages.
    #[prost(string, tag = 14)]
    Status(String),
    /// The append is done, and the recipient has no watchers, so news of a commit is not urgent for it.
    #[prost(message, tag = 15)]
    DoneUnwatched(()),
}

/// Asks the leader to remove the member `name`, or else to make that member the leader.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct MemberCommand {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(bool, tag = 2)]
    pub(crate) is_removal: bool,
    /// The name of the token that asks.
    #[prost(string, tag = 3)]
    pub(crate) author: String,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Digest {
    /// The name of the member that has it.
    #[prost(string, tag = 1)]
    pub(crate) member: String,
    #[prost(string, tag = 2)]
    pub(crate) cursor: String,
    #[prost(message, required, tag = 3)]
    pub(crate) digest: Hash128,
    /// The index of the log entry after which the member had this cursor and digest.
    #[prost(uint64, optional, tag = 4)]
    pub(crate) index: Option<u64>,
}

impl Digest {
    /// The part that must be equal on all members.
    pub(crate) fn state(&self) -> (&str, Hash128) {
        (&self.cursor, self.digest)
    }
}

/// Asks the leader how long a lease has left.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct LeaseRequest {
    #[prost(string, tag = 1)]
    pub(crate) id: String,
    /// Whether to renew the lease first.
    #[prost(bool, tag = 2)]
    pub(crate) renew: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct LeaseResponse {
    /// Zero if there is no such lease.
    #[prost(uint64, tag = 1)]
    pub(crate) ttl_ms: u64,
    #[prost(uint64, tag = 2)]
    pub(crate) remaining_ms: u64,
}

/// What a member says about itself to anybody who has the cluster secret.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Profile {
    #[prost(fixed64, tag = 1)]
    pub(crate) id: u64,
    #[prost(message, required, tag = 2)]
    pub(crate) node: Node,
    /// The names in its `--peers`, sorted.
    #[prost(string, repeated, tag = 3)]
    pub(crate) peers: Vec<String>,
    /// This is `None` until the member has entered a group.
    #[prost(message, optional, tag = 4)]
    pub(crate) bootstrap: Option<Bootstrap>,
    /// The leader. It is given only while this member is in touch with a quorum.
    #[prost(message, optional, tag = 5)]
    pub(crate) leader: Option<Peer>,
    #[prost(message, optional, tag = 6)]
    pub(crate) committed_members: Option<CommittedMembers>,
    /// Its time of day, as Unix time.
    #[prost(uint64, optional, tag = 7)]
    pub(crate) time_ms: Option<u64>,
    /// The highest feature level that its release knows.
    #[prost(uint32, tag = 8)]
    pub(crate) feature_level: u32,
}

/// The last membership that a member knows to be committed.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct CommittedMembers {
    /// The index of its log entry.
    #[prost(uint64, tag = 1)]
    pub(crate) index: u64,
    /// The voters.
    #[prost(fixed64, repeated, tag = 2)]
    pub(crate) ids: Vec<u64>,
    #[prost(fixed64, repeated, tag = 3)]
    pub(crate) removed: Vec<u64>,
}

#[derive(Clone, PartialEq, Eq, Message)]
pub(crate) struct Peer {
    #[prost(fixed64, tag = 1)]
    pub(crate) id: u64,
    #[prost(message, required, tag = 2)]
    pub(crate) node: Node,
}

/// Asks the leader to make the sender a voter, at these addresses.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Join {
    #[prost(fixed64, tag = 1)]
    pub(crate) id: u64,
    #[prost(message, required, tag = 2)]
    pub(crate) node: Node,
    /// The highest feature level that the joiner's release knows.
    #[prost(uint32, tag = 3)]
    pub(crate) feature_level: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Append {
    #[prost(message, required, tag = 1)]
    pub(crate) vote: Vote,
    #[prost(message, optional, tag = 2)]
    pub(crate) previous: Option<LogId>,
    #[prost(message, repeated, tag = 3)]
    pub(crate) entries: Vec<LogEntry>,
    #[prost(message, optional, tag = 4)]
    pub(crate) committed: Option<LogId>,
    /// Whether the recipient has already told this leader that it holds `previous`.
    #[prost(bool, tag = 5)]
    pub(crate) was_acknowledged: bool,
    /// The first entry of the latest term that the leader has applied, for the recipient to compare with its log.
    #[prost(message, optional, tag = 6)]
    pub(crate) term_start: Option<LogId>,
    /// Whether the sender understands [`Response::DoneUnwatched`].
    #[prost(bool, tag = 7)]
    pub(crate) takes_unwatched: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct VoteRequest {
    #[prost(message, required, tag = 1)]
    pub(crate) vote: Vote,
    #[prost(message, optional, tag = 2)]
    pub(crate) last: Option<LogId>,
    /// Whether the leader asked for this election, to transfer its leadership.
    #[prost(bool, tag = 3)]
    pub(crate) is_transfer: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct VoteResponse {
    #[prost(message, required, tag = 1)]
    pub(crate) vote: Vote,
    #[prost(message, optional, tag = 2)]
    pub(crate) last: Option<LogId>,
    #[prost(bool, tag = 3)]
    pub(crate) granted: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TransferLeader {
    #[prost(message, required, tag = 1)]
    pub(crate) vote: Vote,
    #[prost(fixed64, tag = 2)]
    pub(crate) to: u64,
    #[prost(message, optional, tag = 3)]
    pub(crate) last: Option<LogId>,
}

/// Part of a snapshot. The pieces and the end travel on one connection, each after the response to the one before.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct SnapshotPiece {
    /// The data format that the rows are in.
    #[prost(uint32, tag = 1)]
    pub(crate) format: u32,
    /// Pieces count from 0.
    #[prost(uint64, tag = 2)]
    pub(crate) number: u64,
    #[prost(message, repeated, tag = 3)]
    pub(crate) rows: Vec<Row>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SnapshotEnd {
    #[prost(message, required, tag = 1)]
    pub(crate) vote: Vote,
    #[prost(message, required, tag = 2)]
    pub(crate) applied: Applied,
    #[prost(uint64, tag = 3)]
    pub(crate) pieces: u64,
}
