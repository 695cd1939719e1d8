//! The types that Waypost's server and clients share: names, cursors, exact JSON, the bodies of
//! answers and errors, and the rules of standard sections and views. Nothing here does I/O.

mod address;
mod as_text;
mod candidate;
mod commit;
mod cursor;
#[doc(hidden)]
pub mod dns;
mod event;
mod history;
mod json;
mod lease;
pub mod limits;
mod name;
mod operations;
mod problem;
mod rfc3339;
mod section;
mod standard;
mod token;
mod usage;
mod views;

pub use address::{Address, AddressError};
pub use candidate::{AckMarks, Candidate};
pub use commit::{Bye, ByeReason, Change, Changes, Commit, DeleteReason, Log, Op, Progress, Written};
pub use cursor::{Cursor, CursorError, Epoch};
pub use event::{EventKind, EventList, EventRecord, MasterChange};
pub use history::{History, HistoryEntry};
pub use json::{Json, JsonError, Part, Patch, PatchError, from_slice};
pub use lease::{Lease, LeaseId, LeaseInfo, LeaseList, ListedLease};
pub use name::{Name, NameError, Prefix, Prefixes};
pub use operations::{Member, Members, PeerStatus, Purges, Role, Status};
pub use problem::{Code, FieldError, Problem};
pub use section::{ConsulKey, NameList, Section, SectionInfo, Snapshot, SnapshotPage, SnapshotReason};
pub use standard::{
    Ack, Buckets, Claim, DeclaredInstance, DeclaredReplicaset, Drain, Failover, FailoverMode, InstanceRole,
    InstanceState, Position, Registration, Report, Standard, Topology, Zones,
};
pub use token::{RestoredTokens, Token, TokenLimits, TokenList, TokenSecret, secret_lines};
pub use usage::{Refusals, TokenUsage, Usage};
pub use views::{
    Alert, AlertCode, Cluster, ClusterList, ClusterQuery, ClusterSummary, Endpoint, FailedAck, Instance, MasterSource,
    MasterTracker, Replicaset, Rollout, RolloutQuery, Service, ServiceList, ServiceQuery, ServiceSummary,
    StagedRollout, Summary, ViewPatch, ViewQuery, ViewTracker,
};

/// The header that carries the cursor on every successful `/v1` answer.
pub const CURSOR_HEADER: &str = "waypost-cursor";

/// The header in which a member that has forwarded a write gives the leader's URL.
pub const LEADER_HEADER: &str = "waypost-leader";

/// The header that makes a write safe to repeat.
pub const IDEMPOTENCY_KEY_HEADER: &str = "idempotency-key";

/// The header that lists the relays that a request has passed.
#[doc(hidden)]
pub const RELAY_HEADER: &str = "waypost-relay";
