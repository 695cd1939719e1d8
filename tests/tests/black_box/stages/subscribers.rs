//! Each kind of subscriber in a staged rollout, with narrow tokens and through a relay.

use std::process::Command;

use serde_json::json;
use waypost_client::Client;
use waypost_tests::{Folder, Member, Process, Secrets, in_project, until};

use crate::examples::last_line;

#[tokio::test]
async fn rust_and_python_take_part_through_a_relay_and_an_older_subscriber_comes_last() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let root = member.bearer("the-root");
    let create = async |token| {
        root.post("/v1/tokens", token).await.ok()["secret"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let app = create(json!({"name": "app", "read": ["app"], "write": ["acks/app"]})).await;
    let ci = create(json!({"name": "ci", "write": ["app"]})).await;
    root.put("app/n", 1).await.ok();
    root.put("@candidates/other", "{}").await.ok();
    let dir = Folder::with(&[("app", &app), ("ci", &ci)]);
    let relay = Member::relay(&member.url(), &["--prefix", "app", "--token-file", &dir.path("app")]);
    relay.ready().await;

    let client = Client::builder([relay.url()]).token(&app).build().unwrap();
    let mirror = client.mirror("app").subscriber("rust").await.unwrap();
    let plain = client.mirror("app").await.unwrap();
    let mut typed = mirror.typed_at::<u32>("app/n");
    tokio::spawn(async move {
        loop {
            let (n, version) = typed.versioned().unwrap();
            match *n {
                14 => typed.mirror().refuse("app/n", version, "too high").await.unwrap(),
                _ => typed.mirror().acknowledge("app/n", version).await.unwrap(),
            }
            typed.changed().await;
        }
    });
    let python = || {
        let mut command = Command::new("python3");
        command.args([
            &in_project("examples/python/follow.py"),
            "--ack",
            "python",
            "--check",
            "! grep ': 13'",
        ]);
        Process::start(
            command
                .args(["--cache", &dir.path("cache"), "app", &relay.url()])
                .env("WAYPOST_TOKEN", &app),
        )
    };
    let follower = python();
    root.put("acks/app/n/old", json!({"version": 1})).await.ok();
    until("all acknowledge", async || {
        root.get("/v1/rollouts/app/n").await.ok()["rollout"]["applied"][2].is_string()
    })
    .await;

    let apply = |n: &str| {
        dir.write("tree/app/n.json", n);
        member.start_cli(&[
            "apply",
            &dir.path("tree"),
            "--stages",
            "1",
            "--bake",
            "1ms",
            "--token-file",
            &dir.path("ci"),
        ])
    };
    apply("13").finish().await.failed(&[
        "python refused",
        "take no part in stages, and get the values after the last: old",
    ]);
    apply("14").finish().await.failed(&["rust refused \"app/n\": too high"]);
    assert!(follower.stdout().contains(": 14}") && !follower.stdout().contains(": 13}"));
    assert_eq!(last_line(&follower)["sections"], json!({"app/n": 1}));
    for mirror in [&mirror, &plain] {
        assert_eq!(Vec::from_iter(mirror.sections().iter().map(|it| it.version)), [1]);
    }

    let promoted = apply("2");
    promoted.prints("1 changed").await;
    let version = root.read("app/n").await.ok()["version"].clone();
    root.put("acks/app/n/old", json!({"version": version})).await.ok();
    assert!(promoted.finish().await.ok().ends_with("applied by 3 subscribers\n"));

    let reader = member.bearer(&app);
    reader.put("@candidates/app/n", "{}").await.problem(403, "forbidden");
    reader.read("@candidates/other").await.problem(403, "forbidden");
    assert_eq!(
        reader.get("/v1/snapshot?prefix=@candidates").await.ok()["sections"],
        json!([])
    );

    drop(follower);
    relay.process().signal(rustix::process::Signal::KILL);
    let restarted = python();
    restarted.prints(&relay.url()).await;
    assert_eq!(last_line(&restarted)["sections"], json!({"app/n": 2}));
}
