//! Remembers what upstream has said about callers' secrets.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::SystemTime,
};

use axum::http::HeaderValue;
use parking_lot::Mutex;
use tokio::time::Instant;
use waypost_api::{ByeReason, Token, TokenLimits};

use super::token_file;
use crate::{
    limits::{MAX_CACHED_TOKENS, TOKEN_IDLE_TIMEOUT, TOKEN_RECHECK_INTERVAL},
    net::{ANONYMOUS, SecretHash, hash_secret},
    runtime::blocking,
    state,
};

/// A secret that upstream has accepted, and the token that it belongs to.
pub(crate) struct CachedToken {
    pub(crate) name: String,
    pub(crate) grants: state::Token,
    /// Its limits and its expiry can change without ending its streams, so these count in the place of those in `grants`.
    terms: Mutex<(TokenLimits, Option<SystemTime>)>,
    /// The commit that was current when a watch first followed these grants.
    pub(crate) first_watched_at: OnceLock<u64>,
    pub(super) hash: SecretHash,
    /// The header with which to ask upstream again. It is never saved, so a token from disk gets it at its first use.
    /// It holds `None` for the anonymous token.
    authorization: OnceLock<Option<HeaderValue>>,
    /// This is set when the token leaves the cache because upstream's answer has changed.
    ended: OnceLock<ByeReason>,
    activity: Mutex<Activity>,
}

#[derive(Default)]
struct Activity {
    /// When upstream last accepted the secret.
    checked_at: Option<Instant>,
    /// Whether that answer came from a local read, and so may miss a revocation.
    is_unconfirmed: bool,
    used_at: Option<Instant>,
}

impl CachedToken {
    fn new(hash: SecretHash, token: Token) -> Arc<Self> {
        Arc::new(Self {
            grants: (&token).into(),
            terms: Mutex::new((token.limits, token.expires_at)),
            name: token.name,
            first_watched_at: OnceLock::new(),
            hash,
            authorization: OnceLock::new(),
            ended: OnceLock::new(),
            activity: Mutex::default(),
        })
    }

    pub(crate) fn describe(&self) -> Token {
        let mut token = self.grants.describe(&self.name);
        (token.limits, token.expires_at) = *self.terms.lock();
        token
    }

    pub(crate) fn limits(&self) -> TokenLimits {
        self.terms.lock().0
    }

    /// Fails once upstream's answer has changed, or the token has expired. An expiry holds in an outage too.
    pub(crate) fn check_valid(&self) -> Result<(), ByeReason> {
        let (_, expires_at) = *self.terms.lock();
        match self.ended.get() {
            Some(reason) => Err(*reason),
            None if expires_at.is_some_and(|time| time <= SystemTime::now()) => Err(ByeReason::Unauthenticated),
            None => Ok(()),
        }
    }

    /// Whether it stands for every caller of a group that has no tokens.
    pub(super) fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    /// Whether upstream has accepted it lately.
    pub(super) fn is_fresh(&self) -> bool {
        self.activity
            .lock()
            .checked_at
            .is_some_and(|at| at.elapsed() < 2 * TOKEN_RECHECK_INTERVAL)
    }

    /// Whether upstream has accepted it lately, with a quorum behind the answer.
    pub(super) fn is_confirmed(&self) -> bool {
        self.is_fresh() && !self.activity.lock().is_unconfirmed
    }

    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        self.authorization.get().cloned().flatten()
    }

    /// Notes that a caller has used the token. `authorization` builds that caller's header.
    pub(super) fn mark_used(&self, authorization: impl FnOnce() -> Option<HeaderValue>) {
        self.authorization
            .get_or_init(|| if self.is_anonymous() { None } else { authorization() });
        self.activity.lock().used_at = Some(Instant::now());
    }

    /// Whether a stream holds it, or a request has used it lately. The cache's own reference does not count.
    fn is_in_use(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1
            || self
                .activity
                .lock()
                .used_at
                .is_some_and(|at| at.elapsed() < TOKEN_IDLE_TIMEOUT)
    }

    fn needs_recheck(self: &Arc<Self>) -> bool {
        let is_due = self
            .activity
            .lock()
            .checked_at
            .is_none_or(|at| at.elapsed() >= TOKEN_RECHECK_INTERVAL * 7 / 8);
        is_due && self.is_in_use() && self.authorization.get().is_some()
    }
}

/// What recording one of upstream's answers did to the cache.
pub(super) struct Recorded {
    /// The cached token, or `None` if upstream refused the secret.
    pub(super) token: Option<Arc<CachedToken>>,
    /// Whether a token that was cached has been revoked.
    pub(super) has_revoked: bool,
}

