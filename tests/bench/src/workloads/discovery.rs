//! A catalog of services: registering endpoints, asking DNS, and following one service by long polls.

use std::time::{Duration, Instant};

use anyhow::ensure;
use futures_util::future::try_join_all;
use tokio::time::sleep;

use super::REPLICATION_DELAY;
use crate::{
    group::{Group, MEMBERS},
    options::Options,
    report::{Figure, Target, grouped},
    systems::{Kind, Registry},
    tasks::Tasks,
    wire::{Dns, Http},
};

/// The endpoints of each service. Consul gives at most three in a DNS answer.
const ENDPOINTS: usize = 3;
/// The endpoints of the service that is followed.
const FOLLOWED_ENDPOINTS: usize = 100;
const CLIENTS: usize = 64;
/// The time in which every reader's next poll reaches its server.
const PARKING_TIME: Duration = Duration::from_millis(100);

/// Registers the first `count` endpoints, each in the service for its number. Returns the rate, and the CPU for one in µs.
async fn register<S: Registry>(
    group: &Group,
    count: usize,
    service: fn(usize) -> String,
) -> anyhow::Result<(f64, f64)> {
    let cpu_before = group.servers.cpu_seconds()?;
    let started = Instant::now();
    let client = |number| {
        let address = group.address(number);
        async move {
            let mut http = Http::connect(address).await?;
            for endpoint in (number..count).step_by(CLIENTS) {
                S::register(&mut http, &service(endpoint), endpoint, 80).await?;
            }
            Ok(())
        }
    };
    Tasks::start((0..CLIENTS).map(client)).results().await?;
    let rate = count as f64 / started.elapsed().as_secs_f64();
    let cpu_us = (group.servers.cpu_seconds()? - cpu_before) * 1e6 / count as f64;
    sleep(REPLICATION_DELAY).await;
    group.servers.settle().await?;
    Ok((rate, cpu_us))
}

/// Asks for the first `services` in turn. Returns the rate, and the CPU for one query in µs.
async fn query<S: Registry>(group: &Group, services: usize, duration: Duration) -> anyhow::Result<(f64, f64)> {
    let cpu_before = group.servers.cpu_seconds()?;
    let started = Instant::now();
    let client = |number: usize| {
        let address = group.members[number % MEMBERS].dns;
        async move {
            let mut dns = Dns::connect(address).await?;
            let mut done = 0;
            while started.elapsed() < duration {
                let name = format!("s{}.{}", (number * services / CLIENTS + done) % services, S::DOMAIN);
                ensure!(dns.count_addresses(&name).await? == ENDPOINTS, "{name} lacks addresses");
                done += 1;
            }
            Ok(done as f64)
        }
    };
    let done: f64 = Tasks::start((0..CLIENTS).map(client))
        .results()
        .await?
        .into_iter()
        .sum();
    let rate = done / started.elapsed().as_secs_f64();
    Ok((rate, (group.servers.cpu_seconds()? - cpu_before) * 1e6 / done))
}

/// Changes an endpoint ten times a second, as happens in a live catalog. It returns only if that fails.
async fn churn<S: Registry>(group: &Group) -> anyhow::Result<(f64, f64)> {
    let mut http = Http::connect(group.address(0)).await?;
    loop {
        S::register(&mut http, "s0", 0, fastrand::u16(1..)).await?;
        sleep(Duration::from_millis(100)).await;
    }
}

/// Changes one endpoint in each round. Returns the bytes, and the CPU in µs, for one reader to learn of one change.
async fn follow<S: Registry>(group: &Group, options: &Options) -> anyhow::Result<(f64, f64)> {
    register::<S>(group, FOLLOWED_ENDPOINTS, |_| "followed".into()).await?;
    let connect = async |number| {
        let (mut http, mut position) = (Http::connect(group.address(number)).await?, None);
        S::poll(&mut http, "followed", &mut position).await?;
        anyhow::Ok((http, position))
    };
    let mut readers = try_join_all((0..options.view_readers).map(connect)).await?;
    let mut writer = Http::connect(group.address(0)).await?;
    let received = |readers: &[(Http, _)]| readers.iter().map(|(http, _)| http.bytes_received()).sum::<u64>();
    let (bytes_before, cpu_before) = (received(&readers), group.servers.cpu_seconds()?);
    for port in (0..options.rounds as u16).map(|round| 40_000 + round) {
        let news = format!(":{port}");
        let read = async |(http, position): &mut (Http, Option<String>)| {
            while memchr::memmem::find(&S::poll(http, "followed", position).await?, news.as_bytes()).is_none() {}
            anyhow::Ok(())
        };
        let write = async {
            sleep(PARKING_TIME).await;
            S::register(&mut writer, "followed", 0, port).await
        };
        tokio::try_join!(try_join_all(readers.iter_mut().map(read)), write)?;
    }
    let deliveries = (options.rounds * readers.len()) as f64;
    let cpu_us = (group.servers.cpu_seconds()? - cpu_before) * 1e6 / deliveries;
    Ok(((received(&readers) - bytes_before) as f64 / deliveries, cpu_us))
}

pub(super) async fn run<S: Registry>(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let service = |endpoint| format!("s{}", endpoint / ENDPOINTS);
    register::<S>(group, ENDPOINTS, service).await?;
    let (_, alone_us) = query::<S>(group, 1, options.duration()).await?;
    let (registrations, registration_us) = register::<S>(group, options.services * ENDPOINTS, service).await?;
    let (_, beside_us) = query::<S>(group, 1, options.duration()).await?;
    let (queries, spread_us) = tokio::select! {
        figures = query::<S>(group, options.services, options.duration()) => figures?,
        failed = churn::<S>(group) => failed?,
    };
    let (poll_bytes, poll_us) = follow::<S>(group, options).await?;
    let (services, readers) = (grouped(options.services), grouped(options.view_readers));
    Ok(vec![
        Figure::new(
            format!("DNS queries for each of {services} services in turn, beside writes"),
            "/s",
            queries,
        ),
        Figure::new("the servers' CPU for one query", "µs", spread_us).target(Target::AtMost(&[(0.25, Kind::Consul)])),
        Figure::new(
            "the same, always for one of those services, with no writes",
            "µs",
            beside_us,
        ),
        Figure::new("the same, with no other service", "µs", alone_us),
        Figure::new(format!("registrations, {CLIENTS} clients"), "/s", registrations),
        Figure::new("the servers' CPU for one registration", "µs", registration_us),
        Figure::new(
            format!(
                "a change to one of {FOLLOWED_ENDPOINTS} endpoints, to {readers} long polls: uncompressed bytes to each"
            ),
            "",
            poll_bytes,
        ),
        Figure::new("the servers' CPU for one poll", "µs", poll_us),
    ])
}
