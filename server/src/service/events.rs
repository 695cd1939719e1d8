//! Picks the events that a caller has asked for, and may see.

use std::collections::HashMap;

use waypost_api::{EventList, Name, Prefix, Prefixes};

use super::lookback::Lookback;
use crate::{feed::Snapshot, state::Event};

/// Lists the events under `prefixes`, newest first. Those of admins are among them only if the caller `is_admin`.
pub(super) fn list(snapshot: &Snapshot, prefixes: &Prefixes, is_admin: bool, lookback: &Lookback) -> EventList {
    let events = &snapshot.events;
    let visible = || {
        events
            .by_serial
            .values()
            .map(|event| &**event)
            .filter(|event| is_admin || !event.is_for_admins())
    };
    let is_wanted = |event: &&Event| lookback.includes(event.time_ms) && prefixes.matches(&Name::trusted(&event.name));
    let mut wanted = visible().rev().filter(is_wanted);
    let listed: Vec<&Event> = wanted.by_ref().take(lookback.limit).collect();

    let mut list = EventList::default();
    list.cursor = snapshot.cursor;
    list.more = wanted.next().is_some();
    let cut_ms = events.forgotten_ms.max(last_dropped_ms(visible(), prefixes));
    list.kept_since = lookback.kept_since(cut_ms, list.more, listed.last().map(|event| event.time_ms));
    list.complete = list.kept_since.is_none();
    list.events = listed.into_iter().map(Event::describe).collect();
    list
}

/// Returns the time of the newest event that may have been under `prefixes`, and that is missing from `events`. Those
/// must be oldest first.
fn last_dropped_ms<'a>(events: impl Iterator<Item = &'a Event>, prefixes: &Prefixes) -> Option<u64> {
    let mut last_kept_ms = HashMap::new();
    let mut dropped_ms = None;
    for event in events {
        let source = event.source();
        let overlaps = |prefix: &Prefix| prefix.matches(source) || Prefix::text_matches(source, prefix.as_str());
        if event.previous_ms > last_kept_ms.insert(source, event.time_ms) && prefixes.iter().any(overlaps) {
            dropped_ms = dropped_ms.max(event.previous_ms);
        }
    }
    dropped_ms
}
