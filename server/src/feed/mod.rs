//! The readable copy of the sections, and the fan-out of commits to watchers.
//!
//! A watcher is a cursor and not a queue. Publishing only appends to a ring; a dispatcher then
//! wakes the watchers of the prefixes that were touched, and each reads what it is owed.

mod chunks;
mod courier;
mod disk_cache;
mod entry;
mod index;
#[cfg(test)]
pub(crate) mod scripted;
#[cfg(test)]
mod tests;
mod watcher;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize, Ordering},
    },
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use waypost_api::{Commit, Cursor, Prefixes, Purges};

pub(crate) use self::{
    chunks::Chunks,
    entry::{Entry, Framing},
    index::Courier,
    watcher::{Expired, Watcher},
};
use self::{disk_cache::DiskCache, index::Index};
use crate::{
    limits::MAX_DISK_READERS,
    state::{Data, Events, Marks, NameRange, Sections, Services, Walk, features},
};

/// The sections at one cursor. It never changes, and cloning it copies pointers.
#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub(crate) cursor: Cursor,
    /// No cursor with a lower number can be continued.
    pub(crate) oldest: u64,
    pub(crate) sections: Sections,
    pub(crate) services: Services,
    pub(crate) marks: Marks,
    pub(crate) purges: Purges,
    /// A relay has none.
    pub(crate) events: Events,
}

impl Snapshot {
    /// Returns a snapshot of `data`, with no events. No cursor below the number `oldest` can be continued.
    pub(crate) fn of(data: &Data, oldest: u64) -> Self {
        Self {
            cursor: data.cursor,
            oldest: oldest.max(data.purges.through),
            sections: data.sections.clone(),
            services: data.services.clone(),
            marks: if data.feature_level >= features::CONSUL {
                data.marks.clone()
            } else {
                Marks::unknown_through(data.cursor.commit())
            },
            purges: data.purges,
            events: Events::default(),
        }
    }

    /// Returns a commit since which the sections in `ranges` have been the same. It is the same on every member.
    pub(crate) fn last_change(&self, ranges: &[NameRange]) -> u64 {
        self.last_change_if_few(ranges, usize::MAX).unwrap_or_default()
    }

    /// Does what [`Self::last_change`] does, unless there are more than `max_sections` in `ranges`.
    pub(crate) fn last_change_if_few(&self, ranges: &[NameRange], max_sections: usize) -> Option<u64> {
        let mut newest = 0;
        let mut count = 0;
        let has_more = Walk::over(&self.sections, ranges.to_vec()).resume(|stored| {
            newest = newest.max(stored.section.version);
            count += 1;
            count <= max_sections
        });
        (!has_more).then(|| newest.max(self.marks.latest(ranges)))
    }

    pub(crate) fn can_continue(&self, cursor: Cursor) -> bool {
        cursor <= self.cursor && cursor.commit() >= self.oldest
    }
}

/// Reads commits that have left the ring.
pub(crate) trait CommitLog: Send + Sync {
    /// Visits the commits after `cursor` and up to number `last`, oldest first, until `visit` returns false
    /// or one is missing. It may skip those that do not concern `prefixes`, and may stop early. Returns the number of the
    /// last commit that it has covered. It may block.
    fn read(&self, cursor: Cursor, last: u64, prefixes: &Prefixes, visit: &mut dyn FnMut(Commit) -> bool) -> u64;
}

/// Whether the copy can be trusted to be current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Live,
    NoQuorum,
    /// The server is shutting down. No condition follows this one.
    Stopping,
}

#[derive(Default)]
struct Recent {
    snapshot: Arc<Snapshot>,
    /// Every commit after number `ring_after` and up to the snapshot, in order. A relay of some prefixes has only the
    /// commits that touch those.
    ring: VecDeque<Arc<Entry>>,
    ring_after: u64,
    /// The sum of the footprints in `ring`.
    ring_bytes: usize,
}

