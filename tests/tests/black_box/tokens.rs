//! Tokens and their grants.

use std::time::Duration;

use serde_json::{Value, json};
use waypost_client::{Client, Code};
use waypost_tests::{Group, Http, Member, Process, Secrets, soon, until, waypost};

use crate::column;

pub(crate) const ROOT: &str = "the-root-secret";

pub(crate) async fn guarded_member() -> (Member, Secrets, Http) {
    let files = Secrets::new(&[("root", &format!("\u{feff}# wrong\r\n{ROOT}\r\n"))]);
    let member = Member::alone(&["--root-token-file", &files.path("root"), "--log-level", "trace"]).await;
    let root = member.bearer(ROOT);
    (member, files, root)
}

/// Three members with a root token, not started yet.
pub(crate) fn guarded_group() -> (Group, Secrets) {
    let files = Secrets::new(&[("root", ROOT)]);
    let mut group = Group::direct(&[&["--root-token-file", &files.path("root")], crate::STEADY].concat());
    group.members.iter_mut().for_each(|member| member.send_token(ROOT));
    (group, files)
}

pub(crate) async fn secret(admin: &Http, token: Value) -> String {
    admin.post("/v1/tokens", token).await.ok()["secret"]
        .as_str()
        .unwrap()
        .into()
}