pub(super) struct TokenCache {
    /// No token in here has ended, and each is keyed by its own `hash`.
    by_hash: Mutex<HashMap<SecretHash, Arc<CachedToken>>>,
    /// The key of the anonymous token. A group with no tokens accepts any secret, so one entry serves them all.
    anonymous_key: SecretHash,
    file: Option<PathBuf>,
    is_unsaved: AtomicBool,
}

impl TokenCache {
    pub(super) fn load(data_dir: Option<&Path>) -> anyhow::Result<Self> {
        let file = data_dir.map(token_file::path_in).transpose()?;
        let saved = file.as_deref().map(token_file::load).unwrap_or_default();
        Ok(Self {
            by_hash: Mutex::new(
                saved
                    .into_iter()
                    .map(|(hash, token)| (hash, CachedToken::new(hash, token)))
                    .collect(),
            ),
            anonymous_key: hash_secret(b""),
            file,
            is_unsaved: false.into(),
        })
    }

    /// Writes the cache to disk, if it has a file and has changed.
    pub(super) async fn save(&self) {
        let Some(file) = self.file.clone() else { return };
        if !self.is_unsaved.swap(false, Relaxed) {
            return;
        }
        let answers = self
            .by_hash
            .lock()
            .iter()
            .map(|(hash, token)| (*hash, token.describe()))
            .collect();
        if let Err(error) = blocking(move || token_file::save(&file, answers)).await {
            tracing::warn!(%error, "cannot save the answers about tokens");
            self.is_unsaved.store(true, Relaxed);
        }
    }

    /// Whether the group is known to have no tokens.
    pub(super) fn is_open(&self) -> bool {
        self.by_hash.lock().contains_key(&self.anonymous_key)
    }

    pub(super) fn find(&self, hash: &SecretHash) -> Option<Arc<CachedToken>> {
        let by_hash = self.by_hash.lock();
        by_hash.get(&self.anonymous_key).or_else(|| by_hash.get(hash)).cloned()
    }

    /// Returns the token that has taken the place of `old` after an edit, and marks it as used by the same caller.
    pub(super) fn successor_of(&self, old: &CachedToken) -> Option<Arc<CachedToken>> {
        let new = self.by_hash.lock().get(&old.hash).cloned()?;
        new.mark_used(|| old.authorization());
        Some(new)
    }

    /// Returns the tokens that are in use, and that upstream should be asked about again.
    pub(super) fn due_for_recheck(&self) -> Vec<Arc<CachedToken>> {
        self.by_hash
            .lock()
            .values()
            .filter(|token| token.needs_recheck())
            .cloned()
            .collect()
    }

    /// Records upstream's `answer` about the secret with `hash`. `None` means that upstream refused it.
    pub(super) fn record(&self, hash: &SecretHash, answer: Option<Token>, is_unconfirmed: bool) -> Recorded {
        let is_open = answer.as_ref().is_some_and(|token| token.name == ANONYMOUS);
        let key = if is_open { self.anonymous_key } else { *hash };
        let mut by_hash = self.by_hash.lock();

        // Any other answer shows that the group has tokens now, so it also revokes the anonymous one.
        let mut has_revoked = false;
        for old_key in [self.anonymous_key, key] {
            let Some(old) = by_hash.get(&old_key) else { continue };
            if let Some(terms) = answer.as_ref().map(|answer| (answer.limits, answer.expires_at))
                && std::mem::replace(&mut *old.terms.lock(), terms) != terms
            {
                self.is_unsaved.store(true, Relaxed);
            }
            let still_holds = old_key == key && Some(old.describe()) == answer;
            if !still_holds {
                let is_accepted = old_key == key && answer.is_some();
                old.ended.get_or_init(|| {
                    if is_accepted {
                        ByeReason::GrantsChanged
                    } else {
                        ByeReason::Unauthenticated
                    }
                });
                by_hash.remove(&old_key);
                has_revoked = true;
            }
        }
        self.is_unsaved.fetch_or(has_revoked, Relaxed);
        let Some(answer) = answer else {
            return Recorded {
                token: None,
                has_revoked,
            };
        };

        if !by_hash.contains_key(&key) {
            self.is_unsaved.store(true, Relaxed);
            if by_hash.len() >= MAX_CACHED_TOKENS {
                by_hash.retain(|_, token| token.is_in_use());
            }
        }
        let token = by_hash.entry(key).or_insert_with(|| CachedToken::new(key, answer));
        let mut activity = token.activity.lock();
        activity.checked_at = Some(Instant::now());
        activity.is_unconfirmed = is_unconfirmed;
        Recorded {
            token: Some(token.clone()),
            has_revoked,
        }
    }
}
