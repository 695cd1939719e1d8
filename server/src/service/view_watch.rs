//! Follows a view: a service, a cluster or a rollout.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use waypost_api::{ByeReason, Cursor, Progress};

use super::{
    answers::Answers,
    principal::Principal,
    reads::{Consistency, bye_reason},
    turns::Turns,
    view::Subject,
    view_cache::{ComputedView, ViewCache},
};
use crate::{
    error::ApiError,
    feed::{Expired, Watcher},
    limits::{QUEUE_TIMEOUT, QUORUM_CHECK_INTERVAL},
    runtime::unix_time_ms,
};

/// A view on its way to one reader.
pub(crate) struct ViewAnswer {
    pub(crate) json: Bytes,
    pub(crate) exists: bool,
}

/// A view that the reader is known to have.
#[derive(Clone, Copy)]
pub(super) struct Seen {
    /// The view was right at this cursor.
    cursor: Cursor,
    hash: u128,
    exists: bool,
    /// The Unix time at which the view may change without a commit.
    lapses_ms: Option<u64>,
}

impl Seen {
    fn of(computed: &ComputedView) -> Self {
        Self {
            cursor: computed.cursor,
            hash: computed.view.content.hash,
            exists: computed.exists,
            lapses_ms: computed.lapses_ms,
        }
    }

    fn is_same_as(self, other: Self) -> bool {
        (self.cursor.epoch(), self.hash, self.exists) == (other.cursor.epoch(), other.hash, other.exists)
    }
}

/// The reader has the view already.
struct Unchanged;

/// One reader of a view.
pub(crate) struct ViewWatch {
    pub(super) who: Principal,
    pub(super) consistency: Consistency,
    pub(super) subject: Subject,
    pub(super) cache: Arc<ViewCache>,
    pub(super) answers: Arc<Answers>,
    pub(super) turns: Arc<Turns>,
    /// The reader has seen the view as it is at this watcher's cursor, unless `needs_first_view` is set.
    pub(super) watcher: Watcher,
    pub(super) needs_first_view: bool,
    /// Whether the reader's view may be of other grants. It then gets the view at its next deadline. Sending that at once
    /// would make a loop of polls spin, since the cursor stays the same.
    pub(super) may_predate_grants: bool,
    /// The view at the watcher's cursor, if that is known. A change that leaves it as it is then wakes nobody.
    pub(super) seen: Option<Seen>,
    /// Whether the subject existed when the watch began.
    pub(super) existed: bool,
}

impl ViewWatch {
    pub(crate) fn subject(&self) -> &Subject {
        &self.subject
    }

    pub(crate) fn existed_at_start(&self) -> bool {
        self.existed
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.watcher.cursor()
    }

    pub(crate) fn progress(&self) -> Progress {
        self.watcher.progress()
    }

    /// Fails if the watch must end now.
    pub(crate) fn check_open(&self) -> Result<(), ByeReason> {
        bye_reason(self.watcher.feed(), &self.who, self.consistency).map_or(Ok(()), Err)
    }

    /// Answers a read or a long poll, as [`Self::changed`] does. It fails if the answer has to queue for too long.
    pub(crate) async fn poll(&mut self, deadline: Instant) -> Result<Option<ViewAnswer>, ApiError> {
        self.changed(deadline).await.map_err(|reason| match reason {
            ByeReason::Overloaded => self.answers.queue_refusal(),
            reason => reason.into(),
        })
    }

    /// Returns the latest view once it has changed, or `None` at `deadline`. Changes that come faster than the reader
    /// takes them are merged into one.
    pub(crate) async fn changed(&mut self, deadline: Instant) -> Result<Option<ViewAnswer>, ByeReason> {
        if self.seen.is_none() && !self.needs_first_view && !self.may_predate_grants && Instant::now() < deadline {
            Box::pin(self.queued(Self::learn_seen_view)).await?;
        }
        while let Some(changed_at) = self.next_change(deadline).await? {
            let answer = Box::pin(self.queued(async |this| this.view_if_new(changed_at).await)).await?;
            // The view may be from after a revocation.
            self.who.check_current()?;
            if answer.is_some() || Instant::now() >= deadline {
                return Ok(answer);
            }
        }
        Ok(None)
    }

