//! Large commits that have come back from disk, so that a crowd of slow readers reads and holds each once.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use waypost_api::{Cursor, Prefixes};

use super::Entry;
use crate::limits::{BATCH_BYTES, REREAD_BYTES};

/// In the order of reading. Each is larger than a batch, so there are few.
#[derive(Default)]
pub(super) struct Reread(Mutex<VecDeque<Arc<Entry>>>);

fn find(kept: &VecDeque<Arc<Entry>>, cursor: Cursor) -> Option<Arc<Entry>> {
    kept.iter().find(|entry| entry.cursor() == cursor).cloned()
}

impl Reread {
    pub(super) fn get(&self, cursor: Cursor) -> Option<Arc<Entry>> {
        find(&self.0.lock(), cursor)
    }

    /// The entry that other readers got for the same commit, or else this one. What a reader of
    /// `prefixes` only passes over is not kept.
    pub(super) fn share(&self, entry: Entry, prefixes: &Prefixes) -> Arc<Entry> {
        if entry.bytes < BATCH_BYTES || !entry.concerns(prefixes) {
            return Arc::new(entry);
        }
        let mut kept = self.0.lock();
        if let Some(same) = find(&kept, entry.cursor()) {
            return same;
        }
        let entry = Arc::new(entry);
        kept.push_back(entry.clone());
        while kept.len() > 1 && kept.iter().map(|entry| entry.footprint()).sum::<usize>() > REREAD_BYTES {
            kept.pop_front();
        }
        entry
    }
}
