//! A router's reads over Redis, with one instance frozen.

use std::time::Duration;

use rustix::process::{Signal, kill_process};
use serde_json::json;
use waypost_client::{Router, router::Mode};
use waypost_tests::{Member, Redis, soon, until};

use super::redis_router::RedisStorage;
use crate::pool::frozen::pid_of;

/// Reads from each instance in turn, and returns whether the master answered.
async fn is_read_from_master(router: &Router<RedisStorage>) -> bool {
    let read = router.call(
        1,
        Mode::BalancedRead,
        |redis| async move { redis.command(&["ROLE"]).await },
    );
    read.await.unwrap()[0] == "master"
}

#[tokio::test]
async fn reads_go_around_a_frozen_instance_and_return_to_it() {
    let (member, master, replica) = tokio::join!(Member::alone(&[]), Redis::start(), Redis::start());
    master.run(&["zadd", "buckets", "1", "1"]).await;
    replica.follow(&master).await;
    let pid = pid_of(&replica).await;
    let client = member.client();
    let instances = json!({"a": {"address": master.address}, "b": {"address": replica.address}});
    let topology = json!({"bucket_count": 1, "replicasets": {"rs": {"master": "a", "instances": instances}}});
    client.put("clusters/shop/topology", &topology).await.unwrap();
    // No role check comes after the first, so the reads must find the frozen instance out themselves.
    let router = Router::builder(RedisStorage)
        .check_interval(Duration::from_secs(3600))
        .check_timeout(Duration::from_secs(3600))
        .follow(client.cluster("shop"))
        .await
        .unwrap();
    until("the replica is in use", async || !is_read_from_master(&router).await).await;

    kill_process(pid, Signal::STOP).unwrap();
    soon("five hundred reads", async {
        for _ in 0..500 {
            is_read_from_master(&router).await;
        }
    })
    .await;

    kill_process(pid, Signal::CONT).unwrap();
    until("it is in use again", async || !is_read_from_master(&router).await).await;
}
