//! A relay's link to upstream: follows it into the local copy, and sends it requests.

use std::{collections::HashSet, sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    http::{HeaderValue, Request, Response, header},
};
use bytes::Bytes;
use hyper::body::Incoming;
use tokio::{
    sync::SetOnce,
    time::{Instant, timeout},
};
use waypost_api::{Code, Epoch, Prefix, Prefixes, RELAY_HEADER};
use waypost_client::{Client, ClientBuilder, Error, Mirror, MirrorState, NewGroup, relay};

use super::{backfill::Backfill, copy::LocalCopy};
use crate::{
    error::ApiError,
    feed::{Condition, Feed},
    limits::{
        LEADER_TIMEOUT, MAX_BACKUP_RECORD_BYTES, MAX_RELAY_HOPS, MAX_RING_BYTES, QUORUM_LOST, RELAY_LAST_TRY_TIMEOUT,
    },
    net::random_id,
};

/// The most different errors that are logged in one outage.
const MAX_LOGGED_ERRORS: usize = 16;

/// The ids of the relays that a request has come through. It is empty for a request straight from a client.
#[derive(Clone, Default)]
pub(crate) struct RelayPath(pub(crate) Vec<String>);

pub(super) struct Upstream {
    /// This relay's id in a [`RelayPath`]. It is drawn at each start.
    id: HeaderValue,
    pub(super) client: Client,
    pub(super) copy: Arc<LocalCopy>,
    /// This is set once the saved copy has been read.
    mirror: SetOnce<Mirror>,
    started: Instant,
}

impl Upstream {
    /// Prepares to follow the prefixes `held`. Nothing is sent until [`Self::follow`].
    pub(super) fn new(builder: ClientBuilder, held: &Prefixes) -> anyhow::Result<Self> {
        let id = HeaderValue::from(random_id()?);
        let client = relay::client(builder, id.clone())?;
        let copy = Arc::new_cyclic(|copy| {
            let backfill = Backfill::new(client.clone(), held.clone(), copy.clone());
            LocalCopy::new(Arc::new(Feed::new(Arc::new(backfill), MAX_RING_BYTES)))
        });
        Ok(Self {
            id,
            client,
            copy,
            mirror: SetOnce::new(),
            started: Instant::now(),
        })
    }

    pub(super) fn feed(&self) -> &Arc<Feed> {
        &self.copy.feed
    }

    /// Reads the saved copy, and starts following `prefixes` in the background.
    pub(super) async fn follow(&self, prefixes: &[Prefix], accepted_epoch: Option<Epoch>) -> anyhow::Result<Mirror> {
        let copy = self.copy.clone();
        let sink: relay::Sink = Arc::new(move |sections, update| copy.update(sections, update));
        let mut builder = relay::mirror(&self.client, prefixes, sink);
        if let Some(epoch) = accepted_epoch {
            builder = builder.accept_epoch(epoch);
        }
        let mirror = builder.await?;
        let _ = self.mirror.set(mirror.clone());
        Ok(mirror)
    }

    /// Keeps the feed's condition in step with upstream. It never returns.
    ///
    /// It reports a loss only after a delay, so that watchers do not hear of a move to another endpoint.
    pub(super) async fn report_condition(self: Arc<Self>) {
        let mut following = self.copy.is_following.subscribe();
        loop {
            let _ = following.wait_for(|is_following| *is_following).await;
            if self.feed().set_condition(Condition::Live) {
                tracing::info!(cursor = %self.feed().snapshot().cursor, "following upstream");
            }
            let _ = following.wait_for(|is_following| !is_following).await;
            let delay = if self.is_long_stale() {
                RELAY_LAST_TRY_TIMEOUT
            } else {
                QUORUM_LOST
            };
            let is_lost = timeout(delay, following.wait_for(|is_following| *is_following))
                .await
                .is_err();
            if is_lost && self.feed().set_condition(Condition::NoQuorum) {
                tracing::warn!("out of touch with a quorum; only local reads are served");
            }
        }
    }

    fn is_long_stale(&self) -> bool {
        match self.mirror.get().map(Mirror::state) {
            Some(MirrorState::Stale { since, .. }) => since.elapsed().is_ok_and(|age| age >= QUORUM_LOST),
            _ => false,
        }
    }

    pub(super) async fn save(&self) {
        if let Some(mirror) = self.mirror.get() {
            mirror.save().await;
        }
    }

    pub(super) fn is_following(&self) -> bool {
        *self.copy.is_following.borrow()
    }

    /// Whether the relay keeps an old copy, because upstream is a new group that lacks the data.
    fn is_held_back(&self) -> bool {
        self.mirror.get().is_some_and(|mirror| mirror.new_group().is_some())
    }

    /// Whether there is a copy, and upstream has not granted the candidates of staged rollouts with it.
    pub(super) fn lacks_candidates(&self) -> bool {
        self.copy.has_data() && self.mirror.get().is_some_and(|mirror| !mirror.has_candidates())
    }

    /// Whether a request should wait for upstream. It should not once upstream is known to be gone.
    pub(super) fn should_wait(&self) -> bool {
        let is_starting = self.started.elapsed() < QUORUM_LOST;
        !self.is_held_back() && (self.is_following() || self.feed().condition() != Condition::NoQuorum || is_starting)
    }

