//! `waypost agent`

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};
use waypost_tests::{Folder, Http, Member, Process, Secrets, free_address, until, until_ok};

use super::{agent_of, answer_of, assert_refused, block, body, get, ids, put, session};
use crate::{
    column,
    tokens::{ROOT, secret},
};

/// Waits until the checks of `service` have these statuses, in the order of their ids.
async fn checks_become(consul: &Http, service: &str, expected: Value) {
    until_ok("the checks have their statuses", async || {
        let checks = get(consul, &format!("health/checks/{service}")).await;
        if column(&checks, "Status") == expected {
            Ok(())
        } else {
            Err(checks)
        }
    })
    .await;
}

#[tokio::test]
async fn it_runs_the_checks_of_its_files_and_reads_those_again_on_sighup() {
    let member = Member::alone(&[]).await;
    let port = free_address();
    let listener = std::net::TcpListener::bind(port).unwrap();
    let dir = Folder::with(&[
        ("code", "0"),
        ("consul.hcl", "datacenter = \"dc1\""),
        (".web.json.swp", "{"),
    ]);
    let web = json!({"service": {"name": "web", "port": 80, "tags": ["blue"], "meta": {"A_b": "c"}, "checks": [
        {"http": format!("{}/v1/sections/up", member.url()), "interval": "1s"},
        {"tcp": port, "interval": "1s"},
        {"args": ["sh", "-c", "exit $(cat \"$0\")", dir.path("code")], "interval": "1s"},
    ]}});
    dir.write("web.json", format!("\u{feff}{web}\r\n"));
    member.put("up", 1).await.ok();
    let agent = agent_of(&member, &["--services", dir.root()]).await;
    let consul = agent.consul();
    checks_become(&consul, "web", json!(["passing", "passing", "passing"])).await;
    let endpoint = member.get("/v1/services/web").await.ok()["service"]["endpoints"][0].take();
    assert_eq!(
        [&endpoint["id"], &endpoint["address"], &endpoint["meta"]["A_b"]],
        ["web@host", "10.0.0.7:80", "c"]
    );

    dir.write("code", "1");
    checks_become(&consul, "web", json!(["passing", "passing", "warning"])).await;
    assert!(ids(&consul.get("/v1/health/service/web?passing").await).is_empty());
    assert_eq!(
        member.read("services/web/web@host").await.ok()["value"]["healthy"],
        true
    );
    assert_eq!(consul.get("/v1/agent/health/service/name/web").await.status, 429);
    drop(listener);
    member.delete("up").await.ok();
    checks_become(&consul, "web", json!(["critical", "critical", "warning"])).await;
    assert_eq!(
        member.get("/v1/services/web").await.ok()["service"]["endpoints"],
        json!([])
    );

    std::fs::remove_file(dir.path("web.json")).unwrap();
    dir.write("db.hcl", "service {\n  name = \"db\"\n  prot = 1\n}\n");
    agent.process().signal(Signal::HUP);
    agent.process().prints("db.hcl").await;
    assert_eq!(get(&consul, "catalog/services").await, json!({"web": ["blue"]}));
    let service = |name| format!("service {{\n  name = \"{name}\" # no port\n  check {{\n    ttl = \"1h\"\n  }}\n}}\n");
    dir.write("db.hcl", service("db") + &service("cron"));
    agent.process().signal(Signal::HUP);
    until("the services follow the files", async || {
        get(&consul, "catalog/services").await == json!({"cron": [], "db": []})
    })
    .await;
}

