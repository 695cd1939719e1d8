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
    runtime::unix_time_ms,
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
    /// This is `None` for the summary of the services, which is as cheap to compute as its inputs are to check.
    inputs: Option<Inputs>,
    /// The Unix time at which the view changes without a commit, if it does.
    pub(super) lapses_ms: Option<u64>,
}

/// Identifies the sections that a view was computed from. Within an epoch, any put raises the highest version, and deletes
/// alone lower the count, so equal inputs mean equal sections.
#[derive(Clone, Copy, Default, PartialEq)]
struct Inputs {
    count: usize,
    highest_version: u64,
}

impl Inputs {
    fn of(subject: &Subject, snapshot: &Snapshot) -> Self {
        let mut inputs = Self::default();
        Walk::new(&snapshot.sections, &subject.prefixes()).resume(|stored| {
            if subject.owns(&stored.section.name) {
                inputs.count += 1;
                inputs.highest_version = inputs.highest_version.max(stored.section.version);
            }
            true
        });
        inputs
    }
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
        let is_recent = |view: &&ComputedView| {
            view.cursor >= cursor && view.lapses_ms.is_none_or(|time_ms| unix_time_ms() < time_ms)
        };
        let if_recent = |view: &Option<ComputedView>| view.as_ref().filter(is_recent).cloned();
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
        let now_ms = unix_time_ms();
        let reuse_or = |cursor: Cursor, inputs: Option<Inputs>, exists, compute: &dyn Fn() -> View| {
            let view = match &old {
                Some(old) if inputs.is_some() && old.inputs == inputs && old.cursor.epoch() == cursor.epoch() => {
                    old.view.clone()
                }
                _ => self.record(compute(), old.as_ref()),
            };
            ComputedView {
                cursor,
                view,
                exists,
                inputs,
                lapses_ms: None,
            }
        };
        match basis {
            Basis::Service(whole, tags) => reuse_or(whole.cursor, whole.inputs, whole.exists, &|| {
                whole.view.content.with_tags(tags)
            }),
            Basis::Sections(snapshot, subject) => {
                let compute = || View::compute(subject, snapshot, now_ms);
                if let Subject::Services(_) = subject {
                    return ComputedView {
                        lapses_ms: snapshot.services.next_lapse_ms(now_ms),
                        ..reuse_or(snapshot.cursor, None, true, &compute)
                    };
                }
                reuse_or(
                    snapshot.cursor,
                    Some(Inputs::of(subject, snapshot)),
                    subject.exists(snapshot),
                    &compute,
                )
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
