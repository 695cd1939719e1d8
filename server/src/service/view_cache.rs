//! Keeps the views that have been read lately, so that a change updates each once, however many readers follow it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use waypost_api::Cursor;

use super::{
    kept_view::{KeptView, WholeService},
    principal::Principal,
    view::Subject,
};
use crate::{feed::Feed, limits::MAX_KEPT_VIEW_BYTES, metrics, runtime::unix_time_ms, workers::Workers};

/// About how much memory an empty view takes.
const SLOT_OVERHEAD_BYTES: usize = 4096;

/// The latest view of one subject. The lock is held while it is updated, so that other readers wait for that result.
type Slot = Arc<tokio::sync::Mutex<Option<KeptView>>>;

#[derive(Default)]
struct Place {
    slot: Slot,
    bytes: usize,
    /// The value of [`Slots::uses`] at its last use.
    used_at: u64,
}

#[derive(Default)]
struct Slots {
    by_subject: HashMap<Subject, Place>,
    /// The sum over `by_subject`.
    bytes: usize,
    uses: u64,
}

impl Slots {
    fn get(&mut self, subject: &Subject) -> Slot {
        self.uses += 1;
        if let Some(place) = self.by_subject.get_mut(subject) {
            place.used_at = self.uses;
            return place.slot.clone();
        }
        let slot = Slot::default();
        let place = Place {
            slot: slot.clone(),
            bytes: 0,
            used_at: self.uses,
        };
        self.by_subject.insert(subject.clone(), place);
        self.resize(subject, 0);
        slot
    }

    /// Records that the view of `subject` takes `bytes`, and drops the others that were used longest ago if all take too much.
    fn resize(&mut self, subject: &Subject, bytes: usize) {
        let Some(place) = self.by_subject.get_mut(subject) else {
            return;
        };
        // The map, the view and its tracker each hold the subject.
        let bytes = SLOT_OVERHEAD_BYTES + 3 * subject.footprint() + bytes;
        self.bytes = self.bytes - std::mem::replace(&mut place.bytes, bytes) + bytes;
        if self.bytes <= MAX_KEPT_VIEW_BYTES {
            return;
        }
        // A quarter goes at once, so that the sorting is rare.
        let own = place.used_at;
        let mut by_age = Vec::from_iter(self.by_subject.values().map(|place| (place.used_at, place.bytes)));
        by_age.sort_unstable();
        let mut dropped_through = 0;
        for (used_at, bytes) in by_age.into_iter().filter(|(used_at, _)| *used_at != own) {
            if self.bytes > MAX_KEPT_VIEW_BYTES / 4 * 3 {
                self.bytes -= bytes;
                dropped_through = used_at;
            }
        }
        self.by_subject
            .retain(|_, place| place.used_at > dropped_through || place.used_at == own);
    }
}

pub(super) struct ViewCache {
    feed: Arc<Feed>,
    slots: Mutex<Slots>,
    workers: Workers,
    computations: Counter,
}

/// Returns the view in a slot, if it is at `cursor` or later.
fn if_recent(view: &mut Option<KeptView>, cursor: Cursor) -> Option<&mut KeptView> {
    view.as_mut()
        .filter(|view| view.cursor >= cursor && !view.has_lapsed(unix_time_ms()))
}

impl ViewCache {
    pub(super) fn new(feed: Arc<Feed>) -> Self {
        Self {
            feed,
            slots: Mutex::default(),
            workers: Workers::default(),
            computations: metrics::counter("views_computed", "Times that a view was computed or updated"),
        }
    }

