//! Reads a section's history, and the log of recent commits.

use std::time::SystemTime;

use waypost_api::{Commit, Cursor, History, HistoryEntry, Log, Name, Op, Prefix, Prefixes};

use super::{
    answers::{Answer, Caller, Source},
    reads::ReadOptions,
    session::Session,
};
use crate::{
    error::ApiError,
    limits::{MAX_LOG_BYTES, MAX_LOG_CHANGES},
    state::HistoricalVersion,
    storage::{Archive, OrStop},
};

/// Which commits to list.
pub(crate) struct LogQuery {
    /// With none, the log covers all that the caller may read.
    pub(crate) prefixes: Vec<Prefix>,
    pub(crate) since: Option<SystemTime>,
    pub(crate) max_commits: usize,
}

pub(crate) struct HistoryApi<'a>(pub(super) Session<'a>);

impl HistoryApi<'_> {
    /// Lists the versions of `name` that are kept, newest first, and returns the list as `encode` writes it.
    pub(crate) async fn versions(
        &self,
        name: Name,
        read: ReadOptions,
        encode: fn(&History) -> Vec<u8>,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        self.0.who.check_read(name.as_str())?;
        let snapshot = self.0.snapshot(read).await?;
        let mut entries = Vec::new();
        let mut last_past = snapshot.cursor.commit();
        if let Some(current) = snapshot.sections.get(&name) {
            // The disk may be ahead of the snapshot, and then holds this version as a past one.
            last_past = current.section.version - 1;
            if current.section.lease.is_none() {
                entries.push(history_entry(HistoricalVersion::from(&**current)));
            }
        }
        let archive = self.0.member.archive();
        let cursor = snapshot.cursor;
        let work = move |_: &Caller| {
            let mut entries = entries.clone();
            archive
                .past_versions(&name, 0..=last_past, |past| entries.push(history_entry(past)))
                .or_stop();
            Ok(encode(&History::new(cursor, entries)))
        };
        Ok((
            cursor,
            self.0.answers.build(self.0.who, Source::Disk, None, work).await?,
        ))
    }

    /// Lists recent commits without their values, newest first, and returns the list as `encode` writes it.
    pub(crate) async fn log(
        &self,
        mut query: LogQuery,
        read: ReadOptions,
        encode: fn(&Log) -> Vec<u8>,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        // The log shows authors and notes, which no view does, so a view gives no right to it.
        for prefix in &query.prefixes {
            self.0.who.check_read(prefix.as_str())?;
        }
        let prefixes = self.0.who.readable(std::mem::take(&mut query.prefixes))?;

        let cursor = self.0.snapshot(read).await?.cursor;
        let archive = self.0.member.archive();
        let work = move |caller: &Caller| Ok(encode(&scan_log(&archive, cursor, &prefixes, &query, caller)));
        Ok((
            cursor,
            self.0.answers.build(self.0.who, Source::Disk, None, work).await?,
        ))
    }
}

/// Reads the log backwards from `cursor`, until the answer is full or nobody waits for it.
fn scan_log(archive: &Archive, cursor: Cursor, prefixes: &Prefixes, query: &LogQuery, caller: &Caller) -> Log {
    let mut commits = Vec::new();
    let mut changes = 0;
    let mut bytes = 0;
    let visit = |mut commit: Commit| {
        if caller.has_left() || query.since.is_some_and(|since| commit.time < since) {
            return false;
        }
        commit.changes.retain(|change| prefixes.matches(&change.name));
        for change in &mut commit.changes {
            change.value = None;
            bytes += change.name.as_str().len();
        }
        if !commit.changes.is_empty() {
            changes += commit.changes.len();
            bytes += commit.note.as_ref().map_or(0, String::len);
            commit.changes.shrink_to_fit();
            commits.push(commit);
        }
        commits.len() < query.max_commits && changes < MAX_LOG_CHANGES && bytes < MAX_LOG_BYTES
    };
    archive.commits_backwards(cursor.commit(), visit).or_stop();
    Log::new(cursor, commits)
}

fn history_entry(past: HistoricalVersion) -> HistoryEntry {
    let op = if past.value.is_some() { Op::Put } else { Op::Delete };
    let mut entry = HistoryEntry::new(past.version, past.origin.time(), past.origin.author.clone(), op);
    entry.note = past.origin.note.clone();
    entry
}
