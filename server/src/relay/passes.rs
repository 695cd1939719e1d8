//! What upstream has said of callers' secrets.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use axum::{
    body::{Body, to_bytes},
    http::{HeaderMap, HeaderValue, Request, StatusCode, header},
};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use waypost_api::Token;

use super::{Relay, saved};
use crate::{
    limits::{LEADER_WAIT, TOKEN_ANSWERS, TOKEN_BYTES, TOKEN_IN_USE, TOKEN_RECHECK},
    refusal::Refusal,
    security::{ANONYMOUS, SecretHash, hash_secret},
    state,
};

/// How many questions about secrets may be upstream at once.
const QUESTIONS: usize = 32;

/// Upstream's yes to one secret.
pub(crate) struct Pass {
    pub(crate) name: String,
    pub(crate) grants: state::Token,
    hash: SecretHash,
    /// For asking again. It is never saved, so a pass from disk gets it with its first use.
    authorization: OnceLock<Option<HeaderValue>>,
    is_void: AtomicBool,
    times: Mutex<Times>,
}

#[derive(Default)]
struct Times {
    confirmed: Option<Instant>,
    /// Whether that was by a local read.
    is_hearsay: bool,
    used: Option<Instant>,
}

impl Pass {
    fn new(hash: SecretHash, token: Token) -> Arc<Self> {
        let (grants, name) = ((&token).into(), token.name);
        Arc::new(Self {
            name,
            grants,
            hash,
            authorization: OnceLock::new(),
            is_void: false.into(),
            times: Mutex::default(),
        })
    }

    fn token(&self) -> Token {
        self.grants.describe(&self.name)
    }

    pub(crate) fn is_valid(&self) -> bool {
        !self.is_void.load(Relaxed)
    }

    /// Whether it is of a group that has no tokens.
    fn is_anonymous(&self) -> bool {
        self.name == ANONYMOUS
    }

    fn is_fresh(&self) -> bool {
        self.times.lock().confirmed.is_some_and(|at| at.elapsed() < 2 * TOKEN_RECHECK)
    }

    /// What to ask about it with, once it has been used.
    fn headers(&self) -> Option<HeaderMap> {
        Some(self.authorization.get()?.iter().map(|value| (header::AUTHORIZATION, value.clone())).collect())
    }

    /// Whether a stream holds it, beside the one list, or a request has lately.
    fn is_in_use(self: &Arc<Self>) -> bool {
        Arc::strong_count(self) > 1 || self.times.lock().used.is_some_and(|at| at.elapsed() < TOKEN_IN_USE)
    }
}

pub(super) struct Passes {
    /// A group with no tokens says yes to any secret. That one pass is kept under the empty secret.
    by_hash: Mutex<HashMap<SecretHash, Arc<Pass>>>,
    anybody: SecretHash,
    /// A secret always takes the same turn, so a crowd that shares it makes one question.
    turns: [tokio::sync::Mutex<()>; QUESTIONS],
    path: Option<PathBuf>,
    is_unsaved: AtomicBool,
}

impl Passes {
    pub(super) fn load(data_dir: Option<&Path>) -> anyhow::Result<Self> {
        let path = data_dir.map(saved::path_in).transpose()?;
        let answers = path.iter().flat_map(|path| saved::load(path));
        Ok(Self {
            by_hash: Mutex::new(answers.map(|(hash, token)| (hash, Pass::new(hash, token))).collect()),
            anybody: hash_secret(b""),
            turns: Default::default(),
            path,
            is_unsaved: false.into(),
        })
    }

    pub(super) async fn save(&self) {
        let Some(path) = self.path.clone().filter(|_| self.is_unsaved.swap(false, Relaxed)) else { return };
        let answers = self.by_hash.lock().iter().map(|(hash, pass)| (*hash, pass.token())).collect();
        if let Err(error) = crate::blocking(move || saved::save(&path, answers)).await {
            tracing::warn!(%error, "cannot save the answers about tokens");
            self.is_unsaved.store(true, Relaxed);
        }
    }

    async fn turn(&self, hash: &SecretHash) -> tokio::sync::MutexGuard<'_, ()> {
        self.turns[usize::from(hash[0]) % QUESTIONS].lock().await
    }

    fn find(&self, hash: &SecretHash) -> Option<Arc<Pass>> {
        let by_hash = self.by_hash.lock();
        by_hash.get(&self.anybody).or_else(|| by_hash.get(hash)).cloned()
    }

    /// Takes upstream's answer about `hash`. Also returns whether that has voided a pass.
    fn note(&self, hash: &SecretHash, answer: Option<Token>, is_hearsay: bool) -> (Option<Arc<Pass>>, bool) {
        let is_open = answer.as_ref().is_some_and(|token| token.name == ANONYMOUS);
        let (key, mut by_hash) = (if is_open { self.anybody } else { *hash }, self.by_hash.lock());
        let mut has_voided = false;
        for old_key in [self.anybody, key] {
            let stands = |old: &Arc<Pass>| old_key == key && Some(old.token()) == answer;
            if let Some(old) = by_hash.get(&old_key).filter(|old| !stands(old)) {
                old.is_void.store(true, Relaxed);
                has_voided = by_hash.remove(&old_key).is_some();
            }
        }
        let is_new = answer.is_some() && !by_hash.contains_key(&key);
        if is_new && by_hash.len() >= TOKEN_ANSWERS {
            by_hash.retain(|_, pass| pass.is_in_use());
        }
        self.is_unsaved.fetch_or(has_voided || is_new, Relaxed);
        let pass = answer.map(|token| by_hash.entry(key).or_insert_with(|| Pass::new(key, token)).clone());
        if let Some(mut times) = pass.as_ref().map(|pass| pass.times.lock()) {
            (times.confirmed, times.is_hearsay) = (Some(Instant::now()), is_hearsay);
        }
        (pass, has_voided)
    }
}

