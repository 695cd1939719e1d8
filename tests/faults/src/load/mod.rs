//! The clients of a run, and what they share.

mod leases;
mod registers;
mod watchers;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use http::{Request, request::Builder};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, timeout},
};

pub(crate) use self::{registers::read_every_pair, watchers::sections};
use crate::{history::History, lab, relays::is_relay};

pub(crate) struct Load {
    pub(crate) history: Mutex<History>,
    started: Instant,
    hosts: Mutex<Vec<usize>>,
    http: Client<HttpConnector, Full<Bytes>>,
    last_id: AtomicU64,
    is_ending: AtomicBool,
}

/// Why there is no answer.
enum Silence {
    NotSent,
    Lost,
}

pub(crate) fn url(host: usize) -> String {
    format!("http://{}:7400", lab::ip(host))
}

fn request(host: usize, method: &str, target: &str) -> Builder {
    Request::builder().method(method).uri(format!("{}{target}", url(host)))
}

impl Load {
    pub(crate) fn new(history: History) -> Arc<Self> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        Arc::new(Self {
            history: Mutex::new(history),
            started: Instant::now(),
            hosts: Mutex::default(),
            // An attempt must be one request, or its answer would not say what became of it.
            http: Client::builder(TokioExecutor::new()).retry_canceled_requests(false).build(connector),
            last_id: AtomicU64::new(0),
            is_ending: AtomicBool::new(false),
        })
    }

    /// Returns the writers, which end when they are [told to](Self::end), and the watchers, which do not.
    pub(crate) fn start(self: &Arc<Self>, rng: &mut fastrand::Rng) -> (JoinSet<()>, JoinSet<()>) {
        let (mut writers, mut watchers) = (JoinSet::new(), JoinSet::new());
        watchers::start(self, rng, &mut watchers);
        registers::start(self, rng, &mut writers);
        leases::start(self, rng, &mut writers);
        (writers, watchers)
    }

    pub(crate) fn end(&self) {
        self.is_ending.store(true, Relaxed);
    }

    fn goes_on(&self) -> bool {
        !self.is_ending.load(Relaxed)
    }

    pub(crate) fn aim_at(&self, hosts: &BTreeSet<usize>) {
        *self.hosts.lock() = hosts.iter().copied().collect();
    }

    pub(crate) fn members(&self) -> Vec<usize> {
        self.hosts.lock().clone()
    }

    /// A relay one time in three, and otherwise a member.
    fn any_host(&self, rng: &mut fastrand::Rng) -> usize {
        if rng.u8(..3) == 0 {
            return rng.usize(lab::RELAYS);
        }
        let hosts = self.hosts.lock();
        hosts[rng.usize(..hosts.len())]
    }

    fn now(&self) -> i64 {
        self.started.elapsed().as_micros() as i64
    }

    fn next_id(&self) -> u64 {
        self.last_id.fetch_add(1, Relaxed) + 1
    }

    pub(crate) fn note_fault(&self, fault: String) {
        self.history.lock().faults.push((self.now(), fault));
    }

    /// Counts it only if `host` is a relay.
    fn note_served(&self, host: usize, what: &str) {
        if is_relay(host) {
            *self.history.lock().relayed.entry(what.into()).or_default() += 1;
        }
    }

    pub(crate) fn note_incident(&self, incident: String) {
        self.history.lock().incidents.push(incident);
    }

    async fn send(&self, request: Builder, body: String, patience: Duration) -> Result<(u16, Value), Silence> {
        let exchange = async {
            let request = request.body(Full::from(body)).map_err(|_| Silence::NotSent)?;
            let response = self
                .http
                .request(request)
                .await
                .map_err(|error| if error.is_connect() { Silence::NotSent } else { Silence::Lost })?;
            let (head, body) = response.into_parts();
            let bytes = body.collect().await.map_err(|_| Silence::Lost)?.to_bytes();
            if head.status.is_server_error() && !matches!(head.status.as_u16(), 503 | 504) {
                self.note_incident(format!("a request was answered with {}: {bytes:?}", head.status));
            }
            Ok((head.status.as_u16(), serde_json::from_slice(&bytes).unwrap_or_default()))
        };
        timeout(patience, exchange).await.unwrap_or(Err(Silence::Lost))
    }

    /// The body of a 200.
    async fn call(&self, host: usize, method: &str, target: &str, body: String) -> Option<Value> {
        let answer = self.send(request(host, method, target), body, Duration::from_secs(1)).await.ok()?;
        (answer.0 == 200).then_some(answer.1)
    }

    pub(crate) async fn ask<T: DeserializeOwned>(&self, host: usize, target: &str) -> Option<T> {
        serde_json::from_value(self.call(host, "GET", target, String::new()).await?).ok()
    }

    pub(crate) async fn is_ready(&self, host: usize) -> bool {
        self.call(host, "GET", "/readyz", String::new()).await.is_some()
    }

    pub(crate) async fn admin(&self, host: usize, method: &str, target: &str) -> Option<u16> {
        Some(self.send(request(host, method, target), String::new(), Duration::from_secs(3)).await.ok()?.0)
    }

    /// Whether some member takes a write now.
    pub(crate) async fn can_write(&self) -> bool {
        let hosts = self.members();
        let writes = hosts.iter().map(|host| self.call(*host, "PUT", "/v1/sections/probe", self.next_id().to_string()));
        futures_util::future::join_all(writes).await.iter().any(Option::is_some)
    }

    /// Gives the state 30 MB of history and old commits, so that faults can land within a snapshot's transfer.
    pub(crate) async fn add_ballast(&self, host: usize) {
        for number in (0..30).chain([usize::MAX]) {
            let value =
                if number == usize::MAX { "0".into() } else { format!("[{number},\"{}\"]", "x".repeat(500_000)) };
            self.call(host, "PUT", "/v1/sections/ballast", value).await;
        }
    }

    /// Fills the Raft log and not the history: these writes are refused, but only once they are logged.
    pub(crate) async fn write_bulk(&self, host: usize, writes: usize) {
        let value = format!("\"{}\"", "x".repeat(2 << 20));
        for _ in 0..writes {
            if self
                .send(request(host, "PUT", "/v1/sections/absent?if_version=1"), value.clone(), Duration::from_secs(1))
                .await
                .is_err()
            {
                break;
            }
        }
    }
}

async fn rest(rng: &mut fastrand::Rng, most_ms: u64) {
    sleep(Duration::from_millis(rng.u64(..=most_ms))).await;
}
