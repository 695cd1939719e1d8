//! Editing a token's grants, and tokens that expire.

use std::time::Duration;

use serde_json::json;
use waypost_client::{Client, Delivery};
use waypost_tests::{Member, until};

use crate::{
    column,
    tokens::{ROOT, guarded_group, guarded_member, secret},
};

#[tokio::test]
async fn new_grants_hold_at_once_on_every_member_and_the_secret_and_the_leases_stay() {
    let (group, files) = guarded_group();
    let group = group.running().await;
    let relay = Member::new_relay(&group[0].url(), &["--token-file", &files.path("root")])
        .running()
        .await;
    let app = secret(&group[0], json!({"name": "app", "write": ["a"], "read": ["shared"]})).await;
    let lease = group[0].bearer(&app).lease(600_000).await;
    let mut streams = Vec::new();
    for server in [&group[1], &relay] {
        streams.push(server.bearer(&app).stream("/v1/watch?prefix=a").await);
        streams.last_mut().unwrap().expect("snapshot").await;
    }

    group[0]
        .cli(&["token", "edit", "app", "--expires-in", "30d", "--leases", "5"])
        .await
        .ok();
    until("the relay knows", async || {
        relay.bearer(&app).get("/v1/whoami").await.ok()["expires_at"].is_string()
    })
    .await;
    group[0].put("a/1", 1).await.ok();
    for stream in &mut streams {
        stream.expect("commit").await;
    }
    group[0].cli(&["token", "edit", "app", "--write", "b"]).await.ok();
    for member in &group.members {
        let client = Client::builder([member.url()]).token(&app).build().unwrap();
        assert_eq!(
            client.put("a/1", &2).await.unwrap_err().code(),
            Some(waypost_api::Code::Forbidden)
        );
        client.put("b/1", &member.name).await.unwrap();
    }
    for stream in &mut streams {
        assert_eq!(stream.expect("bye").await.data()["reason"], "grants_changed");
    }
    relay.bearer(&app).read("a/1").await.problem(403, "forbidden");
    group[2]
        .bearer(&app)
        .post(&format!("/v1/leases/{lease}/renew"), "")
        .await
        .ok();
    let token = &group[2].get("/v1/tokens").await.ok()["tokens"][0];
    assert_eq!(
        (&token["read"], &token["write"], &token["limits"]),
        (&json!(["shared"]), &json!(["b"]), &json!({"leases": 5}))
    );
    assert!(token["created_at"].as_str() < token["expires_at"].as_str());

    group[0]
        .cli(&[
            "token",
            "edit",
            "app",
            "--no-write",
            "--no-read",
            "--expires-in",
            "never",
        ])
        .await
        .ok();
    let token = &group[2].get("/v1/tokens").await.ok()["tokens"][0];
    assert_eq!(
        (&token["read"], &token["write"], &token["expires_at"]),
        (&json!([]), &json!([]), &json!(null))
    );
    assert_eq!(group[0].cli(&["token", "edit", "app"]).await.code, Some(2));
    for body in [
        r#"{"read":["a/*"]}"#,
        r#"{"read":null}"#,
        r#"{"expires_in_ms":0}"#,
        r#"{"expires_in_ms":18446744073709551615}"#,
    ] {
        group[0]
            .send("PATCH", "/v1/tokens/app", body)
            .await
            .problem(400, "invalid_request");
    }
}

