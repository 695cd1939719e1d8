//! Computes a cluster's view from its topology, its reports, its claims and its lists of buckets.

use std::{collections::BTreeMap, iter};

use super::{
    Alert, AlertCode, Cluster, Instance, Replicaset,
    cluster_inputs::ClusterInputs,
    instance_alerts,
    master::{self, Evidence},
    patch::ViewPatch,
    query::{Sealed, ViewQuery, prefixes, read, segment, set},
};
use crate::{
    Claim, DeclaredInstance, InstanceState, Name, NameError, Prefixes, Report, Section, Standard,
    json::tree::{child_path, quote},
};

/// Says which cluster to show, and how.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ClusterQuery {
    name: String,
    /// Whether to show which buckets each replicaset holds. They move fast, so they are left out
    /// unless asked for.
    pub buckets: bool,
    /// Whether to show each instance's external address in the place of its address.
    pub external: bool,
}

impl ClusterQuery {
    /// The cluster `name`, without its buckets.
    pub fn new(name: &str) -> Result<Self, NameError> {
        Ok(Self {
            name: segment(name)?,
            buckets: false,
            external: false,
        })
    }

    /// The cluster's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    fn declared_instance(&self, declared: DeclaredInstance) -> Instance {
        let DeclaredInstance {
            address,
            external_address,
            zone,
            uuid,
            meta,
        } = declared;
        let address = match external_address {
            Some(external) if self.external => external,
            _ => address,
        };
        Instance {
            address,
            zone,
            uuid,
            meta,
            role: None,
            declared: true,
            reporting: false,
            state: InstanceState::Unknown,
            detail: None,
            position: None,
            lag: None,
        }
    }

    /// Describes an instance that reports. The topology fills in what the report leaves out.
    fn reporting_instance(&self, report: Report, declared: Option<DeclaredInstance>) -> Instance {
        let is_declared = declared.is_some();
        let state = report.state.unwrap_or(InstanceState::Up);
        let declared = declared.unwrap_or_else(|| DeclaredInstance::new(report.address.clone()));
        let merged = DeclaredInstance {
            address: report.address,
            external_address: report.external_address.or(declared.external_address),
            zone: report.zone.or(declared.zone),
            meta: report.meta.or(declared.meta),
            uuid: report.uuid.or(declared.uuid),
        };
        Instance {
            role: (state == InstanceState::Up).then_some(report.role),
            declared: is_declared,
            reporting: state != InstanceState::Down,
            state,
            detail: report.detail,
            position: report.position,
            lag: report.lag,
            ..self.declared_instance(merged)
        }
    }

    /// Describes the replicaset `name`, and adds its alerts. It is `None` if no section speaks of it.
    fn replicaset(&self, inputs: &ClusterInputs, name: &str, alerts: &mut Vec<Alert>) -> Option<Replicaset> {
        let declared = inputs
            .topology
            .as_ref()
            .and_then(|topology| topology.replicasets.get(name));
        let reporters = inputs.reporters.get(name);
        let claim = inputs.claims.get(name);
        if declared.is_none() && reporters.is_none() && claim.is_none() && !inputs.lists.contains_key(name) {
            return None;
        }
        let mut replicaset = Replicaset {
            claim: claim.map(|(instance, _)| instance.clone()),
            ..Replicaset::default()
        };
        let mut evidence = Evidence {
            claim: claim.cloned(),
            ..Evidence::default()
        };
        if let Some(declared) = declared {
            replicaset.weight = declared.weight.clone();
            replicaset.uuid = declared.uuid.clone();
            replicaset.meta = declared.meta.clone();
            replicaset.failover = declared.failover.clone();
            evidence.declared = declared.standing_master();
            // An instance that reports belongs to the replicaset that its report names.
            let silent = declared
                .instances
                .iter()
                .filter(|(name, _)| !inputs.reports.contains_key(*name));
            replicaset.instances = silent
                .map(|(name, instance)| (name.clone(), self.declared_instance(instance.clone())))
                .collect();
        }
        for name in reporters.into_iter().flatten() {
            let (name, report) = inputs.reports.get_key_value(name.as_str())?;
            evidence.reports.push((name, report.role, report.term));
            let instance = self.reporting_instance(report.clone(), inputs.declaration(name).cloned());
            replicaset.instances.insert(name.clone(), instance);
            if replicaset.uuid.is_none() {
                replicaset.uuid.clone_from(&report.replicaset_uuid);
            }
        }

        let has_instance = |instance: &str| replicaset.instances.contains_key(instance);
        let resolution = master::resolve(name, &evidence, has_instance, alerts);
        replicaset.term = resolution.term;
        replicaset.master = resolution.master;
        replicaset.master_source = resolution.source;
        add_what_the_master_knows(&mut replicaset, inputs);
        replicaset.buckets = self
            .buckets
            .then(|| inputs.assignment.held.get(name).cloned().unwrap_or_default());
        instance_alerts::raise(name, &replicaset, resolution.appointed.as_deref(), inputs, alerts);
        Some(replicaset)
    }
}

