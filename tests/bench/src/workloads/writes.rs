//! Many clients, each of which waits for one durable write before it sends the next.

use std::time::{Duration, Instant};

use anyhow::ensure;
use bytes::Bytes;

use super::REPLICATION_DELAY;
use crate::{
    group::Group,
    options::Options,
    process::own_cpu_seconds,
    report::{Figure, Target, ms, percentile},
    script::value,
    systems::{Client, Kind, System},
    tasks::Tasks,
};

/// How many keys each client writes in turn.
const KEYS: usize = 100;
/// The least number of writes before the timed ones. etcd first cuts its log after 100,000.
const WARM_UP_WRITES: usize = 110_000;
const WARM_UP_STEP: Duration = Duration::from_secs(2);

/// One client, and its place in its series of writes.
struct Writer<C> {
    client: C,
    id: usize,
    /// How many clients there are.
    count: usize,
    /// How many writes this one has made.
    turn: usize,
    /// The version and the milliseconds of each write in the last run.
    done: Vec<(Option<u64>, f64)>,
}

impl<C: Client> Writer<C> {
    fn entry(&self, turn: usize) -> (String, Bytes) {
        (
            format!("w/{}/{}", self.id, turn % KEYS),
            value(turn * self.count + self.id),
        )
    }

    async fn run_until(mut self, end: Instant) -> anyhow::Result<Self> {
        self.done.clear();
        while self.done.is_empty() || Instant::now() < end {
            let (key, value) = self.entry(self.turn);
            let sent = Instant::now();
            let version = self.client.put(&key, &value).await?;
            self.done.push((version, ms(sent.elapsed())));
            self.turn += 1;
        }
        Ok(self)
    }
}

async fn run_for<C: Client>(writers: Vec<Writer<C>>, duration: Duration) -> anyhow::Result<Vec<Writer<C>>> {
    let end = Instant::now() + duration;
    Tasks::start(writers.into_iter().map(|writer| writer.run_until(end)))
        .results()
        .await
}

pub(super) async fn run<S: System>(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let count = options.writers;
    let connect = |id| {
        let client = S::client(group.address(id));
        async move {
            Ok(Writer {
                client: client.await?,
                id,
                count,
                turn: 0,
                done: Vec::new(),
            })
        }
    };
    let mut writers = Tasks::start((0..count).map(connect)).results().await?;
    group.servers.settle().await?;
    if !options.no_warm_up {
        while writers.iter().map(|writer| writer.turn).sum::<usize>() < WARM_UP_WRITES
            || !S::is_dropping_old_data(group.address(0), "w/0/0").await?
        {
            writers = run_for(writers, WARM_UP_STEP).await?;
        }
    }

    let cpu_before = group.servers.cpu_seconds()?;
    let own_cpu_before = own_cpu_seconds()?;
    let started = Instant::now();
    let writers = run_for(writers, 2 * options.duration()).await?;
    let seconds = started.elapsed().as_secs_f64();
    let cpu = group.servers.cpu_seconds()? - cpu_before;
    let own_cpu = own_cpu_seconds()? - own_cpu_before;

    tokio::time::sleep(REPLICATION_DELAY).await;
    let mut all = Vec::new();
    for mut writer in writers {
        let (key, value) = writer.entry(writer.turn - 1);
        ensure!(
            writer.client.get(&key).await? == value,
            "a client's last write is not there"
        );
        all.extend(writer.done);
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
        .target(Target::AtLeast(&[(3.5, Kind::Etcd), (1.2, Kind::Nats)]))
        .headline(format!("Durable writes, {count} clients")),
        Figure::new("the servers' CPU for one write", "µs", cpu * 1e6 / all.len() as f64)
            .target(Target::AtMost(&[(0.3, Kind::Etcd), (1.0, Kind::Nats)])),
        Figure::new(
            "their latency, p99",
            "ms",
            percentile(all.iter().map(|(_, took)| *took), 99),
        ),
        Figure::new("the clients' CPU for one write", "µs", own_cpu * 1e6 / all.len() as f64)
            .target(Target::Under(15.0)),
    ])
}
