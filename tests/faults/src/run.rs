//! One run: a new group, the load, faults for a while, and the wait for recovery.

use std::{collections::BTreeMap, path::Path, time::Duration};

use anyhow::ensure;
use tokio::time::{Instant, sleep};
use waypost_client::api::{Snapshot, Status};

use crate::{
    group::{Group, RECOVERY},
    history::{Event, History},
    lab,
    load::{Load, sections},
    nemesis::Nemesis,
    relay_nemesis,
    relays::{self, Relays},
};

/// The seed picks the group's size, its settings, the faults and the load. Timing still varies.
pub async fn run(program: &Path, logs: &Path, seed: u64, duration: Duration) -> anyhow::Result<History> {
    let mut rng = fastrand::Rng::with_seed(seed);
    // Small enough that the commit log is trimmed, and that returning members need snapshots.
    let (retained, raft_entries) = ([300, 1000, 100_000][rng.usize(..3)], [20, 200, 50_000][rng.usize(..3)]);
    let flags =
        format!("--retain-commits {retained} --raft-log-entries {raft_entries}").split(' ').map(String::from).collect();
    let hosts = (0..if seed % 2 == 1 { 3 } else { 5 }).collect();
    let mut group = Group {
        program: program.into(),
        flags,
        logs: logs.into(),
        hosts,
        processes: Default::default(),
        may_stop: [].into(),
    };
    for host in 0..lab::HOSTS {
        lab::set_drops(host, &[])?;
    }
    for host in group.hosts.clone() {
        lab::new_disk(host).and_then(|()| group.start(host))?;
    }
    let load = Load::new(History { retained, ..History::default() });
    load.aim_at(&group.hosts);
    group.whole(&load).await?;

    if seed.is_multiple_of(3) {
        load.add_ballast(0).await;
    }
    let mut relays = Relays::new(program, logs, &load).await?;
    let (writers, _watchers) = load.start(&mut rng);
    let go = async {
        sleep(Duration::from_millis(500)).await;
        let (mut nemesis, until) =
            (Nemesis { group: &mut group, load: &load, rng, drops: Default::default() }, Instant::now() + duration);
        let of_members = async {
            nemesis.late_answers().await?;
            nemesis.outage().await?;
            while Instant::now() < until {
                nemesis.episode().await?;
            }
            anyhow::Ok(())
        };
        let of_relays = async {
            let mut rng = fastrand::Rng::with_seed(!seed);
            while Instant::now() < until {
                relay_nemesis::episode(&mut relays, &load, &mut rng).await?;
            }
            Ok(())
        };
        tokio::try_join!(of_members, of_relays)?;
        group.whole(&load).await
    };
    let survived = go.await;
    // Also after a failure, so that the history has every write that was sent.
    load.end();
    writers.join_all().await;
    if let Err(error) = async {
        survived?;
        settle(&mut group, &mut relays, &load).await
    }
    .await
    {
        load.note_incident(format!("{error:#}"));
    }
    Ok(load.history.lock().clone())
}

/// Waits until the leases have ended, and every member, relay and watcher has the last commit.
async fn settle(group: &mut Group, relays: &mut Relays, load: &Load) -> anyhow::Result<()> {
    let deadline = Instant::now() + RECOVERY;
    loop {
        group.notice_exits().and_then(|()| relays.notice_exits())?;
        let Err(why) = is_settled(group, load).await else { return Ok(()) };
        ensure!(Instant::now() < deadline, "{RECOVERY:?} after the faults stopped, {why}");
        sleep(Duration::from_millis(100)).await;
    }
}

