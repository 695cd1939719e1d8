//! Many leases: what renewing them writes to disk, and how soon they go when all lapse at once.
//! This measures Waypost alone.

use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use http::Method;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};

use crate::{
    System,
    group::Group,
    report::Figure,
    waypost::{Connection, Waypost},
};

const TTL: Duration = Duration::from_secs(10);
const CLIENTS: usize = 100;
/// Each lease is renewed this often, a third of its TTL apart.
const RENEWALS: u32 = 6;

struct Holder {
    connection: Connection,
    leases: Vec<String>,
}

impl Holder {
    async fn renew_all(&mut self) -> anyhow::Result<()> {
        for lease in &self.leases {
            self.connection.json(Method::POST, format!("/v1/leases/{lease}/renew"), Value::Null).await?;
        }
        Ok(())
    }
}

async fn holder(group: &Group, number: usize, count: usize) -> anyhow::Result<Holder> {
    let mut holder = Holder { connection: Waypost::writer(group.address(number)).await?, leases: Vec::new() };
    let mut renewed_at = Instant::now();
    for id in (number..count).step_by(CLIENTS) {
        let lease =
            holder.connection.json(Method::POST, "/v1/leases".into(), json!({"ttl_ms": TTL.as_millis()})).await?;
        let lease = lease["id"].as_str().context("a lease has no id")?;
        holder
            .connection
            .json(Method::PUT, format!("/v1/sections/services/s/{id}?lease={lease}"), json!({"address": "127.0.0.1:1"}))
            .await?;
        holder.leases.push(lease.into());
        if renewed_at.elapsed() > TTL / 3 {
            renewed_at = Instant::now();
            holder.renew_all().await?;
        }
    }
    Ok(holder)
}

/// The highest term, and the most sections, of any member.
async fn state(observers: &mut [Connection]) -> anyhow::Result<(u64, u64)> {
    let statuses =
        try_join_all(observers.iter_mut().map(|observer| observer.json(Method::GET, "/v1/status".into(), Value::Null)))
            .await?;
    let most = |field: &str| {
        statuses.iter().filter_map(|status| status[field].as_u64()).max().context("a status is malformed")
    };
    Ok((most("term")?, most("sections")?))
}

pub(crate) async fn run(group: &Group, count: usize) -> anyhow::Result<Vec<Figure>> {
    let mut observers = try_join_all((0..3).map(|n| Waypost::writer(group.address(n)))).await?;
    let (_, others) = state(&mut observers).await?;
    let mut holders = try_join_all((0..CLIENTS).map(|number| holder(group, number, count))).await?;

    let (mut before, started) = (None, Instant::now());
    // The first round gives RocksDB time to finish with the grants.
    for round in 0..=RENEWALS {
        sleep_until((started + TTL / 3 * round).into()).await;
        if round == 1 {
            before = Some((group.disk_bytes_written()?, group.cpu_seconds()?, state(&mut observers).await?.0));
        }
        try_join_all(holders.iter_mut().map(Holder::renew_all)).await?;
    }
    let (bytes_before, cpu_before, first_term) = before.context("there was no round")?;
    let (bytes, cpu) = (group.disk_bytes_written()? - bytes_before, group.cpu_seconds()? - cpu_before);
    let (renewing_term, sections) = state(&mut observers).await?;
    ensure!(sections == others + count as u64, "a lease ended while it was being renewed");

    // After an outage every lease has the same time left, so all of them lapse in one instant.
    group.signal(Signal::STOP)?;
    sleep(Duration::from_secs(1)).await;
    group.signal(Signal::CONT)?;
    sleep(TTL / 3).await;
    let asked = Instant::now();
    let lease = observers[0].json(Method::GET, format!("/v1/leases/{}", holders[0].leases[0]), Value::Null).await?;
    let due = asked + Duration::from_millis(lease["remaining_ms"].as_u64().context("a lease has no time")?);
    sleep_until((due - Duration::from_millis(200)).into()).await;
    let (lapsing_term, sections) = state(&mut observers).await?;
    ensure!(sections == others + count as u64, "a lease ended early");
    while state(&mut observers).await?.1 > others {
        sleep(Duration::from_millis(10)).await;
    }
    let gone_after = due.elapsed();
    let elections = renewing_term - first_term + state(&mut observers).await?.0 - lapsing_term;

    Ok(vec![
        Figure::new(format!("{count} leases renewing: written to disk"), "bytes", bytes),
        Figure::new("the servers' CPU for one renewal", "µs", cpu * 1e6 / (count as f64 * f64::from(RENEWALS))),
        Figure::new("all lapse at once: gone from every member after", "ms", gone_after.as_secs_f64() * 1e3),
        Figure::new("elections while they renew or lapse", "", elections as f64),
    ])
}
