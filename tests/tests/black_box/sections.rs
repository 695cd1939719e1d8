//! Reading and writing sections.

use futures_util::future::join_all;
use serde_json::json;
use waypost_tests::{Group, Member};

use crate::column;

#[tokio::test]
async fn commits_are_numbered_without_holes_and_a_write_that_changes_nothing_makes_none() {
    let member = Member::alone(&[]).await;
    let start = member.get("/v1/snapshot").await.cursor();
    let at = |commit: u64| format!("{}-{commit}", start.strip_suffix("-0").unwrap());

    assert_eq!(
        member.put("a", "{ \"x\": 1 }").await.ok(),
        json!({"cursor": at(1), "version": 1, "changed": true})
    );
    member.put("b", 1).await.ok();
    for unchanged in [member.put("a", r#"{"x":1}"#).await, member.merge("a", "{}").await] {
        assert_eq!(unchanged.ok(), json!({"cursor": at(2), "version": 1, "changed": false}));
    }
    for unchanged in [
        member.delete("absent").await,
        member.post("/v1/txn", r#"{"ops":[]}"#).await,
    ] {
        assert_eq!(unchanged.ok(), json!({"cursor": at(2), "changed": false}));
    }
    assert_eq!(
        member.read("a").await.ok(),
        json!({"name": "a", "version": 1, "value": {"x": 1}})
    );
    assert_eq!(member.delete("a").await.ok(), json!({"cursor": at(3), "changed": true}));
    member.read("a").await.problem(404, "not_found");
    member.merge("a", "{}").await.problem(404, "not_found");
}

#[tokio::test]
async fn conditions_hold_a_write_to_a_version_or_a_tag() {
    let member = Member::alone(&[]).await;
    assert_eq!(
        member.put("a?if_version=3", 1).await.problem(412, "version_mismatch")["version"],
        0
    );
    member
        .header("if-match", "*")
        .put("a", 1)
        .await
        .problem(412, "version_mismatch");
    member.put("a?if_version=0", 1).await.ok();
    member
        .header("if-none-match", "*")
        .put("a", 2)
        .await
        .problem(412, "version_mismatch");
    let problem = member.delete("a?if_version=0").await.problem(412, "version_mismatch");
    assert_eq!(
        (&problem["name"], &problem["version"], problem.get("op")),
        (&json!("a"), &json!(1), None)
    );

    let tag = member.read("a").await.header("etag").to_owned();
    member.put("other", 1).await.ok();
    assert_eq!(
        member
            .header("if-none-match", &format!("\"x\", W/{tag}"))
            .read("a")
            .await
            .status,
        304
    );
    member.header("if-match", &tag).put("a", 2).await.ok();
    member
        .header("if-match", &tag)
        .put("a", 3)
        .await
        .problem(412, "version_mismatch");
    member
        .header("if-match", &tag)
        .read("a")
        .await
        .problem(412, "version_mismatch");
    assert_eq!(member.header("if-none-match", &tag).read("a?raw=true").await.text, "2");
}

#[tokio::test]
async fn text_goes_in_and_comes_out_as_it_is() {
    let member = Member::alone(&[]).await;
    let text = "<b>\"é\"\r\n\\ \0\n";
    member.put("t?text=true", text).await.ok();
    let reply = member.read("t?text=true").await;
    assert_eq!(
        (&*reply.text, reply.header("content-type")),
        (text, "text/plain; charset=utf-8")
    );
    assert_eq!(member.read("t").await.ok()["value"], text);
    member.put("n", 1).await.ok();
    member.read("n?text=true").await.problem(409, "conflict");
}

#[tokio::test]
async fn a_txn_is_one_commit_or_nothing() {
    let member = Member::alone(&[]).await;
    for name in ["m", "p", "d", "c"] {
        member.put(name, r#"{"k":1}"#).await.ok();
    }
    let txn = |checked: u64, dry_run: bool| {
        json!({"note": "all at once", "dry_run": dry_run, "ops": [
            {"op": "put", "name": "new", "value": null, "if_version": 0},
            {"op": "check", "name": "new", "if_version": 0},
            {"op": "patch", "name": "m", "merge": {"j": 2}},
            {"op": "patch", "name": "p", "patch": [{"op": "remove", "path": "/k"}]},
            {"op": "delete", "name": "d"},
            {"op": "check", "name": "c", "if_version": checked},
        ]})
    };
    let before = member.get("/v1/snapshot").await;
    for dry_run in [false, true] {
        assert_eq!(
            member
                .post("/v1/txn", txn(9, dry_run))
                .await
                .problem(412, "version_mismatch")["op"],
            5
        );
    }
    let tried = member.post("/v1/txn", txn(4, true)).await.ok();
    assert_eq!(member.get("/v1/snapshot").await.text, before.text);

    member.post("/v1/txn", txn(4, false)).await.ok();
    let commits = &member
        .get(&format!("/v1/changes?cursor={}", before.cursor()))
        .await
        .ok()["commits"];
    let changes = json!([
        {"op": "put", "name": "new", "version": 5, "previous": 0, "value": null},
        {"op": "put", "name": "m", "version": 5, "previous": 1, "value": {"k": 1, "j": 2}},
        {"op": "put", "name": "p", "version": 5, "previous": 2, "value": {}},
        {"op": "delete", "name": "d", "version": 5, "previous": 3},
    ]);
    assert_eq!(
        (column(commits, "changes"), &tried["changes"]),
        (json!([changes]), &changes)
    );
    assert_eq!(
        (&commits[0]["note"], &commits[0]["author"]),
        (&json!("all at once"), &json!("anonymous"))
    );
}

#[tokio::test]
async fn a_recursive_delete_takes_whole_segments_in_one_commit() {
    let member = Member::alone(&[]).await;
    for name in ["app", "app-x", "app/a", "app/b/c", "app2"] {
        member.put(name, 1).await.ok();
    }
    assert!(member.delete("app/?recursive=true").await.cursor().ends_with("-6"));
    assert_eq!(
        column(&member.get("/v1/snapshot").await.ok()["sections"], "name"),
        json!(["app-x", "app2"])
    );
}

#[tokio::test]
async fn history_and_the_log_say_what_happened_newest_first() {
    let member = Member::alone(&[]).await;
    member.put("a?note=the+first%0Aone", "1.10").await.ok();
    member.put("a/b", 1).await.ok();
    member.delete("a").await.ok();
    member.put("a", 3).await.ok();
    member.put("z", 1).await.ok();

    let history = &member.get("/v1/history/a").await.ok()["history"];
    assert_eq!(
        (column(history, "version"), column(history, "op")),
        (json!([4, 3, 1]), json!(["put", "delete", "put"]))
    );
    assert_eq!(history[2]["note"], "the first\none");
    assert_eq!(member.read("a?version=1&raw=true").await.text, "1.10");
    assert_eq!(member.read("a?version=4&raw=true").await.text, "3");
    for version in [2, 3, 99] {
        member
            .read(&format!("a?version={version}"))
            .await
            .problem(404, "not_found");
    }
    assert_eq!(member.get("/v1/history/never").await.ok()["history"], json!([]));

    let log = &member.get("/v1/log?prefix=a&limit=2&since=1h").await.ok()["commits"];
    let newest_two = json!([[{"op": "put", "name": "a", "version": 4, "previous": 0}], [{"op": "delete", "name": "a", "version": 3, "previous": 1}]]);
    assert_eq!(column(log, "changes"), newest_two);
    assert_eq!(member.get("/v1/log?since=0").await.ok()["commits"], json!([]));
}

#[tokio::test]
async fn a_repeated_key_gets_the_first_outcome_from_any_member_and_across_elections() {
    let mut group = Group::start(crate::STEADY).await;
    let [leader, second, third] = group.roles().await;
    let append = r#"[{"op":"add","path":"/-","value":1}]"#;
    group[second]
        .header("idempotency-key", "early")
        .patch("list", append)
        .await
        .problem(404, "not_found");
    group[second].put("list", "[]").await.ok();
    let first = group[leader]
        .header("idempotency-key", "k")
        .patch("list", append)
        .await
        .ok();

    group[leader].kill();
    assert_eq!(
        group[third]
            .header("idempotency-key", "k")
            .patch("list", append)
            .await
            .ok(),
        first
    );
    group[third]
        .header("idempotency-key", "early")
        .patch("list", append)
        .await
        .problem(404, "not_found");
    group[second]
        .header("idempotency-key", "k")
        .patch("list?note=x", append)
        .await
        .problem(422, "idempotency_mismatch");
    group[second]
        .header("idempotency-key", "k")
        .put("list?dry_run=true", 1)
        .await
        .ok();
    assert_eq!(group[second].read("list?raw=true").await.text, "[1]");
}

#[tokio::test]
async fn concurrent_patches_to_one_section_all_apply() {
    let group = Group::start(&[]).await;
    let clients = [0, 1, 2].map(|index| group[index].client());
    clients[0].put("shared", &json!({})).await.unwrap();
    let patches = (0..150).map(|n| clients[n % 3].merge("shared", &json!({n.to_string(): n})).into_future());
    assert!(
        join_all(patches)
            .await
            .into_iter()
            .all(|written| written.unwrap().changed)
    );
    assert_eq!(
        group[1].read("shared?raw=true").await.ok().as_object().unwrap().len(),
        150
    );
}

#[tokio::test]
async fn over_the_quota_only_growth_is_refused() {
    let member = Member::alone(&["--quota", "2KiB"]).await;
    let text = |letter: &str| json!(letter.repeat(1500));
    member.put("a", text("a")).await.ok();
    member.put("b", text("b")).await.problem(507, "quota_exceeded");
    member.put("a", text("c")).await.ok();
    member.delete("a").await.ok();
    member.put("b", text("b")).await.ok();
    let status = member.status().await;
    assert_eq!((status.used_bytes, status.quota_bytes), (1 + 1502 + 256, 2048));
}
