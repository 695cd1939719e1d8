//! Remembers the outcomes of writes that had an idempotency key.

use std::collections::{HashMap, VecDeque};

use waypost_api::Code;

use super::{
    command::Context,
    outcome::Outcome,
    output::Effect,
    records::{Hash128, IdempotencyKey, IdempotencyRecord},
};
use crate::{error::ApiError, limits::MAX_SWEPT_RECORDS};

fn has_lapsed(record: &IdempotencyRecord, context: &Context, now_ms: u64) -> bool {
    now_ms.saturating_sub(record.time_ms) >= context.idempotency_window_ms
}

/// The records, each under a serial number. Serials rise in the order that the outcomes were reached.
#[derive(Default)]
pub(crate) struct IdempotencyCache {
    /// The records with their serials, oldest first.
    by_serial: VecDeque<(u64, IdempotencyRecord)>,
    /// The latest serial of each key. Every one of them is in `by_serial`.
    serials: HashMap<Hash128, u64>,
    /// The size of the refusals in `by_serial`.
    refusal_bytes: u64,
}

impl IdempotencyCache {
    pub(super) fn len(&self) -> usize {
        self.by_serial.len()
    }

    /// Indexes an outcome that is already on disk. They must come oldest first.
    pub(crate) fn index(&mut self, serial: u64, record: IdempotencyRecord) {
        self.serials.insert(record.key.id, serial);
        self.refusal_bytes += record.outcome.refusal_bytes();
        self.by_serial.push_back((serial, record));
    }

    /// Returns the answer to a key that has been used: the first outcome, or a refusal if the request differs.
    pub(super) fn recall(&self, key: &IdempotencyKey, context: &Context, now_ms: u64) -> Option<Outcome> {
        let position = self
            .by_serial
            .binary_search_by_key(self.serials.get(&key.id)?, |(serial, _)| *serial)
            .ok()?;
        let (_, first) = &self.by_serial[position];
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
    pub(super) fn keep(
        &mut self,
        key: IdempotencyKey,
        mut outcome: Outcome,
        budget_bytes: Option<u64>,
        now_ms: u64,
        effects: &mut Vec<Effect>,
    ) {
        if budget_bytes.is_some_and(|budget| self.refusal_bytes + outcome.refusal_bytes() > budget) {
            outcome = outcome.shortened();
        }
        let serial = self.by_serial.back().map_or(0, |(last, _)| last + 1);
        let record = IdempotencyRecord {
            key,
            time_ms: now_ms,
            outcome,
        };
        effects.push(Effect::KeepOutcome(serial, record.clone()));
        self.index(serial, record);
    }

    /// Drops the oldest records that have lapsed, or that are over the limit.
    pub(super) fn sweep(&mut self, context: &Context, now_ms: u64, effects: &mut Vec<Effect>) {
        for _ in 0..MAX_SWEPT_RECORDS {
            let is_over_limit = self.by_serial.len() > context.idempotency_keys as usize;
            let is_due =
                |(_, oldest): &mut (u64, IdempotencyRecord)| is_over_limit || has_lapsed(oldest, context, now_ms);
            let Some((serial, record)) = self.by_serial.pop_front_if(is_due) else {
                break;
            };
            self.refusal_bytes -= record.outcome.refusal_bytes();
            if self.serials.get(&record.key.id) == Some(&serial) {
                self.serials.remove(&record.key.id);
            }
            effects.push(Effect::DropOutcome(serial));
        }
    }
}
