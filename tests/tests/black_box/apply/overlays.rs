//! `apply` and `diff` with several trees.

use serde_json::{Value, json};
use waypost_tests::{Folder, Member};

#[tokio::test]
async fn a_later_tree_is_merged_over_an_earlier_one_and_the_diff_names_the_files() {
    let member = Member::alone(&[]).await;
    member.put("app/gone", 1).await.ok();
    let dir = Folder::with(&[
        (
            "base/app/a.yaml",
            "z: 1.10\ndb: {host: a, port: 1}\nlist: [1, 2]\ndebug: true\n",
        ),
        ("base/app/only.json", "1"),
        ("base/app/motd.txt", "base\n"),
        ("prod/app/a.toml", "list = [3]\nnew = 2.50\n[db]\nhost = \"b\"\n"),
        ("prod/app/motd.txt", "prod\n"),
        ("eu/app/a.json", r#"{"debug": null}"#),
    ]);
    let [base, prod, eu] = ["base", "prod", "eu"].map(|name| dir.path(name));
    let run = async |command, flags: &[&str]| member.cli(&[&[command, &*base, &prod, &eu], flags].concat()).await.ok();
    let origins = async || {
        let report: Value = serde_json::from_str(&run("diff", &["--json"]).await).unwrap();
        report["changes"][0]["origins"].clone()
    };
    let [yaml, toml, json] = ["base/app/a.yaml", "prod/app/a.toml", "eu/app/a.json"].map(|name| dir.path(name));
    assert_eq!(
        origins().await,
        json!({"/z": yaml, "/db/host": toml, "/db/port": yaml, "/list": toml, "/new": toml})
    );
    let printed = run("apply", &["--prune", "app"]).await;
    assert!(printed.contains(&format!("\n/db/host from {toml}\n")), "{printed}");
    assert!(printed.ends_with("3 created, 1 deleted\n"), "{printed}");
    let stored = async |name| member.get(&format!("/v1/sections/app/{name}?raw=true")).await.text;
    assert_eq!(
        [stored("a").await.trim(), stored("motd").await.trim()],
        [
            r#"{"z":1.10,"db":{"host":"b","port":1},"list":[3],"new":2.50}"#,
            r#""prod\n""#
        ]
    );
    assert!(run("apply", &["--prune", "app"]).await.starts_with("nothing to change"));

    member.cli(&["apply", &base, &prod]).await.ok();
    assert_eq!(origins().await, json!({"/debug": json}));
}

#[tokio::test]
async fn a_fault_names_the_file_that_its_value_came_from() {
    let member = Member::alone(&[]).await;
    let dir = Folder::with(&[
        ("base/schemas/app.yaml", "additionalProperties: {type: integer}"),
        ("base/app/a.yaml", "one: x\na/b: 1\n"),
        ("prod/app/a.yaml", "a/b: y\n"),
        ("bad/app/a.yaml", "["),
        ("worse/app/a.json", "{"),
        ("empty/.gitkeep", ""),
        ("null/app/a.yaml", "null"),
    ]);
    let apply = async |one, other| member.cli(&["apply", &dir.path(one), &dir.path(other)]).await;
    let faults = ["base/app/a.yaml:1: /one: ", "prod/app/a.yaml:1: /a~1b: "];
    let error = apply("base", "prod").await.failed(&faults);
    assert!(!error.contains(" + "), "{error}");
    apply("bad", "worse")
        .await
        .failed(&["bad/app/a.yaml", "worse/app/a.json"]);
    apply("base", "null").await.failed(&["null/app/a.yaml", "wipe"]);
    apply("base", "empty").await.failed(&["empty has no files"]);
    assert_eq!(member.status().await.cursor.commit(), 0);
}
