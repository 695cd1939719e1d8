//! Builds and runs a member.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use axum::http::Uri;
use tokio::{
    net::TcpListener,
    runtime::{Builder, Handle},
    time::timeout,
};

use super::{
    frontend::{Frontend, FrontendConfig},
    peer_handler::PeerHandler,
};
use crate::{
    leader::{Lessor, Writer},
    limits::STALL_TIMEOUT,
    membership::{Group, LocalMember, MemberConfig},
    net::{Security, listen, random_id},
    raft::{Leadership, RaftConfig},
    runtime::{blocking, fatal},
    service::{Backend, MemberBackend},
    storage::{OrStop, Store},
    transport::{self, Dialer, Runtimes},
};

/// A member's settings as its operator gave them. Some defaults depend on the ports that get bound.
pub(crate) struct MemberOptions {
    pub(crate) name: String,
    pub(crate) data_dir: PathBuf,
    pub(crate) peer_listen: SocketAddr,
    /// The peer address of each member, this one included. With `None`, this member is alone.
    pub(crate) peers: Option<BTreeMap<String, String>>,
    /// The URL at which clients reach this member, if it is not the one that it listens on.
    pub(crate) advertise: Option<String>,
    pub(crate) join_only: bool,
    /// Whether to empty the data directory if the member has been removed.
    pub(crate) rejoin: bool,
    pub(crate) raft: RaftConfig,
}

impl MemberOptions {
    /// Returns the address at which clients reach a member that listens on `listen`.
    fn client_address(&self, listen: SocketAddr) -> String {
        if !listen.ip().is_unspecified() {
            return listen.to_string();
        }
        // A member that listens on every interface is reached at the same host as its peers use.
        match self.peers.as_ref().and_then(|peers| peers[&self.name].rsplit_once(':')) {
            Some((host, _)) => format!("{host}:{}", listen.port()),
            None => format!("{}:{}", Ipv4Addr::LOCALHOST, listen.port()),
        }
    }

    fn config(&self, listen: SocketAddr, peer_listen: SocketAddr, has_tls: bool) -> MemberConfig {
        let scheme = if has_tls { "https" } else { "http" };
        MemberConfig {
            name: self.name.clone(),
            url: self
                .advertise
                .clone()
                .unwrap_or_else(|| format!("{scheme}://{}", self.client_address(listen))),
            peers: self
                .peers
                .clone()
                .unwrap_or_else(|| [(self.name.clone(), peer_listen.to_string())].into()),
            join_only: self.join_only,
            raft: self.raft.clone(),
        }
    }
}

/// Runs a member until it is stopped. It calls `start_logging` once nothing more can go wrong with the options.
pub(crate) fn run_member(
    options: MemberOptions,
    frontend: FrontendConfig,
    security: Security,
    start_logging: impl FnOnce(),
) -> anyhow::Result<Infallible> {
    let security = Arc::new(security);
    let mut frontend = Frontend::bind(frontend)?;
    // Raft has a thread of its own, so that no load from clients can delay a heartbeat. Its blocking threads apply entries.
    let raft_runtime = Builder::new_current_thread()
        .enable_all()
        .thread_name("apply")
        .build()?;
    let peer_listener = raft_runtime.block_on(async { listen(options.peer_listen, "--peer-listen") })?;
    let config = options.config(
        frontend.http_address()?,
        peer_listener.local_addr()?,
        security.tls.is_some(),
    );
    frontend.http_config.allowed_hosts.extend(own_hosts(&config));
    let (store, identity) = Store::open(&options.data_dir, &options.name, random_id()?, options.rejoin)?;
    let store = Arc::new(store);

    start_logging();
    let release = env!("CARGO_PKG_VERSION");
    tracing::info!(name = config.name, url = config.url, data_dir = ?options.data_dir, release, "listening");
    let dialer = Dialer::new(
        security.clone(),
        config.peers.clone(),
        Some(store.clone()),
        raft_runtime.handle().clone(),
    );
    let group = Group::new(LocalMember::new(config, identity, store.clone(), dialer));
    let writer = Arc::new(Writer::new());
    let lessor = Arc::new(Lessor::default());
    let backend = Backend::Member(Arc::new(MemberBackend::new(
        group.clone(),
        writer.clone(),
        lessor.clone(),
    )));

    let runtimes = Runtimes {
        writes: frontend.runtime(),
        leases: start_lessor(lessor.clone(), group.clone())?,
    };
    let handler = Arc::new(PeerHandler {
        group: group.clone(),
        writer,
        lessor,
    });
    let consensus = run_consensus(handler, peer_listener, security.clone(), runtimes);
    std::thread::Builder::new().name("consensus".into()).spawn(move || {
        let Err(error) = raft_runtime.block_on(consensus);
        fatal(format_args!("{error:#}"))
    })?;

    let step_down = async {
        if let Some(raft) = group.member.raft_if_started()
            && let Ok(leadership) = Leadership::of(raft)
        {
            leadership.step_down().await;
        }
    };
    // The sync only saves work at the next start, so a stalled disk must not keep the member from stopping.
    let sync = async { drop(timeout(STALL_TIMEOUT, blocking(move || store.sync().or_stop())).await) };
    frontend.serve(backend, security, step_down, sync)
}

/// Starts the thread that times leases, and returns its runtime. Neither clients' load nor Raft can hold it up.
fn start_lessor(lessor: Arc<Lessor>, group: Arc<Group>) -> std::io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_time().build()?;
    let handle = runtime.handle().clone();
    let run = move || runtime.block_on(async { lessor.run(group.member.raft().await).await });
    std::thread::Builder::new().name("leases".into()).spawn(run)?;
    Ok(handle)
}

/// Runs all that belongs on Raft's thread. It returns only if the member must stop.
async fn run_consensus(
    handler: Arc<PeerHandler>,
    listener: TcpListener,
    security: Arc<Security>,
    runtimes: Runtimes,
) -> anyhow::Result<Infallible> {
    let group = handler.group.clone();
    tokio::spawn(transport::serve(listener, handler, security, runtimes.clone()));
    group.run(runtimes.writes).await
}

/// Returns the hosts in the member's URL and in `--peers`. Clients may call it by any of them.
fn own_hosts(config: &MemberConfig) -> impl Iterator<Item = String> {
    let addresses = [&config.url].into_iter().chain(config.peers.values());
    addresses.filter_map(|address| address.parse::<Uri>().ok()?.host().map(String::from))
}