    /// Reads the view as it is at `cursor` or later. The feed must have reached `cursor`.
    ///
    /// It tries `quickly`, which must not block, on a view that is up to date. If that gives nothing, it runs `slowly` on a
    /// thread that may block.
    pub(super) async fn read<T: Send + 'static>(
        self: &Arc<Self>,
        who: &Principal,
        subject: &Subject,
        cursor: Cursor,
        quickly: impl Fn(&KeptView) -> Option<T>,
        slowly: impl FnOnce(&mut KeptView) -> T + Send + 'static,
    ) -> T {
        // All filters of one service share the work of decoding it. That is read first, so that nobody holds two slots.
        let whole = match subject.without_tags() {
            Some(whole) => {
                let quickly = |view: &KeptView| Some(view.whole_service());
                Box::pin(self.read_from(who, &whole, None, cursor, quickly, |view| view.whole_service())).await
            }
            None => None,
        };
        self.read_from(who, subject, whole, cursor, quickly, slowly).await
    }

    /// Does what [`Self::read`] does. A filtered service is updated from `whole`, and any other view from the feed.
    async fn read_from<T: Send + 'static>(
        self: &Arc<Self>,
        who: &Principal,
        subject: &Subject,
        whole: Option<WholeService>,
        cursor: Cursor,
        quickly: impl Fn(&KeptView) -> Option<T>,
        slowly: impl FnOnce(&mut KeptView) -> T + Send + 'static,
    ) -> T {
        let try_quickly = |view: &mut Option<KeptView>| quickly(if_recent(view, cursor)?);
        let slot = self.slots.lock().get(subject);
        if let Some(read) = try_quickly(&mut *slot.lock().await) {
            return read;
        }
        let turn = self.workers.turn(who.name()).await;
        let mut slot = slot.lock_owned().await;
        if let Some(read) = try_quickly(&mut slot) {
            return read;
        }
        // The work owns the slot, so that its result is kept even if this reader leaves.
        let (cache, subject) = (self.clone(), subject.clone());
        turn.run(move || cache.update_and_read(&mut slot, &subject, whole.as_ref(), slowly))
            .await
            .0
    }

    /// Reads the latest view of a subject with no tags. It blocks, and so must not be called from an async task.
    pub(super) fn read_blocking<T>(&self, subject: &Subject, read: impl FnOnce(&mut KeptView) -> T) -> T {
        let cursor = self.feed.snapshot().cursor;
        let slot = self.slots.lock().get(subject);
        let mut slot = slot.blocking_lock();
        match if_recent(&mut slot, cursor) {
            Some(view) => read(view),
            None => self.update_and_read(&mut slot, subject, None, read),
        }
    }

    fn update_and_read<T>(
        &self,
        slot: &mut Option<KeptView>,
        subject: &Subject,
        whole: Option<&WholeService>,
        read: impl FnOnce(&mut KeptView) -> T,
    ) -> T {
        let now_ms = unix_time_ms();
        let is_computed = slot.as_mut().is_none_or(|view| match whole {
            Some(whole) => view.follow(whole),
            None => view.catch_up(&self.feed, now_ms),
        });
        if is_computed {
            self.computations.inc();
        }
        let view = slot.get_or_insert_with(|| match whole {
            Some(whole) => KeptView::filtered(subject.clone(), whole),
            None => KeptView::new(subject.clone(), &self.feed.snapshot(), now_ms),
        });
        let result = read(view);
        self.slots.lock().resize(subject, view.footprint());
        result
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::ServiceQuery;

    use super::*;

    #[test]
    fn the_views_stay_within_their_memory_and_one_that_is_read_often_stays() {
        let subject = |number: usize| Subject::Service(ServiceQuery::new(&number.to_string()).unwrap());
        let mut slots = Slots::default();
        let in_use = slots.get(&subject(0));
        for number in 1..1000 {
            slots.get(&subject(number));
            slots.resize(&subject(number), MAX_KEPT_VIEW_BYTES / 100);
            assert!(Arc::ptr_eq(&slots.get(&subject(0)), &in_use));
            assert_eq!(
                slots.bytes,
                slots.by_subject.values().map(|place| place.bytes).sum::<usize>()
            );
            assert!(slots.bytes <= MAX_KEPT_VIEW_BYTES);
        }
        slots.resize(&subject(0), 2 * MAX_KEPT_VIEW_BYTES);
        assert!(slots.by_subject.keys().eq([&subject(0)]));
    }
}
