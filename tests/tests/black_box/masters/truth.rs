//! A dead database, a dead sidecar and a replica that is still syncing look different to every reader.

use std::process::Command;

use serde_json::{Value, json};
use waypost_client::Code;
use waypost_tests::{Member, Process, Redis, free_address};

use super::{alerts, declare, sidecar, view_where};

#[tokio::test]
async fn the_view_dns_and_route_tell_a_dead_master_from_a_dead_sidecar_and_leave_out_a_syncing_replica() {
    for has_driver in [true, false] {
        let dns = free_address();
        let member = Member::alone(&["--dns-listen", &dns.to_string()]).await;
        // The master holds the first copy back, so that the replica stays in its first sync.
        let mut a = Redis::start_with("redis-server", &["--repl-diskless-sync-delay", "1000"]).await;
        let b = Redis::start().await;
        b.follow(&a).await;
        declare(&member, [a.address, b.address], json!({"master": "a"})).await;
        member
            .client()
            .put("clusters/c/buckets/rs", &json!({"ranges": [[1, 10]]}))
            .await
            .unwrap();
        let start = |id, redis: &Redis| match has_driver {
            true => sidecar(&member, id, redis.address, &["--driver", "redis"]),
            false => sidecar(&member, id, redis.address, &["--role-cmd", &redis.role_command()]),
        };
        let records = async |role: &str| {
            let (server, port) = (format!("@{}", dns.ip()), dns.port().to_string());
            let name = format!("{role}.rs.c.cluster.waypost");
            let answer = Process::run(Command::new("dig").args([&server, "-p", &port, "+short", "SRV", &name])).await;
            answer.ok().lines().count()
        };
        let shows = async |states: [&str; 2]| {
            let has_states = |view: &Value| ["a", "b"].map(|name| &view["rs"]["instances"][name]["state"]) == states;
            view_where(&member, &format!("the states are {states:?}"), has_states).await
        };
        let route = async || member.cli(&["route", "c", "key"]).await.stderr;

        let (of_a, of_b) = (start("a", &a), start("b", &b));
        let view = shows(["up", "syncing"]).await;
        assert_eq!(
            (&view["codes"], records("master").await, records("replica").await),
            (&json!([]), 1, 0)
        );
        a.run(&["config", "set", "repl-diskless-sync-delay", "0"]).await;
        let view = shows(["up", "up"]).await;
        assert_eq!(records("replica").await, 1);
        assert_eq!(view["rs"]["instances"]["b"]["position"]["offset"].is_u64(), has_driver);
        if has_driver {
            view_where(&member, "b has a lag", |view| {
                view["rs"]["instances"]["b"]["lag"].is_u64()
            })
            .await;
        }

        drop(of_a);
        let view = shows(["unknown", "up"]).await;
        assert_eq!(view["codes"], json!(["not_reporting", "master_not_reporting"]));
        assert!(records("master").await == 1 && route().await.contains("master_not_reporting"));

        let of_a = start("a", &a);
        shows(["up", "up"]).await;
        // With no failover in the topology, nothing has been changed.
        assert!(!a.run(&["info", "commandstats"]).await.contains("cmdstat_replicaof"));
        assert_eq!(
            a.run(&["config", "get", "min-replicas-to-write"]).await,
            "min-replicas-to-write\n0"
        );
        a.kill();
        let view = shows(["down", "up"]).await;
        assert_eq!(
            (&view["rs"]["master"], &view["codes"]),
            (&Value::Null, &json!(["no_master", "master_down"]))
        );
        assert!(records("master").await == 0 && route().await.contains("master_down"));
        assert!(member.cli(&["topology", "c"]).await.ok().contains("DOWN"));
        assert!(member.cli(&["events", "clusters/c"]).await.ok().contains("unhealthy"));

        drop((of_a, of_b));
        assert_eq!(
            shows(["unknown", "unknown"]).await["codes"],
            json!(["master_not_reporting"])
        );
    }
}

#[tokio::test]
async fn a_claim_must_name_an_instance_that_is_declared_or_reports() {
    let member = Member::alone(&[]).await;
    let client = member.client();
    let claim = |instance: &str, term| {
        client
            .put("clusters/c/leaders/rs", &json!({"instance": instance}))
            .term(term)
    };
    claim("ghost", 1)
        .await
        .expect("a cluster with no topology takes any claim");
    declare(&member, [free_address()], json!({})).await;
    alerts(&member, "unknown_claim", "ghost").await;

    let refusal = claim("typo", 2).await.unwrap_err();
    assert!(
        refusal.code() == Some(Code::InvalidSection) && refusal.to_string().contains("typo"),
        "{refusal}"
    );
    let patch = client
        .merge("clusters/c/leaders/rs", &json!({"instance": "typo"}))
        .term(2);
    assert_eq!(patch.await.unwrap_err().code(), Some(Code::InvalidSection));
    claim("a", 2).await.unwrap();

    let report = |replicaset| json!({"replicaset": replicaset, "address": "h:1", "role": "replica"});
    client.put("clusters/c/instances/x", &report("other")).await.unwrap();
    assert_eq!(claim("x", 3).await.unwrap_err().code(), Some(Code::InvalidSection));
    let both = client
        .txn()
        .put("clusters/c/leaders/rs", &json!({"instance": "x"}))
        .term(3);
    both.put("clusters/c/instances/x", &report("rs")).await.unwrap();
}

#[tokio::test]
async fn deleting_the_claim_goes_back_to_the_databases_own_choice() {
    let member = Member::alone(&[]).await;
    let (a, b) = (Redis::start().await, Redis::start().await);
    b.follow(&a).await;
    let _sidecars =
        [("a", &a), ("b", &b)].map(|(id, redis)| sidecar(&member, id, redis.address, &["--driver", "redis"]));
    member
        .cli(&["put", "clusters/c/leaders/rs", r#"{"instance": "a"}"#, "--term", "1"])
        .await
        .ok();
    view_where(&member, "b has synced", |view| {
        view["rs"]["instances"]["b"]["state"] == "up"
    })
    .await;
    assert_eq!(a.run(&["failover"]).await, "OK");
    assert_eq!(alerts(&member, "stale_master", "b").await["rs"]["claim"], "a");

    member
        .cli(&["delete", "clusters/c/leaders/rs", "--clear-fence"])
        .await
        .ok();
    view_where(&member, "b is master", |view| {
        view["rs"]["master"] == "b" && view["codes"] == json!([])
    })
    .await;
}
