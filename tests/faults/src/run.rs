//! One run: a new group, the load, faults for a while, and the wait for recovery.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Duration};

use anyhow::ensure;
use tokio::time::{Instant, sleep};
use waypost_client::api::{Snapshot, Status};

use crate::{
    access::Access,
    group::{Group, RECOVERY_TIMEOUT},
    history::{Answer, Commit, Event, GUARDED, History, OFFICE, Watcher},
    lab,
    load::{Load, sections},
    nemesis::Nemesis,
    processes::{Processes, log_path},
    relay_nemesis,
    relays::{self, Relays},
    restores,
};

/// Runs a new group under load and faults for `duration`, and returns what its clients saw.
///
/// The seed picks the group's size, whether it has tokens and TLS, its settings, the faults and the load. Timing still varies.
pub async fn run(program: &Path, logs: &Path, seed: u64, duration: Duration) -> anyhow::Result<History> {
    let mut rng = fastrand::Rng::with_seed(seed);
    // The small values make the members trim the commit log, and make returning members need snapshots.
    let retained = [300, 1000, 100_000][rng.usize(..3)];
    let raft_entries = [20, 200, 50_000][rng.usize(..3)];
    let size = if seed % 2 == 1 { 3 } else { 5 };
    let access = Arc::new(if seed % 4 >= 2 {
        Access::secured()?
    } else {
        Access::open()
    });
    let flags = vec![
        format!("--retain-commits={retained}"),
        format!("--raft-log-entries={raft_entries}"),
    ];
    let mut group = Group::found(Processes::new(program, logs), size, flags, access.clone())?;
    let load = Load::new(
        History {
            retained,
            ..History::default()
        },
        access,
    )?;
    load.set_members(&group.hosts);
    group.wait_until_healthy(&load).await?;
    load.create_tokens().await?;

    if seed.is_multiple_of(3) {
        load.add_ballast(0).await;
    }
    let mut relays = Relays::new(program, logs, &load).await?;
    let (writers, mut watchers) = load.start(&mut rng);
    sleep(Duration::from_millis(500)).await;

    let until = Instant::now() + duration;
    let nemesis = Nemesis {
        group: &mut group,
        load: &load,
        rng: rng.fork(),
        drops: Default::default(),
    };
    let mut outcome = tokio::try_join!(
        fault_members(nemesis, until),
        fault_relays(&mut relays, &load, !seed, until)
    )
    .map(drop);
    if outcome.is_ok() {
        outcome = group.wait_until_healthy(&load).await;
    }
    // The writers finish even after a failure, so that the history has every write that was sent.
    load.end();
    writers.join_all().await;
    if outcome.is_ok() {
        outcome = settle(&mut group, &mut relays, &load).await;
    }
    watchers.shutdown().await;
    if outcome.is_ok() {
        outcome = restores::run(&mut Nemesis {
            group: &mut group,
            load: &load,
            rng,
            drops: Default::default(),
        })
        .await;
    }
    if let Err(error) = outcome {
        load.record_incident(format!("{error:#}"));
    }
    Ok(load.history.lock().clone())
}

/// Runs the episodes that every seed has, and then random ones.
async fn fault_members(mut nemesis: Nemesis<'_>, until: Instant) -> anyhow::Result<()> {
    nemesis.late_answers().await?;
    nemesis.outage().await?;
    nemesis.slow_leaders().await?;
    if nemesis.load.access.is_secured() {
        nemesis.greedy_client().await?;
    }
    while Instant::now() < until {
        nemesis.episode().await?;
    }
    Ok(())
}

async fn fault_relays(relays: &mut Relays, load: &Load, seed: u64, until: Instant) -> anyhow::Result<()> {
    let mut rng = fastrand::Rng::with_seed(seed);
    while Instant::now() < until {
        relay_nemesis::episode(relays, load, &mut rng).await?;
    }
    Ok(())
}

/// Waits until the leases have ended, and every member, relay and watcher has the last commit.
async fn settle(group: &mut Group, relays: &mut Relays, load: &Load) -> anyhow::Result<()> {
    let deadline = Instant::now() + RECOVERY_TIMEOUT;
    loop {
        group.processes.check_exits()?;
        relays.processes.check_exits()?;
        let Err(why) = check_settled(group, load).await else {
            return Ok(());
        };
        ensure!(
            Instant::now() < deadline,
            "{RECOVERY_TIMEOUT:?} after the faults stopped, {why}"
        );
        sleep(Duration::from_millis(100)).await;
    }
}

