//! The readable copy of the sections, and the fan-out of commits to watchers.
//!
//! A watcher is a cursor and not a queue. Publishing only appends to a ring; a dispatcher then
//! wakes the watchers of the prefixes that were touched, and each reads what it is owed.

mod chunks;
mod entry;
mod index;
mod reread;
#[cfg(test)]
mod tests;
mod views;
mod watcher;

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU8, AtomicU64, Ordering},
    },
};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use waypost_api::{Commit, Cursor};

pub(crate) use self::{
    chunks::Chunks,
    entry::{Entry, Framing},
    views::{Computed, Subject, ViewCache},
    watcher::{Expired, Watcher},
};
use self::{index::Index, reread::Reread};
use crate::{limits::DISK_READERS, sections::Sections};

/// The sections at one cursor.
#[derive(Clone, Default)]
pub(crate) struct View {
    pub(crate) cursor: Cursor,
    /// No cursor with a lower number can be continued.
    pub(crate) oldest: u64,
    pub(crate) sections: Sections,
}

impl View {
    pub(crate) fn can_continue(&self, cursor: Cursor) -> bool {
        cursor <= self.cursor && cursor.commit() >= self.oldest
    }
}

/// Where commits that have left the ring are kept.
pub(crate) trait CommitLog: Send + Sync {
    /// Visits the commits after `cursor` and up to number `last`, oldest first, until `visit` says no
    /// or one is missing. Returns the number up to which it has left none out. It may block.
    fn read(&self, cursor: Cursor, last: u64, visit: &mut dyn FnMut(Commit) -> bool) -> u64;
}

/// Whether the copy can be trusted to be current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Condition {
    Live,
    NoQuorum,
    /// Final.
    Stopping,
}

#[derive(Default)]
struct Recent {
    view: Arc<View>,
    /// Every commit after number `ring_after`, in order. A relay of some prefixes has only theirs.
    ring: VecDeque<Arc<Entry>>,
    ring_after: u64,
    ring_bytes: usize,
}

impl Recent {
    /// The commits after number `commit`, if the ring reaches back that far.
    fn after(&self, commit: u64) -> Option<impl ExactSizeIterator<Item = &Arc<Entry>>> {
        let most = self.view.cursor.commit().checked_sub(commit).filter(|_| commit >= self.ring_after)?;
        let mut first = (self.ring.len() as u64).saturating_sub(most) as usize;
        if self.ring.get(first).is_some_and(|entry| entry.number() <= commit) {
            first = self.ring.partition_point(|entry| entry.number() <= commit);
        }
        Some(self.ring.range(first..))
    }
}

pub(crate) struct Feed {
    /// Where both are held, this is locked first.
    index: Mutex<Index>,
    recent: RwLock<Recent>,
    ring_limit_bytes: usize,
    /// Every commit up to this one has raised the signals of its watchers. So a watcher whose
    /// signal is clear can move its cursor here without reading anything.
    dispatched: AtomicU64,
    published: Notify,
    condition: AtomicU8,
    log: Arc<dyn CommitLog>,
    disk_readers: Semaphore,
    reread: Reread,
}

impl Feed {
    pub(crate) fn new(log: Arc<dyn CommitLog>, ring_limit_bytes: usize) -> Self {
        Self {
            index: Mutex::default(),
            recent: RwLock::default(),
            ring_limit_bytes,
            dispatched: AtomicU64::new(0),
            published: Notify::new(),
            condition: AtomicU8::new(Condition::NoQuorum as u8),
            log,
            disk_readers: Semaphore::new(DISK_READERS),
            reread: Reread::default(),
        }
    }

    pub(crate) fn view(&self) -> Arc<View> {
        self.recent.read().view.clone()
    }

    /// The number of the oldest cursor that can be continued from memory.
    pub(crate) fn oldest_in_memory(&self) -> u64 {
        self.recent.read().ring_after
    }

    pub(crate) fn watchers(&self) -> usize {
        self.index.lock().watchers
    }

    /// Hold the result while reading the commit log.
    pub(crate) async fn turn_at_the_disk(&self) -> Option<SemaphorePermit<'_>> {
        self.disk_readers.acquire().await.ok()
    }

    /// Moves the copy on by `entries`, which must already be in the commit log.
    pub(crate) fn publish(&self, view: View, entries: Vec<Entry>) {
        let mut evicted = Vec::new();
        let mut recent = self.recent.write();
        assert!(recent.view.cursor <= view.cursor, "the copy never goes back");
        let (has_moved, head) = (recent.view.cursor < view.cursor, view.cursor.commit());
        let old_view = std::mem::replace(&mut recent.view, Arc::new(view));
        for entry in entries {
            recent.ring_bytes += entry.footprint();
            recent.ring.push_back(Arc::new(entry));
        }
        while recent.ring_bytes > self.ring_limit_bytes && recent.ring.len() > 1 {
            let oldest = recent.ring.pop_front().expect("the ring is not empty");
            recent.ring_bytes -= oldest.footprint();
            recent.ring_after = oldest.number();
            evicted.push(oldest);
        }
        // Freeing can take long, so it waits until readers may go on.
        drop(recent);
        drop((old_view, evicted));
        match self.index.try_lock().filter(|index| index.watchers == 0) {
            // With nobody to tell, no thread need wake.
            Some(_index) => self.dispatched.store(head, Ordering::Release),
            None if has_moved => self.published.notify_one(),
            None => {}
        }
    }

    /// Replaces the copy with one that was not reached commit by commit.
    pub(crate) fn reset(&self, view: View) {
        let index = self.index.lock();
        let mut recent = self.recent.write();
        self.dispatched.store(view.cursor.commit(), Ordering::Release);
        *recent = Recent { ring_after: view.cursor.commit(), view: Arc::new(view), ..Recent::default() };
        index.raise_all();
    }

    /// Wakes watchers for as long as the member runs, so that the publisher never has to.
    pub(crate) async fn dispatch_for_ever(self: Arc<Self>) {
        loop {
            self.published.notified().await;
            self.dispatch();
        }
    }

    fn dispatch(&self) {
        let mut index = self.index.lock();
        let (head, entries) = {
            let recent = self.recent.read();
            let entries = recent.after(self.dispatched.load(Ordering::Acquire));
            (recent.view.cursor.commit(), entries.map(|entries| entries.cloned().collect::<Vec<_>>()))
        };
        match entries {
            Some(entries) => index.raise(&entries),
            None => index.raise_all(),
        }
        self.dispatched.store(head, Ordering::Release);
    }

    pub(crate) fn condition(&self) -> Condition {
        [Condition::Live, Condition::NoQuorum, Condition::Stopping][usize::from(self.condition.load(Ordering::Acquire))]
    }

    /// Returns whether that was news.
    pub(crate) fn set_condition(&self, new: Condition) -> bool {
        let change = |old| (old != new as u8 && old != Condition::Stopping as u8).then_some(new as u8);
        let changed = self.condition.fetch_update(Ordering::AcqRel, Ordering::Acquire, change).is_ok();
        if changed {
            self.wake_all();
        }
        changed
    }

    /// Has every watcher look at whether it may go on.
    pub(crate) fn wake_all(&self) {
        self.index.lock().wake_all();
    }
}
