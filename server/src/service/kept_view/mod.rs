//! One view that follows the feed, by decoding only the sections that have changed.

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
};

use serde::Serialize;
use waypost_api::{
    ClusterQuery, ClusterSummary, Cursor, Name, Prefixes, RolloutQuery, Section, Service, ServiceQuery, ViewPatch,
    ViewQuery, ViewTracker,
};

use super::{
    answers::Shared,
    view::Subject,
    view_steps::{Difference, Encoded, Steps},
};
use crate::{
    feed::{Entry, Feed, Snapshot},
    limits::{VIEW_PATCH_BYTES, VIEW_SCAN_COMMITS},
    state::Walk,
};

/// About how much memory a section takes in a view's indexes.
const INDEXED_BYTES: usize = 250;
/// About how much more it takes once it is decoded, and how many times its text does.
const DECODED_BYTES: usize = 450;
const DECODED_TEXT_FACTOR: usize = 4;

/// The decoded view.
pub(super) enum Tracker {
    Service(ViewTracker<ServiceQuery>),
    /// A service that is filtered by tags follows the view of the whole service, and not the feed.
    Filtered(Service),
    Cluster(Box<ViewTracker<ClusterQuery>>),
    Rollout(ViewTracker<RolloutQuery>),
    /// A summary is computed anew after each change, and is kept only as JSON.
    Summary,
}

impl Tracker {
    fn new(subject: &Subject) -> Self {
        match subject {
            Subject::Service(query) if !query.tags.is_empty() => Self::Filtered(query.empty()),
            Subject::Service(query) => Self::Service(ViewTracker::new(query.clone())),
            Subject::Cluster(query) => Self::Cluster(Box::new(ViewTracker::new(query.clone()))),
            Subject::Rollout(query) => Self::Rollout(ViewTracker::new(query.clone())),
            Subject::Services(_) | Subject::Clusters(_) => Self::Summary,
        }
    }

    fn note(&mut self, name: &Name, section: Option<&Section>) {
        match self {
            Self::Service(tracker) => tracker.note(name, section),
            Self::Cluster(tracker) => tracker.note(name, section),
            Self::Rollout(tracker) => tracker.note(name, section),
            Self::Filtered(_) | Self::Summary => {}
        }
    }
}

fn encode(value: &impl Serialize) -> Encoded {
    let mut json = serde_json::to_vec(value).expect("wire types serialize");
    json.shrink_to_fit();
    Shared::new(json)
}

/// The version and the length of a section's value.
struct Input {
    version: u64,
    bytes: usize,
}

/// The view of a service with no filter by tags.
pub(super) struct WholeService {
    cursor: Cursor,
    pub(super) service: Arc<Service>,
}

pub(super) struct KeptView {
    subject: Subject,
    prefixes: Prefixes,
    /// The view is right at this cursor.
    pub(super) cursor: Cursor,
    pub(super) exists: bool,
    /// The Unix time at which the view changes without a commit, if it does.
    pub(super) lapses_ms: Option<u64>,
    pub(super) tracker: Tracker,
    /// The sections that the view is made of. The summary of the services lists none, since that would cost more than
    /// computing it does.
    inputs: BTreeMap<Name, Input>,
    input_bytes: usize,
    pub(super) steps: Steps,
    /// The whole view as JSON, once somebody has needed that. A summary always has it.
    pub(super) whole: Option<Encoded>,
}

impl KeptView {
    fn empty(subject: Subject, cursor: Cursor) -> Self {
        Self {
            prefixes: subject.prefixes(),
            cursor,
            exists: true,
            lapses_ms: None,
            tracker: Tracker::new(&subject),
            inputs: BTreeMap::new(),
            input_bytes: 0,
            steps: Steps::starting_at(cursor.commit()),
            whole: None,
            subject,
        }
    }

    /// Starts the view of a service that is filtered by tags.
    pub(super) fn filtered(subject: Subject, whole: &WholeService) -> Self {
        let mut view = Self::empty(subject, whole.cursor);
        view.filter(whole, ViewPatch::default());
        view
    }

    /// Starts any other view.
    pub(super) fn new(subject: Subject, snapshot: &Snapshot, now_ms: u64) -> Self {
        let mut view = Self::empty(subject, snapshot.cursor);
        view.exists = view.subject.exists(snapshot);
        for name in view.compare_with(snapshot) {
            view.note(name, snapshot);
        }
        view.settle(snapshot, ViewPatch::default(), now_ms);
        view
    }

    /// Returns the decoded view, if it is that of a service with no filter by tags.
    pub(super) fn whole_service(&self) -> Option<WholeService> {
        let Tracker::Service(tracker) = &self.tracker else {
            return None;
        };
        Some(WholeService {
            cursor: self.cursor,
            service: tracker.view().clone(),
        })
    }

