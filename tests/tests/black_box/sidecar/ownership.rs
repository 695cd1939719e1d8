//! Who may write an entry that is already there, for `register` and for `Presence`.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::{Value, json};
use waypost_client::Code;
use waypost_tests::{Folder, Member, Process, until};

use super::{becomes, register};

const ENDPOINT: (&str, &[&str]) = ("services/s/a", &["s"]);
const INSTANCE: (&str, &[&str]) = (
    "clusters/c/instances/a",
    &["--cluster=c", "--replicaset=r", "--role-cmd=echo master 7"],
);

/// Its lease outlasts the test, so only a write can change its entry.
fn sidecar(member: &Member, kind: &[&str], flags: &[&str]) -> Process {
    member.start_cli(
        &[
            &["register", "--id=a", "--ttl=1h", "--check-interval=50ms"],
            kind,
            flags,
        ]
        .concat(),
    )
}

/// The section, or null if it is absent.
async fn entry(member: &Member, name: &str) -> Value {
    json!(member.client().get(name).await.unwrap())
}

async fn stop(sidecar: Process) {
    sidecar.signal(Signal::TERM);
    sidecar.finish().await.ok();
}

#[tokio::test]
async fn a_second_sidecar_with_a_live_ones_id_waits_and_says_why() {
    let member = Member::alone(&[]).await;
    for (name, kind) in [ENDPOINT, INSTANCE] {
        let first = sidecar(&member, kind, &["--address=h:1"]);
        member.answers(&format!("/v1/sections/{name}"), 200).await;
        let before = entry(&member, name).await;

        let [quitter, waiter] = ["--address=h:2", "--address=h:3"].map(|address| sidecar(&member, kind, &[address]));
        for second in [&quitter, &waiter] {
            second.prints("is held by another program, at h:1").await;
        }
        stop(quitter).await;
        assert_eq!(entry(&member, name).await, before);

        stop(first).await;
        until("the waiter has the entry", async || {
            entry(&member, name).await["value"]["address"] == "h:3"
        })
        .await;
    }
}

#[tokio::test]
async fn a_sidecar_leaves_a_static_entry_alone_even_at_its_own_address() {
    let member = Member::alone(&[]).await;
    let values = [
        json!({"address": "h:1"}),
        json!({"address": "h:1", "replicaset": "r", "role": "replica"}),
    ];
    for ((name, kind), value) in [ENDPOINT, INSTANCE].into_iter().zip(values) {
        member.put(name, value).await.ok();
        let before = entry(&member, name).await;
        let sidecar = sidecar(&member, kind, &["--address=h:1"]);
        sidecar.prints("is a static entry").await;
        stop(sidecar).await;
        assert_eq!(entry(&member, name).await, before);
    }
}

#[tokio::test]
async fn a_sidecar_that_is_killed_and_started_again_changes_nothing_but_the_lease() {
    let member = Member::alone(&[]).await;
    let folder = Folder::with(&[]);
    let client = member.client();
    let check = format!("echo >> {}; test ! -e {}", folder.path("runs"), folder.path("down"));
    for (name, kind) in [ENDPOINT, INSTANCE] {
        let start = |flag| sidecar(&member, kind, &["--address=h:1", "--check-cmd", &check, flag]);
        let first = start("--rise=1");
        member.answers(&format!("/v1/sections/{name}"), 200).await;
        let before = client.snapshot([name]).await.unwrap();
        drop(first);

        // It could not become healthy by itself in the time of this test.
        let _second = start("--rise=100000");
        until("it has taken over", async || {
            client.get(name).await.unwrap().as_ref() != before.sections.first()
        })
        .await;
        let runs = folder.read("runs").len();
        until("more checks have run", async || folder.read("runs").len() > runs + 2).await;
        let commits = client.changes([name], before.cursor).await.unwrap().commits;
        let values: Vec<_> = commits.iter().map(|commit| commit.changes[0].value.as_ref()).collect();
        assert_eq!(values, [Some(&before.sections[0].value)]);

        let down = folder.write("down", "");
        until("the checks still count", async || {
            let now = entry(&member, name).await;
            now["value"]["state"] == "down" || now["value"]["healthy"] == false
        })
        .await;
        std::fs::remove_file(down).unwrap();
    }
}

