//! Many clients, each of which waits for one durable write before it sends the next.

use std::time::Instant;

use anyhow::ensure;

use super::REPLICATION_DELAY;
use crate::{
    group::Group,
    options::Options,
    process::own_cpu_seconds,
    report::{Figure, Target, ms, percentile},
    script::value,
    systems::{Client, System},
    tasks::Tasks,
};

/// How many keys each client writes in turn.
const KEYS: usize = 100;

pub(super) async fn run<S: System>(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let count = options.writers;
    let duration = options.duration();
    let entry = move |id: usize, turn: usize| (format!("w/{id}/{}", turn % KEYS), value(turn * count + id));
    let clients = Tasks::start((0..count).map(|n| S::client(group.address(n))))
        .results()
        .await?;
    group.servers.settle().await?;

    let cpu_before = group.servers.cpu_seconds()?;
    let own_cpu_before = own_cpu_seconds()?;
    let started = Instant::now();
    let write = |(id, mut client): (usize, S::Client)| async move {
        let mut done = Vec::new();
        while done.is_empty() || started.elapsed() < duration {
            let (key, value) = entry(id, done.len());
            let sent = Instant::now();
            done.push((client.put(&key, &value).await?, ms(sent.elapsed())));
        }
        Ok((done, client))
    };
    let results = Tasks::start(clients.into_iter().enumerate().map(write))
        .results()
        .await?;
    let seconds = started.elapsed().as_secs_f64();
    let cpu = group.servers.cpu_seconds()? - cpu_before;
    let own_cpu = own_cpu_seconds()? - own_cpu_before;

    tokio::time::sleep(REPLICATION_DELAY).await;
    let mut all = Vec::new();
    for (id, (done, mut client)) in results.into_iter().enumerate() {
        let (key, value) = entry(id, done.len() - 1);
        ensure!(client.get(&key).await? == value, "a client's last write is not there");
        all.extend(done);
    }
    let mut versions: Vec<u64> = all.iter().filter_map(|(version, _)| *version).collect();
    versions.sort_unstable();
    ensure!(
        versions.windows(2).all(|pair| pair[1] == pair[0] + 1),
        "the writes did not each make one version"
    );
    Ok(vec![
        Figure::new(
            format!("durable writes, {count} clients"),
            "/s",
            all.len() as f64 / seconds,
        )
        .target(Target::RatioAtLeastAndAheadOfNats(4.0))
        .headline(format!("Durable writes, {count} clients")),
        Figure::new("the servers' CPU for one write", "µs", cpu * 1e6 / all.len() as f64)
            .target(Target::RatioAtMost(0.3)),
        Figure::new(
            "their latency, p99",
            "ms",
            percentile(all.iter().map(|(_, took)| *took), 99),
        ),
        Figure::new("the clients' CPU for one write", "µs", own_cpu * 1e6 / all.len() as f64),
    ])
}
