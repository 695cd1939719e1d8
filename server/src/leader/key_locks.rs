//! Locks sections on the leader, so that writes which read them do not race.
//!
//! A patch reads its section, and a new schema reads every section under its prefix. The leader adds a guard to such a
//! command: a condition that what it read has not changed. A command whose guard fails is prepared again, so these
//! writes would be correct without locks. The locks save work: of a hundred racing patches, ninety-nine would fail
//! their guards, and each failure costs a round through the log. Most patches hold their section only until they are
//! queued, since the next can build on them: see [`pipelines`](super::pipelines).

use std::cmp::Reverse;

use waypost_api::Standard;

use crate::{
    state::Txn,
    workers::{KeyedPermit, KeyedSemaphores, key_of},
};

/// Each lock is a semaphore with this many permits. A holder that takes them all excludes every other.
const EXCLUSIVE: u32 = 1 << 20;
const SHARED: u32 = 1;

/// What a lock is for, with the hash of its name. Locks are taken in this order, so a write that waits for a busy section
/// holds no tree.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Lock {
    Section(u64),
    /// A tree is all the names that have the same first segment.
    Tree(u64),
}

fn tree_lock(name: &str) -> Lock {
    Lock::Tree(key_of(name.split_once('/').map_or(name, |(first, _)| first)))
}

/// A lock for each section and each tree. No two names share one, so a crowd at one section holds up no other.
pub(super) struct KeyLocks {
    sections: KeyedSemaphores,
    trees: KeyedSemaphores,
}

impl KeyLocks {
    pub(super) fn new() -> Self {
        Self {
            sections: KeyedSemaphores::new(EXCLUSIVE as usize),
            trees: KeyedSemaphores::new(EXCLUSIVE as usize),
        }
    }

    /// Takes the locks that `txn` needs. They are released when the result is dropped.
    pub(super) async fn acquire(&self, txn: &Txn) -> Held {
        let needed = locks_needed(txn);
        let mut held = Vec::with_capacity(needed.len());
        for (lock, permits) in needed {
            let (semaphores, key) = match lock {
                Lock::Section(key) => (&self.sections, key),
                Lock::Tree(key) => (&self.trees, key),
            };
            held.push(semaphores.acquire(key, permits).await);
        }
        Held(held)
    }
}

/// The locks of one txn, in the order that they were taken.
pub(super) struct Held(Vec<KeyedPermit>);

impl Held {
    /// Releases the section of a txn that has one op, and keeps its tree.
    pub(super) fn release_section(&mut self) {
        self.0.remove(0);
    }
}

/// Returns each lock that `txn` needs, with the number of permits. The locks are in ascending order, so that two txns
/// cannot deadlock.
fn locks_needed(txn: &Txn) -> Vec<(Lock, u32)> {
    let mut needed = Vec::with_capacity(2 * txn.ops.len());
    for op in &txn.ops {
        needed.push((
            Lock::Section(key_of(&op.name)),
            if op.reads_section() { EXCLUSIVE } else { SHARED },
        ));
        if let Some(prefix) = op.schema_prefix() {
            needed.push((tree_lock(prefix), EXCLUSIVE));
        } else if Standard::of(&op.name).is_none() {
            // Users' schemas do not apply to standard sections, such as endpoints, so a write to one takes no tree
            // lock.
            needed.push((tree_lock(&op.name), SHARED));
        }
    }
    // Where a lock is needed twice, this keeps the larger number of permits.
    needed.sort_unstable_by_key(|(lock, permits)| (*lock, Reverse(*permits)));
    needed.dedup_by_key(|(lock, _)| *lock);
    needed
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;
    use crate::state::{TxnOp, Verb};

    #[tokio::test]
    async fn a_patch_holds_up_writes_to_its_own_section_and_to_no_other() {
        let locks = KeyLocks::new();
        let txn = |verb, name: &str| Txn {
            ops: vec![TxnOp::new(verb, name, "{}")],
            ..Txn::default()
        };
        let _patching = locks.acquire(&txn(Verb::Merge, "app/hot")).await;
        let is_free = |name: &str| {
            tokio::task::unconstrained(locks.acquire(&txn(Verb::Put, name)))
                .now_or_never()
                .is_some()
        };
        assert!(!is_free("app/hot"));
        assert!((0..10_000).all(|number| is_free(&format!("app/{number}"))));
    }
}
