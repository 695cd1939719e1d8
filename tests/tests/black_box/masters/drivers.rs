//! The Redis driver's authentication and TLS, and the flags of drivers.

use std::net::SocketAddr;

use serde_json::json;
use waypost_tests::{Member, Redis, Secrets, free_address};

use super::{READ_ONLY, alerts, declare, leads, sidecar, view_where};
use crate::serving::fails_with_one_line;

#[tokio::test]
async fn redis_is_managed_over_tls_as_a_user_with_the_documented_rights() {
    let member = Member::alone(&[]).await;
    let [ca, cert, key] = Secrets::certificates().await;
    let files = |password| [("ca", &*ca), ("cert", &*cert), ("key", &*key), ("password", password)];
    let secrets = Secrets::new(&files("wrong\n"));
    let [ca, cert, key, password] = ["ca", "cert", "key", "password"].map(|name| secrets.path(name));
    let manual = std::fs::read_to_string(waypost_tests::in_project("docs/failover.md")).unwrap();
    let user = manual.lines().find(|line| line.starts_with("user waypost ")).unwrap();
    let settings = format!(
        "--{} --requirepass other --masterauth other --tls-port {{next-port}} --tls-replication yes \
        --tls-ca-cert-file {ca} --tls-cert-file {cert} --tls-key-file {key}",
        user.replace("PASSWORD", "right")
    );
    let flags = Vec::from_iter(settings.split_whitespace().chain(READ_ONLY.iter().copied()));
    let servers = [
        Redis::start_with("redis-server", &flags).await,
        Redis::start_with("redis-server", &flags).await,
    ];
    let addresses = servers
        .each_ref()
        .map(|server| SocketAddr::new(server.address.ip(), server.address.port() + 1));
    declare(&member, addresses, json!({"failover": {"mode": "auto"}})).await;

    let login = [
        "--driver",
        "redis",
        "--db-user",
        "waypost",
        "--db-password-file",
        &password,
        "--db-tls",
    ];
    sidecar(&member, "a", addresses[0], &login).prints("--db-ca").await;
    let flags = [&login[..], &["--db-ca", &ca, "--db-cert", &cert, "--db-key", &key]].concat();
    let sidecars = [("a", 0), ("b", 1)].map(|(id, at)| sidecar(&member, id, addresses[at], &flags));
    sidecars[0].prints("does not let the sidecar in").await;
    let view = view_where(&member, "there is a view", |_| true).await;
    assert_eq!(
        view["rs"]["instances"]["a"]["state"], "unknown",
        "a wrong password is no dead database"
    );

    secrets.set(&files("right\r\n"));
    leads(&member, "a", &["b"]).await;
    member.cli(&["switchover", "c", "rs"]).await.ok();
    leads(&member, "b", &["a"]).await;
    assert!(sidecars.iter().all(|sidecar| !sidecar.stderr().contains("right")));
}

#[tokio::test]
async fn a_replica_that_cannot_log_in_to_its_master_says_so() {
    let member = Member::alone(&[]).await;
    let secrets = Secrets::new(&[("password", "secret")]);
    let flags = [READ_ONLY, &["--requirepass", "secret"]].concat();
    let (a, b) = (
        Redis::start_with("redis-server", &flags).await,
        Redis::start_with("redis-server", &flags).await,
    );
    declare(&member, [a.address, b.address], json!({"failover": {"mode": "auto"}})).await;
    let flags = ["--driver", "redis", "--db-password-file", &secrets.path("password")];
    let _sidecars = [("a", &a), ("b", &b)].map(|(id, redis)| sidecar(&member, id, redis.address, &flags));
    assert_eq!(
        alerts(&member, "not_replicating", "masterauth").await["rs"]["master"],
        "a"
    );
    member
        .cli(&["switchover", "c", "rs"])
        .await
        .failed(&["b is still syncing"]);
}

#[tokio::test]
async fn flags_that_do_not_go_together_are_refused_at_once() {
    let member = Member::new("n1", &[]);
    let cases: [(&[&str], &str); 5] = [
        (&["--driver", "redis", "--role-cmd", "true"], "cannot be used with"),
        (&["--driver", "postgres"], "postgres"),
        (&["--role-cmd", "true", "--db-tls"], "cannot be used with"),
        (&["--driver", "redis", "--db-user", "u"], "--db-password-file"),
        (&["--driver", "tarantool", "--db-tls"], "no TLS"),
    ];
    for (flags, cause) in cases {
        fails_with_one_line(&sidecar(&member, "a", free_address(), flags).finish().await, 2, cause);
    }
    let missing = sidecar(
        &member,
        "a",
        free_address(),
        &["--driver", "redis", "--db-password-file", "/no/such/file"],
    );
    missing.finish().await.failed(&["/no/such/file"]);
}