#[tokio::test]
async fn a_replaced_sidecar_neither_takes_its_entry_back_nor_removes_it() {
    let member = Member::alone(&[]).await;
    let folder = Folder::with(&[]);
    let (name, kind) = ENDPOINT;
    let check = format!("test ! -e {}", folder.path("down"));
    let old = sidecar(&member, kind, &["--address=h:1", "--check-cmd", &check]);
    becomes(&member, "a", None).await;
    let _new = sidecar(&member, kind, &["--address=h:1", "--zone=new"]);
    until("the new one has the entry", async || {
        entry(&member, name).await["value"]["zone"] == "new"
    })
    .await;
    let before = entry(&member, name).await;

    folder.write("down", "");
    old.prints("has been taken over").await;
    stop(old).await;
    assert_eq!(entry(&member, name).await, before);
}

#[tokio::test]
async fn through_a_relay_that_does_not_hold_the_entry_a_sidecar_registers_and_a_second_waits() {
    let member = Member::alone(&[]).await;
    let relay = Member::relay(&member.url(), &["--prefix", "config"]);
    relay.ready().await;
    let _first = register(&relay.url(), &["s", "--id=a", "--address=h:1", "--check-cmd=true"]);
    becomes(&member, "a", None).await;
    let second = register(&relay.url(), &["s", "--id=a", "--address=h:2"]);
    second.prints("its owner is unknown").await;
    assert_eq!(becomes(&member, "a", None).await["address"], "h:1");
}

#[tokio::test]
async fn a_presence_does_not_replace_what_is_anothers_and_writes_once_the_name_is_free() {
    let member = Member::alone(&[]).await;
    let client = member.client();
    let [first, second] = [(); 2].map(|()| client.presence(Duration::from_secs(3600)));
    client.put("config", &"static").await.unwrap();
    first.put("services/s/a", &json!({"address": "h:1"})).await.unwrap();
    first.put("acks/config/a", &json!({"version": 1})).await.unwrap();

    assert_eq!(
        second.put("config", &"mine").await.unwrap_err().code(),
        Some(Code::Conflict)
    );
    assert_eq!(
        second
            .put("services/s/a", &json!({"address": "h:2"}))
            .await
            .unwrap_err()
            .code(),
        Some(Code::Conflict)
    );
    // A restarted subscriber replaces its own acknowledgement.
    second.put("acks/config/a", &json!({"version": 2})).await.unwrap();
    assert_eq!(entry(&member, "services/s/a").await["value"]["address"], "h:1");

    first.stop().await.unwrap();
    until("the second has it", async || {
        entry(&member, "services/s/a").await["value"]["address"] == "h:2"
    })
    .await;
    assert_eq!(entry(&member, "acks/config/a").await["value"]["version"], 2);
    second.stop().await.unwrap();
    assert_eq!(entry(&member, "config").await["value"], "static");
}

#[tokio::test]
async fn a_presence_that_keeps_putting_one_section_still_repairs_the_others() {
    let member = Member::alone(&[]).await;
    let presence = member.client().presence(Duration::from_secs(3));
    presence.put("quiet", &1).await.unwrap();
    let before = entry(&member, "quiet").await;
    member.delete("quiet").await.ok();
    until("it is back", async || {
        presence.put("busy", &1).await.unwrap();
        !entry(&member, "quiet").await.is_null()
    })
    .await;
    assert_eq!(entry(&member, "quiet").await["lease"], before["lease"]);
}

#[tokio::test]
async fn a_sidecar_with_a_piped_token_reports_through_a_relay_that_does_not_hold_it() {
    let member = Member::alone(&[]).await;
    let files = Folder::with(&[("role", "master")]);
    let relay = Member::relay(&member.url(), &["--prefix", "config"]);
    relay.ready().await;
    let role = format!("--role-cmd=cat {}", files.path("role"));
    let flags = ["--address=h:1", "--token-file=/dev/stdin"];
    let running = sidecar(&relay, &["--cluster=c", "--replicaset=r", &role], &flags).with_input("a-token");
    for (printed, field, value) in [
        ("master", "role", "master"),
        ("?", "state", "down"),
        ("syncing", "state", "syncing"),
    ] {
        files.write("role", printed);
        until(value, async || {
            entry(&member, "clusters/c/instances/a").await["value"][field] == value
        })
        .await;
    }
    stop(running).await;
}
