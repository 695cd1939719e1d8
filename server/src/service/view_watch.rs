//! Follows a view: a service, a cluster or a rollout.

use std::{ops::RangeInclusive, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};
use waypost_api::{ByeReason, Cursor, Epoch, Progress};

use super::{
    answers::Answers,
    kept_view::KeptView,
    principal::Principal,
    reads::{Consistency, bye_reason},
    turns::Turns,
    view::Subject,
    view_cache::ViewCache,
    view_steps::{Difference, Encoded},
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
    /// Whether `json` is a patch to the view that the reader has.
    pub(crate) is_patch: bool,
    pub(crate) exists: bool,
}

/// Says which view a reader has: the one that held throughout these commits.
#[derive(Clone)]
pub(super) struct Seen {
    epoch: Epoch,
    commits: RangeInclusive<u64>,
}

impl Seen {
    pub(super) fn at(cursor: Cursor) -> Self {
        Self {
            epoch: cursor.epoch(),
            commits: cursor.commit()..=cursor.commit(),
        }
    }
}

/// What a reader needs to get from the view that it has to the latest.
struct Update {
    cursor: Cursor,
    exists: bool,
    lapses_ms: Option<u64>,
    /// This is `None` if the reader has the view already.
    json: Option<Encoded>,
    is_patch: bool,
}

impl Update {
    fn new(view: &KeptView, json: Option<Encoded>, is_patch: bool) -> Self {
        Self {
            cursor: view.cursor,
            exists: view.exists,
            lapses_ms: view.lapses_ms,
            json,
            is_patch,
        }
    }

    /// Returns the update for a reader that has `seen`, unless the whole view would have to be encoded for it.
    fn if_ready(view: &KeptView, seen: Option<&Seen>, takes_patches: bool, purged_through: u64) -> Option<Self> {
        let seen = seen.filter(|seen| seen.epoch == view.cursor.epoch());
        match seen.map(|seen| view.steps.since(&seen.commits, view.cursor.commit(), purged_through)) {
            Some(Difference::None) => Some(Self::new(view, None, false)),
            Some(Difference::Patch(patch)) if takes_patches => Some(Self::new(view, Some(patch), true)),
            _ => Some(Self::new(view, Some(view.whole.clone()?), false)),
        }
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
    /// The view that the reader has, if that is known. A change that leaves it as it is then wakes nobody.
    pub(super) seen: Option<Seen>,
    /// The Unix time at which that view may change without a commit.
    pub(super) lapses_ms: Option<u64>,
    /// Whether the reader has resumed, and the cache may not hold the view that it has.
    pub(super) needs_baseline: bool,
    /// Whether the reader applies patches.
    pub(crate) takes_patches: bool,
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
        if Instant::now() < deadline && std::mem::take(&mut self.needs_baseline) {
            Box::pin(self.queued(Self::keep_baseline)).await?;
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

    /// Has the cache hold the view before it changes, so that the change can be told from no change, and sent as a patch.
    async fn keep_baseline(&mut self) {
        let cursor = self.watcher.cursor();
        let read = self.cache.read(
            &self.who,
            &self.subject,
            cursor,
            |view| Some(view.lapses_ms),
            |view| view.lapses_ms,
        );
        self.lapses_ms = read.await;
    }

    /// Returns what takes the reader to a view that is at `cursor` or later.
    async fn update_to(&self, cursor: Cursor) -> Update {
        let (seen, takes_patches) = (self.seen.clone(), self.takes_patches);
        let purged_through = self.watcher.feed().snapshot().purges.through;
        let quickly = move |view: &KeptView| Update::if_ready(view, seen.as_ref(), takes_patches, purged_through);
        let first = quickly.clone();
        let slowly = move |view: &mut KeptView| {
            first(view).unwrap_or_else(|| {
                let whole = view.encode();
                Update::new(view, Some(whole), false)
            })
        };
        self.cache.read(&self.who, &self.subject, cursor, quickly, slowly).await
    }

    /// Moves on to a view that is at `cursor` or later, and returns it unless the reader has it already.
    async fn view_if_new(&mut self, cursor: Cursor) -> Option<ViewAnswer> {
        // After a lapse, a cursor no longer says which view the reader has.
        if self.lapses_ms.is_some_and(|time_ms| time_ms <= unix_time_ms()) {
            self.seen = None;
        }
        let latest = Mutex::new(None);
        let make = || async {
            let update = self.update_to(cursor).await;
            latest.lock().insert(update).json.take().ok_or(Unchanged)
        };
        let answer = self.answers.charge(&self.who, make).await;
        let update = latest.into_inner().expect("the view has been read");
        self.seen = Some(Seen::at(update.cursor));
        self.lapses_ms = update.lapses_ms;
        self.may_predate_grants = false;
        self.needs_baseline = false;
        self.watcher.skip_to(update.cursor);
        Some(ViewAnswer {
            json: answer.ok()?.into_bytes(),
            is_patch: update.is_patch,
            exists: update.exists,
        })
    }

    /// Waits for one of the view's sections to change. Returns a cursor that the next view must have reached.
    async fn next_change(&mut self, deadline: Instant) -> Result<Option<Cursor>, ByeReason> {
        if std::mem::take(&mut self.needs_first_view) {
            return Ok(Some(self.watcher.resync().cursor));
        }
        let due = match self.lapses_ms {
            Some(time_ms) => Some(Instant::now() + Duration::from_millis(time_ms.saturating_sub(unix_time_ms()))),
            None => self.may_predate_grants.then_some(deadline),
        };
        loop {
            let entries = match self.watcher.advance().await {
                Ok(entries) => entries,
                Err(Expired) => return Ok(Some(self.watcher.resync().cursor)),
            };
            let mut own = entries.iter().filter(|entry| self.subject.is_changed_by(entry));
            let first = own.next();
            if let Some(seen) = &mut self.seen {
                let unchanged_through =
                    first.map_or(self.watcher.cursor().commit(), |first| first.cursor().commit() - 1);
                seen.commits = *seen.commits.start()..=unchanged_through;
            }
            match own.next_back().or(first) {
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
