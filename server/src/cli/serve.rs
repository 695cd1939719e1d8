//! `waypost serve`

use std::{collections::BTreeMap, convert::Infallible, net::SocketAddr, path::PathBuf, time::Duration};

use clap::{builder::BoolishValueParser, value_parser};

use super::{
    connect::Connect,
    flags::{self, Usage},
    server_flags::ServerFlags,
};
use crate::{
    net::Security,
    node::{MemberOptions, default_quota, run_member},
    raft::RaftConfig,
    storage::Retention,
};

#[derive(clap::Args)]
pub(super) struct Serve {
    /// This member's name
    #[arg(long, env = "WAYPOST_NAME", default_value = "n1", value_parser = flags::member_name)]
    name: String,
    /// Where this member keeps its data
    #[arg(long, env = "WAYPOST_DATA_DIR", value_name = "DIR", default_value = "waypost-data")]
    data_dir: PathBuf,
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
    /// Turns tokens on. Each line is a secret that may do everything
    #[arg(long, env = "WAYPOST_ROOT_TOKEN_FILE", value_name = "FILE")]
    root_token_file: Option<PathBuf>,
    /// The secret that members prove to each other. The first line is sent, and any is accepted
    #[arg(long, env = "WAYPOST_CLUSTER_SECRET_FILE", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// The most that the sections may take. The leader's value counts [default: 1GiB, or less under a memory limit]
    #[arg(long, env = "WAYPOST_QUOTA", value_name = "SIZE", value_parser = flags::size)]
    quota: Option<u64>,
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
    #[command(flatten)]
    server: ServerFlags,
}

fn election_timeout(text: &str) -> Result<Duration, String> {
    // A longer election would look to watchers like a lost quorum.
    let range = Duration::from_millis(60)..=Duration::from_secs(1);
    flags::duration(text).and_then(|timeout| {
        if range.contains(&timeout) {
            Ok(timeout)
        } else {
            Err("use 60ms to 1s".into())
        }
    })
}

impl Serve {
    fn check(&self) -> Result<(), Usage> {
        if self.peers.as_ref().is_some_and(|peers| !peers.contains_key(&self.name)) {
            return Err(Usage(format!(
                "--peers does not list this member, {}; add it, or pass its --name",
                self.name
            )));
        }
        if self.join_only && self.peers.as_ref().is_none_or(|peers| peers.len() < 2) {
            return Err(Usage("--join-only needs --peers with a member to join".into()));
        }
        let is_guarded = self.root_token_file.is_some() && self.cluster_secret_file.is_some();
        let public_peer_address = Some(self.peer_listen).filter(|address| !address.ip().is_loopback());
        match self.server.public_address().or(public_peer_address) {
            Some(address) if !is_guarded && !self.server.insecure => Err(Usage(format!(
                "{address} is not a loopback address, and anybody who reaches it could write; pass --root-token-file and --cluster-secret-file, or --insecure to accept that"
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn run(self, connect: &Connect) -> anyhow::Result<Infallible> {
        self.check()?;
        let peer_address = match &self.peers {
            Some(peers) if peers.len() > 1 => Some(peers[&self.name].clone()),
            _ => None,
        };
        let tls = self.server.tls(connect.tls_ca.clone(), peer_address);
        let security = Security::load(self.root_token_file, self.cluster_secret_file, tls)?;
        let (quota_bytes, memory_limit) = self.quota.map_or_else(default_quota, |quota| (quota, None));
        let options = MemberOptions {
            name: self.name,
            data_dir: self.data_dir,
            peer_listen: self.peer_listen,
            peers: self.peers,
            advertise: self.advertise,
            join_only: self.join_only,
            rejoin: self.rejoin,
            raft: RaftConfig {
                election_timeout: self.election_timeout,
                log_entries: self.raft_log_entries,
                quota_bytes,
                retention: Retention {
                    commits: self.retain_commits,
                    bytes: self.retain_bytes,
                },
            },
        };
        run_member(options, self.server.frontend(), security, || {
            self.server.start_logging();
            if let Some(memory_limit) = memory_limit {
                tracing::info!(
                    quota_bytes,
                    memory_limit,
                    "the quota follows the memory limit, since --quota is not given"
                );
            }
        })
    }
}
