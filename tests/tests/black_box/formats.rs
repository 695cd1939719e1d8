//! Files of every format that a release has written, from `tests/fixtures`.

use std::{fs, path::Path, process::Command, time::Duration};

use serde_json::{Map, Value, json};
use tokio::time::timeout;
use waypost_client::Client;
use waypost_tests::{Folder, Http, Member, Mosquitto, Process, example, free_address, in_project, until};

use crate::{
    column,
    masters::module::{ROUTER, tarantool},
    render::pair,
};

const EXACT: &str = r#"{"z":1.10,"a":9007199254740993,"text":"naïve ☃"}"#;

fn sample(name: &str) -> String {
    in_project(&format!("tests/fixtures/format-1/{name}"))
}

async fn copy(name: &str, to: impl AsRef<Path>) {
    Process::run(Command::new("cp").args(["-R", &sample(name)]).arg(to.as_ref()))
        .await
        .ok();
}

fn answers() -> Map<String, Value> {
    answers_in("answers.json")
}

/// Reads what an earlier release answered, and adds the one alert that its cluster now gets for having no sidecars.
fn answers_in(file: &str) -> Map<String, Value> {
    let mut answers: Map<String, Value> = serde_json::from_slice(&fs::read(sample(file)).unwrap()).unwrap();
    let alerts = answers["/v1/clusters/shop"]["cluster"]["alerts"]
        .as_array_mut()
        .unwrap();
    alerts.push(json!({"code": "master_not_reporting", "instance": "a"}));
    answers
}

fn as_app(member: &Member) -> Http {
    member.bearer(fs::read_to_string(sample("token")).unwrap().trim())
}

/// A later release may add fields.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => then
            .iter()
            .all(|(key, then)| now.get(key).is_some_and(|now| includes(now, then))),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

fn guarded(files: &Folder) -> Member {
    Member::new(
        "n1",
        &["--root-token-file", &files.write("root", "the-root-token-of-this-test")],
    )
}

