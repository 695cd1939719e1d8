//! The clients of a run, and what they share.

mod greedy;
mod leases;
mod registers;
mod watchers;

use std::{
    collections::BTreeSet,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use http::{Request, request::Builder};
use http_body_util::{BodyExt, Full};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

pub(crate) use self::{greedy::be_greedy, registers::read_every_pair, watchers::sections};
use crate::{
    access::{Access, HttpClient, ROOT_SECRET},
    history::History,
    lab::{self, is_relay},
};

/// What the clients of one run share: the history that they record, a clock, and their connections.
pub(crate) struct Load {
    pub(crate) history: Mutex<History>,
    started: Instant,
    /// The hosts that should now be members. It is not empty once the clients have started.
    members: Mutex<Vec<usize>>,
    pub(crate) access: Arc<Access>,
    /// The secrets of the well-behaved clients' token and of the greedy one's, once a secured run has made them.
    secrets: OnceLock<[String; 2]>,
    http: HttpClient<Full<Bytes>>,
    last_id: AtomicU64,
    is_ending: AtomicBool,
}

/// Why a request got no answer.
pub(crate) enum SendError {
    /// There was no connection, so the server has not seen the request.
    NotSent,
    /// The connection broke or the time ran out, so the server may have acted on the request.
    Lost,
}

impl Load {
    pub(crate) fn new(history: History, access: Arc<Access>) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            history: Mutex::new(history),
            started: Instant::now(),
            members: Mutex::default(),
            http: access.http()?,
            access,
            secrets: OnceLock::new(),
            last_id: AtomicU64::new(0),
            is_ending: AtomicBool::new(false),
        }))
    }

    /// Makes the clients' tokens, if the run is secured. Until then they use the root token.
    pub(crate) async fn create_tokens(&self) -> anyhow::Result<()> {
        let create = async |name: &str| {
            let body = json!({"name": name, "write": [""]}).to_string();
            let answer = self
                .send(
                    self.request_as(ROOT_SECRET, 0, "POST", "/v1/tokens"),
                    body,
                    Duration::from_secs(30),
                )
                .await;
            let (_, made) = answer.ok().context("the group does not answer")?;
            made["secret"]
                .as_str()
                .map(String::from)
                .with_context(|| format!("no token was made: {made}"))
        };
        if self.access.is_secured() {
            let _ = self.secrets.set([create("modest").await?, create("greedy").await?]);
        }
        Ok(())
    }

    /// Returns the secret of the well-behaved clients.
    fn secret(&self) -> &str {
        self.secrets.get().map_or(ROOT_SECRET, |[modest, _]| modest)
    }

    pub(crate) fn request(&self, host: usize, method: &str, target: &str) -> Builder {
        self.request_as(self.secret(), host, method, target)
    }

    /// Starts a request with `secret`, which a group without tokens ignores.
    pub(crate) fn request_as(&self, secret: &str, host: usize, method: &str, target: &str) -> Builder {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{target}", self.access.url(host)));
        request.header("authorization", format!("Bearer {secret}"))
    }

    /// Starts all clients. Returns the writers, which finish after [`Self::end`], and the watchers, which never do.
    pub(crate) fn start(self: &Arc<Self>, rng: &mut fastrand::Rng) -> (JoinSet<()>, JoinSet<()>) {
        let mut writers = JoinSet::new();
        let mut watchers = JoinSet::new();
        watchers::start(self, rng, &mut watchers);
        registers::start(self, rng, &mut writers);
        leases::start(self, rng, &mut writers);
        (writers, watchers)
    }

    pub(crate) fn end(&self) {
        self.is_ending.store(true, Relaxed);
    }

    fn is_running(&self) -> bool {
        !self.is_ending.load(Relaxed)
    }

    pub(crate) fn set_members(&self, hosts: &BTreeSet<usize>) {
        *self.members.lock() = hosts.iter().copied().collect();
    }

    pub(crate) fn members(&self) -> Vec<usize> {
        self.members.lock().clone()
    }

    /// Picks a relay one time in three, and otherwise a member.
    fn any_host(&self, rng: &mut fastrand::Rng) -> usize {
        if rng.u8(..3) == 0 {
            return rng.usize(lab::RELAY_HOSTS);
        }
        let hosts = self.members.lock();
        hosts[rng.usize(..hosts.len())]
    }

    /// Returns the microseconds since the run began.
    fn now(&self) -> i64 {
        self.started.elapsed().as_micros() as i64
    }

    pub(crate) fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn record_fault(&self, fault: String) {
        self.history.lock().faults.push((self.now(), fault));
    }

    /// Counts one operation of the kind `what`, if `host` is a relay.
    fn count_if_relayed(&self, host: usize, what: &str) {
        if is_relay(host) {
            *self.history.lock().relayed.entry(what.into()).or_default() += 1;
        }
    }

    pub(crate) fn record_incident(&self, incident: String) {
        self.history.lock().incidents.push(incident);
    }

    pub(crate) async fn send(
        &self,
        request: Builder,
        body: String,
        time_limit: Duration,
    ) -> Result<(u16, Value), SendError> {
        let (status, bytes) = self.send_bytes(request, body.into(), time_limit).await?;
        Ok((status, serde_json::from_slice(&bytes).unwrap_or_default()))
    }

    pub(crate) async fn send_bytes(
        &self,
        request: Builder,
        body: Bytes,
        time_limit: Duration,
    ) -> Result<(u16, Bytes), SendError> {
        let exchange = async {
            let request = request.body(Full::from(body)).map_err(|_| SendError::NotSent)?;
            let response = self.http.request(request).await.map_err(|error| {
                if error.is_connect() {
                    SendError::NotSent
                } else {
                    SendError::Lost
                }
            })?;
            let (head, body) = response.into_parts();
            let bytes = body.collect().await.map_err(|_| SendError::Lost)?.to_bytes();
            if head.status.is_server_error() && !matches!(head.status.as_u16(), 503 | 504) {
                self.record_incident(format!("a request was answered with {}: {bytes:?}", head.status));
            }
            Ok((head.status.as_u16(), bytes))
        };
        timeout(time_limit, exchange).await.unwrap_or(Err(SendError::Lost))
    }

    /// Sends a request, and returns the body of the answer if its status is 200.
    async fn call(&self, host: usize, method: &str, target: &str, body: String) -> Option<Value> {
        match self
            .send(self.request(host, method, target), body, Duration::from_secs(1))
            .await
        {
            Ok((200, body)) => Some(body),
            _ => None,
        }
    }

    pub(crate) async fn get<T: DeserializeOwned>(&self, host: usize, target: &str) -> Option<T> {
        serde_json::from_value(self.call(host, "GET", target, String::new()).await?).ok()
    }

    pub(crate) async fn is_ready(&self, host: usize) -> bool {
        self.call(host, "GET", "/readyz", String::new()).await.is_some()
    }

    /// Sends an operator's request, and returns the status of the answer if one came.
    pub(crate) async fn admin(&self, host: usize, method: &str, target: &str) -> Option<u16> {
        Some(
            self.send(
                self.request_as(ROOT_SECRET, host, method, target),
                String::new(),
                Duration::from_secs(3),
            )
            .await
            .ok()?
            .0,
        )
    }

    /// Gives the state 30 MB of history and old commits, so that faults can land within a snapshot's transfer.
    pub(crate) async fn add_ballast(&self, host: usize) {
        let target = "/v1/sections/ballast";
        for number in 0..30 {
            self.call(host, "PUT", target, format!("[{number},\"{}\"]", "x".repeat(500_000)))
                .await;
        }
        self.call(host, "PUT", target, "0".into()).await;
    }

    /// Fills the Raft log without adding to the history. These writes are refused, but only after they are logged.
    pub(crate) async fn write_bulk(&self, host: usize, writes: usize) {
        let value = format!("\"{}\"", "x".repeat(2 << 20));
        for _ in 0..writes {
            let request = self.request(host, "PUT", "/v1/sections/absent?if_version=1");
            if self.send(request, value.clone(), Duration::from_secs(1)).await.is_err() {
                break;
            }
        }
    }
}

async fn sleep_up_to(rng: &mut fastrand::Rng, max_ms: u64) {
    sleep(Duration::from_millis(rng.u64(..=max_ms))).await;
}
