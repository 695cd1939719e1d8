//! Turns a service or a cluster into listings.

use std::{collections::BTreeSet, sync::Arc};

use waypost_api::{
    Cluster, ClusterQuery, Drain, Instance, InstanceState, Name, Prefix, Prefixes, Replicaset, Standard,
};

use super::{endpoint::ListedEndpoint, registration::Registered};
use crate::{
    feed::Snapshot,
    service::directory::serving_replicas,
    state::{Marks, Sections, Stored, Walk, compute, has_any_under, names_under},
};

/// A service, or a replicaset under the name `CLUSTER-REPLICASET`.
pub(crate) struct Listing {
    pub(crate) name: String,
    pub(super) source: Source,
    /// The endpoints have been the same since this commit.
    pub(super) changed_at: u64,
    /// The endpoints, sorted by node and id. There is at least one.
    pub(crate) endpoints: Vec<ListedEndpoint>,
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

    /// Returns the last commit in the marks of the folders above it. Those can rise with no write to the source.
    pub(super) fn folded_at(&self, marks: &Marks) -> u64 {
        match self {
            Self::Service(_) => marks.above("services/").max(marks.above("drains/")),
            Self::Cluster(_) => marks.above("clusters/"),
        }
    }

    pub(super) fn exists(&self, sections: &Sections) -> bool {
        match self {
            Self::Service(name) => has_any_under(sections, "services", name),
            Self::Cluster(name) => has_any_under(sections, "clusters", name),
        }
    }

    /// Returns a commit since which all its listings have been the same. The versions of reports do not count, since most
    /// change no listing. Those that do leave marks.
    pub(super) fn changed_at(&self, snapshot: &Snapshot) -> u64 {
        let ranges = self.prefixes().collect::<Prefixes>().ranges();
        let Self::Cluster(name) = self else {
            return snapshot.last_change(&ranges);
        };
        let part = |part| Prefix::from(Name::trusted(&format!("clusters/{name}/{part}")));
        let declared = Prefixes::from_iter(["topology", "leaders"].map(part));
        snapshot
            .last_change(&declared.ranges())
            .max(snapshot.marks.latest(&ranges))
    }

    /// Computes its listings, in the order of their names. `changed_at` is what [`Self::changed_at`] returns.
    pub(super) fn compute(&self, snapshot: &Snapshot, changed_at: u64) -> Vec<Arc<Listing>> {
        let mut listings = Vec::new();
        let mut add = |name, changed_at, mut endpoints: Vec<ListedEndpoint>| {
            endpoints.sort_by(|a, b| (&a.consul.node, &a.consul.id).cmp(&(&b.consul.node, &b.consul.id)));
            if !endpoints.is_empty() {
                let source = self.clone();
                listings.push(Arc::new(Listing {
                    name,
                    source,
                    changed_at,
                    endpoints,
                }));
            }
        };
        match self {
            Self::Service(name) => add(name.clone(), changed_at, of_service(&snapshot.sections, name)),
            Self::Cluster(name) => {
                let cluster = ClusterQuery::new(name).map(|query| compute(&snapshot.sections, &query));
                for cluster in cluster.iter() {
                    for (key, replicaset) in &cluster.replicasets {
                        let listed = format!("{name}-{key}");
                        let endpoints = of_replicaset(&listed, cluster, replicaset);
                        add(listed, replicaset_changed_at(snapshot, name, key), endpoints);
                    }
                }
            }
        }
        listings
    }
}

fn replicaset_changed_at(snapshot: &Snapshot, cluster: &str, replicaset: &str) -> u64 {
    let of_name = |name: String| {
        let version = snapshot.sections.get(&*name).map_or(0, |it| it.section.version);
        version.max(snapshot.marks.of_name(&name))
    };
    of_name(format!("clusters/{cluster}/topology")).max(of_name(format!("clusters/{cluster}/leaders/{replicaset}")))
}

fn of_service(sections: &Sections, name: &str) -> Vec<ListedEndpoint> {
    let listed = |stored: &Arc<Stored>| {
        let Standard::Registration { service, id } = Standard::of(stored.section.name.as_str())? else {
            return None;
        };
        let drain = sections.get(&*format!("drains/{service}/{id}"));
        let drain: Option<Drain> = drain.map(|it| it.section.value.decode().unwrap_or_default());
        ListedEndpoint::new(service, id, stored.section.value.decode().ok()?, drain.as_ref())
    };
    let prefix = Prefix::from(Name::trusted(&format!("services/{name}")));
    Walk::new(sections, &prefix.into())
        .all()
        .iter()
        .filter_map(listed)
        .collect()
}

/// Tags the master `master`, and the rest `replica`. An instance is healthy if DNS would give it for its tag.
///
/// It may show only those fields of a report whose changes the state marks.
fn of_replicaset(name: &str, cluster: &Cluster, replicaset: &Replicaset) -> Vec<ListedEndpoint> {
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
        let registered = Registered {
            address: Some(instance.address.clone()),
            priority: 0,
            weight: 1,
            tags: vec![if is_master { "master" } else { "replica" }.into()],
            healthy: Some(fault.is_none()),
            detail: fault.map(Into::into),
            meta: instance.meta.clone(),
            consul: None,
        };
        ListedEndpoint::new(name, id, registered, None)
    };
    replicaset.instances.iter().filter_map(listed).collect()
}
