//! Standard sections, and the views of them.

use futures_util::future::join_all;
use serde_json::{Value, json};
use waypost_client::Json;
use waypost_tests::{Member, until};

use crate::column;

pub(crate) fn topology() -> Value {
    json!({"bucket_count": 3000, "zones": {"east": {"west": 10}}, "replicasets": {"rs1": {"instances": {
        "a": {"address": "127.0.0.1:3301", "external_address": "a.shop.example:3301", "zone": "east"},
        "b": {"address": "127.0.0.1:3302", "zone": "west"},
    }}}})
}

pub(crate) fn report(port: u16, role: &str) -> Value {
    json!({"replicaset": "rs1", "address": format!("127.0.0.1:{port}"), "role": role})
}

#[tokio::test]
async fn standard_sections_are_checked_on_every_write_path() {
    let member = Member::alone(&[]).await;
    let before = member.put("services/api/a", r#"{"address":"h:1"}"#).await.cursor();
    let misspelt = r#"{"address":"h:1","wieght":2}"#;
    let refusals = [
        member.put("services/api/a", misspelt).await,
        member.put("services/api/a?dry_run=true", misspelt).await,
        member.merge("services/api/a", r#"{"wieght":2}"#).await,
        member.patch("services/api/a", r#"[{"op":"add","path":"/wieght","value":2}]"#).await,
        member.post("/v1/txn", format!(r#"{{"ops":[{{"op":"put","name":"x","value":1}},{{"op":"put","name":"services/api/b","value":{misspelt}}}]}}"#)).await,
    ];
    for refusal in refusals {
        assert_eq!(
            refusal.problem(422, "invalid_section")["errors"],
            json!([{"path": "/wieght", "message": "unknown field; did you mean \"weight\"?"}])
        );
    }
    member
        .put("services/api/a?text=true", "h:1")
        .await
        .problem(422, "invalid_section");
    for name in ["services/api", "clusters/shop/topolgy", "acks/x", "drains/a/b/c"] {
        member.put(name, "{}").await.problem(422, "invalid_section");
    }
    assert_eq!(member.get("/v1/snapshot").await.cursor(), before);

    let finished = member
        .cli(&["put", "clusters/c/topology", r#"{"replicaset":{},"zones":1}"#])
        .await;
    assert!(
        finished.code == Some(1)
            && [
                "/replicaset: unknown field",
                "/zones: must be",
                "/replicasets: is required"
            ]
            .iter()
            .all(|fault| finished.stderr.contains(fault)),
        "{finished:?}"
    );
}

#[tokio::test]
async fn a_bucket_count_changes_only_by_force() {
    let member = Member::alone(&[]).await;
    member.put("clusters/shop/topology", topology()).await.ok();
    for patch in [r#"{"bucket_count":10}"#, r#"{"bucket_count":null}"#] {
        assert_eq!(
            column(
                &member
                    .merge("clusters/shop/topology", patch)
                    .await
                    .problem(422, "invalid_section")["errors"],
                "path"
            ),
            json!(["/bucket_count"])
        );
    }
    member
        .merge("clusters/shop/topology?force=true", r#"{"bucket_count":10}"#)
        .await
        .ok();
    member
        .put("clusters/shop/topology", topology())
        .await
        .problem(422, "invalid_section");
    member
        .client()
        .txn()
        .put("clusters/shop/topology", &topology())
        .force()
        .await
        .unwrap();
}

#[tokio::test]
async fn a_claim_needs_a_term_and_a_higher_one_to_name_another_instance() {
    let member = Member::alone(&[]).await;
    let claim = async |query: &str, instance: &str| {
        member
            .put(
                &format!("clusters/shop/leaders/rs1?{query}"),
                json!({"instance": instance}),
            )
            .await
    };
    member.put("clusters/shop/topology", topology()).await.ok();
    claim("", "a").await.problem(422, "invalid_section");
    claim(&format!("term=1&lease={}", member.lease(60_000).await), "a")
        .await
        .problem(422, "invalid_section");
    claim("term=2", "a").await.ok();
    claim("term=2", "a").await.ok();
    assert_eq!(claim("term=2", "b").await.problem(409, "stale_term")["term"], 2);
    member
        .merge("clusters/shop/leaders/rs1?term=2", r#"{"instance":"b"}"#)
        .await
        .problem(409, "stale_term");
    claim("term=3", "b").await.ok();
    let replicaset = &member.get("/v1/clusters/shop").await.ok()["cluster"]["replicasets"]["rs1"];
    assert_eq!(
        (&replicaset["master"], &replicaset["master_source"], &replicaset["term"]),
        (&json!("b"), &json!("claimed"), &json!(3))
    );
}

#[tokio::test]
async fn a_service_fills_in_defaults_and_leaves_out_what_is_not_in_use() {
    let member = Member::alone(&[]).await;
    let empty = member.get("/v1/services/api").await;
    assert_eq!(
        empty.ok(),
        json!({"cursor": empty.cursor(), "changed": true, "service": {"name": "api", "endpoints": []}})
    );
    member
        .put(
            "services/api/a",
            r#"{"address":"h:1","external_address":"e:1","tags":["v2"],"meta":{"z":1.10,"a":1}}"#,
        )
        .await
        .ok();
    member
        .put("services/api/b", r#"{"address":"h:2","healthy":false,"detail":"why"}"#)
        .await
        .ok();
    for name in ["api/c", "api-x/a", "api0/a"] {
        member
            .put(&format!("services/{name}"), r#"{"address":"h:3"}"#)
            .await
            .ok();
    }
    assert_eq!(
        member.cli(&["drain", "api", "c", "--reason", "upgrade"]).await.stdout,
        "c of api is drained\n"
    );
    assert!(
        member
            .cli(&["drain", "apj", "c"])
            .await
            .stdout
            .contains("not registered")
    );

    let endpoint = r#"{"id":"a","draining":false,"address":"h:1","external_address":"e:1","priority":0,"weight":1,"tags":["v2"],"tls":false,"healthy":true,"meta":{"z":1.10,"a":1}}"#;
    assert!(
        member
            .get("/v1/services/api")
            .await
            .text
            .contains(&format!("\"endpoints\":[{endpoint}]"))
    );
    let field = async |query: &str, field| {
        column(
            &member.get(&format!("/v1/services/api?{query}")).await.ok()["service"]["endpoints"],
            field,
        )
    };
    assert_eq!(field("all=true", "draining").await, json!([false, false, true]));
    assert_eq!(
        field("all=true&tag=v2&network=external", "address").await,
        json!(["e:1"])
    );
    assert_eq!(
        member.cli(&["undrain", "api", "c"]).await.stdout,
        "c of api is no longer drained\n"
    );
    assert_eq!(field("", "id").await, json!(["a", "c"]));
    assert_eq!(
        member.client().services().await.unwrap().services,
        ["api", "api-x", "api0"]
    );
    member.get("/v1/services/a%2Fb").await.problem(400, "invalid_name");
}

#[tokio::test]
async fn a_long_poll_of_a_cluster_wakes_for_its_own_sections_and_for_buckets_only_on_request() {
    let member = Member::alone(&["--retain-commits", "4"]).await;
    member.get("/v1/clusters/shop").await.problem(404, "not_found");
    let start = member.put("clusters/shop/topology", topology()).await.cursor();
    member.put("clusters/shop2/topology", topology()).await.ok();
    let latest = member
        .put("clusters/shop/buckets/rs1", r#"{"ranges":[[1,2999]]}"#)
        .await
        .cursor();
    assert_eq!(
        member
            .get(&format!("/v1/clusters/shop?cursor={start}&wait=50ms"))
            .await
            .ok(),
        json!({"cursor": latest, "changed": false})
    );
    let cluster = &member
        .get(&format!("/v1/clusters/shop?cursor={start}&wait=5m&buckets=true"))
        .await
        .ok()["cluster"];
    assert_eq!(
        (
            &cluster["replicasets"]["rs1"]["buckets"],
            column(&cluster["alerts"], "code")
        ),
        (&json!([[1, 2999]]), json!(["no_master", "buckets_unassigned"]))
    );
    assert_eq!(member.client().clusters().await.unwrap().clusters, ["shop", "shop2"]);

    let target = format!("/v1/clusters/shop?cursor={latest}&wait=5m&network=external");
    let (polled, written) = tokio::join!(member.get(&target), async {
        until("the poll waits", async || member.status().await.watchers == 1).await;
        member
            .put("clusters/shop/instances/a", report(3301, "master"))
            .await
            .cursor()
    });
    let alert = json!({"code": "not_reporting", "message": "b is in the topology, and does not report", "replicaset": "rs1", "instance": "b"});
    let instances = json!({
        "a": {"address": "a.shop.example:3301", "zone": "east", "role": "master", "declared": true, "reporting": true, "state": "up"},
        "b": {"address": "127.0.0.1:3302", "zone": "west", "role": null, "declared": true, "reporting": false, "state": "unknown"},
    });
    let rs1 = json!({"weight": 1, "master": "a", "master_source": "reported", "term": 0, "instances": instances});
    let cluster = json!({"name": "shop", "bucket_count": 3000, "zones": {"east": {"west": 10}}, "replicasets": {"rs1": rs1}, "alerts": [alert]});
    assert_eq!(
        polled.ok(),
        json!({"cursor": written, "changed": true, "cluster": cluster})
    );

    for n in 0..10 {
        member.put("other", n).await.ok();
    }
    for cursor in [&written, "0123456789ab-1"] {
        assert_eq!(
            member
                .get(&format!("/v1/clusters/shop?cursor={cursor}&wait=5m"))
                .await
                .ok()["changed"],
            true
        );
    }
}

#[tokio::test]
async fn a_view_streams_resumes_and_says_bye() {
    let mut member = Member::alone(&[]).await;
    member.put("clusters/shop/topology", topology()).await.ok();
    let events = member.header("accept", "text/event-stream");
    let target = "/v1/clusters/shop?heartbeat=1s";
    let mut stream = events.stream(target).await;
    let first = stream.expect("view").await;
    assert_eq!(first.data(), member.get("/v1/clusters/shop").await.ok());

    let unrelated = member.put("other", 1).await.cursor();
    let mut resumed = events
        .h2c()
        .header("last-event-id", &first.id.unwrap())
        .stream(target)
        .await;
    assert_eq!(resumed.expect("progress").await.id, Some(unrelated));
    let written = member
        .put("clusters/shop/instances/b", report(3302, "master"))
        .await
        .cursor();
    for stream in [&mut stream, &mut resumed] {
        let event = stream.expect("view").await;
        assert_eq!(
            (
                event.id.as_ref(),
                &event.data()["cluster"]["replicasets"]["rs1"]["master"]
            ),
            (Some(&written), &json!("b"))
        );
    }
    member.delete("clusters/shop?recursive=true").await.ok();
    assert_eq!(stream.expect("view").await.data()["cluster"]["replicasets"], json!({}));
    member.stop().await;
    stream.expect("bye").await;
}

#[tokio::test]
async fn a_view_is_computed_once_for_a_change_however_many_follow_it() {
    let member = Member::alone(&[]).await;
    let mut cursor = member.put("clusters/shop/topology", topology()).await.cursor();
    let events = member.header("accept", "text/event-stream");
    let mut streams = join_all((0..100).map(|_| events.stream("/v1/clusters/shop"))).await;
    join_all(streams.iter_mut().map(|stream| stream.expect("view"))).await;
    for port in 1..=3 {
        let target = format!("/v1/clusters/shop?cursor={cursor}&wait=5m");
        member.put("other", port).await.ok();
        member.get("/v1/clusters/shop").await.ok();
        let (polls, written) = tokio::join!(
            join_all((0..30).map(|_| member.get(&target))),
            member.put("clusters/shop/instances/a", report(port, "master"))
        );
        cursor = written.cursor();
        assert!(polls.iter().all(|poll| poll.cursor() == cursor));
        join_all(streams.iter_mut().map(|stream| stream.expect("view"))).await;
    }
    assert!(
        member
            .get("/metrics")
            .await
            .text
            .contains("\nwaypost_views_computed_total 4\n")
    );
}

#[tokio::test]
async fn a_rollout_wakes_for_its_section_and_its_acks_alone() {
    let member = Member::alone(&[]).await;
    member.get("/v1/rollouts/config/a").await.problem(404, "not_found");
    let start = member.put("config/a", 1).await.cursor();
    member.put("config/a/deeper", 1).await.ok();
    member.put("acks/config/a/deeper/s1", r#"{"version":2}"#).await.ok();
    assert_eq!(
        member.get(&format!("/v1/rollouts/config/a?cursor={start}")).await.ok()["changed"],
        false
    );
    member.put("acks/config/a/s1", r#"{"version":1}"#).await.ok();
    let rollout = json!({"name": "config/a", "version": 1, "done": true, "applied": ["s1"], "behind": [], "missing": [], "failed": [],
        "staged": null, "staged_applied": [], "staged_failed": []});
    assert_eq!(
        member
            .get(&format!("/v1/rollouts/config/a?cursor={start}&wait=5m"))
            .await
            .ok()["rollout"],
        rollout
    );
    assert_eq!(
        member.get("/v1/rollouts/config/a?expect=2").await.ok()["rollout"]["done"],
        false
    );
}

#[tokio::test]
async fn streams_and_polls_with_deltas_add_up_to_the_view_on_a_member_and_on_a_relay() {
    let member = Member::alone(&[]).await;
    let relay = Member::new_relay(&member.url(), &[]).running().await;
    member.put("clusters/shop/topology", topology()).await.ok();
    let version = member.put("config", 1).await.ok()["version"].clone();
    let cases = [
        ("/v1/services/web", "service", "services/web"),
        ("/v1/clusters/shop", "cluster", "clusters/shop/instances"),
        ("/v1/rollouts/config", "rollout", "acks/config"),
    ];
    let apply = |view: &mut Value, answer: Value| {
        assert_eq!(answer.as_object().unwrap().len(), 3, "{answer}");
        let patch = Json::encode(&answer["patch"]).unwrap().try_into().unwrap();
        *view = Json::encode(view).unwrap().patched(&patch).unwrap().decode().unwrap();
    };
    for (server, (path, field, prefix)) in [&member, &relay]
        .into_iter()
        .flat_map(|it| cases.map(|case| (it, case)))
    {
        let events = server.header("accept", "text/event-stream");
        let mut patches = events.stream(&format!("{path}?delta=true")).await;
        let mut wholes = events.stream(path).await;
        let first = patches.expect("view").await.data();
        assert_eq!(wholes.expect("view").await.data(), first);
        let (mut streamed, mut polled, mut cursor) =
            (first[field].clone(), first[field].clone(), first["cursor"].clone());
        for (step, id) in ["b", "a", "z", "a", "z", "b"].into_iter().enumerate() {
            let name = format!("{prefix}/{id}");
            let value = match field {
                "service" => json!({"address": "h:1"}),
                "cluster" => json!(report(1, "replica")),
                _ => json!({"version": version}),
            };
            member.put("unrelated", step).await.ok();
            if step < 3 {
                member.put(&name, value).await
            } else {
                member.delete(&name).await
            }
            .ok();
            apply(&mut streamed, patches.expect("view").await.data());
            assert_eq!(streamed, wholes.expect("view").await.data()[field], "{path}");
            if step % 2 == 1 {
                let answer = server
                    .get(&format!("{path}?delta=true&cursor={}", cursor.as_str().unwrap()))
                    .await
                    .ok();
                cursor = answer["cursor"].clone();
                apply(&mut polled, answer);
                assert_eq!(polled, streamed, "{path}");
            }
        }
    }
}
