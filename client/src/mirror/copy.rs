//! The copy that a mirror's follower writes and its users read. Nothing here does I/O.

use std::{
    sync::{Arc, Weak},
    time::SystemTime,
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use waypost_api::{Commit, Cursor};

use super::{
    MirrorState, Update,
    sections::{Diverged, Sections},
};
use crate::{Error, relay::Sink};

/// How far a reader of updates may fall behind before it gets a reset in their place.
const UPDATES_KEPT: usize = 1024;
/// A restore or a recovery numbers its commits from the Unix time in milliseconds, which no founding reaches.
const RESTORED_COMMITS: u64 = 1 << 40;

/// Is shown each state of the sections in turn, before anybody who waits for it wakes.
pub(crate) trait Observer: Send + Sync {
    fn observe(&self, sections: &Sections);
}

#[derive(Clone)]
pub(super) struct Health {
    pub(super) state: MirrorState,
    pub(super) last_error: Option<Error>,
    pub(super) cache_error: Option<Error>,
    /// Every member has been tried, or the copy has been live.
    pub(super) is_settled: bool,
    /// The last request to sync that a linearizable read has met.
    pub(super) synced: u64,
}

/// A group with nothing in it has taken the place of the one that the data came from.
#[derive(Debug, PartialEq)]
pub(super) struct EmptyStranger;

pub(super) struct LocalCopy {
    distrusts_empty_groups: bool,
    pub(super) sections: ArcSwapOption<Sections>,
    /// Also signals each change of the sections.
    pub(super) health: watch::Sender<Health>,
    /// Locked while publishing, so that a new reader's first sections and its updates fit together.
    observers: Mutex<Vec<Weak<dyn Observer>>>,
    updates: broadcast::Sender<Update>,
    sink: Option<Sink>,
}

impl LocalCopy {
    pub(super) fn new(distrusts_empty_groups: bool, sink: Option<Sink>) -> Self {
        let health = Health {
            state: MirrorState::Stale { since: SystemTime::now() },
            last_error: None,
            cache_error: None,
            is_settled: false,
            synced: 0,
        };
        Self {
            distrusts_empty_groups,
            sections: ArcSwapOption::empty(),
            health: watch::Sender::new(health),
            observers: Mutex::default(),
            updates: broadcast::Sender::new(UPDATES_KEPT),
            sink,
        }
    }

    pub(super) fn sections(&self) -> Sections {
        self.sections.load().as_deref().cloned().unwrap_or_default()
    }

    pub(super) fn cursor(&self) -> Option<Cursor> {
        self.sections.load().as_ref().map(|sections| sections.cursor())
    }

    pub(super) fn subscribe(&self) -> (Sections, MirrorState, broadcast::Receiver<Update>) {
        let _publishing = self.observers.lock();
        (self.sections(), self.health.borrow().state, self.updates.subscribe())
    }

    pub(super) fn add_observer(&self, observer: &Arc<impl Observer + 'static>) {
        let mut observers = self.observers.lock();
        observer.observe(&self.sections());
        observers.retain(|observer| observer.strong_count() > 0);
        observers.push(Arc::downgrade(observer) as Weak<dyn Observer>);
    }

    fn publish(&self, sections: Sections, update: Option<Update>) {
        let observers = self.observers.lock();
        if update.is_some() {
            observers.iter().filter_map(Weak::upgrade).for_each(|observer| observer.observe(&sections));
        }
        self.sink.iter().for_each(|sink| sink(&sections, update.as_ref()));
        self.sections.store(Some(Arc::new(sections)));
        if let Some(update) = update {
            let _ = self.updates.send(update);
        }
        self.health.send_modify(|_| {});
    }

    /// A backlog arrives far faster than it was written, and on one thread would overrun even a
    /// reader that never waits.
    pub(super) async fn let_readers_run(&self) {
        if self.updates.len() > UPDATES_KEPT / 16 {
            tokio::task::yield_now().await;
        }
    }

    /// Swaps a whole snapshot in.
    pub(super) fn replace(&self, new: Sections) -> Result<(), EmptyStranger> {
        let old = self.sections();
        // A relay must answer as the members do, unless they have lost everything.
        let is_meant = self.sink.is_some() && new.cursor().commit() >= RESTORED_COMMITS;
        if self.distrusts_empty_groups
            && !is_meant
            && new.is_empty()
            && !old.is_empty()
            && new.cursor().epoch() != old.cursor().epoch()
        {
            return Err(EmptyStranger);
        }
        self.publish(new.clone(), Some(Update::Reset(new)));
        Ok(())
    }

    /// A commit that the copy already has is dropped, since a poll may overtake the stream.
    pub(super) fn commit(&self, mut commit: Commit) -> Result<(), Diverged> {
        let sections = self.sections();
        if commit.cursor.epoch() != sections.cursor().epoch() {
            return Err(Diverged);
        }
        if commit.cursor > sections.cursor() {
            self.publish(sections.after(&mut commit)?, Some(Update::Commit(commit)));
        }
        Ok(())
    }

    pub(super) fn progress(&self, cursor: Cursor) {
        let sections = self.sections();
        if cursor > sections.cursor() {
            self.publish(sections.at(cursor), None);
        }
    }

    /// A copy that is already stale stays so since the earlier time.
    pub(super) fn set_state(&self, state: MirrorState, error: Option<Error>) {
        let _publishing = self.observers.lock();
        self.health.send_modify(|health| {
            health.last_error = error;
            health.is_settled |= state.is_live();
            if health.state.is_live() != state.is_live() {
                health.state = state;
                self.sink.iter().for_each(|sink| sink(&self.sections(), Some(&Update::State(state))));
                let _ = self.updates.send(Update::State(state));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::{Change, Epoch, Json, Section};

    use super::*;

    fn cursor(epoch: u64, commit: u64) -> Cursor {
        Cursor::new(Epoch::from_bits(epoch), commit)
    }

    fn section(name: &str, version: u64) -> Section {
        Section::new(name.parse().unwrap(), version, Json::string("v"))
    }

    fn commit(number: u64, changes: &[(&str, u64)]) -> Commit {
        let changes = changes.iter().map(|(name, previous)| Change::put(section(name, number), *previous)).collect();
        Commit::new(cursor(1, number), SystemTime::UNIX_EPOCH, String::new(), changes)
    }

    fn copy_of_a_at_5() -> LocalCopy {
        let copy = LocalCopy::new(true, None);
        copy.replace(Sections::new(cursor(1, 5), vec![section("a", 5)])).unwrap();
        copy
    }

    #[test]
    fn a_commit_that_arrives_twice_applies_once_and_the_cursor_never_goes_back() {
        let copy = copy_of_a_at_5();
        let (_, _, updates) = copy.subscribe();
        for _ in 0..2 {
            copy.commit(commit(7, &[("a", 5)])).unwrap();
            copy.progress(cursor(1, 9));
            copy.progress(cursor(1, 6));
        }
        assert_eq!((copy.cursor(), updates.len()), (Some(cursor(1, 9)), 1));
    }

    #[test]
    fn a_commit_that_does_not_follow_from_the_copy_changes_nothing() {
        let copy = copy_of_a_at_5();
        assert_eq!(copy.commit(commit(7, &[("b", 0), ("a", 6)])), Err(Diverged));
        assert_eq!((copy.cursor(), copy.sections().len()), (Some(cursor(1, 5)), 1));
    }

    #[test]
    fn only_an_empty_snapshot_of_another_epoch_is_held_back() {
        assert_eq!(copy_of_a_at_5().replace(Sections::new(cursor(2, 0), vec![])), Err(EmptyStranger));
        assert_eq!(copy_of_a_at_5().replace(Sections::new(cursor(1, 9), vec![])), Ok(()));
        assert_eq!(copy_of_a_at_5().replace(Sections::new(cursor(2, 1), vec![section("b", 1)])), Ok(()));
    }
}
