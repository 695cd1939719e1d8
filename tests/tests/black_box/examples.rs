//! The examples in other languages.

use std::process::Command;

use serde_json::{Value, json};
use waypost_tests::{Group, Member, Process, in_project, until};

use crate::masters::module::{ROUTER, tarantool};

pub(crate) fn last_line(process: &Process) -> Value {
    process
        .stdout()
        .lines()
        .last()
        .and_then(|line| serde_json::from_str(line).ok())
        .unwrap_or_default()
}

#[tokio::test]
async fn python_takes_a_snapshot_of_several_pages_and_resumes_on_another_member() {
    let mut group = Group::start(&[]).await;
    let client = group.client();
    for name in ["app/x", "app/y", "app/z"] {
        client.put(name, &"é".repeat(400_000)).await.unwrap();
    }
    let script = [in_project("examples/python/follow.py"), "app".into()];
    let python = Process::start(Command::new("python3").args(script).args(group.endpoints().split(',')));
    until("it has the snapshot", async || {
        last_line(&python)["sections"]
            .as_object()
            .is_some_and(|all| all.len() == 3)
    })
    .await;
    client.delete_prefix("app").await.unwrap();
    for n in 1..=20 {
        if n == 10 {
            group[0].kill();
        }
        client.put("app/n", &n).await.unwrap();
    }
    until("it has the last", async || {
        last_line(&python)["sections"] == json!({"app/n": 20})
    })
    .await;
    assert_eq!(
        python.stdout().lines().count(),
        22,
        "one line for the snapshot, and one for each commit"
    );
}

#[tokio::test]
async fn python_and_lua_keep_their_copies_while_a_new_group_lacks_the_data() {
    let mut member = Member::alone(&[]).await;
    let topology =
        |count: u32| json!({"bucket_count": count, "replicasets": {"rs": {"instances": {"a": {"address": "h:1"}}}}});
    member
        .client()
        .put("clusters/my shop/topology", &topology(30))
        .await
        .unwrap();
    let script = in_project("examples/python/follow.py");
    let python = Process::start(Command::new("python3").args([&script, "clusters", &member.url()]));
    let (router, _dir) = tarantool(ROUTER, &["cache", &member.url()]);
    for follower in [&python, &router] {
        follower.prints("bucket_count").await;
    }

    member.wipe();
    member.start();
    member.ready().await;
    let report = json!({"replicaset": "rs", "address": "h:1", "role": "master"});
    member
        .put(
            &format!("clusters/my%20shop/instances/a?lease={}", member.lease(600_000).await),
            report,
        )
        .await
        .ok();
    for follower in [&python, &router] {
        follower.prints("keeping the old").await;
    }
    member
        .client()
        .put("clusters/my shop/topology", &topology(7777))
        .await
        .unwrap();
    for follower in [&python, &router] {
        until("it has the new topology", async || {
            last_line(follower).to_string().contains(":7777")
        })
        .await;
        assert!(
            follower.stdout().lines().all(|line| line.contains("bucket_count")),
            "{}",
            follower.stdout()
        );
    }
}
