//! Decides which past versions are kept. Their values are only on disk.
//!
//! A version enters history when it is replaced. So the version that a rollback wants is the last to be dropped, however
//! long ago it was written.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use waypost_api::{Json, Name};

use super::{
    command::Context,
    output::Effect,
    records::{HistoricalVersion, HistorySerials},
    sections::Origin,
};
use crate::limits::{HISTORY_OVERHEAD_BYTES, MAX_SWEPT_RECORDS};

/// One version in history, without its value.
struct Slot {
    name: Name,
    version: u64,
    bytes: u64,
}

/// All that the index needs to know about a version.
pub(super) struct VersionSummary {
    pub(super) name: Name,
    pub(super) version: u64,
    bytes: u64,
    /// The time of the deletion, if the version is one.
    deleted_at_ms: Option<u64>,
}

impl VersionSummary {
    /// `value` is `None` for a deletion.
    pub(super) fn new(name: Name, version: u64, value: Option<&str>, origin: &Origin) -> Self {
        let texts = [Some(name.as_str()), value, origin.note.as_deref()];
        let bytes = texts.into_iter().flatten().map(str::len).sum::<usize>() as u64 + HISTORY_OVERHEAD_BYTES;
        Self {
            name,
            version,
            bytes,
            deleted_at_ms: value.is_none().then_some(origin.time_ms),
        }
    }
}

impl From<&HistoricalVersion> for VersionSummary {
    fn from(past: &HistoricalVersion) -> Self {
        Self::new(
            past.name.clone(),
            past.version,
            past.value.as_ref().map(Json::as_str),
            &past.origin,
        )
    }
}

/// The index of history. Each version has a serial number, and those rise in the order that versions entered.
#[derive(Default)]
pub(crate) struct History {
    slots: BTreeMap<u64, Slot>,
    /// The serials of each name's slots, oldest first. No list is empty.
    by_name: HashMap<Name, VecDeque<u64>>,
    /// The time of each slot that is a deletion, by its serial.
    deletions: BTreeMap<u64, u64>,
    /// The sum of the slots' sizes.
    bytes: u64,
}

impl History {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    /// Returns the serial of a version, if history has it.
    pub(crate) fn serial_of(&self, name: &str, version: u64) -> Option<u64> {
        self.by_name
            .get(name)?
            .iter()
            .copied()
            .find(|serial| self.slots[serial].version == version)
    }

    /// Indexes a version that is already on disk. Those of one name must come oldest first.
    pub(crate) fn index(&mut self, serial: u64, past: &HistoricalVersion) {
        self.insert(serial, past.into());
    }

    fn insert(&mut self, serial: u64, summary: VersionSummary) -> HistorySerials {
        let VersionSummary {
            name,
            version,
            bytes,
            deleted_at_ms,
        } = summary;
        self.bytes += bytes;
        let of_name = self.by_name.entry(name.clone()).or_default();
        let serials = HistorySerials {
            own: serial,
            previous: of_name.back().copied(),
        };
        of_name.push_back(serial);
        self.slots.insert(serial, Slot { name, version, bytes });
        if let Some(time_ms) = deleted_at_ms {
            self.deletions.insert(serial, time_ms);
        }
        serials
    }

    /// Gives the next serial to a version whose row is on disk already.
    pub(super) fn enter(&mut self, past: &HistoricalVersion) -> HistorySerials {
        self.enter_summary(past.into())
    }

    pub(super) fn enter_summary(&mut self, summary: VersionSummary) -> HistorySerials {
        self.insert(self.slots.last_key_value().map_or(0, |(last, _)| last + 1), summary)
    }

    /// Enters a version, and has its row written.
    pub(super) fn keep(&mut self, past: HistoricalVersion, effects: &mut Vec<Effect>) {
        effects.push(Effect::KeepVersion(self.enter(&past), past));
    }

    /// Drops the oldest versions of `name` until `most` are left.
    pub(super) fn limit(&mut self, name: &Name, most: usize, effects: &mut Vec<Effect>) {
        while self.by_name.get(name).is_some_and(|serials| serials.len() > most) {
            self.drop_oldest_of(name, effects);
        }
    }

    /// Drops every version of the names that are not `kept` from the index. The caller must have their rows deleted.
    pub(super) fn forget_all_but(&mut self, kept: &HashSet<Name>) {
        self.slots.retain(|_, slot| kept.contains(&slot.name));
        self.by_name.retain(|name, _| kept.contains(name));
        self.deletions.retain(|serial, _| self.slots.contains_key(serial));
        self.bytes = self.slots.values().map(|slot| slot.bytes).sum();
    }

    /// Drops what is over the budget, and what was deleted too long ago.
    pub(super) fn sweep(&mut self, context: &Context, effects: &mut Vec<Effect>) {
        while self.bytes > context.history_bytes
            && let Some(slot) = self.slots.values().next()
        {
            self.drop_oldest_of(&slot.name.clone(), effects);
        }
        for _ in 0..MAX_SWEPT_RECORDS {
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
