//! Decides which past versions are kept. Their values are only on disk.
//!
//! A version enters history when it is replaced. So the version that a rollback wants is the last to be dropped, however
//! long ago it was written. Each version is in a [`Tier`], and the tiers have separate budgets, so that heavy writes to some
//! sections cannot erase the last good value of another.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use waypost_api::{Json, Name};

use super::{
    command::Context,
    output::Effect,
    records::{HistoricalVersion, HistorySerials},
    sections::{Origin, Stored},
};
use crate::limits::{HISTORY_OVERHEAD_BYTES, MAX_HISTORY_BYTES, MAX_SWEPT_RECORDS, PROTECTED_VERSIONS};

#[derive(Clone, Copy, PartialEq)]
enum Tier {
    /// A version that is not among the last of its section. The one that was replaced first goes first.
    Older,
    /// One of the last versions of a deleted section. They go in the same order.
    LastOfDeleted,
    /// One of the last versions of a section that exists. The budget has room for all of those while they are about as
    /// large as their sections. Only many sections that have shrunk can exceed it, and then the largest versions go first.
    LastOfPresent,
}

/// The versions of one tier.
#[derive(Default)]
struct Queue {
    /// The section of each, by its [`Slot::place`], so the first is the next to go.
    order: BTreeMap<(u32, u64), Name>,
    bytes: u64,
}

/// One version in history, without its value.
struct Slot {
    serial: u64,
    version: u64,
    bytes: u32,
    /// This is `None` from the version's entry until its section is ranked.
    tier: Option<Tier>,
}

impl Slot {
    /// Returns its place in its tier's queue.
    fn place(&self) -> (u32, u64) {
        let rank = if self.tier == Some(Tier::LastOfPresent) {
            !self.bytes
        } else {
            0
        };
        (rank, self.serial)
    }
}

/// One queue for each [`Tier`].
#[derive(Default)]
struct Queues([Queue; 3]);

impl Queues {
    fn add(&mut self, name: &Name, slot: &Slot) {
        let Some(tier) = slot.tier else { return };
        let queue = &mut self.0[tier as usize];
        queue.order.insert(slot.place(), name.clone());
        queue.bytes += u64::from(slot.bytes);
    }

    fn remove(&mut self, slot: &Slot) {
        let Some(tier) = slot.tier else { return };
        let queue = &mut self.0[tier as usize];
        queue.order.remove(&slot.place());
        queue.bytes -= u64::from(slot.bytes);
    }

    /// Returns the section that loses a version next, if `tier` is over `budget_bytes`.
    fn next_over(&self, tier: Tier, budget_bytes: u64) -> Option<&Name> {
        let queue = &self.0[tier as usize];
        (queue.bytes > budget_bytes).then(|| queue.order.values().next())?
    }
}

/// Returns the budget of [`Tier::LastOfPresent`].
fn protected_bytes(quota_bytes: u64, history_bytes: u64) -> u64 {
    quota_bytes
        .saturating_mul(PROTECTED_VERSIONS as u64 - 1)
        .saturating_add(history_bytes)
}

