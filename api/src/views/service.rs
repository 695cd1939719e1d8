//! A service's endpoints.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::query::{Sealed, ViewQuery, prefixes, read, segment};
use crate::{Address, Cursor, Drain, Json, NameError, Prefixes, Registration, Section, Standard};

/// The places where a service listens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Service {
    /// Its name.
    pub name: String,
    /// Its endpoints, sorted by id.
    pub endpoints: Vec<Endpoint>,
}

/// A registration with its id, and whether it is drained.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Endpoint {
    /// Its id.
    pub id: String,
    /// Whether an operator has taken it out of use.
    pub draining: bool,
    /// Why, if the operator said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_reason: Option<String>,
    /// Where to connect, from the network that was asked for.
    pub address: Address,
    /// Where it is reached from outside its network.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_address: Option<Address>,
    /// As in DNS SRV: the lowest priority that works is used.
    pub priority: u16,
    /// As in DNS SRV: its share within its priority.
    pub weight: u16,
    /// Its zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// Its labels.
    pub tags: Vec<String>,
    /// Whether it wants TLS.
    pub tls: bool,
    /// Whether it can serve.
    pub healthy: bool,
    /// Why not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// Whatever else it says of itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meta: Option<Json>,
}

/// The names of all services.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ServiceList {
    /// The state that was read.
    pub cursor: Cursor,
    /// The names, sorted.
    pub services: Vec<String>,
}

impl ServiceList {
    /// The list at `cursor`.
    #[doc(hidden)]
    pub fn new(cursor: Cursor, services: Vec<String>) -> Self {
        Self { cursor, services }
    }
}

/// Says which service to show, and which of its endpoints.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ServiceQuery {
    name: String,
    /// Only endpoints that have all of these tags are shown.
    pub tags: Vec<String>,
    /// Whether to show unhealthy and draining endpoints too.
    pub all: bool,
    /// Whether to show each endpoint's external address in the place of its address.
    pub external: bool,
}

impl ServiceQuery {
    /// The endpoints of the service `name` that are in use.
    pub fn new(name: &str) -> Result<Self, NameError> {
        Ok(Self {
            name: segment(name)?,
            tags: Vec::new(),
            all: false,
            external: false,
        })
    }

    fn endpoint(&self, id: &str, registration: Registration) -> Endpoint {
        let Registration {
            address,
            external_address,
            priority,
            weight,
            zone,
            tags,
            tls,
            healthy,
            detail,
            meta,
        } = registration;
        let address = match &external_address {
            Some(external) if self.external => external.clone(),
            _ => address,
        };
        Endpoint {
            id: id.into(),
            draining: false,
            drain_reason: None,
            address,
            external_address,
            priority,
            weight,
            zone,
            tags,
            tls,
            healthy,
            detail,
            meta,
        }
    }

    /// Returns the service's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Sealed for ServiceQuery {}

impl ViewQuery for ServiceQuery {
    type View = Service;

    fn prefixes(&self) -> Prefixes {
        prefixes(["services", "drains"].map(|root| format!("{root}/{}", self.name)))
    }

    fn compute<'a>(&self, sections: impl IntoIterator<Item = &'a Section>) -> Service {
        let mut endpoints = Vec::new();
        let mut drained = HashMap::new();
        for section in sections {
            match Standard::of(section.name.as_str()) {
                Some(Standard::Registration { service, id }) if service == self.name => {
                    if let Some(registration) = read(section) {
                        endpoints.push(self.endpoint(id, registration));
                    }
                }
                Some(Standard::Drain { service, id }) if service == self.name => {
                    drained.insert(id, section);
                }
                _ => {}
            }
        }
        endpoints.retain_mut(|endpoint| {
            if let Some(drain) = drained.get(&*endpoint.id) {
                endpoint.draining = true;
                endpoint.drain_reason = read::<Drain>(drain).and_then(|drain| drain.reason);
            }
            (self.all || (endpoint.healthy && !endpoint.draining))
                && self.tags.iter().all(|tag| endpoint.tags.contains(tag))
        });
        endpoints.sort_by(|a, b| a.id.cmp(&b.id));
        Service {
            name: self.name.clone(),
            endpoints,
        }
    }
}
