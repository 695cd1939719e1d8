//! Follows the commits under some prefixes, as a stream or by a long poll.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    task::yield_now,
    time::{Instant, Sleep, sleep_until, timeout_at},
};
use waypost_api::{ByeReason, Code, Cursor, Prefixes, Progress, SnapshotReason};

use super::{
    backend::Backend,
    principal::Principal,
    reads::{Consistency, bye_reason},
    start::Start,
    turns::Turns,
};
use crate::{
    error::ApiError,
    feed::{Courier, Entry, Expired, Snapshot, Watcher},
    workers::key_of,
};

pub(crate) enum WatchEvent {
    /// The reader must replace what it holds with the watched part of this snapshot.
    Snapshot(Arc<Snapshot>, SnapshotReason),
    /// The next commits that touch the prefixes. There is at least one.
    Commits(Vec<Arc<Entry>>),
    /// Nothing has matched for a whole heartbeat.
    Progress(Progress),
    /// The watch has ended.
    Bye(ByeReason),
}

/// What [`Watch::step`] does first.
enum Phase {
    /// Send this snapshot. The watcher is at its cursor.
    Snapshot(Arc<Snapshot>, SnapshotReason),
    /// Look for commits.
    Reading,
    /// Wait to be woken, and then look for commits.
    Waiting,
}

pub(crate) struct Watch {
    who: Principal,
    turns: Arc<Turns>,
    consistency: Consistency,
    watcher: Watcher,
    phase: Phase,
    /// See [`Start::may_predate_grants`].
    may_predate_grants: bool,
    /// The relay, if the watch is on one and follows the caller's grants. A relay learns of an edit late, when the reader's
    /// cursor may be past it. Another server would continue that cursor, so this watch must make the reader start again.
    relay: Option<Backend>,
    /// The heartbeat's timer. It is kept between events, since moving a timer costs far less than setting one.
    timer: Option<Pin<Box<Sleep>>>,
}

impl Watch {
    pub(super) fn new(
        who: Principal,
        turns: Arc<Turns>,
        consistency: Consistency,
        start: Start,
        relay: Option<Backend>,
    ) -> Self {
        let mut watcher = start.watcher;
        let phase = match start.needs_snapshot {
            Some(reason) => Phase::Snapshot(watcher.resync(), reason),
            None => Phase::Reading,
        };
        Self {
            who,
            turns,
            consistency,
            watcher,
            phase,
            may_predate_grants: start.may_predate_grants,
            relay,
            timer: None,
        }
    }

    /// Returns the cursor that the events so far lead to.
    pub(crate) fn cursor(&self) -> Cursor {
        self.watcher.cursor()
    }

    pub(crate) fn prefixes(&self) -> &Prefixes {
        self.watcher.prefixes()
    }

    pub(crate) fn principal(&self) -> &Principal {
        &self.who
    }

    /// Whether there may be more commits to read at once.
    pub(crate) fn is_behind(&self) -> bool {
        self.watcher.is_behind()
    }

    /// Lets the watchers of other tokens go first. Call it before each piece of a snapshot.
    pub(crate) async fn yield_to_others(&self) {
        self.turns.take(&self.who).await;
    }

    /// Returns the next event. One comes at least every `heartbeat`.
    pub(crate) async fn next(&mut self, heartbeat: Duration) -> WatchEvent {
        let heartbeat_at = Instant::now() + heartbeat;
        loop {
            if self.is_idle() {
                let timer = self.timer.get_or_insert_with(|| Box::pin(sleep_until(heartbeat_at)));
                timer.as_mut().reset(heartbeat_at);
                tokio::select! {
                    biased;
                    () = self.watcher.woken() => {}
                    () = timer => {}
                }
            }
            if let Some(event) = self.step(heartbeat_at).await {
                return event;
            }
        }
    }

    /// Whether there is nothing to do until the watch is woken, or its heartbeat is due.
    pub(crate) fn is_idle(&self) -> bool {
        matches!(self.phase, Phase::Waiting) && !self.is_behind()
    }

    /// Returns a future that ends when an idle watch should take its next [`Self::step`].
    pub(crate) fn next_wake(&self) -> impl Future<Output = ()> + use<> {
        self.watcher.next_wake()
    }

