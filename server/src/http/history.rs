//! `/v1/history/{name}` and `/v1/log`

use std::time::{Duration, SystemTime};

use axum::{extract::State, http::Uri};
use waypost_api::{History, HistoryEntry, Log, Name, Op};

use super::{
    Answer, OnMember,
    caller::Caller,
    query::{self, Query, path_tail},
    read::ReadOptions,
    respond,
};
use crate::{
    limits::{LOG_CHANGES, LOG_COMMITS},
    state::Past,
    storage::OrStop,
};

fn entry(past: Past) -> HistoryEntry {
    let op = if past.value.is_some() { Op::Put } else { Op::Delete };
    let mut entry = HistoryEntry::new(past.version, past.origin.time(), past.origin.author.clone(), op);
    entry.note = past.origin.note.clone();
    entry
}

/// List a section's versions
#[utoipa::path(get, path = "/v1/history/{name}", operation_id = "get_history", tag = "sections",
    params(("name" = String, Path, description = "The section's name. It may have slashes."), ReadOptions),
    responses((status = 200, description = "The versions that are kept, newest first. There may be none.", body = History)))]
pub(super) async fn history(State(app): OnMember, caller: Caller, uri: Uri) -> Answer {
    let name: Name = query::name(&path_tail(&uri)?)?;
    let read = ReadOptions::alone(&uri)?;
    caller.need_read(name.as_str())?;

    let view = read.view(&app, &caller).await?;
    let current = view.sections.get(&name);
    // The disk may be ahead of the view, and then has the view's current version as a past one.
    let last = current.map_or(view.cursor.commit(), |stored| stored.section.version - 1);
    let mut entries: Vec<_> = current
        .filter(|stored| stored.section.lease.is_none())
        .map(|stored| entry(Past::from(&**stored)))
        .into_iter()
        .collect();
    let entries = crate::blocking(move || {
        app.store.past_versions(&name, 0..=last, |past| entries.push(entry(past))).or_stop();
        entries
    });
    Ok(respond::json(view.cursor, &History::new(view.cursor, entries.await)))
}

/// List recent commits
///
/// It reaches back as far as commits are kept for resuming.
#[utoipa::path(get, path = "/v1/log", operation_id = "get_log", tag = "sections",
    params(
        ("prefix" = Option<Vec<String>>, Query, description = "Only changes under these prefixes."),
        ("since" = Option<String>, Query, description = "Only commits younger than this, such as `1h`."),
        ("limit" = Option<u64>, Query, description = "The most commits; 100 if not given.", minimum = 1, maximum = 10_000),
        ReadOptions,
    ),
    responses((status = 200, description = "The commits without their values, newest first.", body = Log)))]
pub(super) async fn log(State(app): OnMember, caller: Caller, uri: Uri) -> Answer {
    let mut query = Query::parse(&uri)?;
    let prefixes = query.prefixes()?;
    let since =
        query.duration("since", Duration::ZERO..=Duration::MAX)?.and_then(|age| SystemTime::now().checked_sub(age));
    let limit = query.number("limit", 1..=LOG_COMMITS)?.unwrap_or(100) as usize;
    let read = ReadOptions::parse(&mut query)?;
    query.finish()?;
    // No view shows authors or notes.
    prefixes.iter().try_for_each(|prefix| caller.need_read(prefix.as_str()))?;
    let prefixes = caller.prefixes(prefixes)?;

    let cursor = read.view(&app, &caller).await?.cursor;
    let _turn = app.feed.turn_at_the_disk().await;
    let store = app.store.clone();
    let commits = crate::blocking(move || {
        let (mut commits, mut changes) = (Vec::new(), 0);
        let visit = |mut commit: waypost_api::Commit| {
            if since.is_some_and(|since| commit.time < since) {
                return false;
            }
            commit.changes.retain(|change| prefixes.matches(&change.name));
            commit.changes.iter_mut().for_each(|change| change.value = None);
            changes += commit.changes.len();
            commits.extend(Some(commit).filter(|commit| !commit.changes.is_empty()));
            commits.len() < limit && changes < LOG_CHANGES
        };
        store.commits_backwards(cursor.commit(), visit).or_stop();
        commits
    });
    Ok(respond::json(cursor, &Log::new(cursor, commits.await)))
}
