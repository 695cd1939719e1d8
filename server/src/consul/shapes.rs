//! Consul's JSON for nodes, services and checks.

use std::collections::BTreeMap;

use serde::Serialize;
use waypost_api::Json;

use crate::service::{CheckStatus, ListedCheck, ListedEndpoint};

type Meta = BTreeMap<String, String>;

/// An endpoint with the names that Consul's JSON repeats in it.
#[derive(Clone, Copy)]
pub(crate) struct Instance<'a> {
    pub(crate) datacenter: &'a str,
    pub(crate) service: &'a str,
    pub(crate) endpoint: &'a ListedEndpoint,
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
pub(crate) struct Service<'a> {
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
pub(crate) struct Check<'a> {
    pub(super) node: &'a str,
    #[serde(rename = "CheckID")]
    pub(crate) check_id: &'a str,
    name: &'a str,
    pub(super) status: CheckStatus,
    notes: &'a str,
    output: &'a str,
    #[serde(rename = "ServiceID")]
    service_id: &'a str,
    service_name: &'a str,
    service_tags: &'a [String],
}

impl<'a> Check<'a> {
    /// Describes a check that belongs to no service.
    pub(crate) fn of_node(node: &'a str, check: &'a ListedCheck) -> Self {
        Self {
            node,
            check_id: &check.id,
            name: &check.name,
            status: check.status,
            notes: &check.notes,
            output: &check.output,
            service_id: "",
            service_name: "",
            service_tags: &[],
        }
    }

    pub(crate) fn is_of_node(&self) -> bool {
        self.service_id.is_empty()
    }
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
    pub(super) fn node_name(self) -> &'a str {
        &self.endpoint.consul.node
    }

    pub(super) fn is_on(self, node: &str) -> bool {
        self.node_name().eq_ignore_ascii_case(node)
    }

    pub(super) fn node(self) -> Node<'a> {
        Node {
            id: "",
            node: self.node_name(),
            address: &self.endpoint.consul.node_address,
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

    pub(crate) fn service(self) -> Service<'a> {
        Service {
            id: &self.endpoint.consul.id,
            service: self.service,
            tags: &self.endpoint.tags,
            address: &self.endpoint.consul.address,
            port: self.endpoint.address.port(),
            meta: self.meta(),
            weights: Weights {
                passing: self.endpoint.weight,
                warning: self.endpoint.consul.warning_weight,
            },
            enable_tag_override: self.endpoint.consul.tag_override,
        }
    }

    pub(crate) fn checks(self) -> impl Iterator<Item = Check<'a>> {
        self.endpoint.consul.checks.iter().map(move |check| {
            let of_node = Check::of_node(self.node_name(), check);
            if check.of_node {
                return of_node;
            }
            Check {
                service_id: &self.endpoint.consul.id,
                service_name: self.service,
                service_tags: &self.endpoint.tags,
                ..of_node
            }
        })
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
