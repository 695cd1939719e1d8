//! Reads the state from disk.

use std::sync::Arc;

use prost::Message;
use waypost_api::{Cursor, Epoch};

use super::{
    database::Family,
    error::{Result, StorageError},
    keys::{Generation, Table, name_of, number_of},
    records::Head,
    scan::{GO_ON, Order},
    store::Store,
    versions::{Lookahead, VersionRecord},
};
use crate::state::{Fence, IdempotencyRecord, Lease, RestorePiece, State, Token};

/// Reads one generation. If nothing has been applied to it, the state is empty and has the epoch `first_epoch`.
pub(super) fn load(store: &Store, generation: Generation, first_epoch: Epoch) -> Result<(Head, State)> {
    let head = match store
        .db
        .get_cf(store.family(Family::State), generation.key(Table::Head, &[]))?
    {
        Some(record) => Head::decode(&*record)?,
        None => Head {
            epoch: first_epoch.to_bits(),
            ..Head::default()
        },
    };
    let mut state = State::default();
    state.data.cursor = Cursor::new(Epoch::from_bits(head.epoch), head.commit);
    state.data.feature_level = head.feature_level;
    state.data.clock = head.clock;
    let mut versions = Lookahead::default();
    let mut take = |row| {
        let Some((name, record)) = versions.push(row) else {
            return GO_ON;
        };
        if let Some(serial) = record.serial {
            state.history.index(serial, &record.into_past(name));
        } else {
            let stored = record
                .into_stored(name)
                .ok_or(StorageError::Damaged("a section has no value".into()))?;
            state.data.insert(Arc::new(stored));
        }
        GO_ON
    };
    store.scan(
        Family::State,
        generation.table(Table::Versions),
        Order::Ascending,
        |key, record| take(Some((name_of(key)?, VersionRecord::decode(record)?))),
    )?;
    let _ = take(None)?;
    store.scan(
        Family::State,
        generation.table(Table::Outcomes),
        Order::Ascending,
        |key, record| {
            state
                .outcomes
                .index(number_of(key)?, IdempotencyRecord::decode(record)?);
            GO_ON
        },
    )?;
    store.scan(
        Family::State,
        generation.table(Table::Fences),
        Order::Ascending,
        |key, record| {
            state.data.set_fence(&name_of(key)?, Some(Fence::decode(record)?));
            GO_ON
        },
    )?;
    store.scan(
        Family::State,
        generation.table(Table::Leases),
        Order::Ascending,
        |key, record| {
            state
                .data
                .set_lease(&name_of(key)?.as_str().into(), Some(Lease::decode(record)?));
            GO_ON
        },
    )?;
    store.scan(
        Family::State,
        generation.table(Table::Tokens),
        Order::Ascending,
        |key, record| {
            state
                .data
                .set_token(name_of(key)?.as_str(), Some(Arc::new(Token::decode(record)?)));
            GO_ON
        },
    )?;
    store.scan(
        Family::State,
        generation.table(Table::RestorePieces),
        Order::Ascending,
        |_, record| {
            state.restore.push(&RestorePiece::decode(record)?);
            GO_ON
        },
    )?;
    if head.digest != state.data.full_digest().into() {
        return Err(StorageError::Damaged("the sections do not match their digest".into()));
    }
    Ok((head, state))
}

pub(super) fn restore_piece(store: &Store, generation: Generation, number: u64) -> Result<RestorePiece> {
    let key = generation.numbered(Table::RestorePieces, number);
    let record = store.db.get_pinned_cf(store.family(Family::State), key)?;
    Ok(RestorePiece::decode(&*record.ok_or(StorageError::Damaged(
        "a piece of a restore is missing".into(),
    ))?)?)
}
