//! Everything that a router knows about its cluster, and how views and bucket redirects change it.
//! Nothing here does I/O.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::time::Instant;
use waypost_api::{Alert, Cluster, Cursor, Instance, InstanceState, Replicaset, limits::BUCKETS};

use super::{
    Storage,
    master::{MasterTracker, is_before},
    owners::{BucketOwners, ReplicasetId},
    table::{Node, Route, RoutingTable},
};
use crate::Error;

/// What the router knows about one replicaset.
pub(super) struct ReplicasetState<S: Storage> {
    pub(super) name: Arc<str>,
    pub(super) tracker: MasterTracker,
    /// The replicaset's instances, or `None` while the view does not have the replicaset.
    pub(super) route: Option<Arc<Route<S>>>,
    /// When a search for its master was last requested.
    pub(super) last_search: Option<Instant>,
    /// The cursor of the last view that changed its buckets.
    buckets_changed_at: Option<Cursor>,
}

impl<S: Storage> ReplicasetState<S> {
    fn new(name: Arc<str>) -> Self {
        Self {
            name,
            tracker: MasterTracker::default(),
            route: None,
            last_search: None,
            buckets_changed_at: None,
        }
    }

    /// Copies the tracker's master and its deposed instances to the route, where calls see them.
    /// Returns whether anything changed.
    pub(super) fn publish_master(&self) -> bool {
        let Some(route) = &self.route else { return false };
        let mut has_changed = route.set_master(self.tracker.master());
        for node in &route.nodes {
            let is_deposed = self.tracker.is_deposed(&node.name);
            has_changed |= node.is_deposed.swap(is_deposed, Relaxed) != is_deposed;
        }
        has_changed
    }

    /// Returns the route, if it has an instance. It may have none, because a leftover bucket section
    /// or claim keeps a replicaset in the view after its last instance has gone.
    fn usable_route(&self) -> Option<&Arc<Route<S>>> {
        self.route.as_ref().filter(|route| !route.nodes.is_empty())
    }
}

/// What the router knows about the whole cluster.
pub(super) struct ClusterState<S: Storage> {
    /// The router's own zone.
    zone: Option<String>,
    /// The bucket count for a view that gives none.
    default_bucket_count: Option<u32>,
    /// Orders the instances that are equally near. It differs in each router, which spreads the reads.
    tie_breaker: RandomState,
    /// The last view that was applied.
    pub(super) view: Option<Arc<Cluster>>,
    /// The cursor of that view, if it came from Waypost.
    pub(super) cursor: Option<Cursor>,
    /// Every replicaset that any view has had, by id. None is ever removed, so ids stay valid.
    pub(super) replicasets: Vec<ReplicasetState<S>>,
    /// The id of each entry of `replicasets`, by its name.
    ids: HashMap<Arc<str>, ReplicasetId>,
    pub(super) owners: Arc<BucketOwners>,
    /// The buckets that a view may not move until it reaches the given cursor. A bucket is pinned
    /// when a redirect moves it and the storage's view is newer than the router's. The cursor is
    /// that of the storage's view.
    pinned_until: HashMap<u32, Cursor>,
    /// The buckets whose lookup has just been requested, and must not be requested again yet.
    pub(super) recent_lookups: HashSet<u32>,
}

impl<S: Storage> ClusterState<S> {
    pub(super) fn new(zone: Option<String>, default_bucket_count: Option<u32>) -> Self {
        Self {
            zone,
            default_bucket_count,
            tie_breaker: RandomState::new(),
            view: None,
            cursor: None,
            replicasets: Vec::new(),
            ids: HashMap::new(),
            owners: Arc::new(BucketOwners::new(0)),
            pinned_until: HashMap::new(),
            recent_lookups: HashSet::new(),
        }
    }

