//! `waypost register`

mod checks;
mod logs;
mod ownership;
mod pid_1;

use std::{net::SocketAddr, process::Command};

use rustix::process::Signal;
use serde_json::{Value, json};
use waypost_tests::{Folder, Group, Member, NGINX_TEMP_PATHS, Process, Redis, listens, until_ok, waypost};

use crate::{column, serving::fails_with_one_line};

fn register(endpoints: &str, arguments: &[&str]) -> Process {
    Process::start(
        waypost()
            .args([
                "register",
                "--endpoints",
                endpoints,
                "--check-interval",
                "50ms",
                "--ttl",
                "3s",
            ])
            .args(arguments),
    )
}

/// Starts nginx in `folder`, with these directives in its `http` block, and waits until it listens at `address`.
async fn nginx(folder: &Folder, address: SocketAddr, directives: &str) -> Process {
    let http = format!("access_log off; {NGINX_TEMP_PATHS} {directives}");
    folder.write(
        "nginx.conf",
        format!("daemon off; master_process off; pid pid; events {{}} http {{ {http} }}"),
    );
    let nginx = Process::start(Command::new("nginx").args(["-e", "stderr", "-c", "nginx.conf", "-p", folder.root()]));
    listens(address).await;
    nginx
}

/// Waits until the endpoint is healthy, or is not for this reason.
async fn becomes(member: &Member, id: &str, reason: Option<&str>) -> Value {
    until_ok(&format!("{id} is {reason:?}"), async || {
        let reply = member.read(&format!("services/s/{id}?raw=true")).await;
        let value: Value = serde_json::from_str(&reply.text).unwrap();
        let holds = value["healthy"] == reason.is_none()
            && reason.is_none_or(|reason| value["detail"].as_str().unwrap().contains(reason));
        if holds { Ok(value) } else { Err(value) }
    })
    .await
}

#[tokio::test]
async fn each_kind_of_check_reports_health_and_why_not() {
    let member = Member::alone(&[]).await;
    let dir = tempfile::tempdir().unwrap();
    let mut program = Member::new("n1", &[]);
    let address = program.address.to_string();
    let url = program.url();
    let script = dir.path().join("check");
    let start = |id: &str, check: &[&str]| {
        register(
            &member.url(),
            &[&["s", "--id", id, "--address", &address], check].concat(),
        )
    };
    std::fs::write(&script, "echo the disk is full >&2; exit 3").unwrap();
    let _sidecars = [
        start("http", &["--check-http", &format!("{url}/healthz")]),
        start("missing", &["--check-http", &format!("{url}/missing")]),
        start("tcp", &["--check-tcp", &address]),
        start(
            "command",
            &[
                "--check-cmd",
                &format!("sh {}", script.display()),
                "--check-timeout",
                "500ms",
            ],
        ),
    ];
    becomes(&member, "http", Some("refused")).await;
    becomes(&member, "tcp", Some("refused")).await;
    becomes(&member, "command", Some("exit status: 3: the disk is full")).await;

    program.start();
    std::fs::write(&script, "sleep 600 &").unwrap();
    for id in ["http", "tcp", "command"] {
        becomes(&member, id, None).await;
    }
    becomes(&member, "missing", Some("404")).await;
    std::fs::write(&script, "sleep 600").unwrap();
    becomes(&member, "command", Some("no answer in 500ms")).await;
}

#[tokio::test]
async fn a_sidecar_waits_for_waypost_registers_again_after_an_outage_and_deregisters_on_sigterm() {
    let mut member = Member::new("n1", &[]);
    let flags = [
        "s",
        "--id",
        "a",
        "--address",
        "h:1",
        "--zone",
        "east",
        "--tag",
        "v2",
        "--weight",
        "5",
        "--meta",
        r#"{"k":1}"#,
        "--request-timeout",
        "500ms",
    ];
    let sidecar = register(&member.url(), &flags);
    sidecar.prints("retrying").await;
    member.start();
    member.ready().await;
    let value = json!({"address": "h:1", "priority": 0, "weight": 5, "zone": "east", "tags": ["v2"], "tls": false, "healthy": true, "meta": {"k": 1}});
    assert_eq!(becomes(&member, "a", None).await, value);

    sidecar.signal(Signal::STOP);
    member.answers("/v1/sections/services/s/a", 404).await;
    member.kill();
    sidecar.signal(Signal::CONT);
    member.start();
    member.answers("/v1/sections/services/s/a", 200).await;
    sidecar.signal(Signal::TERM);
    assert_eq!(
        (sidecar.finish().await.code, member.status().await.sections),
        (Some(0), 0)
    );
}

