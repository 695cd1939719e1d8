//! Commits, and the answers and events that carry them.

use std::time::SystemTime;

use serde::{Deserialize, Deserializer, Serialize};

use crate::{ConsulKey, Cursor, Json, LeaseId, Name, Patch, Section};

/// One atomic change to one or more sections.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Commit {
    /// The state after this commit.
    pub cursor: Cursor,
    /// When, by the leader's clock. For people only.
    #[serde(with = "crate::rfc3339")]
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub time: SystemTime,
    /// Who made it.
    pub author: String,
    /// The writer's note.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// What changed under the prefixes that were asked for.
    pub changes: Vec<Change>,
}

impl Commit {
    /// A commit with no note.
    #[doc(hidden)]
    pub fn new(cursor: Cursor, time: SystemTime, author: String, changes: Vec<Change>) -> Self {
        Self {
            cursor,
            time,
            author,
            note: None,
            changes,
        }
    }
}

/// What a commit did to one section.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Change {
    /// The kind of change.
    pub op: Op,
    /// The section.
    pub name: Name,
    /// The number of the commit.
    pub version: u64,
    /// The version that was replaced, or 0.
    pub previous: u64,
    /// The new value of a put, except in the log. A JSON null is a value like any other.
    #[serde(default, skip_serializing_if = "Option::is_none", deserialize_with = "present")]
    pub value: Option<Json>,
    /// What turns the previous version into this one, when the op is a patch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<Patch>,
    /// The lease that the section goes with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseId>,
    /// The term that the section was written with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub term: Option<u64>,
    /// What Consul's API has recorded about the section, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consul: Option<Box<ConsulKey>>,
    /// Why the section went, when no write deleted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<DeleteReason>,
}

/// Deserializes a field that is present as `Some`, even if it is `null`. By default serde would
/// take `null` for an absent field.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

impl Change {
    /// The change that wrote `section` over version `previous`.
    #[doc(hidden)]
    pub fn put(section: Section, previous: u64) -> Self {
        let Section {
            name,
            version,
            value,
            lease,
            term,
            consul,
        } = section;
        Self {
            op: Op::Put,
            value: Some(value),
            lease,
            term,
            consul,
            ..Self::delete(name, version, previous)
        }
    }

    /// The change that deleted version `previous` of `name`.
    #[doc(hidden)]
    pub fn delete(name: Name, version: u64, previous: u64) -> Self {
        Self {
            op: Op::Delete,
            name,
            version,
            previous,
            value: None,
            patch: None,
            lease: None,
            term: None,
            consul: None,
            reason: None,
        }
    }

    /// The section as this change left it, if the change carries a value.
    pub fn section(&self) -> Option<Section> {
        let value = self.value.clone()?;
        Some(Section {
            name: self.name.clone(),
            version: self.version,
            value,
            lease: self.lease.clone(),
            term: self.term,
            consul: self.consul.clone(),
        })
    }
}

/// The kind of a change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Op {
    /// The section was written.
    Put,
    /// The section was deleted.
    Delete,
    /// The section was written, and the change carries a delta. Sent only on request.
    Patch,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

/// Why a section went when no write deleted it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeleteReason {
    /// Its lease was not renewed in time.
    LeaseExpired,
    /// Its lease was revoked.
    LeaseRevoked,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

/// The answer to a write.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Written {
    /// The state after the write. After a dry run, the state that it was tried on.
    pub cursor: Cursor,
    /// The section's version, after a put or a patch. After a purge, the version that stays.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// Whether the write made a commit, or would have.
    pub changed: bool,
    /// What a dry run would have changed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Vec<Change>>,
    /// After a restore, what became of the backup's tokens.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tokens: Option<crate::RestoredTokens>,
    /// After a token's leases were ended, how many there were.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leases: Option<u64>,
    /// After a purge, how many versions it removed from history.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub purged: Option<u64>,
}

impl Written {
    /// An answer with no version and no list of changes.
    #[doc(hidden)]
    pub fn new(cursor: Cursor, changed: bool) -> Self {
        Self {
            cursor,
            version: None,
            changed,
            changes: None,
            tokens: None,
            leases: None,
            purged: None,
        }
    }
}

/// The answer to a poll.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Changes {
    /// How far the server has looked. Poll from here next.
    pub cursor: Cursor,
    /// The matching commits, oldest first.
    pub commits: Vec<Commit>,
    /// Whether to poll again at once.
    pub more: bool,
}

/// Recent commits, without values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Log {
    /// The state that was read.
    pub cursor: Cursor,
    /// False if the range that was asked for reaches further back than what is kept.
    #[serde(default = "yes")]
    pub complete: bool,
    /// If the log is not complete, the time from which it is.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "crate::rfc3339::optional")]
    #[cfg_attr(feature = "openapi", schema(value_type = Option<String>, format = DateTime))]
    pub kept_since: Option<SystemTime>,
    /// Whether a limit has left out older commits.
    #[serde(default)]
    pub more: bool,
    /// The commits, newest first.
    pub commits: Vec<Commit>,
}

/// A stream's sign of life.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Progress {
    /// Everything up to here has been sent.
    pub cursor: Cursor,
    /// Whether the member is out of touch with a quorum, so that there may be later commits.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale: bool,
}

impl Progress {
    /// Progress up to `cursor`.
    #[doc(hidden)]
    pub fn new(cursor: Cursor, stale: bool) -> Self {
        Self { cursor, stale }
    }
}

/// The last event of a stream. Resume on another member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Bye {
    /// Why the stream ends.
    pub reason: ByeReason,
}

impl From<ByeReason> for Bye {
    fn from(reason: ByeReason) -> Self {
        Self { reason }
    }
}

/// Why a stream ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ByeReason {
    /// The member is stopping.
    ShuttingDown,
    /// The member is out of touch with a quorum.
    NoQuorum,
    /// The stream's token is no longer valid.
    Unauthenticated,
    /// The grants of the stream's token have been edited, so they must be checked again.
    GrantsChanged,
    /// The member has no room for a stream that reconnects, or for a stream's next view.
    Overloaded,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

/// The default of a flag that is true unless it is sent, such as `complete`.
pub(crate) fn yes() -> bool {
    true
}