    /// Applies a view, and returns the new routing table. Only the replicasets that differ from the
    /// last view's are touched. An error changes nothing.
    pub(super) fn apply_view(&mut self, view: Arc<Cluster>, cursor: Option<Cursor>) -> Result<RoutingTable<S>, Error> {
        let bucket_count = self.bucket_count_for(&view)?;
        let mut old_view = self.view.replace(view.clone());
        let is_same_epoch = self.cursor.map(Cursor::epoch) == cursor.map(Cursor::epoch);
        self.cursor = cursor;
        if bucket_count != self.owners.bucket_count() {
            // The old buckets mean nothing now, so every replicaset is treated as new.
            self.owners = Arc::new(BucketOwners::new(bucket_count));
            self.pinned_until.clear();
            old_view = None;
        }
        let old_view = old_view.as_deref();
        self.retire_replicasets(old_view, &view);

        let has_same_zones = old_view.is_some_and(|old_view| old_view.zones == view.zones);
        let alerts = alerts_by_replicaset(&view);
        let old_alerts = old_view.map(alerts_by_replicaset).unwrap_or_default();
        for (name, new) in &view.replicasets {
            let old = old_view.and_then(|old_view| old_view.replicasets.get(name));
            let own_alerts = alerts.get(name.as_str());
            if old == Some(new) && has_same_zones && own_alerts == old_alerts.get(name.as_str()) {
                continue;
            }
            let id = self.id_or_insert(name);
            let route = self.build_route(id, new, &view);
            let replicaset = &mut self.replicasets[id];
            replicaset.route = Some(Arc::new(route));
            // An operator who deletes the claim hands the choice of master back to the database.
            if is_same_epoch && new.term == 0 && old.is_some_and(|old| old.claim.is_some()) && new.claim.is_none() {
                replicaset.tracker.forget_terms();
            }
            replicaset
                .tracker
                .apply_view(new, own_alerts.map_or(&[][..], Vec::as_slice), cursor);
            replicaset.publish_master();
            if old.is_none_or(|old| old.buckets != new.buckets) {
                replicaset.buckets_changed_at = cursor;
                self.assign_new_buckets(id, old, new);
            }
        }
        self.pinned_until.retain(|_, until| is_before(cursor, Some(*until)));
        Ok(self.routing_table())
    }

    pub(super) fn routing_table(&self) -> RoutingTable<S> {
        let routes = self
            .replicasets
            .iter()
            .map(|replicaset| replicaset.usable_route().cloned())
            .collect();
        RoutingTable {
            routes,
            owners: self.owners.clone(),
        }
    }

    /// Returns the view's bucket count, or else the router's option, or else the count in use.
    fn bucket_count_for(&self, view: &Cluster) -> Result<u32, Error> {
        let count = view
            .bucket_count
            .or(self.default_bucket_count)
            .unwrap_or(self.owners.bucket_count());
        if count == 0 && view.replicasets.is_empty() {
            let why = format!(
                "the cluster {:?} has no topology, and so no bucket count; check its name",
                view.name
            );
            return Err(Error::Invalid(why));
        }
        if !(1..=BUCKETS).contains(&count) {
            return Err(Error::Invalid(format!(
                "the cluster {:?} needs a bucket count from 1 to {BUCKETS}, in its topology or on the router",
                view.name
            )));
        }
        Ok(count)
    }

    /// Removes the routes of the replicasets that have left the view. A replicaset that has left,
    /// or has no instance, also gets a new tracker if the topology had declared its instances.
    fn retire_replicasets(&mut self, old_view: Option<&Cluster>, view: &Cluster) {
        for replicaset in &mut self.replicasets {
            match view.replicasets.get(&*replicaset.name) {
                Some(listed) if !listed.instances.is_empty() => continue,
                Some(_) => {}
                None => replicaset.route = None,
            }
            // If the topology declared its instances, an operator has removed them, and may make
            // the replicaset again with new terms. Otherwise the instances' reports to Waypost have
            // only expired, and the replicaset keeps its term.
            let old = old_view.and_then(|old_view| old_view.replicasets.get(&*replicaset.name));
            if old.is_some_and(|old| old.instances.values().any(|instance| instance.declared)) {
                replicaset.tracker = MasterTracker::default();
            }
        }
    }

    fn id_or_insert(&mut self, name: &str) -> ReplicasetId {
        let id = *self.ids.entry(name.into()).or_insert_with_key(|name| {
            self.replicasets.push(ReplicasetState::new(name.clone()));
            self.replicasets.len() - 1
        });
        debug_assert_eq!(&*self.replicasets[id].name, name);
        id
    }

