//! Turns a service or a cluster into listings.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::{
    Address, Cluster, ClusterQuery, Endpoint, Instance, InstanceState, Json, Name, Prefix, Replicaset, ServiceQuery,
};

use crate::{
    service::directory::serving_replicas,
    state::{Sections, compute, names_under},
};

/// A service, or a replicaset under the name `CLUSTER-REPLICASET`.
pub(crate) struct Listing {
    pub(crate) name: String,
    pub(super) source: Source,
    /// The endpoints have been the same since this commit. They may be older.
    pub(super) changed_at: u64,
    /// The endpoints, sorted by id. There are none if the service or the replicaset has gone.
    pub(crate) endpoints: Vec<ListedEndpoint>,
}

/// An endpoint of a service, or an instance of a replicaset.
#[derive(PartialEq)]
pub(crate) struct ListedEndpoint {
    pub(crate) id: String,
    pub(crate) address: Address,
    pub(crate) tags: Vec<String>,
    pub(crate) weight: u16,
    pub(crate) meta: Option<Json>,
    /// Why it is unhealthy, if it is. The text may be empty.
    pub(crate) fault: Option<String>,
    /// Why it is drained, if it is. The text may be empty.
    pub(crate) drain: Option<String>,
}

/// The service or the cluster that a listing is made from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Source {
    Service(String),
    Cluster(String),
}

impl Source {
    /// The first segments of the names of all sections that belong to a source.
    pub(super) const ROOTS: [&str; 3] = ["services", "drains", "clusters"];

    /// Returns the source that the section `name` belongs to.
    pub(super) fn of_section(name: &Name) -> Option<Self> {
        let mut segments = name.as_str().split('/');
        match (segments.next()?, segments.next()?) {
            ("services" | "drains", service) => Some(Self::Service(service.into())),
            ("clusters", cluster) => Some(Self::Cluster(cluster.into())),
            _ => None,
        }
    }

    pub(super) fn all_in(sections: &Sections) -> impl Iterator<Item = Self> + use<> {
        let services = names_under(sections, "services").into_iter().map(Self::Service);
        services.chain(names_under(sections, "clusters").into_iter().map(Self::Cluster))
    }

    /// Returns the sources that could have a listing called `name`. A cluster's name may end at any hyphen in it.
    pub(super) fn candidates(name: &str) -> impl Iterator<Item = Self> {
        let clusters = name.match_indices('-').map(|(at, _)| Self::Cluster(name[..at].into()));
        std::iter::once(Self::Service(name.into())).chain(clusters)
    }

    /// Returns the prefix that a caller must be allowed to read.
    pub(super) fn grant(&self) -> String {
        match self {
            Self::Service(name) => format!("services/{name}"),
            Self::Cluster(name) => format!("clusters/{name}"),
        }
    }

    /// Returns the prefixes under which its sections lie.
    pub(super) fn prefixes(&self) -> impl Iterator<Item = Prefix> + use<> {
        let drains = match self {
            Self::Service(name) => Some(format!("drains/{name}")),
            Self::Cluster(_) => None,
        };
        let texts = std::iter::once(self.grant()).chain(drains);
        texts.map(|text| Name::trusted(&text).into())
    }

    /// Computes the endpoints of each of its listings, by the listing's name.
    pub(super) fn compute(&self, sections: &Sections) -> BTreeMap<String, Vec<ListedEndpoint>> {
        match self {
            Self::Service(name) => {
                let Ok(mut query) = ServiceQuery::new(name) else {
                    return BTreeMap::new();
                };
                query.all = true;
                let endpoints = compute(sections, &query).endpoints;
                [(name.clone(), endpoints.into_iter().map(of_endpoint).collect())].into()
            }
            Self::Cluster(name) => {
                let Ok(query) = ClusterQuery::new(name) else {
                    return BTreeMap::new();
                };
                let cluster = compute(sections, &query);
                let replicasets = cluster.replicasets.iter();
                replicasets
                    .map(|(key, replicaset)| (format!("{name}-{key}"), of_replicaset(&cluster, replicaset)))
                    .collect()
            }
        }
    }
}

fn of_endpoint(endpoint: Endpoint) -> ListedEndpoint {
    ListedEndpoint {
        id: endpoint.id,
        address: endpoint.address,
        tags: endpoint.tags,
        weight: endpoint.weight,
        meta: endpoint.meta,
        fault: (!endpoint.healthy).then(|| endpoint.detail.unwrap_or_default()),
        drain: endpoint.draining.then(|| endpoint.drain_reason.unwrap_or_default()),
    }
}

/// Tags the master `master`, and the rest `replica`. An instance is healthy if DNS would give it for its tag.
///
/// Positions and lags are left out, so that the listing does not change with every report.
fn of_replicaset(cluster: &Cluster, replicaset: &Replicaset) -> Vec<ListedEndpoint> {
    let serving: BTreeSet<&String> = serving_replicas(cluster, replicaset).map(|(id, _)| id).collect();
    let listed = |(id, instance): (&String, &Instance)| {
        let is_master = replicaset.master.as_ref() == Some(id);
        let fault = match instance.state {
            _ if is_master || serving.contains(id) => None,
            InstanceState::Up => Some("it is neither the master nor a replica"),
            InstanceState::Syncing => Some("it is syncing"),
            InstanceState::Down => Some("it is down"),
            _ => Some("nothing reports for it"),
        };
        ListedEndpoint {
            id: id.clone(),
            address: instance.address.clone(),
            tags: vec![if is_master { "master" } else { "replica" }.into()],
            weight: 1,
            meta: instance.meta.clone(),
            fault: fault.map(Into::into),
            drain: None,
        }
    };
    replicaset.instances.iter().map(listed).collect()
}
