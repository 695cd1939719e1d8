//! A relay fills its feed from one watch of upstream, and has no part in Raft. Upstream is a member or another relay.

mod authenticator;
mod backfill;
mod copy;
mod token_cache;
mod token_file;
mod upstream;

use std::{convert::Infallible, path::PathBuf, sync::Arc, time::Duration};

use axum::http::{Request, Response};
use bytes::Bytes;
use hyper::body::Incoming;
use parking_lot::Mutex;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::time::sleep;
use waypost_api::{
    CURSOR_HEADER, Candidate, Code, Cursor, Epoch, Name, Prefix, Prefixes, Problem, Role, Section, Status,
};
use waypost_client::ClientBuilder;

use self::{
    authenticator::Authenticator,
    token_cache::TokenCache,
    upstream::{ProblemLog, Upstream},
};
pub(crate) use self::{token_cache::CachedToken, upstream::RelayPath};
use crate::{
    error::ApiError,
    feed::{Condition, Feed},
    limits::{FORWARD_TIMEOUT, QUORUM_CHECK_INTERVAL, TOKEN_RECHECK_INTERVAL},
};

pub(crate) struct RelayConfig {
    pub(crate) name: String,
    pub(crate) upstream: ClientBuilder,
    /// What to hold. With none, the relay holds everything.
    pub(crate) prefixes: Vec<Prefix>,
    pub(crate) data_dir: Option<PathBuf>,
    /// Whether it may serve a group that has no tokens.
    pub(crate) may_be_open: bool,
    /// The epoch of a new group that may replace the copy, whatever that group lacks.
    pub(crate) accepted_epoch: Option<Epoch>,
}

pub(crate) struct Relay {
    name: String,
    may_be_open: bool,
    /// The prefixes as they were given, with their drains. Each is guarded against a new group by itself.
    prefixes: Vec<Prefix>,
    /// The same prefixes, without those that another one covers.
    held: Prefixes,
    accepted_epoch: Option<Epoch>,
    upstream: Arc<Upstream>,
    authenticator: Arc<Authenticator>,
    /// What upstream last said about itself.
    upstream_status: Mutex<Status>,
}

/// Adds the drains of each service in `prefixes`, because a service's view needs them.
fn with_drains(mut prefixes: Vec<Prefix>) -> Vec<Prefix> {
    let services = Prefix::from(Name::trusted("services"));
    let of_services = prefixes.iter().filter(|prefix| services.matches(prefix.as_str()));
    let drains: Vec<Prefix> = of_services
        .map(|prefix| Name::trusted(&prefix.as_str().replacen("services", "drains", 1)).into())
        .collect();
    prefixes.extend(drains);
    prefixes
}

impl Relay {
    /// Reads the saved tokens. Nothing is sent until [`Self::run`].
    pub(crate) fn new(config: RelayConfig) -> anyhow::Result<Self> {
        let RelayConfig {
            name,
            mut upstream,
            prefixes,
            data_dir,
            may_be_open,
            accepted_epoch,
        } = config;
        let tokens = TokenCache::load(data_dir.as_deref())?;
        if let Some(dir) = data_dir {
            upstream = upstream.cache_dir(dir);
        }
        let prefixes = with_drains(prefixes);
        let held: Prefixes = prefixes.iter().cloned().collect();
        let upstream = Arc::new(Upstream::new(upstream, &Candidate::add_to(&held))?);
        let authenticator = Arc::new(Authenticator::new(upstream.clone(), tokens));
        Ok(Self {
            name,
            may_be_open,
            prefixes,
            held,
            accepted_epoch,
            upstream,
            authenticator,
            upstream_status: Mutex::default(),
        })
    }

    /// Follows upstream for ever, and logs why whenever it cannot. It fails only at the start.
    pub(crate) async fn run(self: Arc<Self>) -> anyhow::Result<Infallible> {
        tokio::spawn(self.upstream.clone().report_condition());
        tokio::spawn(self.authenticator.clone().run_rechecks());
        let prefixes: Vec<Prefix> = self.held.iter().chain(&self.prefixes).cloned().collect();
        let mirror = self.upstream.follow(&prefixes, self.accepted_epoch).await?;
        let mut problems = ProblemLog::default();
        loop {
            problems.report(&mirror);
            let knows_leader = self.upstream_status.lock().leader.is_some();
            if self.upstream.is_following()
                && let Ok(status) = self.upstream.client.status().await
            {
                self.upstream
                    .copy
                    .follow_purges(status.cursor, status.purges.unwrap_or_default());
                *self.upstream_status.lock() = status;
                self.authenticator.cache_own_token().await;
            }
            sleep(if knows_leader {
                TOKEN_RECHECK_INTERVAL
            } else {
                QUORUM_CHECK_INTERVAL
            })
            .await;
        }
    }

    /// Saves the copy and the tokens, if the relay has a data directory.
    pub(crate) async fn save(&self) {
        self.upstream.save().await;
        self.authenticator.cache.save().await;
    }

    pub(crate) fn feed(&self) -> &Arc<Feed> {
        self.upstream.feed()
    }

    pub(crate) fn has_copy(&self) -> bool {
        self.upstream.copy.has_data()
    }

    /// Whether the group is known to have no tokens.
    pub(crate) fn is_open(&self) -> bool {
        self.authenticator.cache.is_open()
    }

    /// Returns the token that has taken the place of `old`, whose grants were edited.
    pub(crate) fn successor_of(&self, old: &CachedToken) -> Option<Arc<CachedToken>> {
        self.authenticator.cache.successor_of(old)
    }