    /// Lists a replicaset's instances, nearest first. An unchanged instance keeps its node.
    fn build_route(&self, id: ReplicasetId, listed: &Replicaset, view: &Cluster) -> Route<S> {
        let mut instances: Vec<_> = listed.instances.iter().collect();
        instances.sort_by(|(a_name, a), (b_name, b)| {
            let by_distance = self.distance_to(a, view).total_cmp(&self.distance_to(b, view));
            by_distance.then_with(|| {
                self.tie_breaker
                    .hash_one(a_name)
                    .cmp(&self.tie_breaker.hash_one(b_name))
            })
        });
        let replicaset = &self.replicasets[id];
        let old_nodes = replicaset.route.as_ref().map_or(&[][..], |route| &route.nodes);
        let nodes = instances.into_iter().map(|(name, instance)| {
            let node = match old_nodes
                .iter()
                .find(|node| node.name == *name && node.address == instance.address)
            {
                Some(node) => node.clone(),
                None => Arc::new(Node::new(
                    replicaset.name.clone(),
                    name.clone(),
                    instance.address.clone(),
                )),
            };
            let is_unready = matches!(instance.state, InstanceState::Syncing | InstanceState::Down);
            node.is_unready.store(is_unready, Relaxed);
            node
        });
        Route::new(nodes.collect())
    }

    /// Returns the distance from the router's zone to the instance's. An unknown distance is the farthest.
    fn distance_to(&self, instance: &Instance, view: &Cluster) -> f64 {
        let (Some(from), Some(to)) = (&self.zone, &instance.zone) else {
            return f64::MAX;
        };
        if from == to {
            return 0.0;
        }
        view.zones
            .get(from)
            .and_then(|distances| distances.get(to)?.as_f64())
            .unwrap_or(f64::MAX)
    }

    /// Assigns to a replicaset the buckets that the view lists for it now, and did not list before.
    /// The others are left alone, so that old news in a view cannot undo a redirect or a check.
    fn assign_new_buckets(&self, id: ReplicasetId, old: Option<&Replicaset>, new: &Replicaset) {
        let old_ranges = old.and_then(|old| old.buckets.as_deref()).unwrap_or_default();
        let was_listed = |bucket: u32| {
            let index = old_ranges.partition_point(|[_, last]| *last < bucket);
            old_ranges.get(index).is_some_and(|[first, _]| *first <= bucket)
        };
        let changed_ranges = new
            .buckets
            .iter()
            .flatten()
            .filter(|range| old_ranges.binary_search(range).is_err());
        for &[first, last] in changed_ranges {
            for bucket in first..=last.min(self.owners.bucket_count()) {
                if !was_listed(bucket) && !is_before(self.cursor, self.pinned_until.get(&bucket).copied()) {
                    self.owners.set(bucket, Some(id));
                }
            }
        }
    }

    /// Applies a redirect: the replicaset `from` has refused `bucket`, and says that `destination`
    /// has it. `cursor` is the position of the view that the storage itself uses.
    ///
    /// Returns whether the bucket is now routed elsewhere. A redirect that is outdated, or names no
    /// usable destination, leaves the bucket where it is, because the move may yet be aborted.
    pub(super) fn apply_bucket_redirect(
        &mut self,
        bucket: u32,
        from: ReplicasetId,
        destination: Option<&str>,
        cursor: Option<Cursor>,
    ) -> bool {
        if self.owners.get(bucket) != Some(from) {
            return true;
        }
        let Some(&to) = destination.and_then(|name| self.ids.get(name)) else {
            return false;
        };
        let is_outdated = is_before(cursor, self.replicasets[from].buckets_changed_at);
        if is_outdated || to == from || self.replicasets[to].usable_route().is_none() {
            return false;
        }
        self.owners.set(bucket, Some(to));
        if let Some(until) = cursor
            && is_before(self.cursor, cursor)
        {
            self.pinned_until.insert(bucket, until);
        }
        true
    }
}

fn alerts_by_replicaset(view: &Cluster) -> HashMap<&str, Vec<&Alert>> {
    let mut alerts = HashMap::<_, Vec<_>>::new();
    for alert in &view.alerts {
        if let Some(replicaset) = &alert.replicaset {
            alerts.entry(replicaset.as_str()).or_default().push(alert);
        }
    }
    alerts
}
