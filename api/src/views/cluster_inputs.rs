//! The decoded sections of one cluster, indexed by the replicasets that they bear on.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use smol_str::SmolStr;

use super::{
    buckets::{self, Assignment},
    query::set,
};
use crate::{Buckets, DeclaredInstance, Report, Topology};

/// What a cluster's view is made of.
#[derive(Default)]
pub struct ClusterInputs {
    pub(super) topology: Option<Topology>,
    /// The replicaset in which the topology declares each instance.
    declared_in: HashMap<SmolStr, SmolStr>,
    pub(super) reports: BTreeMap<String, Report>,
    /// The instances that report for each replicaset. No set is empty.
    pub(super) reporters: HashMap<SmolStr, BTreeSet<SmolStr>>,
    /// Each replicaset's claimed instance, with the claim's term.
    pub(super) claims: BTreeMap<String, (String, u64)>,
    /// Each replicaset's list of buckets, after its section's version.
    pub(super) lists: BTreeMap<String, (u64, Buckets)>,
    pub(super) assignment: Assignment,
    changes: Changes,
}

/// The parts of a view that may be out of date.
#[derive(Default)]
pub(super) struct Changes {
    pub(super) replicasets: HashSet<SmolStr>,
    /// Whether something has changed that bears on every replicaset, or on the cluster's own fields.
    pub(super) everything: bool,
    buckets: bool,
}

impl ClusterInputs {
    pub(super) fn set_topology(&mut self, topology: Option<Topology>) {
        self.declared_in.clear();
        for (name, declared) in topology.iter().flat_map(|topology| &topology.replicasets) {
            self.changes.replicasets.insert(name.into());
            let instances = declared.instances.keys();
            self.declared_in
                .extend(instances.map(|instance| (instance.into(), name.into())));
        }
        self.topology = topology;
        self.changes.everything = true;
        self.changes.buckets = true;
    }

    pub(super) fn set_report(&mut self, instance: &str, report: Option<Report>) {
        let had_reports = !self.reports.is_empty();
        let replicaset = report.as_ref().map(|report| SmolStr::from(&report.replicaset));
        if let Some(old) = set(&mut self.reports, instance, report) {
            let left = SmolStr::from(old.replicaset);
            let reporters = self.reporters.entry(left.clone()).or_default();
            reporters.remove(instance);
            if reporters.is_empty() {
                self.reporters.remove(&left);
            }
            self.changes.replicasets.insert(left);
        }
        if let Some(replicaset) = replicaset {
            self.reporters
                .entry(replicaset.clone())
                .or_default()
                .insert(instance.into());
            self.changes.replicasets.insert(replicaset);
        }
        // An instance that reports for another replicaset leaves the one that declares it.
        self.changes.replicasets.extend(self.declared_in.get(instance).cloned());
        // A silent instance raises an alert only where some other reports.
        self.changes.everything |= had_reports == self.reports.is_empty();
    }

    pub(super) fn set_claim(&mut self, replicaset: &str, claim: Option<(String, u64)>) {
        set(&mut self.claims, replicaset, claim);
        self.changes.replicasets.insert(replicaset.into());
    }

    pub(super) fn set_buckets(&mut self, replicaset: &str, list: Option<(u64, Buckets)>) {
        set(&mut self.lists, replicaset, list);
        self.changes.replicasets.insert(replicaset.into());
        self.changes.buckets = true;
    }

    /// Returns what the topology says of an instance, in whichever replicaset.
    pub(super) fn declaration(&self, instance: &str) -> Option<&DeclaredInstance> {
        let replicaset = self.declared_in.get(instance)?;
        self.topology
            .as_ref()?
            .replicasets
            .get(replicaset.as_str())?
            .instances
            .get(instance)
    }

    /// Returns what has changed since the last call. It first assigns the buckets again, if they may have moved.
    pub(super) fn take_changes(&mut self) -> Changes {
        let mut changes = std::mem::take(&mut self.changes);
        if changes.buckets {
            let bucket_count = self.topology.as_ref().and_then(|topology| topology.bucket_count);
            let old = std::mem::replace(&mut self.assignment, buckets::assign(bucket_count, &self.lists));
            let moved = self
                .assignment
                .held
                .iter()
                .filter(|(name, held)| old.held.get(*name) != Some(held));
            changes.replicasets.extend(moved.map(|(name, _)| name.into()));
        }
        changes
    }
}
