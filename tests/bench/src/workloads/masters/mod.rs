//! One client writes to a Redis master while that is killed, lost with its host, or switched. Waypost's sidecars and
//! Sentinel each replace it, and the client moves as soon as they name another.

mod replicaset;

use std::{
    cell::Cell,
    collections::HashSet,
    net::SocketAddr,
    time::{Duration, Instant},
};

use anyhow::ensure;
use futures_util::future::try_join_all;
use rustix::process::Signal;
use tokio::time::sleep;

use self::replicaset::{Locator, Manager, PORTS, Replicaset, ask, connect};
use crate::{
    group::{Group, free_addresses},
    options::Options,
    report::{Figure, Target, ms},
};

/// The sidecars' default TTL.
const TTL_MS: u32 = 10_000;
/// The client pauses this long after each attempt, so that several replicasets can run side by side.
const PAUSE: Duration = Duration::from_millis(1);
/// How long it goes on writing to the new master.
const MARGIN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Kill,
    /// The master and its sidecar or Sentinel are frozen, and so close no connection.
    LoseHost,
    Switchover,
}

/// A refused connection needs no timeout in Waypost, so for a kill Sentinel gets the interval of the sidecars' probes.
const SCENARIOS: [(Fault, Manager, &str); 8] = [
    (Fault::Kill, Manager::Waypost, "kill -9 of a Redis master"),
    (
        Fault::Kill,
        Manager::Sentinel(None),
        "the kill, with Sentinel's defaults",
    ),
    (
        Fault::Kill,
        Manager::Sentinel(Some(200)),
        "the kill, with Sentinel at 200 ms",
    ),
    (Fault::LoseHost, Manager::Waypost, "the loss of its host"),
    (
        Fault::LoseHost,
        Manager::Sentinel(None),
        "the loss, with Sentinel's defaults",
    ),
    (
        Fault::LoseHost,
        Manager::Sentinel(Some(TTL_MS)),
        "the loss, with Sentinel at Waypost's TTL",
    ),
    (Fault::Switchover, Manager::Waypost, "a switchover"),
    (Fault::Switchover, Manager::Sentinel(None), "SENTINEL FAILOVER"),
];

/// What the client has had acknowledged.
#[derive(Default)]
struct Writer {
    last_id: u64,
    acknowledged: Vec<(u64, Instant)>,
}

impl Writer {
    /// Writes to `master` until it is cancelled, or has done so for `duration`.
    async fn write(&mut self, master: SocketAddr, duration: Duration) {
        let mut connection = None;
        let mut first = None::<Instant>;
        while first.is_none_or(|first| first.elapsed() < duration) {
            self.last_id += 1;
            if connection.is_none() {
                connection = connect(master).await.ok();
            }
            if let Some(open) = &mut connection {
                match redis::cmd("SADD").arg("ids").arg(self.last_id).exec_async(open).await {
                    Ok(()) => {
                        self.acknowledged.push((self.last_id, Instant::now()));
                        first.get_or_insert_with(Instant::now);
                    }
                    Err(error) if error.is_io_error() => connection = None,
                    Err(_) => {}
                }
            }
            sleep(PAUSE).await;
        }
    }
}

/// Returns the longest time between two acknowledgements from the fault on, and the number of those that were lost.
async fn measure(fault: Fault, set: &mut Replicaset, locator: &mut Locator) -> anyhow::Result<(Duration, usize)> {
    let old = set.addresses[0];
    let faulted_at = Cell::new(None);
    let inflict = async {
        // The fault comes at a random point between two renewals of a lease, or two pings.
        sleep(MARGIN + Duration::from_millis(fastrand::u64(..u64::from(TTL_MS / 3)))).await;
        faulted_at.set(Some(Instant::now()));
        match fault {
            Fault::Kill => set.servers[0].signal(Signal::KILL),
            Fault::LoseHost => set.servers[0]
                .signal(Signal::STOP)
                .and(set.companions[0].signal(Signal::STOP)),
            Fault::Switchover => set.switchover.run().await,
        }
    };
    let mut writer = Writer::default();
    let write = async {
        let new = tokio::select! {
            new = locator.next_master(old) => new?,
            () = writer.write(old, Duration::MAX) => unreachable!("it writes until it is cancelled"),
        };
        ensure!(faulted_at.get().is_some(), "the master changed before the fault");
        writer.write(new, MARGIN).await;
        Ok(new)
    };
    let ((), new) = tokio::try_join!(inflict, write)?;
    let kept: HashSet<u64> = ask(new, &["SMEMBERS", "ids"]).await?;
    let lost = writer.acknowledged.iter().filter(|(id, _)| !kept.contains(id)).count();
    let gaps = writer
        .acknowledged
        .windows(2)
        .filter(|pair| Some(pair[1].1) > faulted_at.get());
    Ok((gaps.map(|pair| pair[1].1 - pair[0].1).max().unwrap_or_default(), lost))
}

pub(super) async fn run(group: &Group, options: &Options) -> anyhow::Result<Vec<Figure>> {
    let addresses = free_addresses(PORTS * SCENARIOS.len())?;
    let starts = SCENARIOS.iter().zip(addresses.chunks(PORTS));
    let mut sets =
        try_join_all(starts.map(|((_, manager, _), addresses)| Replicaset::start(*manager, addresses, group, options)))
            .await?;

    // Failovers are mostly waiting, so they run side by side. Switchovers take milliseconds, and run alone.
    let (failovers, switchovers) =
        sets.split_at_mut(SCENARIOS.partition_point(|(fault, ..)| *fault != Fault::Switchover));
    let failovers = SCENARIOS
        .iter()
        .zip(failovers)
        .map(|((fault, ..), (set, locator))| measure(*fault, set, locator));
    let mut results = try_join_all(failovers).await?;
    for (set, locator) in switchovers {
        results.push(measure(Fault::Switchover, set, locator).await?);
    }

    let mut figures = Vec::new();
    for ((fault, manager, label), (gap, lost)) in SCENARIOS.into_iter().zip(results) {
        let mut gap = Figure::new(format!("longest gap in writes at {label}"), "ms", ms(gap));
        let mut lost = Figure::new(format!("acknowledged writes lost at {label}"), "", lost as f64);
        match (manager, fault) {
            (Manager::Sentinel(_), _) => {}
            (Manager::Waypost, Fault::Kill) => gap = gap.target(Target::Under(3000.0)),
            (Manager::Waypost, Fault::LoseHost) => gap = gap.target(Target::Under(f64::from(TTL_MS + 3000))),
            (Manager::Waypost, Fault::Switchover) => {
                gap = gap.target(Target::Under(300.0));
                lost = lost.target(Target::Zero);
            }
        }
        figures.extend([gap, lost]);
    }
    Ok(figures)
}
