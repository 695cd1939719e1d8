//! `waypost serve`: wires a member together, and stops it cleanly.

mod guards;

use std::{collections::BTreeMap, convert::Infallible, io, net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use anyhow::anyhow;
use clap::{builder::BoolishValueParser, value_parser};
use rustix::process::{Resource, Rlimit, Signal, getpid, getrlimit, kill_process, setrlimit};
use tokio::{
    net::{TcpListener, TcpSocket},
    runtime::Builder,
};

use self::guards::Guards;
use super::{
    Connect,
    flags::{self, Usage},
    logging::Logging,
    signals::Stop,
};
use crate::{
    consensus::{Group, Settings, random_id},
    feed::{Condition, Feed},
    http::{App, Capacity, Server},
    limits::{RESERVED_FILES, RING_BYTES},
    security::Security,
    storage::{OrStop, Retention, Store},
};

#[derive(clap::Args)]
pub(super) struct Serve {
    /// This member's name
    #[arg(long, env = "WAYPOST_NAME", default_value = "n1", value_parser = flags::member_name)]
    name: String,
    /// Where this member keeps its data
    #[arg(long, env = "WAYPOST_DATA_DIR", value_name = "DIR", default_value = "waypost-data")]
    data_dir: PathBuf,
    /// Where to listen for clients
    #[arg(long, env = "WAYPOST_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7400", value_parser = flags::listen_address)]
    listen: SocketAddr,
    /// Where to listen for the other members
    #[arg(long, env = "WAYPOST_PEER_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7401", value_parser = flags::listen_address)]
    peer_listen: SocketAddr,
    /// How each member, this one included, is reached by the others [default: this member alone]
    #[arg(long, env = "WAYPOST_PEERS", value_name = "NAME=HOST:PORT,…", value_parser = flags::peers)]
    peers: Option<BTreeMap<String, String>>,
    /// The URL at which clients reach this member [default: from --listen]
    #[arg(long, env = "WAYPOST_ADVERTISE", value_name = "URL", value_parser = flags::url)]
    advertise: Option<String>,
    /// Never found a group; only join one
    #[arg(long, env = "WAYPOST_JOIN_ONLY", value_parser = BoolishValueParser::new())]
    join_only: bool,
    /// If this member has been removed from its group, empty its data directory and join anew
    #[arg(long, env = "WAYPOST_REJOIN", value_parser = BoolishValueParser::new())]
    rejoin: bool,
    #[command(flatten)]
    guards: Guards,
    /// The most that the sections may take. The leader's value counts
    #[arg(long, env = "WAYPOST_QUOTA", value_name = "SIZE", default_value = "1GiB", value_parser = flags::size)]
    quota: u64,
    /// How many commits to keep for watchers that resume
    #[arg(long, env = "WAYPOST_RETAIN_COMMITS", value_name = "N", default_value = "1000000", value_parser = value_parser!(u64).range(1..))]
    retain_commits: u64,
    /// The same as a size. The smaller of the two counts
    #[arg(long, env = "WAYPOST_RETAIN_BYTES", value_name = "SIZE", default_value = "256MiB", value_parser = flags::size)]
    retain_bytes: u64,
    /// A silent leader is replaced after 1.5 to 2 times this. Keep it above ten round trips
    #[arg(long, env = "WAYPOST_ELECTION_TIMEOUT", value_name = "DURATION", default_value = "300ms", value_parser = election_timeout)]
    election_timeout: Duration,
    /// How many Raft log entries to keep. A member that is further behind gets a snapshot
    #[arg(long, env = "WAYPOST_RAFT_LOG_ENTRIES", value_name = "N", default_value = "50000", value_parser = value_parser!(u64).range(1..))]
    raft_log_entries: u64,
    /// How many requests and streams may be open on HTTP/2 at once. Each takes about 8 KiB
    #[arg(long, env = "WAYPOST_MAX_REQUESTS", value_name = "N", default_value = "50000", value_parser = value_parser!(u32).range(1..))]
    max_requests: u32,
    /// How long a connection may idle. Keep it above that of any load balancer in front
    #[arg(long, env = "WAYPOST_IDLE_TIMEOUT", value_name = "DURATION", default_value = "75s", value_parser = flags::ttl)]
    idle_timeout: Duration,
    #[command(flatten)]
    logging: Logging,
    /// Stop when standard input closes, so that a member cannot outlive what started it
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

fn election_timeout(text: &str) -> Result<Duration, String> {
    // A longer election would look to watchers like a lost quorum.
    let range = Duration::from_millis(60)..=Duration::from_secs(1);
    flags::duration(text)
        .and_then(|timeout| if range.contains(&timeout) { Ok(timeout) } else { Err("use 60ms to 1s".into()) })
}

pub(super) fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        // Thousands of watchers may come back at once. The kernel lowers this to its own limit.
        socket.listen(65_535)
    };
    bind().map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => {
            anyhow!("{address} is already in use; stop what is listening there, or pass another {flag}")
        }
        _ => anyhow!("cannot listen on {address}: {error}; pass another {flag}"),
    })
}

