//! Consul's keys, which are Waypost's sections.

use serde_json::json;
use waypost_tests::{Group, Http, Member, Secrets};

use super::{answer_of, assert_refused, block, body, get, index, member_with, put, session};
use crate::tokens::{ROOT, secret};

#[tokio::test]
async fn a_key_is_a_section_with_its_history_and_its_schema() {
    let (member, address) = member_with(&[]).await;
    let consul = Http::new(address);
    put(&consul, "kv/app%2Fname", "naïve\n").await;
    assert_eq!(
        member.read("app/name").await.ok(),
        json!({"name": "app/name", "version": 1, "value": "naïve\n"})
    );
    let raw = consul.get("/v1/kv/app/name?raw").await;
    assert_eq!([&raw.text, raw.header("content-type")], ["naïve\n", "text/plain"]);

    let flags = u64::MAX - 1;
    consul
        .send("PUT", &format!("/v1/kv/app/name?flags={flags}"), b"\xff\0")
        .await;
    member.put("app/name", r#""native""#).await.ok();
    member.cli(&["rollback", "app/name", "--to", "2"]).await.ok();
    let entry =
        json!({"LockIndex": 0, "Key": "app/name", "Flags": flags, "Value": "/wA=", "CreateIndex": 2, "ModifyIndex": 5});
    assert_eq!(get(&consul, "kv/app/name").await, json!([entry]));

    member
        .put("schemas/limits", json!({"required": ["burst"], "type": "object"}))
        .await
        .ok();
    for burst in [1, 2] {
        put(&consul, "kv/limits/a", format!(r#"{{ "burst": {burst}.10 }}"#)).await;
    }
    assert_eq!(member.read("limits/a?raw=true").await.text, r#"{"burst":2.10}"#);
    assert_eq!(consul.get("/v1/kv/limits/a?raw").await.text, r#"{"burst":2.10}"#);
    for text in ["{}", "not JSON"] {
        assert_refused(
            &consul.send("PUT", "/v1/kv/limits/a", text).await,
            422,
            "schemas/limits",
        );
    }
}

#[tokio::test]
async fn keys_that_cannot_be_names_are_refused_and_all_keys_are_not_all_services() {
    let (member, address) = member_with(&[]).await;
    let consul = Http::new(address);
    assert_eq!(put(&consul, "kv/folder/", "").await, true);
    for (key, status, cause) in [
        ("folder/", 400, "slash"),
        ("a/%20b", 400, "white space"),
        ("_u", 400, "reserved"),
        ("a?cas=", 400, "whole number"),
        ("a?cas=0&acquire=s", 400, "Conflicting"),
        ("services/web", 422, "--consul-key-root"),
    ] {
        assert_refused(&consul.send("PUT", &format!("/v1/kv/{key}"), "1").await, status, cause);
    }
    assert_eq!(index(&consul.get("/v1/kv/_u").await), 1);

    member.put("services/web/a", json!({"address": "h:1"})).await.ok();
    put(&consul, "kv/settings", "1").await;
    assert_eq!(get(&consul, "kv/?keys").await, json!(["settings"]));
    assert_eq!(get(&consul, "kv/services/?keys").await, json!(["services/web/a"]));
    body(&consul.send("DELETE", "/v1/kv/?recurse", "").await);
    assert_eq!(
        crate::column(&member.get("/v1/snapshot").await.ok()["sections"], "name"),
        json!(["services/web/a"])
    );
}

#[tokio::test]
async fn a_blocked_read_of_a_prefix_is_woken_only_by_its_own_keys() {
    let (member, address) = member_with(&[]).await;
    let consul = Http::new(address);
    let target = "/v1/kv/app?keys";
    let reader = block(&member, &consul, target).await;
    for key in ["ap", "other/app", "app2/a"] {
        put(&consul, &format!("kv/{key}"), "1").await;
    }
    assert_eq!(body(&answer_of(reader).await), json!(["app2/a"]));
    let reader = block(&member, &consul, target).await;
    member.delete("ap").await.ok();
    let deleted = member.delete("app2/a").await.cursor();
    let gone = answer_of(reader).await;
    assert_eq!((gone.status, index(&gone)), (404, 6), "{deleted}");

    // A list that is long enough to be made on a worker.
    crate::fill(&member, 1000, "", |number| (format!("app/{number}"), "1".into())).await;
    let reader = block(&member, &consul, target).await;
    member.delete("app/7").await.ok();
    assert_eq!(body(&answer_of(reader).await).as_array().unwrap().len(), 999);
}

#[tokio::test]
async fn through_a_relay_a_token_gets_its_own_part_of_a_prefix_under_the_relays_root() {
    let files = Secrets::new(&[("root", ROOT)]);
    let member = Member::alone(&["--root-token-file", &files.path("root")]).await;
    let root = member.bearer(ROOT);
    let flags = [
        "--token-file",
        &files.path("root"),
        "--consul-key-root",
        "kv",
        "--consul-datacenter",
        "east",
    ];
    let relay = Member::new_relay(&member.url(), &flags).with_consul().running().await;
    for name in ["kv/app2/secret", "kv/apple"] {
        root.put(name, "1").await.ok();
    }
    let secret = secret(&root, json!({"name": "app", "read": ["kv/apple"], "write": ["kv/app"]})).await;
    let consul = relay.consul().header("x-consul-token", &secret);
    let id = session(&consul, json!({"TTL": "1m"})).await;
    assert_eq!(
        put(&consul, &format!("kv/app/a%25..?dc=east&acquire={id}"), "x").await,
        true
    );
    assert_eq!(put(&consul, &format!("session/renew/{id}"), "").await[0]["Node"], "r");
    assert_eq!(
        root.get("/v1/history/kv/app/a%25..").await.ok()["history"][0]["author"],
        "app"
    );
    assert_eq!(get(&consul, "kv/app?keys").await, json!(["app/a%..", "apple"]));
    assert_eq!(get(&consul, "kv/?keys&separator=/").await, json!(["app/", "apple"]));
    assert_eq!(get(&consul, "status/peers").await, json!([member.peer_address]));
    assert_refused(&consul.get("/v1/kv/app2/secret").await, 403, "Permission denied");
    assert_refused(&consul.send("PUT", "/v1/kv/apple", "2").await, 403, "Permission denied");
    assert_refused(
        &consul.send("PUT", "/v1/kv/app/b?acquire=gone", "").await,
        500,
        "invalid session",
    );

    let other = crate::tokens::secret(&root, json!({"name": "other", "write": ["kv"]})).await;
    let other = relay.consul().bearer(&other);
    assert_eq!(get(&other, "session/list").await, json!([]));
    for route in [format!("session/destroy/{id}"), format!("kv/app/a%25..?release={id}")] {
        assert_refused(
            &other.send("PUT", &format!("/v1/{route}"), "").await,
            403,
            "another token",
        );
    }

    body(&consul.send("DELETE", "/v1/kv/app?recurse", "").await);
    assert_eq!(get(&other, "kv/?keys").await, json!(["app2/secret", "apple"]));
}

#[tokio::test]
async fn an_index_is_the_same_on_every_member_and_after_a_restart() {
    let mut group = Group::direct(&[]);
    group.members = group.members.into_iter().map(Member::with_consul).collect();
    group.start_all().await;
    let report = |role: &str, lag: u32| json!({"replicaset": "r", "address": "h:1", "role": role, "lag": lag});
    for name in ["services/web/a", "services/web/b", "services/db/a", "app/a", "app/b"] {
        group[0].put(name, json!({"address": "h:1"})).await.ok();
    }
    group[0].put("clusters/c/instances/a", report("replica", 0)).await.ok();
    for name in ["services/web/b", "services/db/a", "app/b"] {
        group[0].delete(name).await.ok();
    }
    for lag in [1, 2] {
        group[0].put("clusters/c/instances/a", report("master", lag)).await.ok();
    }
    group[1].kill();
    group[1].start();
    group[1].ready().await;
    for member in &group.members {
        for (route, commit) in [
            ("kv/app/a", 4),
            ("health/service/web", 7),
            ("health/service/db", 8),
            ("kv/app/b", 9),
            ("kv/app/?recurse", 9),
            ("health/service/c-r", 10),
            ("catalog/services", 10),
            ("kv/other/?recurse", 0),
        ] {
            assert_eq!(
                index(&member.consul().get(&format!("/v1/{route}")).await),
                commit + 1,
                "{route}"
            );
        }
    }
}
