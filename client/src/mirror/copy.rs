//! The copy that a mirror's background task writes and its users read. Nothing here does I/O.

use std::{
    sync::{Arc, Weak},
    time::SystemTime,
};

use arc_swap::ArcSwapOption;
use parking_lot::Mutex;
use tokio::sync::{broadcast, watch};
use waypost_api::{Commit, Cursor, Epoch, Prefix};

use super::{
    Baseline, MirrorState, NewGroup, Update,
    sections::{Diverged, Sections},
    staging::Staging,
};
use crate::Error;

/// How far a reader of updates may fall behind before it gets a reset in their place.
const MAX_BUFFERED_UPDATES: usize = 1024;

/// A callback that is shown everything that happens to a mirror, before anybody who waits for the
/// mirror wakes. If it gets no update, only the cursor has moved.
pub type Sink = Arc<dyn Fn(&Sections, Option<&Update>) + Send + Sync>;

/// Something that is shown each state of the sections in turn, before anybody who waits for that
/// state wakes.
pub(crate) trait Observer: Send + Sync {
    fn observe(&self, sections: &Sections);
}

#[derive(Clone)]
pub(super) struct Health {
    pub(super) state: MirrorState,
    pub(super) last_error: Option<Error>,
    pub(super) cache_error: Option<Error>,
    /// The new group that the mirror refuses to follow, because it lacks the copy's data.
    pub(super) new_group: Option<NewGroup>,
    /// Whether the start is over: every member has been tried, or the copy has been live.
    pub(super) is_settled: bool,
    /// The number of the last request to sync that a linearizable read has fulfilled.
    pub(super) synced: u64,
    /// Whether the copy includes the candidates of staged rollouts.
    pub(super) has_candidates: bool,
}

pub(super) struct LocalCopy {
    /// The prefixes whose data a new group must have before it replaces the copy.
    guarded: Vec<Prefix>,
    /// The epoch that replaces the copy whatever it lacks.
    pub(super) accepted_epoch: Mutex<Option<Epoch>>,
    /// The sections, or `None` until the first snapshot or the cache has been loaded.
    pub(super) sections: ArcSwapOption<Sections>,
    /// For a subscriber, the group's own sections. Those in `sections` then have its candidates in their places.
    staging: Option<Mutex<Staging>>,
    /// The mirror's health. Its receivers are also woken by each change of the sections.
    pub(super) health: watch::Sender<Health>,
    /// The observers. This lock is also held while publishing, so that a new reader's first
    /// sections and its updates fit together.
    observers: Mutex<Vec<Weak<dyn Observer>>>,
    updates: broadcast::Sender<Update>,
    sink: Option<Sink>,
}

impl LocalCopy {
    pub(super) fn new(guarded: Vec<Prefix>, sink: Option<Sink>, subscriber: Option<String>) -> Self {
        let health = Health {
            state: MirrorState::Stale {
                since: SystemTime::now(),
            },
            last_error: None,
            cache_error: None,
            new_group: None,
            is_settled: false,
            synced: 0,
            has_candidates: false,
        };
        Self {
            guarded,
            accepted_epoch: Mutex::default(),
            sections: ArcSwapOption::empty(),
            staging: subscriber.map(|name| Mutex::new(Staging::new(name))),
            health: watch::Sender::new(health),
            observers: Mutex::default(),
            updates: broadcast::Sender::new(MAX_BUFFERED_UPDATES),
            sink,
        }
    }

    pub(super) fn sections(&self) -> Sections {
        self.sections.load().as_deref().cloned().unwrap_or_default()
    }

    /// Returns the sections as the group has them.
    pub(super) fn stored(&self) -> Sections {
        match &self.staging {
            Some(staging) => staging.lock().stored.clone(),
            None => self.sections(),
        }
    }

    pub(super) fn has_candidates(&self) -> bool {
        self.health.borrow().has_candidates
    }

