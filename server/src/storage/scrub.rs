//! Rewrites the database's files after a purge. Until then RocksDB only hides what was deleted.

use std::sync::Arc;

use prost::Message;
use rocksdb::{BottommostLevelCompaction, CompactOptions, properties::NUM_SNAPSHOTS};

use super::{database::Family, error::Result, store::Store};

/// The key of the number of purges whose values have left this member's files. It is in the default column family.
const SCRUBBED: &[u8] = b"scrubbed";

#[derive(Clone)]
pub(crate) struct Scrubber(pub(crate) Arc<Store>);

impl Scrubber {
    /// Returns how many purges the files reflect.
    pub(crate) fn purges_scrubbed(&self) -> Result<u64> {
        Ok(self.0.get(SCRUBBED)?.unwrap_or(0))
    }

    /// Whether a backup or a snapshot is being read. A compaction would keep what those can see.
    pub(crate) fn has_readers(&self) -> Result<bool> {
        Ok(self.0.db.property_int_value(NUM_SNAPSHOTS)? > Some(0))
    }

    /// Compacts every family, and then records that the files reflect `purges` purges.
    pub(crate) fn scrub(&self, purges: u64) -> Result<()> {
        let Self(store) = self;
        let mut options = CompactOptions::default();
        options.set_bottommost_level_compaction(BottommostLevelCompaction::ForceOptimized);
        options.set_exclusive_manual_compaction(false);
        // A write-ahead log is deleted once every family has been flushed. A compaction flushes its own first.
        store.db.flush()?;
        for family in [Family::RaftLog, Family::State, Family::Commits] {
            store
                .db
                .compact_range_cf_opt(store.family(family), None::<&[u8]>, None::<&[u8]>, &options);
        }
        Ok(store.db.put(SCRUBBED, purges.encode_to_vec())?)
    }
}
