//! The view of a cluster, which combines how it should be with how it is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Number;

use crate::{Address, Cursor, Failover, InstanceRole, InstanceState, Json, Position, Zones};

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
    /// The instance that its claim names, whether or not that is master yet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
    /// How its sidecars change roles, if they do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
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
            claim: None,
            failover: None,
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
    /// The role that it reports while it is up. Route by the replicaset's master, and not by this.
    pub role: Option<InstanceRole>,
    /// Whether the topology has it.
    pub declared: bool,
    /// Whether it answers its sidecar, which it does while it is up or syncing.
    pub reporting: bool,
    /// Whether it can serve.
    #[serde(default)]
    pub state: InstanceState,
    /// What is wrong with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// How far it has got, if its sidecar has a driver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// How many seconds it is behind the master, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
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
        Self {
            code,
            message,
            replicaset: replicaset.map(Into::into),
            instance: instance.map(Into::into),
        }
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
    /// The claimed or declared master is down.
    MasterDown,
    /// Nobody reports for the master, so it may be alive or dead.
    MasterNotReporting,
    /// The claim names an instance that the replicaset does not have.
    UnknownClaim,
    /// The sidecars cannot give the replicaset a master.
    FailoverBlocked,
    /// Some other instance than the master is down.
    InstanceDown,
    /// An instance is running, and says why it does not replicate as it should.
    NotReplicating,
    /// Something that a later release added.
    #[serde(other)]
    Unknown,
}

impl AlertCode {
    /// Whether the alert means that some callers have nowhere to go.
    pub fn is_critical(self) -> bool {
        matches!(
            self,
            Self::NoMaster
                | Self::MultipleMasters
                | Self::MasterDown
                | Self::UnknownClaim
                | Self::FailoverBlocked
                | Self::BucketsUnassigned
        )
    }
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
