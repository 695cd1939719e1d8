//! Feature levels, which keep a group to what all of its members understand.
//!
//! Each member announces the highest level that its release knows, and the leader commits its own to
//! the log once all have announced it. Until then members apply commands and write their disks as the older release
//! does, so an upgrade can be rolled back. Release 0.1.0 announces nothing, which is level 0.

use serde_json::{Map, Value};
use waypost_api::{Json, Standard, Topology};

use super::{
    backup_item::{BackupItem, Saved},
    command::{Action, Command, TokenChange},
    txn::{TxnOp, Verb},
};

/// The highest level that this release knows.
pub(crate) const MAX_LEVEL: u32 = 1;

/// From this level, idempotency keys and stalled restores lapse by elapsed time.
pub(super) const ELAPSED_TIME: u32 = 1;
/// From this level, the digest covers leases, fences and tokens as well as sections.
pub(super) const FULL_DIGEST: u32 = 1;
/// From this level, a token can be kept out of backups.
const NO_BACKUP_TOKENS: u32 = 1;
/// From this level, the quota counts what a section takes in memory, and tokens have shares and limits.
pub(super) const SHARES: u32 = 1;
/// From this level, the group records events, and can purge. The log and history are protected from churn.
pub(crate) const EVENTS: u32 = 1;
/// From this level, tokens have a time of creation, and can expire.
pub(super) const TOKEN_TIMES: u32 = 1;
/// From this level, a patch can be guarded by the value that it read.
pub(crate) const PIPELINED_PATCHES: u32 = 1;
/// From this level, the disk packs commits and outcomes into segments, and a version may be only in its commit.
pub(crate) const SEGMENTS: u32 = 1;
/// From this level, every member takes the reports and claims of sidecars that change roles.
const FAILOVER: u32 = 1;
/// From this level, the group has the keys, sessions and registrations of Consul's API, and marks its deletions.
pub(crate) const CONSUL: u32 = 1;

/// The level that the group must have before `command` is sent to any member. An older member would
/// drop the fields that it does not know, and apply the rest.
pub(crate) fn level_needed(command: &Command) -> u32 {
    match &command.action {
        Some(Action::Token(command)) if command.life_ms.is_some() => TOKEN_TIMES,
        Some(Action::Token(command)) => match &command.change {
            Some(TokenChange::Create(token)) if token.no_backup => NO_BACKUP_TOKENS,
            Some(TokenChange::Create(token)) if token.limits.is_some() => SHARES,
            Some(TokenChange::Edit(_)) => SHARES,
            _ => 0,
        },
        Some(Action::RestorePiece(piece)) => piece.items.iter().map(level_of_item).max().unwrap_or(0),
        Some(Action::Purge(_) | Action::Roster(_)) => EVENTS,
        Some(Action::RevokeLeases(_)) => SHARES,
        Some(Action::Txn(txn)) if txn.ops.iter().any(declares_failover) => FAILOVER,
        Some(Action::Txn(txn)) if txn.ops.iter().any(is_of_consul) => CONSUL,
        Some(Action::Grant(grant)) if grant.session.is_some() => CONSUL,
        _ => 0,
    }
}

fn is_of_consul(op: &TxnOp) -> bool {
    op.key.is_some() || op.verb() == Verb::DeleteStem || registers_for_consul(op)
}

fn registers_for_consul(op: &TxnOp) -> bool {
    let has_field = |value: Map<String, Value>| value.contains_key("consul");
    matches!(op.standard(), Some(Standard::Registration { .. }))
        && op.value.contains("consul")
        && Json::trusted(&op.value).decode().is_ok_and(has_field)
}

fn declares_failover(op: &TxnOp) -> bool {
    let is_topology = op.name.ends_with("/topology") && matches!(op.standard(), Some(Standard::Topology { .. }));
    let has_failover = |topology: Topology| {
        topology
            .replicasets
            .values()
            .any(|declared| declared.failover.is_some())
    };
    is_topology && op.value.contains("failover") && Json::trusted(&op.value).decode().is_ok_and(has_failover)
}

fn level_of_item(item: &BackupItem) -> u32 {
    match &item.saved {
        Some(Saved::Token(token)) if token.limits.is_some() => SHARES,
        Some(Saved::Token(token))
            if token
                .created_ms
                .or(token.expires_ms)
                .or(token.grants_edited_after)
                .is_some() =>
        {
            TOKEN_TIMES
        }
        Some(Saved::Event(_) | Saved::EventsForgotten(_)) => EVENTS,
        Some(Saved::Section(version) | Saved::Historical(version)) if version.consul.is_some() => CONSUL,
        _ => 0,
    }
}

/// Whether this release knows all that `command` asks for. Applying only the known part would make this member diverge.
pub(crate) fn is_understood(command: &Command) -> bool {
    match &command.action {
        Some(Action::Txn(txn)) => txn.ops.iter().all(|op| Verb::is_valid(op.verb)),
        Some(Action::Token(command)) => command.change.is_some(),
        Some(Action::RestorePiece(piece)) => piece.items.iter().all(|item| item.saved.is_some()),
        Some(Action::RaiseLevel(level)) => *level <= MAX_LEVEL,
        other => other.is_some(),
    }
}
