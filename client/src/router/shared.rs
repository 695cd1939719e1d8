//! The state that a router's calls and its background tasks share.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc, watch},
    time::Instant,
};
use waypost_api::{Address, Cluster, ClusterQuery, Cursor};

use super::{
    Storage,
    master::MasterTracker,
    owners::ReplicasetId,
    state::ClusterState,
    table::{Node, RoutingTable},
};
use crate::{Backoff, Error, Live, Pool, servers::Latency};

/// The least time between two searches for one master, or two lookups of one bucket, however many
/// calls are waiting for the result.
pub(super) const MIN_SEARCH_INTERVAL: Duration = Duration::from_millis(50);
/// The delays between attempts to connect. They are short enough that an instance which comes back
/// is noticed within a second.
const RECONNECT_BACKOFF: Backoff = Backoff::new(Duration::from_millis(25), Duration::from_millis(500));

#[derive(Clone, Copy, Debug)]
pub(super) struct Options {
    pub(super) connections: usize,
    pub(super) check_interval: Duration,
    pub(super) check_timeout: Duration,
}

/// A check that a call or the periodic timer has requested. It runs in the background, so it
/// finishes even if the call is dropped.
pub(super) enum Job {
    /// Ask every instance of this replicaset for its role.
    SearchMaster(ReplicasetId),
    /// Ask every replicaset whether it holds this bucket.
    LookUpBucket(u32),
}

/// A router's state. Its methods apply changes and wake the calls that wait for them, request
/// background work, and hand out connection pools.
pub(super) struct Shared<S: Storage> {
    pub(super) storage: Arc<S>,
    pub(super) options: Options,
    /// Waypost's view of the cluster, if the router follows Waypost.
    pub(super) live_view: Option<Live<ClusterQuery>>,
    pub(super) state: Mutex<ClusterState<S>>,
    /// The table that was last built from `state`. It is replaced only under that lock.
    pub(super) table: ArcSwap<RoutingTable<S>>,
    /// A copy of the table's bucket count, so that hashing a key need not load the table.
    bucket_count: AtomicU32,
    /// How long reads take.
    pub(super) read_latency: Latency,
    /// Signals every change that could let a waiting call go on.
    pub(super) changed: watch::Sender<()>,
    /// The queue of jobs. [`MIN_SEARCH_INTERVAL`] limits the rate of each job, which bounds the queue.
    jobs: mpsc::UnboundedSender<Job>,
    /// Wakes bucket discovery before its next pass is due.
    pub(super) discovery_wanted: Notify,
}

impl<S: Storage> Shared<S> {
    pub(super) fn new(
        storage: S,
        options: Options,
        live_view: Option<Live<ClusterQuery>>,
        state: ClusterState<S>,
        jobs: mpsc::UnboundedSender<Job>,
    ) -> Self {
        Self {
            storage: Arc::new(storage),
            options,
            live_view,
            table: ArcSwap::from_pointee(state.routing_table()),
            state: Mutex::new(state),
            bucket_count: AtomicU32::new(0),
            read_latency: Latency::default(),
            changed: watch::Sender::new(()),
            jobs,
            discovery_wanted: Notify::new(),
        }
    }

    pub(super) fn bucket_count(&self) -> u32 {
        self.bucket_count.load(Relaxed)
    }

    /// Fails if the cluster has no bucket of this number.
    pub(super) fn validate_bucket(&self, bucket: u32) -> Result<(), Error> {
        let count = self.bucket_count();
        if (1..=count).contains(&bucket) {
            Ok(())
        } else {
            Err(Error::Invalid(format!(
                "there is no bucket {bucket}: they go from 1 to {count}"
            )))
        }
    }

    /// Applies a view that came from the user or from seeds, and so has no cursor.
    pub(super) fn apply_view(&self, view: Cluster) -> Result<(), Error> {
        self.apply_and_publish(&mut self.state.lock(), Arc::new(view), None)
    }

