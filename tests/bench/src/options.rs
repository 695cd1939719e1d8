//! The command line.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use clap::{Parser, Subcommand, ValueEnum, builder::RangedU64ValueParser};

use crate::{systems::Kind, workloads::Workload};

fn up_to(max: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=max)
}

/// Measures three members of Waypost beside three of etcd, Consul and NATS, on loopback
#[derive(Parser)]
pub(crate) struct Options {
    /// The waypost program
    #[arg(long)]
    waypost: Option<PathBuf>,
    /// The etcd program
    #[arg(long, env = "ETCD")]
    etcd: Option<PathBuf>,
    /// The consul program
    #[arg(long, env = "CONSUL")]
    consul: Option<PathBuf>,
    /// The nats-server program
    #[arg(long, env = "NATS_SERVER")]
    nats_server: Option<PathBuf>,
    /// The Redis or Valkey program, which is also run as Sentinel
    #[arg(long, env = "REDIS_SERVER", default_value = "redis-server")]
    pub(crate) redis_server: PathBuf,

    /// Run only these workloads
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    only: Vec<Workload>,
    /// Measure only these systems
    #[arg(long, value_delimiter = ',', value_name = "A,B")]
    systems: Vec<Kind>,
    /// How often everything runs. The medians are reported
    #[arg(long, default_value_t = 3, value_parser = up_to(100))]
    pub(crate) runs: usize,
    /// Also write the figures here, as JSON
    #[arg(long, value_name = "FILE")]
    pub(crate) json: Option<PathBuf>,
    /// Also draw the main figures here, as SVG
    #[arg(long, value_name = "FILE")]
    pub(crate) chart: Option<PathBuf>,

    /// Watchers, in fan-out and prefixes
    #[arg(long, default_value_t = 10_000, value_parser = up_to(1_000_000))]
    pub(crate) watchers: usize,
    /// Timed writes, in fan-out, large, discovery, blocking and relays
    #[arg(long, default_value_t = 9, value_parser = up_to(1000))]
    pub(crate) rounds: usize,
    /// Watchers, in burst
    #[arg(long, default_value_t = 1000, value_parser = up_to(100_000))]
    pub(crate) burst_watchers: usize,
    /// Writes, in burst
    #[arg(long, default_value_t = 2000, value_parser = up_to(100_000))]
    pub(crate) burst_writes: usize,
    /// The clients that share those writes
    #[arg(long, default_value_t = 16, value_parser = up_to(10_000))]
    pub(crate) burst_writers: usize,
    /// Watchers, in large
    #[arg(long, default_value_t = 1000, value_parser = up_to(100_000))]
    pub(crate) large_watchers: usize,
    /// The size of the section that they watch, in KB
    #[arg(long, default_value_t = 200, value_parser = up_to(500))]
    pub(crate) large_kb: usize,
    /// Clients, in writes
    #[arg(long, default_value_t = 256, value_parser = up_to(10_000))]
    pub(crate) writers: usize,
    /// Clients, in reads
    #[arg(long, default_value_t = 64, value_parser = up_to(10_000))]
    pub(crate) readers: usize,
    /// Time the writes from the start, before any old version is dropped. It is quicker, and flatters
    #[arg(long)]
    pub(crate) no_warm_up: bool,
    /// Clients, in patches
    #[arg(long, default_value_t = 64, value_parser = up_to(10_000))]
    pub(crate) patchers: usize,
    /// How long reads, patches and DNS queries last. Many clients write for twice that, and one alone for a third
    #[arg(long, default_value_t = 3, value_parser = up_to(600))]
    seconds: usize,
    /// How long the client waits for one attempt while the leader is replaced
    #[arg(long, default_value_t = 100, value_parser = up_to(10_000))]
    attempt_ms: usize,
    /// Services, in discovery
    #[arg(long, default_value_t = 5000, value_parser = up_to(100_000))]
    pub(crate) services: usize,
    /// Readers of one view, in discovery and views
    #[arg(long, default_value_t = 400, value_parser = up_to(100_000))]
    pub(crate) view_readers: usize,
    /// Clients, in blocking
    #[arg(long, default_value_t = 1000, value_parser = up_to(100_000))]
    pub(crate) blocked_readers: usize,
    /// Sections, in growth
    #[arg(long, value_delimiter = ',', default_value = "1000,100000,1000000", value_parser = up_to(3_000_000))]
    pub(crate) sections: Vec<usize>,
    /// Watchers, in relays
    #[arg(long, default_value_t = 50_000, value_parser = up_to(1_000_000))]
    pub(crate) relay_watchers: usize,
    /// The relays that share them. Each relay's watchers are a process of their own
    #[arg(long, default_value_t = 4, value_parser = up_to(64))]
    pub(crate) relays: usize,
    /// Leases, each with one section
    #[arg(long, default_value_t = 20_000, value_parser = up_to(1_000_000))]
    pub(crate) leases: usize,

    #[command(subcommand)]
    pub(crate) mode: Option<Mode>,
}

/// The roles that this program has in the processes that it starts itself.
#[derive(Subcommand)]
pub(crate) enum Mode {
    #[command(hide = true)]
    Floor {
        listen: SocketAddr,
        others: Vec<SocketAddr>,
    },
    #[command(hide = true)]
    Audience {
        address: SocketAddr,
        watchers: usize,
        writes: usize,
    },
}

/// Returns the named values in the order of their declaration, or all values if none is named.
fn chosen<T: ValueEnum + PartialEq + Copy>(named: &[T]) -> Vec<T> {
    T::value_variants()
        .iter()
        .copied()
        .filter(|each| named.is_empty() || named.contains(each))
        .collect()
}

impl Options {
    pub(crate) fn workloads(&self, kind: Kind) -> Vec<Workload> {
        chosen(&self.only)
            .into_iter()
            .filter(|workload| workload.applies_to(kind))
            .collect()
    }

    /// Returns the chosen systems that have a workload to run.
    pub(crate) fn systems(&self) -> Vec<Kind> {
        chosen(&self.systems)
            .into_iter()
            .filter(|kind| !self.workloads(*kind).is_empty())
            .collect()
    }

    pub(crate) fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds as u64)
    }

    pub(crate) fn attempt_timeout(&self) -> Duration {
        Duration::from_millis(self.attempt_ms as u64)
    }

    pub(crate) fn program(&self, kind: Kind) -> anyhow::Result<PathBuf> {
        let (path, flag) = match kind {
            Kind::Waypost => (&self.waypost, "--waypost"),
            Kind::Etcd => (&self.etcd, "--etcd or ETCD"),
            Kind::Consul => (&self.consul, "--consul or CONSUL"),
            Kind::Nats => (&self.nats_server, "--nats-server or NATS_SERVER"),
            Kind::Floor => return Ok(std::env::current_exe()?),
        };
        // The path is made absolute, because a server runs in its group's directory.
        path.as_ref()
            .and_then(|path| path.canonicalize().ok())
            .with_context(|| {
                format!(
                    "{} is missing: give its program's path in {flag}, or leave it out of --systems",
                    kind.name()
                )
            })
    }
}
