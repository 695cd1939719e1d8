//! Computes each view once for a change, however many readers follow it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use waypost_api::Cursor;

use super::{
    answers::Shared,
    principal::Principal,
    view::{Subject, View},
};
use crate::{
    feed::{Feed, Snapshot},
    limits::{MAX_IDLE_VIEW_BYTES, MAX_IDLE_VIEWS},
    metrics,
    state::Walk,
    workers::Workers,
};

/// A view, and the state that it is of.
#[derive(Clone)]
pub(super) struct ComputedView {
    /// The view is right at this cursor.
    pub(super) cursor: Cursor,
    pub(super) view: Arc<Shared<View>>,
    pub(super) exists: bool,
    inputs: Inputs,
}

/// Identifies the sections that a view was computed from. Within an epoch, any put raises the highest version, and deletes
/// alone lower the count, so equal inputs mean equal sections.
#[derive(Clone, Copy, PartialEq)]
struct Inputs {
    count: usize,
    highest_version: u64,
}

/// The latest view of one subject. The lock is held while it is computed, so that other readers wait for that result.
type Slot = Arc<tokio::sync::Mutex<Option<ComputedView>>>;

#[derive(Default)]
struct Slots {
    by_subject: HashMap<Subject, Slot>,
    /// How many slots were in use when idle ones were last dropped.
    in_use: usize,
    /// How much the views have grown since then.
    new_bytes: usize,
}

impl Slots {
    fn drop_idle_if_full(&mut self) {
        if self.by_subject.len() >= 2 * self.in_use + MAX_IDLE_VIEWS || self.new_bytes > MAX_IDLE_VIEW_BYTES {
            self.by_subject.retain(|_, slot| Arc::strong_count(slot) > 1);
            self.in_use = self.by_subject.len();
            self.new_bytes = 0;
        }
    }
}

pub(super) struct ViewCache {
    slots: Mutex<Slots>,
    workers: Workers,
    computations: Counter,
}

impl ViewCache {
    pub(super) fn new() -> Self {
        Self {
            slots: Mutex::default(),
            workers: Workers::default(),
            computations: metrics::counter("views_computed", "Times that a view was computed"),
        }
    }

    fn slot(&self, subject: &Subject) -> Slot {
        let mut slots = self.slots.lock();
        if let Some(slot) = slots.by_subject.get(subject) {
            return slot.clone();
        }
        slots.drop_idle_if_full();
        slots.by_subject.entry(subject.clone()).or_default().clone()
    }

    /// Returns the view as it is at `cursor` or later. The feed must have reached `cursor`.
    pub(super) async fn at_least(
        self: &Arc<Self>,
        who: &Principal,
        feed: &Feed,
        subject: &Subject,
        cursor: Cursor,
    ) -> ComputedView {
        let if_recent = |view: &Option<ComputedView>| view.as_ref().filter(|view| view.cursor >= cursor).cloned();
        let slot = self.slot(subject);
        if let Some(view) = if_recent(&*slot.lock().await) {
            return view;
        }
        // All filters of one service share the work of parsing it.
        let service = match subject.without_tags() {
            Some((whole, tags)) => Some(Basis::Service(
                Box::pin(self.at_least(who, feed, &whole, cursor)).await,
                tags,
            )),
            None => None,
        };
        let turn = self.workers.turn(who.name()).await;
        let mut slot = slot.lock_owned().await;
        if let Some(view) = if_recent(&slot) {
            return view;
        }
        let basis = service.unwrap_or_else(|| Basis::Sections(feed.snapshot(), subject.clone()));
        let cache = self.clone();
        // The work owns the slot, so that its result is kept even if this reader leaves.
        let work = move || {
            let view = cache.refresh(slot.take(), &basis);
            slot.insert(view).clone()
        };
        let (view, _) = turn.run(work).await;
        debug_assert!(view.cursor.epoch() != cursor.epoch() || view.cursor >= cursor);
        view
    }

    /// Returns the view of `basis`. It reuses `old` if no input has changed.
    fn refresh(&self, old: Option<ComputedView>, basis: &Basis) -> ComputedView {
        let reuse_or = |cursor: Cursor, inputs, exists, compute: &dyn Fn() -> View| {
            let view = match &old {
                Some(old) if old.inputs == inputs && old.cursor.epoch() == cursor.epoch() => old.view.clone(),
                _ => self.record(compute(), old.as_ref()),
            };
            ComputedView {
                cursor,
                view,
                exists,
                inputs,
            }
        };
        match basis {
            Basis::Service(whole, tags) => reuse_or(whole.cursor, whole.inputs, whole.exists, &|| {
                whole.view.content.with_tags(tags)
            }),
            Basis::Sections(snapshot, subject) => {
                let mut stored = Walk::new(&snapshot.sections, &subject.prefixes()).all();
                stored.retain(|stored| subject.owns(&stored.section.name));
                let sections = || stored.iter().map(|stored| &stored.section);
                let highest_version = sections().map(|section| section.version).max().unwrap_or(0);
                let inputs = Inputs {
                    count: stored.len(),
                    highest_version,
                };
                reuse_or(snapshot.cursor, inputs, subject.exists(snapshot), &|| {
                    View::compute(subject, sections())
                })
            }
        }
    }

    /// Counts a view that has been computed in the place of `old`, and returns the one to keep.
    fn record(&self, new: View, old: Option<&ComputedView>) -> Arc<Shared<View>> {
        self.computations.inc();
        if let Some(old) = old
            && old.view.content.hash == new.hash
        {
            return old.view.clone();
        }
        let mut slots = self.slots.lock();
        slots.new_bytes += new
            .footprint()
            .saturating_sub(old.map_or(0, |old| old.view.content.footprint()));
        slots.drop_idle_if_full();
        Shared::new(new)
    }
}

/// What a view is computed from.
enum Basis {
    Sections(Arc<Snapshot>, Subject),
    /// The view of a whole service, and the tags to filter it by.
    Service(ComputedView, Vec<String>),
}
