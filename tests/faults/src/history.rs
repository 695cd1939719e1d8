//! All that one run's clients saw. Times are microseconds since the run began.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct History {
    /// How many commits the members were told to keep.
    pub retained: u64,
    /// Every commit by its number, as some member first gave it, and when that was.
    pub commits: BTreeMap<u64, (Commit, i64)>,
    pub reads: Vec<Read>,
    pub writes: Vec<Write>,
    pub watchers: Vec<Watcher>,
    pub leases: Vec<Lease>,
    /// The name of a member or of a relay that holds everything, a cursor and its digest there.
    pub digests: Vec<(String, String, String)>,
    /// The sections, and their cursor's number, once the group had recovered.
    pub end: Option<(u64, Sections)>,
    /// When each fault began, and what it was.
    pub faults: Vec<(i64, String)>,
    /// How much of each thing relays served.
    pub relayed: BTreeMap<String, usize>,
    /// What went wrong in plain sight, such as a member that stopped by itself.
    pub incidents: Vec<String>,
}

/// Each name's version and value.
pub type Sections = BTreeMap<String, (u64, Value)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub number: u64,
    /// Each write of a register has its id as its note.
    pub note: Option<String>,
    /// `None` for a delete.
    pub changes: BTreeMap<String, Option<Value>>,
    /// The rest of each change.
    pub details: BTreeMap<String, Details>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub version: u64,
    pub previous: u64,
    /// Its lease, term and reason.
    pub marks: String,
}

/// A register's version, and its fields.
pub type Register = Option<(u64, BTreeMap<String, u64>)>;

/// Registers come in pairs, which txns write together.
pub fn register_name(pair: usize, side: usize) -> String {
    format!("registers/{pair}/{side}")
}

/// A linearizable read of one or both sides of a pair.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    /// The member or relay that answered.
    pub host: usize,
    pub pair: usize,
    pub sent: i64,
    pub answered: i64,
    pub seen: Vec<(usize, Register)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    /// Unique, and the number that it writes.
    pub id: u64,
    pub pair: usize,
    pub sent: i64,
    pub answered: i64,
    /// A side, and the version that it must be at.
    pub condition: Option<(usize, u64)>,
    pub edits: Vec<(usize, Edit)>,
    /// The answer to each attempt. There are several only under an idempotency key.
    pub attempts: Vec<Answer>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    /// The value becomes the field `put` alone.
    Put,
    /// This field is set, and the rest stay.
    Patch(String),
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Answer {
    /// In this commit.
    Applied(u64),
    /// 412.
    Mismatch,
    /// A patch or a delete found no section.
    Absent,
    /// 429 or 503.
    Refused,
    /// There was no connection.
    NotSent,
    /// 504, or no answer.
    Unknown,
}

impl Answer {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Refused | Self::NotSent | Self::Unknown)
    }

    /// What such answers are counted as.
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Refused => "attempts that got 429 or 503",
            Self::NotSent => "attempts with no connection",
            Self::Unknown => "attempts with an unknown outcome",
            Self::Applied(_) | Self::Mismatch | Self::Absent => "writes",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watcher {
    pub kind: String,
    pub prefix: String,
    pub events: Vec<Event>,
    /// The snapshots that a relay gave or may have given, by their place in `events`. With each is
    /// the oldest cursor that the relay had in memory just after, if that is known.
    pub relay_snapshots: BTreeMap<usize, Option<u64>>,
    /// The answers that claimed to be current: when each was asked for, and its cursor's number.
    pub complete: Vec<(i64, u64)>,
}

pub fn is_under(name: &str, prefix: &str) -> bool {
    prefix.is_empty() || name.strip_prefix(prefix).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Snapshot(u64, Sections),
    Commit(Commit),
    /// It has been sent everything up to this number.
    Progress(u64),
}

/// A lease that holds one section, and is abandoned in the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub section: String,
    /// Its TTL after its last acknowledged grant or renewal was sent.
    pub safe_until: i64,
}

/// The section that contenders take, and the one that its holder writes its version to.
pub const OFFICE: &str = "elections/office";
pub const GUARDED: &str = "guarded";
