//! Sections as they are read, singly and in snapshots.

use serde::{Deserialize, Serialize};

use crate::{Cursor, Json, LeaseId, Name};

/// A named JSON document.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Section {
    /// Its name.
    pub name: Name,
    /// The number of the commit that last wrote it.
    pub version: u64,
    /// Its value.
    pub value: Json,
    /// The lease that it goes with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseId>,
    /// The term that it was written with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub term: Option<u64>,
    /// What Consul's API has recorded about it, if anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consul: Option<Box<ConsulKey>>,
}

impl Section {
    /// A section with no lease and no term.
    pub fn new(name: Name, version: u64, value: Json) -> Self {
        Self {
            name,
            version,
            value,
            lease: None,
            term: None,
            consul: None,
        }
    }

    /// Returns the lease that it goes with, or else the Consul session that has locked it.
    #[doc(hidden)]
    pub fn holder(&self) -> Option<&LeaseId> {
        self.lease.as_ref().or_else(|| self.consul.as_ref()?.session.as_ref())
    }
}

/// What a key of Consul's API has beside its value.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ConsulKey {
    /// The version at which the key was created.
    pub created: u64,
    /// A number that the writer has stored with the value.
    pub flags: u64,
    /// How often the key has been locked since Consul's API last put it without a session.
    pub locks: u64,
    /// The session that has locked the key, and that releases it when it ends. A session that deletes its keys is the
    /// section's `lease` instead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<LeaseId>,
}

impl ConsulKey {
    /// Returns what is recorded about `section`. One with no record counts as created at its version.
    #[doc(hidden)]
    pub fn of(section: &Section) -> Self {
        match &section.consul {
            Some(key) => Self::clone(key),
            None => Self::created_at(section.version),
        }
    }

    /// A key that has no flags, and has never been locked.
    #[doc(hidden)]
    pub fn created_at(created: u64) -> Self {
        Self {
            created,
            ..Self::default()
        }
    }
}

/// A section without its value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SectionInfo {
    /// Its name.
    pub name: Name,
    /// The number of the commit that last wrote it.
    pub version: u64,
    /// The lease that it goes with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<LeaseId>,
    /// The term that it was written with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub term: Option<u64>,
}

impl From<&Section> for SectionInfo {
    fn from(section: &Section) -> Self {
        Self {
            name: section.name.clone(),
            version: section.version,
            lease: section.lease.clone(),
            term: section.term,
        }
    }
}

/// The sections under some prefixes at one cursor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Snapshot<S = Section> {
    /// Where to follow changes from.
    pub cursor: Cursor,
    /// The sections, sorted by name.
    pub sections: Vec<S>,
}

/// Part of a snapshot in a stream. Page 0 starts afresh; after the last, replace all that you hold.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct SnapshotPage {
    /// The cursor of the whole snapshot.
    pub cursor: Cursor,
    /// Why the stream sends a snapshot.
    pub reason: SnapshotReason,
    /// The number of this page, from 0.
    pub page: u64,
    /// The sections, sorted by name.
    pub sections: Vec<Section>,
    /// Whether another page follows.
    pub more: bool,
}

/// Why a stream sends a snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum SnapshotReason {
    /// The stream was opened without a cursor.
    Initial,
    /// The stream's cursor could not be continued.
    CursorExpired,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

/// One level of the tree of names, or one page of it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct NameList {
    /// The state that was read.
    pub cursor: Cursor,
    /// The sections at this level, sorted.
    pub names: Vec<Name>,
    /// The prefixes at this level that have sections below them, sorted. Each ends with a slash.
    pub prefixes: Vec<String>,
    /// Whether there is another page.
    pub more: bool,
}

impl NameList {
    /// The item that the next page starts after, which is the later of the last name and the last prefix.
    pub fn last(&self) -> Option<&str> {
        let name = self.names.last().map(Name::as_str);
        name.max(self.prefixes.last().map(String::as_str))
    }
}