    /// Has `courier` called for new commits. It should send [`Self::ready_commits`].
    pub(crate) fn set_courier(&self, courier: Weak<dyn Courier>) {
        self.watcher.set_courier(courier, key_of(self.who.name()));
    }

    /// Returns the next commits of an idle watch, which may be none. It is `None` if that takes a [`Self::step`].
    pub(crate) fn ready_commits(&mut self) -> Option<Vec<Arc<Entry>>> {
        self.watcher
            .try_advance(|feed| bye_reason(feed, &self.who, self.consistency).is_none())
    }

    /// Returns the next event if there is one, without waiting for a commit. From `heartbeat_at` on, silence gives progress.
    pub(crate) async fn step(&mut self, heartbeat_at: Instant) -> Option<WatchEvent> {
        if std::mem::take(&mut self.may_predate_grants) {
            self.phase = Phase::Snapshot(self.watcher.resync(), SnapshotReason::CursorExpired);
        }
        match std::mem::replace(&mut self.phase, Phase::Waiting) {
            Phase::Snapshot(snapshot, reason) => {
                debug_assert_eq!(snapshot.cursor, self.watcher.cursor());
                self.phase = Phase::Reading;
                return Some(WatchEvent::Snapshot(snapshot, reason));
            }
            Phase::Waiting if self.is_behind() => yield_now().await,
            Phase::Waiting | Phase::Reading => {}
        }
        self.yield_to_others().await;
        // The secret is checked after the read, so that no commit from after a revocation goes out.
        let read = self.watcher.advance().await;
        if let Some(reason) = bye_reason(self.watcher.feed(), &self.who, self.consistency) {
            let goes_on = reason == ByeReason::GrantsChanged && self.restart_with_new_grants();
            return (!goes_on).then_some(WatchEvent::Bye(reason));
        }
        match read {
            Err(Expired) => self.phase = Phase::Snapshot(self.watcher.resync(), SnapshotReason::CursorExpired),
            Ok(entries) if !entries.is_empty() => return Some(WatchEvent::Commits(entries)),
            Ok(_) if Instant::now() >= heartbeat_at => return Some(WatchEvent::Progress(self.watcher.progress())),
            Ok(_) => {}
        }
        None
    }

    /// Goes on with a snapshot of all that the caller may now read, if this is a relay that holds it.
    fn restart_with_new_grants(&mut self) -> bool {
        let Some((who, prefixes)) = self.relay.as_ref().and_then(|relay| relay.with_new_grants(&self.who)) else {
            return false;
        };
        self.who = who;
        self.watcher = Watcher::new(self.watcher.feed().clone(), prefixes, self.watcher.cursor());
        self.phase = Phase::Snapshot(self.watcher.resync(), SnapshotReason::CursorExpired);
        true
    }

    /// Returns the first commits after `from`, where the watch began, or none at `deadline`. Unlike a stream, it fails if
    /// that cursor cannot be continued.
    pub(crate) async fn poll(&mut self, from: Cursor, deadline: Instant) -> Result<Vec<Arc<Entry>>, ApiError> {
        let expired = || {
            ApiError::new(
                Code::CursorExpired,
                format!("{from} cannot be continued; take a new snapshot"),
            )
        };
        if let Phase::Snapshot(..) = self.phase {
            return Err(expired());
        }
        loop {
            let entries = self.watcher.advance().await.map_err(|Expired| expired())?;
            // The poll fails only once the cursor has moved. A new snapshot before that would have the same cursor again.
            if self.may_predate_grants && self.watcher.cursor() > from {
                return Err(expired());
            }
            if !entries.is_empty() || (Instant::now() >= deadline && !self.watcher.is_behind()) {
                return Ok(entries);
            }
            match bye_reason(self.watcher.feed(), &self.who, self.consistency) {
                Some(ByeReason::GrantsChanged) if self.relay.is_some() => return Err(expired()),
                Some(reason) => return Err(reason.into()),
                None => {}
            }
            let _ = timeout_at(deadline, self.watcher.woken()).await;
            self.yield_to_others().await;
        }
    }
}
