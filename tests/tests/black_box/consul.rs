//! Consul's API, as plain HTTP sees it.

mod agent;
mod differential;
mod keys;
mod programs;
mod sessions;

use std::net::SocketAddr;

use serde_json::{Value, json};
use tokio::task::JoinHandle;
use waypost_tests::{Http, Member, Process, Reply, Secrets, free_address, soon, until, waypost};

use crate::tokens::{ROOT, secret};

/// Starts a member, and returns it with the address of its Consul API.
async fn member_with(flags: &[&str]) -> (Member, SocketAddr) {
    let member = Member::new("n1", flags).with_consul().running().await;
    let address = member.consul_address();
    (member, address)
}

/// Starts the agent of the host `host`, whose address is 10.0.0.7.
async fn agent_of(member: &Member, flags: &[&str]) -> Member {
    let flags = [&["--node-address", "10.0.0.7"], flags].concat();
    Member::new_agent("host", &member.url(), &flags).running().await
}

/// Sends a PUT to `/v1/` and then `route`, and returns the answer's JSON, or null if it has none.
async fn put(consul: &Http, route: &str, content: impl ToString) -> Value {
    let reply = consul.send("PUT", &format!("/v1/{route}"), content.to_string()).await;
    if reply.status == 200 && reply.text.is_empty() {
        Value::Null
    } else {
        body(&reply)
    }
}

async fn get(consul: &Http, route: &str) -> Value {
    body(&consul.get(&format!("/v1/{route}")).await)
}

/// Creates a session, and returns its id.
async fn session(consul: &Http, settings: Value) -> String {
    put(consul, "session/create", settings).await["ID"]
        .as_str()
        .unwrap()
        .into()
}

#[track_caller]
fn body(reply: &Reply) -> Value {
    assert_eq!(reply.status, 200, "{}", reply.text);
    serde_json::from_str(&reply.text).unwrap()
}

#[track_caller]
fn index(reply: &Reply) -> u64 {
    reply.header("x-consul-index").parse().unwrap()
}

/// Returns the ids in an answer of `health/service`.
#[track_caller]
fn ids(reply: &Reply) -> Vec<String> {
    let id = |entry: &Value| entry["Service"]["ID"].as_str().unwrap().to_owned();
    body(reply).as_array().unwrap().iter().map(id).collect()
}

#[track_caller]
fn assert_refused(reply: &Reply, status: u16, cause: &str) {
    assert!(reply.status == status && reply.text.contains(cause), "{reply:?}");
    assert_eq!(reply.header("content-type"), "text/plain; charset=utf-8");
}

/// Reads `target`, which has a query, and then reads it again in a query that blocks. Returns once that is waiting on
/// `server`, whose other watchers must stay as they are meanwhile.
async fn block(server: &Http, consul: &Http, target: &str) -> JoinHandle<Reply> {
    let target = format!("{target}&index={}&wait=10m", index(&consul.get(target).await));
    let watchers = async || server.get("/v1/status").await.ok()["watchers"].as_u64().unwrap();
    let before = watchers().await;
    let consul = consul.clone();
    let reader = tokio::spawn(async move { consul.get(&target).await });
    until("the query blocks", async || watchers().await > before).await;
    reader
}

async fn answer_of(reader: JoinHandle<Reply>) -> Reply {
    soon("the blocked query ends", reader).await.unwrap()
}

#[tokio::test]
async fn a_blocked_query_ends_for_a_change_to_its_own_service_and_for_no_other() {
    let (member, address) = member_with(&[]).await;
    let consul = Http::new(address);
    let target = "/v1/health/service/web?passing";
    let first = consul.get(target).await;
    assert!(ids(&first).is_empty() && index(&first) > 0);

    let reader = block(&member, &consul, target).await;
    for name in ["config/web", "services/web2/a", "services/we/a", "services/web/a"] {
        member.put(name, json!({"address": "h:1"})).await.ok();
    }
    assert_eq!(ids(&answer_of(reader).await), ["a"]);

    let reader = block(&member, &consul, target).await;
    member.put("drains/web/a", json!({"reason": "a new disk"})).await.ok();
    assert!(ids(&answer_of(reader).await).is_empty());
    let critical = body(&consul.get("/v1/health/state/critical").await);
    assert_eq!(
        [&critical[0]["CheckID"], &critical[0]["Notes"], &critical[1]],
        [&json!("_service_maintenance:a"), &json!("a new disk"), &Value::Null]
    );

    let before = index(&consul.get(target).await);
    member.delete("services/web2/a").await.ok();
    let timed_out = consul.get(&format!("{target}&index={before}&wait=0.05s")).await;
    assert_eq!(index(&timed_out), before);
}

