//! Programs that were written for Consul, unmodified.

use std::{net::SocketAddr, process::Command};

use serde_json::{Value, json};
use waypost_tests::{
    Folder, Http, Member, Process, Prometheus, consul_client, consul_command, free_address, in_project, until, until_ok,
};

use super::{agent_of, get, member_with, put};

#[tokio::test]
async fn the_consul_command_lists_and_watches_services() {
    let (member, address) = member_with(&[]).await;
    let web = json!({"address": "10.0.0.5:80", "tags": ["blue"], "meta": {"version": "2", "cores": 4}});
    member.put("services/web/a", web).await.ok();
    let run = async |words: &str| Process::run(consul_command(address).args(words.split(' '))).await;
    let words = |text: String| text.split_whitespace().collect::<Vec<_>>().join(" ");

    assert_eq!(run("catalog datacenters").await.ok(), "dc1\n");
    assert_eq!(words(run("catalog services -tags").await.ok()), "web blue");
    assert_eq!(run("catalog services -node 10.0.0.5").await.ok(), "web\n");
    assert!(words(run("catalog nodes").await.ok()).ends_with("10.0.0.5 10.0.0.5 dc1"));
    let watched: Value = serde_json::from_str(&run("watch -type service -service web").await.ok()).unwrap();
    assert_eq!(watched[0]["Service"]["Meta"], json!({"version": "2", "cores": "4"}));
    run("event -name deploy").await.failed(&["does not support"]);

    let watch = Process::start(consul_command(address).args(["watch", "-type=service", "-service=web", "cat"]));
    watch.prints("10.0.0.5").await;
    member
        .put("services/web/b", json!({"address": "10.0.0.6:80"}))
        .await
        .ok();
    watch.prints("10.0.0.6").await;
}

#[tokio::test]
async fn prometheus_finds_its_targets_and_their_labels() {
    let (member, address) = member_with(&[]).await;
    let register = async |id: &str, target: SocketAddr| {
        let value = json!({"address": target, "tags": ["a", "b"], "meta": {"team": "core"}});
        member.put(&format!("services/web/{id}"), value).await.ok();
    };
    register("1", free_address()).await;
    let prometheus = Prometheus::with_consul_discovery(&json!({
        "global": {"scrape_interval": "200ms", "scrape_timeout": "200ms"},
        "scrape_configs": [{
            "job_name": "consul",
            "consul_sd_configs": [{"server": address, "refresh_interval": "100ms"}],
            "relabel_configs": [{"action": "labelmap", "regex": "__meta_consul_(.+)"}],
        }],
    }));
    let labels = prometheus.query("up", 1).await.remove(0)["metric"].take();
    assert_eq!(
        ["service", "service_id", "tags", "service_metadata_team", "dc"].map(|label| &labels[label]),
        ["web", "1", ",a,b,", "core", "dc1"]
    );
    let second = free_address();
    register("2", second).await;
    prometheus.query(&format!("up{{instance=\"{second}\"}}"), 1).await;
}

#[tokio::test]
async fn traefik_routes_by_the_catalog_and_follows_a_change() {
    let ((member, address), other) = tokio::join!(member_with(&[]), Member::alone(&[]));
    // Each member serves as a back end, and this section tells them apart.
    for (id, backend) in [("first", &member), ("second", &other)] {
        backend.put("who", json!(id)).await.ok();
    }
    let register = async |id: &str, backend: &Member, healthy: bool| {
        let rule = "traefik.http.routers.web.rule=PathPrefix(`/v1/sections`)";
        let target = backend.url().replace("http://", "");
        let value = json!({"address": target, "tags": [rule], "healthy": healthy});
        member.put(&format!("services/web/{id}"), value).await.ok();
    };
    register("first", &member, true).await;
    register("second", &other, false).await;

    let traefik = Traefik::start(&[
        &format!("--providers.consulcatalog.endpoint.address={address}"),
        "--providers.consulcatalog.watch=true",
        "--providers.consulcatalog.refreshinterval=1h",
    ]);
    let who = async || traefik.who().await;
    until_ok("Traefik has a route", async || who().await.ok_or("none")).await;
    for _ in 0..4 {
        assert_eq!(who().await.as_deref(), Some("first"));
    }

    register("second", &other, true).await;
    member.put("drains/web/first", json!({})).await.ok();
    until("only the second is used", async || {
        [who().await, who().await, who().await]
            .iter()
            .all(|it| it.as_deref() == Some("second"))
    })
    .await;
}

#[tokio::test]
async fn traefik_routes_by_keys_and_follows_a_change() {
    let ((member, address), other) = tokio::join!(member_with(&[]), Member::alone(&[]));
    let consul = Http::new(address);
    put(
        &consul,
        "kv/traefik/http/routers/web/rule",
        "PathPrefix(`/v1/sections`)",
    )
    .await;
    put(&consul, "kv/traefik/http/routers/web/service", "web").await;
    let traefik = Traefik::start(&[&format!("--providers.consul.endpoints={address}")]);
    for (id, backend) in [("first", &member), ("second", &other)] {
        backend.put("who", json!(id)).await.ok();
        put(
            &consul,
            "kv/traefik/http/services/web/loadbalancer/servers/0/url",
            backend.url(),
        )
        .await;
        until("Traefik follows the key", async || {
            traefik.who().await.as_deref() == Some(id)
        })
        .await;
    }
}

struct Traefik {
    http: Http,
    _process: Process,
}

