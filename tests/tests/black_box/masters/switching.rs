//! First masters, switchovers and failovers of real Redis and Valkey servers.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
};

use futures_util::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};
use waypost_tests::{Redis, until};

use super::{Managed, READ_ONLY, alerts, declare, leads, sidecar, view_where};

#[tokio::test]
async fn a_switchover_under_writers_that_try_every_instance_loses_nothing() {
    for program in ["redis-server", "valkey-server"] {
        let Managed {
            member,
            servers,
            sidecars: _sidecars,
        } = Managed::start(program, "manual").await;
        let (is_done, last_id) = (AtomicBool::new(false), AtomicU64::new(0));
        let write = async |server: &Redis| {
            let client = redis::Client::open(format!("redis://{}", server.address)).unwrap();
            let mut connection = client.get_multiplexed_async_connection().await.unwrap();
            let mut acknowledged = Vec::new();
            while !is_done.load(Relaxed) {
                let id = last_id.fetch_add(1, Relaxed);
                if redis::cmd("SADD")
                    .arg("ids")
                    .arg(id)
                    .exec_async(&mut connection)
                    .await
                    .is_ok()
                {
                    acknowledged.push(id);
                }
            }
            acknowledged
        };
        let switch = async {
            let steps = member.cli(&["switchover", "c", "rs", "--to", "c"]).await.ok();
            assert!(
                steps.contains("c has all of its writes") && steps.contains("c is the master of rs, at term 2"),
                "{steps}"
            );
            leads(&member, "c", &["a", "b"]).await;
            let outcome: Value =
                serde_json::from_str(&member.cli(&["switchover", "c", "rs", "--json"]).await.ok()).unwrap();
            assert!(outcome["old"] == "c" && outcome["term"] == 3, "{outcome}");
            // A claim that a person writes is carried out as a switchover too.
            let other = if outcome["new"] == "a" { "b" } else { "a" };
            leads(&member, outcome["new"].as_str().unwrap(), &[other, "c"]).await;
            member
                .client()
                .put("clusters/c/leaders/rs", &json!({"instance": "c"}))
                .term(4)
                .await
                .unwrap();
            leads(&member, "c", &["a", "b"]).await;
            is_done.store(true, Relaxed);
        };
        let (acknowledged, ()) = tokio::join!(join_all(servers.iter().map(write)), switch);
        assert!(!acknowledged[0].is_empty() && !acknowledged[2].is_empty());
        let kept = servers[2].run(&["smembers", "ids"]).await;
        let kept: BTreeSet<u64> = kept.lines().map(|id| id.parse().unwrap()).collect();
        assert_eq!(
            acknowledged
                .concat()
                .into_iter()
                .filter(|id| !kept.contains(id))
                .count(),
            0
        );
        let events = member.client().events(["clusters/c"]).await.unwrap().events;
        let masters = events.into_iter().rev().filter_map(|event| event.master?.new);
        assert_eq!(Vec::from_iter(masters)[..2], ["a", "c"]);
    }
}

#[tokio::test]
async fn a_switchover_that_cannot_finish_leaves_the_old_master_writable_and_says_why() {
    let managed = Managed::start("redis-server", "auto").await;
    let member = &managed.member;
    member
        .cli(&["switchover", "typo", "rs"])
        .await
        .failed(&["no topology", "typo"]);
    member
        .cli(&["switchover", "c", "other"])
        .await
        .failed(&["no replicaset"]);
    member
        .cli(&["switchover", "c", "rs", "--to", "z"])
        .await
        .failed(&["a, b, c"]);
    member
        .cli(&["failover", "c", "rs", "--force"])
        .await
        .failed(&["a is up", "switchover"]);
    assert!(
        member
            .cli(&["switchover", "c", "rs", "--to", "a"])
            .await
            .ok()
            .contains("already")
    );

    // The target's database follows, and its sidecar never says that it has caught up.
    managed.sidecars[1].as_ref().unwrap().signal(Signal::STOP);
    let given_up = member
        .cli(&["switchover", "c", "rs", "--to", "b", "--timeout", "200ms"])
        .await;
    given_up.failed(&["b did not catch up within 200ms"]);
    managed.sidecars[1].as_ref().unwrap().signal(Signal::CONT);
    until("a takes writes", async || {
        managed.servers[0].run(&["set", "k", "v"]).await == "OK"
    })
    .await;
    leads(member, "a", &["b", "c"]).await;

    declare(member, managed.servers.iter().map(|server| server.address), json!({})).await;
    member
        .cli(&["switchover", "c", "rs"])
        .await
        .failed(&["no \"failover\""]);
    let fence = async || {
        managed.servers[0]
            .run(&["config", "get", "min-replicas-to-write"])
            .await
    };
    until("the fence is lifted", async || fence().await.ends_with('0')).await;
}

