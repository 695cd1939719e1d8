//! One client writes without a pause while the leader is stopped. It begins on the leader, and
//! moves to the next member whenever an attempt fails or is late.

use std::time::{Duration, Instant};

use anyhow::ensure;
use rustix::process::Signal;
use tokio::time::{sleep, timeout};

use super::REPLICATION_DELAY;
use crate::{
    group::Group,
    options::Options,
    report::{Figure, Target, ms},
    script::value,
    systems::{Client, Kind, System},
};

/// How long writes go on before the signal, and again after they have resumed with the leader gone.
const MARGIN: Duration = Duration::from_millis(300);
/// The pause after a failed attempt. It keeps a client that is refused at once from taking a core from the election.
const RETRY_PAUSE: Duration = Duration::from_millis(1);
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(60);

fn key(number: usize) -> String {
    format!("f/{number}")
}

/// Sends `signal` to the leader, and returns the longest time between two acknowledgements from then on.
async fn longest_gap_ms<S: System>(group: &mut Group, options: &Options, signal: Signal) -> anyhow::Result<f64> {
    let leader = group.leader::<S>().await?;
    let mut member = leader;
    let mut connection = None;
    let mut written = 0;
    let started = Instant::now();
    let mut is_signalled = false;
    let mut resumed = None::<Instant>;
    let mut acknowledged = started;
    let mut longest = Duration::ZERO;
    while resumed.is_none_or(|resumed| acknowledged - resumed < MARGIN) {
        ensure!(
            started.elapsed() < FAILOVER_TIMEOUT,
            "the leader did not stop, or writes did not resume"
        );
        let was_gone = is_signalled && (signal == Signal::STOP || group.servers.0[leader].has_ended()?);
        let attempt = async {
            let mut client = match connection.take() {
                Some(client) => client,
                None => S::client(group.address(member)).await?,
            };
            client.put(&key(written), &value(written)).await?;
            anyhow::Ok(client)
        };
        let Ok(Ok(client)) = timeout(options.attempt_timeout(), attempt).await else {
            member += 1;
            sleep(RETRY_PAUSE).await;
            continue;
        };
        connection = Some(client);
        written += 1;
        let before = std::mem::replace(&mut acknowledged, Instant::now());
        if is_signalled {
            longest = longest.max(acknowledged - before);
        } else if started.elapsed() > MARGIN {
            group.servers.0[leader].signal(signal)?;
            is_signalled = true;
        }
        if was_gone && resumed.is_none() {
            resumed = Some(acknowledged);
        }
    }

    sleep(REPLICATION_DELAY).await;
    let mut client = S::client(group.address(member)).await?;
    for number in 0..written {
        ensure!(
            client.get(&key(number)).await? == value(number),
            "an acknowledged write was lost"
        );
    }
    Ok(ms(longest))
}

pub(super) async fn killed<S: System>(group: &mut Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let gap = longest_gap_ms::<S>(group, options, Signal::KILL).await?;
    let figure = Figure::new("longest gap in writes at kill -9 of the leader", "ms", gap);
    Ok(vec![
        figure
            .target(Target::AtMost(&[(0.5, Kind::Etcd)]))
            .headline("Gap in writes when the leader is killed"),
    ])
}

pub(super) async fn killed_at_matched_timeouts<S: System>(
    group: &mut Group,
    options: &Options,
) -> anyhow::Result<Vec<Figure>> {
    let gap = longest_gap_ms::<S>(group, options, Signal::KILL).await?;
    Ok(vec![
        Figure::new("longest gap at kill -9, with etcd at Waypost's timeouts", "ms", gap)
            .target(Target::AtMost(&[(0.7, Kind::Etcd)])),
    ])
}

/// A frozen leader closes no connection, like one whose machine has lost power.
pub(super) async fn frozen<S: System>(group: &mut Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let gap = longest_gap_ms::<S>(group, options, Signal::STOP).await?;
    Ok(vec![Figure::new("the same, for a leader that falls silent", "ms", gap)])
}

pub(super) async fn terminated<S: System>(group: &mut Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let gap = longest_gap_ms::<S>(group, options, Signal::TERM).await?;
    Ok(vec![
        Figure::new("longest gap in writes at SIGTERM of the leader", "ms", gap).target(Target::Under(50.0)),
    ])
}
