//! Lets patches to one section take turns on the leader, and a schema with the writes that it judges.
//!
//! Guards alone would keep patches correct. But of a hundred that race, ninety-nine would fail
//! their guards and go round again, each time through the log.

use tokio::sync::{Semaphore, SemaphorePermit};
use waypost_api::Standard;
use xxhash_rust::xxh3::xxh3_64;

use crate::state::Txn;

/// Names share gates, so memory is fixed. Sharing costs a patch at most a short wait.
const GATES: usize = 1024;
/// An op that reads its section takes every place in its gate, and any other takes one.
const PLACES: u32 = 1 << 20;

fn gate(name: &str) -> usize {
    xxh3_64(name.as_bytes()) as usize % GATES
}

/// The gate of all names with the same first segment. Standard sections never wait at one.
fn tree_gate(name: &str) -> usize {
    GATES + gate(name.split_once('/').map_or(name, |(first, _)| first))
}

pub(super) struct Gates(Box<[Semaphore]>);

impl Gates {
    pub(super) fn new() -> Self {
        Self((0..2 * GATES).map(|_| Semaphore::new(PLACES as usize)).collect())
    }

    /// Gates are entered in ascending order, so two txns cannot wait for each other.
    pub(super) async fn enter(&self, txn: &Txn) -> Vec<SemaphorePermit<'_>> {
        let mut wanted = Vec::with_capacity(2 * txn.ops.len());
        for op in &txn.ops {
            wanted.push((gate(&op.name), if op.reads_section() { PLACES } else { 1 }));
            match op.schema_prefix() {
                Some(prefix) => wanted.push((tree_gate(prefix), PLACES)),
                None if Standard::of(&op.name).is_none() => wanted.push((tree_gate(&op.name), 1)),
                None => {}
            }
        }
        wanted.sort_unstable_by_key(|(gate, places)| (*gate, std::cmp::Reverse(*places)));
        wanted.dedup_by_key(|(gate, _)| *gate);
        let mut entered = Vec::with_capacity(wanted.len());
        for (gate, places) in wanted {
            entered.extend(self.0[gate].acquire_many(places).await);
        }
        entered
    }
}
