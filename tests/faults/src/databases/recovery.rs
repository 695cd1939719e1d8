//! Heals a replicaset, waits until it has one master that the others follow, and checks what it has kept.
//!
//! Where the sidecars say that they need a person, this acts as that person. It may do so only for a cause that the
//! faults have given.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, bail, ensure};
use serde_json::Value;
use tokio::time::{Instant, sleep};
use waypost_client::api::{AlertCode, Cluster, ClusterQuery, Section, ViewQuery};

use super::{
    record::Period,
    replicaset::{Kind, NAMES, Replicaset},
    writers::Log,
};
use crate::group::RECOVERY_TIMEOUT;

/// The operator forces a failover that has been blocked for this long.
const OPERATOR_DELAY: Duration = Duration::from_secs(8);

pub(super) async fn recover(set: &mut Replicaset<'_>) -> anyhow::Result<()> {
    set.record.lock().note("heals", "");
    set.heal()?;
    let deadline = Instant::now() + RECOVERY_TIMEOUT + set.settings.cooldown;
    let mut unblocked_at = Instant::now();
    loop {
        set.check_exits()?;
        let Err(why) = try_to_finish(set, &mut unblocked_at).await else {
            return Ok(());
        };
        ensure!(
            Instant::now() < deadline,
            "{} has not recovered: {why:#}",
            set.kind.name()
        );
        sleep(Duration::from_millis(200)).await;
    }
}

/// Ends the period if the replicaset has recovered, and otherwise says what is missing.
async fn try_to_finish(set: &mut Replicaset<'_>, unblocked_at: &mut Instant) -> anyhow::Result<()> {
    let query = ClusterQuery::new(set.kind.name())?;
    let sections = set.settings.client.snapshot(query.prefixes().iter()).await?.sections;
    let view = query.compute(&sections);
    let viewed = view.replicasets.get("rs").context("there is no replicaset")?;
    let master = NAMES.iter().position(|name| viewed.master.as_deref() == Some(name));
    operate(set, &view, master, unblocked_at).await?;
    let Some(master) = master.filter(|_| view.alerts.is_empty()) else {
        bail!("{:?}", Vec::from_iter(view.alerts.iter().map(|alert| &alert.message)));
    };
    check_in_sync(&sections, master)?;

    let required = set.record.lock().must_survive();
    let kept: BTreeSet<u64> = Log::connect(set.hosts[master])
        .await?
        .ids(0)
        .await?
        .into_iter()
        .collect();
    // A write that comes after that read must reach every instance. That shows that they follow, and have it all.
    let newest = set.record.lock().last_id;
    for host in set.hosts {
        let mut log = Log::connect(host).await?;
        let deadline = Instant::now() + Duration::from_secs(1);
        while log.ids(-1).await?.last() <= Some(&newest) {
            ensure!(Instant::now() < deadline, "host {host} gets no new writes");
            sleep(Duration::from_millis(10)).await;
        }
        let held: BTreeSet<u64> = log
            .ids(0)
            .await?
            .into_iter()
            .filter(|id| Some(id) <= kept.last())
            .collect();
        ensure!(held == kept, "host {host} holds other writes than its master");
    }
    let later = set.settings.client.snapshot(query.prefixes().iter()).await?.sections;
    check_in_sync(&later, master)?;

    let mut record = set.record.lock();
    record.check_period(master, viewed.term, &required, &kept);
    *record.counts.entry("changes of master".into()).or_default() += (viewed.term - set.term) as usize;
    record.period = Period::default();
    record.replicated = kept;
    set.master = master;
    set.term = viewed.term;
    Ok(())
}

/// Fails unless the claim says that `master` is fenced and has both replicas in sync, so that it could be replaced.
fn check_in_sync(sections: &[Section], master: usize) -> anyhow::Result<()> {
    let value = |end: &str| {
        let section = sections.iter().find(|section| section.name.as_str().ends_with(end));
        section
            .and_then(|section| section.value.decode::<Value>().ok())
            .unwrap_or_default()
    };
    let claim = value("/leaders/rs");
    let state = &claim["sidecar"];
    let is_listed = |name: &&str| {
        let run = &value(&format!("/instances/{name}"))["sidecar"]["run"];
        !run.is_null() && (state["in_sync"][name] == *run || (*name == NAMES[master] && state["run"] == *run))
    };
    ensure!(
        state["min_replicas"] == 1 && state["change"].is_null() && NAMES.iter().all(is_listed),
        "the claim is {claim}"
    );
    Ok(())
}

/// Does what an alert asks of a person.
async fn operate(
    set: &mut Replicaset<'_>,
    view: &Cluster,
    master: Option<usize>,
    unblocked_at: &mut Instant,
) -> anyhow::Result<()> {
    let diverged = view
        .alerts
        .iter()
        .find(|alert| alert.message.contains("has writes that"));
    if let (Kind::Tarantool, Some(alert), Some(master)) = (set.kind, diverged, master) {
        let instance = NAMES
            .iter()
            .position(|name| alert.instance.as_deref() == Some(name))
            .context("no instance is named")?;
        {
            let mut record = set.record.lock();
            record.note("instances wiped for writes of their own", &alert.message);
            // Only an instance that was cut off may have a write that the new master lacks.
            if !record.period.unreachable.contains(&instance) && !record.period.was_forced {
                record.violate("kept writes", alert.message.clone());
            }
        }
        set.start_empty(instance, Some(master)).await?;
        sleep(Duration::from_secs(1)).await;
    }
    let blocked = view
        .alerts
        .iter()
        .find(|alert| alert.code == AlertCode::FailoverBlocked && !alert.message.contains("cool-down"));
    match blocked {
        None => *unblocked_at = Instant::now(),
        Some(alert) if unblocked_at.elapsed() > OPERATOR_DELAY && set.record.lock().explains(&alert.message) => {
            set.record
                .lock()
                .note("failovers forced after restarts", &alert.message);
            set.record.lock().period.was_forced = true;
            set.command("failover", &["--force"]).await?;
        }
        Some(_) => {}
    }
    Ok(())
}
