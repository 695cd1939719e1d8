//! Remembers the outcomes of writes that had an idempotency key.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    ops::Range,
};

use waypost_api::Code;

use super::{
    command::Context,
    outcome::Outcome,
    records::{Hash128, IdempotencyKey, IdempotencyRecord},
};
use crate::{error::ApiError, limits::MAX_SWEPT_RECORDS};

fn has_lapsed(record: &IdempotencyRecord, context: &Context, now_ms: u64) -> bool {
    now_ms.saturating_sub(record.time_ms) >= context.idempotency_window_ms
}

/// The records, each under a serial number. Serials rise in the order that the outcomes were reached.
#[derive(Default)]
pub(crate) struct IdempotencyCache {
    /// The records, oldest first.
    records: VecDeque<IdempotencyRecord>,
    /// The serial of the first record, or else of the next one. The others follow it without gaps.
    first_serial: u64,
    /// The latest serial of each key. Every one of them is in `records`.
    serials: HashMap<Hash128, u64>,
    /// The size of the refusals in `records`.
    refusal_bytes: u64,
}

impl IdempotencyCache {
    pub(crate) fn starting_at(first_serial: u64) -> Self {
        Self {
            first_serial,
            ..Self::default()
        }
    }

    pub(super) fn len(&self) -> usize {
        self.records.len()
    }

    pub(crate) fn serials(&self) -> Range<u64> {
        self.first_serial..self.first_serial + self.records.len() as u64
    }

    /// Returns the records with their serials, from `serial` on.
    pub(crate) fn since(&self, serial: u64) -> impl Iterator<Item = (u64, &IdempotencyRecord)> {
        let first = serial.max(self.first_serial);
        (first..).zip(self.records.range((first - self.first_serial) as usize..))
    }

    /// Adds a record under the next serial.
    pub(crate) fn push(&mut self, record: IdempotencyRecord) {
        self.serials.insert(record.key.id, self.serials().end);
        self.refusal_bytes += record.outcome.refusal_bytes();
        self.records.push_back(record);
    }

    /// Returns the answer to a key that has been used: the first outcome, or a refusal if the request differs.
    pub(super) fn recall(&self, key: &IdempotencyKey, context: &Context, now_ms: u64) -> Option<Outcome> {
        let first = &self.records[(self.serials.get(&key.id)? - self.first_serial) as usize];
        if has_lapsed(first, context, now_ms) {
            return None;
        }
        if first.key.request == key.request {
            return Some(first.outcome.clone());
        }
        let detail = "this Idempotency-Key was used for a different request; use a new key for each write";
        Some(Outcome::from(&ApiError::new(Code::IdempotencyMismatch, detail)))
    }

    /// Remembers an outcome. Once refusals have used up their budget, it shortens new ones. It never drops an old record
    /// to make room, since a repeat of that write could then apply twice.
    pub(super) fn keep(&mut self, key: IdempotencyKey, mut outcome: Outcome, budget_bytes: Option<u64>, now_ms: u64) {
        if budget_bytes.is_some_and(|budget| self.refusal_bytes + outcome.refusal_bytes() > budget) {
            outcome = outcome.shortened();
        }
        self.push(IdempotencyRecord {
            key,
            time_ms: now_ms,
            outcome,
        });
    }

    /// Drops the oldest records that have lapsed, or that are over the limit.
    pub(super) fn sweep(&mut self, context: &Context, now_ms: u64) {
        for _ in 0..MAX_SWEPT_RECORDS {
            let is_over_limit = self.records.len() > context.idempotency_keys as usize;
            let is_due = |oldest: &mut IdempotencyRecord| is_over_limit || has_lapsed(oldest, context, now_ms);
            let Some(record) = self.records.pop_front_if(is_due) else {
                break;
            };
            self.refusal_bytes -= record.outcome.refusal_bytes();
            if let Entry::Occupied(latest) = self.serials.entry(record.key.id)
                && *latest.get() == self.first_serial
            {
                latest.remove();
            }
            self.first_serial += 1;
        }
    }
}