async fn check_settled(group: &Group, load: &Load) -> Result<(), String> {
    let first = group.hosts.first().copied().unwrap_or(0);
    let snapshot = load
        .get::<Snapshot>(first, "/v1/snapshot")
        .await
        .ok_or("the group gives no snapshot")?;
    if let Some(section) = snapshot.sections.iter().find(|section| section.lease.is_some()) {
        return Err(format!("the abandoned {} is still there", section.name));
    }
    for host in &group.hosts {
        let status = load
            .get::<Status>(*host, "/v1/status")
            .await
            .filter(|status| status.cursor == snapshot.cursor);
        let status = status.ok_or(format!("n{host} is not at {}", snapshot.cursor))?;
        load.history
            .lock()
            .digests
            .push((status.name, status.cursor.to_string(), status.digest));
    }
    for host in lab::RELAY_HOSTS {
        relays::check_settled(host, load, &snapshot).await?;
    }
    let last = snapshot.cursor.commit();
    let history = &mut *load.history.lock();
    history.end = Some((last, sections(&snapshot.sections)));
    let newest_under = |prefix: &str| {
        history
            .commits
            .values()
            .rfind(|(commit, _)| commit.changes.keys().any(|name| name.starts_with(prefix)))
            .map_or(0, |(commit, _)| commit.number)
    };
    let is_current = |watcher: &&Watcher| match watcher.events.last() {
        Some(Event::Snapshot(at, _) | Event::Progress(at) | Event::Commit(Commit { number: at, .. })) => {
            *at >= newest_under(&watcher.prefix)
        }
        None => false,
    };
    if newest_under("") != last {
        return Err(format!("no member has given commit {last}"));
    }
    match history.watchers.iter().find(|watcher| !is_current(watcher)) {
        Some(watcher) => Err(format!("the {} of {:?} is behind", watcher.kind, watcher.prefix)),
        None => Ok(()),
    }
}

/// Counts each kind of operation and fault in a run.
pub fn counts(history: &History, logs: &Path) -> BTreeMap<String, usize> {
    use Answer::{Refused, Unknown};
    let attempts = |wanted| {
        history
            .writes
            .iter()
            .flat_map(|write| &write.attempts)
            .filter(|answer| **answer == wanted)
            .count()
    };
    let refused_by_relays = history.relayed.get(Refused.label()).copied().unwrap_or(0);
    let events = || {
        history
            .watchers
            .iter()
            .flat_map(|watcher| watcher.events.iter().skip(1))
    };
    let logs: String = (0..lab::MEMBER_HOSTS)
        .filter_map(|host| std::fs::read_to_string(log_path(logs, host)).ok())
        .collect();
    let changes = |name| {
        history
            .commits
            .values()
            .filter(|(commit, _)| commit.changes.get(name).is_some_and(Option::is_some))
            .count()
    };
    let mut counts: BTreeMap<String, usize> = [
        ("reads", history.reads.len()),
        ("writes", history.writes.len()),
        (Refused.label(), attempts(Refused)),
        (
            "attempts that a member refused",
            attempts(Refused).saturating_sub(refused_by_relays),
        ),
        (Unknown.label(), attempts(Unknown)),
        ("commits", history.commits.len()),
        (
            "commits delivered",
            events().filter(|event| matches!(event, Event::Commit(_))).count(),
        ),
        (
            "answers that claimed to be complete",
            history.watchers.iter().map(|watcher| watcher.complete.len()).sum(),
        ),
        (
            "resyncs by snapshot",
            events().filter(|event| matches!(event, Event::Snapshot(..))).count(),
        ),
        (
            "resyncs by snapshot, through relays",
            history
                .watchers
                .iter()
                .flat_map(|watcher| watcher.relay_snapshots.range(1..))
                .count(),
        ),
        ("leases", history.leases.len()),
        ("faults outlasted", history.pauses.len()),
        ("restores", history.restores.len()),
        (
            "restores that applied",
            history.restores.iter().filter(|restore| restore.is_restored).count(),
        ),
        (
            "leaders that gave up over a stall",
            logs.matches("gave up the lead").count(),
        ),
        ("holders elected", changes(OFFICE)),
        ("guarded writes", changes(GUARDED)),
        ("snapshots installed", logs.matches("installed a snapshot").count()),
        ("stops at a full disk", logs.matches("No space left").count()),
    ]
    .map(|(what, count)| (what.into(), count))
    .into();
    counts.extend(
        history
            .relayed
            .iter()
            .map(|(what, count)| (format!("relayed {what}"), *count)),
    );
    for kind in history
        .faults
        .iter()
        .filter_map(|(_, fault)| Some(fault.split_once(' ')?.0))
    {
        *counts.entry(format!("fault {kind}")).or_default() += 1;
    }
    counts
}