#[tokio::test]
async fn a_killed_master_is_replaced_and_nobody_copies_one_that_restarts_empty() {
    let mut managed = Managed::start("redis-server", "auto").await;
    managed.write(0, "first", 2).await;
    managed.servers[0].kill();
    let view = view_where(&managed.member, "another is master", |view| view["rs"]["term"] == 2).await;
    let (new, other, at) = if view["rs"]["claim"] == "b" {
        ("b", "c", 1)
    } else {
        ("c", "b", 2)
    };
    managed.servers[0].restart().await;
    leads(&managed.member, new, &["a", other]).await;

    managed.write(at, "second", 2).await;
    managed.servers[at].restart().await;
    let view = view_where(&managed.member, "a third is master", |view| view["rs"]["term"] == 3).await;
    assert_ne!(view["rs"]["claim"], new);
    for server in &managed.servers {
        until("it has both keys", async || {
            server.run(&["exists", "first", "second"]).await == "2"
        })
        .await;
    }
}

#[tokio::test]
async fn a_master_whose_host_is_lost_is_replaced_and_demoted_when_it_returns() {
    let mut managed = Managed::start("redis-server", "auto").await;
    managed.write(0, "kept", 2).await;
    managed.sidecars[0] = None;
    let view = alerts(&managed.member, "master_not_reporting", "a").await;
    assert_eq!((&view["rs"]["master"], &view["rs"]["term"]), (&json!("a"), &json!(1)));
    managed
        .member
        .cli(&["failover", "c", "rs"])
        .await
        .failed(&["still hears a"]);

    managed.servers[0].process().signal(Signal::STOP);
    view_where(&managed.member, "another is master", |view| view["rs"]["term"] == 2).await;
    managed.servers[0].process().signal(Signal::CONT);
    let old = &managed.servers[0];
    until("the fence holds", async || {
        old.run(&["set", "lost", "x"]).await.starts_with("NOREPLICAS")
    })
    .await;
    let _sidecar = sidecar(&managed.member, "a", old.address, &["--driver", "redis"]);
    view_where(&managed.member, "a is a replica", |view| {
        view["rs"]["instances"]["a"]["role"] == "replica"
    })
    .await;
    assert_eq!(old.run(&["exists", "kept", "lost"]).await, "1");
}

#[tokio::test]
async fn in_manual_mode_a_person_fails_over_and_must_force_what_is_not_safe() {
    let mut managed = Managed::start("redis-server", "manual").await;
    managed.write(0, "kept", 2).await;
    managed.servers[0].kill();
    let view = alerts(&managed.member, "failover_blocked", "manual").await;
    assert_eq!(view["rs"]["master"], Value::Null);
    managed
        .member
        .cli(&["failover", "c", "rs", "--to", "a"])
        .await
        .failed(&["a is down"]);
    let steps = managed.member.cli(&["failover", "c", "rs"]).await.ok();
    let (new, other, at) = if steps.contains("b is the master of rs") {
        ("b", "c", 1)
    } else {
        ("c", "b", 2)
    };
    leads(&managed.member, new, &[other]).await;

    // The new master's host is lost too. For all that the last instance knows, the first still follows that master.
    managed.sidecars[0] = None;
    managed.sidecars[at] = None;
    managed.servers[at].kill();
    view_where(&managed.member, "a is silent", |view| {
        view["rs"]["instances"]["a"]["state"] == "unknown"
    })
    .await;
    alerts(&managed.member, "failover_blocked", "may still take writes").await;
    managed
        .member
        .cli(&["failover", "c", "rs"])
        .await
        .failed(&["may still take writes", "--force"]);
    managed.member.cli(&["failover", "c", "rs", "--force"]).await.ok();
    managed.write(3 - at, "later", 0).await;
    assert_eq!(managed.servers[3 - at].run(&["exists", "kept", "later"]).await, "2");
}

