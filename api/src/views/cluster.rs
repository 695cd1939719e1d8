//! A cluster as it should be and as it is, in one picture.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::{
    ViewQuery, buckets,
    master::{self, Evidence},
    prefixes, read, segment,
};
use crate::{
    Address, Buckets, Claim, Cursor, DeclaredInstance, InstanceRole, Json, NameError, Prefixes, Report, Section,
    Standard, Topology, Zones,
};

/// A sharded cluster, with the master of each replicaset worked out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Cluster {
    /// Its name.
    pub name: String,
    /// How many buckets it has, if its topology says.
    pub bucket_count: Option<u32>,
    /// The distances between its zones.
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, BTreeMap<String, f64>>))]
    pub zones: Zones,
    /// Its replicasets, by name.
    pub replicasets: BTreeMap<String, Replicaset>,
    /// What is wrong with it.
    pub alerts: Vec<Alert>,
}

/// Instances that hold the same data.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Replicaset {
    /// Its share of the buckets. It is 0 if the topology does not declare it.
    #[cfg_attr(feature = "openapi", schema(value_type = f64))]
    pub weight: Number,
    /// The instance that takes writes, if exactly one can be named.
    pub master: Option<String>,
    /// How that is known.
    pub master_source: Option<MasterSource>,
    /// The highest term in its claim and its reports, or 0.
    pub term: u64,
    /// Its UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Whatever else the topology says of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
    /// The first and last bucket of each range that it holds, if buckets were asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub buckets: Option<Vec<[u32; 2]>>,
    /// Its instances, by name.
    pub instances: BTreeMap<String, Instance>,
}

impl Default for Replicaset {
    fn default() -> Self {
        Self {
            weight: 0.into(),
            master: None,
            master_source: None,
            term: 0,
            uuid: None,
            meta: None,
            buckets: None,
            instances: BTreeMap::new(),
        }
    }
}

/// How a master is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum MasterSource {
    /// It says so itself.
    Reported,
    /// A failover tool says so.
    Claimed,
    /// The topology says so.
    Declared,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

/// One server of a cluster. What it reports wins over what the topology declares.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Instance {
    /// Where to connect, from the network that was asked for.
    pub address: Address,
    /// Its zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Its UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Whatever else is said of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
    /// The role that it reports. Route by the replicaset's master, and not by this.
    pub role: Option<InstanceRole>,
    /// Whether the topology has it.
    pub declared: bool,
    /// Whether it reports.
    pub reporting: bool,
}

/// Something about a cluster that an operator should look at.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Alert {
    /// Its kind.
    pub code: AlertCode,
    /// What is wrong, for people.
    pub message: String,
    /// The replicaset that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicaset: Option<String>,
    /// The instance that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
}

impl Alert {
    /// An alert about a replicaset, one of its instances, or the whole cluster.
    #[doc(hidden)]
    pub fn new(code: AlertCode, replicaset: Option<&str>, instance: Option<&str>, message: String) -> Self {
        Self { code, message, replicaset: replicaset.map(Into::into), instance: instance.map(Into::into) }
    }
}

/// The kind of an alert.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum AlertCode {
    /// An instance reports master at a term below its replicaset's, and is ignored.
    StaleMaster,
    /// The master is not the one that the topology names.
    ConfigOutdated,
    /// Several instances report master, and no term tells them apart.
    MultipleMasters,
    /// No instance can be named master.
    NoMaster,
    /// An instance reports, and the topology does not have it.
    UndeclaredInstance,
    /// A declared instance does not report, where others do.
    NotReporting,
    /// A replicaset lists buckets that another has listed since.
    BucketOverlap,
    /// No replicaset lists some buckets.
    BucketsUnassigned,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

/// The names of all clusters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ClusterList {
    /// The state that was read.
    pub cursor: Cursor,
    /// The names, sorted.
    pub clusters: Vec<String>,
}

impl ClusterList {
    /// The list at `cursor`.
    #[doc(hidden)]
    pub fn new(cursor: Cursor, clusters: Vec<String>) -> Self {
        Self { cursor, clusters }
    }
}

/// Which cluster, and how to show it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ClusterQuery {
    name: String,
    /// Which buckets each replicaset holds. They move fast, so they are left out unless asked for.
    pub buckets: bool,
    /// Each external address in the place of the address.
    pub external: bool,
}

