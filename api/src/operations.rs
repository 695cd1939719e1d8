//! The status of a member, and the list of a group's members.

use serde::{Deserialize, Serialize};

use crate::{Cursor, Prefix};

/// One member's own view of itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, Default)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Status {
    /// The member's name.
    pub name: String,
    /// The release that it runs.
    pub release: String,
    /// The group's feature level, which is the lowest that its members announce. A relay repeats what upstream says.
    #[serde(default)]
    pub feature_level: u32,
    /// The highest feature level that its release knows.
    #[serde(default)]
    pub max_feature_level: u32,
    /// Its part in the group.
    pub role: Role,
    /// The leader, as far as it knows.
    pub leader: Option<String>,
    /// Its Raft term.
    pub term: u64,
    /// The state of its copy. All zeros until it is in a group.
    pub cursor: Cursor,
    /// The oldest cursor that it can continue.
    pub oldest_cursor: Cursor,
    /// A hash of the sections. Equal cursors have equal digests on every member.
    pub digest: String,
    /// How many sections there are.
    pub sections: u64,
    /// How many streams and long polls it serves.
    pub watchers: u64,
    /// How much of the quota is used.
    pub used_bytes: u64,
    /// The quota.
    pub quota_bytes: u64,
    /// How long its last sync of the log took, in microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync_us: Option<u64>,
    /// How long it took to apply its last batch of log entries, in microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apply_us: Option<u64>,
    /// What it knows of the other members.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<PeerStatus>,
    /// The purges that its copy reflects, if there have been any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purges: Option<Purges>,
    /// What slows it down or has stopped it, such as a stalled disk or failing DNS.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What it holds, if it is a relay that does not hold everything.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(feature = "openapi", schema(value_type = Vec<String>))]
    pub prefixes: Vec<Prefix>,
}

/// How one member sees another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct PeerStatus {
    /// The other member's name.
    pub name: String,
    /// How long the last small request to it took, in microseconds. It is absent if that got no answer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub round_trip_us: Option<u64>,
    /// How many entries of the log it lacks. Only the leader knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag_entries: Option<u64>,
}

/// How far the group has purged old values. Relays read this, and drop their own copies of those values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Purges {
    /// How many purges there have been.
    pub count: u64,
    /// No commit up to this number may be sent again.
    pub through: u64,
}

/// A member's part in its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Default)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// It orders the writes.
    Leader,
    /// It votes, and copies the leader.
    Follower,
    /// It is standing for election.
    Candidate,
    /// It copies the leader, and has no vote yet.
    Learner,
    /// It is not in a group yet.
    #[default]
    Joining,
    /// It is no member, and serves reads from a mirror.
    Relay,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

/// The members of a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Members {
    /// The leader's name.
    pub leader: Option<String>,
    /// The members, sorted by name.
    pub members: Vec<Member>,
}

impl Members {
    /// A group of `members`.
    #[doc(hidden)]
    pub fn new(leader: Option<String>, members: Vec<Member>) -> Self {
        Self { leader, members }
    }
}

/// One server of a group.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Member {
    /// Its name.
    pub name: String,
    /// Where clients reach it.
    pub url: String,
    /// Where the other members reach it.
    pub peer_address: String,
    /// Whether it votes.
    pub voter: bool,
    /// In a stream of the members, or on request, what it says of itself, if it answers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<Status>,
}

impl Member {
    /// Describes a member.
    #[doc(hidden)]
    pub fn new(name: String, url: String, peer_address: String, voter: bool) -> Self {
        Self {
            name,
            url,
            peer_address,
            voter,
            status: None,
        }
    }
}