    /// Returns the token that `secret` belongs to, or `None` if upstream refuses it.
    pub(crate) async fn authenticate(
        &self,
        secret: &str,
        path: &RelayPath,
    ) -> Result<Option<Arc<CachedToken>>, ApiError> {
        let token = self.authenticator.authenticate(secret, path).await?;
        if !self.may_be_open && token.as_ref().is_some_and(|token| token.is_anonymous()) {
            return Err(self.forbidden(
                "listens beyond loopback, and its group has no tokens; start it with --insecure to accept that",
            ));
        }
        Ok(token)
    }

    /// Returns once the feed holds every write that was acknowledged before the call. It fails if `token` was revoked.
    pub(crate) async fn read_barrier(&self, token: &CachedToken, path: &RelayPath) -> Result<(), ApiError> {
        self.upstream.read_barrier(path).await?;
        self.authenticator.confirm(token).await
    }

    /// Returns once `is_enough` holds, whether or not there is a quorum.
    pub(crate) async fn wait_until(&self, is_enough: impl Fn() -> bool) {
        self.upstream.wait_until(is_enough).await;
    }

    /// Returns the error for something that this relay does not do. `why` continues "the relay NAME".
    pub(crate) fn forbidden(&self, why: &str) -> ApiError {
        ApiError::new(Code::Forbidden, format!("the relay {:?} {why}", self.name))
            .with(|problem| problem.relay = Some(self.name.clone()))
    }

    /// Fails if `prefixes` ask for candidates that the relay cannot get. A subscriber then knows that it takes no part in stages.
    pub(crate) fn check_has_candidates(&self, prefixes: &Prefixes) -> Result<(), ApiError> {
        let is_of_candidates = |prefix: &Prefix| Candidate::section_of(prefix.as_str()).is_some();
        if prefixes.iter().any(is_of_candidates) && self.upstream.lacks_candidates() {
            return Err(self.forbidden("gets no candidates from its upstream; upgrade that"));
        }
        Ok(())
    }

    /// Fails unless the relay holds all that is under `prefix`, which may be one name.
    pub(crate) fn check_holds(&self, prefix: &str) -> Result<(), ApiError> {
        // The reserved name `_` stands for no prefixes at all.
        let section = Candidate::section_of(prefix).unwrap_or(prefix);
        if prefix == "_"
            || self
                .held
                .iter()
                .any(|held| held.matches(prefix) || held.matches(section))
        {
            return Ok(());
        }
        let wanted = if prefix.is_empty() {
            "everything".into()
        } else {
            format!("{prefix:?}")
        };
        let held: Vec<String> = self
            .held
            .iter()
            .take(8)
            .map(|held| format!("{:?}", held.as_str()))
            .collect();
        let held = held.join(", ");
        Err(self.forbidden(&format!(
            "does not hold {wanted}; ask it for what is under {held}, or ask a member"
        )))
    }

    /// Sends a caller's `request` upstream. If it `is_repeatable`, it is sent again after a lost answer. Upstream may
    /// hold it for `wait`, as it does a long poll.
    pub(crate) async fn forward(
        &self,
        request: Request<Bytes>,
        path: &RelayPath,
        is_repeatable: bool,
        wait: Duration,
    ) -> Result<Response<Incoming>, ApiError> {
        self.upstream
            .send(request, path, is_repeatable, FORWARD_TIMEOUT + wait)
            .await
    }

    /// Reads one version of a section from upstream's history, with the caller's `token`. It must be a version that the
    /// relay had reached at the cursor `seen`.
    pub(crate) async fn past_version(
        &self,
        token: &CachedToken,
        path: &RelayPath,
        name: &Name,
        version: u64,
        seen: Cursor,
    ) -> Result<Section, ApiError> {
        // A version never changes, so upstream need only have reached what this relay has seen.
        let name = utf8_percent_encode(name.as_str(), NON_ALPHANUMERIC);
        let target = format!("/v1/sections/{name}?version={version}&consistency=local&min_cursor={seen}");
        let response = self
            .upstream
            .get(&target, token.authorization(), path, FORWARD_TIMEOUT)
            .await?;
        let cursor = response
            .headers()
            .get(CURSOR_HEADER)
            .and_then(|cursor| cursor.to_str().ok()?.parse().ok());
        // In another epoch, the same number is a different version.
        if cursor.is_some_and(|cursor: Cursor| cursor.epoch() != seen.epoch()) {
            return Err(ApiError::unavailable(
                "this relay's copy is from another epoch than upstream's history",
            ));
        }
        let status = response.status();
        let unexpected = |_| ApiError::unavailable(&format!("upstream answers {status} about the version"));
        if status.is_success() {
            return waypost_api::from_slice(response.body()).map_err(unexpected);
        }
        let problem: Problem = waypost_api::from_slice(response.body()).map_err(unexpected)?;
        Err(ApiError(Box::new(problem)))
    }

    pub(crate) fn status(&self) -> Status {
        let upstream = self.upstream_status.lock().clone();
        let mut status = self.upstream.copy.status();
        status.name = self.name.clone();
        status.role = Role::Relay;
        status.oldest_cursor = status.cursor.at(self.feed().oldest_in_memory());
        status.prefixes = self
            .held
            .iter()
            .filter(|prefix| !prefix.as_str().is_empty())
            .cloned()
            .collect();
        status.watchers = self.feed().watchers() as u64;
        status.term = upstream.term;
        status.feature_level = upstream.feature_level;
        status.quota_bytes = upstream.quota_bytes;
        if self.feed().condition() == Condition::Live {
            status.leader = upstream.leader;
        }
        status
    }
}
