//! Events: what is recorded, who sees it, and what it outlasts.

use serde_json::{Value, json};
use waypost_api::EventKind;
use waypost_tests::{Folder, Group, Http, Member, until};

use crate::{
    column, fill,
    tokens::{guarded_member, secret},
};

/// Returns the kind, the name and the detail of each event, oldest first.
async fn story(http: &Http, query: &str) -> Vec<String> {
    let list = http.get(&format!("/v1/events{query}")).await.ok();
    let line = |event: &Value| {
        ["kind", "name", "detail"]
            .map(|field| event[field].as_str().unwrap_or_default())
            .join(" ")
    };
    list["events"]
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .map(|event| line(event).trim_end().into())
        .collect()
}

#[tokio::test]
async fn an_endpoint_s_life_is_recorded_and_writes_that_change_nothing_of_note_are_not() {
    let member = Member::alone(&[]).await;
    let lease = member.lease(60_000).await;
    let name = format!("services/web/1?lease={lease}");
    for value in [
        json!({"address": "h:1", "healthy": false, "detail": "starting\n\u{1b}[2J"}),
        json!({"address": "h:1", "healthy": false, "detail": "still starting"}),
        json!({"address": "h:1"}),
        json!({"address": "h:1", "weight": 5}),
        json!({"address": "h:2"}),
    ] {
        member.put(&name, value).await.ok();
    }
    member.put("config/a", 1).await.ok();
    member.cli(&["drain", "web", "1", "--reason", "new kernel"]).await.ok();
    member.cli(&["undrain", "web", "1"]).await.ok();
    member.send("DELETE", &format!("/v1/leases/{lease}"), "").await.ok();
    assert_eq!(
        story(&member, "").await,
        [
            "registered services/web/1 h:1",
            "unhealthy services/web/1 starting\n\u{1b}[2J",
            "healthy services/web/1",
            "registered services/web/1 h:2",
            "drained services/web/1 new kernel",
            "undrained services/web/1",
            "deregistered services/web/1 its lease was revoked",
        ]
    );
    assert_eq!(member.cli(&["events"]).await.ok().lines().count(), 8);
    let newest = member.client().events(["services/web"]).limit(2).await.unwrap();
    assert_eq!(
        (newest.events[0].kind, newest.events.len(), newest.more, newest.complete),
        (EventKind::Deregistered, 2, true, true)
    );
    assert!(story(&member, "?prefix=services/we").await.is_empty());
}

#[tokio::test]
async fn a_change_of_master_has_its_parts_as_fields() {
    let member = Member::alone(&[]).await;
    let instances = json!({"a": {"address": "h:1"}, "b": {"address": "h:2"}});
    member
        .put(
            "clusters/shop/topology",
            json!({"replicasets": {"rs1": {"master": "a", "instances": instances}}}),
        )
        .await
        .ok();
    member
        .put("clusters/shop/leaders/rs1?term=1", json!({"instance": "b"}))
        .await
        .ok();
    assert_eq!(
        column(&member.get("/v1/events").await.ok()["events"], "master"),
        json!([{"replicaset": "rs1", "old": "a", "new": "b"}, {"replicaset": "rs1", "old": null, "new": "a"}])
    );
}

