//! The past versions of a section.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::{Cursor, Op};

/// The versions of one section that are still kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct History {
    /// The state that was read.
    pub cursor: Cursor,
    /// False if older versions have been dropped or purged.
    #[serde(default = "crate::commit::yes")]
    pub complete: bool,
    /// The versions, newest first.
    pub history: Vec<HistoryEntry>,
}

impl History {
    /// The history at `cursor`.
    #[doc(hidden)]
    pub fn new(cursor: Cursor, complete: bool, history: Vec<HistoryEntry>) -> Self {
        Self {
            cursor,
            complete,
            history,
        }
    }
}

/// One write or delete of a section.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct HistoryEntry {
    /// The number of the commit.
    pub version: u64,
    /// When, by the leader's clock. For people only.
    #[serde(with = "crate::rfc3339")]
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub time: SystemTime,
    /// Who made the commit.
    pub author: String,
    /// The commit's note.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// A put or a delete.
    pub op: Op,
}

impl HistoryEntry {
    /// An entry with no note.
    #[doc(hidden)]
    pub fn new(version: u64, time: SystemTime, author: String, op: Op) -> Self {
        Self {
            version,
            time,
            author,
            note: None,
            op,
        }
    }
}