    /// Returns the error for a read that must be current, and cannot be.
    fn not_current(&self) -> ApiError {
        if self.is_held_back() {
            // This does not name the missing prefixes, which the caller's token may not be allowed to know.
            ApiError::unavailable(
                "this relay keeps an old copy, because its group was founded anew and lacks that data",
            )
        } else {
            ApiError::no_quorum()
        }
    }

    /// Returns once the feed holds every write that was acknowledged before the call.
    ///
    /// A request from another relay fails as soon as upstream is lost, because this relay may be waiting for that one.
    pub(super) async fn read_barrier(&self, path: &RelayPath) -> Result<(), ApiError> {
        let is_from_relay = !path.0.is_empty();
        let mut following = self.copy.is_following.subscribe();
        let synced = async { self.mirror.wait().await.sync().await };
        let wait = if self.should_wait() {
            LEADER_TIMEOUT
        } else {
            Duration::ZERO
        };
        tokio::select! {
            synced = timeout(wait, synced) => synced.map_err(|_| self.not_current())?,
            _ = following.wait_for(|is_following| !is_following), if is_from_relay => return Err(self.not_current()),
        }
        // `report_condition` may not have run yet.
        if self.is_following() {
            self.feed().set_condition(Condition::Live);
        }
        Ok(())
    }

    /// Returns once `is_enough` holds, whether or not there is a quorum. It is asked after each update of the copy.
    pub(super) async fn wait_until(&self, is_enough: impl Fn() -> bool) {
        let mut moved = self.copy.moved.subscribe();
        // Without this, a commit outside the prefixes would move the cursor only at the next heartbeat.
        let sync = async {
            self.mirror.wait().await.sync().await;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            _ = moved.wait_for(|()| is_enough()) => {}
            () = sync => {}
        }
    }

    /// Sends a caller's `request` upstream. If it `is_repeatable`, it is sent again after a lost answer.
    pub(super) async fn send(
        &self,
        mut request: Request<Bytes>,
        path: &RelayPath,
        is_repeatable: bool,
        limit: Duration,
    ) -> Result<Response<Incoming>, ApiError> {
        let ids = &path.0;
        let is_loop = ids.len() >= MAX_RELAY_HOPS || ids.iter().any(|id| *id == self.id);
        // Relays may list each other, and in an outage a request would otherwise try every order of them.
        let is_dead_end = !ids.is_empty() && !self.is_following();
        if is_loop || is_dead_end {
            return Err(ApiError::unavailable("this relay has no way to a member"));
        }
        for id in ids.iter().filter_map(|id| HeaderValue::from_str(id).ok()) {
            request.headers_mut().append(RELAY_HEADER, id);
        }
        relay::forward(&self.client, &request, is_repeatable, limit).await.map_err(|error| match error {
            Error::OutcomeUnknown(why) => ApiError::new(
                Code::OutcomeUnknown,
                format!("upstream may have taken the write ({why}); read to find out, or retry with the same Idempotency-Key"),
            ),
            Error::Unavailable(why) => ApiError::unavailable(&format!("this relay cannot reach upstream ({why})")),
            error => ApiError::invalid(error.to_string()),
        })
    }

    /// Reads `target` from upstream with a caller's `authorization`. The body may be as large as one section.
    pub(super) async fn get(
        &self,
        target: &str,
        authorization: Option<HeaderValue>,
        path: &RelayPath,
        limit: Duration,
    ) -> Result<Response<Bytes>, ApiError> {
        let mut request = Request::get(target)
            .body(Bytes::new())
            .map_err(|error| ApiError::invalid(error.to_string()))?;
        if let Some(authorization) = authorization {
            request.headers_mut().insert(header::AUTHORIZATION, authorization);
        }
        let (head, body) = self.send(request, path, true, limit).await?.into_parts();
        match timeout(limit, to_bytes(Body::new(body), MAX_BACKUP_RECORD_BYTES)).await {
            Ok(Ok(body)) => Ok(Response::from_parts(head, body)),
            _ => Err(ApiError::unavailable("upstream's answer did not arrive whole")),
        }
    }
}

/// Logs why a mirror cannot follow upstream, once for each reason.
#[derive(Default)]
pub(super) struct ProblemLog {
    new_group: Option<NewGroup>,
    /// The errors that have been logged since the mirror last worked.
    errors: HashSet<String>,
}

impl ProblemLog {
    pub(super) fn report(&mut self, mirror: &Mirror) {
        let new_group = mirror.new_group();
        if let Some(group) = &new_group
            && new_group != self.new_group
        {
            tracing::warn!(
                "{group}; the relay keeps its copy until that data is back or a backup is restored. \
                 To accept the group as it is, restart the relay with --accept-epoch {}",
                group.epoch
            );
        }
        self.new_group = new_group;
        let Some(error) = mirror.last_error() else {
            self.errors.clear();
            return;
        };
        if self.new_group.is_none() && self.errors.len() < MAX_LOGGED_ERRORS && self.errors.insert(error.to_string()) {
            let advice = if error.code().is_some() {
                "; check the relay's token and --prefix"
            } else {
                ""
            };
            tracing::warn!(reason = error.to_string(), "cannot follow upstream{advice}");
        }
    }
}
