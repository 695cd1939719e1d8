//! Large commits that have come back from disk, so that a crowd of slow readers reads and holds each once.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use waypost_api::Cursor;

use super::Entry;
use crate::limits::{BATCH_BYTES, REREAD_BYTES};

/// In the order of reading. Each is larger than a batch, so there are few.
#[derive(Default)]
pub(super) struct Reread(Mutex<VecDeque<Arc<Entry>>>);

impl Reread {
    pub(super) fn get(&self, cursor: Cursor) -> Option<Arc<Entry>> {
        self.0.lock().iter().find(|entry| entry.cursor() == cursor).cloned()
    }

    /// The entry that other readers got for the same commit, or else this one.
    pub(super) fn share(&self, entry: Entry) -> Arc<Entry> {
        if entry.bytes < BATCH_BYTES {
            return Arc::new(entry);
        }
        let mut kept = self.0.lock();
        if let Some(same) = kept.iter().find(|other| other.cursor() == entry.cursor()) {
            return same.clone();
        }
        let entry = Arc::new(entry);
        kept.push_back(entry.clone());
        while kept.len() > 1 && kept.iter().map(|entry| entry.footprint()).sum::<usize>() > REREAD_BYTES {
            kept.pop_front();
        }
        entry
    }
}
