//! Clients that hold leases and then abandon them, and contenders that go on writing once deposed.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tokio::task::JoinSet;

use super::{Load, request, rest};
use crate::history::{GUARDED, Lease, OFFICE};

pub(super) fn start(load: &Arc<Load>, rng: &mut fastrand::Rng, tasks: &mut JoinSet<()>) {
    for number in 0..7 {
        let (load, mut rng) = (load.clone(), rng.fork());
        tasks.spawn(async move {
            while load.goes_on() {
                rest(&mut rng, 300).await;
                if number < 4 {
                    hold(&load, &mut rng).await
                } else {
                    contend(&load, &mut rng).await
                };
            }
        });
    }
}

async fn grant(load: &Load, rng: &mut fastrand::Rng, ttl_ms: u64) -> Option<String> {
    let lease = load.call(load.any_host(rng), "POST", "/v1/leases", json!({"ttl_ms": ttl_ms}).to_string()).await?;
    Some(lease["id"].as_str()?.into())
}

/// Returns the status.
async fn renew(load: &Load, rng: &mut fastrand::Rng, id: &str) -> Option<u16> {
    let request = request(load.any_host(rng), "POST", &format!("/v1/leases/{id}/renew"));
    Some(load.send(request, String::new(), Duration::from_secs(1)).await.ok()?.0)
}

async fn hold(load: &Load, rng: &mut fastrand::Rng) -> Option<()> {
    let (ttl_ms, mut sent) = (rng.u64(1000..3000), load.now());
    let id = grant(load, rng, ttl_ms).await?;
    let section = format!("leased/{id}");
    load.call(load.any_host(rng), "PUT", &format!("/v1/sections/{section}?lease={id}"), "true".into()).await?;
    for _ in 0..rng.u8(..8) {
        // Now and then at the last moment, or too late.
        rest(rng, ttl_ms * 11 / 10).await;
        let now = load.now();
        if !load.goes_on() {
            break;
        }
        match renew(load, rng, &id).await {
            Some(200) => sent = now,
            Some(404) if load.now() < sent + 1000 * ttl_ms as i64 => {
                load.note_incident(format!("the live lease {id} was not found"))
            }
            _ => {}
        }
    }
    load.history.lock().leases.push(Lease { section, safe_until: sent + 1000 * ttl_ms as i64 });
    Some(())
}

async fn contend(load: &Load, rng: &mut fastrand::Rng) -> Option<()> {
    let id = grant(load, rng, 1000).await?;
    let elected = load
        .call(
            load.any_host(rng),
            "PUT",
            &format!("/v1/sections/{OFFICE}?if_version=0&lease={id}"),
            json!(id).to_string(),
        )
        .await?;
    let token = elected["version"].as_u64()?;
    // It renews at first, and then writes on for longer than its lease lasts.
    for round in (0..40).take_while(|_| load.goes_on()) {
        rest(rng, 150).await;
        if round < 10 {
            renew(load, rng, &id).await;
        }
        let ops = json!([{"op": "check", "name": OFFICE, "if_version": token}, {"op": "put", "name": GUARDED, "value": {"token": token, "round": round}}]);
        load.call(load.any_host(rng), "POST", "/v1/txn", json!({"ops": ops}).to_string()).await;
    }
    Some(())
}
