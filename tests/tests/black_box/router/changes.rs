//! A router over Redis, through a claimed failover and through moves of buckets.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use waypost_client::{Client, Error, Router, router::Mode};
use waypost_tests::{Member, Process, Redis, until, waypost};

use super::{move_bucket, redis_router::RedisStorage};

async fn write(router: &Router<RedisStorage>, bucket: u32, key: &str, timeout: Duration) -> Result<(), Error> {
    router
        .call(bucket, Mode::Write, |redis| async move {
            redis.set(bucket, key, "Ada").await
        })
        .timeout(timeout)
        .await
}

/// The default of a call, which is far less than the minute between two passes over all buckets.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Claims a replica and promotes it, with the old master still running.
async fn fail_over(has_sidecars: bool) {
    let (member, old, new) = tokio::join!(Member::alone(&[]), Redis::start(), Redis::start());
    let client = member.client();
    old.run(&["zadd", "buckets", "1", "1"]).await;
    new.follow(&old).await;
    let instances = json!({"old": {"address": old.address}, "new": {"address": new.address}});
    let topology = json!({"bucket_count": 1, "replicasets": {"rs": {"master": "old", "instances": instances}}});
    client.put("clusters/shop/topology", &topology).await.unwrap();
    let mut sidecars = Vec::new();
    if has_sidecars {
        for (id, redis) in [("old", &old), ("new", &new)] {
            let mut command = waypost();
            command.args([
                "register",
                "--endpoints",
                &member.url(),
                "--cluster",
                "shop",
                "--replicaset",
                "rs",
            ]);
            command.args([
                "--id",
                id,
                "--address",
                &redis.address.to_string(),
                "--role-cmd",
                &redis.role_command(),
            ]);
            sidecars.push(Process::start(&mut command));
        }
        let view = client.cluster("shop").await.unwrap();
        until("both report", async || {
            view.get().replicasets["rs"].instances.values().all(|one| one.reporting)
        })
        .await;
    }
    let start = async || {
        Router::builder(RedisStorage)
            .follow(client.cluster("shop"))
            .await
            .unwrap()
    };
    let running = start().await;
    write(&running, 1, "before", TIMEOUT).await.unwrap();
    until("the replica has the write", async || {
        new.run(&["hkeys", "bucket:1"]).await == "before"
    })
    .await;

    let claimed = client
        .put("clusters/shop/leaders/rs", &json!({"instance": "new"}))
        .term(1)
        .await
        .unwrap()
        .cursor;
    until("the router has the claim", async || {
        running.info().cursor >= Some(claimed)
    })
    .await;
    // This one never saw the old master in office.
    let fresh = start().await;
    let second = Duration::from_secs(1);
    let held = tokio::join!(write(&running, 1, "held", second), write(&fresh, 1, "held", second));
    assert!(held.0.is_err() && held.1.is_err(), "{held:?}");

    // The routers need no report to find that the claimed instance has been promoted.
    drop(member);
    let promote = new.run(&["replicaof", "no", "one"]);
    let (first, second, _) = tokio::join!(
        write(&running, 1, "a", TIMEOUT),
        write(&fresh, 1, "b", TIMEOUT),
        promote
    );
    assert_eq!((first, second), (Ok(()), Ok(())));
    assert_eq!(old.run(&["hkeys", "bucket:1"]).await, "before");
    assert_eq!(new.run(&["hmget", "bucket:1", "a", "b"]).await, "Ada\nAda");
}

#[tokio::test]
async fn from_the_claim_on_the_deposed_master_gets_no_write() {
    fail_over(true).await;
}

#[tokio::test]
async fn a_deposed_master_gets_no_write_although_nothing_reports_on_it() {
    fail_over(false).await;
}

fn topology(replicasets: &[(&str, &Redis)]) -> Value {
    let mut topology = json!({"bucket_count": 8});
    for (name, redis) in replicasets {
        topology["replicasets"][name] = json!({"master": name, "instances": {*name: {"address": redis.address}}});
    }
    topology
}

/// Buckets 1 to 4 are in `a`, and 5 to 8 in `b`. The router has to ask for those of `b`, so once it
/// knows them its first pass is over.
async fn two_shards(client: &Client) -> (Router<RedisStorage>, Redis, Redis) {
    let (a, b) = tokio::join!(Redis::start(), Redis::start());
    a.run(&["zadd", "buckets", "1", "1", "2", "2", "3", "3", "4", "4"])
        .await;
    b.run(&["zadd", "buckets", "5", "5", "6", "6", "7", "7", "8", "8"])
        .await;
    client
        .put("clusters/shop/topology", &topology(&[("a", &a), ("b", &b)]))
        .await
        .unwrap();
    client
        .put("clusters/shop/buckets/a", &json!({"ranges": [[1, 4]]}))
        .await
        .unwrap();
    let router = Router::builder(RedisStorage)
        .follow(client.cluster("shop"))
        .await
        .unwrap();
    until("every bucket is known", async || router.info().unknown_buckets == 0).await;
    (router, a, b)
}

#[tokio::test]
async fn buckets_are_found_when_their_old_replicaset_is_dropped_or_dead_and_still_lists_them() {
    for is_dropped in [true, false] {
        let member = Member::alone(&[]).await;
        let client = member.client();
        let (router, a, b) = two_shards(&client).await;
        for bucket in 1..=4 {
            move_bucket(bucket, &a, &b, "b").await;
        }
        drop(a);
        if is_dropped {
            let dropped = client
                .put("clusters/shop/topology", &topology(&[("b", &b)]))
                .await
                .unwrap()
                .cursor;
            until("the router has the topology", async || {
                router.info().cursor >= Some(dropped)
            })
            .await;
        }
        for bucket in 1..=4 {
            assert_eq!(
                write(&router, bucket, "key", TIMEOUT).await,
                Ok(()),
                "dropped: {is_dropped}"
            );
            assert_eq!(b.run(&["hkeys", &format!("bucket:{bucket}")]).await, "key");
        }
    }
}

#[tokio::test]
async fn a_batch_says_which_bucket_has_moved_and_the_next_grouping_is_right() {
    let member = Member::alone(&[]).await;
    let (router, a, b) = two_shards(&member.client()).await;
    let group = || {
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for bucket in 1..=8 {
            let destination = router.route(bucket, Mode::Write).unwrap().unwrap();
            batches
                .entry(destination.replicaset().to_owned())
                .or_default()
                .push((bucket, "key", "Ada"));
        }
        batches
    };
    let send = async |batch: &[(u32, &str, &str)]| {
        router
            .call(
                batch[0].0,
                Mode::Write,
                |redis| async move { redis.set_all(batch).await },
            )
            .await
    };
    // The second time, the storage does not say where the bucket went.
    for (moved, destination) in [(3, "b"), (2, "")] {
        let stale = group();
        move_bucket(moved, &a, &b, destination).await;
        assert_eq!(send(&stale["a"]).await, Err(Error::BucketMoved(moved)));
        for batch in group().values() {
            assert_eq!(send(batch).await, Ok(()));
        }
        assert_eq!(b.run(&["hkeys", &format!("bucket:{moved}")]).await, "key");
    }
}