/// Raises the open-file limit as far as it goes, and returns how many connections that allows.
fn max_connections() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum.unwrap_or(1 << 20);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(maximum), maximum: Some(maximum) });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(maximum).min(1 << 20);
    files.saturating_sub(RESERVED_FILES).max(files / 4) as usize
}

impl Serve {
    fn check(&self) -> Result<(), Usage> {
        if self.peers.as_ref().is_some_and(|peers| !peers.contains_key(&self.name)) {
            return Err(Usage(format!("--peers does not list this member, {}; add it, or pass its --name", self.name)));
        }
        if self.join_only && self.peers.as_ref().is_none_or(|peers| peers.len() < 2) {
            return Err(Usage("--join-only needs --peers with a member to join".into()));
        }
        self.guards.check([self.listen, self.peer_listen])
    }

    fn settings(&self, mut listen: SocketAddr, peer_listen: SocketAddr, security: Arc<Security>) -> Settings {
        let peers = self.peers.clone().unwrap_or_else(|| [(self.name.clone(), peer_listen.to_string())].into());
        let peer_host = peers[&self.name].rsplit_once(':').map(|(host, _)| host).filter(|_| self.peers.is_some());
        let address = match peer_host {
            Some(host) if listen.ip().is_unspecified() => format!("{host}:{}", listen.port()),
            _ => {
                if listen.ip().is_unspecified() {
                    listen.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
                }
                listen.to_string()
            }
        };
        let scheme = if security.tls.is_some() { "https" } else { "http" };
        Settings {
            name: self.name.clone(),
            url: self.advertise.clone().unwrap_or(format!("{scheme}://{address}")),
            peers,
            join_only: self.join_only,
            election_timeout: self.election_timeout,
            quota_bytes: self.quota,
            retention: Retention { commits: self.retain_commits, bytes: self.retain_bytes },
            raft_log_entries: self.raft_log_entries,
            security,
            requests: tokio::runtime::Handle::current(),
        }
    }

    pub(super) fn run(self, connect: &Connect) -> anyhow::Result<Infallible> {
        self.check()?;
        let peer_address = self.peers.as_ref().filter(|peers| peers.len() > 1).map(|peers| peers[&self.name].clone());
        let security = Arc::new(self.guards.security(connect.tls_ca.clone(), peer_address)?);
        let capacity = Capacity {
            connections: max_connections(),
            http2_requests: self.max_requests as usize,
            idle_timeout: self.idle_timeout,
        };
        let requests = Builder::new_multi_thread().thread_name("requests").enable_all().build()?;
        let fan_out = Builder::new_multi_thread().thread_name("fan-out").enable_all().build()?;
        let _entered = requests.enter();

        let mut stop = Stop::listen()?;
        let (listener, peer_listener) = (listen(self.listen, "--listen")?, listen(self.peer_listen, "--peer-listen")?);
        let settings = self.settings(listener.local_addr()?, peer_listener.local_addr()?, security.clone());
        let allowed = self.guards.allowed(&settings);
        let (store, identity) = Store::open(&self.data_dir, &self.name, random_id()?, self.rejoin)?;

        self.logging.start();
        // A thread that has died leaves a member that looks healthy and is not.
        std::panic::set_hook(Box::new(|panic| crate::fatal(panic)));
        if self.stop_with_stdin {
            std::thread::spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                kill_process(getpid(), Signal::TERM)
            });
        }
        tracing::info!(name = self.name, url = settings.url, data_dir = ?self.data_dir, release = env!("CARGO_PKG_VERSION"), "listening");

        let reloading = security.clone();
        std::thread::Builder::new().name("reload".into()).spawn(move || reloading.reload_for_ever())?;
        let store = Arc::new(store);
        let feed = Arc::new(Feed::new(store.clone(), RING_BYTES));
        fan_out.spawn(feed.clone().dispatch_for_ever());
        let group = Group::start(settings, identity, store.clone(), feed.clone(), peer_listener.into_std()?)?;
        let server = Server::start(
            App::new(group.clone(), feed.clone(), store.clone(), security, allowed, capacity),
            listener,
            fan_out.handle().clone(),
        );

        requests.block_on(async {
            stop.asked().await;
            tracing::info!("stopping");
            let in_order = async {
                group.hand_over().await;
                feed.set_condition(Condition::Stopping);
                server.stop().await;
            };
            tokio::select! {
                () = in_order => {}
                () = stop.asked() => {}
            }
        });
        store.sync().or_stop();
        tracing::info!("stopped");
        crate::exit_now(0)
    }
}