/// What no read shows whole: the digits, the token's secret, the fence and the schema.
async fn keeps_its_rules(member: &Member, root: &Http) {
    assert_eq!(as_app(member).read("config/exact?raw=true").await.text.trim(), EXACT);
    as_app(member).read("fenced").await.problem(403, "forbidden");
    assert_eq!(root.put("fenced?term=6", 1).await.problem(409, "stale_term")["term"], 7);
    root.put("config/limits", r#"{"burst":0}"#)
        .await
        .problem(422, "invalid_section");
    root.put("config/limits", r#"{"burst":1}"#).await.ok();
}

#[tokio::test]
async fn a_data_directory_of_format_1_opens_whole() {
    let files = Folder::with(&[]);
    let mut member = guarded(&files);
    copy("member", member.data_dir()).await;
    member.start();
    member.ready().await;
    let root = member.bearer(&files.read("root"));
    assert!(answers().len() > 5);
    for (target, then) in answers() {
        let now = root.get(&target).await.ok();
        assert!(includes(&now, &then), "{target} was {then}, and is {now}");
    }
    let leased = root.read("services/api/api-1").await.ok();
    let lease = leased["lease"].as_str().unwrap();
    as_app(&member)
        .post(&format!("/v1/leases/{lease}/renew"), "")
        .await
        .ok();
    keeps_its_rules(&member, &root).await;
}

/// The first kills fall into the start and the rise of the feature level. The later ones fall among writes, while old rows
/// are dropped and the commit log is trimmed.
#[tokio::test]
async fn a_data_directory_of_format_1_loses_nothing_to_kills_on_its_way_to_format_2() {
    let files = Folder::with(&[]);
    let mut member = guarded(&files);
    member.flags.push("--retain-commits=20".into());
    copy("member", member.data_dir()).await;
    let root = member.bearer(&files.read("root"));
    let keyed = |number: usize| root.header("idempotency-key", &number.to_string());
    let mut acknowledged = Vec::new();
    for kill_after_ms in (0..24).map(|round| round * 30) {
        member.start();
        let write = async {
            loop {
                let number = acknowledged.len();
                match keyed(number)
                    .try_send("PUT", "/v1/sections/churn", number.to_string())
                    .await
                {
                    Ok(reply) if reply.status == 200 => acknowledged.push(reply.ok()),
                    _ => tokio::task::yield_now().await,
                }
            }
        };
        let _ = timeout(Duration::from_millis(kill_after_ms), write).await;
        member.kill();
    }
    member.start();
    member.ready().await;
    // This repeats every write, and makes enough more that the log is trimmed even on a slow machine.
    for number in 0..acknowledged.len() + 50 {
        let written = keyed(number).put("churn", number).await.ok();
        assert!(
            acknowledged.get(number).is_none_or(|first| *first == written),
            "{number}"
        );
    }
    assert!(
        fs::read_to_string(member.data_dir().join("FORMAT"))
            .unwrap()
            .contains("format 2")
    );
    let history = root.get("/v1/history/churn").await.ok();
    assert_eq!(history["history"].as_array().unwrap().len(), 32);
    for (target, mut then) in answers() {
        if ["/v1/sections/", "/v1/history/", "/v1/tokens"]
            .iter()
            .any(|route| target.starts_with(route))
        {
            then.as_object_mut().unwrap().remove("cursor");
            let now = root.get(&target).await.ok();
            assert!(includes(&now, &then), "{target} was {then}, and is {now}");
        }
    }
    let leased = root.read("services/api/api-1").await.ok();
    let renewal = format!("/v1/leases/{}/renew", leased["lease"].as_str().unwrap());
    as_app(&member).post(&renewal, "").await.ok();
    keeps_its_rules(&member, &root).await;
}

#[tokio::test]
async fn a_data_directory_of_format_2_opens_whole() {
    let files = Folder::with(&[]);
    let mut member = guarded(&files);
    copy("../format-2/member", member.data_dir()).await;
    member.start();
    member.ready().await;
    let root = member.bearer(&files.read("root"));
    let answers = answers_in("../format-2/answers.json");
    assert_eq!(answers["/v1/tokens"]["tokens"][2]["no_backup"], true);
    for (target, then) in answers {
        let now = root.get(&target).await.ok();
        assert!(includes(&now, &then), "{target} was {then}, and is {now}");
    }
    keeps_its_rules(&member, &root).await;
}

#[tokio::test]
async fn a_backup_of_format_1_restores_whole() {
    let files = Folder::with(&[]);
    let mut member = guarded(&files);
    member.start();
    member.ready().await;
    member
        .cli(&["restore", &sample("backup"), "--token-file", &files.path("root")])
        .await
        .ok();
    let root = member.bearer(&files.read("root"));
    let mut answers = answers();
    let sections = answers["/v1/snapshot"]["sections"].as_array_mut().unwrap();
    sections.retain(|section| section["lease"].is_null());
    let now = root.get("/v1/snapshot").await.ok()["sections"].take();
    let then = json!(sections);
    for field in ["name", "value"] {
        assert_eq!(column(&now, field), column(&then, field));
    }
    for version in answers["/v1/history/config/limits"]["history"].as_array().unwrap() {
        let target = format!("/v1/sections/config/limits?version={}", version["version"]);
        assert_eq!(
            root.get(&target).await.ok()["value"],
            answers[&target]["value"],
            "{target}"
        );
    }
    keeps_its_rules(&member, &root).await;
}

#[tokio::test]
async fn a_relay_and_a_mirror_start_from_files_of_format_1_with_no_upstream() {
    let nowhere = format!("http://{}", free_address());
    let mut relay = Member::new_relay(&nowhere, &[]);
    copy("relay", relay.data_dir()).await;
    relay.start();
    let target = "/v1/snapshot?prefix=config&consistency=local";
    let is_served = async || {
        as_app(&relay)
            .try_send("GET", target, "")
            .await
            .is_ok_and(|reply| reply.status == 200)
    };
    until("the relay has read its files", is_served).await;
    let mut then = answers()["/v1/snapshot"].take();
    then["sections"]
        .as_array_mut()
        .unwrap()
        .retain(|section| section["name"].as_str().unwrap().starts_with("config/"));
    let now = as_app(&relay).get(target).await.ok();
    assert!(includes(&now, &then), "it was {then}, and is {now}");

    let files = Folder::with(&[]);
    copy("cache", files.path("cache")).await;
    let program = Process::start(
        example("limits")
            .current_dir(files.root())
            .env("WAYPOST_ENDPOINTS", nowhere),
    );
    program.prints("burst: 50\n").await;
}

#[tokio::test]
async fn an_outbox_of_format_1_delivers_what_it_holds_and_no_more() {
    let mosquitto = Mosquitto::new();
    let files = Folder::with(&[]);
    copy("outbox", files.path("outbox")).await;
    let _broker = mosquitto.start().await;
    Process::run(mosquitto.reader("readings").arg("-E")).await.ok();
    let mut program = example("mqtt-outbox");
    program.args([mosquitto.address.to_string(), files.path("outbox")]);
    Process::start(&mut program).with_input("six\n").finish().await.ok();
    let delivered = Process::run(mosquitto.reader("readings").args(["-C", "4"])).await.ok();
    assert_eq!(delivered, "three\nfour\nfünf\nsix\n");
}

/// Checks what the directory `consul-member` and its backup both hold.
async fn has_consuls_records(member: &Member) {
    let key = member.consul().get("/v1/kv/app/flagged").await.text;
    assert!(key.contains(r#""Flags":42,"Value":"bmHDr3Zl""#), "{key}");
    let service = member.consul().get("/v1/catalog/service/db").await.text;
    assert!(
        service.contains(r#""Node":"db-host","Address":"10.0.0.9""#),
        "{service}"
    );
    assert_eq!(
        member.read("config/limits?raw=true").await.text.trim(),
        r#"{"burst":1,"exact":1.10}"#
    );
    assert_eq!(member.read("app/flagged?version=2").await.ok()["value"], "one");
    assert_eq!(
        member.get("/v1/events?prefix=services/db").await.ok()["events"][0]["detail"],
        "a new disk"
    );
    let token = member.get("/v1/tokens").await.ok()["tokens"][0].take();
    assert!(
        token["limits"]["leases"] == 5 && token["expires_at"].is_string(),
        "{token}"
    );
}

#[tokio::test]
async fn consuls_records_open_whole_from_a_data_directory_and_a_backup_of_format_2() {
    let member = Member::new("n1", &[]).with_consul();
    copy("../format-2/consul-member", member.data_dir()).await;
    let member = member.running().await;
    has_consuls_records(&member).await;
    let lock = member.consul().get("/v1/kv/app/lock").await.text;
    assert!(
        lock.contains(r#""Session":"671dc7ab-1c3d-65ab-e437-1f29171f4429""#),
        "{lock}"
    );
    assert!(
        member
            .consul()
            .get("/v1/session/list")
            .await
            .text
            .contains(r#""Name":"holder""#)
    );

    let restored = Member::new("n1", &[]).with_consul().running().await;
    restored.cli(&["restore", &sample("../format-2/backup")]).await.ok();
    has_consuls_records(&restored).await;
}

#[tokio::test]
async fn an_agent_and_a_renderer_start_from_files_of_format_1() {
    let mut member = Member::alone(&[]).await;
    let agent = Member::new_agent("host", &member.url(), &[]);
    copy("agent", agent.data_dir()).await;
    let _agent = agent.running().await;
    member.answers("/v1/sections/services/web/web@host", 200).await;
    assert_eq!(
        member.read("services/web/web@host").await.ok()["value"]["tags"],
        json!(["blue"])
    );

    // The cache's name depends on the destination, so a first render has to choose it.
    let files = Folder::with(&[]);
    let pair = pair(&files, "{{ section('config/limits', raw=true, default='') }}");
    let render = [
        "render",
        "--once",
        &pair,
        "--cache-dir",
        &files.path("cache"),
        "--request-timeout",
        "2s",
    ];
    member.cli(&render).await.ok();
    let cache = fs::read_dir(files.path("cache"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    copy("render-cache.json", cache).await;
    member.kill();
    member.cli(&render).await.ok();
    assert_eq!(files.read("out"), r#"{"burst":1,"exact":1.10}"#);
}

#[tokio::test]
async fn a_saved_baseline_keeps_a_rendered_file_from_a_new_group() {
    let member = Member::alone(&[]).await;
    let files = Folder::with(&[("out", "old")]);
    copy("render-baseline.json", files.path(".out.baseline")).await;
    let pair = pair(&files, "{{ section('config/limits', default='none') }}");
    member
        .cli(&["render", "--once", &pair])
        .await
        .failed(&["founded anew", "config/limits"]);
    assert_eq!(files.read("out"), "old");
}

#[tokio::test]
async fn a_tarantool_router_starts_from_a_saved_view() {
    let cache = Folder::with(&[]);
    copy("tarantool-cache.json", cache.path("my%20shop.json")).await;
    let (router, _dir) = tarantool(ROUTER, &[cache.root(), &format!("http://{}", free_address())]);
    router.prints(r#""uri":"user:secret@h:1""#).await;
}

#[tokio::test]
async fn a_subscriber_starts_from_a_cache_that_holds_a_candidate() {
    let files = Folder::with(&[]);
    copy("staged-cache", files.path("cache")).await;
    let client = Client::builder([format!("http://{}", free_address())])
        .cache_dir(files.path("cache"))
        .build()
        .unwrap();
    for (subscriber, value) in [("first", "2"), ("second", "1")] {
        let mirror = client.mirror("app").subscriber(subscriber).await.unwrap();
        assert_eq!(mirror.get("app/n").unwrap().value.to_string(), value, "{subscriber}");
    }
}
