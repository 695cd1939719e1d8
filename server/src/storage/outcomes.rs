//! Stores the outcomes that idempotency keys remember.
//!
//! A row is a [segment](super::segment) of consecutive outcomes, under the serial of its first. Outcomes lapse oldest
//! first, so the head only records where the live ones start, and a row is deleted once all of its outcomes have lapsed.

use std::{collections::VecDeque, ops::Range};

use prost::Message;
use rocksdb::WriteBatch;

use super::{
    database::Family,
    error::{Result, StorageError},
    keys::{Generation, Table, number_of},
    scan::{GO_ON, Order},
    segment::{self, Segment},
    store::Store,
};
use crate::state::{IdempotencyCache, IdempotencyRecord};

/// The serials in each row on disk, oldest first.
#[derive(Default)]
pub(super) struct OutcomeRows(VecDeque<Range<u64>>);

impl OutcomeRows {
    /// Reads the outcomes from the serial `first_live` on.
    pub(super) fn load(store: &Store, generation: Generation, first_live: u64) -> Result<(Self, IdempotencyCache)> {
        let mut rows = VecDeque::new();
        let mut cache = IdempotencyCache::starting_at(first_live);
        store.scan(
            Family::State,
            generation.table(Table::Outcomes),
            Order::Ascending,
            |key, row| {
                let first = number_of(key)?;
                let records = segment::records(row)?;
                if rows.is_empty() {
                    cache = IdempotencyCache::starting_at(first.max(first_live));
                }
                rows.push_back(first..first + records.len() as u64);
                for (serial, record) in (first..).zip(records).filter(|(serial, _)| *serial >= first_live) {
                    if serial != cache.serials().end {
                        return Err(StorageError::Damaged("a remembered outcome is missing".into()));
                    }
                    cache.push(IdempotencyRecord::decode(record)?);
                }
                GO_ON
            },
        )?;
        Ok((Self(rows), cache))
    }

    /// Adds the writes to `batch` that bring the rows up to date with `cache`.
    pub(super) fn save(
        &mut self,
        store: &Store,
        generation: Generation,
        cache: &IdempotencyCache,
        mut segment: Segment,
        batch: &mut WriteBatch,
    ) {
        let family = store.family(Family::State);
        let key = |serial| generation.numbered(Table::Outcomes, serial);
        let live = cache.serials();
        while let Some(lapsed) = self.0.pop_front_if(|row| row.end <= live.start) {
            batch.delete_cf(family, key(lapsed.start));
        }
        let mut first = self.0.back().map_or(live.start, |row| row.end);
        for (serial, record) in cache.since(first) {
            segment.push(record);
            segment.write_if_full(serial + 1 == live.end, |row| {
                batch.put_cf(family, key(first), row);
                self.0.push_back(first..serial + 1);
                first = serial + 1;
            });
        }
    }
}
