//! Saves what applying commands does to the state.

use std::sync::Arc;

use prost::Message;
use rocksdb::WriteBatch;
use waypost_api::Epoch;

use super::{
    database::Family,
    directory, effects,
    error::{Result, StorageError},
    keys::{Generation, Table, number_of},
    load::{self, load},
    records::{Applied, CommitRecord, Head},
    restore,
    scan::{Order, go_on_if},
    store::{GENERATION, Store},
    transfer::Staging,
};
use crate::{
    limits::MAX_TRIM_BYTES,
    state::{Output, RestorePiece, State},
};

/// How much of the commit log this member keeps. The smaller of the two limits counts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) commits: u64,
    pub(crate) bytes: u64,
}

/// Writes the state to disk. A store has only one of these.
pub(crate) struct StateWriter {
    store: Arc<Store>,
    retention: Retention,
    generation: Generation,
    /// The head record that the next write saves. Between saves only its `applied` differs from the one on disk.
    head: Head,
}

impl StateWriter {
    /// Reads the state from disk. If nothing has been applied yet, it is empty and has the epoch `first_epoch`.
    pub(crate) fn load(store: Arc<Store>, retention: Retention, first_epoch: Epoch) -> Result<(Self, State)> {
        let generation = *store.generation.read();
        let (head, state) = load(&store, generation, first_epoch)?;
        Ok((
            Self {
                store,
                retention,
                generation,
                head,
            },
            state,
        ))
    }

    pub(crate) fn applied(&self) -> &Applied {
        &self.head.applied
    }

    /// Changes made through this reach the disk with the next save.
    pub(crate) fn applied_mut(&mut self) -> &mut Applied {
        &mut self.head.applied
    }

    /// The commit log holds every commit after this one.
    pub(crate) fn oldest(&self) -> u64 {
        self.head.oldest
    }

    /// Returns a piece of the restore that is under way, as of the last save.
    pub(crate) fn restore_piece(&self, number: u64) -> Result<RestorePiece> {
        load::restore_piece(&self.store, self.generation, number)
    }

    /// Writes `output`, which has led to `state`, in one atomic step. It needs no fsync, because the Raft log can be
    /// applied again.
    pub(crate) fn save(&mut self, state: &State, output: &Output) -> Result<()> {
        let data = &state.data;
        let (staging, effects) = restore::stage(&self.store, self.generation, &output.effects, &state.history)?;
        let generation = staging.map_or(self.generation, Staging::keep);
        let rows = self.store.family(Family::State);
        let commits = self.store.family(Family::Commits);
        let mut batch = WriteBatch::with_capacity_bytes(512 * (effects.len() + output.commits.len()).min(2048));
        for effect in effects {
            match effects::row(generation, effect) {
                (key, Some(record)) => batch.put_cf(rows, key, record),
                (key, None) => batch.delete_cf(rows, key),
            }
        }
        if let Some(first) = output.epoch_starts_at {
            let (start, end) = generation.table(Table::Commits);
            batch.delete_range_cf(commits, start, end);
            self.head.oldest = first;
            self.head.commit_bytes = 0;
        }
        for committed in &output.commits {
            let record = CommitRecord::new(committed).encode_to_vec();
            self.head.commit_bytes += record.len() as u64;
            batch.put_cf(
                commits,
                generation.numbered(Table::Commits, committed.commit.cursor.commit()),
                record,
            );
        }
        self.head.epoch = data.cursor.epoch().to_bits();
        self.head.commit = data.cursor.commit();
        self.head.digest = data.full_digest().into();
        self.head.clock = data.clock;
        self.raise_format(data.feature_level)?;
        self.head.feature_level = data.feature_level;
        if generation == self.generation {
            self.write(batch)?;
        } else {
            batch.put_cf(
                self.store.family(Family::State),
                generation.key(Table::Head, &[]),
                self.head.encode_to_vec(),
            );
            self.switch_to(generation, batch)?;
        }
        self.trim()
    }

    /// Labels the directory with the format of `feature_level`. This comes before any state of that level
    /// is written, so that an older release refuses the directory and does not misread it.
    fn raise_format(&self, feature_level: u32) -> Result<()> {
        let format = directory::format_at(feature_level);
        if format > directory::format_at(self.head.feature_level) {
            directory::label(&self.store.dir, format).map_err(StorageError::Label)?;
        }
        Ok(())
    }

    fn write(&self, mut batch: WriteBatch) -> Result<()> {
        batch.put_cf(
            self.store.family(Family::State),
            self.generation.key(Table::Head, &[]),
            self.head.encode_to_vec(),
        );
        Ok(self.store.db.write(batch)?)
    }

    /// Drops the oldest commits. It first lets the log overshoot a little, since each trim leaves a range tombstone that
    /// slows reads until it is compacted away.
    fn trim(&mut self) -> Result<()> {
        let Self {
            store,
            retention,
            generation,
            head,
        } = self;
        let is_over = |head: &Head, spare_commits: u64, spare_bytes: u64| {
            head.commit - head.oldest > retention.commits.saturating_add(spare_commits)
                || head.commit_bytes > retention.bytes.saturating_add(spare_bytes)
        };
        if !is_over(
            head,
            (retention.commits / 2).min(MAX_TRIM_BYTES / 512),
            (retention.bytes / 2).min(MAX_TRIM_BYTES),
        ) {
            return Ok(());
        }
        let start = generation.numbered(Table::Commits, head.oldest + 1);
        // The latest commit stays however large it is, or nobody could poll for it.
        let latest = generation.numbered(Table::Commits, head.commit);
        store.scan(
            Family::Commits,
            (start.clone(), latest),
            Order::Ascending,
            |key, record| {
                head.oldest = number_of(key)?;
                head.commit_bytes -= record.len() as u64;
                go_on_if(is_over(head, 0, 0))
            },
        )?;
        let mut batch = WriteBatch::default();
        batch.delete_range_cf(
            store.family(Family::Commits),
            start,
            generation.numbered(Table::Commits, head.oldest + 1),
        );
        self.write(batch)
    }

    /// Durably replaces the state with a snapshot that has fully arrived.
    pub(crate) fn install(&mut self, staging: Staging) -> Result<State> {
        let generation = staging.keep();
        let (head, state) = load(&self.store, generation, Epoch::default())?;
        self.raise_format(head.feature_level)?;
        self.switch_to(generation, WriteBatch::default())?;
        self.store.sync()?;
        self.head = head;
        Ok(state)
    }

    /// Puts `generation` in force and deletes the old one, in one atomic write with `batch`.
    fn switch_to(&mut self, generation: Generation, mut batch: WriteBatch) -> Result<()> {
        batch.put(GENERATION, generation.0.encode_to_vec());
        self.store.delete_state(&mut batch, self.generation.range());
        let mut in_force = self.store.generation.write();
        self.store.db.write(batch)?;
        *in_force = generation;
        self.generation = generation;
        Ok(())
    }
}
