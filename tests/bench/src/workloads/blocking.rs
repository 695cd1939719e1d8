//! Many clients of Consul's API block on one service, which then changes. Both systems get the same requests.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::Context;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::REPLICATION_DELAY;
use crate::{
    group::{Group, MEMBERS},
    options::Options,
    report::{Figure, Target::AtMost, grouped, ms, percentile},
    systems::{Consul, Kind, Registry},
    wire::Http,
};

/// The time in which every client's next query reaches its server.
const PARKING_TIME: Duration = Duration::from_millis(200);

/// Each case has this many endpoints, and adds this to its queries.
const CASES: [(usize, &str); 3] = [(10, ""), (10, "&stale"), (100, "&stale")];

struct Reader {
    http: Http,
    index: u64,
}

impl Reader {
    /// Reads `target`, and blocks until that has changed if it has been read before. Returns whether it then has `news`.
    async fn read(&mut self, target: &str, news: &str) -> anyhow::Result<bool> {
        let answer = self
            .http
            .request("GET", &[target, "&index=", &self.index.to_string()], b"")
            .await?;
        self.index = answer.consul_index.context("the answer has no index")?;
        Ok(memchr::memmem::find(&answer.body, news.as_bytes()).is_some())
    }
}

/// Returns the p99 from a change to its arrival in ms, as the median over the changes, and the CPU for one arrival in µs.
async fn measure(
    group: &Group,
    addresses: &[SocketAddr],
    options: &Options,
    (endpoints, mode): (usize, &str),
) -> anyhow::Result<(f64, f64)> {
    let service = format!("s{endpoints}{}", mode.len());
    let target = format!("/v1/health/service/{service}?passing{mode}");
    let mut writer = Http::connect(addresses[0]).await?;
    for endpoint in 0..endpoints {
        Consul::register(&mut writer, &service, endpoint, 80).await?;
    }
    sleep(REPLICATION_DELAY).await;
    let connect = async |number: usize| {
        let http = Http::connect(addresses[number % MEMBERS]).await?;
        let mut reader = Reader { http, index: 0 };
        reader.read(&target, "").await.map(|_| reader)
    };
    let mut readers = try_join_all((0..options.blocked_readers).map(connect)).await?;
    let mut p99s = Vec::new();
    let mut cpu_before = 0.0;
    // The first round warms up.
    for round in 0..=options.rounds {
        let port = 40_000 + round as u16;
        let news = format!(":{port}");
        let read = async |reader: &mut Reader| {
            while !reader.read(&target, &news).await? {}
            anyhow::Ok(Instant::now())
        };
        let write = async {
            sleep(PARKING_TIME).await;
            group.servers.settle().await?;
            let sent = Instant::now();
            Consul::register(&mut writer, &service, 0, port).await.map(|()| sent)
        };
        let (arrivals, sent) = tokio::try_join!(try_join_all(readers.iter_mut().map(read)), write)?;
        if round == 0 {
            cpu_before = group.servers.cpu_seconds()?;
        } else {
            p99s.push(percentile(arrivals.into_iter().map(|at| ms(at - sent)), 99));
        }
    }
    let cpu_us = (group.servers.cpu_seconds()? - cpu_before) * 1e6 / (options.rounds * readers.len()) as f64;
    Ok((percentile(p99s, 50), cpu_us))
}

pub(super) async fn run(group: &Group, kind: Kind, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let members = group.members.iter();
    let addresses = Vec::from_iter(members.map(|it| if kind == Kind::Consul { it.client } else { it.extra }));
    let mut figures = Vec::new();
    for case @ (endpoints, mode) in CASES {
        let (p99_ms, cpu_us) = measure(group, &addresses, options, case).await?;
        let kind = if mode.is_empty() {
            "blocking queries"
        } else {
            "stale blocking queries"
        };
        let label = format!(
            "{} {kind} of a service with {endpoints} endpoints: p99 from write to answer",
            grouped(options.blocked_readers)
        );
        figures.push(Figure::new(label, "ms", p99_ms).target(AtMost(&[(0.5, Kind::Consul)])));
        let label = format!("the servers' CPU for one of those {kind} of {endpoints}");
        figures.push(Figure::new(label, "µs", cpu_us).target(AtMost(&[(0.25, Kind::Consul)])));
    }
    Ok(figures)
}
