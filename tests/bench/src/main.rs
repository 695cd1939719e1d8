//! Measures three members of Waypost beside three of etcd, on loopback, in one run.

mod etcd;
mod group;
mod leases;
mod report;
mod router;
mod waypost;
mod workloads;

use std::{path::PathBuf, time::Duration};

use bytes::Bytes;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::{etcd::Etcd, group::Group, report::Figure, waypost::Waypost};

const WORKLOADS: [&str; 4] = ["fan-out", "writes", "leases", "router"];

#[derive(Parser)]
struct Options {
    /// The waypost program
    #[arg(long)]
    waypost: PathBuf,
    /// The etcd program
    #[arg(long)]
    etcd: PathBuf,
    /// How often each workload runs, each time on a new group. The medians are reported
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Watchers of one section, each on a connection of its own
    #[arg(long, default_value_t = 10_000, value_parser = clap::value_parser!(u32).range(1..))]
    watchers: u32,
    /// Concurrent writers, each on a connection of its own
    #[arg(long, default_value_t = 256, value_parser = clap::value_parser!(u32).range(1..))]
    writers: u32,
    /// How many seconds they write for
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
    /// Leases, each with one section
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(1..))]
    leases: u32,
    /// Run only this workload
    #[arg(long, value_parser = WORKLOADS)]
    only: Option<String>,
    /// Also write the figures here, as JSON
    #[arg(long)]
    json: Option<PathBuf>,
}

/// A system under measurement, driven by its own best protocol.
trait System: 'static {
    type Writer: Writer;
    type Watcher: Watcher;

    const NAME: &str;

    /// Returns once the group has a leader.
    async fn start(options: &Options) -> anyhow::Result<Group>;

    fn writer(address: std::net::SocketAddr) -> impl Future<Output = anyhow::Result<Self::Writer>> + Send;

    /// Returns once the server has confirmed the watch.
    fn watcher(address: std::net::SocketAddr, key: &str) -> impl Future<Output = anyhow::Result<Self::Watcher>> + Send;
}

trait Writer: Send + 'static {
    /// Returns the version that the system gave the write.
    fn put(&mut self, key: &str, value: Bytes) -> impl Future<Output = anyhow::Result<u64>> + Send;
}

trait Watcher: Send + 'static {
    /// Decodes the next change, and returns its version and its value's length.
    fn next(&mut self) -> impl Future<Output = anyhow::Result<(u64, usize)>> + Send;
}

/// No workload takes nearly this long unless something hangs.
const WORKLOAD_LIMIT: Duration = Duration::from_secs(900);

async fn measure<S: System>(options: &Options, workload: &str) -> anyhow::Result<Vec<Figure>> {
    eprintln!("{workload}: {}", S::NAME);
    let group = S::start(options).await?;
    let figures = async {
        match workload {
            "fan-out" => workloads::fan_out::<S>(&group, options.watchers as usize).await,
            "router" => router::run(&group).await,
            "leases" => leases::run(&group, options.leases as usize).await,
            _ => workloads::writes::<S>(&group, options.writers as usize, Duration::from_secs(options.seconds)).await,
        }
    };
    tokio::time::timeout(WORKLOAD_LIMIT, figures).await?
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;

    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    let all = async {
        for _ in 0..options.runs {
            for workload in WORKLOADS.into_iter().filter(|name| options.only.as_ref().is_none_or(|only| only == name)) {
                ours.extend(measure::<Waypost>(&options, workload).await?);
                if matches!(workload, "fan-out" | "writes") {
                    theirs.extend(measure::<Etcd>(&options, workload).await?);
                }
            }
        }
        anyhow::Ok(())
    };
    tokio::select! {
        result = all => result?,
        _ = tokio::signal::ctrl_c() => anyhow::bail!("interrupted"),
    }
    report::print(&options, &ours, &theirs)
}