impl Recent {
    /// The commits after number `commit`, if the ring reaches back that far.
    fn after(&self, commit: u64) -> Option<impl ExactSizeIterator<Item = &Arc<Entry>>> {
        if commit < self.ring_after {
            return None;
        }
        // A ring with no gaps has this many later commits, which saves the search.
        let most = self.snapshot.cursor.commit().checked_sub(commit)?;
        let mut first = (self.ring.len() as u64).saturating_sub(most) as usize;
        if self.ring.get(first).is_some_and(|entry| entry.number() <= commit) {
            first = self.ring.partition_point(|entry| entry.number() <= commit);
        }
        Some(self.ring.range(first..))
    }
}

/// The latest snapshot, the recent commits, and the watchers that wait for more.
pub(crate) struct Feed {
    /// Code that holds both this and `recent` locks this first.
    index: Mutex<Index>,
    /// How many watchers `index` has. It changes only under that lock, and can be read while a dispatch holds it.
    watchers: AtomicUsize,
    recent: RwLock<Recent>,
    ring_limit_bytes: usize,
    /// Every commit up to this one has raised the signals of its watchers. So a watcher whose
    /// signal is clear can move its cursor here without reading anything.
    dispatched: AtomicU64,
    published: Notify,
    /// Set until the dispatcher has woken every watcher.
    should_wake_all: AtomicBool,
    condition: AtomicU8,
    /// Set while the copy may differ from the group's, so that nobody may read it.
    is_withdrawn: AtomicBool,
    log: Arc<dyn CommitLog>,
    disk_readers: Arc<Semaphore>,
    disk_cache: DiskCache,
}

impl Feed {
    pub(crate) fn new(log: Arc<dyn CommitLog>, ring_limit_bytes: usize) -> Self {
        Self {
            index: Mutex::default(),
            watchers: AtomicUsize::new(0),
            recent: RwLock::default(),
            ring_limit_bytes,
            dispatched: AtomicU64::new(0),
            published: Notify::new(),
            should_wake_all: AtomicBool::new(false),
            condition: AtomicU8::new(Condition::NoQuorum as u8),
            is_withdrawn: AtomicBool::new(false),
            log,
            disk_readers: Arc::new(Semaphore::new(MAX_DISK_READERS)),
            disk_cache: DiskCache::default(),
        }
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.recent.read().snapshot.clone()
    }

    /// Returns the latest snapshot, and the commits under `prefixes` that lead there from `cursor`. Those are `None` if
    /// that takes more than `max_commits` of any kind, or commits that are not in memory.
    pub(crate) fn snapshot_since(
        &self,
        cursor: Cursor,
        prefixes: &Prefixes,
        max_commits: usize,
    ) -> (Arc<Snapshot>, Option<Vec<Arc<Entry>>>) {
        let recent = self.recent.read();
        let entries = recent
            .after(cursor.commit())
            .filter(|entries| cursor <= recent.snapshot.cursor && entries.len() <= max_commits)
            .map(|entries| entries.filter(|entry| entry.concerns(prefixes)).cloned().collect());
        (recent.snapshot.clone(), entries)
    }

    /// The number of the oldest cursor that can be continued from memory.
    pub(crate) fn oldest_in_memory(&self) -> u64 {
        self.recent.read().ring_after
    }

    pub(crate) fn watchers(&self) -> usize {
        self.watchers.load(Ordering::Relaxed)
    }

    /// Waits for permission to read the commit log. The read itself must hold the permit, since its caller may leave.
    async fn disk_permit(&self) -> Option<OwnedSemaphorePermit> {
        self.disk_readers.clone().acquire_owned().await.ok()
    }

