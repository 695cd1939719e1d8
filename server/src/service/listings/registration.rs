//! A registration and a drain as they are stored, with the parts that only Consul's API has.

use serde::{Deserialize, Serialize};
use waypost_api::{Address, Drain, Json};

/// The value of `services/{service}/{id}`, as far as listings show it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Registered {
    /// A service that Consul's API registers with no port has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) address: Option<Address>,
    #[serde(default, skip_serializing)]
    pub(crate) priority: u16,
    #[serde(default = "one")]
    pub(crate) weight: u16,
    #[serde(default)]
    pub(crate) tags: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) healthy: Option<bool>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) meta: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) consul: Option<ConsulService>,
}

fn one() -> u16 {
    1
}

/// The `consul` field of a registration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ConsulService {
    /// The id as it was given, which is unique only on its node.
    pub(crate) id: String,
    pub(crate) node: String,
    pub(crate) node_address: String,
    /// The host as it was given. If it is empty, the node's counts.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) address: String,
    #[serde(default = "one")]
    pub(crate) warning_weight: u16,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) tag_override: bool,
    #[serde(default)]
    pub(crate) checks: Vec<ListedCheck>,
}

/// The statuses, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum CheckStatus {
    Passing,
    Warning,
    Critical,
}

impl CheckStatus {
    pub(crate) fn from_word(word: &str) -> Option<Self> {
        serde_json::from_value(word.into()).ok()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ListedCheck {
    pub(crate) id: String,
    pub(crate) name: String,
    pub(crate) status: CheckStatus,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) notes: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub(crate) output: String,
    /// Whether the check is about the whole node, and so is repeated in each of its services.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) of_node: bool,
}

impl ListedCheck {
    /// Returns a check of a service, with no notes and no output.
    pub(crate) fn new(id: String, name: String, status: CheckStatus) -> Self {
        Self {
            id,
            name,
            status,
            notes: String::new(),
            output: String::new(),
            of_node: false,
        }
    }
}

/// What an agent has drained an endpoint for. The drain's `meta` says that.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(tag = "maintenance", rename_all = "lowercase")]
pub(crate) enum Maintenance {
    Service,
    Node,
}

impl Maintenance {
    /// Returns `None` for a drain that no agent has made.
    pub(crate) fn of(drain: &Drain) -> Option<Self> {
        drain.meta.as_ref()?.decode().ok()
    }

    pub(crate) fn drain(self, reason: &str) -> Drain {
        let mut drain = Drain::default();
        drain.reason = Some(reason.into());
        drain.meta = Json::encode(&self).ok();
        drain
    }

    /// Returns the check that stands for it, on the service with the id `service_id`.
    pub(crate) fn check(self, service_id: &str, reason: &str) -> ListedCheck {
        let (id, name) = match self {
            Self::Service => (format!("_service_maintenance:{service_id}"), "Service Maintenance Mode"),
            Self::Node => ("_node_maintenance".into(), "Node Maintenance Mode"),
        };
        ListedCheck {
            notes: reason.into(),
            of_node: self == Self::Node,
            ..ListedCheck::new(id, name.into(), CheckStatus::Critical)
        }
    }
}
