//! The demo's example data: some configuration with subscribers, services and a sharded cluster.
//!
//! The demo itself speaks for the endpoints and the instances. Nothing listens at their addresses.

use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;
use waypost_client::{Client, Error, Presence};

/// How often the master of `rs1` dies.
pub(super) const FAILOVER_INTERVAL: Duration = Duration::from_secs(15);

/// How long each step of that failover is shown. Real sidecars take milliseconds.
const STEP: Duration = Duration::from_secs(2);

const CLAIM: &str = "clusters/shop/leaders/rs1";
const ZONES: [(&str, &str); 3] = [("a", "east"), ("b", "west"), ("c", "north")];
const REPLICASETS: [usize; 3] = [1, 2, 3];
const LIMITS: &str = "config/limits";

fn address(replicaset: usize, instance: usize) -> String {
    format!("127.0.0.1:33{replicaset}{instance}")
}

fn topology() -> Value {
    let replicaset = |number: usize| {
        let instances = ZONES.iter().enumerate().map(|(at, (letter, zone))| {
            (
                format!("rs{number}-{letter}"),
                json!({"address": address(number, at), "zone": zone}),
            )
        });
        (
            format!("rs{number}"),
            json!({"instances": instances.collect::<Value>()}),
        )
    };
    let zones =
        json!({"east": {"west": 10, "north": 5}, "west": {"east": 10, "north": 5}, "north": {"east": 5, "west": 5}});
    json!({"bucket_count": 3000, "zones": zones, "replicasets": REPLICASETS.map(replicaset).into_iter().collect::<Value>()})
}

fn endpoints() -> [(&'static str, Value); 6] {
    [
        ("api/api-1", json!({"address": "127.0.0.1:8081", "zone": "east"})),
        ("api/api-2", json!({"address": "127.0.0.1:8082", "zone": "east"})),
        (
            "api/api-3",
            json!({"address": "127.0.0.1:8083", "zone": "west", "tags": ["canary"]}),
        ),
        (
            "api/api-4",
            json!({"address": "127.0.0.1:8084", "zone": "west", "healthy": false, "detail": "connection refused"}),
        ),
        ("search/search-1", json!({"address": "127.0.0.1:8091", "zone": "east"})),
        (
            "search/search-2",
            json!({"address": "127.0.0.1:8092", "zone": "north", "priority": 1}),
        ),
    ]
}

/// Acknowledges each version of the limits after `delay`, so that a rollout takes long enough to be seen.
async fn subscribe(client: &Client, name: &str, delay: Duration) -> Result<(), Error> {
    let mirror = client.mirror(LIMITS).subscriber(name).await?;
    let mut updates = mirror.updates();
    loop {
        if let Some(limits) = mirror.get(LIMITS) {
            sleep(delay).await;
            // If the user has killed too many members, the mirror sends it once they are back.
            let _ = mirror.acknowledge(LIMITS, limits.version).await;
        }
        updates.recv().await;
    }
}

pub(super) struct Examples {
    client: Client,
    presence: Presence,
}

impl Examples {
    /// Writes the example data and registers the pretend programs. The data of a group that has any is left as it is.
    pub(super) async fn start(client: &Client) -> Result<Self, Error> {
        if client.list([""]).await?.cursor.commit() == 0 {
            let positive = json!({"type": "integer", "minimum": 1});
            let schema = json!({"properties": {"burst": positive, "requests_per_second": positive}});
            let examples = client
                .txn()
                .put(format!("schemas/{LIMITS}"), &schema)
                .put(LIMITS, &json!({"burst": 20, "requests_per_second": 100}))
                .put("config/features", &json!({"dark_mode": true, "new_checkout": false}))
                .put("config/motd", "Welcome to Waypost")
                .put("clusters/shop/topology", &topology())
                .put("clusters/shop/buckets/rs1", &json!({"ranges": [[1, 1000]]}))
                .put("clusters/shop/buckets/rs2", &json!({"ranges": [[1001, 2000]]}))
                .put("clusters/shop/buckets/rs3", &json!({"ranges": [[2001, 3000]]}));
            examples.note("example data").await?;
        }
        let examples = Self {
            client: client.clone(),
            presence: client.presence(Duration::from_secs(10)),
        };
        for (name, registration) in endpoints() {
            examples.presence.put(format!("services/{name}"), &registration).await?;
        }
        for replicaset in REPLICASETS {
            for (at, condition) in ["master", "replica", "replica"].into_iter().enumerate() {
                examples.report(replicaset, at, condition).await?;
            }
        }
        examples.claim(0).await?;
        Ok(examples)
    }

    /// Publishes an instance's condition, which is its role, or its state if it is not up.
    async fn report(&self, replicaset: usize, at: usize, condition: &str) -> Result<(), Error> {
        let mut report =
            json!({"replicaset": format!("rs{replicaset}"), "address": address(replicaset, at), "role": condition});
        if matches!(condition, "down" | "syncing") {
            report["role"] = "unknown".into();
            report["state"] = condition.into();
        }
        let name = format!("clusters/shop/instances/rs{replicaset}-{}", ZONES[at].0);
        self.presence.put(name, &report).await
    }

    /// Claims `rs1` for one of its instances, at the next term.
    async fn claim(&self, at: usize) -> Result<(), Error> {
        let term = self.client.get(CLAIM).await?.and_then(|claim| claim.term).unwrap_or(0);
        let claim = json!({"instance": format!("rs1-{}", ZONES[at].0)});
        self.client.put(CLAIM, &claim).term(term + 1).await.map(drop)
    }

    /// Plays the subscribers and the failovers, for ever.
    pub(super) async fn keep_going(self) {
        let client = self.client.clone();
        let routers = [("router-1", 0), ("router-2", 1), ("router-3", 4)];
        let routers = routers.map(|(name, seconds)| subscribe(&client, name, Duration::from_secs(seconds)));
        tokio::join!(join_all(routers), self.keep_failing_over());
    }

    /// Goes through what the sidecars show in a failover: the master is down, a replica takes over, and the old master
    /// comes back as a replica. If the user has killed too many members, the reports are written once they are back.
    async fn keep_failing_over(self) {
        for [old, new] in [[0, 1], [1, 0]].into_iter().cycle() {
            sleep(FAILOVER_INTERVAL - 3 * STEP).await;
            let _ = self.report(1, old, "down").await;
            sleep(STEP).await;
            while self.claim(new).await.is_err() {
                sleep(STEP).await;
            }
            let _ = self.report(1, new, "master").await;
            for condition in ["syncing", "replica"] {
                sleep(STEP).await;
                let _ = self.report(1, old, condition).await;
            }
        }
    }
}
