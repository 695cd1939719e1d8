//! The router, as its example, against Redis.

mod changes;
mod frozen;
#[allow(dead_code, reason = "its `main` runs as a program of its own")]
#[path = "../../../client/examples/redis_router.rs"]
pub(crate) mod redis_router;

use std::{collections::BTreeMap, time::Duration};

use serde_json::json;
use tempfile::TempDir;
use waypost_client::{
    pool::{ConnectError, Connector, Target},
    router::bucket_of,
};
use waypost_tests::{Group, Member, Process, Redis, example, until, until_ok, waypost};

/// Redis's own coordinated failover, which loses no write.
async fn switch(master: &Redis, replica: &Redis) {
    let ip = replica.address.ip().to_string();
    let port = replica.address.port().to_string();
    until_ok("the failover starts", async || {
        Some(master.run(&["failover", "to", &ip, &port]).await)
            .filter(|answer| answer != "OK")
            .map_or(Ok(()), Err)
    })
    .await;
    until("the replica is master", async || {
        replica.run(&["role"]).await.starts_with("master")
    })
    .await;
}

async fn move_bucket(bucket: u32, from: &Redis, to: &Redis, destination: &str) {
    let (bucket, key) = (bucket.to_string(), format!("bucket:{bucket}"));
    from.run(&[
        "eval",
        "redis.call('ZREM', 'buckets', ARGV[1]); redis.call('HSET', 'moved', ARGV[1], ARGV[2])",
        "0",
        &bucket,
        destination,
    ])
    .await;
    from.run(&[
        "migrate",
        &to.address.ip().to_string(),
        &to.address.port().to_string(),
        &key,
        "0",
        "5000",
    ])
    .await;
    to.run(&["zadd", "buckets", &bucket, &bucket]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_router_over_redis_follows_switches_and_moves_with_waypost_and_without() {
    const BUCKETS: u32 = 20;
    let mut group = Group::start(&[]).await;
    let cache = TempDir::new().unwrap();
    let [a1, a2, b1, b2] = [
        Redis::start().await,
        Redis::start().await,
        Redis::start().await,
        Redis::start().await,
    ];
    a2.follow(&a1).await;
    b2.follow(&b1).await;
    for bucket in 1..=BUCKETS {
        (if bucket <= 10 { &a1 } else { &b1 })
            .run(&["zadd", "buckets", &bucket.to_string(), &bucket.to_string()])
            .await;
    }
    let replicaset = |name: &str, pair: [&Redis; 2]| json!({"instances": {format!("{name}1"): {"address": pair[0].address}, format!("{name}2"): {"address": pair[1].address}}});
    let topology = json!({"bucket_count": BUCKETS, "replicasets": {"a": replicaset("a", [&a1, &a2]), "b": replicaset("b", [&b1, &b2])}});
    group
        .client()
        .txn()
        .put("clusters/shop/topology", &topology)
        .put("clusters/shop/buckets/a", &json!({"ranges": [[1, 10]]}))
        .await
        .unwrap();
    let _sidecars = [("a1", &a1), ("a2", &a2), ("b1", &b1), ("b2", &b2)].map(|(id, redis)| {
        let flags = [
            "--cluster",
            "shop",
            "--replicaset",
            &id[..1],
            "--id",
            id,
            "--address",
            &redis.address.to_string(),
            "--role-cmd",
            &redis.role_command(),
        ];
        Process::start(
            waypost()
                .args([
                    "register",
                    "--endpoints",
                    &group.endpoints(),
                    "--check-interval",
                    "200ms",
                ])
                .args(flags),
        )
    });

    let url = group[0].url();
    let start = || Process::start(example("redis-router").args([&url, "shop"]).arg(cache.path()));
    let goes_on = async |router: &Process| {
        let target = router.stdout().lines().count() + 200;
        until("writes go on", async || router.stdout().lines().count() > target).await;
    };
    let router = start();
    goes_on(&router).await;
    switch(&a1, &a2).await;
    goes_on(&router).await;
    for bucket in 1..=4 {
        move_bucket(bucket, &a2, &b1, "b").await;
    }
    goes_on(&router).await;
    let route = async || group[1].cli(&["route", "shop", "123456789", "--json"]).await.stdout;
    until("Waypost knows the new master", async || {
        route().await == "{\"bucket\":1,\"replicaset\":\"a\",\"master\":\"a2\"}\n"
    })
    .await;

    group.members.iter_mut().for_each(Member::kill);
    switch(&b1, &b2).await;
    goes_on(&router).await;
    let mut output = router.stdout();
    drop(router);
    let restarted = start();
    goes_on(&restarted).await;
    output += &restarted.stdout();

    assert!(
        !output.contains("failed"),
        "{:?}",
        output.lines().find(|line| line.contains("failed"))
    );
    let mut stored = BTreeMap::new();
    for bucket in 1..=BUCKETS {
        let (owner, other) = if (5..=10).contains(&bucket) {
            (&a2, &b2)
        } else {
            (&b2, &a2)
        };
        assert_eq!(other.run(&["exists", &format!("bucket:{bucket}")]).await, "0");
        stored.extend(
            owner
                .run(&["hkeys", &format!("bucket:{bucket}")])
                .await
                .lines()
                .map(|key| (key.to_owned(), bucket)),
        );
    }
    for key in output.lines().filter_map(|line| line.strip_prefix("wrote ")) {
        assert_eq!(stored.get(key), Some(&bucket_of(key, BUCKETS)), "{key}");
    }
}

#[tokio::test]
async fn a_storages_cursor_makes_the_router_wait_for_its_view() {
    use waypost_client::{
        Delivery, Router,
        pool::Fault,
        router::{InstanceStatus, Mode, Storage},
    };
    /// It answers no question, so the view is all that the router has.
    struct Mute;
    impl Connector for Mute {
        type Connection = u16;

        async fn connect(&self, target: Target) -> Result<u16, ConnectError> {
            Ok(target.socket.port())
        }
    }
    impl Storage for Mute {
        async fn status(&self, _: &u16) -> Result<InstanceStatus, Fault> {
            Err(Fault::Failed("no comment".into()))
        }
    }
    let member = Member::alone(&[]).await;
    let client = member.client();
    let txn = client
        .txn()
        .put("clusters/shop/topology", &crate::views::topology())
        .put("clusters/shop/buckets/rs1", &json!({"ranges": [[1, 3000]]}));
    txn.put("clusters/shop/leaders/rs1", &json!({"instance": "a"}))
        .term(1)
        .await
        .unwrap();
    let router = Router::builder(Mute)
        .follow(
            client
                .cluster("shop")
                .delivery(Delivery::Poll(Duration::from_secs(3600))),
        )
        .await
        .unwrap();
    let cursor = Some(
        client
            .put("clusters/shop/leaders/rs1", &json!({"instance": "b"}))
            .term(2)
            .await
            .unwrap()
            .cursor,
    );
    let write = router.call(1, Mode::Write, |port| {
        std::future::ready(if *port == 3302 {
            Ok(())
        } else {
            Err(Fault::not_master(None, cursor))
        })
    });
    assert_eq!((write.await, router.info().cursor), (Ok(()), cursor));
    assert_eq!(
        member.cli(&["route", "shop", "123456789"]).await.stdout,
        "bucket 541 is in rs1, whose master is b at 127.0.0.1:3302\n"
    );
}
