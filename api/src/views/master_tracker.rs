//! Follows the master of every replicaset, at a cost that follows the change and not the size of the cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    master::{self, Evidence},
    query::read,
};
use crate::{Claim, InstanceRole, MasterChange, Report, Section, Standard, Topology};

/// Says which masters each commit has moved. It agrees with the clusters' views.
#[doc(hidden)]
#[derive(Default)]
pub struct MasterTracker {
    /// No cluster in here is empty, unless it is among `touched`.
    clusters: BTreeMap<String, ClusterEvidence>,
    /// The clusters that have changed since the last [`Self::settle`].
    touched: BTreeSet<String>,
}

#[derive(Default)]
struct ClusterEvidence {
    /// The replicaset in which the topology declares each instance.
    declared_in: BTreeMap<String, String>,
    /// The replicaset that each instance's report names.
    reports_for: BTreeMap<String, String>,
    /// No replicaset in here is empty, unless it is among `touched`.
    replicasets: BTreeMap<String, ReplicasetEvidence>,
    touched: BTreeSet<String>,
}

#[derive(Default, PartialEq)]
struct ReplicasetEvidence {
    /// The role and the term of each instance that reports.
    reports: BTreeMap<String, (InstanceRole, Option<u64>)>,
    claim: Option<(String, u64)>,
    declared_master: Option<String>,
    /// The master as of the last [`MasterTracker::settle`].
    master: Option<String>,
}

impl MasterTracker {
    /// Notes that `name` now holds `section`, or with `None` is gone. It ignores names that cannot decide a master.
    pub fn update(&mut self, name: &str, section: Option<&Section>) {
        match Standard::of(name) {
            Some(Standard::Topology { cluster }) => self.touch(cluster).set_topology(section.and_then(read)),
            Some(Standard::Report { cluster, instance }) => {
                self.touch(cluster).set_report(instance, section.and_then(read))
            }
            Some(Standard::Claim { cluster, replicaset }) => {
                let claim = |section: &Section| Some((read::<Claim>(section)?.instance, section.term.unwrap_or(0)));
                self.touch(cluster).touch(replicaset).claim = section.and_then(claim);
            }
            _ => {}
        }
    }

    fn touch(&mut self, cluster: &str) -> &mut ClusterEvidence {
        self.touched.insert(cluster.into());
        self.clusters.entry(cluster.into()).or_default()
    }

    /// Returns the masters that differ from those at the last call, each with the name of its cluster.
    pub fn settle(&mut self) -> Vec<(String, MasterChange)> {
        let mut changes = Vec::new();
        while let Some(name) = self.touched.pop_first() {
            let cluster = self.clusters.entry(name.clone()).or_default();
            while let Some(replicaset) = cluster.touched.pop_first() {
                if let Some(change) = cluster.settle(replicaset) {
                    changes.push((name.clone(), change));
                }
            }
            if cluster.replicasets.is_empty() && cluster.declared_in.is_empty() {
                self.clusters.remove(&name);
            }
        }
        changes
    }
}

impl ClusterEvidence {
    fn touch(&mut self, replicaset: &str) -> &mut ReplicasetEvidence {
        self.touched.insert(replicaset.into());
        self.replicasets.entry(replicaset.into()).or_default()
    }

    fn set_topology(&mut self, topology: Option<Topology>) {
        self.declared_in.clear();
        for (name, replicaset) in &mut self.replicasets {
            replicaset.declared_master = None;
            self.touched.insert(name.clone());
        }
        for (name, declared) in topology.unwrap_or_default().replicasets {
            self.touch(&name).declared_master = declared.standing_master();
            for instance in declared.instances.into_keys() {
                self.declared_in.insert(instance, name.clone());
            }
        }
    }

