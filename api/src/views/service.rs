//! A service's endpoints.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    patch::ViewPatch,
    query::{Sealed, ViewQuery, prefixes, read, segment, set},
};
use crate::{Address, Cursor, Drain, Json, Name, NameError, Prefixes, Registration, Section, Standard};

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

impl Service {
    fn find(&self, id: &str) -> Option<&Endpoint> {
        let at = self
            .endpoints
            .binary_search_by(|endpoint| endpoint.id.as_str().cmp(id))
            .ok()?;
        Some(&self.endpoints[at])
    }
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

    /// Returns the endpoint `id`, if it is registered and the query asks for it.
    fn endpoint(&self, inputs: &ServiceInputs, id: &str) -> Option<Endpoint> {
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
        } = read(inputs.registrations.get(id)?)?;
        let drain = inputs.drains.get(id);
        let is_in_use = healthy && drain.is_none();
        if !((self.all || is_in_use) && self.tags.iter().all(|tag| tags.contains(tag))) {
            return None;
        }
        let address = match &external_address {
            Some(external) if self.external => external.clone(),
            _ => address,
        };
        Some(Endpoint {
            id: id.into(),
            draining: drain.is_some(),
            drain_reason: drain.and_then(read::<Drain>).and_then(|drain| drain.reason),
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
        })
    }

    /// Makes `view` hold those endpoints of `whole` that have this query's tags. It decodes nothing, so any number of
    /// filters can share the work on one service.
    #[doc(hidden)]
    pub fn filter(&self, whole: &Service, view: &mut Service, patch: &mut ViewPatch) {
        let is_wanted = |endpoint: &&Endpoint| self.tags.iter().all(|tag| endpoint.tags.contains(tag));
        let gone = view
            .endpoints
            .iter()
            .filter(|old| whole.find(&old.id).filter(is_wanted).is_none());
        let fresh = whole
            .endpoints
            .iter()
            .filter(|new| is_wanted(new) && view.find(&new.id) != Some(new));
        let mut edits = BTreeMap::from_iter(gone.map(|old| (old.id.clone(), None)));
        edits.extend(fresh.map(|new| (new.id.clone(), Some(new.clone()))));
        let edits = edits.iter_mut().map(|(id, new)| (id.as_str(), new.take()));
        patch.edit_sorted("/endpoints", &mut view.endpoints, |endpoint| &endpoint.id, edits);
    }

    /// Returns the service's name.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// The sections of one service, by the ids of their endpoints.
#[derive(Default)]
pub struct ServiceInputs {
    registrations: BTreeMap<String, Section>,
    drains: BTreeMap<String, Section>,
    changed: BTreeSet<String>,
}

impl Sealed for ServiceQuery {}

impl ViewQuery for ServiceQuery {
    type View = Service;
    type Inputs = ServiceInputs;

    fn prefixes(&self) -> Prefixes {
        prefixes(["services", "drains"].map(|root| format!("{root}/{}", self.name)))
    }

    fn empty(&self) -> Service {
        Service {
            name: self.name.clone(),
            endpoints: Vec::new(),
        }
    }

    fn note(&self, inputs: &mut ServiceInputs, name: &Name, section: Option<&Section>) {
        let (sections, id) = match Standard::of(name.as_str()) {
            Some(Standard::Registration { service, id }) if service == self.name => (&mut inputs.registrations, id),
            Some(Standard::Drain { service, id }) if service == self.name => (&mut inputs.drains, id),
            _ => return,
        };
        set(sections, id, section.cloned());
        inputs.changed.insert(id.into());
    }

    fn settle(&self, inputs: &mut ServiceInputs, view: &mut Service, patch: &mut ViewPatch) {
        let changed = std::mem::take(&mut inputs.changed);
        let edits = changed.iter().map(|id| (id.as_str(), self.endpoint(inputs, id)));
        patch.edit_sorted("/endpoints", &mut view.endpoints, |endpoint| &endpoint.id, edits);
    }
}