#[tokio::test]
async fn every_route_in_the_document_needs_a_token_and_one_with_no_grants_gets_nothing() {
    let (member, _files, root) = guarded_member().await;
    for name in ["name", "services/service/a", "clusters/cluster/instances/a"] {
        let value = if name.starts_with('c') {
            json!({"replicaset": "r", "address": "h:1", "role": "master"})
        } else {
            json!({"address": "h:1"})
        };
        root.put(name, value).await.ok();
    }
    let lease = root.lease(60_000).await;
    let nobody = secret(&root, json!({"name": "nobody"})).await;
    let document: Value = serde_json::from_str(&member.get("/openapi.json").await.text).unwrap();
    let mut open_to_any_token = Vec::new();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let method = method.to_uppercase();
            let target = path.replace("{id}", &lease).replace(['{', '}'], "");
            if [
                "/livez",
                "/healthz",
                "/readyz",
                "/metrics",
                "/openapi.json",
                "/docs",
                "/ui",
            ]
            .contains(&&**path)
            {
                assert_eq!(member.get(&path.replace("/docs", "/docs/")).await.status, 200);
                continue;
            }
            assert!(operation["security"].is_array(), "{method} {path}");
            for stranger in [
                Http::clone(&member),
                member.bearer("# wrong"),
                member.bearer(&format!("{nobody}0")),
                member.h2c(),
            ] {
                let reply = stranger.send(&method, &target, "{}").await;
                reply.problem(401, "unauthenticated");
                assert_eq!(reply.header("www-authenticate"), "Bearer");
            }
            let (target, body) = match &**path {
                "/v1/watch" | "/v1/snapshot" | "/v1/log" | "/v1/events" => (format!("{target}?prefix=name"), ""),
                "/v1/changes" => (format!("{target}?prefix=name&cursor=000000000000-0"), ""),
                "/v1/txn" => (target, r#"{"ops":[{"op":"check","name":"name","if_version":0}]}"#),
                "/v1/leases" if method == "DELETE" => (format!("{target}?owner=name"), ""),
                "/v1/leases" => (target, r#"{"ttl_ms":1000}"#),
                "/v1/tokens" => (target, r#"{"name":"a"}"#),
                _ => (target, "{}"),
            };
            let reply = member.bearer(&nobody).send(&method, &target, body).await;
            if reply.status == 200 {
                assert!(
                    !reply.text.contains("\"service\"") && !reply.text.contains("\"cluster\""),
                    "{reply:?}"
                );
                open_to_any_token.push(format!("{method} {path}"));
            } else {
                reply.problem(403, "forbidden");
            }
        }
    }
    assert_eq!(
        open_to_any_token,
        [
            "GET /v1/clusters",
            "POST /v1/leases",
            "GET /v1/members",
            "GET /v1/metrics",
            "GET /v1/names",
            "GET /v1/services",
            "GET /v1/status",
            "GET /v1/usage",
            "GET /v1/whoami"
        ]
    );
    assert_eq!(
        member.bearer(&nobody).get("/v1/snapshot").await.ok()["sections"],
        json!([])
    );
}

#[tokio::test]
async fn grants_cover_whole_segments_and_filter_snapshots_streams_polls_and_the_log() {
    let (member, _files, root) = guarded_member().await;
    let app = member.bearer(&secret(&root, json!({"name": "app", "read": ["config/app/"], "write": ["app"]})).await);
    let start = root.get("/v1/snapshot").await.cursor();
    let mut stream = app.stream("/v1/watch").await;
    let ops =
        ["app/x", "app2", "config/app", "config/other"].map(|name| json!({"op": "put", "name": name, "value": 1}));
    root.post("/v1/txn", json!({"ops": ops})).await.ok();

    stream.expect("snapshot").await;
    for visible in [
        stream.expect("commit").await.data()["changes"].clone(),
        app.get("/v1/snapshot").await.ok()["sections"].clone(),
        app.get(&format!("/v1/changes?cursor={start}")).await.ok()["commits"][0]["changes"].clone(),
        app.get("/v1/log").await.ok()["commits"][0]["changes"].clone(),
    ] {
        assert_eq!(column(&visible, "name"), json!(["app/x", "config/app"]));
    }
    for refused in [
        app.get("/v1/snapshot?prefix=config").await,
        app.get("/v1/snapshot?prefix=").await,
        app.read("app2").await,
        app.put("config/app", 2).await,
        app.put("app/x?clear_fence=true", 2).await,
        app.delete("config?recursive=true").await,
    ] {
        refused.problem(403, "forbidden");
    }
    let half_allowed = json!({"ops": [{"op": "delete", "name": "app/x"}, {"op": "delete", "name": "app2"}]});
    assert_eq!(
        app.post("/v1/txn", half_allowed).await.problem(403, "forbidden")["op"],
        1
    );
    app.put("app2", "{").await.problem(400, "invalid_json");

    // Keys are scoped to the token.
    for caller in [&root, &app] {
        assert_eq!(
            caller
                .header("idempotency-key", "k")
                .put("app/x", caller.get("/v1/status").await.text)
                .await
                .ok()["changed"],
            true
        );
    }
    assert_eq!(
        column(&app.get("/v1/history/app/x").await.ok()["history"], "author"),
        json!(["app", "root", "root"])
    );
}

#[tokio::test]
async fn a_view_needs_only_its_subject_also_in_the_client() {
    let (member, _files, root) = guarded_member().await;
    for name in ["services/api/a", "services/api/b", "services/db/a"] {
        root.put(name, json!({"address": "h:1"})).await.ok();
    }
    root.put("drains/api/b", "{}").await.ok();
    root.put("limits", 1).await.ok();
    let secret = secret(&root, json!({"name": "app", "read": ["services/api", "limits"]})).await;
    let client = Client::builder([member.url()]).token(&secret).build().unwrap();
    assert_eq!(client.services().await.unwrap().services, ["api"]);
    assert_eq!(client.service("api").await.unwrap().get().endpoints.len(), 1);
    assert!(!client.rollout("limits").await.unwrap().get().done);
    assert_eq!(client.list([""]).await.unwrap().sections.len(), 3);
    assert_eq!(client.service("db").await.err().unwrap().code(), Some(Code::Forbidden));
    for target in [
        "snapshot?prefix=drains/db",
        "history/drains/api/b",
        "log?prefix=drains/api",
        "sections/acks/limits",
    ] {
        member
            .bearer(&secret)
            .get(&format!("/v1/{target}"))
            .await
            .problem(403, "forbidden");
    }
}

#[tokio::test]
async fn revoking_ends_streams_and_polls_on_every_member_before_any_later_commit() {
    let files = Secrets::new(&[("root", ROOT)]);
    let group = Group::start(&["--root-token-file", &files.path("root")]).await;
    let root = group[0].bearer(ROOT);
    for round in 0..3 {
        // It works at once on another member.
        let app = group[round].bearer(&secret(&root, json!({"name": "app", "write": [""]})).await);
        let cursor = app.put("a", round).await.cursor();
        let mut watch = app.stream(&format!("/v1/watch?cursor={cursor}&heartbeat=60s")).await;
        let mut idle = app
            .header("accept", "text/event-stream")
            .stream(&format!("/v1/services/s?cursor={cursor}&heartbeat=60s"))
            .await;
        let target = format!("/v1/changes?cursor={cursor}&prefix=quiet&wait=5m");
        let revoke = async {
            group[round].shows("watchers 3").await;
            root.send("DELETE", "/v1/tokens/app", "").await.ok();
            root.put("a", "\"later\"").await.ok();
        };
        tokio::join!(app.get(&target), revoke).0.problem(401, "unauthenticated");
        for stream in [&mut watch, &mut idle] {
            assert_eq!(
                stream.next().await.unwrap().data(),
                json!({"reason": "unauthenticated"})
            );
            assert!(stream.next().await.is_none());
        }
        app.put("a", 9).await.problem(401, "unauthenticated");
    }
}

#[tokio::test]
async fn rotating_keeps_leases_and_the_old_secret_lasts_for_its_grace() {
    let (member, _files, root) = guarded_member().await;
    let old = member.bearer(&secret(&root, json!({"name": "app", "write": ["a"]})).await);
    let other = member.bearer(&secret(&root, json!({"name": "other", "write": ["a"]})).await);
    let lease = old.lease(60_000).await;
    old.put(&format!("a?lease={lease}"), 1).await.ok();
    let path = format!("/v1/leases/{lease}");
    for refused in [
        other.put(&format!("a/b?lease={lease}"), 1).await,
        other.get(&path).await,
        other.post(&format!("{path}/renew"), "").await,
        other.send("DELETE", &path, "").await,
    ] {
        refused.problem(403, "forbidden");
    }

    let rotate = async |grace_ms: u64| {
        member.bearer(
            root.post("/v1/tokens/app/rotate", json!({"grace_ms": grace_ms}))
                .await
                .ok()["secret"]
                .as_str()
                .unwrap(),
        )
    };
    let second = rotate(600_000).await;
    old.read("a").await.ok();
    let mut stream = second.stream("/v1/watch?heartbeat=60s").await;
    stream.expect("snapshot").await;
    let third = rotate(1000).await;
    old.read("a").await.problem(401, "unauthenticated");
    assert_eq!(stream.next().await.unwrap().data()["reason"], "unauthenticated");
    third.post(&format!("{path}/renew"), "").await.ok();
    assert_eq!(root.get(&path).await.ok()["sections"], json!(["a"]));
}

#[tokio::test]
async fn a_repeated_request_gets_the_same_secret_which_is_neither_stored_nor_logged() {
    let (mut member, _files, root) = guarded_member().await;
    let keyed = root.header("idempotency-key", "k");
    let request = json!({"name": "app", "read": ["a"]});
    let first = secret(&keyed, request.clone()).await;
    assert_eq!(secret(&keyed, request.clone()).await, first);
    root.post("/v1/tokens", request).await.problem(409, "conflict");
    for bad in [
        json!({"name": "root"}),
        json!({"name": "a/b"}),
        json!({"name": "a", "reed": []}),
    ] {
        root.post("/v1/tokens", bad).await.problem(400, "invalid_request");
    }
    root.post("/v1/tokens", json!({"name": "a", "read": ["a//b"]}))
        .await
        .problem(400, "invalid_name");
    member.bearer(&first).read("a").await.problem(404, "not_found");

    let digits = first.rsplit('.').next().unwrap();
    let log = member.stop().await.stderr;
    let files = std::fs::read_dir(member.data_dir().join("rocksdb")).unwrap();
    let stored: String = files
        .map(|file| String::from_utf8_lossy(&std::fs::read(file.unwrap().path()).unwrap()).into_owned())
        .collect();
    assert!(
        stored.contains("app")
            && [digits, ROOT]
                .iter()
                .all(|secret| !stored.contains(secret) && !log.contains(secret))
    );
    member.start();
    member.ready().await;
    let tokens = &root.get("/v1/tokens").await.ok()["tokens"];
    let created_at = tokens[0]["created_at"].as_str().unwrap();
    assert_eq!(
        *tokens,
        json!([{"name": "app", "admin": false, "read": ["a"], "write": [], "created_at": created_at}])
    );
}

#[tokio::test]
async fn the_root_token_rotates_under_a_running_member_and_client() {
    let (member, files, root) = guarded_member().await;
    let client = Client::builder([member.url()])
        .token_file(files.path("root"))
        .timeout(Duration::from_secs(30))
        .build()
        .unwrap();
    let mirror = client.mirror("a").await.unwrap();
    let mut stream = root.stream("/v1/watch?heartbeat=60s").await;
    stream.expect("snapshot").await;
    files.set(&[("root", "\n")]);
    member.shows("reload_failed 1").await;
    root.put("a", 1).await.ok();

    files.set(&[("root", &format!("{ROOT}\nnew\n"))]);
    member.shows("reload_failed 0").await;
    member.bearer("new").put("a", 2).await.ok();
    files.set(&[("root", "new")]);
    until("the old one is refused", async || {
        root.get("/v1/status").await.status == 401
    })
    .await;
    while stream.next().await.unwrap().kind != "bye" {}
    member.bearer("new").put("a", 3).await.ok();
    until("the mirror has the new secret", async || {
        mirror.get("a").is_some_and(|section| section.version == 3)
    })
    .await;
}

#[tokio::test]
async fn the_command_line_manages_tokens_and_sends_one() {
    let (member, files, _) = guarded_member().await;
    let as_root = async |words: &str| {
        member
            .cli(
                &[
                    &["--token-file", &files.path("root")][..],
                    &words.split(' ').collect::<Vec<_>>(),
                ]
                .concat(),
            )
            .await
            .stdout
    };
    let put = async |secret: &str| {
        soon(
            "put",
            Process::run(
                waypost()
                    .env("WAYPOST_TOKEN", secret)
                    .args(["put", "a", "1", "--endpoints", &member.url()]),
            ),
        )
        .await
    };
    let first = as_root("token create app --write a --read b").await;
    assert_eq!(put(&first).await.code, Some(0));
    assert_eq!(
        as_root("token list").await,
        "TOKEN  ADMIN  READ  WRITE  LIMITS  EXPIRES\napp    no     \"b\"   \"a\"\n"
    );
    let second = as_root("token rotate app").await;
    assert_eq!((put(&first).await.code, put(&second).await.code), (Some(1), Some(0)));
    assert_eq!(as_root("token revoke app").await, "app is revoked\n");
    crate::serving::fails_with_one_line(&put(&second).await, 1, "revoked");
    crate::serving::fails_with_one_line(&put("").await, 1, "needs a token");
}

#[tokio::test]
async fn the_acks_of_a_granted_section_do_not_include_an_ack_of_its_parent() {
    let (member, _files, root) = guarded_member().await;
    let app = member.bearer(&secret(&root, json!({"name": "app", "read": ["a/b"]})).await);
    let start = root.put("a", 1).await.cursor();
    let mut stream = app.stream(&format!("/v1/watch?prefix=acks/a/b&cursor={start}")).await;
    for name in ["acks/a/b", "acks/a/b/web"] {
        root.put(name, json!({"version": 1, "error": name})).await.ok();
    }
    let visible = json!(["acks/a/b/web"]);
    assert_eq!(
        column(&stream.expect("commit").await.data()["changes"], "name"),
        visible
    );
    assert_eq!(
        column(&app.get("/v1/snapshot?prefix=acks/a/b").await.ok()["sections"], "name"),
        visible
    );
    let polled = app
        .get(&format!("/v1/changes?prefix=acks/a/b&cursor={start}"))
        .await
        .ok();
    assert_eq!(column(&polled["commits"][0]["changes"], "name"), visible);
    assert_eq!(
        root.get("/v1/snapshot?prefix=acks/a/b").await.ok()["sections"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}
