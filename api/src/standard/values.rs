//! The values of standard sections. Reading one ignores fields that a later release added.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Number;

use super::{Failover, InstanceState, Position};
use crate::{Address, Json};

fn one<T: From<u8>>() -> T {
    1.into()
}

/// `services/{service}/{id}`: one place where a service listens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Registration {
    /// Where it listens.
    pub address: Address,
    /// Where it is reached from outside its network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_address: Option<Address>,
    /// As in DNS SRV: the lowest priority that works is used.
    #[serde(default)]
    pub priority: u16,
    /// As in DNS SRV: its share within its priority.
    #[serde(default = "one")]
    pub weight: u16,
    /// Its zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Labels to select it by.
    #[serde(default)]
    pub tags: Vec<String>,
    /// Whether it wants TLS.
    #[serde(default)]
    pub tls: bool,
    /// Whether it can serve.
    #[serde(default = "crate::commit::yes")]
    pub healthy: bool,
    /// Why not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

impl Registration {
    /// A healthy endpoint of priority 0 and weight 1.
    pub fn new(address: Address) -> Self {
        Self {
            address,
            external_address: None,
            priority: 0,
            weight: 1,
            zone: None,
            tags: Vec::new(),
            tls: false,
            healthy: true,
            detail: None,
            meta: None,
        }
    }
}

/// `drains/{service}/{id}`: keeps that endpoint out of use, across its restarts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Drain {
    /// Why.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

/// The distance from each zone to others.
pub type Zones = BTreeMap<String, BTreeMap<String, Number>>;

/// `clusters/{cluster}/topology`: how a cluster should be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Topology {
    /// How many buckets the keys are spread over. It cannot change once it is set.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bucket_count: Option<u32>,
    /// The distances between zones.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub zones: Zones,
    /// The replicasets, by name.
    pub replicasets: BTreeMap<String, DeclaredReplicaset>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

/// A replicaset in a topology.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeclaredReplicaset {
    /// Its share of the buckets.
    #[serde(default = "one")]
    pub weight: Number,
    /// One of its instances, or `"auto"`, which is the same as none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub master: Option<String>,
    /// Lets its sidecars change roles. Without it, they only report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failover: Option<Failover>,
    /// Its UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Its instances, by name.
    pub instances: BTreeMap<String, DeclaredInstance>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

impl DeclaredReplicaset {
    /// Returns the instance that counts as master while nothing else says. With `failover` there is none, because the
    /// instances stay read-only until one is claimed.
    pub(crate) fn standing_master(&self) -> Option<String> {
        match &self.master {
            Some(master) if master != "auto" && self.failover.is_none() => Some(master.clone()),
            _ => None,
        }
    }
}

impl Default for DeclaredReplicaset {
    fn default() -> Self {
        Self {
            weight: one(),
            master: None,
            failover: None,
            uuid: None,
            instances: BTreeMap::new(),
            meta: None,
        }
    }
}

/// An instance in a topology.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeclaredInstance {
    /// Where it listens.
    pub address: Address,
    /// Where it is reached from outside its network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_address: Option<Address>,
    /// Its zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Its UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

impl DeclaredInstance {
    /// An instance with nothing but an address.
    pub fn new(address: Address) -> Self {
        Self {
            address,
            external_address: None,
            zone: None,
            uuid: None,
            meta: None,
        }
    }
}

/// An instance's part in its replicaset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InstanceRole {
    /// It takes writes.
    Master,
    /// It does not.
    Replica,
    /// It is syncing or down, or has a role that a later release added.
    #[serde(other)]
    Unknown,
}

/// `clusters/{cluster}/instances/{instance}`: how an instance says that it is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Its replicaset.
    pub replicaset: String,
    /// Where it listens.
    pub address: Address,
    /// Its role.
    pub role: InstanceRole,
    /// The term in which it has that role.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub term: Option<u64>,
    /// Where it is reached from outside its network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_address: Option<Address>,
    /// Its zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Whether it can serve. None means that it is up. In any other state its role is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<InstanceState>,
    /// What is wrong with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Its UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub uuid: Option<String>,
    /// Its replicaset's UUID.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicaset_uuid: Option<String>,
    /// How far it has got.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// How many seconds it is behind its master, as far as it can tell.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lag: Option<u64>,
    /// The instance that it replicates from, while it hears that instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub upstream: Option<Address>,
    /// On a master, how many seconds each replica is behind, by the replica's UUID or else its address.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub replica_lags: BTreeMap<String, u64>,
    /// Why its sidecar cannot give the replicaset a master.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blocked: Option<String>,
    /// What its sidecar tells the other sidecars.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sidecar: Option<Json>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

impl Report {
    /// A report with no term.
    pub fn new(replicaset: impl Into<String>, address: Address, role: InstanceRole) -> Self {
        Self {
            replicaset: replicaset.into(),
            address,
            role,
            term: None,
            external_address: None,
            zone: None,
            state: None,
            detail: None,
            uuid: None,
            replicaset_uuid: None,
            position: None,
            lag: None,
            upstream: None,
            replica_lags: BTreeMap::new(),
            blocked: None,
            sidecar: None,
            meta: None,
        }
    }

    /// Says that the instance is syncing or down, and so has no role.
    pub fn set_not_up(&mut self, state: InstanceState) {
        self.state = Some(state);
        self.role = InstanceRole::Unknown;
    }

    /// Whether the instance can serve.
    pub fn is_up(&self) -> bool {
        matches!(self.state, None | Some(InstanceState::Up))
    }

    /// Returns the name by which its master knows it: its UUID, or else its address.
    #[doc(hidden)]
    pub fn replica_id(&self) -> &str {
        self.uuid.as_deref().unwrap_or(self.address.as_str())
    }
}

/// `clusters/{cluster}/leaders/{replicaset}`: whom a failover tool has made master. Write it with a
/// term, and with no lease.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Claim {
    /// The instance.
    pub instance: String,
    /// What the sidecars of a replicaset with `failover` keep here.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sidecar: Option<Json>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

impl Claim {
    /// A claim for `instance`.
    pub fn new(instance: impl Into<String>) -> Self {
        Self {
            instance: instance.into(),
            sidecar: None,
            meta: None,
        }
    }
}

/// `clusters/{cluster}/buckets/{replicaset}`: the buckets that a replicaset holds. It is a hint,
/// and the storages have the last word.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Buckets {
    /// The first and the last bucket of each range.
    pub ranges: Vec<[u32; 2]>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

/// `acks/{section}/{subscriber}`: a subscriber has applied a version, or could not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ack {
    /// The version.
    pub version: u64,
    /// Why it could not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Anything else that you want to say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

impl Ack {
    /// An acknowledgement of `version`, or with an `error` a refusal of it.
    pub fn new(version: u64, error: Option<String>) -> Self {
        Self {
            version,
            error,
            meta: None,
        }
    }
}
