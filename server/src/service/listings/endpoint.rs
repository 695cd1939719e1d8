//! One item of a listing.

use waypost_api::{Address, Drain, Json};

use super::registration::{CheckStatus, ConsulService, ListedCheck, Maintenance, Registered};

/// An endpoint of a service, or an instance of a replicaset.
pub(crate) struct ListedEndpoint {
    /// Its port is 0 if it has none.
    pub(crate) address: Address,
    pub(crate) priority: u16,
    pub(crate) weight: u16,
    pub(crate) tags: Vec<String>,
    pub(crate) meta: Option<Json>,
    /// Whether it was registered through Waypost's own API.
    pub(crate) is_native: bool,
    /// For a native endpoint, its host stands for a node, and its health for a check.
    pub(crate) consul: ConsulService,
}

impl ListedEndpoint {
    /// Describes the endpoint `id` of `service`. Returns `None` if the registration names no host.
    pub(crate) fn new(service: &str, id: &str, registered: Registered, drain: Option<&Drain>) -> Option<Self> {
        let is_native = registered.consul.is_none();
        let mut consul = match registered.consul {
            Some(consul) => consul,
            None => on_own_node(id, registered.address.as_ref()?.host()),
        };
        let given_host = if consul.address.is_empty() {
            &consul.node_address
        } else {
            &consul.address
        };
        let address = registered
            .address
            .unwrap_or_else(|| Address::trusted(&format!("{given_host}:0")));
        // Waypost's own fields may have been patched since, and they have the last word.
        if address.host() != given_host {
            consul.address = address.host().into();
        }
        let is_healthy = registered.healthy != Some(false);
        if is_native || (!is_healthy && consul.checks.iter().all(|it| it.status != CheckStatus::Critical)) {
            let status = if is_healthy {
                CheckStatus::Passing
            } else {
                CheckStatus::Critical
            };
            let mut check = ListedCheck::new(
                format!("service:{}", consul.id),
                format!("Service '{service}' check"),
                status,
            );
            if !is_healthy {
                check.output = registered.detail.unwrap_or_default();
            }
            consul.checks.push(check);
        }
        if let Some(drain) = drain {
            let kind = Maintenance::of(drain).unwrap_or(Maintenance::Service);
            let check = kind.check(&consul.id, drain.reason.as_deref().unwrap_or_default());
            consul.checks.insert(0, check);
        }
        Some(Self {
            address,
            priority: registered.priority,
            weight: registered.weight,
            tags: registered.tags,
            meta: registered.meta,
            is_native,
            consul,
        })
    }

    /// Returns the status of its worst check.
    pub(crate) fn status(&self) -> CheckStatus {
        let statuses = self.consul.checks.iter().map(|check| check.status);
        statuses.max().unwrap_or(CheckStatus::Passing)
    }

    /// Consul compares tags in any letter case.
    pub(crate) fn has_tag(&self, wanted: &str) -> bool {
        self.tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted))
    }
}

fn on_own_node(id: &str, host: &str) -> ConsulService {
    ConsulService {
        id: id.into(),
        node: host.into(),
        node_address: host.into(),
        address: host.into(),
        warning_weight: 1,
        tag_override: false,
        checks: Vec::new(),
    }
}
