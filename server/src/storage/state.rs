//! Saves what applying commands does to the state.

use std::sync::Arc;

use prost::Message;
use rocksdb::WriteBatch;
use rustix::fs::statvfs;
use waypost_api::Epoch;

use super::{
    commit_log::{CommitLog, Retention},
    commits::CommitRecord,
    database::Family,
    directory, effects,
    error::{Result, StorageError},
    filter::OpenBlock,
    keys::{COMMIT_TABLES, Generation, Table},
    load::{self, load},
    outcomes::OutcomeRows,
    records::{Applied, Head},
    restore,
    rowless::{Dropped, RowMaker},
    segment::Segment,
    store::{GENERATION, Store},
    transfer::{Export, Staging},
};
use crate::{
    limits::{MAX_ROWLESS_BYTES, ROWLESS_CHANGE_BYTES},
    state::{Committed, Output, RestorePiece, Roster, State, features},
};

/// Writes the state to disk. A store has only one of these.
pub(crate) struct StateWriter {
    store: Arc<Store>,
    retention: Retention,
    generation: Generation,
    /// The head record that the next write saves. Between saves only its `applied` differs from the one on disk.
    head: Head,
    outcome_rows: OutcomeRows,
    open_block: OpenBlock,
}

impl StateWriter {
    /// Reads the state from disk. If nothing has been applied yet, it is empty and has the epoch `first_epoch`.
    pub(crate) fn load(store: Arc<Store>, retention: Retention, first_epoch: Epoch) -> Result<(Self, State)> {
        let generation = *store.generation.read();
        let (head, outcome_rows, state) = load(&store, generation, first_epoch)?;
        let mut writer = Self {
            store,
            retention,
            generation,
            head,
            outcome_rows,
            open_block: OpenBlock::default(),
        };
        writer.resume(&state)?;
        Ok((writer, state))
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

    /// Returns the number of the commit up to which every version has a row.
    pub(crate) fn rows_through(&self) -> u64 {
        self.head.rows_through.unwrap_or(self.head.commit)
    }

    /// Returns the most rows that [`Self::write_all_rows`] may write.
    pub(crate) fn missing_rows(&self) -> u64 {
        self.head.rowless_bytes / ROWLESS_CHANGE_BYTES
    }

    /// Returns how many more bytes the disk would need for those rows, or 0 if it has room.
    pub(crate) fn missing_space(&self) -> u64 {
        let free_bytes = statvfs(&self.store.dir).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        // The rows are in the write-ahead log and in tables at once.
        (2 * self.head.rowless_bytes).saturating_sub(free_bytes)
    }

    /// Gives rows to some more of the versions that have none, which takes milliseconds. `state` must have been saved.
    pub(crate) fn write_some_rows(&mut self, state: &State) -> Result<()> {
        let batch = RowMaker::new(&self.store, self.generation, state).advance(&mut self.head)?;
        self.write(batch)
    }

    /// Gives every version a row. Call it before applying a command that may start an epoch, which ends the commit log.
    pub(crate) fn write_all_rows(&mut self, state: &State) -> Result<()> {
        while self.rows_through() < self.head.commit {
            self.write_some_rows(state)?;
        }
        Ok(())
    }

    /// Exports what a backup needs of `state`, which must have been saved. It is `None` if nothing has been applied yet.
    pub(crate) fn export_for_backup(&mut self, state: &State) -> Result<Option<Export>> {
        self.write_all_rows(state)?;
        Ok(Export::without_commits(self.store.clone()))
    }

    /// Writes `output`, which has led to `state`, in one atomic step. It needs no fsync, because the Raft log can be
    /// applied again.
    pub(crate) fn save(&mut self, state: &State, output: &Output) -> Result<()> {
        let has_segments = self.head.feature_level >= features::SEGMENTS;
        let is_rowless = has_segments && output.new_epoch.is_none();
        let rows_through = self.rows_through();
        assert!(
            is_rowless || rows_through == self.head.commit,
            "every version has a row"
        );
        self.head.rows_through = is_rowless.then_some(rows_through);

        let (staging, effects) = restore::stage(&self.store, self.generation, &output.effects, &state.history)?;
        let generation = staging.map_or(self.generation, Staging::keep);
        let mut batch = WriteBatch::with_capacity_bytes(512 * (2 + output.commits.len()).min(2048));
        let rows = self.store.family(Family::State);
        let mut dropped = Dropped::default();
        for effect in effects {
            if is_rowless && dropped.absorbs(effect, rows_through) {
                continue;
            }
            match effects::row(generation, effect) {
                (key, Some(record)) => batch.put_cf(rows, key, record),
                (key, None) => batch.delete_cf(rows, key),
            }
        }
        dropped.save(&self.store, generation, &mut batch);
        self.outcome_rows.save(
            &self.store,
            generation,
            &state.outcomes,
            Segment::new(has_segments),
            &mut batch,
        );
        if let Some(epoch) = output.new_epoch {
            for (start, end) in COMMIT_TABLES.map(|table| generation.table(table)) {
                batch.delete_range_cf(self.store.family(Family::Commits), start, end);
            }
            self.open_block = OpenBlock::default();
            self.head.oldest = epoch.commit;
            self.head.commit_bytes = 0;
            self.head.excerpt_bytes = 0;
            self.head.excerpt_commits = 0;
            self.head.log_cut_ms = Some(epoch.time_ms);
        }
        self.add_commits(generation, &output.commits, &mut batch);
        self.raise_format(state.data.feature_level)?;
        self.update_head(state);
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
        self.trim(state)
    }

    fn add_commits(&mut self, generation: Generation, commits: &[Committed], batch: &mut WriteBatch) {
        let has_segments = self.head.feature_level >= features::SEGMENTS;
        let have_rows = self.head.rows_through.is_none();
        let family = self.store.family(Family::Commits);
        let mut segment = Segment::new(has_segments);
        for (index, committed) in commits.iter().enumerate() {
            let record = CommitRecord::new(committed, have_rows);
            self.head.commit_bytes += segment.push(&record);
            if !have_rows {
                self.head.rowless_bytes += record.weight();
            }
            segment.write_if_full(index + 1 == commits.len(), |row| {
                let number = committed.commit.cursor.commit();
                batch.put_cf(family, generation.numbered(Table::Commits, number), row);
            });
            if has_segments {
                self.open_block.add(&self.store, generation, &committed.commit, batch);
            }
        }
    }

    fn update_head(&mut self, state: &State) {
        let (head, data) = (&mut self.head, &state.data);
        head.epoch = data.cursor.epoch().to_bits();
        head.commit = data.cursor.commit();
        head.digest = data.full_digest().into();
        head.clock = data.clock;
        head.purges = data.purges.count;
        head.purged_through = data.purges.through;
        head.events_forgotten_ms = state.events.kept().forgotten_ms;
        head.first_outcome = state.outcomes.serials().start;
        head.next_history_serial = state.history.next_serial;
        head.feature_level = data.feature_level;
        if !data.roster.voters.is_empty() && head.roster.as_ref() != Some(&data.roster) {
            head.roster = Some(Roster::clone(&data.roster));
        }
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

    fn commit_log<'a>(&'a mut self, state: &'a State) -> CommitLog<'a> {
        CommitLog {
            store: &self.store,
            retention: self.retention,
            generation: self.generation,
            head: &mut self.head,
            state,
        }
    }

    /// Drops the commits that are over the retention, or that a purge covers, and limits the rowless versions.
    fn trim(&mut self, state: &State) -> Result<()> {
        while let Some(batch) = self.commit_log(state).next_trim()? {
            self.write(batch)?;
        }
        while self.head.rowless_bytes > MAX_ROWLESS_BYTES && self.rows_through() < self.head.commit {
            self.write_some_rows(state)?;
        }
        Ok(())
    }

    /// Brings the commit log of a state that has just been loaded in order. A purge may have been cut short.
    fn resume(&mut self, state: &State) -> Result<()> {
        self.commit_log(state).find_cut()?;
        if self.head.purged_through > self.head.oldest {
            self.trim(state)?;
        }
        Ok(())
    }

    /// Durably replaces the state with a snapshot that has fully arrived.
    pub(crate) fn install(&mut self, staging: Staging) -> Result<State> {
        let generation = staging.keep();
        let (head, outcome_rows, state) = load(&self.store, generation, Epoch::default())?;
        self.raise_format(head.feature_level)?;
        self.switch_to(generation, WriteBatch::default())?;
        self.store.sync()?;
        self.head = head;
        self.outcome_rows = outcome_rows;
        self.open_block = OpenBlock::default();
        self.resume(&state)?;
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
