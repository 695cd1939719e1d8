//! What there is to look at in the demo: some configuration, a service and a sharded cluster.
//!
//! The demo itself speaks for the endpoints and the instances. Nothing listens at their addresses.

use std::time::Duration;

use serde_json::{Value, json};
use waypost_client::{Client, Error, Presence};

/// How often the masters of `rs1` change places.
pub(super) const FAILOVER_INTERVAL: Duration = Duration::from_secs(15);

const ZONES: [(&str, &str); 2] = [("a", "east"), ("b", "west")];

fn address(replicaset: usize, instance: usize) -> String {
    format!("127.0.0.1:33{replicaset}{instance}")
}

fn topology() -> Value {
    let replicaset = |number: usize| {
        let instances = ZONES.iter().enumerate().map(|(at, (letter, zone))| {
            (format!("rs{number}-{letter}"), json!({"address": address(number, at), "zone": zone}))
        });
        json!({"instances": instances.collect::<serde_json::Map<_, _>>()})
    };
    json!({"bucket_count": 3000, "zones": {"east": {"west": 10}, "west": {"east": 10}}, "replicasets": {"rs1": replicaset(1), "rs2": replicaset(2)}})
}

pub(super) struct Examples {
    presence: Presence,
    term: u64,
}

impl Examples {
    /// Leaves what is in a kept data directory as it is.
    pub(super) async fn start(client: &Client) -> Result<Self, Error> {
        if client.list([""]).await?.cursor.commit() == 0 {
            let examples = client
                .txn()
                .put("config/limits", &json!({"burst": 20, "requests_per_second": 100}))
                .put("config/features", &json!({"dark_mode": true, "new_checkout": false}))
                .put("config/motd", "Welcome to Waypost")
                .put("clusters/shop/topology", &topology())
                .put("clusters/shop/buckets/rs1", &json!({"ranges": [[1, 1500]]}))
                .put("clusters/shop/buckets/rs2", &json!({"ranges": [[1501, 3000]]}));
            examples.note("example data").await?;
        }
        let examples = Self { presence: client.presence(Duration::from_secs(10)), term: 1 };
        for (number, zone) in [(1, "east"), (2, "east"), (3, "west")] {
            examples
                .presence
                .put(
                    format!("services/api/api-{number}"),
                    &json!({"address": format!("127.0.0.1:808{number}"), "zone": zone}),
                )
                .await?;
        }
        examples.report(1).await?;
        examples.report(2).await?;
        Ok(examples)
    }

    /// The new master reports first, so that the old one shows as stale for a moment.
    async fn report(&self, replicaset: usize) -> Result<(), Error> {
        let master = usize::from(self.term.is_multiple_of(2));
        let mut result = Ok(());
        for (at, role) in [(master, "master"), (1 - master, "replica")] {
            let report = json!({"replicaset": format!("rs{replicaset}"), "address": address(replicaset, at), "role": role, "term": self.term});
            result = result.and(
                self.presence.put(format!("clusters/shop/instances/rs{replicaset}-{}", ZONES[at].0), &report).await,
            );
        }
        result
    }

    pub(super) async fn keep_failing_over(mut self) {
        loop {
            tokio::time::sleep(FAILOVER_INTERVAL).await;
            self.term += 1;
            // If the user has killed too many members, the presence writes it once they are back.
            let _ = self.report(1).await;
        }
    }
}