#[tokio::test]
async fn grants_filter_events_and_a_flapping_service_pushes_out_only_its_own() {
    let (member, _files, root) = guarded_member().await;
    let calm = member.bearer(&secret(&root, json!({"name": "calm", "read": ["services/calm"]})).await);
    let reader = member.bearer(&secret(&root, json!({"name": "reader", "read": [""]})).await);
    root.post("/v1/tokens/calm/rotate", r#"{"grace_ms":600000}"#).await.ok();
    root.send("PATCH", "/v1/tokens/calm", r#"{"limits":{"leases":5}}"#)
        .await
        .ok();
    root.put("services/calm/1", json!({"address": "h:1"})).await.ok();
    // These events are twice the room of all services together.
    for round in 0..50 {
        let value = json!({"address": "h:1", "healthy": round % 2 == 1, "detail": "x".repeat(500)}).to_string();
        fill(&root, 1500, "", |id| (format!("services/flaps/{id}"), value.clone())).await;
    }

    assert_eq!(story(&calm, "").await, ["registered services/calm/1 h:1"]);
    assert_eq!(calm.get("/v1/events").await.ok()["complete"], true);
    calm.get("/v1/events?prefix=services/flaps")
        .await
        .problem(403, "forbidden");
    assert!(story(&reader, "?prefix=calm").await.is_empty());
    assert_eq!(
        story(&root, "?prefix=calm").await,
        [
            r#"token_created calm read=["services/calm"]"#,
            "token_rotated calm",
            "token_changed calm leases=5"
        ]
    );
    let flaps = reader.get("/v1/events?prefix=services/flaps&limit=10000").await.ok();
    assert_eq!((&flaps["complete"], &flaps["more"]), (&json!(false), &json!(false)));
    assert!(flaps["kept_since"].is_string() && flaps["events"].as_array().unwrap().len() > 1000);
}

#[tokio::test]
async fn events_are_the_same_on_every_member_and_outlast_restarts_snapshots_restores_and_recoveries() {
    let mut group = Group::start(&["--raft-log-entries", "10"]).await;
    group[0].put("services/web/1", json!({"address": "h:1"})).await.ok();
    group[2].wipe();
    group.purge_log().await;
    group[2].start();
    group[2].ready().await;
    group.add("n4").start();
    let mut expected = vec![
        "registered services/web/1 h:1",
        "member_removed n3",
        "member_added n3",
        "member_added n4",
    ];
    until("both have joined", async || story(&group[0], "").await == expected).await;
    group[0].cli(&["members", "remove", "n4"]).await.ok();
    expected.push("member_removed n4");
    group[1].kill();
    group[1].start();
    group[1].ready().await;
    let list = group[0].get("/v1/events").await.ok();
    assert_eq!(
        (&list["events"][0]["author"], &list["complete"]),
        (&json!("anonymous"), &json!(true))
    );
    for index in 0..3 {
        assert_eq!(group[index].get("/v1/events").await.ok(), list);
    }

    let dir = Folder::with(&[]);
    group[0].cli(&["backup", &dir.path("backup")]).await.ok();
    group[0].delete("services/web/1").await.ok();
    let new_group = Member::alone(&[]).await;
    for (member, since_backup) in [(&new_group, &[][..]), (&group[0], &["deregistered services/web/1"])] {
        member.cli(&["restore", &dir.path("backup")]).await.ok();
        let mut restored = story(member, "").await;
        assert!(restored.pop().unwrap().starts_with("restored "));
        assert_eq!(restored, [&expected, since_backup].concat());
        assert_eq!(member.get("/v1/log").await.ok()["complete"], false);
        assert_eq!(
            member.get("/v1/events").await.ok()["complete"],
            !since_backup.is_empty()
        );
    }

    (1..3).for_each(|index| group[index].kill());
    group[0].cli(&["recover"]).await.ok();
    until("the recovery is recorded", async || {
        let kinds = column(&group[0].get("/v1/events?limit=3").await.ok()["events"], "kind");
        kinds == json!(["member_removed", "member_removed", "recovered"])
    })
    .await;
}

#[tokio::test]
async fn the_event_of_a_drain_with_the_longest_name_is_backed_up_and_restored() {
    let member = Member::alone(&[]).await;
    let endpoint = format!("{}/{}", "s".repeat(252), "i".repeat(252));
    member.put(&format!("drains/{endpoint}"), json!({})).await.ok();
    let dir = Folder::with(&[]);
    member.cli(&["backup", &dir.path("backup")]).await.ok();
    let other = Member::alone(&[]).await;
    other.cli(&["restore", &dir.path("backup")]).await.ok();
    assert_eq!(story(&other, "").await[0], format!("drained services/{endpoint}"));
}
