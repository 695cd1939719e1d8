use serde_json::json;
use waypost_tests::{Member, Prometheus, Secrets, free_address};

#[tokio::test]
async fn prometheus_finds_its_targets_here_and_scrapes_a_member() {
    let secrets = Secrets::new(&[("root", "the-root")]);
    let member = Member::alone(&["--root-token-file", &secrets.path("root")]).await;
    let root = member.bearer("the-root");
    root.put(
        "services/waypost/n1",
        json!({"address": member.address, "zone": "east", "tags": ["a", "b"]}),
    )
    .await
    .ok();
    root.put(
        "services/waypost/sick",
        json!({"address": free_address(), "healthy": false}),
    )
    .await
    .ok();
    root.put("drains/waypost/sick", "{}").await.ok();
    root.put("services/private/1", json!({"address": free_address()}))
        .await
        .ok();
    let token = root
        .post("/v1/tokens", json!({"name": "p", "read": ["services/waypost"]}))
        .await
        .ok()["secret"]
        .clone();
    root.get("/v1/services?format=consul")
        .await
        .problem(400, "invalid_request");

    let discovery = json!({"url": format!("{}/v1/services?format=prometheus", member.url()), "authorization": {"type": "Bearer", "credentials": token}});
    let job = json!({"job_name": "all", "scrape_interval": "250ms", "http_sd_configs": [discovery],
        "relabel_configs": [{"action": "labelmap", "regex": "__meta_waypost_(.+)"}]});
    let prometheus = Prometheus::start(&json!({"scrape_configs": [job]}));
    let targets = prometheus.query("sort(sum without (instance, job) (up))", 2).await;
    let sick = json!({"service": "waypost", "id": "sick", "healthy": "false", "draining": "true"});
    let well = json!({"service": "waypost", "id": "n1", "healthy": "true", "draining": "false", "zone": "east", "tags": ",a,b,"});
    assert_eq!(crate::column(&targets.into(), "metric"), json!([sick, well]));
    assert_eq!(prometheus.query("waypost_sections", 1).await[0]["value"][1], "4");
}