    pub(super) fn has_lapsed(&self, now_ms: u64) -> bool {
        self.lapses_ms.is_some_and(|time_ms| time_ms <= now_ms)
    }

    /// Returns about how much memory it takes.
    pub(super) fn footprint(&self) -> usize {
        let whole = self.whole.as_ref().map_or(0, |whole| whole.content.len());
        let decoded = match &self.tracker {
            Tracker::Service(tracker) => tracker.view().endpoints.len(),
            Tracker::Cluster(_) | Tracker::Rollout(_) => self.inputs.len(),
            Tracker::Filtered(service) => {
                let text_bytes = (DECODED_TEXT_FACTOR + 1) * whole;
                return service.endpoints.len() * DECODED_BYTES + text_bytes + self.steps.footprint();
            }
            Tracker::Summary => 0,
        };
        let each = DECODED_BYTES + DECODED_TEXT_FACTOR * self.input_bytes / self.inputs.len().max(1);
        self.inputs.len() * INDEXED_BYTES + decoded * each + whole + self.steps.footprint()
    }

    /// Moves the view on to the feed's latest cursor. Returns whether any of its sections had changed. It may block.
    pub(super) fn catch_up(&mut self, feed: &Feed, now_ms: u64) -> bool {
        // Both ways of finding the changes are exact. This takes the one with less to look at.
        let (fewest, most) = VIEW_SCAN_COMMITS.into_inner();
        let max_commits = if self.lists_inputs() {
            self.inputs.len().clamp(fewest, most)
        } else {
            most
        };
        let (snapshot, entries) = feed.snapshot_since(self.cursor, &self.prefixes, max_commits);
        if snapshot.cursor.epoch() != self.cursor.epoch() {
            *self = Self::new(self.subject.clone(), &snapshot, now_ms);
            return true;
        }
        let all_commits = self.cursor.commit() + 1..=snapshot.cursor.commit();
        let (names, commits) = match entries {
            Some(entries) => self.changes_in(&entries),
            None if all_commits.is_empty() => (BTreeSet::new(), None),
            None => (self.compare_with(&snapshot), Some(all_commits.clone())),
        };
        let has_lapsed = self.has_lapsed(now_ms);
        let is_stale = !names.is_empty() || has_lapsed || (commits.is_some() && !self.lists_inputs());
        for name in names {
            self.note(name, &snapshot);
        }
        let max_bytes = self.max_patch_bytes();
        let difference = if is_stale {
            self.settle(&snapshot, ViewPatch::new(max_bytes), now_ms)
        } else {
            Difference::None
        };
        self.cursor = snapshot.cursor;
        let existed = std::mem::replace(&mut self.exists, self.subject.exists(&snapshot));
        if has_lapsed && !matches!(difference, Difference::None) {
            // Readers at this very cursor may have either state.
            self.steps = Steps::starting_at(self.cursor.commit() + 1);
        } else if existed != self.exists {
            self.steps = Steps::starting_at(self.cursor.commit());
        } else if let Some(commits) = commits {
            if is_stale {
                self.steps.push(commits, difference, max_bytes);
            } else {
                self.steps.skip(commits, max_bytes);
            }
        }
        is_stale
    }

    /// Moves a filtered view on to `whole`, unless it is there already. Returns whether that has changed it.
    pub(super) fn follow(&mut self, whole: &WholeService) -> bool {
        if whole.cursor.epoch() != self.cursor.epoch() {
            *self = Self::filtered(self.subject.clone(), whole);
            return true;
        }
        if whole.cursor <= self.cursor {
            return false;
        }
        let max_bytes = self.max_patch_bytes();
        let difference = self.filter(whole, ViewPatch::new(max_bytes));
        let has_changed = !matches!(difference, Difference::None);
        self.steps
            .push(self.cursor.commit() + 1..=whole.cursor.commit(), difference, max_bytes);
        self.cursor = whole.cursor;
        has_changed
    }

    fn filter(&mut self, whole: &WholeService, mut patch: ViewPatch) -> Difference {
        if let (Subject::Service(query), Tracker::Filtered(view)) = (&self.subject, &mut self.tracker) {
            query.filter(&whole.service, view, &mut patch);
        }
        let difference = self.take_patch(patch);
        // With no sections of its own, the view is measured by its JSON.
        self.input_bytes = self.encode().content.len();
        difference
    }

    /// A patch is worth sending while it is clearly smaller than the view.
    fn max_patch_bytes(&self) -> usize {
        (self.input_bytes / 4).clamp(*VIEW_PATCH_BYTES.start(), *VIEW_PATCH_BYTES.end())
    }

