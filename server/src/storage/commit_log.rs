//! Keeps the commit log within its retention.
//!
//! Watchers resume from the commit log, so it holds every commit with its values. `/v1/log` needs only the unleased ones,
//! and no values. So when commits are trimmed, that much of them moves into *segments*, which have a retention of their
//! own. Leased writes, however many, then evict nothing that `/v1/log` shows.

use prost::Message;
use rocksdb::WriteBatch;

use super::{
    database::Family,
    error::Result,
    keys::{Generation, Table, number_of},
    records::{CommitRecord, Head, LogSegment},
    scan::{Order, go_on_if},
    store::Store,
};
use crate::{limits::MAX_TRIM_BYTES, runtime::unix_time_ms, state::features};

/// The segments may take the retention's bytes divided by this. They have no values, so they need far less.
const SEGMENT_BYTES_DIVISOR: u64 = 4;
/// One segment holds at most the segments' retention divided by this, since a segment is dropped whole.
const MIN_SEGMENTS: u64 = 8;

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
            let commits = self.generation.table(Table::Commits);
            self.store
                .scan(Family::Commits, commits, Order::Ascending, |_, oldest| {
                    cut_ms = CommitRecord::decode(oldest)?.time_ms();
                    go_on_if(false)
                })?;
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
            self.trim_segments()
        }
    }

    /// Trims commits up to number `last`, for as long as `wants_more` says. That is given the bytes trimmed so far.
    fn trim(&mut self, last: u64, wants_more: fn(&Self, u64) -> bool) -> Result<WriteBatch> {
        let Self { store, generation, .. } = *self;
        let key = |number| generation.numbered(Table::Commits, number);
        let start = key(self.head.oldest + 1);
        let mut segment = LogSegment::default();
        let mut read_bytes = 0;
        let mut kept_bytes = 0;
        // This stands if the range has no rows, so that the caller's loop ends whatever the disk holds.
        self.head.oldest = last;
        store.scan(
            Family::Commits,
            (start.clone(), key(last + 1)),
            Order::Ascending,
            |key, row| {
                self.head.oldest = number_of(key)?;
                self.head.commit_bytes -= row.len() as u64;
                read_bytes += row.len() as u64;
                let record = CommitRecord::decode(row)?.for_log();
                if record.has_changes() {
                    segment.numbers.push(self.head.oldest);
                    kept_bytes += record.encoded_len() as u64;
                    segment.commits.push(record.encode_to_vec().into());
                    segment.last_time_ms = segment.last_time_ms.max(record.time_ms());
                }
                let has_room = segment.numbers.len() as u64 <= self.retention.commits / MIN_SEGMENTS
                    && kept_bytes <= self.retention.bytes / SEGMENT_BYTES_DIVISOR / MIN_SEGMENTS;
                go_on_if(has_room && wants_more(self, read_bytes))
            },
        )?;
        let mut batch = WriteBatch::default();
        batch.delete_range_cf(store.family(Family::Commits), start, key(self.head.oldest + 1));
        self.keep(&segment, &mut batch);
        Ok(batch)
    }

    fn keep(&mut self, segment: &LogSegment, batch: &mut WriteBatch) {
        let Some(last) = segment.numbers.last() else { return };
        if self.head.feature_level < features::EVENTS {
            return self.note_dropped(segment);
        }
        let row = segment.encode_to_vec();
        self.head.segment_bytes += row.len() as u64;
        self.head.segment_commits += segment.numbers.len() as u64;
        batch.put_cf(
            self.store.family(Family::Commits),
            self.generation.numbered(Table::LogSegments, *last),
            row,
        );
    }

    fn note_dropped(&mut self, segment: &LogSegment) {
        self.head.log_cut_ms = self.head.log_cut_ms.max(Some(segment.last_time_ms));
    }

    fn has_too_many_segments(&self) -> bool {
        self.head.segment_commits > self.retention.commits
            || self.head.segment_bytes > self.retention.bytes / SEGMENT_BYTES_DIVISOR
    }

    /// Returns the write that drops the oldest segments, if they are over their retention.
    fn trim_segments(&mut self) -> Result<Option<WriteBatch>> {
        if !self.has_too_many_segments() {
            return Ok(None);
        }
        let Self { store, generation, .. } = *self;
        let mut batch = WriteBatch::default();
        store.scan(
            Family::Commits,
            generation.table(Table::LogSegments),
            Order::Ascending,
            |key, row| {
                let segment = LogSegment::decode(row)?;
                self.head.segment_bytes -= row.len() as u64;
                self.head.segment_commits -= segment.numbers.len() as u64;
                self.note_dropped(&segment);
                batch.delete_cf(store.family(Family::Commits), key);
                go_on_if(self.has_too_many_segments())
            },
        )?;
        Ok((!batch.is_empty()).then_some(batch))
    }
}
