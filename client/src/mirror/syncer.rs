//! Keeps a mirror's copy current.
//!
//! With each member, the task first syncs by polling, which proves that the copy is current. It
//! then follows that member by the chosen [`Delivery`] until something fails.

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::future::join_all;
use serde::de::DeserializeOwned;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use waypost_api::{ByeReason, Changes, Code, Commit, Cursor, Prefixes, Snapshot, Status, limits::QUORUM_LOST};

use super::{
    MirrorState,
    copy::LocalCopy,
    sections::{Diverged, Sections},
};
use crate::{
    Client, Error, Event,
    endpoints::Endpoint,
    transport::{Call, Failure, READ_TIMEOUT},
    watch::{EventReader, stream_call},
};

/// How long a long poll waits. With the client's attempt timeout on top, a silent member is noticed
/// within 5 s.
const LONG_POLL_WAIT: Duration = Duration::from_millis(2500);
/// The longest random pause before reconnecting, which spreads out the return of a lost member's
/// watchers.
const MAX_RECONNECT_JITTER: Duration = Duration::from_millis(400);
/// How long a member must serve the mirror for the backoff to be reset.
const MIN_STABLE_LIFETIME: Duration = Duration::from_secs(2);

/// How a mirror learns of changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Delivery {
    /// One stream of server-sent events. It is the cheapest and the quickest.
    #[default]
    Stream,
    /// Long polls, for a proxy that holds streams back.
    LongPoll,
    /// A poll at this interval, which holds no request open.
    Poll(Duration),
}

/// The task that keeps a mirror's copy current.
pub(super) struct Syncer {
    pub(super) client: Client,
    pub(super) prefixes: Prefixes,
    /// Whether to ask for the empty prefix explicitly. A token that may not read everything is then
    /// refused, and does not silently get less.
    pub(super) wants_all: bool,
    /// The prefixes together with those of their candidates, if the mirror wants candidates.
    pub(super) with_candidates: Option<Prefixes>,
    /// Whether requests ask for `with_candidates`.
    pub(super) asks_for_candidates: bool,
    pub(super) delivery: Delivery,
    pub(super) deltas: bool,
    pub(super) copy: Arc<LocalCopy>,
    /// Counts the users' requests to sync now.
    pub(super) requests: watch::Receiver<u64>,
    /// When the copy was last known to be current.
    pub(super) current_at: SystemTime,
    /// Whether the copy has diverged from the group, so that only a snapshot can repair it.
    pub(super) needs_snapshot: bool,
    /// Whether a member in this round has offered a new group that the mirror refuses to follow.
    pub(super) has_met_new_group: bool,
    /// How many rounds over the members there have been since one last served for
    /// [`MIN_STABLE_LIFETIME`].
    pub(super) failed_rounds: u32,
}

impl Syncer {
    pub(super) async fn run(mut self) {
        loop {
            let pause = match self.round().await {
                Some(served_for) => {
                    if served_for >= MIN_STABLE_LIFETIME {
                        self.failed_rounds = 0;
                    }
                    MAX_RECONNECT_JITTER.mul_f64(fastrand::f64())
                }
                None => {
                    if !self.has_met_new_group {
                        self.copy.set_new_group(None);
                    }
                    self.take_best_local_copy().await;
                    self.copy.health.send_modify(|health| health.is_settled = true);
                    Duration::ZERO
                }
            };
            self.failed_rounds = self.failed_rounds.saturating_add(1);
            sleep(pause + crate::Backoff::QUICK.delay(self.failed_rounds, &mut fastrand::Rng::new())).await;
        }
    }

    /// Follows the first member that can be synced with, and returns how long that lasted. Returns
    /// `None` if no member could be synced with.
    async fn round(&mut self) -> Option<Duration> {
        self.has_met_new_group = false;
        for endpoint in self.client.endpoints() {
            let mut served_for = None;
            let failure = match self.first_sync(&endpoint).await {
                Ok(()) => {
                    // A member that has just answered gets the shortest timeout, so that its
                    // silence is soon noticed.
                    let since = Instant::now();
                    let failed_rounds = std::mem::take(&mut self.failed_rounds);
                    let Err(failure) = self.follow(&endpoint).await;
                    self.failed_rounds = failed_rounds;
                    served_for = Some(since.elapsed());
                    failure
                }
                Err(failure) => failure,
            };
            tracing::debug!(%endpoint, ?failure, "the mirror leaves a member");
            self.client.failed(&endpoint);
            self.copy
                .set_state(MirrorState::Stale { since: self.current_at }, Some(failure.into()));
            if served_for.is_some() {
                return served_for;
            }
        }
        None
    }