/// Takes the replicaset's UUID and the replicas' lags from the master's report. A replica cannot tell how much it has
/// yet to receive, and one that was wiped may have founded another replicaset.
fn add_what_the_master_knows(replicaset: &mut Replicaset, inputs: &ClusterInputs) {
    let Some(master) = replicaset.master.as_ref().and_then(|name| inputs.reports.get(name)) else {
        return;
    };
    if master.replicaset_uuid.is_some() {
        replicaset.uuid.clone_from(&master.replicaset_uuid);
    }
    for (name, instance) in &mut replicaset.instances {
        let id = inputs.reports.get(name).map(Report::replica_id);
        let measured = id.and_then(|id| master.replica_lags.get(id)).copied();
        instance.lag = instance.lag.max(measured);
    }
}

/// Returns the replicaset whose description raised `alert`. A view lists alerts in the order of those, and then the alerts
/// about buckets, for which this is `None`.
fn raised_by(alert: &Alert) -> Option<&str> {
    alert
        .replicaset
        .as_deref()
        .filter(|_| alert.code != AlertCode::BucketOverlap)
}

impl Sealed for ClusterQuery {}

impl ViewQuery for ClusterQuery {
    type View = Cluster;
    type Inputs = ClusterInputs;

    fn prefixes(&self) -> Prefixes {
        let mut parts = vec!["topology", "instances", "leaders"];
        if self.buckets {
            parts.push("buckets");
        }
        prefixes(parts.iter().map(|part| format!("clusters/{}/{part}", self.name)))
    }

    fn empty(&self) -> Cluster {
        Cluster {
            name: self.name.clone(),
            bucket_count: None,
            zones: BTreeMap::new(),
            replicasets: BTreeMap::new(),
            alerts: Vec::new(),
        }
    }

    fn note(&self, inputs: &mut ClusterInputs, name: &Name, section: Option<&Section>) {
        match Standard::of(name.as_str()) {
            Some(Standard::Topology { cluster }) if cluster == self.name => inputs.set_topology(section.and_then(read)),
            Some(Standard::Report { cluster, instance }) if cluster == self.name => {
                inputs.set_report(instance, section.and_then(read));
            }
            Some(Standard::Claim { cluster, replicaset }) if cluster == self.name => {
                let claim = |section: &Section| Some((read::<Claim>(section)?.instance, section.term.unwrap_or(0)));
                inputs.set_claim(replicaset, section.and_then(claim));
            }
            Some(Standard::Buckets { cluster, replicaset }) if cluster == self.name && self.buckets => {
                inputs.set_buckets(
                    replicaset,
                    section.and_then(|section| Some((section.version, read(section)?))),
                );
            }
            _ => {}
        }
    }

    fn settle(&self, inputs: &mut ClusterInputs, view: &mut Cluster, patch: &mut ViewPatch) {
        let mut changes = inputs.take_changes();
        if changes.everything {
            let topology = inputs.topology.as_ref();
            patch.set(
                "/bucket_count",
                &mut view.bucket_count,
                topology.and_then(|it| it.bucket_count),
            );
            patch.set(
                "/zones",
                &mut view.zones,
                topology.map(|it| it.zones.clone()).unwrap_or_default(),
            );
            changes.replicasets.extend(view.replicasets.keys().map(Into::into));
        }
        let mut changed = Vec::from_iter(changes.replicasets.iter().map(|name| name.as_str()));
        changed.sort_unstable();
        let mut old_alerts = std::mem::take(&mut view.alerts).into_iter().peekable();
        for name in changed {
            let mut alerts = Vec::new();
            let new = self.replicaset(inputs, name, &mut alerts);
            patch.record(
                || child_path("/replicasets", &quote(name)),
                view.replicasets.get(name),
                new.as_ref(),
            );
            set(&mut view.replicasets, name, new);

            let is_earlier = |alert: &Alert| raised_by(alert).is_some_and(|other| other < name);
            view.alerts.extend(iter::from_fn(|| old_alerts.next_if(is_earlier)));
            let old = Vec::from_iter(iter::from_fn(|| {
                old_alerts.next_if(|alert| raised_by(alert) == Some(name))
            }));
            patch.append("/alerts", &mut view.alerts, &old, alerts);
        }
        view.alerts
            .extend(iter::from_fn(|| old_alerts.next_if(|alert| raised_by(alert).is_some())));
        patch.append(
            "/alerts",
            &mut view.alerts,
            &Vec::from_iter(old_alerts),
            inputs.assignment.alerts.clone(),
        );
    }
}