async fn is_settled(group: &Group, load: &Load) -> Result<(), String> {
    let first = group.hosts.first().copied().unwrap_or(0);
    let snapshot = load.ask::<Snapshot>(first, "/v1/snapshot").await.ok_or("the group gives no snapshot")?;
    if let Some(section) = snapshot.sections.iter().find(|section| section.lease.is_some()) {
        return Err(format!("the abandoned {} is still there", section.name));
    }
    for host in &group.hosts {
        let status = load.ask::<Status>(*host, "/v1/status").await.filter(|status| status.cursor == snapshot.cursor);
        let status = status.ok_or(format!("n{host} is not at {}", snapshot.cursor))?;
        load.history.lock().digests.push((status.name, status.cursor.to_string(), status.digest));
    }
    for host in lab::RELAYS {
        relays::is_settled(host, load, &snapshot).await?;
    }
    let (last, history) = (snapshot.cursor.commit(), &mut *load.history.lock());
    history.end = Some((last, sections(&snapshot.sections)));
    let newest_under = |prefix: &str| {
        history
            .commits
            .values()
            .rfind(|(commit, _)| commit.changes.keys().any(|name| name.starts_with(prefix)))
            .map_or(0, |(commit, _)| commit.number)
    };
    let is_current = |watcher: &&crate::history::Watcher| match watcher.events.last() {
        Some(
            Event::Snapshot(at, _) | Event::Progress(at) | Event::Commit(crate::history::Commit { number: at, .. }),
        ) => *at >= newest_under(&watcher.prefix),
        None => false,
    };
    match history.watchers.iter().find(|watcher| !is_current(watcher)) {
        _ if newest_under("") != last => Err(format!("no member has given commit {last}")),
        Some(watcher) => Err(format!("the {} of {:?} is behind", watcher.kind, watcher.prefix)),
        None => Ok(()),
    }
}

/// How much of each thing a run did.
pub fn counts(history: &History, logs: &Path) -> BTreeMap<String, usize> {
    use crate::history::Answer::{Refused, Unknown};
    let attempts =
        |wanted| history.writes.iter().flat_map(|write| &write.attempts).filter(|answer| **answer == wanted).count();
    let refused_by_relays = history.relayed.get(Refused.label()).copied().unwrap_or(0);
    let events = || history.watchers.iter().flat_map(|watcher| watcher.events.iter().skip(1));
    let logs: String =
        (0..lab::HOSTS).filter_map(|host| std::fs::read_to_string(logs.join(format!("n{host}.log"))).ok()).collect();
    let changes = |name| {
        history.commits.values().filter(|(commit, _)| commit.changes.get(name).is_some_and(Option::is_some)).count()
    };
    let mut counts: BTreeMap<String, usize> = [
        ("reads", history.reads.len()),
        ("writes", history.writes.len()),
        (Refused.label(), attempts(Refused)),
        ("attempts that a member refused", attempts(Refused).saturating_sub(refused_by_relays)),
        (Unknown.label(), attempts(Unknown)),
        ("commits", history.commits.len()),
        ("commits delivered", events().filter(|event| matches!(event, Event::Commit(_))).count()),
        ("answers that claimed to be complete", history.watchers.iter().map(|watcher| watcher.complete.len()).sum()),
        ("resyncs by snapshot", events().filter(|event| matches!(event, Event::Snapshot(..))).count()),
        (
            "resyncs by snapshot, through relays",
            history.watchers.iter().flat_map(|watcher| watcher.relay_snapshots.range(1..)).count(),
        ),
        ("leases", history.leases.len()),
        ("holders elected", changes(crate::history::OFFICE)),
        ("guarded writes", changes(crate::history::GUARDED)),
        ("snapshots installed", logs.matches("installed a snapshot").count()),
        ("stops at a full disk", logs.matches("No space left").count()),
    ]
    .map(|(what, count)| (what.into(), count))
    .into();
    counts.extend(history.relayed.iter().map(|(what, count)| (format!("relayed {what}"), *count)));
    for kind in history.faults.iter().filter_map(|(_, fault)| Some(fault.split_once(' ')?.0)) {
        *counts.entry(format!("fault {kind}")).or_default() += 1;
    }
    counts
}