    /// Applies Waypost's current view, unless that has been applied already.
    pub(super) fn apply_live_view(&self) -> Result<(), Error> {
        let Some(live) = &self.live_view else { return Ok(()) };
        // The view is read under the lock, so that two callers cannot apply theirs in the wrong order.
        let mut state = self.state.lock();
        let sections = live.mirror().sections();
        let cursor = sections.cursor();
        let view = live.view_of(sections);
        if state.view.as_ref().is_some_and(|applied| Arc::ptr_eq(applied, &view)) {
            return Ok(());
        }
        self.apply_and_publish(&mut state, view, Some(cursor))
    }

    fn apply_and_publish(
        &self,
        state: &mut ClusterState<S>,
        view: Arc<Cluster>,
        cursor: Option<Cursor>,
    ) -> Result<(), Error> {
        let table = Arc::new(state.apply_view(view, cursor)?);
        let old_table = self.table.swap(table.clone());
        let has_lost_a_replicaset = old_table.all().any(|(id, _)| table.routes[id].is_none());
        if has_lost_a_replicaset {
            self.request_discovery();
        }
        self.bucket_count.store(state.owners.bucket_count(), Relaxed);
        self.wake_calls();
        Ok(())
    }

    /// Runs `change` on a replicaset's tracker, and publishes the master that results.
    pub(super) fn update_tracker<T>(&self, id: ReplicasetId, change: impl FnOnce(&mut MasterTracker) -> T) -> T {
        let replicaset = &mut self.state.lock().replicasets[id];
        let result = change(&mut replicaset.tracker);
        if replicaset.publish_master() {
            self.wake_calls();
        }
        result
    }

    pub(super) fn set_down(&self, node: &Node<S>, is_down: bool) {
        if node.is_down.swap(is_down, Relaxed) != is_down {
            self.wake_calls();
        }
    }

    /// Makes every waiting call look at the table again.
    pub(super) fn wake_calls(&self) {
        self.changed.send_replace(());
    }

    /// Waits until `condition` holds. It is tested now, and again whenever calls are woken.
    pub(super) async fn wait_until(&self, condition: impl Fn() -> bool) {
        let _ = self.changed.subscribe().wait_for(|()| condition()).await;
    }

    /// Requests a search for a replicaset's master, unless one has just been requested.
    pub(super) fn request_master_search(&self, id: ReplicasetId) {
        let last_search = &mut self.state.lock().replicasets[id].last_search;
        if last_search.is_none_or(|at| at.elapsed() >= MIN_SEARCH_INTERVAL) {
            *last_search = Some(Instant::now());
            let _ = self.jobs.send(Job::SearchMaster(id));
        }
    }

    /// Requests a lookup of one bucket's owner, unless one has just been requested.
    pub(super) fn request_bucket_lookup(&self, bucket: u32) {
        if self.state.lock().recent_lookups.insert(bucket) {
            let _ = self.jobs.send(Job::LookUpBucket(bucket));
        }
    }

    /// Requests an early pass of bucket discovery, because some buckets may have moved.
    pub(super) fn request_discovery(&self) {
        self.discovery_wanted.notify_one();
    }

    /// Makes a pool of connections to one instance.
    pub(super) fn new_pool(&self, address: &Address, connections: usize) -> Result<Pool<S>, Error> {
        Pool::with_shared_connector(self.storage.clone())
            .servers([address.clone()])
            .connections(connections)
            .backoff(RECONNECT_BACKOFF)
            .discover(false)
            .build()
    }

    pub(super) fn call_pool<'a>(&self, node: &'a Node<S>) -> Result<&'a Pool<S>, Error> {
        let pool = node
            .call_pool
            .get_or_init(|| self.new_pool(&node.address, self.options.connections));
        pool.as_ref().map_err(Error::clone)
    }

    pub(super) fn check_pool<'a>(&self, node: &'a Node<S>) -> Option<&'a Pool<S>> {
        node.check_pool
            .get_or_init(|| self.new_pool(&node.address, 1))
            .as_ref()
            .ok()
    }
}