    async fn follow(&mut self, endpoint: &Endpoint) -> Result<Infallible, Failure> {
        let mut requests = self.requests.clone();
        let mut sync_wanted = async |copy: Arc<LocalCopy>| {
            let synced = copy.health.borrow().synced;
            if requests.wait_for(|requested| *requested > synced).await.is_err() {
                std::future::pending().await
            }
        };
        match self.delivery {
            Delivery::Stream => {
                let call = self.after_copy(stream_call("/v1/watch"));
                let mut reader = EventReader::new(self.client.open(endpoint, &call, 0).await?);
                let mut pages = Vec::new();
                loop {
                    // Constant requests to sync must not leave the stream unread.
                    tokio::select! {
                        biased;
                        event = reader.next() => self.apply_event(event?, &mut pages, endpoint).await?,
                        () = sync_wanted(self.copy.clone()) => self.sync(endpoint).await?,
                    }
                }
            }
            Delivery::LongPoll => loop {
                let call = self.after_copy(Call::get("/v1/changes")).with_wait(LONG_POLL_WAIT);
                tokio::select! {
                    changes = self.fetch(endpoint, &call, 0) => match changes {
                        Err(failure) if is_expired(&failure) => self.sync(endpoint).await?,
                        changes => {
                            self.apply_changes(changes?, endpoint).await?;
                            self.mark_current(endpoint);
                        }
                    },
                    () = sync_wanted(self.copy.clone()) => self.sync(endpoint).await?,
                }
            },
            Delivery::Poll(interval) => loop {
                let _ = tokio::time::timeout(interval, sync_wanted(self.copy.clone())).await;
                self.sync(endpoint).await?;
            },
        }
    }

    /// Syncs with a member or a relay, and leaves the candidates out if it does not grant them.
    async fn first_sync(&mut self, endpoint: &Endpoint) -> Result<(), Failure> {
        self.asks_for_candidates = self.with_candidates.is_some();
        match self.sync(endpoint).await {
            Err(failure) if self.asks_for_candidates && is_forbidden(&failure) => {
                self.asks_for_candidates = false;
                self.sync(endpoint).await
            }
            result => result,
        }
    }

    /// Brings the copy up to the group's present.
    async fn sync(&mut self, endpoint: &Endpoint) -> Result<(), Failure> {
        let requested = *self.requests.borrow();
        self.poll_until_current(endpoint, false).await?;
        self.mark_current(endpoint);
        self.copy.health.send_modify(|health| health.synced = requested);
        self.copy.set_new_group(None);
        self.copy.set_state(MirrorState::Live, None);
        Ok(())
    }

    /// Polls until there is no more, or takes a snapshot if the cursor cannot be continued.
    async fn poll_until_current(&mut self, endpoint: &Endpoint, local: bool) -> Result<(), Failure> {
        let read = |call: Call| if local { call.local() } else { call };
        while self.copy.cursor().is_some()
            && !self.needs_snapshot
            && self.copy.has_candidates() == self.asks_for_candidates
        {
            let call = read(self.after_copy(Call::get("/v1/changes")));
            match self.fetch::<Changes>(endpoint, &call, self.failed_rounds).await {
                Ok(changes) if changes.more => self.apply_changes(changes, endpoint).await?,
                Ok(changes) => return self.apply_changes(changes, endpoint).await,
                Err(failure) if is_expired(&failure) => break,
                Err(failure) => return Err(failure),
            }
        }
        let call = read(self.under_prefixes(Call::get("/v1/snapshot")));
        let Snapshot { cursor, sections, .. } = self.fetch(endpoint, &call, self.failed_rounds).await?;
        // Only a quorum may take the copy anywhere but forwards.
        if local && !self.copy.cursor().is_none_or(|held| held <= cursor) {
            return Ok(());
        }
        self.apply_snapshot(Sections::new(cursor, sections), endpoint)
    }

    /// Moves the copy on to the highest cursor of its epoch that any member holds. This is the best
    /// that can be done without a quorum.
    async fn take_best_local_copy(&mut self) {
        let endpoints = self.client.endpoints();
        let call = Call::get("/v1/status");
        let statuses = join_all(
            endpoints
                .iter()
                .map(|endpoint| self.fetch::<Status>(endpoint, &call, 0)),
        )
        .await;
        let held = self.copy.cursor();
        if held.is_some() {
            self.asks_for_candidates = self.copy.has_candidates();
        }
        let mut offers: Vec<(Cursor, &Endpoint)> = statuses
            .into_iter()
            .zip(&endpoints)
            .filter_map(|(status, endpoint)| Some((status.ok()?.cursor, endpoint)))
            .collect();
        offers.retain(|(cursor, _)| *cursor != Cursor::default() && held.is_none_or(|held| held < *cursor));
        offers.sort_by_key(|(cursor, _)| std::cmp::Reverse(cursor.commit()));
        for (_, endpoint) in offers {
            if self.poll_until_current(endpoint, true).await.is_ok() {
                self.client.discover(endpoint);
                break;
            }
        }
    }

