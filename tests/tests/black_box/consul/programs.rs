//! Programs that were written for Consul, unmodified.

use std::{net::SocketAddr, process::Command};

use serde_json::{Value, json};
use waypost_tests::{Http, Member, Process, Prometheus, consul_command, free_address, until, until_ok};

use super::member_with;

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
    run("kv put a b").await.failed(&["does not support"]);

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

    let entry = free_address();
    let program = std::env::var("TRAEFIK").expect("./dev test sets TRAEFIK");
    let _traefik = Process::start(Command::new(program).args([
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        &format!("--entrypoints.web.address={entry}"),
        &format!("--providers.consulcatalog.endpoint.address={address}"),
        "--providers.consulcatalog.watch=true",
        "--providers.consulcatalog.refreshinterval=1h",
        "--providers.providersthrottleduration=10ms",
    ]));
    let traefik = Http::new(entry);
    let who = async || {
        let reply = traefik.try_send("GET", "/v1/sections/who?text=true", "").await;
        reply.ok().filter(|reply| reply.status == 200).map(|reply| reply.text)
    };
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
