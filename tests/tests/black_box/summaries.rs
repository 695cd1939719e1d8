//! The summaries of services and clusters, and one level of names.

use std::time::Duration;

use serde_json::{Value, json};
use waypost_tests::{Http, Member};

use crate::{
    column, fill,
    tokens::{guarded_member, secret},
};

fn line(name: &str, [healthy, unhealthy, draining]: [u64; 3]) -> Value {
    json!({"name": name, "healthy": healthy, "unhealthy": unhealthy, "draining": draining})
}

#[tokio::test]
async fn a_summary_is_followed_like_a_view_also_through_a_relay_and_keeps_a_service_that_has_expired() {
    let mut member = Member::alone(&[]).await;
    let relay = Member::new_relay(&member.url(), &[]).running().await;
    let mut stream = relay
        .header("accept", "text/event-stream")
        .stream("/v1/services?summary=true")
        .await;
    assert_eq!(stream.expect("view").await.data()["summary"], json!([]));
    for (name, value, counts) in [
        ("services/web/1", json!({"address": "h:1", "tls": false}), [1, 0, 0]),
        ("services/web/2", json!({"address": "h:2", "healthy": false}), [1, 1, 0]),
        ("drains/web/2", json!({"reason": "bad disk"}), [1, 0, 1]),
    ] {
        member
            .put("services/web/1", json!({"address": "h:1", "meta": {"next": name}}))
            .await
            .ok();
        member.put(name, value).await.ok();
        assert_eq!(
            stream.expect("view").await.data()["summary"],
            json!([line("web", counts)])
        );
    }
    assert_eq!(
        member.get("/v1/services/web?all=true").await.ok()["service"]["endpoints"][1]["drain_reason"],
        "bad disk"
    );
    assert!(
        member
            .cli(&["services", "web"])
            .await
            .ok()
            .ends_with("2   h:2      draining, unhealthy  bad disk\n")
    );
    assert_eq!(member.cli(&["services", "absent"]).await.code, Some(3));

    let client = relay.client();
    let cursor = client.service_summary().await.unwrap().cursor;
    assert_eq!(
        client.service_summary().changed(cursor, Duration::ZERO).await.unwrap(),
        None
    );
    let lease = member.lease(2000).await;
    let cursor = member
        .put(&format!("services/brief/1?lease={lease}"), json!({"address": "h:1"}))
        .await
        .cursor();
    let expired = client
        .service_summary()
        .changed(cursor.parse().unwrap(), Duration::from_secs(50))
        .await;
    assert_eq!(json!(expired.unwrap().unwrap().summary[0]), line("brief", [0; 3]));

    member.kill();
    let member = member.running().await;
    assert_eq!(
        member.get("/v1/services?summary=true").await.ok()["summary"],
        json!([line("brief", [0; 3]), line("web", [1, 0, 1])])
    );
    assert!(
        member
            .get("/v1/metrics")
            .await
            .text
            .contains(r#"waypost_service_endpoints{service="brief",state="healthy"} 0"#)
    );
    member.put("services/brief/1", json!({"address": "h:1"})).await.ok();
    member.delete("services/brief/1").await.ok();
    assert_eq!(member.cli(&["services"]).await.ok().lines().count(), 2);
    member.get("/v1/services?wait=1s").await.problem(400, "invalid_request");
}

#[tokio::test]
async fn grants_filter_the_summaries_and_the_metrics_with_names() {
    let (member, _files, root) = guarded_member().await;
    for name in ["mine", "theirs"] {
        root.put(&format!("services/{name}/1"), json!({"address": "h:1"}))
            .await
            .ok();
        let report = json!({"replicaset": "r", "address": "h:1", "role": "replica"});
        root.put(&format!("clusters/{name}/instances/a"), report).await.ok();
    }
    secret(&root, json!({"name": "theirs", "expires_in_ms": 600_000})).await;
    let grants = ["services/mine", "clusters/mine", "services/theirs/1"];
    let app = member.bearer(&secret(&root, json!({"name": "app", "read": grants})).await);
    assert_eq!(
        column(&root.get("/v1/services?summary=true").await.ok()["summary"], "name"),
        json!(["mine", "theirs"])
    );
    assert_eq!(
        app.get("/v1/services?summary=true").await.ok()["summary"],
        json!([line("mine", [1, 0, 0])])
    );
    assert_eq!(
        app.get("/v1/clusters?summary=true").await.ok()["summary"],
        json!([{"name": "mine", "alerts": 1, "replicasets": 1, "without_master": 1, "critical": 1, "instances": 1, "instances_up": 1}])
    );
    let metrics = app.get("/v1/metrics").await.text;
    assert!(
        metrics.contains(r#"waypost_cluster_alerts{cluster="mine",code="no_master"} 1"#),
        "{metrics}"
    );
    assert!(!metrics.contains("theirs") && !metrics.contains("root"), "{metrics}");
    assert!(
        root.get("/v1/metrics")
            .await
            .text
            .contains(r#"waypost_token_expiry_timestamp_seconds{token="theirs"}"#)
    );
}

/// Lists a level an item at a time, and checks that one page gives the same.
async fn level(http: &Http, prefix: &str) -> Vec<String> {
    let items = |page: &Value| -> Vec<String> {
        let both = [&page["names"], &page["prefixes"]].map(|list| list.as_array().unwrap());
        let mut items: Vec<String> = both
            .into_iter()
            .flatten()
            .map(|item| item.as_str().unwrap().into())
            .collect();
        items.sort();
        items
    };
    let mut all: Vec<String> = Vec::new();
    loop {
        let after = all.last().map_or("", String::as_str);
        let page = http
            .get(&format!("/v1/names?prefix={prefix}&limit=1&after={after}"))
            .await
            .ok();
        all.extend(items(&page));
        if page["more"] == false {
            assert_eq!(all, items(&http.get(&format!("/v1/names?prefix={prefix}")).await.ok()));
            return all;
        }
    }
}

#[tokio::test]
async fn names_come_one_level_and_one_page_at_a_time_within_the_grants() {
    let (mut member, _files, root) = guarded_member().await;
    for name in ["a", "a-b", "a/x", "a/x-", "a/x/1", "a/x/2/3", "a/y/1", "a0", "b/c"] {
        root.put(name, 1).await.ok();
    }
    assert_eq!(level(&root, "").await, ["a", "a-b", "a/", "a0", "b/"]);
    assert_eq!(level(&root, "a/").await, ["a/x", "a/x-", "a/x/", "a/y/"]);
    assert!(level(&root, "a0").await.is_empty());
    let app = member.bearer(&secret(&root, json!({"name": "app", "read": ["a/x/2", "a/y", "a/none", "c"]})).await);
    assert_eq!(level(&app, "").await, ["a/"]);
    assert_eq!(level(&app, "a").await, ["a/x/", "a/y/"]);
    assert_eq!(level(&app, "a/x").await, ["a/x/2/"]);
    app.get("/v1/names?prefix=b").await.problem(403, "forbidden");

    member.send_token(crate::tokens::ROOT);
    fill(&member, 2500, "", |number| {
        (format!("wide/{number}{}", ["", "/x"][number % 2]), "1".into())
    })
    .await;
    assert_eq!(
        member.cli(&["list", "--depth", "1"]).await.ok(),
        "a\na-b\na/\na0\nb/\nwide/\n"
    );
    assert_eq!(
        member.cli(&["list", "wide", "--depth", "1"]).await.ok().lines().count(),
        2500
    );
}
