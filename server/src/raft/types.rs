//! openraft's types for this group, and their conversions to and from our own records.

use std::{fmt, io};

use bytes::Bytes;
use openraft::{
    EntryPayload,
    vote::leader_id_std::{CommittedLeaderId, LeaderId},
};

use crate::{
    state::Outcome,
    storage::records::{self, Node, Payload},
};

/// A Raft id that no member has.
pub(super) const NOBODY: u64 = 0;

/// An encoded [`crate::state::Batch`]. It is stored and sent in this form, and decoded only when it is applied.
#[derive(Clone)]
pub(super) struct EncodedBatch(pub(super) Bytes);

impl fmt::Display for EncodedBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for EncodedBatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

openraft::declare_raft_types!(
    pub(super) Types:
        D = EncodedBatch,
        // The outcome of each command, or `None` if its guard failed.
        R = Vec<Option<Outcome>>,
        Node = Node,
        // This is standard Raft's leader id. It allows one leader in a term, so the term alone identifies a leadership.
        LeaderId = LeaderId<u64, u64>,
);

pub(super) type Entry = openraft::Entry<CommittedLeaderId<u64>, EntryPayload<EncodedBatch, Membership>>;
pub(super) type LogId = openraft::LogId<CommittedLeaderId<u64>>;
pub(super) type Vote = openraft::Vote<LeaderId<u64, u64>>;
pub(super) type Membership = openraft::Membership<u64, Node>;
pub(super) type SnapshotMeta = openraft::SnapshotMeta<CommittedLeaderId<u64>, Membership>;

impl From<LogId> for records::LogId {
    fn from(id: LogId) -> Self {
        Self {
            term: id.leader_id.term,
            index: id.index,
        }
    }
}

impl From<records::LogId> for LogId {
    fn from(id: records::LogId) -> Self {
        Self::new(CommittedLeaderId::new(id.term), id.index)
    }
}

impl From<Vote> for records::Vote {
    fn from(vote: Vote) -> Self {
        Self {
            term: vote.leader_id.term,
            member: vote.leader_id.voted_for,
            committed: vote.committed,
        }
    }
}

impl From<records::Vote> for Vote {
    fn from(vote: records::Vote) -> Self {
        Self {
            leader_id: LeaderId {
                term: vote.term,
                voted_for: vote.member,
            },
            committed: vote.committed,
        }
    }
}

impl From<&Membership> for records::Membership {
    fn from(membership: &Membership) -> Self {
        Self {
            voters: membership
                .get_joint_config()
                .iter()
                .map(|ids| records::Voters {
                    ids: ids.iter().copied().collect(),
                })
                .collect(),
            nodes: membership.nodes().map(|(id, node)| (*id, node.clone())).collect(),
        }
    }
}

impl TryFrom<records::Membership> for Membership {
    type Error = io::Error;

    fn try_from(record: records::Membership) -> io::Result<Self> {
        if record.voters.is_empty() {
            return Ok(Self::default());
        }
        let voters = record
            .voters
            .into_iter()
            .map(|voters| voters.ids.into_iter().collect())
            .collect();
        Self::new(voters, record.nodes).map_err(io::Error::other)
    }
}

impl From<Entry> for records::LogEntry {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => None,
            EntryPayload::Normal(batch) => Some(Payload::Batch(batch.0)),
            EntryPayload::Membership(membership) => Some(Payload::Membership((&membership).into())),
        };
        Self {
            id: entry.log_id.into(),
            payload,
        }
    }
}

impl TryFrom<records::LogEntry> for Entry {
    type Error = io::Error;

    fn try_from(record: records::LogEntry) -> io::Result<Self> {
        let payload = match record.payload {
            None => EntryPayload::Blank,
            Some(Payload::Batch(bytes)) => EntryPayload::Normal(EncodedBatch(bytes)),
            Some(Payload::Membership(membership)) => EntryPayload::Membership(membership.try_into()?),
        };
        Ok(Self {
            log_id: record.id.into(),
            payload,
        })
    }
}

impl TryFrom<records::Applied> for SnapshotMeta {
    type Error = io::Error;

    fn try_from(applied: records::Applied) -> io::Result<Self> {
        let last_membership =
            openraft::StoredMembership::new(applied.membership_entry.map(Into::into), applied.membership.try_into()?);
        Ok(Self {
            last_log_id: applied.last.map(Into::into),
            last_membership,
        })
    }
}

/// Whether `entry` converts to openraft's type, as every entry from a peer must.
#[cfg(test)]
pub(crate) fn is_valid_entry(entry: records::LogEntry) -> bool {
    Entry::try_from(entry).is_ok()
}
