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
    /// Samples of digests. Each has the name of a member or of a relay that holds everything, a cursor, and the digest
    /// at that cursor.
    pub digests: Vec<(String, String, String)>,
    /// The number of the last commit, and the sections, once the group had recovered. It is `None` if the group never
    /// did.
    pub end: Option<(u64, Sections)>,
    /// When each fault began, and what it was.
    pub faults: Vec<(i64, String)>,
    /// How the writes fared under each fault that left a majority healthy.
    pub pauses: Vec<Pause>,
    /// Why a lease that is renewed all the time, on every member, was refused or lost.
    pub failed_renewals: Vec<String>,
    pub restores: Vec<Restore>,
    /// How many operations of each kind the relays served.
    pub relayed: BTreeMap<String, usize>,
    /// The failures that need no check to find them, such as a member that stopped by itself.
    pub incidents: Vec<String>,
}

/// The longest time in which no write was acknowledged, while a fault left a majority healthy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pause {
    pub fault: String,
    pub longest: i64,
    /// The longest that is promised for this fault.
    pub allowed: i64,
}

/// A restore over sections that differ from the backup's.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restore {
    /// The status of the answer, if one came.
    pub status: Option<u16>,
    /// Whether the sections were then the backup's.
    pub is_restored: bool,
    /// Whether they were then as before.
    pub is_untouched: bool,
}

/// Each name's version and value.
pub type Sections = BTreeMap<String, (u64, Value)>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Commit {
    pub number: u64,
    /// The commit's note. A write of a register uses its id as the note.
    pub note: Option<String>,
    /// The new value of each changed section, or `None` for a delete.
    pub changes: BTreeMap<String, Option<Value>>,
    /// The other fields of each change. It has the same keys as `changes`.
    pub details: BTreeMap<String, Details>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub version: u64,
    pub previous: u64,
    /// The change's lease, term and reason, as text to compare.
    pub marks: String,
}

/// A register's version and its fields, or `None` if its section does not exist.
pub type Register = Option<(u64, BTreeMap<String, u64>)>;

/// Returns the name of a register's section. Registers come in pairs, which txns write together, and `side` is 0 or 1.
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
    /// Each side that was read, with what it held.
    pub seen: Vec<(usize, Register)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write {
    /// The write's unique id, which is also the number that it writes.
    pub id: u64,
    pub pair: usize,
    pub sent: i64,
    pub answered: i64,
    /// The side that the write is conditional on, and the version that this side must have.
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
    /// The write applied, in the commit with this number.
    Applied(u64),
    /// The condition did not hold (412).
    Mismatch,
    /// A patch or a delete found no section.
    Absent,
    /// The server refused the write before it could apply (429 or 503).
    Refused,
    /// There was no connection.
    NotSent,
    /// The outcome is unknown, because the answer was 504 or never came.
    Unknown,
}

impl Answer {
    /// Returns whether this answer is the write's outcome, which every repeat under the same key must get too.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Refused | Self::NotSent | Self::Unknown)
    }

    /// Returns the label under which such answers are counted.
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
    /// The snapshots that a relay gave or may have given, by their index in `events`. Each has the oldest cursor that
    /// the relay had in memory just afterwards, if that is known.
    pub relay_snapshots: BTreeMap<usize, Option<u64>>,
    /// The answers that claimed to be current: when each was asked for, and its cursor's number.
    pub complete: Vec<(i64, u64)>,
}

pub fn is_under(name: &str, prefix: &str) -> bool {
    prefix.is_empty()
        || name
            .strip_prefix(prefix)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Event {
    Snapshot(u64, Sections),
    Commit(Commit),
    /// The watcher has been sent everything up to the commit with this number.
    Progress(u64),
}

/// A lease that holds one section, and is abandoned in the end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Lease {
    pub section: String,
    /// The time before which the lease must not end: one TTL after its last acknowledged grant or renewal was sent.
    pub safe_until: i64,
}

/// The section that contenders create to win the election.
pub const OFFICE: &str = "elections/office";
/// The section to which the winner writes its fencing token, which is the version of [`OFFICE`].
pub const GUARDED: &str = "guarded";