    fn set_report(&mut self, instance: &str, report: Option<Report>) {
        if let Some(replicaset) = self.reports_for.remove(instance) {
            self.touch(&replicaset).reports.remove(instance);
        }
        // An instance that reports for another replicaset no longer counts in the one that declares it.
        if let Some(replicaset) = self.declared_in.get(instance) {
            self.touched.insert(replicaset.clone());
        }
        if let Some(report) = report {
            let reports = &mut self.touch(&report.replicaset).reports;
            reports.insert(instance.into(), (report.role, report.term));
            self.reports_for.insert(instance.into(), report.replicaset);
        }
    }

    /// Works out the master of the replicaset `name` again, and returns the change if there is one.
    fn settle(&mut self, name: String) -> Option<MasterChange> {
        let replicaset = self.replicasets.get_mut(&name)?;
        let reports = replicaset.reports.iter();
        let evidence = Evidence {
            reports: reports.map(|(name, (role, term))| (&**name, *role, *term)).collect(),
            claim: replicaset.claim.clone(),
            declared: replicaset.declared_master.clone(),
        };
        let has_instance =
            |instance: &str| self.reports_for.get(instance).or(self.declared_in.get(instance)) == Some(&name);
        let new = master::resolve(&name, &evidence, has_instance, &mut Vec::new()).master;
        let old = std::mem::replace(&mut replicaset.master, new.clone());
        if *replicaset == ReplicasetEvidence::default() {
            self.replicasets.remove(&name);
        }
        (old != new).then_some(MasterChange {
            replicaset: name,
            old,
            new,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{ClusterQuery, Json, ViewQuery};

    fn random_section(rng: &mut fastrand::Rng) -> Section {
        let instance = |rng: &mut fastrand::Rng| rng.choice(["a", "b", "c", "d"]).unwrap();
        let replicaset = rng.choice(["r1", "r2"]).unwrap();
        let address = json!({"address": "h:1"});
        let (name, value) = match rng.u8(..6) {
            0 => {
                let master = rng.choice(["a", "b", "auto"]).unwrap();
                let declared = json!({"master": master, "instances": {"a": address, "b": address}});
                let other = json!({"master": "c", "instances": {"c": address}});
                (
                    "topology".into(),
                    json!({"replicasets": {replicaset: declared, "r3": other}}),
                )
            }
            1 => (format!("leaders/{replicaset}"), json!({"instance": instance(rng)})),
            _ => {
                let role = rng.choice(["master", "replica", "unknown"]).unwrap();
                let term = rng.choice([None, Some(1), Some(2)]).unwrap();
                let report = json!({"replicaset": replicaset, "address": "h:1", "role": role, "term": term});
                (format!("instances/{}", instance(rng)), report)
            }
        };
        let name = format!("clusters/shop/{name}").parse().unwrap();
        let mut section = Section::new(name, 1, Json::encode(&value).unwrap());
        section.term = Some(rng.u64(1..3));
        section
    }

    #[test]
    fn the_changes_add_up_to_the_masters_of_the_view_and_nothing_is_left_behind() {
        let mut rng = fastrand::Rng::with_seed(17);
        let mut tracker = MasterTracker::default();
        let mut sections = BTreeMap::new();
        let mut masters = BTreeMap::new();
        for _ in 0..20_000 {
            for _ in 0..rng.u8(1..3) {
                let section = random_section(&mut rng);
                let name = section.name.clone();
                if rng.bool() {
                    sections.insert(name.clone(), section);
                } else {
                    sections.remove(&name);
                }
                tracker.update(name.as_str(), sections.get(&name));
            }
            for (_, MasterChange { replicaset, old, new }) in tracker.settle() {
                assert_eq!(masters.remove(&replicaset), old);
                masters.extend(new.map(|new| (replicaset, new)));
            }
            let view = ClusterQuery::new("shop").unwrap().compute(sections.values());
            let viewed = view
                .replicasets
                .into_iter()
                .filter_map(|(name, it)| Some((name, it.master?)));
            assert_eq!(masters, viewed.collect());
        }
        sections.keys().for_each(|name| tracker.update(name.as_str(), None));
        tracker.settle();
        assert!(tracker.clusters.is_empty());
    }
}