impl Relay {
    /// Whether the group is known to have no tokens.
    pub(crate) fn is_open(&self) -> bool {
        self.passes.by_hash.lock().contains_key(&self.passes.anybody)
    }

    /// `None` if upstream does not take `secret`, which `headers` carry.
    pub(crate) async fn pass_for(&self, secret: &str, headers: &HeaderMap) -> Result<Option<Arc<Pass>>, Refusal> {
        let hash = hash_secret(secret.as_bytes());
        let known = || self.passes.find(&hash).filter(|pass| pass.is_fresh() || !self.has_hope());
        let ask = async {
            let _turn = self.passes.turn(&hash).await;
            if let Some(pass) = known() {
                Ok(Some(pass))
            } else {
                self.ask_about(&hash, headers, !self.is_following()).await
            }
        };
        let pass = match known() {
            Some(pass) => Some(pass),
            None => timeout(LEADER_WAIT, Box::pin(ask))
                .await
                .unwrap_or_else(|_| Err(Refusal::unavailable("upstream has not said whose token this is")))
                .or_else(|refusal| self.passes.find(&hash).map(Some).ok_or(refusal))?,
        };
        let Some(pass) = pass else { return Ok(None) };
        if pass.is_anonymous() && !self.may_be_open {
            return Err(self.refuse(
                "listens beyond loopback, and its group has no tokens; start it with --insecure to accept that",
            ));
        }
        // A copy, since the header holds on to its connection's whole buffer.
        let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).ok();
        pass.authorization
            .get_or_init(|| headers.get(header::AUTHORIZATION).filter(|_| !pass.is_anonymous()).and_then(copy));
        pass.times.lock().used = Some(Instant::now());
        Ok(Some(pass))
    }

    /// For a read that has caught up with the group: an answer that served through an outage, or a
    /// move to another member, must not open what was written since.
    pub(crate) async fn confirm(&self, pass: &Pass) -> Result<(), Refusal> {
        let is_sure = || pass.is_fresh() && !pass.times.lock().is_hearsay;
        if !is_sure() {
            let _turn = self.passes.turn(&pass.hash).await;
            if pass.is_valid() && !is_sure() {
                self.ask_about(&pass.hash, &pass.headers().unwrap_or_default(), false).await?;
            }
        }
        if pass.is_valid() { Ok(()) } else { Err(Refusal::unknown_token()) }
    }

    /// Other relays with the same token come for its copy only once the group is down, when it could no longer ask.
    pub(super) async fn learn_own_token(&self) {
        let Some(value) = waypost_client::relay::authorization(&self.upstream) else { return };
        let secret = value.to_str().unwrap_or_default().trim_start_matches("Bearer ").to_owned();
        let _ = self.pass_for(&secret, &HeaderMap::from_iter([(header::AUTHORIZATION, value)])).await;
    }

    async fn ask_about(
        &self,
        hash: &SecretHash,
        headers: &HeaderMap,
        is_local: bool,
    ) -> Result<Option<Arc<Pass>>, Refusal> {
        // With no quorum, a member or another relay may still know the secret.
        let target = if is_local { "/v1/whoami?consistency=local" } else { "/v1/whoami" };
        let mut request = Request::get(target).body(Bytes::new()).expect("the target is a URL");
        request
            .headers_mut()
            .extend(headers.get(header::AUTHORIZATION).map(|value| (header::AUTHORIZATION, value.clone())));
        let (head, body) = self.forward(request, headers, true, TOKEN_RECHECK).await?.into_parts();
        let body = timeout(TOKEN_RECHECK, to_bytes(Body::new(body), 2 * TOKEN_BYTES)).await.ok().and_then(Result::ok);
        let answer = match (head.status, body.and_then(|body| waypost_api::from_slice(&body).ok())) {
            (StatusCode::OK, Some(token)) => Some(token),
            (StatusCode::UNAUTHORIZED, _) => None,
            (status, _) => return Err(Refusal::unavailable(&format!("upstream answers {status} about the token"))),
        };
        let (pass, has_voided) = self.passes.note(hash, answer, is_local);
        if has_voided {
            self.feed().wake_all();
        }
        Ok(pass)
    }

    /// Asks again about the secrets that are in use, so that a revocation ends their streams here too.
    pub(super) async fn recheck_passes(self: Arc<Self>) {
        loop {
            sleep(TOKEN_RECHECK / 8).await;
            self.passes.save().await;
            let is_due = |pass: &Arc<Pass>| {
                self.is_following()
                    && pass.is_in_use()
                    && pass.times.lock().confirmed.is_none_or(|at| at.elapsed() >= TOKEN_RECHECK * 7 / 8)
            };
            let due: Vec<(SecretHash, HeaderMap)> = {
                let by_hash = self.passes.by_hash.lock();
                by_hash
                    .values()
                    .filter(|pass| is_due(pass))
                    .filter_map(|pass| Some((pass.hash, pass.headers()?)))
                    .collect()
            };
            let recheck = |(hash, headers): (SecretHash, HeaderMap)| {
                let relay = self.clone();
                async move { drop(relay.ask_about(&hash, &headers, false).await) }
            };
            stream::iter(due).map(recheck).buffer_unordered(QUESTIONS).count().await;
        }
    }
}