#[tokio::test]
async fn a_bad_service_file_stops_it_at_the_start_with_the_file_and_the_cause() {
    let twice = json!({"services": [{"name": "a"}, {"name": "b", "id": "a"}]}).to_string();
    let brackets = format!("a = {}", "[".repeat(200_000));
    for (file, text, cause) in [
        ("a.json", r#"{"service": {"name": "a",}}"#, "line 1"),
        ("a.json", r#"{"service": {"name": "a", "port": 70000}}"#, "Port"),
        (
            "a.json",
            r#"{"service": {"name": "a", "check": {"http": "http://h/"}}}"#,
            "Interval",
        ),
        (
            "a.json",
            r#"{"service": {"name": "a", "connect": {"native": true}}}"#,
            "connect",
        ),
        (
            "a.json",
            r#"{"check": {"name": "c", "ttl": "1s", "service_id": "b"}}"#,
            "Unknown service",
        ),
        ("a.json", &twice, "two services"),
        ("a.hcl", "service {", "line 1"),
        ("a.hcl", &brackets, "depth"),
        (
            "a.hcl",
            r#"service { name = "a" connect { sidecar_service {} } }"#,
            "connect",
        ),
        (
            "a.hcl",
            r#"services = [{ name = "a" prot = 1 }, { name = "b" prot = 1 }]"#,
            r#"the service "b""#,
        ),
    ] {
        let dir = Folder::with(&[(file, text)]);
        let mut agent = Member::new_agent(
            "host",
            &format!("http://{}", free_address()),
            &["--services", dir.root()],
        );
        agent.start();
        agent.exit().await.failed(&[file, cause]);
    }
}

#[tokio::test]
async fn its_services_outlast_its_restart_without_a_flap_and_go_when_it_stays_down() {
    let member = Member::new("n1", &[]).with_consul().running().await;
    let mut agent = agent_of(&member, &["--ttl", "4s"]).await;
    let consul = agent.consul();
    let checks = json!([{"TTL": "1h"}, {"TCP": member.address, "Interval": "1s", "SuccessBeforePassing": 2}]);
    put(
        &consul,
        "agent/service/register",
        json!({"Name": "web", "ID": "a/1", "Port": 80, "Checks": checks}),
    )
    .await;
    assert!(ids(&consul.get("/v1/health/service/web?passing").await).is_empty());
    put(&consul, "agent/check/pass/service:a/1:1?note=fine", "").await;
    checks_become(&consul, "web", json!(["passing", "passing"])).await;

    let name = "services/web/a%252F1@host";
    let mut stream = member.stream("/v1/watch?prefix=services").await;
    let before = stream.expect("snapshot").await.data()["sections"][0].take();
    for is_graceful in [true, false] {
        if is_graceful {
            agent.stop().await.ok();
        } else {
            agent.kill();
        }
        agent.start();
        let taken_over = stream.expect("commit").await.data()["changes"][0].take();
        assert_eq!(taken_over["value"], before["value"]);
        assert_ne!(taken_over["lease"], before["lease"]);
    }
    agent.ready().await;
    put(
        &consul,
        "agent/check/update/service:a/1:1",
        json!({"Status": "critical", "Output": "full"}),
    )
    .await;
    assert_eq!(
        member.read(name).await.ok()["value"]["detail"],
        "Service 'web' check: full"
    );
    agent.kill();
    member.answers(&format!("/v1/sections/{name}"), 404).await;
}

#[tokio::test]
async fn while_the_group_is_down_it_serves_its_copy_as_stale_and_takes_registrations() {
    let mut member = Member::alone(&[]).await;
    let mut agent = agent_of(&member, &[]).await;
    let consul = agent.consul();
    put(&consul, "kv/a", "1").await;
    let holder = session(&consul, json!({"TTL": "1h"})).await;
    put(&consul, &format!("kv/job/lock?acquire={holder}"), "me").await;
    let lapsing = json!({"name": "web", "port": 80, "check": {"ttl": "1s", "status": "passing"}});
    put(&consul, "agent/service/register", lapsing).await;
    checks_become(&consul, "web", json!(["critical"])).await;

    agent.stop().await.ok();
    member.kill();
    agent.start();
    agent.answers("/v1/sections/a?consistency=local", 200).await;
    for target in ["/v1/kv/a", "/v1/health/service/web"] {
        let stale = consul.get(target).await;
        assert_eq!(body(&stale).as_array().unwrap().len(), 1);
        assert_eq!(stale.header("x-consul-knownleader"), "false");
    }
    for target in ["/v1/kv/job/lock", "/v1/kv/job/lock?raw", "/v1/kv/job?recurse"] {
        assert_refused(&consul.get(target).await, 500, "is locked");
    }
    assert_eq!(consul.get("/v1/kv/job/lock?stale&raw").await.text, "me");
    assert_eq!(get(&consul, "kv/job?keys").await, json!(["job/lock"]));
    assert_eq!(consul.get("/v1/kv/a?consistent").await.status, 500);
    assert_eq!(consul.send("PUT", "/v1/kv/a", "2").await.status, 500);
    put(&consul, "agent/service/register", json!({"Name": "db", "Port": 5432})).await;

    let waiting = block(&agent, &consul, "/v1/kv/a?dc=dc1").await;

    member.start();
    member.answers("/v1/sections/services/db/db@host", 200).await;
    agent.ready().await;
    put(&consul, &format!("kv/a?acquire={holder}"), "me").await;
    assert_eq!(body(&answer_of(waiting).await)[0]["Session"], holder);
}

#[tokio::test]
async fn a_failure_that_the_group_has_not_heard_of_outlasts_a_restart() {
    let mut member = Member::alone(&[]).await;
    let mut agent = agent_of(&member, &[]).await;
    let consul = agent.consul();
    let web = json!({"name": "web", "port": 80, "check": {"ttl": "1h", "status": "passing"}});
    put(&consul, "agent/service/register", web).await;
    checks_become(&consul, "web", json!(["passing"])).await;
    member.kill();
    put(&consul, "agent/check/fail/service:web", "").await;
    agent.kill();
    agent.start();
    member.start();
    agent.ready().await;
    checks_become(&consul, "web", json!(["critical"])).await;
}

#[tokio::test]
async fn a_restart_replaces_what_has_changed_in_the_files_and_removes_what_has_gone() {
    let member = Member::new("n1", &[]).with_consul().running().await;
    let files = |services: Value| json!({"services": services}).to_string();
    let dir = Folder::with(&[(
        "a.json",
        &files(json!([{"name": "web", "port": 1}, {"name": "db", "port": 1}])),
    )]);
    let mut agent = agent_of(&member, &["--services", dir.root(), "--ttl", "1h"]).await;
    member.answers("/v1/sections/services/web/web@host", 200).await;
    put(&agent.consul(), "agent/service/maintenance/db?enable=true", "").await;
    let entry = |name| json!({"Node": "host", "Address": "10.0.0.7", "Service": {"Service": name, "Port": 1}});
    put(&member.consul(), "catalog/register", entry("mail")).await;
    let over_the_agents = member
        .consul()
        .send("PUT", "/v1/catalog/register", entry("web").to_string())
        .await;
    assert_refused(&over_the_agents, 409, "an agent keeps");

    agent.kill();
    let mut clone = Member::new_agent("clone", &member.url(), &[]);
    std::fs::create_dir_all(clone.data_dir()).unwrap();
    std::fs::copy(agent.data_dir().join("agent.json"), clone.data_dir().join("agent.json")).unwrap();
    clone.start();
    clone.ready().await;
    put(&clone.consul(), "agent/service/register", json!({"Name": "other"})).await;
    member.answers("/v1/sections/services/other/other@clone", 200).await;
    member.read("drains/db/db@host").await.ok();

    dir.write(
        "a.json",
        files(json!([{"name": "web", "port": 2}, {"name": "mail", "port": 2}])),
    );
    agent.start();
    member.answers("/v1/sections/drains/db/db@host", 404).await;
    let services = get(&member.consul(), "catalog/node/HOST").await["Services"].take();
    let ports = services
        .as_object()
        .unwrap()
        .iter()
        .map(|(id, it)| (id.clone(), it["Port"].clone()));
    assert_eq!(Value::from_iter(ports), json!({"mail": 2, "web": 2}));
}

#[tokio::test]
async fn a_refused_failure_withdraws_the_service_and_a_refused_removal_is_tried_again() {
    let files = Secrets::new(&[("root", ROOT)]);
    let member = Member::alone(&["--root-token-file", &files.path("root")]).await;
    let root = member.bearer(ROOT);
    let token = json!({"name": "agent", "read": [""], "write": ["services"], "limits": {"quota_bytes": 2500}});
    let tokens = Folder::with(&[("own", &secret(&root, token).await)]);
    let agent = agent_of(&member, &["--token-file", &tokens.path("own")]).await;
    let consul = agent.consul().bearer(ROOT);
    let web = json!({"name": "web", "port": 80, "check": {"ttl": "1h", "status": "passing"}});
    put(&consul, "agent/service/register", web).await;
    for (word, output_bytes, status) in [
        ("passing", 0, 200),
        ("warning", 4000, 200),
        ("critical", 4000, 404),
        ("passing", 0, 200),
    ] {
        let update = json!({"Status": word, "Output": "x".repeat(output_bytes)});
        put(&consul, "agent/check/update/service:web", update).await;
        until("the group shows it", async || {
            root.get("/v1/sections/services/web/web@host").await.status == status
        })
        .await;
        put(&consul, "agent/maintenance?enable=false", "").await;
    }

    let grant = async |write: Value| {
        root.send("PATCH", "/v1/tokens/agent", json!({"write": write}).to_string())
            .await
            .ok()
    };
    grant(json!([])).await;
    put(&consul, "agent/service/deregister/web", "").await;
    agent.process().prints("may not write").await;
    grant(json!(["services"])).await;
    until("it is removed", async || {
        root.get("/v1/sections/services/web/web@host").await.status == 404
    })
    .await;
}

#[tokio::test]
async fn a_caller_changes_only_what_its_token_may_write_and_never_runs_a_command() {
    let files = Secrets::new(&[("root", ROOT)]);
    let member = Member::alone(&["--root-token-file", &files.path("root")]).await;
    let root = member.bearer(ROOT);
    let own = secret(
        &root,
        json!({"name": "agent", "read": [""], "write": ["services/web", "services/db"]}),
    )
    .await;
    let web = secret(&root, json!({"name": "web", "write": ["services/web"]})).await;
    let tokens = Folder::with(&[("own", &own), ("default", &web)]);
    let flags = [
        "--token-file",
        &tokens.path("own"),
        "--default-token-file",
        &tokens.path("default"),
    ];
    let agent = agent_of(&member, &flags).await;
    let (consul, admin) = (agent.consul(), agent.consul().bearer(ROOT));
    put(
        &admin,
        "agent/service/register",
        json!({"Name": "db", "Check": {"TTL": "1h"}}),
    )
    .await;
    put(&consul, "agent/service/register", json!({"Name": "web"})).await;
    let stolen_check = json!({"Name": "web", "Check": {"CheckID": "service:db", "TTL": "1s"}});
    let command = json!({"Name": "web", "Check": {"Args": ["true"], "Interval": "1s"}});
    for (route, content, status) in [
        ("service/register", json!({"Name": "db", "ID": "other"}), 403),
        ("service/register", json!({"Name": "web", "ID": "db"}), 403),
        ("service/register", stolen_check, 403),
        ("service/deregister/db", Value::Null, 403),
        ("check/pass/service:db", Value::Null, 403),
        ("check/register", json!({"Name": "disk", "TTL": "1s"}), 403),
        ("maintenance?enable=true", Value::Null, 403),
        ("service/register", command, 400),
        ("check/pass/unknown", Value::Null, 404),
    ] {
        let reply = consul
            .send("PUT", &format!("/v1/agent/{route}"), content.to_string())
            .await;
        assert_eq!(reply.status, status, "{route}: {}", reply.text);
    }
    let beyond_its_own = admin
        .send("PUT", "/v1/agent/service/register", r#"{"Name":"mail"}"#)
        .await;
    assert_refused(&beyond_its_own, 403, "the group refuses the agent");
    let names = async |consul| Vec::from_iter(get(consul, "agent/services").await.as_object().unwrap().keys().cloned());
    assert_eq!(
        [names(&consul).await, names(&admin).await],
        [vec!["web"], vec!["db", "web"]]
    );
    let rebound = consul
        .header("host", "attacker.example")
        .get("/v1/agent/services")
        .await;
    assert_refused(&rebound, 403, "--allow-host");
}

#[tokio::test]
async fn an_http_check_sends_its_method_and_headers_and_may_take_any_certificate() {
    let [_, certificate, key] = Secrets::certificates().await;
    let files = Secrets::new(&[("cert", &certificate), ("key", &key), ("root", ROOT)]);
    let [cert, key, root] = ["cert", "key", "root"].map(|name| files.path(name));
    let mut target = Member::new(
        "n1",
        &["--tls-cert", &cert, "--tls-key", &key, "--root-token-file", &root],
    );
    target.start();
    let member = Member::alone(&[]).await;
    let agent = agent_of(&member, &[]).await;
    let check = |skips: bool, method: &str, secret: &str| {
        json!({
            "HTTP": format!("https://{}/v1/sections/a", target.address), "Interval": "1s", "TLSSkipVerify": skips,
            "Method": method, "Body": "1", "Header": {"Authorization": [format!("Bearer {secret}")]},
        })
    };
    let checks = [
        check(true, "PUT", ROOT),
        check(false, "PUT", ROOT),
        check(true, "POST", ROOT),
        check(true, "PUT", "x"),
    ];
    put(
        &agent.consul(),
        "agent/service/register",
        json!({"Name": "web", "Checks": checks}),
    )
    .await;
    until_ok("each check has its result", async || {
        let outputs = column(&get(&agent.consul(), "health/checks/web").await, "Output");
        let has = |at: usize, text| outputs[at].as_str().unwrap().contains(text);
        if has(1, "TLS") && has(2, "405") && has(3, "401") {
            Ok(())
        } else {
            Err(outputs)
        }
    })
    .await;
    checks_become(
        &agent.consul(),
        "web",
        json!(["passing", "critical", "critical", "critical"]),
    )
    .await;
    assert!(!member.get("/v1/snapshot").await.text.contains(ROOT));
}

#[tokio::test]
async fn it_answers_consuls_names_in_dns() {
    let member = Member::alone(&[]).await;
    let agent = agent_of(&member, &[]).await;
    for service in [
        json!({"Name": "Web", "ID": "a", "Port": 80, "Tags": ["v1.2"], "Weights": {"Passing": 5, "Warning": 1}}),
        json!({"Name": "Web", "ID": "b", "Port": 81, "Address": "::1"}),
        json!({"Name": "down", "Port": 1, "Check": {"TTL": "1h"}}),
    ] {
        put(&agent.consul(), "agent/service/register", service).await;
    }
    for (id, node, address) in [
        ("a", "twice", "10.0.0.1"),
        ("b", "twice", "10.0.0.2"),
        ("c", "blank", ""),
    ] {
        let registration = json!({"consul": {"id": id, "node": node, "node_address": address}});
        agent.put(&format!("services/other/{id}"), registration).await.ok();
    }
    let report = json!({"replicaset": "s1", "address": "10.0.0.9:6379", "role": "master"});
    agent.put("clusters/shop/instances/a", report).await.ok();
    agent.read("clusters/shop/instances/a").await.ok();
    let server = [
        format!("@{}", agent.address.ip()),
        format!("-p{}", agent.dns_address().port()),
    ];
    let srv = "SRV 1 5 80 0a000007.addr.dc1.consul.";
    for (query, expected) in [
        ("web.service.consul", "A 10.0.0.7"),
        ("+tcp web.service.dc1.consul AAAA", "AAAA ::1"),
        ("v1.2.web.service.consul SRV", srv),
        ("_web._tcp.service.consul SRV", srv),
        ("_web._tcp.consul SRV", srv),
        ("0a000007.addr.dc1.consul", "A 10.0.0.7"),
        ("HOST.node.consul", "A 10.0.0.7"),
        ("master.shop-s1.service.consul", "A 10.0.0.9"),
        ("web.service.waypost", "A 10.0.0.7"),
        ("service.consul", "NOERROR"),
        ("other.web.service.consul", "NXDOMAIN"),
        ("twice.node.consul", "NXDOMAIN"),
        ("blank.node.consul", "NXDOMAIN"),
        ("down.service.consul", "NXDOMAIN"),
        ("web.service.dc2.consul", "NXDOMAIN"),
    ] {
        let answer = Process::run(Command::new("dig").arg("-r").args(&server).args(query.split(' ')))
            .await
            .ok();
        let answer = answer.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(answer.contains(expected), "{query}: {answer}");
    }
}