#[tokio::test]
async fn an_index_from_another_store_blocks_until_the_next_change() {
    let (member, address) = member_with(&[]).await;
    let consul = Http::new(address);
    consul.get("/v1/catalog/services").await;
    let before = member.status().await.watchers;
    let target = format!("/v1/health/service/web?index={}", u64::MAX);
    let reader = tokio::spawn(async move { consul.get(&target).await });
    until("the query blocks", async || member.status().await.watchers > before).await;
    member.put("services/web/a", json!({"address": "h:1"})).await.ok();
    assert_eq!(ids(&answer_of(reader).await), ["a"]);
}

#[tokio::test]
async fn a_replicaset_is_a_service_whose_tags_follow_its_master() {
    let (member, address) = member_with(&[]).await;
    let consul = Http::new(address);
    let report = async |id: &str, role: &str, term: u64, lag: u64| {
        let report =
            json!({"replicaset": "s-1", "address": format!("{id}:6379"), "role": role, "term": term, "lag": lag});
        member
            .put(&format!("clusters/my-shop/instances/{id}"), report)
            .await
            .ok();
    };
    report("a", "master", 1, 0).await;
    report("b", "replica", 1, 0).await;
    let [master, replica] =
        ["master", "replica"].map(|tag| format!("/v1/health/service/my-shop-s-1?passing&tag={tag}"));
    assert_eq!(ids(&consul.get(&master).await), ["a"]);
    assert_eq!(ids(&consul.get(&replica).await), ["b"]);
    assert_eq!(
        body(&consul.get("/v1/catalog/services").await),
        json!({"my-shop-s-1": ["master", "replica"]})
    );

    let before = index(&consul.get(&master).await);
    report("b", "replica", 1, 3).await;
    assert_eq!(index(&consul.get(&master).await), before);

    let reader = block(&member, &consul, &master).await;
    report("b", "master", 2, 0).await;
    assert_eq!(ids(&answer_of(reader).await), ["b"]);
    // The old master has not stepped down, so it is fit for neither role.
    assert!(ids(&consul.get(&replica).await).is_empty());

    let impostor = json!({"address": "x:1", "tags": ["master"]});
    member.put("services/my-shop-s-1/x", impostor).await.ok();
    assert_refused(&consul.get(&master).await, 409, "clusters/my-shop");
    assert_eq!(body(&consul.get("/v1/catalog/services").await), json!({}));
}

#[tokio::test]
async fn a_token_is_taken_in_each_of_consuls_places_and_sees_only_its_grants() {
    let files = Secrets::new(&[("root", ROOT)]);
    let (member, address) = member_with(&["--root-token-file", &files.path("root")]).await;
    let (root, consul) = (member.bearer(ROOT), Http::new(address));
    for name in ["services/web/a", "services/vault/a"] {
        root.put(name, json!({"address": "h:1"})).await.ok();
    }
    let secret = secret(&root, json!({"name": "proxy", "read": ["services/web"]})).await;
    let proxy = consul.header("x-consul-token", &secret);
    for reply in [
        proxy.get("/v1/catalog/services").await,
        consul.bearer(&secret).get("/v1/catalog/services").await,
        consul.get(&format!("/v1/catalog/services?token={secret}")).await,
    ] {
        assert_eq!(body(&reply), json!({"web": []}));
    }
    for target in ["health/state/any", "health/node/h", "catalog/node/h"] {
        let text = proxy.get(&format!("/v1/{target}")).await.text;
        assert!(text.contains("web") && !text.contains("vault"), "{text}");
    }
    assert_refused(&proxy.get("/v1/health/service/vault").await, 403, "Permission denied");
    assert_refused(&consul.get("/v1/health/service/web").await, 403, "ACL not found");

    let reader = block(&root, &proxy, "/v1/health/service/web?stale").await;
    root.send("DELETE", "/v1/tokens/proxy", "").await.ok();
    assert_refused(&answer_of(reader).await, 403, "ACL not found");
    assert!(!member.process().stderr().contains(&secret));
}