impl Traefik {
    fn start(provider_flags: &[&str]) -> Self {
        let entry = free_address();
        let mut command = Command::new(std::env::var("TRAEFIK").expect("./dev test sets TRAEFIK"));
        command.args(provider_flags).args([
            "--global.checknewversion=false",
            "--global.sendanonymoususage=false",
            &format!("--entrypoints.web.address={entry}"),
            "--providers.providersthrottleduration=10ms",
        ]);
        Self {
            http: Http::new(entry),
            _process: Process::start(&mut command),
        }
    }

    /// Returns the section `who` of the back end that it routes to.
    async fn who(&self) -> Option<String> {
        let reply = self.http.try_send("GET", "/v1/sections/who?text=true", "").await;
        reply.ok().filter(|reply| reply.status == 200).map(|reply| reply.text)
    }
}

#[tokio::test]
async fn the_consul_command_keeps_keys_watches_them_and_takes_turns_under_a_lock() {
    let (_member, address) = member_with(&[]).await;
    let start = |words: &str| Process::start(consul_command(address).args(words.split(' ')));
    let run = async |words: &str| start(words).with_input("").finish().await;
    run("kv put -flags 18446744073709551615 app/a 1").await.ok();
    run("kv put -cas -modify-index 1 app/a 2").await.failed(&["CAS"]);
    let watch = start("watch -type=keyprefix -prefix=app/ cat");
    watch.prints("app/a").await;
    run("kv put app/b/c 3").await.ok();
    watch.prints("app/b/c").await;
    assert_eq!(run("kv get -keys app/").await.ok(), "app/a\napp/b/\n");
    let export = run("kv export").await.ok();
    run("kv delete -recurse app").await.ok();
    run("kv get app/a").await.failed(&["No key exists"]);
    start("kv import -").with_input(&export).finish().await.ok();
    assert_eq!(run("kv get -recurse").await.ok(), "app/a:1\napp/b/c:3\n");
    assert!(
        run("kv get -detailed app/a")
            .await
            .ok()
            .contains("18446744073709551615")
    );

    let dir = Folder::with(&[("log", "")]);
    // Each holder logs, and then waits for the file that lets it finish.
    let hold = |name: &str| {
        let script = format!("echo {name} >>log; until [ -e {name} ]; do sleep 0.02; done; echo {name} >>log");
        Process::start(
            consul_command(address)
                .current_dir(dir.root())
                .args(["lock", "job", &script]),
        )
    };
    let first = hold("first");
    until("the first has the lock", async || dir.read("log") == "first\n").await;
    dir.write("second", "");
    let second = hold("second");
    let sessions = async || get(&Http::new(address), "session/list").await.as_array().unwrap().len();
    until("the second wants it", async || sessions().await == 2).await;
    dir.write("first", "");
    first.finish().await.ok();
    second.finish().await.ok();
    assert_eq!(dir.read("log"), "first\nfirst\nsecond\nsecond\n");
    run("lock -n 2 pool true").await.ok();
}

#[tokio::test]
async fn the_consul_command_registers_services_and_puts_them_into_maintenance() {
    let member = Member::alone(&[]).await;
    let agent = agent_of(&member, &[]).await;
    let run = async |words: &str| {
        Process::run(consul_command(agent.consul_address()).args(words.split(' ')))
            .await
            .ok()
    };
    let in_use = async |service: &str| {
        let view = member.get(&format!("/v1/services/{service}")).await.ok();
        view["service"]["endpoints"].as_array().unwrap().len()
    };
    let check = json!({"ttl": "1h", "status": "passing"});
    let dir = Folder::with(&[(
        "db.json",
        &json!({"service": {"name": "db", "port": 1, "check": check}}).to_string(),
    )]);
    run("services register -name web -port 80 -tag blue").await;
    run("maint -enable -service web -reason upgrade").await;
    assert!(run("maint").await.contains("upgrade") && in_use("web").await == 0);

    run("maint -enable -reason reboot").await;
    run(&format!("services register {}", dir.path("db.json"))).await;
    run("maint -disable -service web").await;
    let listed = run("maint").await;
    assert!(listed.contains("reboot") && !listed.contains("upgrade"), "{listed}");
    assert_eq!([in_use("web").await, in_use("db").await], [0, 0]);
    run("maint -disable").await;
    assert_eq!([in_use("web").await, in_use("db").await], [1, 1]);

    // An operator's drain outlasts a registration, and maintenance does not.
    member.cli(&["drain", "web", "web@host"]).await.ok();
    run("maint -enable -service db").await;
    run("services deregister -id web").await;
    run(&format!("services deregister {}", dir.path("db.json"))).await;
    let left = crate::column(&member.get("/v1/snapshot").await.ok()["sections"], "name");
    assert_eq!(left, json!(["drains/web/web@host"]));
}

#[tokio::test]
async fn the_libraries_for_python_and_node_work() {
    let member = Member::alone(&[]).await;
    let agent = agent_of(&member, &[]).await;
    let address = agent.consul_address();
    for (program, script) in [
        (&*consul_client("bin/python"), "py_consul.py"),
        ("node", "node_consul.cjs"),
    ] {
        let mut command = Command::new(program);
        command.env("NODE_PATH", consul_client("node_modules"));
        command.arg(in_project(&format!("tests/tests/black_box/consul/clients/{script}")));
        let run = Process::run(command.args([address.ip().to_string(), address.port().to_string()])).await;
        assert_eq!(run.ok(), "done\n");
    }
}