#[tokio::test]
async fn a_mirror_of_all_that_a_token_may_read_follows_its_new_grants() {
    let (member, _files, root) = guarded_member().await;
    let app = secret(&root, json!({"name": "app", "read": ["a"]})).await;
    root.put("a", 1).await.ok();
    root.put("b", 1).await.ok();
    let client = Client::builder([member.url()]).token(&app).build().unwrap();
    let streaming = client.mirror("").await.unwrap();
    let polling = client
        .mirror("")
        .delivery(Delivery::Poll(Duration::from_millis(50)))
        .await
        .unwrap();

    root.send("PATCH", "/v1/tokens/app", r#"{"read":["b"]}"#).await.ok();
    let holds_only_b =
        |mirror: &waypost_client::Mirror| mirror.sections().iter().map(|section| section.name.as_str()).eq(["b"]);
    until("the stream has the new grants", async || holds_only_b(&streaming)).await;
    root.put("unrelated", 1).await.ok();
    until("the polls have the new grants", async || holds_only_b(&polling)).await;
}

#[tokio::test]
async fn readers_of_a_relay_start_again_although_it_has_taken_them_past_the_edit_of_their_grants() {
    let (member, files, root) = guarded_member().await;
    let relay = Member::new_relay(&member.url(), &["--token-file", &files.path("root")])
        .running()
        .await;
    let app = relay.bearer(&secret(&root, json!({"name": "app", "read": ["a"]})).await);
    root.put("b", 1).await.ok();
    let mut stream = app.stream("/v1/watch?heartbeat=60s").await;
    stream.expect("snapshot").await;

    root.send("PATCH", "/v1/tokens/app", r#"{"read":["b"]}"#).await.ok();
    let past_the_edit = root.put("a", 1).await.cursor();
    let snapshot = loop {
        let event = stream.next().await.unwrap();
        if event.kind != "commit" {
            break event;
        }
    };
    assert_eq!(crate::column(&snapshot.data()["sections"], "name"), json!(["b"]));
    root.put("b", 2).await.ok();
    stream.expect("commit").await;
    app.get(&format!("/v1/changes?cursor={past_the_edit}"))
        .await
        .problem(410, "cursor_expired");

    root.send("DELETE", "/v1/tokens/app", "").await.ok();
    assert_eq!(stream.expect("bye").await.data()["reason"], "unauthenticated");
}

#[tokio::test]
async fn a_reader_of_a_summary_gets_the_one_of_its_new_grants() {
    let (member, _files, root) = guarded_member().await;
    let app = member.bearer(&secret(&root, json!({"name": "app", "read": ["services/a"]})).await);
    let before = root.put("services/a/1", json!({"address": "h:1"})).await.cursor();
    let at_the_edit = root.put("services/b/1", json!({"address": "h:1"})).await.cursor();
    root.send("PATCH", "/v1/tokens/app", r#"{"read":["services/b"]}"#)
        .await
        .ok();
    for cursor in [before, at_the_edit] {
        let answer = app
            .get(&format!("/v1/services?summary=true&cursor={cursor}&wait=10ms"))
            .await
            .ok();
        assert_eq!(crate::column(&answer["summary"], "name"), json!(["b"]));
    }
}

#[tokio::test]
async fn a_token_warns_before_it_expires_and_then_stops_working_even_on_a_relay_in_an_outage() {
    let (mut member, files, root) = guarded_member().await;
    member.send_token(ROOT);
    let relay = Member::new_relay(&member.url(), &["--token-file", &files.path("root")])
        .running()
        .await;
    member
        .cli(&["token", "create", "lasting", "--expires-in", "400d"])
        .await
        .ok();
    let app = member
        .cli(&["token", "create", "app", "--write", "a", "--expires-in", "1h"])
        .await
        .ok();
    let app = app.trim();
    member
        .process()
        .prints(r#"a token will soon expire; extend it with `waypost token edit` token="app""#)
        .await;
    member.shows("tokens_expiring 1").await;
    let warnings = member.cli(&["token", "list"]).await.stderr;
    assert!(
        warnings.starts_with("waypost: app expires at") && warnings.lines().count() == 1,
        "{warnings}"
    );

    let mut stream = member.bearer(app).stream("/v1/watch?heartbeat=60s").await;
    stream.expect("snapshot").await;
    member
        .client()
        .edit_token("app")
        .expires_in(Some(Duration::from_secs(1)))
        .await
        .unwrap();
    assert_eq!(stream.expect("bye").await.data()["reason"], "unauthenticated");
    let refusal = member.bearer(app).put("a", 1).await.problem(401, "unauthenticated");
    assert!(
        refusal["detail"]
            .as_str()
            .unwrap()
            .starts_with(r#"the token "app" expired at"#)
    );
    assert!(member.cli(&["token", "list"]).await.stderr.contains("app has expired"));

    let backup = member.get("/v1/backup").await.bytes;
    let copy = Member::alone(&[]).await;
    copy.send("POST", "/v1/restore", backup).await.ok();
    let [ours, restored] = [root.get("/v1/tokens").await, copy.get("/v1/tokens").await]
        .map(|reply| column(&reply.ok()["tokens"], "expires_at"));
    assert_eq!(ours, restored);

    member.cli(&["token", "edit", "app", "--expires-in", "6s"]).await.ok();
    relay.bearer(app).get("/v1/snapshot").await.ok();
    member.kill();
    until("the relay refuses it", async || {
        relay.bearer(app).get("/v1/snapshot?consistency=local").await.status == 401
    })
    .await;
}
