//! Finds the watchers that a commit concerns, at a cost that does not grow with the others.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::Notify;
use waypost_api::Prefixes;

use super::Entry;

/// Writes commits to an idle stream. See [`courier`](super::courier).
pub(crate) trait Courier: Send + Sync {
    /// Sends the commits that its watcher is owed, without blocking. Returns false if the watcher's task has work to do.
    fn deliver(&self) -> bool;
}

/// A watcher's courier, and the token that the watcher counts against.
pub(super) struct Registration {
    pub(super) courier: Weak<dyn Courier>,
    pub(super) token: u64,
}

/// All that the feed holds for one watcher. It says where the watcher's next commit is, and wakes it.
pub(super) struct Signal {
    /// The first matching commit since the watcher last looked, or `u64::MAX`.
    due: AtomicU64,
    pub(super) wake: Notify,
    pub(super) courier: OnceLock<Registration>,
}

impl Signal {
    pub(super) fn new() -> Self {
        Self {
            due: AtomicU64::new(u64::MAX),
            wake: Notify::new(),
            courier: OnceLock::new(),
        }
    }

    /// Notes a matching commit, and wakes the watcher or adds it to `for_couriers`.
    fn raise(self: &Arc<Self>, commit: u64, for_couriers: &mut Vec<Arc<Self>>) {
        let was_clear = self.due.fetch_min(commit, Ordering::AcqRel) == u64::MAX;
        if self.courier.get().is_none() {
            self.wake.notify_one();
        } else if was_clear {
            // Otherwise the courier or the task is about to look anyway.
            for_couriers.push(self.clone());
        }
    }

    pub(super) fn take_due(&self) -> Option<u64> {
        Some(self.due.swap(u64::MAX, Ordering::AcqRel)).filter(|due| *due != u64::MAX)
    }
}

/// The watchers of one prefix.
#[derive(Default)]
struct Audience {
    /// The signals, keyed by their addresses in memory.
    signals: HashMap<usize, Arc<Signal>>,
    /// The last call of [`Index::raise`] that reached them.
    round: u64,
}

#[derive(Default)]
pub(super) struct Index {
    by_prefix: HashMap<Box<str>, Audience>,
    round: u64,
}

impl Index {
    pub(super) fn add(&mut self, prefixes: &Prefixes, signal: &Arc<Signal>) {
        for prefix in prefixes.iter() {
            let audience = self.by_prefix.entry(prefix.as_str().into()).or_default();
            audience.signals.insert(Arc::as_ptr(signal).addr(), signal.clone());
        }
    }

    pub(super) fn remove(&mut self, prefixes: &Prefixes, signal: &Arc<Signal>) {
        for prefix in prefixes.iter() {
            if let Some(audience) = self.by_prefix.get_mut(prefix.as_str()) {
                audience.signals.remove(&Arc::as_ptr(signal).addr());
                if audience.signals.is_empty() {
                    self.by_prefix.remove(prefix.as_str());
                }
            }
        }
    }

    /// Tells each watcher of the first of `entries` that concerns it. The watcher finds the later ones itself.
    ///
    /// Returns the signals whose couriers must be called.
    pub(super) fn raise(&mut self, entries: &[Arc<Entry>]) -> Vec<Arc<Signal>> {
        let mut for_couriers = Vec::new();
        self.round += 1;
        for entry in entries {
            for prefix in entry.commit.changes.iter().flat_map(|change| change.name.ancestors()) {
                if let Some(audience) = self
                    .by_prefix
                    .get_mut(prefix)
                    .filter(|audience| audience.round != self.round)
                {
                    audience.round = self.round;
                    audience
                        .signals
                        .values()
                        .for_each(|signal| signal.raise(entry.number(), &mut for_couriers));
                }
            }
        }
        for_couriers
    }

    /// Has every watcher look at everything after its cursor.
    pub(super) fn raise_all(&self) {
        for signal in self.signals() {
            signal.due.store(0, Ordering::Release);
            signal.wake.notify_one();
        }
    }

    pub(super) fn wake_all(&self) {
        self.signals().for_each(|signal| signal.wake.notify_one());
    }

    fn signals(&self) -> impl Iterator<Item = &Arc<Signal>> {
        self.by_prefix.values().flat_map(|audience| audience.signals.values())
    }
}
