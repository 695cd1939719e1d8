//! Saves what applying commands does to the state.

use std::sync::Arc;

use prost::Message;
use rocksdb::WriteBatch;
use waypost_api::Epoch;

use super::{
    commit_log::{CommitLog, Retention},
    database::Family,
    directory, effects,
    error::{Result, StorageError},
    keys::{Generation, Table},
    load::{self, load},
    records::{Applied, CommitRecord, Head},
    restore,
    store::{GENERATION, Store},
    transfer::Staging,
};
use crate::state::{Output, RestorePiece, Roster, State};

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
        let mut writer = Self {
            store,
            retention,
            generation,
            head,
        };
        writer.resume()?;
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
        if let Some(epoch) = output.new_epoch {
            batch.delete_range_cf(
                commits,
                generation.table(Table::LogSegments).0,
                generation.table(Table::Commits).1,
            );
            self.head.oldest = epoch.commit;
            self.head.commit_bytes = 0;
            self.head.segment_bytes = 0;
            self.head.segment_commits = 0;
            self.head.log_cut_ms = Some(epoch.time_ms);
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
        self.head.purges = data.purges.count;
        self.head.purged_through = data.purges.through;
        self.head.events_forgotten_ms = state.events.kept().forgotten_ms;
        if !data.roster.voters.is_empty() && self.head.roster.as_ref() != Some(&data.roster) {
            self.head.roster = Some(Roster::clone(&data.roster));
        }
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

    fn commit_log(&mut self) -> CommitLog<'_> {
        CommitLog {
            store: &self.store,
            retention: self.retention,
            generation: self.generation,
            head: &mut self.head,
        }
    }

    /// Drops the commits that are over the retention, or that a purge covers.
    fn trim(&mut self) -> Result<()> {
        while let Some(batch) = self.commit_log().next_trim()? {
            self.write(batch)?;
        }
        Ok(())
    }

    /// Brings the commit log of a state that has just been loaded in order. A purge may have been cut short.
    fn resume(&mut self) -> Result<()> {
        self.commit_log().find_cut()?;
        if self.head.purged_through > self.head.oldest {
            self.trim()?;
        }
        Ok(())
    }

    /// Durably replaces the state with a snapshot that has fully arrived.
    pub(crate) fn install(&mut self, staging: Staging) -> Result<State> {
        let generation = staging.keep();
        let (head, state) = load(&self.store, generation, Epoch::default())?;
        self.raise_format(head.feature_level)?;
        self.switch_to(generation, WriteBatch::default())?;
        self.store.sync()?;
        self.head = head;
        self.resume()?;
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
