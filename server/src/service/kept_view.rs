//! One view that follows the feed, by decoding only the sections that have changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
    sync::Arc,
};

use serde::Serialize;
use waypost_api::{
    ClusterQuery, ClusterSummary, Cursor, Name, Prefixes, RolloutQuery, Section, ServiceQuery, ViewPatch, ViewTracker,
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
    Cluster(ViewTracker<ClusterQuery>),
    Rollout(ViewTracker<RolloutQuery>),
    /// A summary is computed anew after each change, and is kept only as JSON.
    Summary,
}

impl Tracker {
    fn new(subject: &Subject) -> Self {
        match subject {
            Subject::Service(query) => Self::Service(ViewTracker::new(query.clone())),
            Subject::Cluster(query) => Self::Cluster(ViewTracker::new(query.clone())),
            Subject::Rollout(query) => Self::Rollout(ViewTracker::new(query.clone())),
            Subject::Services(_) | Subject::Clusters(_) => Self::Summary,
        }
    }

    fn note(&mut self, name: &Name, section: Option<&Section>) {
        match self {
            Self::Service(tracker) => tracker.note(name, section),
            Self::Cluster(tracker) => tracker.note(name, section),
            Self::Rollout(tracker) => tracker.note(name, section),
            Self::Summary => {}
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
    pub(super) fn new(subject: Subject, snapshot: &Snapshot, now_ms: u64) -> Self {
        let mut view = Self {
            prefixes: subject.prefixes(),
            cursor: snapshot.cursor,
            exists: subject.exists(snapshot),
            lapses_ms: None,
            tracker: Tracker::new(&subject),
            inputs: BTreeMap::new(),
            input_bytes: 0,
            steps: Steps::starting_at(snapshot.cursor.commit()),
            whole: None,
            subject,
        };
        for name in view.compare_with(snapshot) {
            view.note(name, snapshot);
        }
        view.settle(snapshot, ViewPatch::default(), now_ms);
        view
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
        // A patch is worth sending while it is clearly smaller than the view.
        let max_bytes = (self.input_bytes / 4).clamp(*VIEW_PATCH_BYTES.start(), *VIEW_PATCH_BYTES.end());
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
        }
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
            Tracker::Summary => unreachable!("a summary is always encoded"),
        });
        whole.clone()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use waypost_api::{Json, Patch};

    use super::*;
    use crate::state::compute;

    fn parse(encoded: &Encoded) -> Json {
        Json::parse(&encoded.content).unwrap()
    }

    #[test]
    fn a_reader_of_any_earlier_state_is_led_to_the_view_computed_from_scratch() {
        let query = ServiceQuery::new("s").unwrap();
        let mut patches = 0;
        for seed in 0..40 {
            let mut rng = fastrand::Rng::with_seed(seed);
            // A ring of one commit makes the view compare versions instead.
            let feed = Feed::scripted(if seed % 2 == 0 { 0 } else { 1 << 20 });
            let mut view = KeptView::new(Subject::Service(query.clone()), &feed.snapshot(), 0);
            let mut states = vec![parse(&view.encode())];
            for _ in 0..100 {
                for _ in 0..rng.choice([1, 1, 1, 3]).unwrap() {
                    let name = format!(
                        "{}/{}",
                        rng.choice(["services/s", "drains/s", "services/t"]).unwrap(),
                        rng.u8(..4)
                    );
                    let value = json!({"address": format!("h:{}", rng.u8(1..3)), "healthy": rng.u8(..4) > 0});
                    feed.commit(&name, rng.bool().then_some(&value));
                    states.push(Json::encode(&compute(&feed.snapshot().sections, &query)).unwrap());
                }
                view.catch_up(&feed, 0);
                let now = states.last().unwrap();
                assert_eq!(parse(&view.encode()), *now, "seed {seed}");
                for (commit, state) in states.iter().enumerate().rev().take(12) {
                    let known = commit as u64..=commit as u64;
                    match view.steps.since(&known, view.cursor.commit(), 0) {
                        Difference::None => assert_eq!(state, now, "seed {seed}"),
                        Difference::Patch(patch) => {
                            let patched = state.patched(&Patch::try_from(parse(&patch)).unwrap()).unwrap();
                            assert_eq!(
                                patched.decode::<Value>().unwrap(),
                                now.decode::<Value>().unwrap(),
                                "seed {seed}"
                            );
                            patches += 1;
                        }
                        Difference::Unknown => assert!(commit + 1 < states.len()),
                    }
                }
            }
        }
        assert!(patches > 10_000, "{patches}");
    }

    #[test]
    fn a_quiet_view_on_a_busy_server_does_not_grow() {
        let feed = Feed::scripted(0);
        let mut view = KeptView::new(Subject::Service(ServiceQuery::new("s").unwrap()), &feed.snapshot(), 0);
        let footprints = [0; 3].map(|_| {
            (0..2).for_each(|_| feed.commit("other", Some(&json!(1))));
            assert!(!view.catch_up(&feed, 0));
            view.footprint()
        });
        assert_eq!(footprints, [footprints[0]; 3]);
    }

    #[test]
    fn no_patch_holds_a_purged_value() {
        let feed = Feed::scripted(1 << 20);
        let mut view = KeptView::new(Subject::Service(ServiceQuery::new("s").unwrap()), &feed.snapshot(), 0);
        for zone in ["secret", "east"] {
            feed.commit("services/s/1", Some(&json!({"address": "h:1", "zone": zone})));
            view.catch_up(&feed, 0);
        }
        assert!(matches!(view.steps.since(&(0..=0), 2, 0), Difference::Patch(_)));
        assert!(matches!(view.steps.since(&(0..=0), 2, 2), Difference::Unknown));
    }
}
