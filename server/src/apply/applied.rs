//! The state as far as it has been applied, for other threads to read.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;
use waypost_api::LeaseId;

use super::{digests::DigestHistory, terms::TermHistory, watchdog::Watchdog};
use crate::{state::Data, storage::records::Applied};

/// What the [`Applier`](super::Applier) has published. It is empty until the state has been loaded.
#[derive(Default)]
pub(crate) struct AppliedState {
    data: ArcSwap<Data>,
    /// How many entries are applied, which is the last index plus one. It rises only after `data` and the feed hold
    /// those entries.
    entries: watch::Sender<u64>,
    /// The leases that have changed in `data` since the lessor last took this list.
    changed_leases: Mutex<Vec<LeaseId>>,
    digests: Mutex<DigestHistory>,
    terms: Mutex<TermHistory>,
    /// The ids of the members that have left the group.
    removed_members: Mutex<Vec<u64>>,
    pub(crate) watchdog: Arc<Watchdog>,
}

impl AppliedState {
    /// Returns the data, to keep across an `await` or to pass to another thread.
    ///
    /// Drop it soon. While it is held, the next write must copy part of the map: see
    /// [`BackBuffer`](crate::state::BackBuffer).
    pub(crate) fn data(&self) -> Arc<Data> {
        self.data.load_full()
    }

    /// Borrows the data for a moment, which is cheaper than [`Self::data`].
    pub(crate) fn peek(&self) -> Guard<Arc<Data>> {
        self.data.load()
    }

    pub(crate) fn entries(&self) -> u64 {
        *self.entries.borrow()
    }

    /// Returns once `is_enough` holds. It is asked now, and again after each batch of entries.
    pub(crate) async fn wait_until(&self, is_enough: impl Fn() -> bool) {
        let mut entries = self.entries.subscribe();
        while !is_enough() && entries.changed().await.is_ok() {}
    }

    pub(crate) fn take_changed_leases(&self) -> Vec<LeaseId> {
        std::mem::take(&mut self.changed_leases.lock())
    }

    pub(crate) fn digests(&self) -> MutexGuard<'_, DigestHistory> {
        self.digests.lock()
    }

    pub(crate) fn terms(&self) -> MutexGuard<'_, TermHistory> {
        self.terms.lock()
    }

    pub(crate) fn removed_members(&self) -> Vec<u64> {
        self.removed_members.lock().clone()
    }

    /// Makes a new state visible. `publish_feed` must bring the feed to that same state.
    pub(super) fn publish(
        &self,
        data: &Data,
        applied: &Applied,
        changed_leases: impl IntoIterator<Item = LeaseId>,
        publish_feed: impl FnOnce(),
    ) {
        if let Some(last) = applied.last {
            self.digests.lock().record(last.index, data);
        }
        self.removed_members.lock().clone_from(&applied.removed);
        self.terms.lock().update(applied);
        self.data.store(Arc::new(data.clone()));
        self.changed_leases.lock().extend(changed_leases);
        publish_feed();
        self.entries.send_replace(applied.last.map_or(0, |last| last.index + 1));
    }
}
