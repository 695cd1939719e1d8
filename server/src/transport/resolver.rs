//! Turns peers' host names into addresses, without making a connection wait for DNS.
//!
//! A connection goes to the last good address at once, while a lookup in the background checks that. The address is also
//! saved in the data directory, so that a member which restarts while DNS is down still finds its peers.

use std::{
    collections::BTreeMap,
    io,
    net::{SocketAddr, ToSocketAddrs},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{net::TcpStream, sync::watch, time::timeout};

use crate::{limits::SLOW_LOOKUP, storage::Store};

/// The least time between two lookups of one name.
const LOOKUP_INTERVAL: Duration = Duration::from_millis(250);
/// How long a failed or slow lookup is reported, unless a later one is fine.
const WARNING_LIFETIME: Duration = Duration::from_secs(30);
/// The least time between two log lines about one name.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// What is known about one `host:port`.
#[derive(Default)]
struct Host {
    /// The last good addresses. The list is empty only if there has never been one.
    addresses: Vec<SocketAddr>,
    /// When the running lookup began. There is at most one.
    running_since: Option<Instant>,
    finished_at: Option<Instant>,
    /// What was wrong with the last lookup.
    problem: Option<String>,
    logged_at: Option<Instant>,
}

impl Host {
    fn may_log(&self) -> bool {
        self.logged_at.is_none_or(|at| at.elapsed() >= LOG_INTERVAL)
    }
}

pub(super) struct Resolver {
    hosts: Mutex<BTreeMap<String, watch::Sender<Host>>>,
    /// Where the last good addresses are saved.
    store: Option<Arc<Store>>,
}

impl Resolver {
    pub(super) fn new(store: Option<Arc<Store>>) -> Self {
        Self {
            hosts: Mutex::default(),
            store,
        }
    }

    /// Connects to `address`, which is `host:port`. It has no timeout.
    pub(super) async fn connect(&self, address: &str) -> io::Result<TcpStream> {
        if let Ok(literal) = address.parse::<SocketAddr>() {
            return TcpStream::connect(literal).await;
        }
        let mut host = self.refresh(address);
        let _ = host
            .wait_for(|host| !host.addresses.is_empty() || host.running_since.is_none())
            .await;
        loop {
            let known = host.borrow().addresses.clone();
            if known.is_empty() {
                return Err(io::Error::other(host.borrow().problem.clone().unwrap_or_default()));
            }
            let error = tokio::select! {
                connected = TcpStream::connect(&known[..]) => match connected {
                    Ok(stream) => return Ok(stream),
                    Err(error) => error,
                },
                () = self.moved_from(address, &known) => continue,
            };
            // The peer may have moved, so a lookup that is about to finish gets its chance.
            let _ = timeout(SLOW_LOOKUP, host.wait_for(|host| host.running_since.is_none())).await;
            if host.borrow().addresses == known {
                return Err(error);
            }
        }
    }

    /// Looks `address` up again and again, until it has other addresses than `known`.
    async fn moved_from(&self, address: &str, known: &[SocketAddr]) {
        loop {
            let mut host = self.refresh(address);
            if timeout(LOOKUP_INTERVAL, host.wait_for(|host| host.addresses != known))
                .await
                .is_ok()
            {
                return;
            }
        }
    }

    /// Whether `address` is known to lead elsewhere than to `connected`. It also starts a lookup for the next call.
    pub(super) fn has_moved(&self, address: &str, connected: SocketAddr) -> bool {
        address.parse::<SocketAddr>().is_err() && !self.refresh(address).borrow().addresses.contains(&connected)
    }

    /// Describes the lookups that fail or are slow.
    pub(super) fn warnings(&self) -> Vec<String> {
        let describe = |(address, host): (&String, &watch::Sender<Host>)| {
            let host = host.borrow();
            let is_recent = host.finished_at.is_some_and(|at| at.elapsed() < WARNING_LIFETIME);
            match (&host.problem, host.running_since) {
                (Some(problem), _) if is_recent => Some(problem.clone()),
                (_, Some(since)) if since.elapsed() >= SLOW_LOOKUP => Some(slow(address, since)),
                _ => None,
            }
        };
        self.hosts.lock().iter().filter_map(describe).collect()
    }

    /// Starts a lookup, unless one is running or has just finished.
    fn refresh(&self, address: &str) -> watch::Receiver<Host> {
        let host = self.hosts.lock().entry(address.into()).or_default().clone();
        let receiver = host.subscribe();
        let is_due = host.send_if_modified(|host| {
            // A lookup that hangs cannot report itself.
            if let Some(since) = host.running_since
                && since.elapsed() >= SLOW_LOOKUP
                && host.may_log()
            {
                host.logged_at = Some(Instant::now());
                tracing::warn!(last_good = ?host.addresses, "{}", slow(address, since));
            }
            let is_due =
                host.running_since.is_none() && host.finished_at.is_none_or(|at| at.elapsed() >= LOOKUP_INTERVAL);
            if is_due {
                host.running_since = Some(Instant::now());
            }
            is_due
        });
        if is_due {
            let address = address.to_owned();
            let store = self.store.clone();
            tokio::task::spawn_blocking(move || look_up(&address, &host, store.as_deref()));
        }
        receiver
    }
}

fn slow(address: &str, since: Instant) -> String {
    format!(
        "DNS is slow: the lookup of {address} has taken {} ms",
        since.elapsed().as_millis()
    )
}

fn look_up(address: &str, host: &watch::Sender<Host>, store: Option<&Store>) {
    if host.borrow().addresses.is_empty()
        && let Some(store) = store
    {
        let saved = store.peer_addresses(address);
        host.send_modify(|host| host.addresses = saved);
    }
    let started = Instant::now();
    let mut found = Vec::new();
    let problem = match address.to_socket_addrs() {
        Ok(addresses) => {
            found.extend(addresses);
            (started.elapsed() >= SLOW_LOOKUP).then(|| slow(address, started))
        }
        Err(error) => Some(format!("DNS fails: cannot look up {address}: {error}")),
    };
    let has_changed = !found.is_empty() && host.borrow().addresses != found;
    let should_log = problem.is_some() && host.borrow().may_log();
    host.send_modify(|host| {
        if has_changed {
            host.addresses.clone_from(&found);
        }
        host.running_since = None;
        host.finished_at = Some(Instant::now());
        host.problem.clone_from(&problem);
        if should_log {
            host.logged_at = host.finished_at;
        }
    });
    if should_log && let Some(problem) = problem {
        tracing::warn!(last_good = ?host.borrow().addresses.clone(), "{problem}");
    }
    if has_changed && let Some(store) = store {
        store.save_peer_addresses(address, &found);
    }
}
