//! Keeps the commit log within its retention.
//!
//! Watchers resume from the commit log, so it holds every commit with its values. `/v1/log` needs only the unleased ones,
//! and no values. So when commits are trimmed, that much of them moves into *excerpts*, which have a retention of their
//! own. Leased writes, however many, then evict nothing that `/v1/log` shows.

use prost::Message;
use rocksdb::WriteBatch;

use super::{
    commits::{self, CommitRecord, Excerpt},
    database::Family,
    error::Result,
    filter::{BLOCK_COMMITS, Filter},
    keys::{Generation, Table, number_of},
    records::Head,
    rowless::RowMaker,
    scan::{Order, go_on_if},
    segment::{self, Segment},
    store::Store,
};
use crate::{
    limits::MAX_TRIM_BYTES,
    runtime::unix_time_ms,
    state::{State, features},
};

/// The excerpts may take the retention's bytes divided by this. They have no values, so they need far less.
const EXCERPT_BYTES_DIVISOR: u64 = 4;
/// One excerpt holds at most the excerpts' retention divided by this, since an excerpt is dropped whole.
const MIN_EXCERPTS: u64 = 8;
/// An excerpt with fewer commits gets no filter, which would take more room than it saves time.
const MIN_FILTERED_COMMITS: usize = 256;

/// How much of the commit log this member keeps. The smaller of the two limits counts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub(crate) commits: u64,
    pub(crate) bytes: u64,
}

/// The commit log of one generation. Its methods update `head`, which the caller must save with their batch.
pub(super) struct CommitLog<'a> {
    pub(super) store: &'a Store,
    pub(super) retention: Retention,
    pub(super) generation: Generation,
    pub(super) head: &'a mut Head,
    /// The state that is on disk.
    pub(super) state: &'a State,
}

