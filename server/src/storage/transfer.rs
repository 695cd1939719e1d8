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
use waypost_api::{Cursor, Epoch, Name};

use super::{
    database::Family,
    directory::format_at,
    error::{OrStop, Result},
    keys::{COMMIT_TABLES, GENERATION_BYTES, Generation, Table, name_after},
    records::{Applied, Head, Row},
    scan::{Order, bounded, go_on_if, walk},
    store::Store,
    versions::{Lookahead, VersionRecord},
};
use crate::{
    limits::MAX_ENTRY_BYTES,
    state::{BackupItem, Event, Fence, Saved, Token},
};

/// The state as it was at one instant. Each piece is read from disk when it is asked for.
pub(crate) struct Export {
    pub(crate) applied: Applied,
    pub(crate) cursor: Cursor,
    /// The version of the data directory that the rows are for.
    pub(crate) format: u32,
    /// Each message asks for one piece.
    requests: SyncSender<()>,
    pieces: Receiver<Vec<Row>>,
}

impl Export {
    /// Exports all of the state, or returns `None` if nothing has been applied yet.
    pub(crate) fn new(store: Arc<Store>) -> Option<Self> {
        Self::of(store, &[Family::State, Family::Commits])
    }

    /// Exports only what a backup needs. Every version must have its row.
    pub(super) fn without_commits(store: Arc<Store>) -> Option<Self> {
        Self::of(store, &[Family::State])
    }

    fn of(store: Arc<Store>, families: &'static [Family]) -> Option<Self> {
        let (head_sender, head) = sync_channel(1);
        let (piece_sender, pieces) = sync_channel(0);
        let (requests, request_receiver) = sync_channel(0);
        // RocksDB's snapshot borrows the database, so a thread of its own holds both.
        std::thread::spawn(move || export(&store, families, &head_sender, &request_receiver, &piece_sender).or_stop());
        let Head {
            applied,
            epoch,
            commit,
            feature_level,
            ..
        } = head.recv().ok()?;
        Some(Self {
            applied,
            cursor: Cursor::new(Epoch::from_bits(epoch), commit),
            format: format_at(feature_level),
            requests,
            pieces,
        })
    }
}

impl Iterator for Export {
    type Item = Vec<Row>;

    fn next(&mut self) -> Option<Vec<Row>> {
        self.requests.send(()).ok()?;
        self.pieces.recv().ok()
    }
}

fn export(
    store: &Store,
    families: &[Family],
    heads: &SyncSender<Head>,
    requests: &Receiver<()>,
    pieces: &SyncSender<Vec<Row>>,
) -> Result<()> {
    let (generation, snapshot) = {
        let generation = store.generation.read();
        (*generation, store.db.snapshot())
    };
    let Some(head) = snapshot.get_cf(store.family(Family::State), generation.key(Table::Head, &[]))? else {
        return Ok(());
    };
    let _ = heads.send(Head::decode(&*head)?);

    for &family in families {
        let mut next_key = Some(generation.start());
        while let Some(start) = next_key.take()
            && requests.recv().is_ok()
        {
            let mut piece = Vec::new();
            let mut bytes = 0;
            // Each piece has an iterator of its own, since one that waited for a slow reader would keep its memtables and
            // a block of every level in memory.
            let rows = snapshot.raw_iterator_cf_opt(store.family(family), bounded((start, generation.range().1)));
            walk(rows, Order::Ascending, |key, value| {
                piece.push(Row {
                    key: key[GENERATION_BYTES..].into(),
                    value: value.into(),
                });
                bytes += key.len() + value.len();
                if bytes >= MAX_ENTRY_BYTES {
                    next_key = Some([key, &[0]].concat());
                }
                go_on_if(next_key.is_none())
            })?;
            let _ = pieces.send(piece);
        }
    }
    Ok(())
}

/// Picks what a backup keeps from the rows of an export.
#[derive(Default)]
pub(super) struct ItemPicker(Lookahead);

impl ItemPicker {
    /// Takes the next row, or `None` after the last. Returns an item if one is complete.
    pub(super) fn push(&mut self, row: Option<Row>) -> Result<Option<BackupItem>> {
        let Some(Row { key, value }) = row else {
            return Ok(self.version(None));
        };
        let unnamed = |saved| BackupItem {
            name: String::new(),
            saved: Some(saved),
        };
        let saved = match key.first().copied().unwrap_or_default() {
            table if table == Table::Head as u8 => {
                return Ok(Head::decode(&*value)?
                    .events_forgotten_ms
                    .map(Saved::EventsForgotten)
                    .map(unnamed));
            }
            table if table == Table::Events as u8 => return Ok(Some(unnamed(Saved::Event(Event::decode(&*value)?)))),
            table if table == Table::Versions as u8 => {
                return Ok(self.version(Some((name_after(1, &key)?, VersionRecord::decode(&*value)?))));
            }
            table if table == Table::Fences as u8 => Saved::Fence(Fence::decode(&*value)?.term),
            table if table == Table::Tokens as u8 => match Token::decode(&*value)? {
                Token { no_backup: true, .. } => return Ok(None),
                token => Saved::Token(token),
            },
            _ => return Ok(None),
        };
        Ok(Some(BackupItem {
            name: name_after(1, &key)?.to_string(),
            saved: Some(saved),
        }))
    }

    fn version(&mut self, next: Option<(Name, VersionRecord)>) -> Option<BackupItem> {
        let (name, record) = self.0.push(next)?;
        let kind = if record.serial.is_some() {
            Saved::Historical
        } else {
            Saved::Section
        };
        Some(BackupItem {
            name: name.to_string(),
            saved: Some(kind(record.into_saved()?)),
        })
    }
}

/// A state that is arriving. It is deleted if it is dropped without being installed.
pub(crate) struct Staging {
    store: Arc<Store>,
    pub(super) generation: Generation,
    kept: bool,
}

impl Staging {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        let generation = Generation(store.last_generation.fetch_add(1, Ordering::Relaxed) + 1);
        Self {
            store,
            generation,
            kept: false,
        }
    }

    pub(crate) fn add(&self, rows: &[Row]) -> Result<()> {
        let mut batch = WriteBatch::default();
        for Row { key, value } in rows {
            let family = if COMMIT_TABLES.iter().any(|table| key.first() == Some(&(*table as u8))) {
                Family::Commits
            } else {
                Family::State
            };
            batch.put_cf(
                self.store.family(family),
                [&self.generation.start(), &key[..]].concat(),
                value,
            );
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
