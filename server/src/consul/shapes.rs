//! Consul's JSON for nodes, services and checks.
//!
//! Waypost has no nodes, so each host in an endpoint's address counts as one.

use std::collections::BTreeMap;

use serde::Serialize;
use waypost_api::Json;

use crate::service::ListedEndpoint;

pub(super) const PASSING: &str = "passing";
pub(super) const CRITICAL: &str = "critical";

type Meta = BTreeMap<String, String>;

/// An endpoint with the names that Consul's JSON repeats in it.
#[derive(Clone, Copy)]
pub(super) struct Instance<'a> {
    pub(super) datacenter: &'a str,
    pub(super) service: &'a str,
    pub(super) endpoint: &'a ListedEndpoint,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Node<'a> {
    #[serde(rename = "ID")]
    id: &'static str,
    node: &'a str,
    address: &'a str,
    datacenter: &'a str,
    tagged_addresses: Meta,
    meta: Meta,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Weights {
    passing: u16,
    warning: u16,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Service<'a> {
    #[serde(rename = "ID")]
    id: &'a str,
    service: &'a str,
    tags: &'a [String],
    address: &'a str,
    port: u16,
    meta: Meta,
    weights: Weights,
    enable_tag_override: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Check<'a> {
    node: &'a str,
    #[serde(rename = "CheckID")]
    check_id: String,
    name: String,
    pub(super) status: &'static str,
    notes: &'a str,
    output: &'a str,
    #[serde(rename = "ServiceID")]
    service_id: &'a str,
    service_name: &'a str,
    service_tags: &'a [String],
}

/// An item of `health/service`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct HealthEntry<'a> {
    node: Node<'a>,
    service: Service<'a>,
    checks: Vec<Check<'a>>,
}

/// An item of `catalog/service`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct CatalogEntry<'a> {
    #[serde(rename = "ID")]
    id: &'static str,
    node: &'a str,
    address: &'a str,
    datacenter: &'a str,
    tagged_addresses: Meta,
    node_meta: Meta,
    #[serde(rename = "ServiceID")]
    service_id: &'a str,
    service_name: &'a str,
    service_tags: &'a [String],
    service_address: &'a str,
    service_port: u16,
    service_meta: Meta,
    service_weights: Weights,
    service_enable_tag_override: bool,
}

/// The answer of `catalog/node`.
#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct NodeServices<'a> {
    pub(super) node: Node<'a>,
    pub(super) services: BTreeMap<String, Service<'a>>,
}

impl<'a> Instance<'a> {
    pub(super) fn host(self) -> &'a str {
        self.endpoint.address.host()
    }

    pub(super) fn is_passing(self) -> bool {
        self.endpoint.fault.is_none() && self.endpoint.drain.is_none()
    }

    pub(super) fn node(self) -> Node<'a> {
        Node {
            id: "",
            node: self.host(),
            address: self.host(),
            datacenter: self.datacenter,
            tagged_addresses: Meta::new(),
            meta: Meta::new(),
        }
    }

    /// Consul's metadata is text, so any other value becomes its JSON. A `meta` that is no object has no keys to show.
    fn meta(self) -> Meta {
        let fields = self.endpoint.meta.as_ref().and_then(|meta| meta.decode().ok());
        let fields: BTreeMap<String, Json> = fields.unwrap_or_default();
        let text = |value: Json| value.decode().unwrap_or_else(|_| value.as_str().to_owned());
        fields.into_iter().map(|(key, value)| (key, text(value))).collect()
    }

    pub(super) fn service(self) -> Service<'a> {
        Service {
            id: &self.endpoint.id,
            service: self.service,
            tags: &self.endpoint.tags,
            address: self.host(),
            port: self.endpoint.address.port(),
            meta: self.meta(),
            weights: Weights {
                passing: self.endpoint.weight,
                warning: 1,
            },
            enable_tag_override: false,
        }
    }

    /// Returns the check that stands for its health, after Consul's maintenance check if it is drained.
    pub(super) fn checks(self) -> impl Iterator<Item = Check<'a>> {
        let ListedEndpoint {
            id, tags, fault, drain, ..
        } = self.endpoint;
        let check = |check_id, name, status, notes, output| Check {
            node: self.host(),
            check_id,
            name,
            status,
            notes,
            output,
            service_id: id,
            service_name: self.service,
            service_tags: tags,
        };
        let maintenance = drain.as_deref().map(|reason| {
            let name = "Service Maintenance Mode".to_owned();
            check(format!("_service_maintenance:{id}"), name, CRITICAL, reason, "")
        });
        let name = format!("Service '{}' check", self.service);
        let status = if fault.is_some() { CRITICAL } else { PASSING };
        let output = fault.as_deref().unwrap_or_default();
        let health = check(format!("service:{id}"), name, status, "", output);
        maintenance.into_iter().chain([health])
    }

    pub(super) fn health_entry(self) -> HealthEntry<'a> {
        HealthEntry {
            node: self.node(),
            service: self.service(),
            checks: self.checks().collect(),
        }
    }

    pub(super) fn catalog_entry(self) -> CatalogEntry<'a> {
        let (node, service) = (self.node(), self.service());
        CatalogEntry {
            id: node.id,
            node: node.node,
            address: node.address,
            datacenter: node.datacenter,
            tagged_addresses: node.tagged_addresses,
            node_meta: node.meta,
            service_id: service.id,
            service_name: service.service,
            service_tags: service.tags,
            service_address: service.address,
            service_port: service.port,
            service_meta: service.meta,
            service_weights: service.weights,
            service_enable_tag_override: service.enable_tag_override,
        }
    }
}
