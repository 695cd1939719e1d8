//! Counts that show at a glance which services and clusters are in trouble.

use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::{Cursor, InstanceState};

/// One line for each service, or for each cluster.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Summary<T> {
    /// The state that was read.
    pub cursor: Cursor,
    /// The lines, sorted by name.
    pub summary: Vec<T>,
}

/// How many endpoints a service has. Each endpoint counts once, so one that is drained is neither healthy nor unhealthy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ServiceSummary {
    /// The service's name.
    pub name: String,
    /// The endpoints that are in use.
    pub healthy: u64,
    /// The endpoints that say that they cannot serve.
    pub unhealthy: u64,
    /// The endpoints that an operator has taken out of use.
    pub draining: u64,
}

/// How much is wrong with a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ClusterSummary {
    /// The cluster's name.
    pub name: String,
    /// How many alerts it has, those about buckets included.
    pub alerts: u64,
    /// How many of those alerts are [critical](super::AlertCode::is_critical).
    #[serde(default)]
    pub critical: u64,
    /// How many replicasets it has.
    pub replicasets: u64,
    /// How many of those have no master.
    pub without_master: u64,
    /// How many instances it has.
    #[serde(default)]
    pub instances: u64,
    /// How many of those report that they are up.
    #[serde(default)]
    pub instances_up: u64,
}

impl From<&Cluster> for ClusterSummary {
    fn from(cluster: &Cluster) -> Self {
        let replicasets = cluster.replicasets.values();
        let instances = replicasets.clone().flat_map(|replicaset| replicaset.instances.values());
        Self {
            instances: instances.clone().count() as u64,
            instances_up: instances.filter(|instance| instance.state == InstanceState::Up).count() as u64,
            critical: cluster.alerts.iter().filter(|alert| alert.code.is_critical()).count() as u64,
            name: cluster.name.clone(),
            alerts: cluster.alerts.len() as u64,
            replicasets: replicasets.len() as u64,
            without_master: replicasets.filter(|replicaset| replicaset.master.is_none()).count() as u64,
        }
    }
}