    fn under_prefixes(&self, call: Call) -> Call {
        match &self.with_candidates {
            Some(all) if self.asks_for_candidates && *all != Prefixes::default() => call.with_prefixes(all),
            _ if self.wants_all || self.asks_for_candidates => call.with("prefix", ""),
            _ => call.with_prefixes(&self.prefixes),
        }
    }

    /// Makes `call` ask for the changes after the copy's cursor.
    fn after_copy(&self, call: Call) -> Call {
        self.under_prefixes(call)
            .with("cursor", self.copy.cursor().unwrap_or_default())
            .with("delta", self.deltas)
    }

    async fn fetch<T: DeserializeOwned>(&self, endpoint: &Endpoint, call: &Call, round: u32) -> Result<T, Failure> {
        self.client.open(endpoint, call, round).await?.json(READ_TIMEOUT).await
    }

    /// Records that `endpoint` has just shown the copy to be current.
    fn mark_current(&mut self, endpoint: &Endpoint) {
        self.current_at = SystemTime::now();
        self.client.observe_cursor(self.copy.cursor().unwrap_or_default(), true);
        self.client.discover(endpoint);
    }

    /// Applies one event of a stream. `pages` collects the sections of a snapshot until its last
    /// page has arrived.
    async fn apply_event(
        &mut self,
        event: Event,
        pages: &mut Vec<waypost_api::Section>,
        endpoint: &Endpoint,
    ) -> Result<(), Failure> {
        match event {
            Event::Commit(commit) => self.apply_commit(commit, endpoint).await?,
            Event::Progress(progress) => self.copy.progress(progress.cursor),
            Event::Snapshot(mut page) => {
                if page.page == 0 {
                    pages.clear();
                }
                pages.append(&mut page.sections);
                if page.more {
                    return Ok(());
                }
                let sections = Sections::new(page.cursor, std::mem::take(pages));
                // A sync may have overtaken the stream.
                if !self.copy.cursor().is_some_and(|held| held > page.cursor) {
                    self.apply_snapshot(sections, endpoint)?;
                }
            }
            Event::Bye(bye) => {
                if bye.reason == ByeReason::NoQuorum {
                    self.current_at = self.current_at.min(SystemTime::now() - QUORUM_LOST);
                }
                return Err(Failure::NotDone(format!(
                    "{endpoint}: the member ended the stream ({:?})",
                    bye.reason
                )));
            }
        }
        self.mark_current(endpoint);
        Ok(())
    }

    async fn apply_changes(&mut self, changes: Changes, endpoint: &Endpoint) -> Result<(), Failure> {
        for commit in changes.commits {
            self.apply_commit(commit, endpoint).await?;
        }
        self.client.observe_cursor(changes.cursor, false);
        self.copy.progress(changes.cursor);
        Ok(())
    }

    async fn apply_commit(&mut self, commit: Commit, endpoint: &Endpoint) -> Result<(), Failure> {
        self.copy.let_readers_run().await;
        let cursor = commit.cursor;
        self.client.observe_cursor(cursor, false);
        self.copy.commit(commit).map_err(|Diverged| {
            self.needs_snapshot = true;
            Failure::NotDone(format!(
                "{endpoint}: commit {cursor} does not follow from the mirror's copy"
            ))
        })
    }

    fn apply_snapshot(&mut self, sections: Sections, endpoint: &Endpoint) -> Result<(), Failure> {
        self.client.observe_cursor(sections.cursor(), false);
        // This is set first, because whoever is woken by the new sections may ask.
        let had_candidates = self.copy.has_candidates();
        self.copy.set_has_candidates(self.asks_for_candidates);
        if let Err(group) = self.copy.replace(sections) {
            self.copy.set_has_candidates(had_candidates);
            let failure = Failure::NotDone(format!("{endpoint}: {group}"));
            self.has_met_new_group = true;
            self.copy.set_new_group(Some(group));
            return Err(failure);
        }
        self.needs_snapshot = false;
        Ok(())
    }
}

fn is_forbidden(failure: &Failure) -> bool {
    matches!(failure, Failure::Final(error) if error.code() == Some(Code::Forbidden))
}

fn is_expired(failure: &Failure) -> bool {
    matches!(failure, Failure::Final(Error::Refused(problem)) if problem.code == Code::CursorExpired)
}
