//! The answers of the `catalog` and `health` routes, which are all made from listings.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Serialize, Serializer};

use super::shapes::{Instance, NodeServices};
use crate::service::Listing;

/// What a route shows. Requests for equal forms share one answer.
#[derive(Debug)]
pub(super) enum Form {
    /// Each service's name, with the tags of all its instances.
    Services,
    Nodes,
    /// The node with this name, and its services.
    Node(String),
    /// The instances that have all these tags.
    Instances(Vec<String>),
    /// The instances that have all these tags, with their checks.
    Health {
        tags: Vec<String>,
        only_passing: bool,
    },
    /// All checks of the listings.
    Checks,
    /// The checks that have this status.
    ChecksWithStatus(String),
    /// The checks on the node with this name.
    ChecksOnNode(String),
}

impl Form {
    pub(super) fn encode(&self, datacenter: &str, listings: &[Arc<Listing>]) -> Vec<u8> {
        let all = listings.iter().flat_map(|listing| {
            listing.endpoints.iter().map(move |endpoint| Instance {
                datacenter,
                service: &listing.name,
                endpoint,
            })
        });
        match self {
            Self::Services => json(&tags_by_service(all)),
            Self::Nodes => {
                let by_host: BTreeMap<_, _> = all.map(|it| (it.host(), it)).collect();
                array(by_host.into_values().map(Instance::node))
            }
            Self::Node(node) => json(&node_services(all.filter(|it| it.host() == node).collect())),
            Self::Instances(tags) => array(all.filter(|it| has_tags(*it, tags)).map(Instance::catalog_entry)),
            Self::Health { tags, only_passing } => {
                let wanted = all.filter(|it| has_tags(*it, tags) && (!only_passing || it.is_passing()));
                array(wanted.map(Instance::health_entry))
            }
            Self::Checks => array(all.flat_map(Instance::checks)),
            Self::ChecksWithStatus(status) => array(all.flat_map(Instance::checks).filter(|it| it.status == status)),
            Self::ChecksOnNode(node) => array(all.filter(|it| it.host() == node).flat_map(Instance::checks)),
        }
    }
}

pub(super) fn json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("wire types serialize")
}

/// Encodes `items` one at a time, so that a long list is in memory only as text.
fn array(items: impl Iterator<Item = impl Serialize>) -> Vec<u8> {
    let mut serializer = serde_json::Serializer::new(Vec::new());
    serializer.collect_seq(items).expect("wire types serialize");
    serializer.into_inner()
}

/// Consul compares tags in any letter case.
fn has_tags(instance: Instance<'_>, wanted: &[String]) -> bool {
    let tags = &instance.endpoint.tags;
    wanted
        .iter()
        .all(|wanted| tags.iter().any(|tag| tag.eq_ignore_ascii_case(wanted)))
}

fn tags_by_service<'a>(instances: impl Iterator<Item = Instance<'a>>) -> BTreeMap<&'a str, BTreeSet<&'a String>> {
    let mut services = BTreeMap::<_, BTreeSet<_>>::new();
    for instance in instances {
        let tags = services.entry(instance.service).or_default();
        tags.extend(&instance.endpoint.tags);
    }
    services
}

/// Returns `None` for a node with no instances.
fn node_services(instances: Vec<Instance<'_>>) -> Option<NodeServices<'_>> {
    let node = instances.first()?.node();
    let mut services = BTreeMap::new();
    for instance in instances {
        // An id is unique only within its service, so a second one on the node gets the service's name in front.
        let mut key = instance.endpoint.id.clone();
        if services.contains_key(&key) {
            key = format!("{}/{key}", instance.service);
        }
        services.insert(key, instance.service());
    }
    Some(NodeServices { node, services })
}
