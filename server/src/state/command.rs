//! The commands that the Raft log holds.
//!
//! These are stored, and sent between releases: add fields, and never reuse a tag.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::{Message, Oneof};

use super::{
    backup_item::BackupItem,
    records::{ConsulSession, IdempotencyKey, Token},
    txn::{Txn, TxnOp},
};
use crate::limits;

/// The payload of one log entry.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Batch {
    #[prost(message, required, tag = 1)]
    pub(crate) context: Context,
    /// Each item is an encoded [`Command`].
    #[prost(bytes = "bytes", repeated, tag = 2)]
    pub(crate) commands: Vec<Bytes>,
}

/// The leader's clock and limits. Members apply by these and not by their own, so that members
/// with other flags or of another release still agree.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Context {
    #[prost(uint64, tag = 1)]
    pub(crate) time_ms: u64,
    #[prost(uint64, tag = 2)]
    pub(crate) quota_bytes: u64,
    #[prost(uint32, tag = 3)]
    pub(crate) history_versions: u32,
    #[prost(uint64, tag = 4)]
    pub(crate) history_bytes: u64,
    #[prost(uint64, tag = 5)]
    pub(crate) history_of_deleted_ms: u64,
    #[prost(uint32, tag = 6)]
    pub(crate) idempotency_keys: u32,
    #[prost(uint64, tag = 7)]
    pub(crate) idempotency_window_ms: u64,
    #[prost(uint32, tag = 8)]
    pub(crate) leases: u32,
    #[prost(uint32, tag = 9)]
    pub(crate) tokens: u32,
    #[prost(uint64, tag = 10)]
    pub(crate) restore_idle_ms: u64,
    /// The leader's monotonic clock, which means something only beside its other entries of the same term.
    #[prost(uint64, tag = 11)]
    pub(crate) uptime_ms: u64,
    /// A token with no limit may hold this many times as much as it leaves free. With 0, it may hold everything.
    #[prost(uint32, tag = 12)]
    pub(crate) share_ratio: u32,
    /// How many bytes of refusals idempotency keys remember in full. With 0, they remember all in full.
    #[prost(uint64, tag = 13)]
    pub(crate) refusal_bytes: u64,
    /// Whether each section's last versions are protected from writes to other sections.
    #[prost(bool, tag = 14)]
    pub(crate) protects_history: bool,
    #[prost(uint64, tag = 15)]
    pub(crate) event_bytes: u64,
    #[prost(uint64, tag = 16)]
    pub(crate) event_retention_ms: u64,
    #[prost(uint32, tag = 17)]
    pub(crate) empty_services: u32,
    #[prost(uint64, tag = 18)]
    pub(crate) empty_service_ms: u64,
    #[prost(uint32, tag = 19)]
    pub(crate) marks: u32,
}