    /// Runs `work`, which may queue for a thread or for room. It fails if that takes too long, or if the watch must end.
    async fn queued<T>(&mut self, work: impl AsyncFnOnce(&mut Self) -> T) -> Result<T, ByeReason> {
        let (feed, who, consistency) = (self.watcher.feed().clone(), self.who.clone(), self.consistency);
        let deadline = Instant::now() + QUEUE_TIMEOUT;
        let given_up = async {
            while Instant::now() < deadline {
                sleep(QUORUM_CHECK_INTERVAL).await;
                if let Some(reason) = bye_reason(&feed, &who, consistency) {
                    return reason;
                }
            }
            ByeReason::Overloaded
        };
        tokio::select! {
            biased;
            done = work(self) => Ok(done),
            reason = given_up => Err(reason),
        }
    }

    /// Finds out which view a reader has that resumes at a cursor. That is possible only if none of the view's sections has
    /// changed since. Otherwise the reader gets the next view, whatever it is.
    async fn learn_seen_view(&mut self) {
        let from = self.watcher.cursor();
        let feed = self.watcher.feed();
        let current = self.cache.at_least(&self.who, feed, &self.subject, from).await;
        if self.watcher.has_no_commit_until(current.cursor) {
            self.seen = Some(Seen::of(&current));
        }
    }

    /// Moves on to a view that is at `cursor` or later, and returns it unless the reader has it already.
    async fn view_if_new(&mut self, cursor: Cursor) -> Option<ViewAnswer> {
        let latest = Mutex::new(None);
        let make = || async {
            let computed = self
                .cache
                .at_least(&self.who, self.watcher.feed(), &self.subject, cursor)
                .await;
            let new = Seen::of(&computed);
            *latest.lock() = Some(new);
            match self.seen {
                Some(old) if old.is_same_as(new) => Err(Unchanged),
                _ => Ok(computed.view),
            }
        };
        let answer = self.answers.charge(&self.who, make).await;
        let seen = latest.into_inner().expect("the view has been computed");
        self.seen = Some(seen);
        self.may_predate_grants = false;
        self.watcher.skip_to(seen.cursor);
        Some(ViewAnswer {
            json: answer.ok()?.into_bytes(),
            exists: seen.exists,
        })
    }

    /// Waits for one of the view's sections to change. Returns a cursor that the next view must have reached.
    async fn next_change(&mut self, deadline: Instant) -> Result<Option<Cursor>, ByeReason> {
        if std::mem::take(&mut self.needs_first_view) {
            return Ok(Some(self.watcher.resync().cursor));
        }
        let lapses_ms = self.seen.and_then(|seen| seen.lapses_ms);
        let due = match lapses_ms {
            Some(time_ms) => Some(Instant::now() + Duration::from_millis(time_ms.saturating_sub(unix_time_ms()))),
            None => self.may_predate_grants.then_some(deadline),
        };
        loop {
            let entries = match self.watcher.advance().await {
                Ok(entries) => entries,
                Err(Expired) => return Ok(Some(self.watcher.resync().cursor)),
            };
            match entries.iter().rfind(|entry| self.subject.is_changed_by(entry)) {
                // A reader that is behind skips to the present, since only the latest view matters.
                Some(_) if self.watcher.is_behind() => return Ok(Some(self.watcher.resync().cursor)),
                Some(last) => return Ok(Some(last.cursor())),
                None if due.is_some_and(|due| Instant::now() >= due) => return Ok(Some(self.watcher.resync().cursor)),
                None if Instant::now() >= deadline && !self.watcher.is_behind() => return Ok(None),
                None => {}
            }
            self.check_open()?;
            let _ = timeout_at(deadline.min(due.unwrap_or(deadline)), self.watcher.woken()).await;
            self.turns.take(&self.who).await;
        }
    }
}
