//! Turns Consul's description of a service into a registration.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waypost_api::{Address, Json, Name};

use super::{call::Node, fields::Fields};
use crate::{
    error::{ApiError, quoted},
    service::{CheckStatus, ConsulService, ListedCheck, Registered},
};

/// A service on some node, without its checks. An agent keeps these in a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ServiceDefinition {
    pub(crate) name: String,
    pub(crate) id: String,
    tags: Vec<String>,
    /// Its host, or nothing for the node's.
    address: String,
    /// Its port, or 0 if it has none.
    port: u16,
    meta: BTreeMap<String, String>,
    passing_weight: u16,
    warning_weight: u16,
    tag_override: bool,
}

/// Joins a host and a port. It is `None` unless clients could dial the result.
fn dialable(host: &str, port: u16) -> Option<Address> {
    let host = host.trim_matches(['[', ']']);
    let text = if host.contains(':') {
        format!("[{host}]:{port}")
    } else {
        format!("{host}:{port}")
    };
    text.parse().ok().filter(|address: &Address| !address.is_unspecified())
}

impl Node {
    /// Fails unless `host` is an IP address or a host name that clients can dial.
    pub(crate) fn check_host(host: &str) -> Result<(), ApiError> {
        let wrong = || ApiError::invalid(format!("{} is not a host that clients can dial", quoted(host)));
        dialable(host, 1).map(drop).ok_or_else(wrong)
    }
}

impl ServiceDefinition {
    /// Takes a service's own fields. `name_field` is the one that has its name, which differs between routes.
    pub(crate) fn take(fields: &mut Fields, name_field: &str) -> Result<Self, ApiError> {
        let name = fields.required_text(name_field)?;
        Name::check_segment(&name).map_err(|error| ApiError::invalid_name(&name, error))?;
        let mut service = Self {
            id: fields.text_or("ID", &name)?,
            name,
            tags: fields.take("Tags")?,
            address: fields.take("Address")?,
            port: fields.take("Port")?,
            meta: fields.take("Meta")?,
            passing_weight: 1,
            warning_weight: 1,
            tag_override: fields.take("EnableTagOverride")?,
        };
        for mut weights in fields.objects("Weights")? {
            service.passing_weight = weights.take::<Option<u16>>("Passing")?.unwrap_or(1);
            service.warning_weight = weights.take::<Option<u16>>("Warning")?.unwrap_or(1);
            weights.finish()?;
        }
        if !service.address.is_empty() {
            Node::check_host(&service.address)?;
        }
        Ok(service)
    }

    /// Returns the name of its registration on the node `node`.
    pub(crate) fn section_name(&self, node: &str) -> Result<Name, ApiError> {
        section_name(&self.name, &self.id, node)
    }

    /// Returns its registration on `node`. It is healthy unless one of `checks` is critical.
    pub(crate) fn registration(&self, node: &Node, checks: Vec<ListedCheck>) -> Registered {
        let host = if self.address.is_empty() {
            &node.address
        } else {
            &self.address
        };
        let failed = checks.iter().find(|check| check.status == CheckStatus::Critical);
        let detail = |check: &ListedCheck| match check.output.lines().next() {
            Some(line) => format!("{}: {line}", check.name),
            None => format!("{} is critical", check.name),
        };
        Registered {
            address: dialable(host, self.port),
            priority: 0,
            weight: self.passing_weight,
            tags: self.tags.clone(),
            healthy: Some(failed.is_none()),
            detail: failed.map(detail),
            meta: if self.meta.is_empty() {
                None
            } else {
                Json::encode(&self.meta).ok()
            },
            consul: Some(ConsulService {
                id: self.id.clone(),
                node: node.name.clone(),
                node_address: node.address.clone(),
                address: self.address.clone(),
                warning_weight: self.warning_weight,
                tag_override: self.tag_override,
                checks,
            }),
        }
    }
}

/// Returns `services/SERVICE/ID@NODE`. The node is in it because Consul's ids are unique only on their node.
pub(super) fn section_name(service: &str, id: &str, node: &str) -> Result<Name, ApiError> {
    let escaped = |text: &str| text.replace('%', "%25").replace('/', "%2F").replace('@', "%40");
    let name = format!("services/{service}/{}@{}", escaped(id), escaped(node));
    name.parse().map_err(|error| ApiError::invalid_name(&name, error))
}
