//! Finds the watchers that a commit concerns, at a cost that does not grow with the others.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, OnceLock, Weak,
        atomic::{AtomicU64, Ordering},
    },
};

use tokio::sync::Notify;
use waypost_api::Prefixes;

use super::Entry;
use crate::state::Stem;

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

impl Audience {
    /// Raises the signals, unless that has been done in this `round`.
    fn raise(&mut self, round: u64, commit: u64, for_couriers: &mut Vec<Arc<Signal>>) {
        if self.round != round {
            self.round = round;
            self.signals
                .values()
                .for_each(|signal| signal.raise(commit, for_couriers));
        }
    }
}

type Audiences = HashMap<Box<str>, Audience>;

fn join(audiences: &mut Audiences, key: &str, signal: &Arc<Signal>) {
    let audience = audiences.entry(key.into()).or_default();
    audience.signals.insert(Arc::as_ptr(signal).addr(), signal.clone());
}

fn leave(audiences: &mut Audiences, key: &str, signal: &Arc<Signal>) {
    if let Some(audience) = audiences.get_mut(key) {
        audience.signals.remove(&Arc::as_ptr(signal).addr());
        if audience.signals.is_empty() {
            audiences.remove(key);
        }
    }
}

#[derive(Default)]
pub(super) struct Index {
    by_prefix: Audiences,
    /// The watchers of [`Stem`]s, by the stem's length. No map in here is empty.
    by_stem: BTreeMap<usize, Audiences>,
    round: u64,
}

impl Index {
    /// Adds a watcher of `stem` if there is one, and otherwise of `prefixes`.
    pub(super) fn add(&mut self, prefixes: &Prefixes, stem: Option<&str>, signal: &Arc<Signal>) {
        match stem {
            Some(stem) => join(self.by_stem.entry(stem.len()).or_default(), stem, signal),
            None => prefixes
                .iter()
                .for_each(|it| join(&mut self.by_prefix, it.as_str(), signal)),
        }
    }

    pub(super) fn remove(&mut self, prefixes: &Prefixes, stem: Option<&str>, signal: &Arc<Signal>) {
        let Some(stem) = stem else {
            return prefixes
                .iter()
                .for_each(|it| leave(&mut self.by_prefix, it.as_str(), signal));
        };
        if let Some(audiences) = self.by_stem.get_mut(&stem.len()) {
            leave(audiences, stem, signal);
            if audiences.is_empty() {
                self.by_stem.remove(&stem.len());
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
            for name in entry.commit.changes.iter().map(|change| &change.name) {
                for prefix in name.ancestors() {
                    if let Some(audience) = self.by_prefix.get_mut(prefix) {
                        audience.raise(self.round, entry.number(), &mut for_couriers);
                    }
                }
                for (length, audiences) in &mut self.by_stem {
                    if let Some(stem) = name.as_str().get(..*length)
                        && let Some(audience) = audiences.get_mut(stem)
                        && Stem(stem).matches(name.as_str())
                    {
                        audience.raise(self.round, entry.number(), &mut for_couriers);
                    }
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
        let all = self.by_stem.values().chain([&self.by_prefix]);
        all.flat_map(HashMap::values)
            .flat_map(|audience| audience.signals.values())
    }
}