#[tokio::test]
async fn wrong_flags_are_refused_before_anything_is_registered() {
    let member = Member::alone(&[]).await;
    let cases: [(&[&str], &str); 11] = [
        (
            &["s", "--id", "a", "--address", "0.0.0.0:80"],
            "clients cannot reach it",
        ),
        (&["s", "--id", "a", "--address", "[::]:80"], "clients cannot reach it"),
        (
            &["s", "--id", "a", "--address", "h:1", "--external-address", "0.0.0.0:80"],
            "clients cannot reach it",
        ),
        (
            &["s", "--id", "a", "--address", "h:1", "--check-cmd", ""],
            "the command is empty",
        ),
        (
            &[
                "s",
                "--id",
                "a",
                "--address",
                "h:1",
                "--check-http",
                "http://127.0.0.1:80800/",
            ],
            "1 to 65535",
        ),
        (
            &[
                "s",
                "--id",
                "a",
                "--address",
                "h:1",
                "--check-http",
                "http://app:hunter2@127.0.0.1/",
            ],
            "'http://***@127",
        ),
        (&["s", "--id", "a/b", "--address", "h:1"], "slash"),
        (&["s", "--id", "a", "--address", "h"], "host:port"),
        (&["s", "--id", "a", "--address", "h:1", "--ttl", "10ms"], "1s to 24h"),
        (
            &[
                "s",
                "--id",
                "a",
                "--address",
                "h:1",
                "--check-tcp",
                "h:1",
                "--check-cmd",
                "true",
            ],
            "cannot be used with",
        ),
        (&["--cluster", "c", "--id", "a", "--address", "h:1"], "--role-cmd"),
    ];
    for (arguments, cause) in cases {
        fails_with_one_line(&member.cli(&[&["register"], arguments].concat()).await, 2, cause);
    }
}

#[tokio::test]
async fn promoting_a_real_redis_replica_shows_in_a_long_poll_and_two_masters_are_no_master() {
    let group = Group::start(&[]).await;
    let a = Redis::start().await;
    let b = Redis::start().await;
    b.follow(&a).await;
    let _sidecars = [("a", &a), ("b", &b)].map(|(id, redis)| {
        let address = redis.address.to_string();
        let role = redis.role_command();
        register(
            &group.endpoints(),
            &[
                "--cluster",
                "shop",
                "--replicaset",
                "rs1",
                "--id",
                id,
                "--address",
                &address,
                "--role-cmd",
                &role,
            ],
        )
    });

    group[2].answers("/v1/clusters/shop", 200).await;
    let mut query = String::new();
    // A router with nothing but curl: it polls from the last cursor, until the view is as expected.
    let mut polls_until = async |master: Value, roles: Value, alerts: Value| loop {
        let url = format!("{}/v1/clusters/shop?wait=30s{query}", group[2].url());
        let answer: Value = serde_json::from_str(
            &Process::run(Command::new("curl").args(["-sS", "--noproxy", "*", &url]))
                .await
                .stdout,
        )
        .unwrap();
        assert_eq!(answer["changed"], true, "{master} {roles}: {answer}");
        query = format!("&cursor={}", answer["cursor"].as_str().unwrap());
        let rs1 = &answer["cluster"]["replicasets"]["rs1"];
        if (
            &rs1["master"],
            json!([rs1["instances"]["a"]["role"], rs1["instances"]["b"]["role"]]),
        ) == (&master, roles.clone())
        {
            break assert_eq!(column(&answer["cluster"]["alerts"], "code"), alerts);
        }
    };
    polls_until(json!("a"), json!(["master", "replica"]), json!([])).await;
    b.run(&["replicaof", "no", "one"]).await;
    polls_until(json!(null), json!(["master", "master"]), json!(["multiple_masters"])).await;
    a.follow(&b).await;
    polls_until(json!("b"), json!(["replica", "master"]), json!([])).await;
    drop(b);
    polls_until(
        json!(null),
        json!(["replica", null]),
        json!(["no_master", "instance_down"]),
    )
    .await;
}
