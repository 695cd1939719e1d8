//! Checks callers' secrets by asking upstream whose they are. A relay holds no tokens of its own.

use std::sync::Arc;

use axum::http::{HeaderValue, StatusCode};
use futures_util::{StreamExt, stream};
use tokio::{
    sync::{Mutex, MutexGuard},
    time::{sleep, timeout},
};
use waypost_api::ByeReason;

use super::{
    token_cache::{CachedToken, TokenCache},
    upstream::{RelayPath, Upstream},
};
use crate::{
    error::ApiError,
    limits::{LEADER_TIMEOUT, TOKEN_RECHECK_INTERVAL},
    net::{SecretHash, hash_secret},
};

/// The most lookups that wait for upstream at once.
const MAX_LOOKUPS: usize = 32;

pub(super) struct Authenticator {
    upstream: Arc<Upstream>,
    pub(super) cache: TokenCache,
    /// A lookup holds one of these locks, chosen by its secret. So a crowd that shares a secret causes one lookup.
    lookups: [Mutex<()>; MAX_LOOKUPS],
}

fn bearer_header(secret: &str) -> Option<HeaderValue> {
    if secret.is_empty() {
        None
    } else {
        HeaderValue::try_from(format!("Bearer {secret}")).ok()
    }
}

impl Authenticator {
    pub(super) fn new(upstream: Arc<Upstream>, cache: TokenCache) -> Self {
        Self {
            upstream,
            cache,
            lookups: Default::default(),
        }
    }

    /// Returns the token that `secret` belongs to, or `None` if upstream refuses it. The secret is empty if the caller
    /// sent none. While upstream cannot be reached, its last answer stands.
    pub(super) async fn authenticate(
        &self,
        secret: &str,
        path: &RelayPath,
    ) -> Result<Option<Arc<CachedToken>>, ApiError> {
        let hash = hash_secret(secret.as_bytes());
        let usable = || {
            self.cache
                .find(&hash)
                .filter(|token| (token.is_fresh() && token.check_valid().is_ok()) || !self.upstream.should_wait())
        };
        let look_up = async {
            let _lookup = self.lock_for(&hash).await;
            match usable() {
                Some(token) => Ok(Some(token)),
                None => {
                    self.look_up(&hash, bearer_header(secret), path, !self.upstream.is_following())
                        .await
                }
            }
        };
        let token = match usable() {
            Some(token) => Some(token),
            None => {
                let late = |_| Err(ApiError::unavailable("upstream has not said whose token this is"));
                match timeout(LEADER_TIMEOUT, Box::pin(look_up)).await.unwrap_or_else(late) {
                    Ok(answer) => answer,
                    Err(error) => Some(self.cache.find(&hash).ok_or(error)?),
                }
            }
        };
        let token = token.filter(|token| token.check_valid() != Err(ByeReason::Unauthenticated));
        if let Some(token) = &token {
            token.mark_used(|| bearer_header(secret));
        }
        Ok(token)
    }

    /// Fails unless a quorum has lately confirmed `token`.
    ///
    /// A linearizable read calls this, because an answer that served through an outage must not open what was written since.
    pub(super) async fn confirm(&self, token: &CachedToken) -> Result<(), ApiError> {
        if !token.is_confirmed() {
            let _lookup = self.lock_for(&token.hash).await;
            if token.check_valid().is_ok() && !token.is_confirmed() {
                self.recheck(token).await?;
            }
        }
        Ok(token.check_valid()?)
    }

    /// Caches the relay's own token. Other relays with the same token may come for its copy once the group is down, when
    /// it can no longer ask.
    pub(super) async fn cache_own_token(&self) {
        let Some(header) = waypost_client::relay::authorization(&self.upstream.client) else {
            return;
        };
        let secret = header.to_str().unwrap_or_default().trim_start_matches("Bearer ");
        let _ = self.authenticate(secret, &RelayPath::default()).await;
    }

    /// Asks again about the secrets that are in use, so that a revocation ends their streams here too. It never returns.
    pub(super) async fn run_rechecks(self: Arc<Self>) {
        loop {
            sleep(TOKEN_RECHECK_INTERVAL / 8).await;
            self.cache.save().await;
            if self.upstream.is_following() {
                let this = &*self;
                let recheck = |token: Arc<CachedToken>| async move { drop(this.recheck(&token).await) };
                stream::iter(self.cache.due_for_recheck())
                    .for_each_concurrent(MAX_LOOKUPS, recheck)
                    .await;
            }
        }
    }

    async fn lock_for(&self, hash: &SecretHash) -> MutexGuard<'_, ()> {
        self.lookups[usize::from(hash[0]) % MAX_LOOKUPS].lock().await
    }

    async fn recheck(&self, token: &CachedToken) -> Result<(), ApiError> {
        self.look_up(&token.hash, token.authorization(), &RelayPath::default(), false)
            .await
            .map(drop)
    }

    /// Asks upstream about a secret, and records the answer. If `is_local`, upstream may answer without a quorum.
    async fn look_up(
        &self,
        hash: &SecretHash,
        authorization: Option<HeaderValue>,
        path: &RelayPath,
        is_local: bool,
    ) -> Result<Option<Arc<CachedToken>>, ApiError> {
        let target = if is_local {
            "/v1/whoami?consistency=local"
        } else {
            "/v1/whoami"
        };
        let response = self
            .upstream
            .get(target, authorization, path, TOKEN_RECHECK_INTERVAL)
            .await?;
        let answer = match (response.status(), waypost_api::from_slice(response.body())) {
            (StatusCode::OK, Ok(token)) => Some(token),
            (StatusCode::UNAUTHORIZED, _) => None,
            (status, _) => {
                return Err(ApiError::unavailable(&format!(
                    "upstream answers {status} about the token"
                )));
            }
        };
        let recorded = self.cache.record(hash, answer, is_local);
        if recorded.has_revoked {
            self.upstream.feed().wake_all();
        }
        Ok(recorded.token)
    }
}
