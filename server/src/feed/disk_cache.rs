//! Caches large commits that were read from disk, so that a crowd of slow readers reads and holds each only once.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use waypost_api::{Cursor, Prefixes};

use super::Entry;
use crate::limits::{DISK_CACHE_BYTES, MAX_BATCH_BYTES};

/// The entries, in the order that they were read. Each is larger than a batch, so the list is short.
#[derive(Default)]
pub(super) struct DiskCache(Mutex<VecDeque<Arc<Entry>>>);

fn find(kept: &VecDeque<Arc<Entry>>, cursor: Cursor) -> Option<Arc<Entry>> {
    kept.iter().find(|entry| entry.cursor() == cursor).cloned()
}

impl DiskCache {
    pub(super) fn get(&self, cursor: Cursor) -> Option<Arc<Entry>> {
        find(&self.0.lock(), cursor)
    }

    pub(super) fn clear(&self) {
        self.0.lock().clear();
    }

    /// Returns the cached entry for the same commit, or else caches and returns `entry`. An entry that is small, or that
    /// does not concern `prefixes`, is not cached.
    pub(super) fn share(&self, entry: Entry, prefixes: &Prefixes) -> Arc<Entry> {
        if entry.bytes < MAX_BATCH_BYTES || !entry.concerns(prefixes) {
            return Arc::new(entry);
        }
        let mut kept = self.0.lock();
        if let Some(same) = find(&kept, entry.cursor()) {
            return same;
        }
        let entry = Arc::new(entry);
        kept.push_back(entry.clone());
        while kept.len() > 1 && kept.iter().map(|entry| entry.footprint()).sum::<usize>() > DISK_CACHE_BYTES {
            kept.pop_front();
        }
        entry
    }
}
