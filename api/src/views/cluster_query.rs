//! Computes a cluster's view from its topology, its reports, its claims and its lists of buckets.

use std::collections::BTreeMap;

use super::{
    Alert, AlertCode, Cluster, Instance, Replicaset, buckets,
    master::{self, Evidence},
    query::{Sealed, ViewQuery, prefixes, read, segment},
};
use crate::{Buckets, Claim, DeclaredInstance, NameError, Prefixes, Report, Section, Standard, Topology};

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

    fn gather<'a>(&self, sections: impl IntoIterator<Item = &'a Section>) -> Inputs<'a> {
        let mut inputs = Inputs::default();
        for section in sections {
            match Standard::of(section.name.as_str()) {
                Some(Standard::Topology { cluster }) if cluster == self.name => inputs.topology = read(section),
                Some(Standard::Report { cluster, instance }) if cluster == self.name => {
                    if let Some(report) = read(section) {
                        inputs.reports.insert(instance, report);
                    }
                }
                Some(Standard::Claim { cluster, replicaset }) if cluster == self.name => {
                    if let Some(claim) = read(section) {
                        inputs.claims.insert(replicaset, (claim, section.term.unwrap_or(0)));
                    }
                }
                Some(Standard::Buckets { cluster, replicaset }) if cluster == self.name && self.buckets => {
                    if let Some(buckets) = read(section) {
                        inputs.buckets.push((section.version, replicaset, buckets));
                    }
                }
                _ => {}
            }
        }
        inputs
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
        }
    }

    /// Describes an instance that reports. The topology fills in what the report leaves out.
    fn reporting_instance(&self, report: Report, declared: Option<DeclaredInstance>) -> Instance {
        let is_declared = declared.is_some();
        let declared = declared.unwrap_or_else(|| DeclaredInstance::new(report.address.clone()));
        let merged = DeclaredInstance {
            address: report.address,
            external_address: report.external_address.or(declared.external_address),
            zone: report.zone.or(declared.zone),
            meta: report.meta.or(declared.meta),
            uuid: declared.uuid,
        };
        Instance {
            role: Some(report.role),
            declared: is_declared,
            reporting: true,
            ..self.declared_instance(merged)
        }
    }
}

/// The decoded sections of one cluster.
#[derive(Default)]
struct Inputs<'a> {
    topology: Option<Topology>,
    reports: BTreeMap<&'a str, Report>,
    /// Each replicaset's claim, with the claim's term.
    claims: BTreeMap<&'a str, (Claim, u64)>,
    /// Each list of buckets, after its section's version and its replicaset's name.
    buckets: Vec<(u64, &'a str, Buckets)>,
}

impl Sealed for ClusterQuery {}

impl ViewQuery for ClusterQuery {
    type View = Cluster;

    fn prefixes(&self) -> Prefixes {
        let mut parts = vec!["topology", "instances", "leaders"];
        if self.buckets {
            parts.push("buckets");
        }
        prefixes(parts.iter().map(|part| format!("clusters/{}/{part}", self.name)))
    }

    fn compute<'a>(&self, sections: impl IntoIterator<Item = &'a Section>) -> Cluster {
        let Inputs {
            topology,
            reports,
            claims,
            buckets,
        } = self.gather(sections);
        let has_topology = topology.is_some();
        let has_reports = !reports.is_empty();
        let Topology {
            bucket_count,
            zones,
            replicasets: declared,
            ..
        } = topology.unwrap_or_default();

        let mut all: BTreeMap<String, (Replicaset, Evidence<'_>)> = BTreeMap::new();
        // An instance that reports belongs to the replicaset that its report names, so its
        // declaration is set aside here until the reports are read.
        let mut also_reporting = BTreeMap::new();
        for (name, declared) in declared {
            let mut replicaset = Replicaset {
                weight: declared.weight,
                uuid: declared.uuid,
                meta: declared.meta,
                ..Replicaset::default()
            };
            for (name, instance) in declared.instances {
                if reports.contains_key(&*name) {
                    also_reporting.insert(name, instance);
                } else {
                    replicaset.instances.insert(name, self.declared_instance(instance));
                }
            }
            let declared_master = declared.master.filter(|master| master != "auto");
            all.insert(
                name,
                (
                    replicaset,
                    Evidence {
                        declared: declared_master,
                        ..Evidence::default()
                    },
                ),
            );
        }
        for (name, mut report) in reports {
            let (replicaset, evidence) = all.entry(std::mem::take(&mut report.replicaset)).or_default();
            evidence.reports.push((name, report.role, report.term));
            replicaset.instances.insert(
                name.into(),
                self.reporting_instance(report, also_reporting.remove(name)),
            );
        }
        for (name, (claim, term)) in claims {
            let (_, evidence) = all.entry(name.into()).or_default();
            evidence.claim = Some((claim.instance, term));
        }
        for (_, name, _) in &buckets {
            all.entry((*name).into()).or_default();
        }

        let mut alerts = Vec::new();
        let mut replicasets = BTreeMap::new();
        for (name, (mut replicaset, evidence)) in all {
            let has_instance = |instance: &str| replicaset.instances.contains_key(instance);
            let resolution = master::resolve(&name, &evidence, has_instance, &mut alerts);
            replicaset.term = resolution.term;
            replicaset.master = resolution.master;
            replicaset.master_source = resolution.source;
            for (
                instance,
                Instance {
                    declared, reporting, ..
                },
            ) in &replicaset.instances
            {
                let (code, message) = match (declared, reporting) {
                    (false, _) if has_topology => {
                        (AlertCode::UndeclaredInstance, "reports, and is not in the topology")
                    }
                    (_, false) if has_reports => (AlertCode::NotReporting, "is in the topology, and does not report"),
                    _ => continue,
                };
                alerts.push(Alert::new(
                    code,
                    Some(&name),
                    Some(instance),
                    format!("{instance} {message}"),
                ));
            }
            replicasets.insert(name, replicaset);
        }
        let mut cluster = Cluster {
            name: self.name.clone(),
            bucket_count,
            zones,
            replicasets,
            alerts,
        };
        if self.buckets {
            buckets::assign(&mut cluster, buckets);
        }
        cluster
    }
}
