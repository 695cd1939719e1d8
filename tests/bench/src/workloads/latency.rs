//! One durable write at a time, to the members in turn.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use anyhow::ensure;

use super::REPLICATION_DELAY;
use crate::{
    group::{Group, MEMBERS},
    options::Options,
    report::{Figure, Target, ms, percentile},
    script::value,
    systems::{Client, Kind, System},
};

/// How many keys the client writes in turn.
const KEYS: usize = 100;

/// Measures the median time and the servers' CPU for one write. `setting` is appended to both labels.
pub(super) async fn measure<S: System>(group: &Group, options: &Options, setting: &str) -> anyhow::Result<[Figure; 2]> {
    measure_through(group.clients::<S>(MEMBERS).await?, group, options, setting).await
}

/// Does what [`measure`] does, through each of `clients` in turn.
async fn measure_through(
    mut clients: Vec<impl Client>,
    group: &Group,
    options: &Options,
    setting: &str,
) -> anyhow::Result<[Figure; 2]> {
    // No value comes twice, since writing what is already there would cost less.
    static NUMBERS: AtomicUsize = AtomicUsize::new(0);
    let first = NUMBERS.load(Ordering::Relaxed);
    let entry = |turn: usize| (format!("one/{}", turn % KEYS), value(first + turn));
    let count = clients.len();
    group.servers.settle().await?;

    let cpu_before = group.servers.cpu_seconds()?;
    let started = Instant::now();
    let mut times = Vec::new();
    let mut last_version = None;
    while started.elapsed() < options.duration() / 3 {
        let (key, value) = entry(times.len());
        let sent = Instant::now();
        let version = clients[times.len() % count].put(&key, &value).await?;
        times.push(ms(sent.elapsed()));
        ensure!(
            last_version.is_none_or(|last| version == Some(last + 1)),
            "a write did not make one version"
        );
        last_version = version;
    }
    let cpu_us = (group.servers.cpu_seconds()? - cpu_before) * 1e6 / times.len() as f64;
    NUMBERS.fetch_add(times.len(), Ordering::Relaxed);

    tokio::time::sleep(REPLICATION_DELAY).await;
    let (key, value) = entry(times.len() - 1);
    ensure!(clients[0].get(&key).await? == value, "the last write is not there");
    Ok([
        Figure::new(format!("one client's write, p50{setting}"), "ms", percentile(times, 50)),
        Figure::new(format!("the servers' CPU for that write{setting}"), "µs", cpu_us),
    ])
}

pub(super) async fn run<S: System>(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let [time, cpu] = measure::<S>(group, options, "").await?;
    let to_leader = S::client(group.address(group.leader::<S>().await?)).await?;
    let [direct, _] = measure_through(vec![to_leader], group, options, ", sent to the leader").await?;
    Ok(vec![
        time.target(Target::AtMost(&[(1.0, Kind::Etcd), (1.0, Kind::Nats)])),
        cpu,
        direct,
    ])
}