impl Context {
    /// Returns a context with this release's limits.
    pub(crate) fn new(time_ms: u64, quota_bytes: u64) -> Self {
        Self {
            time_ms,
            quota_bytes,
            history_versions: limits::MAX_HISTORY_VERSIONS,
            history_bytes: limits::MAX_HISTORY_BYTES,
            history_of_deleted_ms: limits::DELETED_HISTORY_RETENTION.as_millis() as u64,
            idempotency_keys: limits::MAX_IDEMPOTENCY_KEYS,
            idempotency_window_ms: limits::IDEMPOTENCY_WINDOW.as_millis() as u64,
            leases: limits::MAX_LEASES,
            tokens: limits::MAX_TOKENS,
            restore_idle_ms: limits::RESTORE_IDLE_TIMEOUT.as_millis() as u64,
            uptime_ms: 0,
            share_ratio: limits::SHARE_RATIO,
            refusal_bytes: limits::MAX_REMEMBERED_REFUSAL_BYTES,
            protects_history: true,
            event_bytes: limits::MAX_EVENT_BYTES,
            event_retention_ms: limits::EVENT_RETENTION.as_millis() as u64,
            empty_services: limits::MAX_EMPTY_SERVICES,
            empty_service_ms: limits::EMPTY_SERVICE_RETENTION.as_millis() as u64,
            marks: limits::MAX_MARKS,
        }
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Command {
    #[prost(string, tag = 1)]
    pub(crate) author: String,
    #[prost(message, optional, tag = 2)]
    pub(crate) key: Option<IdempotencyKey>,
    /// This is `None` if a later release wrote an action that this one does not know.
    #[prost(oneof = "Action", tags = "3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 16, 17")]
    pub(crate) action: Option<Action>,
    /// The hash of the author's secret, if the author is a token. The secret must still work when the command applies.
    #[prost(bytes = "vec", optional, tag = 7)]
    pub(crate) secret_hash: Option<Vec<u8>>,
    /// How often the author's grants had been edited when they were checked. That must still hold when the command applies.
    #[prost(uint64, tag = 15)]
    pub(crate) grant_edits: u64,
}

impl Command {
    /// Returns a command that the server issues itself, with no author and no key.
    pub(crate) fn internal(action: Action) -> Self {
        Self {
            action: Some(action),
            ..Self::default()
        }
    }
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Action {
    #[prost(message, tag = 3)]
    Txn(Txn),
    #[prost(message, tag = 4)]
    Grant(Grant),
    /// Ends the lease with this id.
    #[prost(string, tag = 5)]
    Revoke(String),
    #[prost(message, tag = 6)]
    LeaseCheckpoint(LeaseCheckpoint),
    #[prost(message, tag = 8)]
    Token(Box<TokenCommand>),
    #[prost(message, tag = 9)]
    RestorePiece(RestorePiece),
    #[prost(message, tag = 10)]
    RestoreEnd(RestoreEnd),
    /// Starts the epoch with this id, and leaves the sections as they are.
    #[prost(uint64, tag = 11)]
    Recover(u64),
    /// Lets an idempotency key cover what is not a command, such as a change of members. `false`
    /// only looks the key up, and `true` records under it that the thing was done.
    #[prost(bool, tag = 12)]
    Mark(bool),
    /// Raises the group's feature level to this, once every member has announced it.
    #[prost(uint32, tag = 13)]
    RaiseLevel(u32),
    /// Ends those of these leases that still exist.
    #[prost(message, tag = 14)]
    RevokeLeases(LeaseIds),
    /// Removes the old values of the section with this name.
    #[prost(string, tag = 16)]
    Purge(String),
    #[prost(message, tag = 17)]
    Roster(Roster),
}

impl Action {
    /// Whether the time that it takes to apply grows with the data, and not with the command.
    pub(crate) fn may_take_long(&self) -> bool {
        match self {
            Self::Txn(txn) => txn.ops.iter().any(TxnOp::is_recursive),
            Self::Revoke(_) | Self::RevokeLeases(_) | Self::RestoreEnd(_) | Self::Purge(_) => true,
            _ => false,
        }
    }

    pub(crate) fn may_start_epoch(&self) -> bool {
        matches!(self, Self::RestoreEnd(_) | Self::Recover(_))
    }
}

/// The group's voters. The leader logs this after each change of members, because Raft's own entries have no time and no
/// author from which to make an event.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Roster {
    /// Each voter's name, by its Raft id.
    #[prost(btree_map = "fixed64, string", tag = 1)]
    pub(crate) voters: BTreeMap<u64, String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LeaseIds {
    #[prost(string, repeated, tag = 1)]
    pub(crate) ids: Vec<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Grant {
    #[prost(string, tag = 1)]
    pub(crate) id: String,
    #[prost(uint64, tag = 2)]
    pub(crate) ttl_ms: u64,
    #[prost(message, optional, boxed, tag = 3)]
    pub(crate) session: Option<Box<ConsulSession>>,
}

/// The leases that the leader has found expired, and the remaining time of those that are long idle.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct LeaseCheckpoint {
    /// The Raft term of that leader. In an entry of any other term the checkpoint is void.
    #[prost(uint64, tag = 1)]
    pub(crate) term: u64,
    /// The ids of leases whose time is up.
    #[prost(string, repeated, tag = 2)]
    pub(crate) expire: Vec<String>,
    #[prost(message, repeated, tag = 3)]
    pub(crate) times: Vec<LeaseTime>,
}

impl LeaseCheckpoint {
    pub(crate) fn is_empty(&self) -> bool {
        self.expire.is_empty() && self.times.is_empty()
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct LeaseTime {
    #[prost(string, tag = 1)]
    pub(crate) id: String,
    /// `None` clears the last checkpoint, because the lease has been renewed.
    #[prost(uint64, optional, tag = 2)]
    pub(crate) remaining_ms: Option<u64>,
}

/// Creates, edits, rotates or revokes the token `name`.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct TokenCommand {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    /// The SHA-256 of the new secret.
    #[prost(bytes = "vec", tag = 2)]
    pub(crate) hash: Vec<u8>,
    /// The salt of the new secret. The outcome keeps it, so that a repeat of the request can derive the same secret.
    #[prost(bytes = "vec", tag = 3)]
    pub(crate) salt: Vec<u8>,
    #[prost(oneof = "TokenChange", tags = "4, 5, 6, 7")]
    pub(crate) change: Option<TokenChange>,
    /// Sets how many milliseconds the token has left, when it is created or edited.
    #[prost(message, optional, tag = 8)]
    pub(crate) life_ms: Option<LimitChange>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum TokenChange {
    /// Creates the token with these grants.
    #[prost(message, tag = 4)]
    Create(Token),
    /// Replaces the secret. The old one works for this many milliseconds more.
    #[prost(uint64, tag = 5)]
    Rotate(u64),
    #[prost(message, tag = 6)]
    Revoke(()),
    #[prost(message, tag = 7)]
    Edit(TokenEdit),
}

/// Changes to a token. What is `None` stays as it is.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct TokenEdit {
    #[prost(message, optional, tag = 1)]
    pub(crate) quota_bytes: Option<LimitChange>,
    #[prost(message, optional, tag = 2)]
    pub(crate) leases: Option<LimitChange>,
    #[prost(message, optional, tag = 3)]
    pub(crate) connections: Option<LimitChange>,
    #[prost(bool, optional, tag = 4)]
    pub(crate) admin: Option<bool>,
    #[prost(message, optional, tag = 5)]
    pub(crate) read: Option<Grants>,
    #[prost(message, optional, tag = 6)]
    pub(crate) write: Option<Grants>,
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Grants {
    #[prost(string, repeated, tag = 1)]
    pub(crate) prefixes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct LimitChange {
    /// `None` removes the limit.
    #[prost(uint64, optional, tag = 1)]
    pub(crate) to: Option<u64>,
}

/// Part of a backup on its way through the log.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct RestorePiece {
    /// Tells one restore from another.
    #[prost(fixed64, tag = 1)]
    pub(crate) id: u64,
    /// Pieces count from 0, and piece 0 drops the pieces of any earlier restore.
    #[prost(uint64, tag = 2)]
    pub(crate) number: u64,
    /// An empty list cancels the restore.
    #[prost(message, repeated, tag = 3)]
    pub(crate) items: Vec<BackupItem>,
    /// When the piece arrived. The state machine sets this.
    #[prost(uint64, tag = 4)]
    pub(crate) time_ms: u64,
}

/// Applies the pieces of the restore `id`, if exactly `pieces` of them have arrived.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct RestoreEnd {
    #[prost(fixed64, tag = 1)]
    pub(crate) id: u64,
    #[prost(uint64, tag = 2)]
    pub(crate) pieces: u64,
    /// The new epoch.
    #[prost(uint64, tag = 3)]
    pub(crate) epoch: u64,
    /// The number of the backup's cursor.
    #[prost(uint64, tag = 4)]
    pub(crate) saved_commit: u64,
    #[prost(bool, tag = 5)]
    pub(crate) force: bool,
    #[prost(string, tag = 6)]
    pub(crate) note: String,
}
