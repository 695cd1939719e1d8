//! Patroni, unmodified, runs two PostgreSQL servers through two agents. `./dev patroni` runs this.

use std::{net::SocketAddr, process::Command};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::{Value, json};
use waypost_tests::{Folder, Group, Http, Member, Mode, Process, Proxy, consul_client, free_address, until};

fn postgres_program(name: &str) -> String {
    format!(
        "{}/{name}",
        std::env::var("POSTGRES_BIN").expect("./dev patroni sets POSTGRES_BIN")
    )
}

/// One host: an agent that reaches the group through proxies, and Patroni with its PostgreSQL.
struct Host {
    name: &'static str,
    links: Vec<Proxy>,
    agent: Member,
    postgres: SocketAddr,
    api: Http,
    patroni: Option<Process>,
    dir: Folder,
}

impl Host {
    async fn start(name: &'static str, group: &Group) -> Self {
        let mut links = Vec::new();
        for member in &group.members {
            links.push(Proxy::to(member.address).await);
        }
        let upstream = Vec::from_iter(links.iter().map(Proxy::url)).join(",");
        let agent = Member::new_agent(name, &upstream, &["--no-discovery"]).running().await;
        let (postgres, api, dir) = (free_address(), free_address(), Folder::with(&[]));
        let settings = json!({
            "scope": "shop",
            "name": name,
            "consul": {"host": agent.consul_address(), "register_service": true, "service_check_interval": "1s"},
            "restapi": {"listen": api, "connect_address": api},
            "watchdog": {"mode": "off"},
            // These are the shortest times that Patroni allows.
            "bootstrap": {"dcs": {"ttl": 20, "loop_wait": 1, "retry_timeout": 6}, "initdb": ["no-sync", {"locale": "C"}, {"encoding": "UTF8"}]},
            "postgresql": {
                "listen": postgres,
                "connect_address": postgres,
                "bin_dir": postgres_program(""),
                "data_dir": dir.path("data"),
                "pgpass": dir.path("pgpass"),
                "authentication": {"superuser": {"username": "postgres"}, "replication": {"username": "replicator"}},
                "pg_hba": ["host all all 127.0.0.0/8 trust", "host replication all 127.0.0.0/8 trust"],
                "parameters": {"unix_socket_directories": "", "fsync": "off"},
                "basebackup": {"checkpoint": "fast"},
            },
        });
        let mut command = Command::new("unshare");
        // PostgreSQL refuses to run as root, so there it gets another user's id in a namespace.
        if geteuid().is_root() {
            command.args(["--map-user=65534", "--map-group=65534"]);
        }
        command.args([
            consul_client("bin/patroni"),
            dir.write("patroni.yaml", settings.to_string()),
        ]);
        let patroni = Some(Process::start(&mut command));
        Self {
            name,
            links,
            agent,
            postgres,
            api: Http::new(api),
            patroni,
            dir,
        }
    }

    /// Returns the result of `query`, or `None` if it fails.
    async fn sql(&self, query: &str) -> Option<String> {
        let url = format!("postgresql://postgres@{}/postgres?connect_timeout=2", self.postgres);
        let run = Process::run(Command::new(postgres_program("psql")).args(["-XAtc", query, &url])).await;
        (run.code == Some(0)).then(|| run.stdout.trim().into())
    }

    async fn is_primary(&self) -> bool {
        self.sql("select pg_is_in_recovery()").await.as_deref() == Some("f")
    }

    /// Returns what Patroni says of its server, or null.
    async fn status(&self) -> Value {
        let reply = self.api.try_send("GET", "/patroni", "").await;
        reply
            .ok()
            .and_then(|it| serde_json::from_str(&it.text).ok())
            .unwrap_or_default()
    }

    /// Waits until it streams from `primary`, and has a row that was written there just now.
    async fn follows(&self, primary: &Self) {
        until("it streams", async || {
            self.status().await["replication_state"] == "streaming"
        })
        .await;
        let row = fastrand::u32(..).to_string();
        primary
            .sql(&format!(
                "create table if not exists t (n bigint); insert into t values ({row})"
            ))
            .await
            .unwrap();
        let query = format!("select n from t where n = {row}");
        until("it has the row", async || self.sql(&query).await.as_ref() == Some(&row)).await;
    }

    /// Waits until Consul's API on this host names `primary` as the one primary.
    async fn finds(&self, primary: &Self) {
        until("the catalog names the primary", async || {
            let reply = self
                .agent
                .consul()
                .get("/v1/health/service/shop?passing&tag=primary")
                .await;
            let found: Value = serde_json::from_str(&reply.text).unwrap_or_default();
            found[0]["Service"]["ID"] == format!("shop/{}", primary.name) && found[1].is_null()
        })
        .await;
    }

    fn set_links(&self, mode: Mode) {
        self.links.iter().for_each(|link| link.set(mode));
    }

    /// Kills Patroni, and stops PostgreSQL at once. That has a process group of its own.
    fn crash(&mut self) {
        self.patroni = None;
        let pid_file = std::fs::read_to_string(self.dir.path("data/postmaster.pid")).unwrap_or_default();
        if let Some(pid) = pid_file
            .lines()
            .next()
            .and_then(|line| Pid::from_raw(line.parse().ok()?))
        {
            let _ = kill_process(pid, Signal::QUIT);
        }
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.crash();
    }
}

/// Waits until `new` is the primary, and checks all the while that `old` is not one at the same time.
async fn takes_over(new: &Host, old: &Host) {
    until("the other host is the primary", async || {
        let has_taken_over = new.is_primary().await;
        assert!(!(has_taken_over && old.is_primary().await), "there are two primaries");
        has_taken_over
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn patroni_switches_over_fails_over_and_never_has_two_primaries() {
    let mut group = Group::direct(&[]).running().await;
    let mut a = Host::start("a", &group).await;
    a.finds(&a).await;
    let b = Host::start("b", &group).await;
    b.follows(&a).await;

    println!("a switchover");
    let request = json!({"leader": "a", "candidate": "b"});
    until("the switchover is done", async || {
        a.api.post("/switchover", &request).await.status == 200
    })
    .await;
    takes_over(&b, &a).await;
    a.follows(&b).await;
    a.finds(&b).await;

    println!("the loss of Waypost's leader");
    let lock = async || b.agent.consul().get("/v1/kv/service/shop/leader?consistent").await.text;
    let started = async || b.sql("select pg_postmaster_start_time(), pg_is_in_recovery()").await;
    let before = (lock().await, started().await, b.status().await["timeline"].take());
    let [leader, ..] = group.roles().await;
    group[leader].kill();
    let killed_at = b.status().await["dcs_last_seen"].as_u64().unwrap();
    // Patroni has then gone a whole TTL since the kill, so its session has been renewed by the new leader.
    until("Patroni goes on", async || {
        assert!(b.is_primary().await);
        b.status().await["dcs_last_seen"].as_u64() > Some(killed_at + 21)
    })
    .await;
    assert_eq!(
        (lock().await, started().await, b.status().await["timeline"].take()),
        before
    );
    group[leader].start();

    println!("a primary that is cut off");
    b.set_links(Mode::Silent);
    takes_over(&a, &b).await;
    b.set_links(Mode::Pass);
    b.follows(&a).await;
    b.finds(&a).await;

    println!("a primary that crashes");
    a.crash();
    takes_over(&b, &a).await;
    b.finds(&b).await;
}