    pub(super) fn set_has_candidates(&self, has_candidates: bool) {
        self.health.send_modify(|health| health.has_candidates = has_candidates);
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

    fn publish(&self, stored: Sections, update: Option<Update>) {
        let (sections, update) = match &self.staging {
            Some(staging) => staging.lock().show(stored, update),
            None => (stored, update),
        };
        let observers = self.observers.lock();
        if update.is_some() {
            for observer in observers.iter().filter_map(Weak::upgrade) {
                observer.observe(&sections);
            }
        }
        if let Some(sink) = &self.sink {
            sink(&sections, update.as_ref());
        }
        self.sections.store(Some(Arc::new(sections)));
        if let Some(update) = update {
            let _ = self.updates.send(update);
        }
        self.health.send_modify(|_| {});
    }

    /// Yields if the readers of updates are falling behind. A backlog arrives far faster than it
    /// was written, and on one thread it would overrun even a reader that never waits.
    pub(super) async fn let_readers_run(&self) {
        if self.updates.len() > MAX_BUFFERED_UPDATES / 16 {
            tokio::task::yield_now().await;
        }
    }

    /// Swaps a whole snapshot in, unless it is of a new group that lacks the copy's data.
    pub(super) fn replace(&self, new: Sections) -> Result<(), NewGroup> {
        let old = self.stored();
        let epoch = new.cursor().epoch();
        if epoch != old.cursor().epoch() && *self.accepted_epoch.lock() != Some(epoch) {
            Baseline::of(&old, &self.guarded).check(&new)?;
        }
        self.publish(new.clone(), Some(Update::Reset(new)));
        Ok(())
    }

    /// Applies a commit. One that the copy already has is dropped, since a poll may overtake the
    /// stream.
    pub(super) fn commit(&self, mut commit: Commit) -> Result<(), Diverged> {
        let sections = self.stored();
        if commit.cursor.epoch() != sections.cursor().epoch() {
            return Err(Diverged);
        }
        if commit.cursor > sections.cursor() {
            self.publish(sections.after(&mut commit)?, Some(Update::Commit(commit)));
        }
        Ok(())
    }

    /// Moves the cursor forwards, with no change to the sections.
    pub(super) fn progress(&self, cursor: Cursor) {
        let sections = self.stored();
        if cursor > sections.cursor() {
            self.publish(sections.at(cursor), None);
        }
    }

    /// Records which new group the mirror refuses to follow, and logs each change of that.
    pub(super) fn set_new_group(&self, group: Option<NewGroup>) {
        if self.health.borrow().new_group == group {
            return;
        }
        // A relay logs this itself, with its own way to accept the group.
        if let Some(group) = &group
            && self.sink.is_none()
        {
            tracing::warn!(
                "{group}; the mirror keeps its copy until that data is back or a backup is restored. \
                 To accept the group as it is, restore a backup of it over itself, or call Mirror::accept_epoch"
            );
        }
        self.health.send_modify(|health| health.new_group = group);
    }

    /// Sets the state and the last error. A copy that is already stale keeps the earlier time.
    pub(super) fn set_state(&self, state: MirrorState, error: Option<Error>) {
        let _publishing = self.observers.lock();
        self.health.send_modify(|health| {
            health.last_error = error;
            health.is_settled |= state.is_live();
            if health.state.is_live() != state.is_live() {
                health.state = state;
                if let Some(sink) = &self.sink {
                    sink(&self.sections(), Some(&Update::State(state)));
                }
                let _ = self.updates.send(Update::State(state));
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::{Change, Json, Section};

    use super::*;

    fn cursor(epoch: u64, commit: u64) -> Cursor {
        Cursor::new(Epoch::from_bits(epoch), commit)
    }

    fn section(name: &str, version: u64) -> Section {
        Section::new(name.parse().unwrap(), version, Json::string("v"))
    }

    fn commit(number: u64, changes: &[(&str, u64)]) -> Commit {
        let changes = changes
            .iter()
            .map(|(name, previous)| Change::put(section(name, number), *previous))
            .collect();
        Commit::new(cursor(1, number), SystemTime::UNIX_EPOCH, String::new(), changes)
    }

    fn copy_of_a_at_5() -> LocalCopy {
        let copy = LocalCopy::new(vec![Prefix::default()], None, None);
        copy.replace(Sections::new(cursor(1, 5), vec![section("a", 5)]))
            .unwrap();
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
    fn only_the_accepted_epoch_replaces_the_copy_with_nothing() {
        let copy = copy_of_a_at_5();
        *copy.accepted_epoch.lock() = Some(Epoch::from_bits(3));
        assert!(copy.replace(Sections::new(cursor(2, 0), vec![])).is_err());
        assert_eq!(copy.cursor(), Some(cursor(1, 5)));
        assert_eq!(copy.replace(Sections::new(cursor(3, 0), vec![])), Ok(()));
        assert!(copy.sections().is_empty());
    }
}
