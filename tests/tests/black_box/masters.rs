//! What the view says of masters, and how sidecars with a driver change them.

mod drivers;
pub(crate) mod module;
mod switching;
mod tarantool;
mod truth;

use std::net::SocketAddr;

use serde_json::{Value, json};
use waypost_tests::{Member, Process, Redis, until_ok};

use crate::column;

const NAMES: [&str; 3] = ["a", "b", "c"];
const READ_ONLY: &[&str] = &["--replicaof", "127.0.0.1", "0"];

/// Starts the sidecar of an instance of the replicaset `rs` in the cluster `c`.
fn sidecar(member: &Member, id: &str, address: SocketAddr, flags: &[&str]) -> Process {
    let address = address.to_string();
    let common = [
        "register",
        "--cluster",
        "c",
        "--replicaset",
        "rs",
        "--id",
        id,
        "--address",
        &address,
    ];
    member.start_cli(&[&common[..], &["--ttl", "3s", "--check-interval", "100ms"], flags].concat())
}

/// Writes a topology whose instances are named as in [`NAMES`], with more fields for the replicaset.
async fn declare(member: &Member, addresses: impl IntoIterator<Item = SocketAddr>, mut replicaset: Value) {
    let instances = NAMES.into_iter().zip(addresses);
    replicaset["instances"] = instances
        .map(|(name, address)| (name, json!({"address": address})))
        .collect();
    let topology = json!({"bucket_count": 10, "replicasets": {"rs": replicaset}});
    member.client().put("clusters/c/topology", &topology).await.unwrap();
}

/// Waits until the view `holds`, and returns it. The view's `rs` is the replicaset, and `codes` are those of its alerts.
async fn view_where(member: &Member, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
    until_ok(what, async || {
        let answer: Value = serde_json::from_str(&member.get("/v1/clusters/c").await.text).unwrap();
        let mut view = answer["cluster"].clone();
        if view.is_null() {
            return Err(answer.to_string());
        }
        view["rs"] = view["replicasets"]["rs"].clone();
        view["codes"] = column(&view["alerts"], "code");
        if holds(&view) {
            Ok(view)
        } else {
            Err(answer.to_string())
        }
    })
    .await
}

/// Waits until an alert with this code has `text` in its message.
async fn alerts(member: &Member, code: &str, text: &str) -> Value {
    let is_it = |alert: &Value| alert["code"] == code && alert["message"].as_str().unwrap().contains(text);
    let what = format!("there is {code} with {text:?}");
    view_where(member, &what, |view| {
        view["alerts"].as_array().unwrap().iter().any(is_it)
    })
    .await
}

/// Waits until `master` takes writes, is fenced, and has `replicas` in sync.
pub(crate) async fn leads(member: &Member, master: &str, replicas: &[&str]) {
    until_ok(&format!("{master} leads {replicas:?}"), async || {
        let claim = member.client().get("clusters/c/leaders/rs").await.unwrap();
        let claim: Value = claim.map_or(Value::Null, |claim| claim.value.decode().unwrap());
        let view = view_where(member, "there is a view", |_| true).await;
        let instances = &view["rs"]["instances"];
        let mut is_ready = view["rs"]["master"] == master && claim["sidecar"]["min_replicas"] == replicas.len().min(1);
        for name in replicas {
            let report = member
                .client()
                .get(format!("clusters/c/instances/{name}"))
                .await
                .unwrap();
            let report: Value = report.map_or(Value::Null, |report| report.value.decode().unwrap());
            is_ready &= report["upstream"] == instances[master]["address"];
            is_ready &= claim["sidecar"]["in_sync"][name] == report["sidecar"]["run"];
        }
        if is_ready {
            Ok(())
        } else {
            Err(format!("{claim} {view}"))
        }
    })
    .await;
}

/// A member, and Redis servers that their sidecars manage.
pub(crate) struct Managed {
    pub(crate) member: Member,
    servers: Vec<Redis>,
    sidecars: Vec<Option<Process>>,
}

impl Managed {
    /// Starts three servers of `program`, and waits until `a` leads the others.
    pub(crate) async fn start(program: &str, mode: &str) -> Self {
        let mut servers = Vec::new();
        for _ in NAMES {
            servers.push(Redis::start_with(program, READ_ONLY).await);
        }
        let managed = Self::of(servers, mode).await;
        leads(&managed.member, "a", &["b", "c"]).await;
        managed
    }

    async fn of(servers: Vec<Redis>, mode: &str) -> Self {
        let member = Member::alone(&[]).await;
        let failover = json!({"failover": {"mode": mode, "cooldown_ms": 0}});
        declare(&member, servers.iter().map(|server| server.address), failover).await;
        let start = |(id, server): (_, &Redis)| Some(sidecar(&member, id, server.address, &["--driver", "redis"]));
        let sidecars = NAMES.into_iter().zip(&servers).map(start).collect();
        Self {
            member,
            servers,
            sidecars,
        }
    }

    /// Writes `key` on a server, and waits until `replicas` others have it.
    async fn write(&self, server: usize, key: &str, replicas: usize) {
        let client = redis::Client::open(format!("redis://{}", self.servers[server].address)).unwrap();
        let config = redis::AsyncConnectionConfig::new().set_response_timeout(None);
        let mut connection = client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .unwrap();
        let mut pipeline = redis::pipe();
        pipeline.set(key, "x").cmd("WAIT").arg(replicas).arg(60_000);
        pipeline.exec_async(&mut connection).await.unwrap();
    }
}
