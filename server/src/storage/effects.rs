//! Turns the effects of commands into rows.

use prost::Message;

use super::{
    keys::{Generation, Table},
    versions::VersionRecord,
};
use crate::state::Effect;

/// Returns the key that `effect` writes, and its record, or `None` to delete it. A restore is no single row.
pub(super) fn row(generation: Generation, effect: &Effect) -> (Vec<u8>, Option<Vec<u8>>) {
    let named = |table: Table, name: &str| generation.key(table, name.as_bytes());
    match effect {
        Effect::PutSection(stored, previous) => (
            generation.version(&stored.section.name, stored.section.version),
            Some(VersionRecord::from_stored(stored, *previous).encode_to_vec()),
        ),
        Effect::KeepVersion(serials, past) => (
            generation.version(&past.name, past.version),
            Some(VersionRecord::from_past(serials, past).encode_to_vec()),
        ),
        Effect::DropVersion(name, version) => (generation.version(name, *version), None),
        Effect::SetFence(name, fence) => (
            named(Table::Fences, name.as_str()),
            fence.as_ref().map(Message::encode_to_vec),
        ),
        Effect::SetLease(id, lease) => (
            named(Table::Leases, id.as_str()),
            lease.as_ref().map(Message::encode_to_vec),
        ),
        Effect::SetToken(name, token) => (named(Table::Tokens, name), token.as_deref().map(Message::encode_to_vec)),
        Effect::SetRestorePiece(number, piece) => (
            generation.numbered(Table::RestorePieces, *number),
            piece.as_deref().map(Message::encode_to_vec),
        ),
        Effect::SetEvent(serial, event) => (
            generation.numbered(Table::Events, *serial),
            event.as_deref().map(Message::encode_to_vec),
        ),
        Effect::SetEmptied(service, time_ms) => (
            named(Table::Emptied, service),
            time_ms.as_ref().map(Message::encode_to_vec),
        ),
        Effect::SetMark(key, mark) => (named(Table::Marks, key), mark.as_ref().map(Message::encode_to_vec)),
        Effect::SetLockDelay(name, until_ms) => (
            named(Table::LockDelays, name.as_str()),
            until_ms.as_ref().map(Message::encode_to_vec),
        ),
        Effect::Restore(_) => unreachable!("a restore is written as a new generation"),
    }
}
