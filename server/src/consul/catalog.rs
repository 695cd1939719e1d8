//! The answers of the `catalog` and `health` routes, which are all made from listings.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use axum::response::Response;
use serde::{Serialize, Serializer};

use super::{
    call::{Call, JSON, encode, typed_response},
    reads::Reads,
    shapes::{Check, Instance, NodeServices},
};
use crate::{
    error::ApiError,
    service::{CheckStatus, Listing},
};

/// What a route shows. Requests for equal forms share one answer.
#[derive(Clone, Debug)]
enum Form {
    /// Each service's name, with the tags of all its instances.
    Services,
    /// Each node, once for every address that its services give it.
    Nodes,
    /// The node with this name, and its services.
    Node(String),
    /// The instances that have all these tags.
    Instances(Vec<String>),
    /// The instances that have all these tags, with their checks.
    Health { tags: Vec<String>, only_passing: bool },
    /// The checks of the instances, without those of their nodes.
    ServiceChecks,
    /// The checks that have this status, or all.
    Checks(Option<CheckStatus>),
    /// The checks on the node with this name.
    ChecksOnNode(String),
    /// An empty list, for the status `unknown`, which no check has.
    Nothing,
}

pub(super) async fn read(call: &Call<'_>, reads: &Reads) -> Result<Response, ApiError> {
    let tags = call
        .params
        .values("tag")
        .filter(|tag| !tag.is_empty())
        .map(Into::into)
        .collect();
    let only_passing = call.params.switch("passing")?.unwrap_or(false);
    let (name, form) = match call.route.splitn(3, '/').collect::<Vec<_>>()[..] {
        ["catalog", "services"] => (None, Form::Services),
        ["catalog", "nodes"] => (None, Form::Nodes),
        ["catalog", "node", node] => (None, Form::Node(node.into())),
        ["catalog", "service", name] => (Some(name), Form::Instances(tags)),
        ["health", "service", name] => (Some(name), Form::Health { tags, only_passing }),
        ["health", "checks", name] => (Some(name), Form::ServiceChecks),
        ["health", "node", node] => (None, Form::ChecksOnNode(node.into())),
        ["health", "state", "any"] => (None, Form::Checks(None)),
        ["health", "state", "unknown"] => (None, Form::Nothing),
        ["health", "state", word] => {
            let status = CheckStatus::from_word(word).ok_or_else(|| call.no_route())?;
            (None, Form::Checks(Some(status)))
        }
        _ => return Err(call.no_route()),
    };
    let format = format!("consul {:?} {form:?}", call.config.datacenter);
    let (form, format) = (&form, &format);
    let read = |wait| async move {
        let (form, datacenter) = (form.clone(), call.config.datacenter.clone());
        let encode = move |listings: &[_]| form.encode(&datacenter, listings);
        let (changed_at, answer) = call.service.listings(call.who).read(name, wait, format, encode).await?;
        Ok((changed_at, typed_response(JSON, answer.into_bytes())))
    };
    reads.answer(call, read).await
}

impl Form {
    fn encode(&self, datacenter: &str, listings: &[Arc<Listing>]) -> Vec<u8> {
        let all = listings.iter().flat_map(|listing| {
            listing.endpoints.iter().map(move |endpoint| Instance {
                datacenter,
                service: &listing.name,
                endpoint,
            })
        });
        let has_tags = |it: &Instance<'_>, tags: &[String]| tags.iter().all(|tag| it.endpoint.has_tag(tag));
        match self {
            Self::Services => encode(&tags_by_service(all)),
            Self::Nodes => {
                let by_name: BTreeMap<_, _> = all
                    .map(|it| ((it.node_name(), &it.endpoint.consul.node_address), it))
                    .collect();
                array(by_name.into_values().map(Instance::node))
            }
            Self::Node(node) => encode(&node_services(all.filter(|it| it.is_on(node)).collect())),
            Self::Instances(tags) => array(all.filter(|it| has_tags(it, tags)).map(Instance::catalog_entry)),
            Self::Health { tags, only_passing } => {
                let is_fit = |it: &Instance<'_>| !only_passing || it.endpoint.status() == CheckStatus::Passing;
                array(
                    all.filter(|it| has_tags(it, tags) && is_fit(it))
                        .map(Instance::health_entry),
                )
            }
            Self::ServiceChecks => array(all.flat_map(Instance::checks).filter(|it| !it.is_of_node())),
            Self::Checks(status) => array(checks(all).filter(|it| status.is_none_or(|status| it.status == status))),
            Self::ChecksOnNode(node) => array(checks(all.filter(|it| it.is_on(node)))),
            Self::Nothing => b"[]".into(),
        }
    }
}

/// Encodes `items` one at a time, so that a long list is in memory only as text.
fn array(items: impl Iterator<Item = impl Serialize>) -> Vec<u8> {
    let mut serializer = serde_json::Serializer::new(Vec::new());
    serializer.collect_seq(items).expect("wire types serialize");
    serializer.into_inner()
}

/// Returns the checks of `instances`. Each repeats those of its node, which are given once.
fn checks<'a>(instances: impl Iterator<Item = Instance<'a>>) -> impl Iterator<Item = Check<'a>> {
    let mut seen = HashSet::new();
    let all = instances.flat_map(Instance::checks);
    all.filter(move |check| !check.is_of_node() || seen.insert((check.node, check.check_id)))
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
        // A native id is unique only within its service, so a second one on the node gets the service's name in front.
        let mut key = instance.endpoint.consul.id.clone();
        if services.contains_key(&key) {
            key = format!("{}/{key}", instance.service);
        }
        services.insert(key, instance.service());
    }
    Some(NodeServices { node, services })
}
