//! Checking a tree with no server, or with a token that can only read.

use serde_json::json;
use waypost_tests::{Folder, Member, Process, Secrets, waypost};

#[tokio::test]
async fn validate_needs_no_server_and_gives_every_fault_its_file_and_line() {
    let dir = Folder::with(&[
        (
            "base/schemas/app.yaml",
            "required: [port]\nadditionalProperties: false\nproperties:\n  port: {type: integer}\n  hosts: {items: {type: string}}\n",
        ),
        ("base/app/good.yaml", "port: 1"),
        ("base/app/merged.yaml", "# why\nport: 1\nhosts:\n  - a\n  - 2\n"),
        ("prod/app/merged.toml", "\n\nport = 'hunter2'\nprot = 1\n"),
        (
            "base/app/plain.json",
            "\u{feff}\r\n{\r\n \"hosts\": [\"a\",\r\n 5]\r\n}",
        ),
        ("base/app/broken.yaml", "a: 1\nb: [\n"),
        ("prod/app/broken.yaml", "hosts: []"),
        ("prod/services/web/1.yaml", "address: h:1\nwieght: 2\n"),
        ("prod/schemas/other.json", "{\n\"type\": 5}"),
    ]);
    let validate = async |dirs: &[&str]| {
        let mut command = waypost();
        command.current_dir(dir.root()).env("WAYPOST_ENDPOINTS", "no server");
        Process::run(command.arg("validate").args(dirs)).await
    };
    let printed = validate(&["base", "prod"]).await.failed(&[
        "base/app/broken.yaml: ",
        "base/app/merged.yaml:5: /hosts/1: ",
        "prod/app/merged.toml:3: /port: ",
        "prod/app/merged.toml:4: /prot: ",
        "base/app/plain.json:2: \"port\" is a required",
        "base/app/plain.json:4: /hosts/1: ",
        "prod/services/web/1.yaml:2: /wieght: unknown field",
        "prod/schemas/other.json:2: /type: ",
        "8 faults",
    ]);
    assert!(!printed.contains("hunter2"));
    assert_eq!(validate(&["base/schemas"]).await.ok(), "no faults in 1 section\n");
}

#[tokio::test]
async fn a_token_that_only_reads_can_try_a_write_and_learns_nothing_outside_its_grants() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let root = member.bearer("the-root");
    let token = json!({"name": "review", "read": ["app/own", "schemas/app/own", "clusters/c/leaders"], "limits": {"quota_bytes": 1}});
    let secret = root.post("/v1/tokens", token).await.ok()["secret"]
        .as_str()
        .unwrap()
        .to_owned();
    root.put("schemas/app", json!({"properties": {"tier": {"enum": ["classified"]}}}))
        .await
        .ok();
    root.put("schemas/app/own", json!({"properties": {"port": {"maximum": 9}}}))
        .await
        .ok();
    let dir = Folder::with(&[("token", &secret), ("tree/app/own/a.yaml", "port: 1")]);
    let run = async |arguments: &[&str]| {
        member
            .cli(&[arguments, &[&dir.path("tree"), "--token-file", &dir.path("token")]].concat())
            .await
    };
    let reviews = [
        &["apply", "--dry-run"][..],
        &["apply", "--dry-run", "--stages", "1"],
        &["diff"],
    ];
    for review in reviews {
        assert!(run(review).await.ok().contains("create app/own/a"));
    }
    run(&["apply"]).await.failed(&["may not write"]);
    dir.write("tree/app/own/a.yaml", "port: 10\ntier: x");
    for review in reviews {
        let printed = run(review).await.failed(&[
            "a.yaml:1: /port: ",
            "maximum of 9",
            "a.yaml:2: /tier: it fails a schema",
        ]);
        assert!(!printed.contains("classified"), "{printed}");
    }

    let reader = member.bearer(&secret);
    reader.put("app/other?dry_run=true", 1).await.problem(403, "forbidden");
    reader
        .delete("app?recursive=true&dry_run=true")
        .await
        .problem(403, "forbidden");
    let claim = json!({"instance": "i"});
    reader
        .put("clusters/c/leaders/r?term=1&dry_run=true", claim)
        .await
        .problem(403, "forbidden");
    root.read("app/own/a").await.problem(404, "not_found");
}

#[tokio::test]
async fn a_wait_with_no_subscribers_fails_unless_none_are_expected() {
    let member = Member::alone(&[]).await;
    let tree = Folder::with(&[("a.json", "1")]);
    for command in [&["apply", tree.root(), "--wait"][..], &["drain", "web", "1", "--wait"]] {
        member.cli(command).await.failed(&["no subscribers", "--expect 0"]);
        let allowed = member.cli(&[command, &["--expect", "0"]].concat()).await;
        assert!(allowed.stderr.contains("no subscribers") && !allowed.ok().contains("applied"));
    }
    member.read("a").await.ok();
    member.read("drains/web/1").await.ok();
}

#[tokio::test]
async fn no_dry_run_or_log_shows_a_secret_unless_it_is_asked_to() {
    let member = Member::alone(&[]).await;
    member.put("secrets/db", json!({"dsn": "hunter1"})).await.ok();
    let tree = Folder::with(&[("secrets/db.yaml", "dsn: hunter2")]);
    for command in [
        &["put", "secrets/db", r#""hunter2""#, "--dry-run"][..],
        &["patch", "secrets/db", r#"{"n":1}"#, "--dry-run"],
        &["apply", tree.root(), "--dry-run"],
        &["diff", tree.root()],
    ] {
        for (flags, is_shown) in [(&[][..], false), (&["--json"], false), (&["--show-secrets"], true)] {
            let printed = member.cli(&[command, flags].concat()).await.ok();
            assert_eq!(printed.contains("hunter"), is_shown, "{printed}");
        }
    }
    assert!(!member.cli(&["log", "--json"]).await.ok().contains("hunter"));
    assert!(!member.process().stderr().contains("hunter"));
}
