//! The routing table, which takes a bucket to an instance with no lock and no allocation.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use waypost_api::Address;

use super::{
    Storage,
    owners::{BucketOwners, ReplicasetId},
};
use crate::{
    Error, Pool,
    servers::{Health, Request},
};

/// Says which instance of a replicaset a call goes to. Reads skip instances that are down or
/// silent, and fall back to the master.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// The master.
    Write,
    /// The nearest instance by zone, which may be the master.
    Read,
    /// Each instance in turn, the master included.
    BalancedRead,
    /// The nearest replica by zone.
    NearestReplica,
    /// Each replica in turn.
    BalancedReplica,
}

/// What calls read to find their instance.
///
/// Each new view replaces the table. Between views, the masters and the owners of buckets change in
/// place, through atomics.
pub(super) struct RoutingTable<S: Storage> {
    /// The route of each replicaset, by id. It is `None` if the replicaset has left the view or has
    /// no instance, and its buckets then count as unknown.
    pub(super) routes: Vec<Option<Arc<Route<S>>>>,
    pub(super) owners: Arc<BucketOwners>,
}

impl<S: Storage> RoutingTable<S> {
    /// Returns the replicaset that holds `bucket`, if that is known.
    pub(super) fn route(&self, bucket: u32) -> Option<(ReplicasetId, &Route<S>)> {
        let id = self.owners.get(bucket)?;
        Some((id, self.routes.get(id)?.as_deref()?))
    }

    /// Returns every replicaset that has a route.
    pub(super) fn all(&self) -> impl Iterator<Item = (ReplicasetId, &Arc<Route<S>>)> {
        self.routes
            .iter()
            .enumerate()
            .filter_map(|(id, route)| Some((id, route.as_ref()?)))
    }

    pub(super) fn unknown_buckets(&self) -> u32 {
        (1..=self.owners.bucket_count())
            .filter(|bucket| self.route(*bucket).is_none())
            .count() as u32
    }
}

/// The value of [`Route::master_index`] while there is no master.
const NO_MASTER: usize = usize::MAX;

/// The instances of one replicaset, and which of them is master.
pub(super) struct Route<S: Storage> {
    /// The instances, nearest first.
    pub(super) nodes: Vec<Arc<Node<S>>>,
    /// The master's index in `nodes`, or [`NO_MASTER`].
    master_index: AtomicUsize,
    /// Counts the balanced reads, so that they go round the instances.
    round_robin: AtomicUsize,
}

impl<S: Storage> Route<S> {
    pub(super) fn new(nodes: Vec<Arc<Node<S>>>) -> Self {
        Self {
            nodes,
            master_index: AtomicUsize::new(NO_MASTER),
            round_robin: AtomicUsize::new(0),
        }
    }

    pub(super) fn master(&self) -> Option<&Arc<Node<S>>> {
        self.nodes.get(self.master_index.load(Relaxed))
    }

    /// Sets the master by its name, and returns whether that is a change.
    pub(super) fn set_master(&self, name: Option<&str>) -> bool {
        let index = self
            .nodes
            .iter()
            .position(|node| Some(&*node.name) == name)
            .unwrap_or(NO_MASTER);
        self.master_index.swap(index, Relaxed) != index
    }

    /// Picks the instance for a call.
    pub(super) fn pick(&self, mode: Mode) -> Option<&Arc<Node<S>>> {
        self.pick_among(mode, |_| true)
    }

    /// Picks the instance for a call, among those that `is_free` accepts. A read that finds no healthy
    /// instance falls back to the master. If that is no better, it takes a suspected one.
    pub(super) fn pick_among(&self, mode: Mode, is_free: impl Fn(&Node<S>) -> bool) -> Option<&Arc<Node<S>>> {
        let may_serve = |master: &Node<S>| mode == Mode::Write || !master.is_unready.load(Relaxed);
        let master = self.master().filter(|master| is_free(master) && may_serve(master));
        let readers = || self.readers(mode).filter(|node| is_free(node));
        let answering = || readers().filter(|node| !node.health.is_suspected());
        let reader = match mode {
            Mode::Write => return master,
            Mode::Read | Mode::NearestReplica => answering().next(),
            Mode::BalancedRead | Mode::BalancedReplica => {
                let turn = self.round_robin.fetch_add(1, Relaxed);
                answering().nth(turn % answering().count().max(1))
            }
        };
        reader
            .or(master.filter(|master| !master.is_down.load(Relaxed) && !master.health.is_suspected()))
            .or_else(|| readers().next())
            .or(master)
    }

    /// Starts a read as the trial of a suspected instance, if one is due that the mode would use.
    pub(super) fn begin_trial(&self, mode: Mode) -> Option<(&Arc<Node<S>>, Request)> {
        let is_balanced = matches!(mode, Mode::BalancedRead | Mode::BalancedReplica);
        self.readers(mode)
            .take_while(|node| is_balanced || node.health.is_suspected())
            .find_map(|node| Some((node, node.health.begin_trial(true)?)))
    }

    /// Returns the instances that are up and that a read in this mode may use, nearest first.
    fn readers(&self, mode: Mode) -> impl Iterator<Item = &Arc<Node<S>>> {
        let master = self.master_index.load(Relaxed);
        let includes_master = matches!(mode, Mode::Read | Mode::BalancedRead);
        self.nodes
            .iter()
            .enumerate()
            .filter(move |(index, _)| includes_master || *index != master)
            .map(|(_, node)| node)
            .filter(|node| {
                !node.is_down.load(Relaxed) && !node.is_deposed.load(Relaxed) && !node.is_unready.load(Relaxed)
            })
    }
}

/// One instance, with its connections and its health. A new view keeps the node, and so its
/// connections, if the instance's name and address are unchanged.
pub(super) struct Node<S: Storage> {
    pub(super) replicaset: Arc<str>,
    pub(super) name: String,
    pub(super) address: Address,
    /// The connections for the user's calls. The pool is made at its first use.
    pub(super) call_pool: OnceLock<Result<Pool<S>, Error>>,
    /// The connection for the router's checks. They have their own, because a check that waited
    /// behind a slow call would make the instance look down.
    pub(super) check_pool: OnceLock<Result<Pool<S>, Error>>,
    /// Whether a call or a role check has failed since the instance last answered a role check.
    pub(super) is_down: AtomicBool,
    /// Whether the instance answers reads. A role check cannot tell that: it comes only now and then,
    /// and an instance whose disk has stalled may still answer it.
    pub(super) health: Arc<Health>,
    /// Whether the instance is the master of an earlier term. If so it gets no calls, and its writes
    /// in flight are cancelled.
    pub(super) is_deposed: AtomicBool,
    /// Whether the view says that the instance is syncing or down. It then gets no reads, because it
    /// may answer them from data that it does not have yet.
    pub(super) is_unready: AtomicBool,
}

impl<S: Storage> Node<S> {
    pub(super) fn new(replicaset: Arc<str>, name: String, address: Address) -> Self {
        Self {
            replicaset,
            name,
            address,
            call_pool: OnceLock::new(),
            check_pool: OnceLock::new(),
            is_down: AtomicBool::new(false),
            health: Arc::default(),
            is_deposed: AtomicBool::new(false),
            is_unready: AtomicBool::new(false),
        }
    }
}