impl ClusterQuery {
    /// The cluster `name`, without its buckets.
    pub fn new(name: &str) -> Result<Self, NameError> {
        Ok(Self { name: segment(name)?, buckets: false, external: false })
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
                    inputs.reports.extend(read(section).map(|report| (instance, report)))
                }
                Some(Standard::Claim { cluster, replicaset }) if cluster == self.name => {
                    inputs.claims.extend(read(section).map(|claim| (replicaset, (claim, section.term.unwrap_or(0)))));
                }
                Some(Standard::Buckets { cluster, replicaset }) if cluster == self.name && self.buckets => {
                    inputs.buckets.extend(read(section).map(|buckets| (section.version, replicaset, buckets)));
                }
                _ => {}
            }
        }
        inputs
    }

    fn declared_instance(&self, declared: DeclaredInstance) -> Instance {
        let DeclaredInstance { address, external_address, zone, uuid, meta } = declared;
        let address = external_address.filter(|_| self.external).unwrap_or(address);
        Instance { address, zone, uuid, meta, role: None, declared: true, reporting: false }
    }

    /// The topology fills in what the report leaves out.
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
        Instance { role: Some(report.role), declared: is_declared, reporting: true, ..self.declared_instance(merged) }
    }
}

#[derive(Default)]
struct Inputs<'a> {
    topology: Option<Topology>,
    reports: BTreeMap<&'a str, Report>,
    /// By replicaset, each with its term.
    claims: BTreeMap<&'a str, (Claim, u64)>,
    /// Each with its version and its replicaset.
    buckets: Vec<(u64, &'a str, Buckets)>,
}

impl ViewQuery for ClusterQuery {
    type View = Cluster;

    fn prefixes(&self) -> Prefixes {
        let parts = ["topology", "instances", "leaders"].into_iter().chain(self.buckets.then_some("buckets"));
        prefixes(parts.map(|part| format!("clusters/{}/{part}", self.name)))
    }

    fn compute<'a>(&self, sections: impl IntoIterator<Item = &'a Section>) -> Cluster {
        let Inputs { topology, reports, claims, buckets } = self.gather(sections);
        let (has_topology, has_reports) = (topology.is_some(), !reports.is_empty());
        let Topology { bucket_count, zones, replicasets: declared, .. } = topology.unwrap_or_default();

        let mut all: BTreeMap<String, (Replicaset, Evidence<'_>)> = BTreeMap::new();
        // The declared side of each instance that also reports, and so goes where its report says.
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
            all.insert(
                name,
                (
                    replicaset,
                    Evidence { declared: declared.master.filter(|master| master != "auto"), ..Evidence::default() },
                ),
            );
        }
        for (name, mut report) in reports {
            let (replicaset, evidence) = all.entry(std::mem::take(&mut report.replicaset)).or_default();
            evidence.reports.push((name, report.role, report.term));
            replicaset.instances.insert(name.into(), self.reporting_instance(report, also_reporting.remove(name)));
        }
        for (name, (claim, term)) in claims {
            all.entry(name.into()).or_default().1.claim = Some((claim.instance, term));
        }
        for (_, name, _) in &buckets {
            all.entry((*name).into()).or_default();
        }

        let mut alerts = Vec::new();
        let finish = |(name, (mut replicaset, evidence)): (String, (Replicaset, Evidence<'_>))| {
            master::resolve(&name, &mut replicaset, &evidence, &mut alerts);
            for (instance, Instance { declared, reporting, .. }) in &replicaset.instances {
                let (code, message) = match (declared, reporting) {
                    (false, _) if has_topology => {
                        (AlertCode::UndeclaredInstance, "reports, and is not in the topology")
                    }
                    (_, false) if has_reports => (AlertCode::NotReporting, "is in the topology, and does not report"),
                    _ => continue,
                };
                alerts.push(Alert::new(code, Some(&name), Some(instance), format!("{instance} {message}")));
            }
            (name, replicaset)
        };
        let replicasets = all.into_iter().map(finish).collect();
        let mut cluster = Cluster { name: self.name.clone(), bucket_count, zones, replicasets, alerts };
        if self.buckets {
            buckets::assign(&mut cluster, buckets);
        }
        cluster
    }
}
