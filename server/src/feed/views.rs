//! Computes each view once for a change, however many follow it.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use bytes::Bytes;
use parking_lot::Mutex;
use waypost_api::{ClusterQuery, Cursor, Name, Prefix, Prefixes, RolloutQuery, ServiceQuery, ViewQuery};

use super::{Entry, Feed, View};
use crate::{
    limits::{IDLE_VIEW_BYTES, IDLE_VIEWS},
    sections::Walk,
};

/// What a view is of.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Service(ServiceQuery),
    Cluster(ClusterQuery),
    Rollout(RolloutQuery),
}

impl Subject {
    /// The field that holds the view in an answer.
    pub(crate) fn kind(&self) -> &'static str {
        match self {
            Self::Service(_) => "service",
            Self::Cluster(_) => "cluster",
            Self::Rollout(_) => "rollout",
        }
    }

    pub(crate) fn prefixes(&self) -> Prefixes {
        match self {
            Self::Service(query) => query.prefixes(),
            Self::Cluster(query) => query.prefixes(),
            Self::Rollout(query) => query.prefixes(),
        }
    }

    /// Whether a section under its prefixes is one of its own.
    fn owns(&self, name: &Name) -> bool {
        if let Self::Rollout(query) = self { query.concerns(name) } else { true }
    }

    /// Whether a commit that touches its prefixes changes one of its sections.
    pub(crate) fn is_changed_by(&self, entry: &Entry) -> bool {
        entry.commit.changes.iter().any(|change| self.owns(&change.name))
    }

    /// Whether the cluster, or the section that is rolled out, is there at all.
    pub(crate) fn exists(&self, view: &View) -> bool {
        match self {
            Self::Service(_) => true,
            Self::Cluster(query) => {
                let everything = Prefix::from(Name::trusted(&format!("clusters/{}", query.name())));
                Walk::new(&view.sections, &everything.into()).resume(|_| false)
            }
            Self::Rollout(query) => view.sections.contains_key(query.name()),
        }
    }
}

/// A view as JSON.
#[derive(Clone)]
pub(crate) struct Computed {
    /// It holds at this cursor.
    pub(crate) cursor: Cursor,
    pub(crate) json: Bytes,
    pub(crate) exists: bool,
    /// How many sections it came from, and their highest version. Within an epoch any put raises
    /// the second, and deletes alone lower the first, so these name the sections exactly.
    inputs: (usize, u64),
}

type Slot = Arc<tokio::sync::Mutex<Option<Computed>>>;

#[derive(Default)]
struct Slots {
    all: HashMap<Subject, Slot>,
    /// How many were in use at the last pruning, and how much has been computed since.
    kept: usize,
    new_bytes: usize,
}

#[derive(Default)]
pub(crate) struct ViewCache {
    slots: Mutex<Slots>,
    computations: AtomicU64,
}

impl ViewCache {
    pub(crate) fn computations(&self) -> u64 {
        self.computations.load(Ordering::Relaxed)
    }

    fn slot(&self, subject: &Subject) -> Slot {
        let Slots { all: slots, kept, new_bytes } = &mut *self.slots.lock();
        if let Some(slot) = slots.get(subject) {
            return slot.clone();
        }
        if slots.len() >= 2 * *kept + IDLE_VIEWS || *new_bytes > IDLE_VIEW_BYTES {
            slots.retain(|_, slot| Arc::strong_count(slot) > 1);
            (*kept, *new_bytes) = (slots.len(), 0);
        }
        slots.entry(subject.clone()).or_default().clone()
    }

    /// The view as it is at `cursor` or later. The feed must have reached `cursor`.
    pub(crate) async fn at_least(&self, feed: &Feed, subject: &Subject, cursor: Cursor) -> Computed {
        let mut slot = self.slot(subject).lock_owned().await;
        if let Some(computed) = slot.as_ref().filter(|computed| computed.cursor >= cursor) {
            return computed.clone();
        }
        let (view, subject) = (feed.view(), subject.clone());
        // The slot goes along, so that the work is not lost if this reader goes away.
        let refreshed = crate::blocking(move || {
            let (computed, is_new) = refresh(slot.take(), &subject, &view);
            (slot.insert(computed).clone(), is_new)
        });
        let (computed, is_new) = refreshed.await;
        if is_new {
            self.computations.fetch_add(1, Ordering::Relaxed);
            self.slots.lock().new_bytes += computed.json.len();
        }
        computed
    }
}

/// Also returns whether it had to be computed again.
fn refresh(old: Option<Computed>, subject: &Subject, view: &View) -> (Computed, bool) {
    let mut stored = Walk::new(&view.sections, &subject.prefixes()).all();
    stored.retain(|stored| subject.owns(&stored.section.name));
    let sections = || stored.iter().map(|stored| &stored.section);
    let inputs = (stored.len(), sections().map(|section| section.version).max().unwrap_or(0));

    let unchanged =
        old.filter(|old| old.inputs == inputs && old.cursor.epoch() == view.cursor.epoch()).map(|old| old.json);
    let is_new = unchanged.is_none();
    let json = unchanged.unwrap_or_else(|| {
        let json = match subject {
            Subject::Service(query) => serde_json::to_vec(&query.compute(sections())),
            Subject::Cluster(query) => serde_json::to_vec(&query.compute(sections())),
            Subject::Rollout(query) => serde_json::to_vec(&query.compute(sections())),
        };
        json.expect("wire types serialize").into()
    });
    (Computed { cursor: view.cursor, json, exists: subject.exists(view), inputs }, is_new)
}
