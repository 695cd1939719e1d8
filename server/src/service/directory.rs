//! Looks up one service or cluster in any letter case, at a cost that does not grow with the number of others.

use std::{collections::BTreeSet, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use waypost_api::{
    Cluster, ClusterQuery, Cursor, Instance, InstanceRole, InstanceState, Name, Prefix, Prefixes, Replicaset, Service,
    ServiceQuery,
};

use super::{backend::Backend, kept_view::Tracker, view::Subject, view_cache::ViewCache};
use crate::{
    feed::Feed,
    limits::VIEW_SCAN_COMMITS,
    state::{has_any_under, names_under},
};

/// The names under one root, which is `services` or `clusters`.
pub(crate) struct Names {
    root: &'static str,
    prefixes: Prefixes,
    feed: Arc<Feed>,
    irregular: Mutex<Irregular>,
}

/// The names that have a capital letter or a dot. Only those can answer to a label that is not exactly their name.
#[derive(Default)]
struct Irregular {
    /// The index is right at this cursor.
    cursor: Option<Cursor>,
    /// Each name, after its [`key`].
    names: BTreeSet<(String, String)>,
}

/// Returns `name` in lower case and backwards, so that names with the same end sort together.
fn key(name: &str) -> String {
    name.chars().rev().map(|letter| letter.to_ascii_lowercase()).collect()
}

fn is_irregular(name: &str) -> bool {
    name.contains(|letter: char| letter.is_ascii_uppercase() || letter == '.')
}

impl Names {
    fn new(root: &'static str, feed: Arc<Feed>) -> Self {
        Self {
            root,
            prefixes: Prefix::from(Name::trusted(root)).into(),
            feed,
            irregular: Mutex::default(),
        }
    }

    /// Brings the index up to date, and returns it.
    fn irregular(&self) -> MutexGuard<'_, Irregular> {
        let mut index = self.irregular.lock();
        let (snapshot, entries) = match index.cursor {
            Some(cursor) => self
                .feed
                .snapshot_since(cursor, &self.prefixes, *VIEW_SCAN_COMMITS.end()),
            None => (self.feed.snapshot(), None),
        };
        index.cursor = Some(snapshot.cursor);
        let Some(entries) = entries else {
            let names = names_under(&snapshot.sections, self.root).into_iter();
            index.names = names
                .filter(|name| is_irregular(name))
                .map(|name| (key(&name), name))
                .collect();
            return index;
        };
        let changes = entries.iter().flat_map(|entry| &entry.commit.changes);
        let names = changes.filter_map(|change| change.name.as_str().split('/').nth(1));
        for name in names.filter(|name| is_irregular(name)) {
            let item = (key(name), name.to_owned());
            if has_any_under(&snapshot.sections, self.root, name) {
                index.names.insert(item);
            } else {
                index.names.remove(&item);
            }
        }
        index
    }

    /// Returns the name that is `label`, which is in lower case, in any case. An exact match is preferred.
    pub(crate) fn spelling(&self, label: &str) -> Option<String> {
        if has_any_under(&self.feed.snapshot().sections, self.root, label) {
            return Some(label.into());
        }
        let wanted = key(label);
        let index = self.irregular();
        let (found, name) = index.names.range((wanted.clone(), String::new())..).next()?;
        (*found == wanted).then(|| name.clone())
    }

    /// Whether some name ends with a dot and `label`, in any case.
    pub(crate) fn has_one_ending_in(&self, label: &str) -> bool {
        let end = key(label) + ".";
        let index = self.irregular();
        let next = index.names.range((end.clone(), String::new())..).next();
        next.is_some_and(|(found, _)| found.starts_with(&end))
    }
}

/// This server's services and clusters, whoever asks. Its methods may block.
pub(crate) struct Directory {
    pub(crate) services: Names,
    pub(crate) clusters: Names,
    views: Arc<ViewCache>,
    /// The back end that the feed belongs to. With none, the feed has everything.
    backend: Option<Backend>,
}

impl Directory {
    pub(super) fn new(feed: Arc<Feed>, views: Arc<ViewCache>, backend: Option<Backend>) -> Self {
        Self {
            services: Names::new("services", feed.clone()),
            clusters: Names::new("clusters", feed),
            views,
            backend,
        }
    }

    #[cfg(test)]
    pub(crate) fn of(feed: Arc<Feed>) -> Self {
        Self::new(feed.clone(), Arc::new(ViewCache::new(feed)), None)
    }

    pub(crate) fn has_copy(&self) -> bool {
        self.backend.as_ref().is_none_or(Backend::has_copy)
    }

    /// Whether the copy has all that is under `prefix`. A relay's may not.
    pub(crate) fn holds(&self, prefix: &str) -> bool {
        self.backend
            .as_ref()
            .is_none_or(|backend| backend.check_holds(prefix).is_ok())
    }

    /// Returns the endpoints of the service `name` that are in use.
    pub(crate) fn service(&self, name: &str) -> Option<Arc<Service>> {
        let subject = Subject::Service(ServiceQuery::new(name).ok()?);
        self.views
            .read_blocking(&subject, |view| Some(view.whole_service()?.service))
    }

    pub(crate) fn cluster(&self, name: &str) -> Option<Arc<Cluster>> {
        let subject = Subject::Cluster(ClusterQuery::new(name).ok()?);
        self.views.read_blocking(&subject, |view| match &view.tracker {
            Tracker::Cluster(tracker) => Some(tracker.view().clone()),
            _ => None,
        })
    }
}

/// Returns the replicas that are up, with their names. In a cluster that seems to have no sidecars, it returns all
/// instances but the master.
pub(crate) fn serving_replicas<'a>(
    cluster: &Cluster,
    replicaset: &'a Replicaset,
) -> impl Iterator<Item = (&'a String, &'a Instance)> + use<'a> {
    let has_sidecars = cluster.replicasets.values().any(|replicaset| {
        let has_report = |instance: &Instance| instance.state != InstanceState::Unknown;
        replicaset.failover.is_some() || replicaset.instances.values().any(has_report)
    });
    let instances = replicaset.instances.iter();
    instances
        .filter(|(name, _)| replicaset.master.as_ref() != Some(name))
        .filter(move |(_, instance)| !has_sidecars || instance.role == Some(InstanceRole::Replica))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lookup_finds_what_a_search_of_all_names_finds() {
        let names = ["a", "A", "ab", "aB", "Ab", "x.a", "x.A.b", "y.ab", "b"];
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let feed = Feed::scripted(if seed % 2 == 0 { 0 } else { 1 << 20 });
            let services = Directory::of(feed.clone()).services;
            for _ in 0..100 {
                for _ in 0..rng.u8(1..4) {
                    let root = rng.choice(["services", "services", "drains"]).unwrap();
                    let name = format!("{root}/{}/{}", rng.choice(names).unwrap(), rng.u8(..2));
                    feed.commit(&name, (rng.u8(..3) == 0).then_some(&json!({})));
                }
                let all = names_under(&feed.snapshot().sections, "services");
                for label in ["a", "ab", "b", "x.a", "a.b", "x.a.b", "a/0", ""] {
                    let alike = all.iter().filter(|name| name.eq_ignore_ascii_case(label));
                    assert_eq!(
                        services.spelling(label).as_ref(),
                        alike.min_by_key(|name| *name != label)
                    );
                    let is_an_end = all
                        .iter()
                        .any(|name| name.to_ascii_lowercase().ends_with(&format!(".{label}")));
                    assert_eq!(services.has_one_ending_in(label), is_an_end, "seed {seed}: {label}");
                }
            }
        }
    }
}
