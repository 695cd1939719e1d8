//! Copies a whole state from one member to another, a piece at a time.
//!
//! History, idempotency keys and the commit log go too, so the receiver can take any request that
//! the sender could.

use std::sync::{
    Arc,
    atomic::Ordering,
    mpsc::{Receiver, SyncSender, sync_channel},
};

use prost::Message;
use rocksdb::WriteBatch;
use waypost_api::{Cursor, Epoch};

use super::{
    Family, GO_ON, OrStop, Order, Result, Store, bounded, go_on_if,
    keys::{GENERATION_BYTES, Generation, Table, name_after},
    records::{Applied, Head, Row, VersionRecord},
    walk,
};
use crate::{
    limits::ENTRY_BYTES,
    state::{Item, Saved, Token},
};

/// The state as it was at one instant. Each piece is read from disk when it is asked for.
pub(crate) struct Export {
    pub(crate) applied: Applied,
    pub(crate) cursor: Cursor,
    pieces: Receiver<Vec<Row>>,
}

impl Export {
    /// `None` if nothing has been applied yet.
    pub(crate) fn new(store: Arc<Store>) -> Option<Self> {
        Self::of(store, &[Family::State, Family::Commits])
    }

    /// Enough for a backup, whose items [`Row::into_item`] picks out.
    pub(crate) fn without_commits(store: Arc<Store>) -> Option<Self> {
        Self::of(store, &[Family::State])
    }

    fn of(store: Arc<Store>, families: &'static [Family]) -> Option<Self> {
        let (head_sender, head) = sync_channel(1);
        let (piece_sender, pieces) = sync_channel(0);
        // RocksDB's snapshot borrows the database, so it needs a stack to live on.
        std::thread::spawn(move || export(&store, families, &head_sender, &piece_sender).or_stop());
        let Head { applied, epoch, commit, .. } = head.recv().ok()?;
        Some(Self { applied, cursor: Cursor::new(Epoch::from_bits(epoch), commit), pieces })
    }
}

impl Iterator for Export {
    type Item = Vec<Row>;

    fn next(&mut self) -> Option<Vec<Row>> {
        self.pieces.recv().ok()
    }
}

fn export(store: &Store, families: &[Family], heads: &SyncSender<Head>, pieces: &SyncSender<Vec<Row>>) -> Result<()> {
    let (generation, snapshot) = {
        let generation = store.generation.read();
        (*generation, store.db.snapshot())
    };
    let Some(head) = snapshot.get_cf(store.family(Family::State), generation.key(Table::Head, &[]))? else {
        return Ok(());
    };
    let _ = heads.send(Head::decode(&*head)?);

    for &family in families {
        let (mut piece, mut bytes) = (Vec::new(), 0);
        let rows = snapshot.raw_iterator_cf_opt(store.family(family), bounded(generation.range()));
        walk(rows, Order::Ascending, |key, value| {
            piece.push(Row { key: key[GENERATION_BYTES..].into(), value: value.into() });
            bytes += key.len() + value.len();
            if bytes < ENTRY_BYTES {
                return GO_ON;
            }
            bytes = 0;
            go_on_if(pieces.send(std::mem::take(&mut piece)).is_ok())
        })?;
        if pieces.send(piece).is_err() {
            break;
        }
    }
    Ok(())
}

impl Row {
    /// What a backup keeps of it, if anything.
    pub(crate) fn into_item(self) -> Result<Option<Item>> {
        let (is_in, record) = (|table: Table| self.key.first() == Some(&(table as u8)), &self.value[..]);
        let saved = match () {
            () if is_in(Table::Sections) => VersionRecord::decode(record)?.into_saved().map(Saved::Section),
            () if is_in(Table::History) => VersionRecord::decode(record)?.into_saved().map(Saved::Past),
            () if is_in(Table::Fences) => Some(Saved::Fence(u64::decode(record)?)),
            () if is_in(Table::Tokens) => Some(Saved::Token(Token::decode(record)?)),
            () => None,
        };
        saved.map(|saved| Ok(Item { name: name_after(1, &self.key)?.to_string(), saved: Some(saved) })).transpose()
    }
}

/// A state that is arriving. It is deleted if it is dropped without being installed.
pub(crate) struct Staging {
    store: Arc<Store>,
    generation: Generation,
    kept: bool,
}

impl Staging {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let generation = Generation(store.last_generation.fetch_add(1, Ordering::Relaxed) + 1);
        Self { store, generation, kept: false }
    }

    pub(crate) fn add(&self, rows: &[Row]) -> Result<()> {
        let mut batch = WriteBatch::default();
        for Row { key, value } in rows {
            let family = if key.first() == Some(&(Table::Commits as u8)) { Family::Commits } else { Family::State };
            batch.put_cf(self.store.family(family), [&self.generation.start(), &key[..]].concat(), value);
        }
        Ok(self.store.db.write(batch)?)
    }

    pub(super) fn keep(mut self) -> Generation {
        self.kept = true;
        self.generation
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if !self.kept {
            let mut batch = WriteBatch::default();
            self.store.delete_state(&mut batch, self.generation.range());
            self.store.db.write(batch).map_err(Into::into).or_stop();
        }
    }
}
