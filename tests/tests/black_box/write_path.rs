//! The short cuts of the write path: pipelined patches, the way to the leader, and a leader that has died.

use std::time::Duration;

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::json;
use tokio::time::timeout;
use waypost_tests::{Group, Member, until};

use crate::STEADY;

/// Returns a metric of `member` by the start of its line, or 0 if there is no such line yet.
async fn metric(member: &Member, start: &str) -> u64 {
    let metrics = member.get("/metrics").await.text;
    let value = metrics.lines().find_map(|line| line.strip_prefix(start));
    value.map_or(0, |value| value.trim().parse().unwrap())
}

#[tokio::test]
async fn patches_to_one_section_share_log_entries_and_those_that_fail_spoil_no_other() {
    let group = Group::direct(STEADY).running().await;
    let leader = &group[group.roles().await[0]];
    leader.put("list", "[]").await.ok();
    let append = |number: usize| json!([{"op": "add", "path": "/-", "value": number}]);
    let batches = async || metric(leader, "waypost_apply_seconds_count").await;

    let before = batches().await;
    let clients = [0, 1, 2].map(|index| group[index].client());
    let write = |number: usize| clients[number % 3].patch("list", &append(number)).into_future();
    let results = join_all((0..300).map(write)).await;
    let mut versions = Vec::from_iter(results.into_iter().map(|written| written.unwrap().cursor.commit()));
    assert!(batches().await - before < 300, "each patch took a round of its own");

    // The leader resolves the first two kinds as if they would apply, and only the state machine knows better.
    let repeat = leader.header("idempotency-key", "once");
    repeat.put("other", 1).await.ok();
    let interfere = async |number: usize| match number % 3 {
        0 => leader
            .patch("list?lease=gone", append(0))
            .await
            .problem(404, "lease_not_found"),
        1 => repeat
            .patch("list", append(0))
            .await
            .problem(422, "idempotency_mismatch"),
        _ => leader
            .patch("list", r#"[{"op":"remove","path":"/x"}]"#)
            .await
            .problem(409, "patch_failed"),
    };
    let mixed = (300..450).map(async |number| tokio::join!(write(number), interfere(number)).0);
    versions.extend(
        join_all(mixed)
            .await
            .into_iter()
            .map(|written| written.unwrap().cursor.commit()),
    );

    let mut in_order_of_commits = Vec::from_iter(0..450);
    in_order_of_commits.sort_by_key(|number| versions[*number]);
    assert_eq!(leader.read("list?raw=true").await.ok(), json!(in_order_of_commits));
    group.converged().await;
}

#[tokio::test]
async fn a_follower_names_the_leader_and_a_relay_does_not() {
    let group = Group::direct(STEADY).running().await;
    let [leader, follower, _] = group.roles().await;
    assert_eq!(
        group[follower].put("a", 1).await.header("waypost-leader"),
        group[leader].url()
    );
    let relay = Member::relay(&group[follower].url(), &[]);
    relay.ready().await;
    for server in [&group[leader], &relay] {
        let reply = server.put("a", 2).await;
        reply.ok();
        assert!(!reply.headers.contains_key("waypost-leader"));
    }
}

#[tokio::test]
async fn a_busy_client_writes_to_the_leader_and_goes_on_when_that_freezes() {
    let group = Group::direct(STEADY).running().await;
    let [leader, follower, _] = group.roles().await;
    let client = group.client_from(follower).build().unwrap();
    let confined = group[follower].client();
    let writes_at_leader = async || metric(&group[leader], "waypost_write_seconds_count").await;
    let write_many = async |client: &waypost_client::Client| {
        for written in join_all((0..50).map(|number| client.put("a", &number).into_future())).await {
            written.unwrap();
        }
    };
    for _ in 0..3 {
        write_many(&confined).await;
    }
    assert_eq!(
        writes_at_leader().await,
        0,
        "a client goes only to members that it knows"
    );
    until("the client writes to the leader", async || {
        write_many(&client).await;
        writes_at_leader().await > 0
    })
    .await;

    group[leader].process().signal(Signal::STOP);
    until("a write gets through, although its caller gives up early", async || {
        let written = timeout(Duration::from_millis(300), client.put("b", &1).into_future()).await;
        written.is_ok_and(|written| written.is_ok())
    })
    .await;
}

#[tokio::test]
async fn a_leader_whose_process_dies_is_replaced_without_the_election_timeout() {
    let mut group = Group::direct(STEADY).running().await;
    let [leader, follower, _] = group.roles().await;
    group[leader].put("a", 1).await.ok();
    group[leader].kill();
    let roles = timeout(Duration::from_millis(1300), group.roles()).await;
    roles.expect("only silence for 1.5 s would have replaced it");
    assert_eq!(group[follower].read("a?raw=true").await.ok(), 1);
}
