//! `apply` and `export`.

mod export;
mod overlays;
mod prune;
mod review;
mod text;

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};
use waypost_tests::{Folder, Member, Process, Secrets, until};

use crate::column;

async fn names(member: &Member) -> Value {
    column(&member.get("/v1/snapshot?values=false").await.ok()["sections"], "name")
}

#[tokio::test]
async fn a_tree_is_one_commit_with_a_diff_and_applying_it_twice_changes_nothing() {
    let member = Member::alone(&[]).await;
    member.put("app/a", r#"{"z":1,"same":true}"#).await.ok();
    member.put("app/gone", 1).await.ok();
    let tree = Folder::with(&[
        ("app/a.yaml", "z: 1.10\nsame: true\n"),
        ("app/b.toml", "n = 2"),
        ("motd.txt", "hi\n"),
    ]);
    let diff = "change app/a (version 1)\n@@ -1,4 +1,4 @@\n {\n-  \"z\": 1,\n+  \"z\": 1.10,\n   \"same\": true\n }\n\
        create app/b\n@@ -0,0 +1,3 @@\n+{\n+  \"n\": 2\n+}\n\
        delete app/gone (version 2)\n@@ -1 +0,0 @@\n-1\n\
        create motd\n@@ -0,0 +1 @@\n+hi\n";
    let apply = async |flags: &[&str]| {
        member
            .cli(&[&["apply", tree.root(), "--prune", "app"], flags].concat())
            .await
            .ok()
    };
    let before = member.status().await.cursor;
    let tally = "2 created, 1 changed, 1 deleted";
    assert_eq!(
        apply(&["--dry-run"]).await,
        format!("{diff}dry run: {tally}, at cursor {before}\n")
    );
    let compared = member
        .cli(&["diff", tree.root(), "--prune", "app", "--exit-code"])
        .await;
    assert_eq!((compared.code, &*compared.stdout), (Some(1), diff));
    assert_eq!(apply(&["--note", "v2"]).await, format!("{diff}commit 3: {tally}\n"));
    assert_eq!(
        apply(&[]).await,
        format!("nothing to change, at cursor {}\n", before.at(3))
    );
    let log = member.get("/v1/log").await.ok();
    assert_eq!(
        (&log["commits"][0]["note"], log["cursor"].as_str()),
        (&json!("v2"), Some(&*before.at(3).to_string()))
    );
}

#[tokio::test]
async fn if_cursor_fails_only_for_a_name_that_would_be_written_or_pruned() {
    let member = Member::alone(&[]).await;
    let tree = Folder::with(&[("app/same.json", "1"), ("app/new.json", "1"), ("app/edited.json", "1")]);
    let apply = async |flags: &[&str]| {
        member
            .cli(&[&["apply", tree.root(), "--prune", "app"], flags].concat())
            .await
    };
    let reviewed = async || {
        let plan: Value = serde_json::from_str(&apply(&["--dry-run", "--json"]).await.ok()).unwrap();
        plan["cursor"].as_str().unwrap().to_owned()
    };
    for (name, is_deleted) in [("app/edited", false), ("app/stray", false), ("app/new", true)] {
        let cursor = reviewed().await;
        member.put(name, 2).await.ok();
        if is_deleted {
            member.delete(name).await.ok();
        }
        apply(&["--if-cursor", &cursor])
            .await
            .failed(&[name, "has changed since", "nothing was written"]);
    }
    apply(&["--if-cursor", "000000000000-99"])
        .await
        .failed(&["another group"]);
    let cursor = reviewed().await;
    member.put("elsewhere", 1).await.ok();
    member.put("app/same", 1).await.ok();
    apply(&["--if-cursor", &cursor]).await.ok();
    assert_eq!(
        names(&member).await,
        json!(["app/edited", "app/new", "app/same", "elsewhere"])
    );
}

#[tokio::test]
async fn export_and_prune_leave_what_programs_own_and_an_export_applies_with_no_change() {
    let member = Member::alone(&[]).await;
    let lease = member.lease(60_000).await;
    for (name, value) in [
        (&*format!("services/web/1?lease={lease}"), r#"{"address":"a:1"}"#),
        ("drains/web/1", "{}"),
        ("fenced?term=1", "1"),
        ("clusters/c/buckets/r", r#"{"ranges":[]}"#),
        ("app", r#"{"z":1.10,"a":[9007199254740993,1e400,"\u00e9"]}"#),
        ("app/v1.2%20b", "null"),
    ] {
        member.put(name, value).await.ok();
    }
    let tree = Folder::with(&[("typed.yaml", "[NO, on, '0123', 1.10, 12:30]")]);
    member.cli(&["apply", tree.root()]).await.ok();
    assert_eq!(
        member.read("typed?raw=true").await.text,
        r#"["NO","on","0123",1.10,"12:30"]"#
    );
    member
        .cli(&["export", tree.root()])
        .await
        .failed(&["typed.yaml", "nothing was written"]);
    assert_eq!(fs::read_dir(tree.root()).unwrap().count(), 1);

    let out = Folder::with(&[]);
    let before = names(&member).await;
    member
        .cli(&["apply", out.root(), "--prune-all"])
        .await
        .failed(&["has no files"]);
    assert!(
        member
            .cli(&["export", out.root()])
            .await
            .ok()
            .starts_with("exported 3 sections")
    );
    assert_eq!(out.read("app/v1.2 b.json"), "null\n");
    assert!(
        member
            .cli(&["apply", out.root(), "--prune-all"])
            .await
            .ok()
            .starts_with("nothing to change")
    );
    assert_eq!(names(&member).await, before);

    member.put("app/.env", 1).await.ok();
    member
        .cli(&["export", out.root(), "--prefix", "app"])
        .await
        .failed(&["app/.env", "hidden"]);
    assert!(
        member
            .cli(&["apply", out.root(), "--prune-all"])
            .await
            .ok()
            .starts_with("nothing to change")
    );
    out.write("services/web/1.json", r#"{"address":"b:1"}"#);
    member
        .cli(&["apply", out.root()])
        .await
        .failed(&["1.json", "under a lease"]);
}

#[tokio::test]
async fn files_as_people_save_them_give_what_clean_ones_do() {
    let member = Member::alone(&[]).await;
    let clean = Folder::with(&[
        ("a b/v1.2.json", r#"{"base":{"k":"é"},"own":{"k":"é","n":1}}"#),
        ("marked.json", "[1]"),
        ("wide.json", r#"{"k":"é"}"#),
        ("lines.json", r#""a\nb\n""#),
    ]);
    member.cli(&["apply", clean.root()]).await.ok();

    // As the kubelet lays out a ConfigMap.
    let saved = Folder::with(&[
        (
            "..2026_01/a b/v1.2.YML",
            "---\r\n# why\r\nbase: &b {k: é}\r\nown:\r\n  <<: *b\r\n  n: 1 # one\r\n",
        ),
        ("..2026_01/marked.json", "\u{feff}[\r\n1]\r\n"),
        ("..2026_01/lines.txt", "\u{feff}a\r\nb\r\n"),
        (".git/config.json", "not JSON"),
        ("README.md", "words"),
    ]);
    saved.write(
        "..2026_01/wide.toml",
        "\u{feff}k = 'é'\r\n"
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    symlink("..2026_01", saved.path("..data"))
        .and(symlink("nobody@host", saved.path(".#lock.json")))
        .unwrap();
    for name in ["a b", "marked.json", "lines.txt", "wide.toml"] {
        symlink(format!("..data/{name}"), saved.path(name)).unwrap();
    }
    let applied = member.cli(&["apply", saved.root(), "--prune-all"]).await;
    assert!(
        applied.stderr.lines().count() == 1 && applied.stderr.contains("skipped"),
        "{applied:?}"
    );
    assert!(applied.ok().starts_with("nothing to change"));
}

#[tokio::test]
async fn every_ambiguous_file_is_named_and_nothing_is_written() {
    let member = Member::alone(&[]).await;
    let tree = Folder::with(&[
        ("good.json", "1"),
        ("twice.json", "{\n\"a\":1,\n\"a\":2}"),
        ("two.yaml", "a: 1\n---\nb: 2"),
        ("empty.yaml", ""),
        ("blank.txt", ""),
        ("twin.json", "1"),
        ("twin.yaml", "1"),
        ("_reserved.json", "1"),
    ]);
    symlink(".", tree.path("loop"))
        .and(symlink("absent", tree.path("dangling.json")))
        .unwrap();
    let said = member
        .cli(&["apply", tree.root()])
        .await
        .failed(&["8 faults; nothing was written"]);
    for (file, cause) in [
        ("twice.json", "line 3"),
        ("two.yaml", "second document"),
        ("empty.yaml", "empty"),
        ("blank.txt", "empty"),
        ("twin.yaml", "twin.json"),
        ("_reserved.json", "reserved"),
        ("loop", "links to a folder"),
        ("dangling.json", "link to nothing"),
    ] {
        assert!(
            said.lines()
                .any(|line| line.contains(&format!("/{file}: ")) && line.contains(cause)),
            "{file}: {said}"
        );
    }
    let refused = Folder::with(&[("a.json", "1"), ("schemas/b.yaml", "type: string"), ("b.json", "1")]);
    member
        .cli(&["apply", refused.root()])
        .await
        .failed(&["/b.json:1: ", "schemas/b", "nothing was written"]);
    assert_eq!(names(&member).await, json!([]));
}

#[tokio::test]
async fn a_token_for_one_prefix_applies_thousands_of_files_under_it() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let made = member
        .bearer("the-root")
        .post("/v1/tokens", json!({"name": "ci", "write": ["app"]}))
        .await
        .ok();
    let tree = Folder::with(&[(".token", made["secret"].as_str().unwrap())]);
    (0..2000).for_each(|n| drop(tree.write(&format!("app/{}/{n}.json", "é".repeat(100)), "1")));
    let apply = [
        "apply",
        tree.root(),
        "--prune",
        "app",
        "--wait",
        "--expect=0",
        "--token-file",
        &tree.path(".token"),
    ];
    assert!(member.cli(&apply).await.ok().ends_with("commit 1: 2000 created\n"));
    assert!(member.cli(&apply).await.ok().starts_with("nothing to change"));
}

#[tokio::test]
async fn wait_fails_if_a_subscriber_refuses_vanishes_or_is_late() {
    let member = Member::alone(&[]).await;
    let tree = Folder::with(&[]);
    let ack = async |who: &str, ack: Value| member.put(&format!("acks/app/{who}"), ack).await.ok();
    let apply = async |value: u32, timeout: &str| -> (Process, Value) {
        tree.write("app.json", value.to_string());
        let process = member.start_cli(&["apply", tree.root(), "--wait", "--timeout", timeout]);
        until("it is written", async || {
            member.read("app?raw=true").await.text == value.to_string()
        })
        .await;
        (process, member.read("app").await.ok()["version"].clone())
    };
    ack("a", json!({"version": 0})).await;
    ack("b", json!({"version": 0})).await;

    let (waiting, version) = apply(1, "1m").await;
    ack("a", json!({"version": version})).await;
    ack("b", json!({"version": version})).await;
    assert!(waiting.finish().await.ok().ends_with("applied by 2 subscribers\n"));

    let (waiting, version) = apply(2, "1m").await;
    ack("a", json!({"version": version, "error": "too small"})).await;
    waiting.finish().await.failed(&["a refused \"app\": too small"]);
    apply(2, "1m").await.0.finish().await.failed(&["a refused"]);

    apply(3, "200ms")
        .await
        .0
        .finish()
        .await
        .failed(&["a has not applied", "b has not applied"]);

    let (waiting, _) = apply(4, "1m").await;
    member.put("app", 0).await.ok();
    waiting.finish().await.failed(&["changed again"]);

    let (waiting, version) = apply(5, "1m").await;
    member.delete("acks/app/b").await.ok();
    ack("a", json!({"version": version})).await;
    waiting.finish().await.failed(&["b vanished"]);
}

#[tokio::test]
async fn expect_writes_nothing_unless_there_are_that_many_subscribers() {
    let member = Member::alone(&[]).await;
    let tree = Folder::with(&[("app.json", "1")]);
    let apply = ["apply", tree.root(), "--wait", "--expect", "2"];
    member.put("acks/app/a", r#"{"version":0}"#).await.ok();
    member
        .cli(&apply)
        .await
        .failed(&["have 1 subscriber", "nothing was written"]);
    member.read("app").await.problem(404, "not_found");

    member.put("acks/app/b", r#"{"version":0}"#).await.ok();
    let waiting = member.start_cli(&apply);
    member.answers("/v1/sections/app", 200).await;
    for who in ["a", "b"] {
        member.put(&format!("acks/app/{who}"), r#"{"version":3}"#).await.ok();
    }
    assert!(waiting.finish().await.ok().ends_with("applied by 2 subscribers\n"));
}

#[tokio::test]
async fn diffs_mask_secrets_unless_asked_to_show_them() {
    let member = Member::alone(&[]).await;
    member
        .put(
            "app/db",
            r#"{"password":"hunter1","pool":1,"url":"pg://app:hunter3@db"}"#,
        )
        .await
        .ok();
    member.put("app/token", r#""hunter4""#).await.ok();
    let tree = Folder::with(&[("app/db.yaml", "password: hunter2\npool: 2\nurl: pg://app:hunter3@db\n")]);
    let root = tree.root();
    assert!(!member.cli(&["diff", root, "--json"]).await.ok().contains("hunter"));
    let applied = member.cli(&["apply", root, "--prune", "app"]).await.ok();
    let lines =
        "-  \"password\": ***\n-  \"pool\": 1,\n+  \"password\": ***\n+  \"pool\": 2,\n   \"url\": \"pg://***@db\"\n";
    assert!(applied.contains(lines) && !applied.contains("hunter"), "{applied}");
    assert!(
        member
            .cli(&["diff", "app/db", "--show-secrets"])
            .await
            .ok()
            .contains("+  \"password\": \"hunter2\"")
    );
    for words in [
        &["diff", "app/db"][..],
        &["diff", "app/db", "--json"],
        &["revert", "3"],
        &["rollback", "app/db", "--to", "3"],
    ] {
        let printed = member.cli(words).await.ok();
        assert!(printed.contains("app/db") && !printed.contains("hunter"), "{printed}");
    }
}
