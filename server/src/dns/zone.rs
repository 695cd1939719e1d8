//! What the names under `waypost.` stand for.

use std::{collections::BTreeMap, net::IpAddr};

use waypost_api::{Cluster, Replicaset, dns::ip_of};

use super::targets::Places;
use crate::service::{Directory, serving_replicas};

pub(super) struct Zone(pub(super) Directory);

pub(super) enum Found {
    Places(Places),
    Ip(IpAddr),
    NoSuchName,
    /// This relay does not hold the sections that would say.
    NotHeld,
    /// This server has no copy yet.
    NoCopy,
}

pub(super) const BRANCH: Found = Found::Places(Places::Instances(Vec::new()));

/// Returns what to say of a name that is not found. `prefix` is where its sections would be.
pub(super) fn missing(directory: &Directory, prefix: &str) -> Found {
    if directory.holds(prefix) {
        Found::NoSuchName
    } else {
        Found::NotHeld
    }
}

/// Finds the replicaset `label`, which is in lower case, in any case. An exact match is preferred.
fn replicaset<'a>(replicasets: &'a BTreeMap<String, Replicaset>, label: &str) -> Option<&'a Replicaset> {
    let in_any_case = || replicasets.iter().find(|(name, _)| name.eq_ignore_ascii_case(label));
    replicasets.get(label).or_else(|| Some(in_any_case()?.1))
}

/// Whether `label` ends the name of a replicaset that has dots.
fn ends_a_replicaset(cluster: &Cluster, label: &str) -> bool {
    let end = format!(".{label}");
    cluster
        .replicasets
        .keys()
        .any(|name| name.to_ascii_lowercase().ends_with(&end))
}

impl Zone {
    /// Looks up `name`, which is in lower case and without `.waypost.`. It may block.
    ///
    /// The end of a name with dots exists too. A resolver asks for that on its way down, and would stop at NXDOMAIN.
    pub(super) fn find(&self, name: &str) -> Found {
        match name.rsplit_once('.') {
            _ if !self.0.has_copy() => Found::NoCopy,
            None if ["", "service", "cluster", "addr"].contains(&name) => BRANCH,
            Some((service, "service")) => self.service(service),
            Some((rest, "cluster")) => self.in_clusters(rest),
            _ => ip_of(&format!("{name}.waypost")).map_or(Found::NoSuchName, Found::Ip),
        }
    }

    fn service(&self, label: &str) -> Found {
        // Some programs insist on the form `_name._tcp` of RFC 2782.
        let label = label
            .strip_prefix('_')
            .and_then(|rest| rest.strip_suffix("._tcp"))
            .unwrap_or(label);
        let names = &self.0.services;
        match names.spelling(label).and_then(|name| self.0.service(&name)) {
            Some(service) => Found::Places(Places::Endpoints(service)),
            None if label == "_tcp" || names.has_one_ending_in(label) => BRANCH,
            None => missing(&self.0, &format!("services/{label}")),
        }
    }

    /// Looks up a name under `cluster`. Names may have dots, so the cluster's name may start after any of them.
    fn in_clusters(&self, labels: &str) -> Found {
        let names = &self.0.clusters;
        if names.spelling(labels).is_some() || names.has_one_ending_in(labels) {
            return BRANCH;
        }
        let found = labels.rmatch_indices('.').find_map(|(dot, _)| {
            let name = names.spelling(&labels[dot + 1..])?;
            // Part of a cluster could name the wrong master.
            if !self.0.holds(&format!("clusters/{name}")) {
                return Some(Found::NotHeld);
            }
            in_cluster(&*self.0.cluster(&name)?, &labels[..dot])
        });
        found.unwrap_or_else(|| {
            missing(
                &self.0,
                &format!("clusters/{}", labels.rsplit('.').next().unwrap_or(labels)),
            )
        })
    }
}

fn in_cluster(cluster: &Cluster, labels: &str) -> Option<Found> {
    let replicaset = |label| replicaset(&cluster.replicasets, label);
    let addresses = match labels.split_once('.').map(|(role, rest)| (role, replicaset(rest))) {
        Some(("master", Some(Replicaset { master, instances, .. }))) => master
            .iter()
            .filter_map(|name| instances.get(name))
            .map(|master| master.address.clone())
            .collect(),
        Some(("replica", Some(replicaset))) => serving_replicas(cluster, replicaset)
            .map(|(_, replica)| replica.address.clone())
            .collect(),
        _ if replicaset(labels).is_some() || ends_a_replicaset(cluster, labels) => Vec::new(),
        _ => return None,
    };
    Some(Found::Places(Places::Instances(addresses)))
}
