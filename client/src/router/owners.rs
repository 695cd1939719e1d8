//! The map from each bucket to the replicaset that holds it, which is read without a lock.

use std::sync::atomic::{
    AtomicU32, AtomicU64,
    Ordering::{Acquire, Relaxed, Release},
};

use parking_lot::Mutex;

/// The router's number for a replicaset, which indexes its lists. A name keeps its id for as long
/// as the router runs, even while the view does not have that replicaset.
pub(super) type ReplicasetId = usize;

const BUCKETS_PER_BLOCK: usize = 32;
/// The entry for a bucket whose owner is not known. A known owner's entry is its id plus one.
const UNKNOWN: u32 = 0;
/// The entry for a block whose buckets do not all have the same owner.
const MIXED: u32 = u32::MAX;

/// The owner of each bucket.
pub(super) struct BucketOwners {
    /// The entry of each bucket, with bucket 1 at index 0.
    buckets: Box<[AtomicU32]>,
    /// For each block of buckets, the entry that they all have, or [`MIXED`]. Buckets mostly lie in
    /// ranges, so most lookups end here. With a million buckets, this list fits in a core's cache
    /// and `buckets` does not.
    blocks: Box<[AtomicU32]>,
    /// For each bucket, the stamp of the news that last set it. Writers hold this lock to keep
    /// `blocks` in step with `buckets`. Readers do not take it.
    stamps: Mutex<Vec<u64>>,
    last_stamp: AtomicU64,
}

/// Orders the news about buckets. A check takes its stamp before it asks, because its answer may
/// be that old.
#[derive(Clone, Copy)]
pub(super) struct Stamp(u64);

impl BucketOwners {
    pub(super) fn new(bucket_count: u32) -> Self {
        let unknown = |count: usize| (0..count).map(|_| AtomicU32::new(UNKNOWN)).collect();
        let count = bucket_count as usize;
        Self {
            buckets: unknown(count),
            blocks: unknown(count.div_ceil(BUCKETS_PER_BLOCK)),
            stamps: Mutex::new(vec![0; count]),
            last_stamp: AtomicU64::new(0),
        }
    }

    pub(super) fn bucket_count(&self) -> u32 {
        self.buckets.len() as u32
    }

    fn index(&self, bucket: u32) -> Option<usize> {
        (bucket as usize)
            .checked_sub(1)
            .filter(|index| *index < self.buckets.len())
    }

    /// Returns the bucket's owner, if that is known. A bucket that is out of range has none.
    pub(super) fn get(&self, bucket: u32) -> Option<ReplicasetId> {
        let index = self.index(bucket)?;
        let entry = match self.blocks[index / BUCKETS_PER_BLOCK].load(Acquire) {
            MIXED => self.buckets[index].load(Relaxed),
            common => common,
        };
        (entry as usize).checked_sub(1)
    }

    /// Returns a stamp that is later than all before it.
    pub(super) fn stamp(&self) -> Stamp {
        Stamp(self.last_stamp.fetch_add(1, Relaxed) + 1)
    }

    /// Sets the bucket's owner. A bucket that is out of range is ignored.
    pub(super) fn set(&self, bucket: u32, owner: Option<ReplicasetId>) {
        self.set_as_of(bucket, owner, self.stamp());
    }

    /// Like [`BucketOwners::set`], but does nothing if news later than `stamp` has set the bucket.
    pub(super) fn set_as_of(&self, bucket: u32, owner: Option<ReplicasetId>, stamp: Stamp) {
        let Some(index) = self.index(bucket) else { return };
        let entry = owner.map_or(UNKNOWN, |id| id as u32 + 1);
        debug_assert_ne!(entry, MIXED);
        let mut stamps = self.stamps.lock();
        if stamps[index] > stamp.0 {
            return;
        }
        stamps[index] = stamp.0;
        if self.buckets[index].swap(entry, Relaxed) != entry {
            let block = index / BUCKETS_PER_BLOCK;
            let neighbours = self.buckets[block * BUCKETS_PER_BLOCK..].iter().take(BUCKETS_PER_BLOCK);
            let is_uniform = neighbours.rev().all(|other| other.load(Relaxed) == entry);
            self.blocks[block].store(if is_uniform { entry } else { MIXED }, Release);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owners_agree_with_a_plain_list() {
        let owners = BucketOwners::new(100);
        let mut plain = [None; 140];
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let first = rng.usize(..=100);
            let owner = rng.usize(..3).checked_sub(1);
            for (bucket, expected) in plain.iter_mut().enumerate().skip(first).take(rng.usize(..40)) {
                owners.set(bucket as u32, owner);
                if (1..=100).contains(&bucket) {
                    *expected = owner;
                }
            }
            assert_eq!(std::array::from_fn(|bucket| owners.get(bucket as u32)), plain);
        }
    }
}
