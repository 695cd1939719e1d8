//! Clients that hold leases and then abandon them, one that never does, and contenders that go on writing once deposed.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::{task::JoinSet, time::sleep};

use super::{Load, sleep_up_to};
use crate::history::{GUARDED, Lease, OFFICE};

const HOLDERS: usize = 4;
const CONTENDERS: usize = 3;
const STEADY_TTL_MS: u64 = 5000;
const STEADY_INTERVAL: Duration = Duration::from_millis(150);

pub(super) fn start(load: &Arc<Load>, rng: &mut fastrand::Rng, tasks: &mut JoinSet<()>) {
    tasks.spawn(renew_steadily(load.clone(), rng.fork()));
    for number in 0..HOLDERS + CONTENDERS {
        let load = load.clone();
        let mut rng = rng.fork();
        tasks.spawn(async move {
            while load.is_running() {
                sleep_up_to(&mut rng, 300).await;
                if number < HOLDERS {
                    hold(&load, &mut rng).await
                } else {
                    contend(&load, &mut rng).await
                };
            }
        });
    }
}

async fn grant(load: &Load, rng: &mut fastrand::Rng, ttl_ms: u64) -> Option<String> {
    let lease = load
        .call(
            load.any_host(rng),
            "POST",
            "/v1/leases",
            json!({"ttl_ms": ttl_ms}).to_string(),
        )
        .await?;
    Some(lease["id"].as_str()?.into())
}

/// Renews the lease, and returns the status of the answer if one came.
async fn renew(load: &Load, rng: &mut fastrand::Rng, id: &str) -> Option<u16> {
    let request = load.request(load.any_host(rng), "POST", &format!("/v1/leases/{id}/renew"));
    Some(load.send(request, String::new(), Duration::from_secs(1)).await.ok()?.0)
}

/// Renews one lease several times a second until the run ends, on each member in turn. No fault may cost it the lease,
/// since an outage extends that, and no load may get a renewal refused.
async fn renew_steadily(load: Arc<Load>, mut rng: fastrand::Rng) {
    let id = loop {
        if let Some(id) = grant(&load, &mut rng, STEADY_TTL_MS).await {
            break id;
        }
        if !load.is_running() {
            return load.record_incident("the steady lease was never granted".into());
        }
        sleep(STEADY_INTERVAL).await;
    };
    let mut renewals = JoinSet::new();
    for turn in (0..).take_while(|_| load.is_running()) {
        let members = load.members();
        let host = members[turn % members.len()];
        let request = load.request(host, "POST", &format!("/v1/leases/{id}/renew"));
        let load = load.clone();
        renewals.spawn(async move {
            if let Ok((status @ (404 | 429), body)) = load.send(request, String::new(), Duration::from_secs(3)).await {
                let failures = &mut load.history.lock().failed_renewals;
                if failures.is_empty() {
                    failures.push(format!(
                        "at {}, n{host} answered a steady renewal with {status}: {body}",
                        load.now()
                    ));
                }
            }
        });
        while renewals.try_join_next().is_some() {}
        sleep(STEADY_INTERVAL).await;
    }
}

/// Takes a lease with one section, renews it a few times, and abandons it. Returns `None` if it could not begin.
async fn hold(load: &Load, rng: &mut fastrand::Rng) -> Option<()> {
    let ttl_ms = rng.u64(1000..3000);
    let ttl_us = 1000 * ttl_ms as i64;
    let mut safe_until = load.now() + ttl_us;
    let id = grant(load, rng, ttl_ms).await?;
    let section = format!("leased/{id}");
    load.call(
        load.any_host(rng),
        "PUT",
        &format!("/v1/sections/{section}?lease={id}"),
        "true".into(),
    )
    .await?;
    for _ in 0..rng.u8(..8) {
        // A renewal now and then comes at the last moment, or too late.
        sleep_up_to(rng, ttl_ms * 11 / 10).await;
        let now = load.now();
        if !load.is_running() {
            break;
        }
        match renew(load, rng, &id).await {
            Some(200) => safe_until = now + ttl_us,
            Some(404) if load.now() < safe_until => load.record_incident(format!("the live lease {id} was not found")),
            _ => {}
        }
    }
    load.history.lock().leases.push(Lease { section, safe_until });
    Some(())
}

/// Tries to win the election, and then makes guarded writes. Returns `None` if it did not win.
async fn contend(load: &Load, rng: &mut fastrand::Rng) -> Option<()> {
    let id = grant(load, rng, 1000).await?;
    let target = format!("/v1/sections/{OFFICE}?if_version=0&lease={id}");
    let elected = load
        .call(load.any_host(rng), "PUT", &target, json!(id).to_string())
        .await?;
    let token = elected["version"].as_u64()?;
    // The winner renews at first, and then goes on writing for longer than its lease lasts.
    for round in (0..40).take_while(|_| load.is_running()) {
        sleep_up_to(rng, 150).await;
        if round < 10 {
            renew(load, rng, &id).await;
        }
        let ops = json!([
            {"op": "check", "name": OFFICE, "if_version": token},
            {"op": "put", "name": GUARDED, "value": {"token": token, "round": round}},
        ]);
        load.call(load.any_host(rng), "POST", "/v1/txn", json!({"ops": ops}).to_string())
            .await;
    }
    Some(())
}
