//! Keeps a view up to date, at a cost that follows the change and not the size of the view.

use std::sync::Arc;

use super::{patch::ViewPatch, query::ViewQuery};
use crate::{Name, Section};

/// A view, and the decoded sections that it is made of. Call [`Self::note`] for each section that has changed, and then
/// [`Self::settle`].
#[doc(hidden)]
pub struct ViewTracker<Q: ViewQuery> {
    query: Q,
    inputs: Q::Inputs,
    view: Arc<Q::View>,
}

impl<Q: ViewQuery> ViewTracker<Q> {
    /// Starts with no sections.
    pub fn new(query: Q) -> Self {
        Self {
            inputs: Q::Inputs::default(),
            view: Arc::new(query.empty()),
            query,
        }
    }

    /// Notes that `name` now holds `section`, or with `None` is gone. It ignores names that the view does not depend on.
    pub fn note(&mut self, name: &Name, section: Option<&Section>) {
        self.query.note(&mut self.inputs, name, section);
    }

    /// Brings the view up to date, and records how in `patch`. It first copies the view if anybody else holds that.
    pub fn settle(&mut self, patch: &mut ViewPatch) {
        self.query
            .settle(&mut self.inputs, Arc::make_mut(&mut self.view), patch);
    }

    /// Returns the view as of the last [`Self::settle`].
    pub fn view(&self) -> &Arc<Q::View> {
        &self.view
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, fmt::Debug};

    use fastrand::Rng;
    use serde::Serialize;
    use serde_json::{Value, json};

    use super::*;
    use crate::{ClusterQuery, Json, Patch, RolloutQuery, ServiceQuery};

    fn pick(rng: &mut Rng, words: &'static str) -> &'static str {
        rng.choice(Vec::from_iter(words.split(' '))).unwrap()
    }

    fn topology(rng: &mut Rng) -> Value {
        let mut replicasets = json!({});
        for instance in ["a", "b", "c", "d"] {
            if rng.u8(..4) > 0 {
                let replicaset = &mut replicasets[pick(rng, "r1 r2 r3")];
                replicaset["master"] = pick(rng, "auto a b c").into();
                replicaset["instances"][instance] = json!({"address": "h:1", "external_address": "far:1"});
            }
        }
        let zones = json!({"east": {"west": rng.u8(..2)}});
        json!({"bucket_count": rng.choice([None, Some(8), Some(12)]), "zones": zones, "replicasets": replicasets})
    }

    /// Returns a section of one of the views, or of a neighbour. `commit` is its version.
    fn random_section(rng: &mut Rng, commit: u64, topology_version: u64) -> Section {
        let id = pick(rng, "a b c d e f");
        let replicaset = pick(rng, "r0 r1 r2 r3");
        let (name, value) = match rng.u8(..20) {
            0 => ("clusters/c/topology".into(), topology(rng)),
            1 => (format!("clusters/c/leaders/{replicaset}"), json!({"instance": id})),
            2 | 3 => {
                let first = rng.u8(1..12);
                (
                    format!("clusters/c/buckets/{replicaset}"),
                    json!({"ranges": [[first, first + rng.u8(..6)]]}),
                )
            }
            4..=8 => (
                format!("clusters/{}/instances/{id}", pick(rng, "c c c other")),
                json!({
                    "replicaset": replicaset, "address": "h:2", "role": pick(rng, "master replica"),
                    "term": rng.choice([None, Some(1), Some(2)]),
                }),
            ),
            9..=13 => (
                format!("services/{}/{id}", pick(rng, "s s s other")),
                json!({
                    "address": pick(rng, "h:1 h:2 no-port"), "healthy": rng.u8(..4) > 0, "tags": [pick(rng, "x x y")],
                    "meta": {pick(rng, "a/b ~ \""): rng.u8(..2)},
                }),
            ),
            14 => (
                format!("drains/s/{id}"),
                json!({"reason": rng.choice([None, Some("why")])}),
            ),
            _ => (
                format!("acks/clusters/c/topology/{id}"),
                json!({"version": topology_version + rng.u64(..4) / 3, "error": rng.choice([None, None, Some("bad")])}),
            ),
        };
        let mut section = Section::new(name.parse().unwrap(), commit, Json::encode(&value).unwrap());
        section.term = Some(rng.u64(1..3));
        section
    }

    fn check<Q: ViewQuery<View: Debug + PartialEq + Serialize>>(query: &Q, seed: u64) {
        let mut rng = Rng::with_seed(seed);
        let mut sections = BTreeMap::<Name, Section>::new();
        let mut tracker = ViewTracker::new(query.clone());
        let mut readers = Json::encode(&**tracker.view()).unwrap();
        let deletes_in_ten = [1, 4, 8][seed as usize % 3];
        for commit in 1..150 {
            for _ in 0..rng.choice([1, 1, 2, 12]).unwrap() {
                let topology_version = sections.get("clusters/c/topology").map_or(0, |it| it.version);
                let section = random_section(&mut rng, commit, topology_version);
                let name = section.name.clone();
                if rng.u8(..10) < deletes_in_ten {
                    sections.remove(&name);
                } else {
                    sections.insert(name.clone(), section);
                }
                tracker.note(&name, sections.get(&name));
            }
            let before = tracker.view().clone();
            let mut patch = ViewPatch::new(usize::MAX / 2);
            tracker.settle(&mut patch);

            let from_scratch = query.compute(sections.values().rev());
            assert_eq!(**tracker.view(), from_scratch, "seed {seed}, commit {commit}");
            assert!(patch.has_changes() || *before == from_scratch, "seed {seed}");
            let patch = Patch::try_from(patch.into_text().unwrap().parse::<Json>().unwrap()).unwrap();
            assert!(
                *before != from_scratch || patch.as_json().as_str() == "[]",
                "seed {seed}: {patch:?}"
            );
            readers = readers.patched(&patch).unwrap();
            assert_eq!(
                readers.decode::<Value>().unwrap(),
                json!(from_scratch),
                "seed {seed}: {patch:?}"
            );
        }
    }

    #[test]
    fn a_tracked_view_and_a_reader_of_its_patches_equal_the_view_computed_from_scratch() {
        for seed in 0..36 {
            let [first, second] = [seed & 1 > 0, seed & 2 > 0];
            let mut service = ServiceQuery::new("s").unwrap();
            service.all = first;
            service.tags.extend(second.then(|| "x".into()));
            check(&service, seed);
            let mut cluster = ClusterQuery::new("c").unwrap();
            (cluster.buckets, cluster.external) = (first, second);
            check(&cluster, seed);
            let mut rollout = RolloutQuery::new("clusters/c/topology").unwrap();
            rollout.expect = seed % 4;
            check(&rollout, seed);
        }
    }
}
