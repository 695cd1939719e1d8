//! Events: what has happened to endpoints, masters, tokens and members.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Cursor;

/// Recent events. Every member gives the same ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct EventList {
    /// The state that was read.
    pub cursor: Cursor,
    /// False if the range that was asked for reaches further back than what is kept.
    pub complete: bool,
    /// If the list is not complete, the time from which it is.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::rfc3339::optional")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
    pub kept_since: Option<SystemTime>,
    /// Whether the limit has left out older events.
    pub more: bool,
    /// The events, newest first.
    pub events: Vec<EventRecord>,
}

/// One thing that has happened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct EventRecord {
    /// When, by the leader's clock.
    #[serde(with = "crate::rfc3339")]
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub time: SystemTime,
    /// What happened.
    pub kind: EventKind,
    /// What it happened to: a section, `clusters/{cluster}`, a token or a member. After a restore or a recovery, it is
    /// the first cursor of the new epoch.
    pub name: String,
    /// The token that caused it, if one did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<String>,
    /// More about it, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The parts of a change of master, for programs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<MasterChange>,
}

impl EventRecord {
    /// An event with no author and no details.
    #[doc(hidden)]
    pub fn new(time: SystemTime, kind: EventKind, name: String) -> Self {
        Self {
            time,
            kind,
            name,
            author: None,
            detail: None,
            master: None,
        }
    }
}

/// A change of a replicaset's master.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct MasterChange {
    /// The replicaset.
    pub replicaset: String,
    /// The master before, if there was one.
    pub old: Option<String>,
    /// The master since, if there is one.
    pub new: Option<String>,
}

/// The kind of an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// An endpoint or an instance has appeared, or has a new address.
    Registered,
    /// An endpoint or an instance was deleted, or its lease was revoked. An ack that holds a refusal counts too.
    Deregistered,
    /// A section went, because its lease was not renewed.
    Expired,
    /// An endpoint can serve again, or an instance is no longer down.
    Healthy,
    /// An endpoint says that it cannot serve, or an instance is down.
    Unhealthy,
    /// An endpoint was taken out of use.
    Drained,
    /// An endpoint was put back.
    Undrained,
    /// A replicaset has another master, or none.
    MasterChanged,
    /// A token was made. Only admins see this kind, and those that follow.
    TokenCreated,
    /// A token's grants, limits or expiry were edited.
    TokenChanged,
    /// A token got a new secret.
    TokenRotated,
    /// A token was revoked.
    TokenRevoked,
    /// A member became a voter.
    MemberAdded,
    /// A voter left the group, or was replaced.
    MemberRemoved,
    /// A backup was restored.
    Restored,
    /// A survivor became a group of its own.
    Recovered,
    /// A section's old values were purged.
    Purged,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}
