//! Reads a section's history, the log of recent commits and the events, and purges history.

use waypost_api::{
    Candidate, Commit, Cursor, EventList, History, HistoryEntry, Log, Name, Op, Prefix, Prefixes, Written,
};

use super::{
    answers::{Answer, Caller, Source},
    events,
    lookback::Lookback,
    reads::ReadOptions,
    request_key::RequestKey,
    session::Session,
};
use crate::{
    apply::{KeptVersions, SharedApplier},
    error::ApiError,
    limits::{MAX_LOG_BYTES, MAX_LOG_CHANGES},
    runtime::unix_ms_of,
    state::{Action, HistoricalVersion, features},
    storage::{Archive, OrStop},
};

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
            // The state may be ahead of the snapshot, and then holds this version as a past one.
            last_past = current.section.version - 1;
            if current.section.lease.is_none() {
                entries.push(history_entry(HistoricalVersion::from(&**current)));
            }
        }
        let archive = self.0.member.archive();
        let applier = self.0.member.applier()?.clone();
        let cursor = snapshot.cursor;
        let work = move |_: &Caller| {
            let KeptVersions { past, current } = applier.kept_versions(&name)?;
            let mut entries = entries.clone();
            for version in past.iter().rev().filter(|version| **version <= last_past) {
                entries.extend(archive.version(&name, *version).or_stop().map(history_entry));
            }
            let oldest = past.first().copied().or(current);
            let is_complete = oldest.is_none_or(|oldest| !archive.has_predecessor(&name, oldest).or_stop());
            Ok(encode(&History::new(cursor, is_complete, entries)))
        };
        Ok((
            cursor,
            self.0.answers.build(self.0.who, Source::Disk, None, work).await?,
        ))
    }

    /// Lists recent commits without their values, newest first, and returns the list as `encode` writes it.
    pub(crate) async fn log(
        &self,
        prefixes: Vec<Prefix>,
        lookback: Lookback,
        read: ReadOptions,
        encode: fn(&Log) -> Vec<u8>,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        let prefixes = self.granted(prefixes)?;
        let cursor = self.0.snapshot(read).await?.cursor;
        let archive = self.0.member.archive();
        let work = move |caller: &Caller| Ok(encode(&scan_log(&archive, cursor, &prefixes, &lookback, caller)));
        Ok((
            cursor,
            self.0.answers.build(self.0.who, Source::Disk, None, work).await?,
        ))
    }

    /// Lists recent events, newest first, and returns the list as `encode` writes it.
    pub(crate) async fn events(
        &self,
        prefixes: Vec<Prefix>,
        lookback: Lookback,
        read: ReadOptions,
        encode: fn(&EventList) -> Vec<u8>,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        // The events of acks complete a rollout's view, so whoever may read that view may read them.
        let prefixes = self.0.who.readable(prefixes)?;
        self.0.member.group.require_level(features::EVENTS).await?;
        let snapshot = self.0.snapshot(read).await?;
        let cursor = snapshot.cursor;
        let is_admin = self.0.who.is_admin();
        let work = move |_: &Caller| Ok(encode(&events::list(&snapshot, &prefixes, is_admin, &lookback)));
        Ok((
            cursor,
            self.0.answers.build(self.0.who, Source::Memory, None, work).await?,
        ))
    }

    /// Returns what a request for `prefixes` covers. With none, that is all that the caller may read.
    fn granted(&self, prefixes: Vec<Prefix>) -> Result<Prefixes, ApiError> {
        // The log shows authors and notes, which no view does, so a view gives no right to it.
        for prefix in &prefixes {
            self.0.who.check_read(prefix.as_str())?;
        }
        self.0.who.readable(prefixes)
    }

    /// Removes the old values of `name` from all that can be read or backed up. It needs an admin.
    pub(crate) async fn purge(&self, name: &Name, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        let Session { member, who, .. } = self.0;
        who.check_admin()?;
        // A staged rollout leaves the section's values in the history of its candidate too.
        if let Some(candidate) = Candidate::name_for(name.as_str())
            && has_history(member.applier()?.clone(), candidate.clone()).await?
        {
            member.write(who, None, Action::Purge(candidate.to_string())).await?;
        }
        let key = key.map(|key| key.for_caller(who));
        let outcome = member.write(who, key, Action::Purge(name.to_string())).await?;
        let mut written = Written::new(outcome.cursor(), outcome.changed);
        written.version = (outcome.version > 0).then_some(outcome.version);
        written.purged = Some(outcome.purged);
        Ok(written)
    }
}

async fn has_history(applier: SharedApplier, name: Name) -> Result<bool, ApiError> {
    let kept = tokio::task::spawn_blocking(move || applier.kept_versions(&name)).await;
    Ok(!kept.expect("reading the versions does not panic")?.past.is_empty())
}

/// Reads the log backwards from `cursor`, until the answer is full or nobody waits for it.
fn scan_log(archive: &Archive, cursor: Cursor, prefixes: &Prefixes, lookback: &Lookback, caller: &Caller) -> Log {
    let mut log = Log::default();
    log.cursor = cursor;
    let mut changes = 0;
    let mut bytes = 0;
    let visit = |mut commit: Commit| {
        if caller.has_left() || !lookback.includes(unix_ms_of(commit.time)) {
            return false;
        }
        commit.changes.retain(|change| prefixes.matches(&change.name));
        if commit.changes.is_empty() {
            return true;
        }
        if log.commits.len() >= lookback.limit || changes >= MAX_LOG_CHANGES || bytes >= MAX_LOG_BYTES {
            log.more = true;
            return false;
        }
        for change in &mut commit.changes {
            change.value = None;
            bytes += change.name.as_str().len();
        }
        changes += commit.changes.len();
        bytes += commit.note.as_ref().map_or(0, String::len);
        commit.changes.shrink_to_fit();
        log.commits.push(commit);
        true
    };
    let cut_ms = archive.log(cursor.commit(), prefixes, visit).or_stop();
    let oldest_listed_ms = log.commits.last().map(|commit| unix_ms_of(commit.time));
    log.kept_since = lookback.kept_since(cut_ms, log.more, oldest_listed_ms);
    log.complete = log.kept_since.is_none();
    log
}

fn history_entry(past: HistoricalVersion) -> HistoryEntry {
    let op = if past.value.is_some() { Op::Put } else { Op::Delete };
    let mut entry = HistoryEntry::new(past.version, past.origin.time(), past.origin.author.clone(), op);
    entry.note = past.origin.note.clone();
    entry
}
