//! Decides which past versions are kept. Their values are only on disk.
//!
//! A version enters history when it is replaced. So the version that a rollback wants is the last to be dropped, however
//! long ago it was written. Each version is in a [`Tier`], and the tiers have separate budgets, so that heavy writes to some
//! sections cannot erase the last good value of another.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use waypost_api::{Json, Name};

use super::{
    command::Context,
    output::Effect,
    records::{HistoricalVersion, HistorySerials},
    sections::Origin,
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
    /// The [`Slot::place`] of each, so the first is the next to go.
    order: BTreeSet<(u32, u64)>,
    bytes: u64,
}

/// One version in history, without its value.
struct Slot {
    name: Name,
    version: u64,
    bytes: u32,
    tier: Tier,
}

impl Slot {
    /// Returns its place in its tier's queue. The second part is its serial.
    fn place(&self, serial: u64) -> (u32, u64) {
        let rank = if self.tier == Tier::LastOfPresent {
            !self.bytes
        } else {
            0
        };
        (rank, serial)
    }
}

/// One queue for each [`Tier`].
#[derive(Default)]
struct Queues([Queue; 3]);

impl Queues {
    fn add(&mut self, serial: u64, slot: &Slot) {
        let queue = &mut self.0[slot.tier as usize];
        queue.order.insert(slot.place(serial));
        queue.bytes += u64::from(slot.bytes);
    }

    fn remove(&mut self, serial: u64, slot: &Slot) {
        let queue = &mut self.0[slot.tier as usize];
        queue.order.remove(&slot.place(serial));
        queue.bytes -= u64::from(slot.bytes);
    }

    /// Returns the serial of the next version to go, if `tier` is over `budget_bytes`.
    fn next_over(&self, tier: Tier, budget_bytes: u64) -> Option<u64> {
        let queue = &self.0[tier as usize];
        let (_, serial) = queue.order.first()?;
        (queue.bytes > budget_bytes).then_some(*serial)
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
    /// Every slot is in the queue of its tier.
    queues: Queues,
}

impl History {
    pub(super) fn len(&self) -> usize {
        self.slots.len()
    }

    pub(super) fn has(&self, name: &Name) -> bool {
        self.by_name.contains_key(name)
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
        let of_name = self.by_name.entry(name.clone()).or_default();
        let serials = HistorySerials {
            own: serial,
            previous: of_name.back().copied(),
        };
        of_name.push_back(serial);
        let slot = Slot {
            name,
            version,
            bytes: bytes as u32,
            tier: Tier::Older,
        };
        self.queues.add(serial, &slot);
        self.slots.insert(serial, slot);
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

    /// Drops the oldest versions of `name` that are over the limit, and puts the rest into their tiers. A section that
    /// `is_present` counts as one version.
    pub(super) fn limit(&mut self, name: &Name, is_present: bool, context: &Context, effects: &mut Vec<Effect>) {
        self.drop_all_but(
            name,
            (context.history_versions as usize).saturating_sub(is_present.into()),
            effects,
        );
        if let Some(serials) = self.by_name.get(name) {
            rank(serials, is_present, &mut self.slots, &mut self.queues);
        }
    }

    /// Puts every version into its tier.
    pub(super) fn rank_all(&mut self, is_present: impl Fn(&Name) -> bool) {
        for (name, serials) in &self.by_name {
            rank(serials, is_present(name), &mut self.slots, &mut self.queues);
        }
    }

    /// Drops every version of `name`, and returns how many there were.
    pub(super) fn purge(&mut self, name: &Name, effects: &mut Vec<Effect>) -> u64 {
        let count = self.by_name.get(name).map_or(0, VecDeque::len);
        self.drop_all_but(name, 0, effects);
        count as u64
    }

    fn drop_all_but(&mut self, name: &Name, most: usize, effects: &mut Vec<Effect>) {
        while self.by_name.get(name).is_some_and(|serials| serials.len() > most) {
            self.drop_oldest_of(name, effects);
        }
    }

    /// Drops every version of the names that are not `kept` from the index. The caller must have their rows deleted.
    pub(super) fn forget_all_but(&mut self, kept: &HashSet<Name>) {
        self.slots.retain(|_, slot| kept.contains(&slot.name));
        self.by_name.retain(|name, _| kept.contains(name));
        self.deletions.retain(|serial, _| self.slots.contains_key(serial));
        self.queues = Queues::default();
        self.slots
            .iter()
            .for_each(|(serial, slot)| self.queues.add(*serial, slot));
    }

    /// Returns the serial of the next version to go, while history is over a budget.
    fn next_over_budget(&self, context: &Context, is_protected: bool) -> Option<u64> {
        let Self { queues, slots, .. } = self;
        if !is_protected {
            let bytes: u64 = queues.0.iter().map(|queue| queue.bytes).sum();
            let (oldest, _) = slots.first_key_value()?;
            return (bytes > context.history_bytes).then_some(*oldest);
        }
        let protected_bytes = protected_bytes(context.quota_bytes, context.history_bytes);
        queues
            .next_over(Tier::Older, context.history_bytes)
            .or(queues.next_over(Tier::LastOfDeleted, context.history_bytes))
            .or(queues.next_over(Tier::LastOfPresent, protected_bytes))
    }

    /// Drops what is over a budget, and what was deleted too long ago. Unless history `is_protected`, as at feature level
    /// 0, all tiers share one budget.
    pub(super) fn sweep(&mut self, context: &Context, is_protected: bool, effects: &mut Vec<Effect>) {
        while let Some(serial) = self.next_over_budget(context, is_protected) {
            self.drop_oldest_of(&self.slots[&serial].name.clone(), effects);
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
        self.queues.remove(serial, &slot);
        effects.push(Effect::DropVersion(slot.name, slot.version));
    }
}

/// Puts the versions of one section into their tiers. `serials` are oldest first.
fn rank(serials: &VecDeque<u64>, is_present: bool, slots: &mut BTreeMap<u64, Slot>, queues: &mut Queues) {
    let protected = PROTECTED_VERSIONS - usize::from(is_present);
    for (age, serial) in serials.iter().rev().enumerate() {
        let tier = match (age < protected, is_present) {
            (false, _) => Tier::Older,
            (true, false) => Tier::LastOfDeleted,
            (true, true) => Tier::LastOfPresent,
        };
        let slot = slots.get_mut(serial).expect("an indexed serial has a slot");
        if slot.tier != tier {
            queues.remove(*serial, slot);
            slot.tier = tier;
            queues.add(*serial, slot);
        } else if tier == Tier::Older && age > PROTECTED_VERSIONS {
            // One change adds at most two versions, so all before this one are in that tier already.
            break;
        }
    }
}