#[tokio::test]
async fn a_sidecar_with_another_address_than_the_topologys_changes_nothing() {
    let mut managed = Managed::start("redis-server", "auto").await;
    // One names a port where nothing listens, and the other the master's.
    for (at, id, address) in [
        (0, "a", waypost_tests::free_address()),
        (1, "b", managed.servers[0].address),
    ] {
        managed.sidecars[at] = None;
        managed.sidecars[at] = Some(sidecar(&managed.member, id, address, &["--driver", "redis"]));
    }
    let has_said_so = |instance: &Value| {
        instance["detail"]
            .as_str()
            .is_some_and(|detail| detail.contains("--address"))
    };
    let both_have = |view: &Value| ["a", "b"].iter().all(|id| has_said_so(&view["rs"]["instances"][id]));
    assert_eq!(
        view_where(&managed.member, "both say why", both_have).await["rs"]["term"],
        1
    );
    managed.write(0, "still", 2).await;
}

/// Starts a server that has `key`, and then makes it read-only.
async fn holding(key: &str) -> Redis {
    let server = Redis::start_with("redis-server", READ_ONLY).await;
    for command in [
        &["replicaof", "no", "one"][..],
        &["set", key, "x"],
        &["replicaof", "127.0.0.1", "0"],
    ] {
        assert_eq!(server.run(command).await, "OK");
    }
    server
}

#[tokio::test]
async fn the_first_master_is_the_instance_with_data_and_a_person_chooses_between_two() {
    let empty = async || Redis::start_with("redis-server", READ_ONLY).await;
    let managed = Managed::of(vec![empty().await, empty().await, holding("only").await], "auto").await;
    leads(&managed.member, "c", &["a", "b"]).await;
    assert_eq!(managed.servers[0].run(&["get", "only"]).await, "x");

    let writable = holding("one").await;
    writable.run(&["replicaof", "no", "one"]).await;
    let managed = Managed::of(vec![writable, holding("two").await], "auto").await;
    alerts(&managed.member, "failover_blocked", "does not compare with that of b").await;
    managed.servers[0].run(&["replicaof", "127.0.0.1", "0"]).await;
    alerts(&managed.member, "failover_blocked", "a and b do not compare").await;
    managed
        .member
        .cli(&["failover", "c", "rs", "--to", "b"])
        .await
        .failed(&["--force"]);
    managed
        .member
        .cli(&["failover", "c", "rs", "--to", "b", "--force"])
        .await
        .ok();
    leads(&managed.member, "b", &["a"]).await;
    assert_eq!(managed.servers[0].run(&["keys", "*"]).await, "two");
}

#[tokio::test]
async fn a_database_that_starts_writable_is_not_managed_until_somebody_vouches_for_it() {
    let (a, b) = (Redis::start().await, Redis::start_with("redis-server", READ_ONLY).await);
    let mut managed = Managed::of(vec![a, b], "auto").await;
    alerts(&managed.member, "failover_blocked", "replicaof 127.0.0.1 0").await;
    managed.write(0, "kept", 0).await;
    managed.servers[0].run(&["replicaof", "no", "one"]).await;
    leads(&managed.member, "a", &["b"]).await;

    // Its configuration was not mended after all, so it comes back writable and empty.
    managed.servers[0].kill();
    leads(&managed.member, "b", &[]).await;
    managed.servers[0].restart().await;
    alerts(&managed.member, "instance_down", "starts writable").await;
    let refuses = async || managed.servers[0].run(&["set", "k", "v"]).await.starts_with("READONLY");
    until("a is read-only", refuses).await;
    assert_eq!(managed.servers[1].run(&["get", "kept"]).await, "x");
}
