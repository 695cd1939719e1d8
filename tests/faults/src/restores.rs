//! Restores a backup while faults strike. A restore starts a new epoch, which the other checks cannot follow, so this
//! comes after the rest of a run has settled.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, ensure};
use bytes::Bytes;
use serde_json::Value;
use tokio::time::{Instant, sleep};
use waypost_client::api::{Snapshot, Status};

use crate::{
    access::ROOT_SECRET,
    group::RECOVERY_TIMEOUT,
    history::Restore,
    load::{Load, sections},
    nemesis::Nemesis,
};

/// The section that tells the state before a restore from the backup's. Its past versions make the backup a few pieces long.
const MARKER: &str = "/v1/sections/marker";
const FAULTY_RESTORES: usize = 2;

/// The values of the sections.
type Values = BTreeMap<String, Value>;

pub(crate) async fn run(nemesis: &mut Nemesis<'_>) -> anyhow::Result<()> {
    let load = nemesis.load;
    let mut past_version = 0;
    for number in 0..4 {
        past_version = mark(load, format!("[{number},\"{}\"]", "x".repeat(1 << 20))).await?;
    }
    mark(load, "0".into()).await?;
    let saved = values(load).await?;
    let backup = until_served(load, "GET", "/v1/backup", String::new()).await?;

    // The first restore has no fault, and shows over how long a time the later ones should be spread.
    let mut usual_duration = None;
    for _ in 0..=FAULTY_RESTORES {
        mark(load, load.next_id().to_string()).await?;
        let before = values(load).await?;
        let members = load.members();
        let host = members[nemesis.rng.usize(..members.len())];
        let request = load.request_as(ROOT_SECRET, host, "POST", "/v1/restore?force=true");
        let started = Instant::now();
        let faults = async {
            let Some(usual) = usual_duration else { return Ok(()) };
            sleep(Duration::mul_f64(usual, nemesis.rng.f64())).await;
            nemesis.inflict_and_heal(1).await
        };
        let (answer, healed) = tokio::join!(load.send_bytes(request, backup.clone(), RECOVERY_TIMEOUT), faults);
        healed?;
        usual_duration.get_or_insert(started.elapsed());
        nemesis.group.wait_until_healthy(load).await?;
        // This write changes nothing. It is behind whatever the restore has left in the log.
        until_served(load, "DELETE", "/v1/sections/absent", String::new()).await?;

        let after = values(load).await?;
        until_served(load, "GET", &format!("{MARKER}?version={past_version}"), String::new()).await?;
        let status = answer.ok().map(|(status, _)| status);
        load.history.lock().restores.push(Restore {
            status,
            is_restored: after == saved,
            is_untouched: after == before,
        });
        record_digests(load).await;
    }
    Ok(())
}

/// Repeats an admin's request on one member after another, until one answers 200.
async fn until_served(load: &Load, method: &str, target: &str, body: String) -> anyhow::Result<Bytes> {
    let deadline = Instant::now() + RECOVERY_TIMEOUT;
    let body = Bytes::from(body);
    let mut members = load.members().into_iter().cycle();
    loop {
        let request = load.request_as(ROOT_SECRET, members.next().unwrap_or(0), method, target);
        match load.send_bytes(request, body.clone(), RECOVERY_TIMEOUT / 3).await.ok() {
            Some((200, answer)) => return Ok(answer),
            other => ensure!(
                Instant::now() < deadline,
                "around a restore, {method} {target} gets {other:?}"
            ),
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// Writes the marker, and returns its version.
async fn mark(load: &Load, value: String) -> anyhow::Result<u64> {
    let written: Value = serde_json::from_slice(&until_served(load, "PUT", MARKER, value).await?)?;
    written["version"].as_u64().context("a write has no version")
}

async fn values(load: &Load) -> anyhow::Result<Values> {
    let snapshot: Snapshot = serde_json::from_slice(&until_served(load, "GET", "/v1/snapshot", String::new()).await?)?;
    Ok(sections(&snapshot.sections)
        .into_iter()
        .map(|(name, (_, value))| (name, value))
        .collect())
}

async fn record_digests(load: &Load) {
    for host in load.members() {
        if let Some(status) = load.get::<Status>(host, "/v1/status").await {
            load.history
                .lock()
                .digests
                .push((status.name, status.cursor.to_string(), status.digest));
        }
    }
}