impl CommitLog<'_> {
    /// Works out how far back the log reaches, if the head was written by a release that did not record that.
    pub(super) fn find_cut(&mut self) -> Result<()> {
        if self.head.log_cut_ms.is_some() {
            return Ok(());
        }
        let mut cut_ms = 0;
        if self.head.oldest > 0 {
            cut_ms = unix_time_ms();
            commits::scan(
                self.store,
                self.generation,
                0..=self.head.commit,
                Order::Ascending,
                |_, oldest| {
                    cut_ms = CommitRecord::decode(oldest)?.time_ms();
                    go_on_if(false)
                },
            )?;
        }
        self.head.log_cut_ms = Some(cut_ms);
        Ok(())
    }

    fn is_over(&self, spare_commits: u64, spare_bytes: u64) -> bool {
        let Self { head, retention, .. } = self;
        head.commit - head.oldest > retention.commits.saturating_add(spare_commits)
            || head.commit_bytes > retention.bytes.saturating_add(spare_bytes)
    }

    /// Returns the next write that trims the log, or `None` if none is due.
    ///
    /// The log may first overshoot a little, since each trim leaves a range tombstone that slows reads until it is
    /// compacted away.
    pub(super) fn next_trim(&mut self) -> Result<Option<WriteBatch>> {
        let Retention { commits, bytes } = self.retention;
        let has_overshot = self.is_over((commits / 2).min(MAX_TRIM_BYTES / 512), (bytes / 2).min(MAX_TRIM_BYTES));
        if self.head.purged_through > self.head.oldest {
            self.trim(self.head.purged_through, |_, read_bytes| read_bytes < MAX_TRIM_BYTES)
                .map(Some)
        } else if has_overshot && self.head.oldest + 1 < self.head.commit {
            // The latest commit stays however large it is, or nobody could poll for it.
            self.trim(self.head.commit - 1, |log, read_bytes| {
                read_bytes < MAX_TRIM_BYTES && log.is_over(0, 0)
            })
            .map(Some)
        } else {
            self.trim_excerpts()
        }
    }

    /// Trims commits up to number `last`, for as long as `wants_more` says. That is given the bytes trimmed so far.
    fn trim(&mut self, last: u64, wants_more: fn(&Self, u64) -> bool) -> Result<WriteBatch> {
        let Self {
            store,
            generation,
            state,
            ..
        } = *self;
        let first = self.head.oldest + 1;
        let mut rows = RowMaker::new(store, generation, state);
        let mut excerpt = Excerpt::default();
        let mut filter = Filter::default();
        let mut read_bytes = 0;
        let mut kept_bytes = 0;
        // This stands if the range has no rows, so that the caller's loop ends whatever the disk holds.
        self.head.oldest = last;
        commits::scan(store, generation, first..=last, Order::Ascending, |number, encoded| {
            self.head.oldest = number;
            self.head.commit_bytes -= encoded.len() as u64;
            read_bytes += encoded.len() as u64;
            let record = CommitRecord::decode(encoded)?;
            if self.head.rows_through.is_some_and(|through| through < number) {
                rows.add(number, &record);
            }
            let record = record.for_log();
            if record.names().next().is_some() {
                let shortened = record.encode_to_vec();
                kept_bytes += shortened.len() as u64;
                excerpt.numbers.push(number);
                excerpt.commits.push(shortened.into());
                excerpt.last_time_ms = excerpt.last_time_ms.max(record.time_ms());
                record.names().for_each(|name| filter.add(name));
            }
            let has_room = excerpt.numbers.len() as u64 <= self.retention.commits / MIN_EXCERPTS
                && kept_bytes <= self.retention.bytes / EXCERPT_BYTES_DIVISOR / MIN_EXCERPTS;
            go_on_if(has_room && wants_more(self, read_bytes))
        })?;
        let through = self.head.oldest;
        let mut batch = rows.finish(self.head, through);
        self.delete(first, &mut batch)?;
        if excerpt.numbers.len() >= MIN_FILTERED_COMMITS {
            excerpt.filter = filter.0;
        }
        self.keep(&excerpt, &mut batch);
        Ok(batch)
    }

    /// Deletes the commits from the number `first` up to the head's `oldest`, and the filters of the blocks that end there.
    fn delete(&self, first: u64, batch: &mut WriteBatch) -> Result<()> {
        let Self { store, generation, .. } = *self;
        let family = store.family(Family::Commits);
        let first_kept = self.head.oldest + 1;
        let key = |number| generation.numbered(Table::Commits, number);
        batch.delete_range_cf(family, key(first), key(first_kept));
        if self.head.feature_level < features::SEGMENTS {
            return Ok(());
        }
        for block in first / BLOCK_COMMITS..first_kept / BLOCK_COMMITS {
            batch.delete_cf(
                family,
                generation.numbered(Table::Filters, (block + 1) * BLOCK_COMMITS - 1),
            );
        }
        // The first row that stays may start with some of the trimmed commits.
        let rest = (key(first_kept), generation.table(Table::Commits).1);
        store.scan(Family::Commits, rest, Order::Ascending, |key, row| {
            let records = segment::records(row)?;
            let trimmed = records
                .len()
                .saturating_sub((number_of(key)? + 1 - first_kept) as usize);
            if trimmed > 0 {
                batch.put_cf(family, key, Segment::of(&records[trimmed..]));
            }
            go_on_if(false)
        })
    }

    fn keep(&mut self, excerpt: &Excerpt, batch: &mut WriteBatch) {
        let Some(last) = excerpt.numbers.last() else { return };
        if self.head.feature_level < features::EVENTS {
            return self.note_dropped(excerpt);
        }
        let row = excerpt.encode_to_vec();
        self.head.excerpt_bytes += row.len() as u64;
        self.head.excerpt_commits += excerpt.numbers.len() as u64;
        batch.put_cf(
            self.store.family(Family::Commits),
            self.generation.numbered(Table::Excerpts, *last),
            row,
        );
    }

    fn note_dropped(&mut self, excerpt: &Excerpt) {
        self.head.log_cut_ms = self.head.log_cut_ms.max(Some(excerpt.last_time_ms));
    }

    fn has_too_many_excerpts(&self) -> bool {
        self.head.excerpt_commits > self.retention.commits
            || self.head.excerpt_bytes > self.retention.bytes / EXCERPT_BYTES_DIVISOR
    }

    /// Returns the write that drops the oldest excerpts, if they are over their retention.
    fn trim_excerpts(&mut self) -> Result<Option<WriteBatch>> {
        if !self.has_too_many_excerpts() {
            return Ok(None);
        }
        let Self { store, generation, .. } = *self;
        let mut batch = WriteBatch::default();
        store.scan(
            Family::Commits,
            generation.table(Table::Excerpts),
            Order::Ascending,
            |key, row| {
                let excerpt = Excerpt::decode(row)?;
                self.head.excerpt_bytes -= row.len() as u64;
                self.head.excerpt_commits -= excerpt.numbers.len() as u64;
                self.note_dropped(&excerpt);
                batch.delete_cf(store.family(Family::Commits), key);
                go_on_if(self.has_too_many_excerpts())
            },
        )?;
        Ok((!batch.is_empty()).then_some(batch))
    }
}
