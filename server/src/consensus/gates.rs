//! Lets patches to one section take turns on the leader.
//!
//! Guards alone would keep patches correct. But of a hundred that race, ninety-nine would fail
//! their guards and go round again, each time through the log.

use tokio::sync::{Semaphore, SemaphorePermit};
use xxhash_rust::xxh3::xxh3_64;

use crate::state::Txn;

/// Names share gates, so memory is fixed. Sharing costs a patch at most a short wait.
const GATES: usize = 1024;
/// An op that reads its section takes every place in its gate, and any other takes one.
const PLACES: u32 = 1 << 20;

pub(super) struct Gates(Box<[Semaphore]>);

impl Gates {
    pub(super) fn new() -> Self {
        Self((0..GATES).map(|_| Semaphore::new(PLACES as usize)).collect())
    }

    /// Gates are entered in ascending order, so two txns cannot wait for each other.
    pub(super) async fn enter(&self, txn: &Txn) -> Vec<SemaphorePermit<'_>> {
        let mut wanted: Vec<(usize, u32)> = txn
            .ops
            .iter()
            .map(|op| (xxh3_64(op.name.as_bytes()) as usize % GATES, if op.reads_section() { PLACES } else { 1 }))
            .collect();
        wanted.sort_unstable_by_key(|(gate, places)| (*gate, std::cmp::Reverse(*places)));
        wanted.dedup_by_key(|(gate, _)| *gate);
        let mut entered = Vec::with_capacity(wanted.len());
        for (gate, places) in wanted {
            entered.extend(self.0[gate].acquire_many(places).await);
        }
        entered
    }
}
