//! Decides which past versions are kept. Their values live on disk alone.
//!
//! A version enters history when it is replaced, so the one that a rollback wants is the last to
//! be dropped, however long ago it was written. The current version stays with the section.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use waypost_api::{Json, Name, Section};

use super::{Context, Effect};
use crate::{
    limits::{HISTORY_OVERHEAD_BYTES, SWEEP_RECORDS},
    sections::{Origin, Stored},
};

/// A replaced version of a section, or its deletion.
#[derive(Debug, PartialEq)]
pub(crate) struct Past {
    pub(crate) name: Name,
    pub(crate) version: u64,
    pub(crate) origin: Arc<Origin>,
    /// `None` for a deletion.
    pub(crate) value: Option<Json>,
    pub(crate) term: Option<u64>,
}

impl From<&Stored> for Past {
    fn from(Stored { section, origin }: &Stored) -> Self {
        Self {
            name: section.name.clone(),
            version: section.version,
            origin: origin.clone(),
            value: Some(section.value.clone()),
            term: section.term,
        }
    }
}

impl Past {
    /// `None` for a deletion.
    pub(crate) fn into_section(self) -> Option<Section> {
        let mut section = Section::new(self.name, self.version, self.value?);
        section.term = self.term;
        Some(section)
    }
}

/// A version's place in history, and that of the version of its name before it.
#[derive(Debug, PartialEq)]
pub(crate) struct Serials {
    pub(crate) own: u64,
    pub(crate) previous: Option<u64>,
}

struct Slot {
    name: Name,
    version: u64,
    bytes: u64,
}

/// Versions are known by a serial number, which rises in the order that they entered.
#[derive(Default)]
pub(crate) struct History {
    slots: BTreeMap<u64, Slot>,
    /// Oldest first, and never empty.
    by_name: HashMap<Name, VecDeque<u64>>,
    /// The time of each slot that is a deletion.
    deletions: BTreeMap<u64, u64>,
    bytes: u64,
}

impl History {
    /// Indexes a version that is already on disk. Those of one name must come oldest first.
    pub(crate) fn index(&mut self, serial: u64, past: &Past) -> Serials {
        let texts = [Some(past.name.as_str()), past.value.as_ref().map(Json::as_str), past.origin.note.as_deref()];
        let bytes = texts.into_iter().flatten().map(str::len).sum::<usize>() as u64 + HISTORY_OVERHEAD_BYTES;
        self.bytes += bytes;
        self.slots.insert(serial, Slot { name: past.name.clone(), version: past.version, bytes });
        let of_name = self.by_name.entry(past.name.clone()).or_default();
        let serials = Serials { own: serial, previous: of_name.back().copied() };
        of_name.push_back(serial);
        if past.value.is_none() {
            self.deletions.insert(serial, past.origin.time_ms);
        }
        serials
    }

    pub(super) fn enter(&mut self, past: &Past) -> Serials {
        self.index(self.slots.last_key_value().map_or(0, |(last, _)| last + 1), past)
    }

    /// Enters a version that has to be written.
    pub(super) fn keep(&mut self, past: Past, effects: &mut Vec<Effect>) {
        effects.push(Effect::KeepVersion(self.enter(&past), past));
    }

    /// Drops the oldest versions of `name` until `most` are left.
    pub(super) fn limit(&mut self, name: &Name, most: usize, effects: &mut Vec<Effect>) {
        while self.by_name.get(name).is_some_and(|serials| serials.len() > most) {
            self.drop_oldest_of(name, effects);
        }
    }

    /// Drops every version of the names that `is_kept` does not take.
    pub(super) fn retain(&mut self, is_kept: impl Fn(&Name) -> bool, effects: &mut Vec<Effect>) {
        let doomed: Vec<Name> =
            self.slots.values().map(|slot| slot.name.clone()).filter(|name| !is_kept(name)).collect();
        doomed.iter().for_each(|name| self.drop_oldest_of(name, effects));
    }

    /// Drops what is over the budget, and what was deleted too long ago.
    pub(super) fn sweep(&mut self, context: &Context, effects: &mut Vec<Effect>) {
        while let Some(slot) = self.slots.values().next().filter(|_| self.bytes > context.history_bytes) {
            self.drop_oldest_of(&slot.name.clone(), effects);
        }
        for _ in 0..SWEEP_RECORDS {
            match self.deletions.first_key_value() {
                Some((serial, time_ms))
                    if context.time_ms.saturating_sub(*time_ms) >= context.history_of_deleted_ms =>
                {
                    self.drop_oldest_of(&self.slots[serial].name.clone(), effects);
                }
                _ => break,
            }
        }
    }

    fn drop_oldest_of(&mut self, name: &Name, effects: &mut Vec<Effect>) {
        let serials = self.by_name.get_mut(name).expect("a slot's name is indexed");
        let serial = serials.pop_front().expect("an indexed name has a slot");
        if serials.is_empty() {
            self.by_name.remove(name);
        }
        self.deletions.remove(&serial);
        let slot = self.slots.remove(&serial).expect("an indexed serial has a slot");
        self.bytes -= slot.bytes;
        effects.push(Effect::DropVersion(slot.name, slot.version));
    }
}