    fn lists_inputs(&self) -> bool {
        !matches!(self.subject, Subject::Services(_))
    }

    /// Returns the view's sections that `entries` change, and the first and the last commit that does.
    fn changes_in(&self, entries: &[Arc<Entry>]) -> (BTreeSet<Name>, Option<RangeInclusive<u64>>) {
        let changes = entries.iter().flat_map(|entry| &entry.commit.changes);
        let own = Vec::from_iter(changes.filter(|it| self.prefixes.matches(&it.name) && self.subject.owns(&it.name)));
        let commits = own
            .first()
            .zip(own.last())
            .map(|(first, last)| first.version..=last.version);
        (own.into_iter().map(|change| change.name.clone()).collect(), commits)
    }

    /// Returns the view's sections that have another version in `snapshot`, or are in only one of the two.
    fn compare_with(&self, snapshot: &Snapshot) -> BTreeSet<Name> {
        let mut names = BTreeSet::new();
        if !self.lists_inputs() {
            return names;
        }
        let mut old = self.inputs.iter().peekable();
        Walk::new(&snapshot.sections, &self.prefixes).resume(|stored| {
            let Section { name, version, .. } = &stored.section;
            while let Some((gone, _)) = old.next_if(|(old, _)| *old < name) {
                names.insert(gone.clone());
            }
            let known = old.next_if(|(old, _)| *old == name);
            if known.is_none_or(|(_, input)| input.version != *version) && self.subject.owns(name) {
                names.insert(name.clone());
            }
            true
        });
        names.extend(old.map(|(gone, _)| gone.clone()));
        names
    }

    fn note(&mut self, name: Name, snapshot: &Snapshot) {
        if !self.lists_inputs() {
            return;
        }
        let section = snapshot.sections.get(&name).map(|stored| &stored.section);
        self.tracker.note(&name, section);
        let old = match section {
            Some(Section { version, value, .. }) => {
                let bytes = value.as_str().len();
                self.input_bytes += bytes;
                self.inputs.insert(
                    name,
                    Input {
                        version: *version,
                        bytes,
                    },
                )
            }
            None => self.inputs.remove(&name),
        };
        self.input_bytes -= old.map_or(0, |old| old.bytes);
    }

    /// Updates the view by what has been noted.
    fn settle(&mut self, snapshot: &Snapshot, mut patch: ViewPatch, now_ms: u64) -> Difference {
        match &mut self.tracker {
            Tracker::Service(tracker) => tracker.settle(&mut patch),
            Tracker::Cluster(tracker) => tracker.settle(&mut patch),
            Tracker::Rollout(tracker) => tracker.settle(&mut patch),
            Tracker::Summary => return self.summarize(snapshot, now_ms),
            Tracker::Filtered(_) => {}
        }
        self.take_patch(patch)
    }

    /// Returns what `patch` has done to the view, and drops the old JSON if that is anything.
    fn take_patch(&mut self, patch: ViewPatch) -> Difference {
        if !patch.has_changes() {
            return Difference::None;
        }
        self.whole = None;
        let text = patch.into_text();
        text.map_or(Difference::Unknown, |text| Difference::Patch(Shared::new(text.into())))
    }

    /// Computes a summary. It gives no patch, since a summary depends on grants and on the time, and not only on a cursor.
    fn summarize(&mut self, snapshot: &Snapshot, now_ms: u64) -> Difference {
        let new = match &self.subject {
            Subject::Services(visible) => {
                self.lapses_ms = snapshot.services.next_lapse_ms(now_ms, |name| visible.contains(name));
                encode(&visible.services(snapshot, now_ms))
            }
            Subject::Clusters(visible) => encode(&Vec::from_iter(
                visible.clusters(snapshot).map(|cluster| ClusterSummary::from(&cluster)),
            )),
            _ => unreachable!("only a summary has no tracker"),
        };
        if self.whole.as_ref().is_some_and(|old| old.content == new.content) {
            return Difference::None;
        }
        self.whole = Some(new);
        Difference::Unknown
    }

    /// Returns the whole view as JSON. It may block.
    pub(super) fn encode(&mut self) -> Encoded {
        let whole = self.whole.get_or_insert_with(|| match &self.tracker {
            Tracker::Service(tracker) => encode(&**tracker.view()),
            Tracker::Cluster(tracker) => encode(&**tracker.view()),
            Tracker::Rollout(tracker) => encode(&**tracker.view()),
            Tracker::Filtered(service) => encode(service),
            Tracker::Summary => unreachable!("a summary is always encoded"),
        });
        whole.clone()
    }
}
