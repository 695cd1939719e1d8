//! An open data directory.

use std::{
    fs::File,
    net::SocketAddr,
    ops::ControlFlow,
    path::{Path, PathBuf},
    sync::atomic::AtomicU64,
};

use anyhow::{Context, bail};
use parking_lot::RwLock;
use prost::Message;
use rocksdb::{ColumnFamily, DB, WriteBatch};

use super::{
    database::{self, FAMILY_NAMES, Family},
    directory,
    error::Result,
    keys::{Generation, KeyRange},
    records::Identity,
    scan::{Order, bounded, walk},
    watermark::Watermark,
};

// These keys are in the default column family.
pub(super) const IDENTITY: &[u8] = b"identity";
pub(super) const GENERATION: &[u8] = b"generation";
/// This is followed by a peer's `host:port`. The record is that peer's last good addresses, with spaces between them.
const PEER_ADDRESSES: &str = "addresses of ";

/// The database and the lock of one data directory. The other types of this folder read and write through it.
pub(crate) struct Store {
    pub(super) db: DB,
    /// The generation of the state that is in force. Readers hold the lock while they read, so
    /// that it is not deleted under them.
    pub(super) generation: RwLock<Generation>,
    /// The highest generation that has been handed out. It is never below `generation`.
    pub(super) last_generation: AtomicU64,
    pub(super) dir: PathBuf,
    watermark: Watermark,
    _lock: File,
}

impl Store {
    /// Opens the data directory of the member `name`. A new directory gets the Raft id `new_id`. With `rejoin`, the
    /// directory of a removed member is emptied, and counts as new.
    pub(crate) fn open(dir: &Path, name: &str, new_id: u64, rejoin: bool) -> anyhow::Result<(Self, Identity)> {
        let lock = directory::claim(dir)?;
        directory::check_diverged(dir)?;
        directory::check_removed(dir, rejoin)?;
        let cannot = || format!("cannot open the data directory {dir:?}");
        let (db, watermark) = database::open(&dir.join(directory::DATABASE)).with_context(cannot)?;
        directory::sync_path(dir).with_context(cannot)?;

        let mut store = Self {
            db,
            generation: RwLock::default(),
            last_generation: AtomicU64::new(0),
            dir: dir.into(),
            watermark,
            _lock: lock,
        };
        let identity = store.identify(name, new_id).with_context(cannot)?;
        if identity.name != name {
            bail!(
                "the data directory {dir:?} belongs to the member {:?}, not {name:?}; check --name and --data-dir",
                identity.name
            );
        }
        store.select_generation().with_context(cannot)?;
        Ok((store, identity))
    }

    fn identify(&self, name: &str, new_id: u64) -> Result<Identity> {
        if let Some(identity) = self.get(IDENTITY)? {
            return Ok(identity);
        }
        let identity = Identity {
            id: new_id,
            name: name.into(),
            bootstrap: None,
        };
        self.db.put(IDENTITY, identity.encode_to_vec())?;
        self.sync()?;
        Ok(identity)
    }

    /// Reads which generation is in force, and deletes any other that an interrupted snapshot left behind.
    fn select_generation(&mut self) -> Result<()> {
        let generation = Generation(self.get(GENERATION)?.unwrap_or(0));
        *self.generation.get_mut() = generation;
        *self.last_generation.get_mut() = generation.0;
        let mut batch = WriteBatch::default();
        self.delete_state(&mut batch, (Vec::new(), generation.start()));
        self.delete_state(&mut batch, (generation.range().1, vec![0xff]));
        Ok(self.db.write(batch)?)
    }

    /// Marks the directory as that of a removed member. From now on it opens only with `--rejoin`, which empties it.
    pub(crate) fn mark_removed(&self, why: &str) -> std::io::Result<()> {
        directory::mark_removed(&self.dir, why)
    }

    /// Marks the directory as diverged. From now on it does not open, and `--rejoin` does not empty it.
    pub(crate) fn mark_diverged(&self, why: &str) -> std::io::Result<()> {
        directory::mark_diverged(&self.dir, why)
    }

    /// Where a member that has diverged saves what it holds.
    pub(crate) fn diverged_backup_path(&self) -> PathBuf {
        self.dir.join("diverged.backup")
    }

    /// Returns the addresses that `peer` last had, or none if they are not known.
    pub(crate) fn peer_addresses(&self, peer: &str) -> Vec<SocketAddr> {
        let saved: Option<String> = self
            .get(format!("{PEER_ADDRESSES}{peer}").as_bytes())
            .unwrap_or_default();
        saved
            .unwrap_or_default()
            .split(' ')
            .filter_map(|address| address.parse().ok())
            .collect()
    }

    /// Saves the addresses of `peer`. A failure is ignored, since they are only a fallback for DNS.
    pub(crate) fn save_peer_addresses(&self, peer: &str, addresses: &[SocketAddr]) {
        let texts: Vec<String> = addresses.iter().map(SocketAddr::to_string).collect();
        let _ = self
            .db
            .put(format!("{PEER_ADDRESSES}{peer}"), texts.join(" ").encode_to_vec());
    }

    /// Makes every earlier write durable. Unlike a synchronous write, it holds up no other writer.
    pub(crate) fn sync(&self) -> Result<()> {
        let sequence = self.db.latest_sequence_number();
        self.db.flush_wal(true)?;
        self.watermark.set(sequence);
        Ok(())
    }

    pub(super) fn family(&self, family: Family) -> &ColumnFamily {
        self.db
            .cf_handle(FAMILY_NAMES[family as usize])
            .expect("every family is opened at start")
    }

    pub(super) fn get<M: Message + Default>(&self, key: &[u8]) -> Result<Option<M>> {
        Ok(self.db.get_pinned(key)?.map(|bytes| M::decode(&*bytes)).transpose()?)
    }

    pub(super) fn delete_state(&self, batch: &mut WriteBatch, (start, end): KeyRange) {
        for family in [Family::State, Family::Commits] {
            batch.delete_range_cf(self.family(family), &start, &end);
        }
    }

    pub(super) fn scan(
        &self,
        family: Family,
        range: KeyRange,
        order: Order,
        visit: impl FnMut(&[u8], &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        walk(
            self.db.raw_iterator_cf_opt(self.family(family), bounded(range)),
            order,
            visit,
        )
    }
}
