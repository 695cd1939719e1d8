//! What routing reads: bucket to replicaset to instance, with no lock and no allocation.

use std::sync::{
    Arc, OnceLock,
    atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
};

use waypost_api::Address;

use super::{Mode, Storage};
use crate::{Error, Pool};

/// One instance. It outlives views for as long as its name and address stay, and so do its
/// connections.
pub(super) struct Node<S: Storage> {
    pub(super) replicaset: Arc<str>,
    pub(super) name: String,
    pub(super) address: Address,
    /// Made at first use.
    pub(super) calls: OnceLock<Result<Pool<S>, Error>>,
    /// For the router's own questions. Behind a slow call they would make the instance look down.
    pub(super) checks: OnceLock<Result<Pool<S>, Error>>,
    /// It failed when it was last used or asked.
    pub(super) is_down: AtomicBool,
}

pub(super) struct Route<S: Storage> {
    /// Nearest first.
    pub(super) nodes: Vec<Arc<Node<S>>>,
    /// The master's place in `nodes`, or out of range.
    master: AtomicUsize,
    turn: AtomicUsize,
}

impl<S: Storage> Route<S> {
    pub(super) fn new(nodes: Vec<Arc<Node<S>>>) -> Self {
        Self { nodes, master: AtomicUsize::new(usize::MAX), turn: AtomicUsize::new(0) }
    }

    /// Returns whether that is a change.
    pub(super) fn set_master(&self, name: Option<&str>) -> bool {
        let place = self.nodes.iter().position(|node| Some(&*node.name) == name).unwrap_or(usize::MAX);
        self.master.swap(place, Relaxed) != place
    }

    pub(super) fn pick(&self, mode: Mode) -> Option<&Arc<Node<S>>> {
        let master = self.master.load(Relaxed);
        let takes_master = matches!(mode, Mode::Read | Mode::BalancedRead);
        let up = || {
            self.nodes
                .iter()
                .enumerate()
                .filter(|(at, node)| !node.is_down.load(Relaxed) && (takes_master || *at != master))
                .map(|(_, node)| node)
        };
        let reader = match mode {
            Mode::Write => None,
            Mode::Read | Mode::NearestReplica => up().next(),
            Mode::BalancedRead | Mode::BalancedReplica => {
                up().nth(self.turn.fetch_add(1, Relaxed) % up().count().max(1))
            }
        };
        reader.or_else(|| self.nodes.get(master))
    }
}

/// The slot of each bucket's replicaset, plus one. Zero is unknown.
pub(super) struct Owners(Box<[AtomicU32]>);

impl Owners {
    pub(super) fn new(bucket_count: u32) -> Self {
        Self((0..bucket_count).map(|_| AtomicU32::new(0)).collect())
    }

    pub(super) fn count(&self) -> u32 {
        self.0.len() as u32
    }

    pub(super) fn get(&self, bucket: u32) -> Option<usize> {
        (self.0.get((bucket as usize).wrapping_sub(1))?.load(Relaxed) as usize).checked_sub(1)
    }

    /// A bucket that is out of range is ignored.
    pub(super) fn set(&self, bucket: u32, slot: Option<usize>) {
        if let Some(owner) = self.0.get((bucket as usize).wrapping_sub(1)) {
            owner.store(slot.map_or(0, |slot| slot as u32 + 1), Relaxed);
        }
    }
}

/// Replaced whole when the instances change. Masters and buckets change within it.
pub(super) struct Table<S: Storage> {
    /// By slot. A replicaset's slot is its own for ever, so its buckets go with it when it leaves.
    pub(super) routes: Vec<Option<Arc<Route<S>>>>,
    pub(super) owners: Arc<Owners>,
}

impl<S: Storage> Table<S> {
    pub(super) fn route(&self, bucket: u32) -> Option<(usize, &Route<S>)> {
        let slot = self.owners.get(bucket)?;
        Some((slot, self.routes.get(slot)?.as_deref()?))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (usize, &Arc<Route<S>>)> {
        self.routes.iter().enumerate().filter_map(|(slot, route)| Some((slot, route.as_ref()?)))
    }

    pub(super) fn unknown_buckets(&self) -> u32 {
        (1..=self.owners.count()).filter(|bucket| self.route(*bucket).is_none()).count() as u32
    }
}
