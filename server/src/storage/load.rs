//! Reads the state from disk.

use std::sync::Arc;

use prost::Message;
use waypost_api::{Cursor, Epoch, Name};

use super::{
    database::Family,
    error::{Result, StorageError},
    keys::{Generation, Table, name_of, number_of},
    outcomes::OutcomeRows,
    records::Head,
    rowless,
    scan::{GO_ON, Order},
    store::Store,
    versions::{Lookahead, VersionRecord},
};
use crate::state::{Event, Fence, Lease, Mark, RestorePiece, State, Token};

pub(super) fn read_head(store: &Store, generation: Generation) -> Result<Option<Head>> {
    let record = store
        .db
        .get_pinned_cf(store.family(Family::State), generation.key(Table::Head, &[]))?;
    Ok(record.map(|record| Head::decode(&*record)).transpose()?)
}

/// Takes the key and the record of one row.
type Visitor<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Result<()>;

/// Reads one generation. If nothing has been applied to it, the state is empty and has the epoch `first_epoch`.
pub(super) fn load(store: &Store, generation: Generation, first_epoch: Epoch) -> Result<(Head, OutcomeRows, State)> {
    let head = read_head(store, generation)?.unwrap_or(Head {
        epoch: first_epoch.to_bits(),
        ..Head::default()
    });
    let scan = |table, visit: Visitor| {
        store.scan(
            Family::State,
            generation.table(table),
            Order::Ascending,
            |key, record| {
                visit(key, record)?;
                GO_ON
            },
        )
    };
    let mut state = State::default();
    state.data.cursor = Cursor::new(Epoch::from_bits(head.epoch), head.commit);
    state.data.feature_level = head.feature_level;
    state.data.clock = head.clock;
    state.data.purges.count = head.purges;
    state.data.purges.through = head.purged_through;
    state.data.roster = Arc::new(head.roster.clone().unwrap_or_default());
    state.history.next_serial = head.next_history_serial;
    state.events.forget_through(head.events_forgotten_ms);

    let mut versions = Lookahead::default();
    scan(Table::Versions, &mut |key, record| {
        add_version(
            &mut state,
            versions.push(Some((name_of(key)?, VersionRecord::decode(record)?))),
        )
    })?;
    add_version(&mut state, versions.push(None))?;
    rowless::load(store, generation, &head, &mut state)?;
    let (outcome_rows, outcomes) = OutcomeRows::load(store, generation, head.first_outcome)?;
    state.outcomes = outcomes;
    scan(Table::Fences, &mut |key, record| {
        state.data.set_fence(&name_of(key)?, Some(Fence::decode(record)?));
        Ok(())
    })?;
    scan(Table::Leases, &mut |key, record| {
        state
            .data
            .set_lease(&name_of(key)?.as_str().into(), Some(Lease::decode(record)?));
        Ok(())
    })?;
    scan(Table::Tokens, &mut |key, record| {
        state
            .data
            .set_token(name_of(key)?.as_str(), Some(Arc::new(Token::decode(record)?)));
        Ok(())
    })?;
    scan(Table::Events, &mut |key, record| {
        state.events.index(number_of(key)?, Arc::new(Event::decode(record)?));
        Ok(())
    })?;
    scan(Table::Emptied, &mut |key, record| {
        state
            .data
            .services
            .set_emptied(name_of(key)?.as_str(), Some(u64::decode(record)?));
        Ok(())
    })?;
    scan(Table::Marks, &mut |key, record| {
        state
            .data
            .marks
            .set(name_of(key)?.as_str(), Some(Mark::decode(record)?));
        Ok(())
    })?;
    scan(Table::LockDelays, &mut |key, record| {
        state.data.lock_delays.set(&name_of(key)?, Some(u64::decode(record)?));
        Ok(())
    })?;
    scan(Table::RestorePieces, &mut |_, record| {
        state.restore.push(&RestorePiece::decode(record)?);
        Ok(())
    })?;
    state.finish_loading();
    if head.digest != state.data.full_digest().into() {
        return Err(StorageError::Damaged("the sections do not match their digest".into()));
    }
    Ok((head, outcome_rows, state))
}

/// Adds a row, if there is one, to history or to the sections.
fn add_version(state: &mut State, row: Option<(Name, VersionRecord)>) -> Result<()> {
    let Some((name, record)) = row else { return Ok(()) };
    if let Some(serial) = record.serial {
        state.history.index(serial, &record.into_past(name));
    } else {
        let stored = record
            .into_stored(name)
            .ok_or(StorageError::Damaged("a section has no value".into()))?;
        state.data.insert(Arc::new(stored));
    }
    Ok(())
}

pub(super) fn restore_piece(store: &Store, generation: Generation, number: u64) -> Result<RestorePiece> {
    let key = generation.numbered(Table::RestorePieces, number);
    let record = store.db.get_pinned_cf(store.family(Family::State), key)?;
    Ok(RestorePiece::decode(&*record.ok_or(StorageError::Damaged(
        "a piece of a restore is missing".into(),
    ))?)?)
}