#[tokio::test]
async fn what_would_get_a_wrong_answer_is_refused_with_its_cause() {
    let (_member, address) = member_with(&["--consul-datacenter", "east"]).await;
    let consul = Http::new(address);
    for (target, cause) in [
        ("health/service/web?filter=a", "filter"),
        ("health/service/web?node-meta=a:b", "node-meta"),
        ("health/service/web?dc=dc1", "\"east\""),
        ("health/service/web?ns=shop", "namespaces"),
        ("health/service/web?passing=maybe", "passing"),
        ("health/service/web?index=-1", "index"),
        ("health/service/web?wait=5", "wait"),
        ("health/service/web?stale&consistent", "not both"),
        ("health/service/", "empty"),
        ("health/service/a%2Fb", "slash"),
        ("kv/", "Missing key"),
        ("kv/%ff", "UTF-8"),
        ("session/list?index=1", "blocking"),
        ("agent/services", "waypost agent"),
        ("sections/a", "/v1/sections/a"),
    ] {
        assert_refused(&consul.get(&format!("/v1/{target}")).await, 400, cause);
    }
    assert_refused(&consul.send("PUT", "/v1/txn", "[]").await, 400, "PUT");
    let harmless = "/v1/health/service/web?dc=east&filter=&index=0&near=_agent&unknown=1";
    assert!(ids(&consul.get(harmless).await).is_empty());
    let from_a_page = consul.header("origin", "https://elsewhere.example");
    assert_refused(&from_a_page.get("/v1/catalog/services").await, 403, "--cors-origin");
}

#[tokio::test]
async fn the_port_is_not_opened_beyond_loopback_without_tokens() {
    let upstream = format!("http://{}", free_address());
    for words in [&["serve"][..], &["relay", "--upstream", &upstream]] {
        let run = Process::run(waypost().args(words).arg("--consul-listen=0.0.0.0:0")).await;
        assert!(
            run.code == Some(2) && run.stderr.contains("0.0.0.0:0 is not a loopback"),
            "{run:?}"
        );
    }
}

#[tokio::test]
async fn a_relay_follows_changes_and_gives_stale_answers_while_the_group_is_down() {
    let mut member = Member::alone(&[]).await;
    let address = free_address();
    let listen = format!("--consul-listen={address}");
    let relay = Member::relay(&member.url(), &["--prefix", "services/web", &listen]);
    relay.ready().await;
    let consul = Http::new(address);
    let reader = block(&relay, &consul, "/v1/health/service/web?passing").await;
    member.put("services/web/a", json!({"address": "h:1"})).await.ok();
    let fresh = answer_of(reader).await;
    assert_eq!(ids(&fresh), ["a"]);
    assert_eq!(fresh.header("x-consul-knownleader"), "true");
    for target in ["/v1/health/service/other", "/v1/catalog/services"] {
        assert_refused(&consul.get(target).await, 403, "services/web");
    }

    member.kill();
    relay.answers("/readyz", 503).await;
    assert_eq!(consul.get("/v1/health/service/web").await.status, 500);
    assert_eq!(body(&consul.get("/v1/status/leader").await), "");
    let stale = consul.get("/v1/health/service/web?stale").await;
    assert_eq!(ids(&stale), ["a"]);
    assert_eq!(stale.header("x-consul-knownleader"), "false");
    assert_ne!(stale.header("x-consul-lastcontact"), "0");
}
