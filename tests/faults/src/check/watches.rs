//! Each watcher got every commit of its prefix, in order, once and whole, or was told that it could not.

use super::{Verdict, apply, holds};
use crate::history::{Commit, Event, History, Sections, Watcher, is_under};

pub(super) fn check(history: &History) -> Verdict {
    history.watchers.iter().try_for_each(|watcher| {
        check_one(history, watcher)
            .and_then(|()| is_complete(history, watcher))
            .map_err(|why| format!("the {} of {:?} {why}", watcher.kind, watcher.prefix))
    })
}

/// An answer that claims to be current leaves out no commit that anybody had seen before it was asked for.
fn is_complete(history: &History, watcher: &Watcher) -> Verdict {
    watcher.complete.iter().try_for_each(|&(asked, at)| {
        let missed = history.commits.range(at + 1..).find(|(_, (commit, seen))| {
            *seen < asked && commit.changes.keys().any(|name| is_under(name, &watcher.prefix))
        });
        holds(missed.is_none(), || format!("asked at {asked}, was told that {at} was all, and missed {missed:?}"))
    })
}

fn check_one(history: &History, watcher: &Watcher) -> Verdict {
    // The commits that it is owed after `from`, through `to`.
    let owed = |from: u64, to: u64| {
        let cut = |(_, (commit, _)): (_, &(Commit, i64))| {
            let mut commit = commit.clone();
            commit.changes.retain(|name, _| is_under(name, &watcher.prefix));
            commit.details.retain(|name, _| is_under(name, &watcher.prefix));
            (!commit.changes.is_empty()).then_some(commit)
        };
        history.commits.range(from + 1..to + 1).filter_map(cut).collect::<Vec<Commit>>()
    };
    let (mut at, mut sections) = (0, Sections::new());
    for (index, event) in watcher.events.iter().enumerate() {
        let (Event::Snapshot(number, _) | Event::Commit(Commit { number, .. }) | Event::Progress(number)) = *event;
        holds(number >= at, || format!("went back from {at} to {number}"))?;
        let owed = owed(at, number);
        owed.iter().for_each(|commit| apply(&mut sections, commit));
        match event {
            Event::Commit(commit) => holds(owed == [commit.clone()], || {
                format!("was at {at}, got {commit:?}, and was owed {:?}", owed.first())
            })?,
            Event::Progress(_) => {
                holds(owed.is_empty(), || format!("was moved to {number}, past commit {}", owed[0].number))?
            }
            Event::Snapshot(_, given) => {
                holds(*given == sections, || format!("got a snapshot that is not the state at {number}"))?;
                // A relay that is not following upstream cannot fetch what is older than its memory.
                let is_beyond_a_relay =
                    watcher.relay_snapshots.get(&index).is_some_and(|oldest| oldest.is_none_or(|oldest| at < oldest));
                holds(index == 0 || number - at > history.retained || is_beyond_a_relay, || {
                    format!("got a snapshot at {number}, although {at} was still kept")
                })?;
            }
        }
        at = number;
    }
    let last = history.end.as_ref().map_or(0, |(last, _)| *last).max(at);
    holds(owed(at, last).is_empty(), || format!("stayed at {at}, and the group went on to {last}"))
}