/// Returns the most that all tiers hold together.
pub(crate) fn max_history_bytes(quota_bytes: u64) -> u64 {
    protected_bytes(quota_bytes, MAX_HISTORY_BYTES).saturating_add(2 * MAX_HISTORY_BYTES)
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

impl From<&Stored> for VersionSummary {
    fn from(Stored { section, origin }: &Stored) -> Self {
        Self::new(
            section.name.clone(),
            section.version,
            Some(section.value.as_str()),
            origin,
        )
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
    /// Each section's versions, oldest first. No list is empty.
    by_name: HashMap<Name, VecDeque<Slot>>,
    /// The time and the section of each version that is a deletion, by its serial.
    deletions: BTreeMap<u64, (u64, Name)>,
    /// Every slot that has a tier is in the queue of that tier.
    queues: Queues,
    /// The section of every version, by its serial. It is kept only while all tiers share one budget.
    by_serial: Option<BTreeMap<u64, Name>>,
    /// The serial of the next version to enter. It never goes down.
    pub(crate) next_serial: u64,
}

impl History {
    pub(super) fn len(&self) -> usize {
        self.queues.0.iter().map(|queue| queue.order.len()).sum()
    }

    pub(super) fn has(&self, name: &Name) -> bool {
        self.by_name.contains_key(name)
    }

    /// Returns the past versions of `name`, oldest first.
    pub(crate) fn versions(&self, name: &Name) -> Vec<u64> {
        let slots = self.by_name.get(name).into_iter().flatten();
        slots.map(|slot| slot.version).collect()
    }

    /// Whether history has a later version of `name` than `version`, which is then not the current one.
    pub(crate) fn has_later(&self, name: &str, version: u64) -> bool {
        let latest = self.by_name.get(name).and_then(VecDeque::back);
        latest.is_some_and(|slot| slot.version > version)
    }

    /// Returns the serial of a version, if history has it.
    pub(crate) fn serial_of(&self, name: &str, version: u64) -> Option<u64> {
        let slots = self.by_name.get(name)?;
        let slot = slots.iter().find(|slot| slot.version >= version)?;
        (slot.version == version).then_some(slot.serial)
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
        self.next_serial = self.next_serial.max(serial + 1);
        if let Some(time_ms) = deleted_at_ms {
            self.deletions.insert(serial, (time_ms, name.clone()));
        }
        if let Some(by_serial) = &mut self.by_serial {
            by_serial.insert(serial, name.clone());
        }
        let slots = self.by_name.entry(name).or_insert_with(|| VecDeque::with_capacity(1));
        let previous = slots.back().map(|slot| slot.serial);
        slots.push_back(Slot {
            serial,
            version,
            bytes: bytes as u32,
            tier: None,
        });
        HistorySerials { own: serial, previous }
    }

    /// Gives the next serial to a version, and asks nothing of the disk. The caller must then call [`Self::limit`].
    pub(super) fn enter(&mut self, summary: VersionSummary) -> HistorySerials {
        self.insert(self.next_serial, summary)
    }

    /// Enters a version, has the disk record its serial, and returns that.
    pub(super) fn keep(&mut self, past: HistoricalVersion, effects: &mut Vec<Effect>) -> u64 {
        let serials = self.enter((&past).into());
        let serial = serials.own;
        effects.push(Effect::KeepVersion(serials, past));
        serial
    }

    /// Drops the oldest versions of `name` that are over the limit, and puts the rest into their tiers. A section that
    /// `is_present` counts as one version.
    pub(super) fn limit(&mut self, name: &Name, is_present: bool, context: &Context, effects: &mut Vec<Effect>) {
        let Some(slots) = self.by_name.get_mut(name) else {
            return;
        };
        rank(name, slots, is_present, &mut self.queues);
        let most = (context.history_versions as usize).saturating_sub(is_present.into());
        for _ in most..slots.len() {
            self.drop_oldest_of(name, effects);
        }
    }

    /// Puts every version into its tier.
    pub(super) fn rank_all(&mut self, is_present: impl Fn(&Name) -> bool) {
        for (name, slots) in &mut self.by_name {
            rank(name, slots, is_present(name), &mut self.queues);
        }
    }

    /// Drops every version of `name`, and returns how many there were.
    pub(super) fn purge(&mut self, name: &Name, effects: &mut Vec<Effect>) -> u64 {
        let count = self.by_name.get(name).map_or(0, VecDeque::len);
        for _ in 0..count {
            self.drop_oldest_of(name, effects);
        }
        count as u64
    }

    /// Drops every version of the names that are not `kept` from the index. The caller must have their rows deleted.
    pub(super) fn forget_all_but(&mut self, kept: &HashSet<Name>) {
        self.by_name.retain(|name, _| kept.contains(name));
        self.deletions.retain(|_, (_, name)| kept.contains(name));
        self.by_serial = None;
        self.queues = Queues::default();
        for (name, slots) in &self.by_name {
            slots.iter().for_each(|slot| self.queues.add(name, slot));
        }
    }

    /// Returns the section that loses a version next, while a tier is over its budget.
    fn next_over_own_budget(&self, context: &Context) -> Option<&Name> {
        let protected_bytes = protected_bytes(context.quota_bytes, context.history_bytes);
        self.queues
            .next_over(Tier::Older, context.history_bytes)
            .or(self.queues.next_over(Tier::LastOfDeleted, context.history_bytes))
            .or(self.queues.next_over(Tier::LastOfPresent, protected_bytes))
    }

    /// Returns the section that has the oldest version, while all tiers together are over one budget.
    fn next_over_shared_budget(&mut self, context: &Context) -> Option<&Name> {
        let queues = &self.queues.0;
        if queues.iter().map(|queue| queue.bytes).sum::<u64>() <= context.history_bytes {
            return None;
        }
        let by_serial = self.by_serial.get_or_insert_with(|| {
            let all = queues.iter().flat_map(|queue| &queue.order);
            all.map(|((_, serial), name)| (*serial, name.clone())).collect()
        });
        by_serial.values().next()
    }

    /// Drops what is over a budget, and what was deleted too long ago. Unless history `is_protected`, as at feature level
    /// 0, all tiers share one budget.
    pub(super) fn sweep(&mut self, context: &Context, is_protected: bool, effects: &mut Vec<Effect>) {
        if is_protected {
            self.by_serial = None;
            while let Some(name) = self.next_over_own_budget(context).cloned() {
                self.drop_oldest_of(&name, effects);
            }
        } else {
            while let Some(name) = self.next_over_shared_budget(context).cloned() {
                self.drop_oldest_of(&name, effects);
            }
        }
        for _ in 0..MAX_SWEPT_RECORDS {
            match self.deletions.values().next() {
                Some((time_ms, name)) if context.time_ms.saturating_sub(*time_ms) >= context.history_of_deleted_ms => {
                    self.drop_oldest_of(&name.clone(), effects);
                }
                _ => break,
            }
        }
    }

    fn drop_oldest_of(&mut self, name: &Name, effects: &mut Vec<Effect>) {
        let slots = self.by_name.get_mut(name).expect("a slot's name is indexed");
        let slot = slots.pop_front().expect("an indexed name has a slot");
        if slots.is_empty() {
            self.by_name.remove(name);
        }
        self.deletions.remove(&slot.serial);
        if let Some(by_serial) = &mut self.by_serial {
            by_serial.remove(&slot.serial);
        }
        self.queues.remove(&slot);
        effects.push(Effect::DropVersion(name.clone(), slot.version));
    }
}

/// Puts the versions of the section `name` into their tiers. `slots` are oldest first.
fn rank(name: &Name, slots: &mut VecDeque<Slot>, is_present: bool, queues: &mut Queues) {
    let protected = PROTECTED_VERSIONS - usize::from(is_present);
    for (age, slot) in slots.iter_mut().rev().enumerate() {
        let tier = match (age < protected, is_present) {
            (false, _) => Tier::Older,
            (true, false) => Tier::LastOfDeleted,
            (true, true) => Tier::LastOfPresent,
        };
        if slot.tier != Some(tier) {
            queues.remove(slot);
            slot.tier = Some(tier);
            queues.add(name, slot);
        } else if tier == Tier::Older {
            // The tiers follow each other in order of age, so every earlier version is in this one already.
            break;
        }
    }
}