    /// Advances the copy to `snapshot`. `entries` are the commits that lead there, and must be in the commit log already.
    pub(crate) fn publish(&self, snapshot: Snapshot, entries: Vec<Entry>) {
        let mut evicted = Vec::new();
        let mut recent = self.recent.write();
        assert!(recent.snapshot.cursor <= snapshot.cursor, "the copy never goes back");
        let has_moved = recent.snapshot.cursor < snapshot.cursor;
        let head = snapshot.cursor.commit();
        let purged_through = snapshot.purges.through;
        if snapshot.purges != recent.snapshot.purges {
            self.disk_cache.clear();
        }
        let old_snapshot = std::mem::replace(&mut recent.snapshot, Arc::new(snapshot));
        for entry in entries {
            recent.ring_bytes += entry.footprint();
            recent.ring.push_back(Arc::new(entry));
        }
        while (recent.ring_bytes > self.ring_limit_bytes && recent.ring.len() > 1)
            || recent
                .ring
                .front()
                .is_some_and(|oldest| oldest.number() <= purged_through)
        {
            let oldest = recent.ring.pop_front().expect("the ring is not empty");
            recent.ring_bytes -= oldest.footprint();
            recent.ring_after = oldest.number();
            evicted.push(oldest);
        }
        recent.ring_after = recent.ring_after.max(purged_through);
        // Freeing can take long, so it waits until readers may go on.
        drop(recent);
        drop((old_snapshot, evicted));
        match self.index.try_lock() {
            // With no watchers, the dispatcher need not wake.
            Some(_index) if self.watchers() == 0 => self.dispatched.store(head, Ordering::Release),
            _ if has_moved => self.published.notify_one(),
            _ => {}
        }
    }

    /// Replaces the copy with one that was not reached commit by commit.
    pub(crate) fn reset(&self, snapshot: Snapshot) {
        let index = self.index.lock();
        let mut recent = self.recent.write();
        self.dispatched.store(snapshot.cursor.commit(), Ordering::Release);
        let fresh = Recent {
            ring_after: snapshot.cursor.commit(),
            snapshot: Arc::new(snapshot),
            ..Recent::default()
        };
        let old = std::mem::replace(&mut *recent, fresh);
        index.raise_all();
        // Freeing can take long, so it waits until readers may go on.
        drop((recent, index));
        drop(old);
    }

    /// Wakes watchers after each commit, so that the publisher never has to. It never returns.
    pub(crate) async fn run_dispatcher(self: Arc<Self>) {
        loop {
            self.published.notified().await;
            self.dispatch();
            if self.should_wake_all.swap(false, Ordering::AcqRel) {
                self.index.lock().wake_all();
            }
        }
    }

    fn dispatch(&self) {
        let mut index = self.index.lock();
        let (head, entries) = {
            let recent = self.recent.read();
            let entries = recent.after(self.dispatched.load(Ordering::Acquire));
            (
                recent.snapshot.cursor.commit(),
                entries.map(|entries| entries.cloned().collect::<Vec<_>>()),
            )
        };
        let mut for_couriers = Vec::new();
        match entries {
            Some(entries) => for_couriers = index.raise(&entries),
            None => index.raise_all(),
        }
        self.dispatched.store(head, Ordering::Release);
        drop(index);
        courier::deliver_all(for_couriers);
    }

    pub(crate) fn condition(&self) -> Condition {
        [Condition::Live, Condition::NoQuorum, Condition::Stopping][usize::from(self.condition.load(Ordering::Acquire))]
    }

    /// Sets the condition, and returns whether it has changed.
    pub(crate) fn set_condition(&self, new: Condition) -> bool {
        let change = |old| (old != new as u8 && old != Condition::Stopping as u8).then_some(new as u8);
        let changed = self
            .condition
            .fetch_update(Ordering::AcqRel, Ordering::Acquire, change)
            .is_ok();
        if changed {
            self.wake_all();
        }
        changed
    }

    pub(crate) fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Ordering::Acquire)
    }

    /// Takes the copy out of service, or puts it back. Returns whether that is a change.
    pub(crate) fn set_withdrawn(&self, is_withdrawn: bool) -> bool {
        let has_changed = self.is_withdrawn.swap(is_withdrawn, Ordering::AcqRel) != is_withdrawn;
        if has_changed && is_withdrawn {
            self.set_condition(Condition::NoQuorum);
            self.wake_all();
        }
        has_changed
    }

    /// Has every watcher check whether it may go on. The dispatcher wakes them, so the caller may be Raft's thread.
    pub(crate) fn wake_all(&self) {
        self.should_wake_all.store(true, Ordering::Release);
        self.published.notify_one();
    }
}
