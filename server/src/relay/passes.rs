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
    /// For asking again. It is never saved, so a pass from disk gets it with its first use.
    authorization: OnceLock<Option<HeaderValue>>,
    is_void: AtomicBool,
    times: Mutex<Times>,
}

#[derive(Default)]
struct Times {
    confirmed: Option<Instant>,
    used: Option<Instant>,
}

impl Pass {
    fn new(token: Token) -> Arc<Self> {
        let (grants, name) = ((&token).into(), token.name);
        Arc::new(Self { name, grants, authorization: OnceLock::new(), is_void: false.into(), times: Mutex::default() })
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
            by_hash: Mutex::new(answers.map(|(hash, token)| (hash, Pass::new(token))).collect()),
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

    fn find(&self, hash: &SecretHash) -> Option<Arc<Pass>> {
        let by_hash = self.by_hash.lock();
        by_hash.get(&self.anybody).or_else(|| by_hash.get(hash)).cloned()
    }

    /// Takes upstream's answer about `hash`. Also returns whether that has voided a pass.
    fn note(&self, hash: &SecretHash, answer: Option<Token>) -> (Option<Arc<Pass>>, bool) {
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
        let pass = answer.map(|token| by_hash.entry(key).or_insert_with(|| Pass::new(token)).clone());
        (pass.inspect(|pass| pass.times.lock().confirmed = Some(Instant::now())), has_voided)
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
        let known = || self.passes.find(&hash).filter(|pass| pass.is_fresh() || !self.is_following());
        let ask = async {
            let _turn = self.passes.turns[usize::from(hash[0]) % QUESTIONS].lock().await;
            if let Some(pass) = known() { Ok(Some(pass)) } else { self.ask_about(&hash, headers).await }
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

    async fn ask_about(&self, hash: &SecretHash, headers: &HeaderMap) -> Result<Option<Arc<Pass>>, Refusal> {
        // With no quorum, a member or another relay may still know the secret.
        let target = if self.is_following() { "/v1/whoami" } else { "/v1/whoami?consistency=local" };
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
        let (pass, has_voided) = self.passes.note(hash, answer);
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
            let due: Vec<(SecretHash, Option<HeaderValue>)> = {
                let by_hash = self.passes.by_hash.lock();
                let due = by_hash.iter().filter(|(_, pass)| is_due(pass));
                due.filter_map(|(hash, pass)| Some((*hash, pass.authorization.get()?.clone()))).collect()
            };
            let recheck = |(hash, authorization): (SecretHash, Option<HeaderValue>)| {
                let (relay, headers) = (self.clone(), authorization.map(|value| (header::AUTHORIZATION, value)));
                async move { drop(relay.ask_about(&hash, &headers.into_iter().collect()).await) }
            };
            stream::iter(due).map(recheck).buffer_unordered(QUESTIONS).count().await;
        }
    }
}
