//! The alert rules and the Grafana dashboard, as they are shipped, in a real Prometheus.

use std::{process::Command, time::Duration};

use serde_json::{Value, json};
use waypost_slow::{Delays, Slow};
use waypost_tests::{Group, Process, Prometheus, in_project, until};

use crate::{
    column,
    tokens::{guarded_group, secret},
};

const RULES: &str = "helm/waypost/rules/alerts.yaml";

#[tokio::test]
async fn promtool_takes_the_rules_and_passes_their_unit_tests_which_cover_each_one() {
    let [rules, tests] = [RULES, "tests/alerts/alerts_test.yaml"].map(in_project);
    Process::run(Command::new("promtool").args(["check", "rules", &rules]))
        .await
        .ok();
    Process::run(Command::new("promtool").args(["test", "rules", &tests]))
        .await
        .ok();
    let [rules, tests, manual] =
        [rules, tests, in_project("docs/monitoring.md")].map(|path| std::fs::read_to_string(path).unwrap());
    for alert in rules.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(
            tests.contains(&format!("alertname: {alert}\n")) && manual.contains(alert),
            "{alert}"
        );
    }
}

/// Starts a Prometheus with the two jobs that the manual describes.
async fn monitor(group: &Group) -> Prometheus {
    let token = secret(&group[0], json!({"name": "prometheus", "read": [""]})).await;
    let targets = json!([{"targets": group.members.iter().map(|member| member.address).collect::<Vec<_>>()}]);
    Prometheus::start(&json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [in_project(RULES)],
        "scrape_configs": [
            {"job_name": "waypost", "static_configs": targets},
            {"job_name": "waypost-v1", "metrics_path": "/v1/metrics", "authorization": {"credentials": token}, "static_configs": targets},
        ],
    }))
}

async fn is_quiet(prometheus: &Prometheus) {
    let all_is_well = r#"sum(up) == 6 and on () absent(ALERTS{alertname!="WaypostFrequentElections"})"#;
    prometheus.query(all_is_well, 1).await;
}

/// Waits until `alert` fires, and returns the labels of each of its instances.
async fn fires(prometheus: &Prometheus, alert: &str) -> Value {
    prometheus.query(&format!(r#"ALERTS{{alertname="{alert}"}}"#), 1).await;
    let firing = format!(r#"ALERTS{{alertname="{alert}",alertstate="firing"}}"#);
    column(&prometheus.query(&firing, 1).await.into(), "metric")
}

async fn loses_and_regains_its_quorum() {
    let (group, _files) = guarded_group();
    let mut group = group.running().await;
    let prometheus = monitor(&group).await;
    is_quiet(&prometheus).await;
    (1..3).for_each(|index| group[index].kill());
    fires(&prometheus, "WaypostNoQuorum").await;
    (1..3).for_each(|index| group[index].start());
    is_quiet(&prometheus).await;
}

async fn loses_and_regains_a_disk_a_service_and_a_master() {
    let (mut group, _files) = guarded_group();
    let disk = Slow::new().unwrap();
    group[2].env = disk.env().unwrap();
    let group = group.running().await;
    let prometheus = monitor(&group).await;
    group[0].cli(&["members", "lead", "n1"]).await.ok();
    let start_programs = async |ttl_ms| {
        let lease = group[0].lease(ttl_ms).await;
        let report = json!({"replicaset": "rs1", "address": "h:1", "role": "master"});
        group[0]
            .put(&format!("services/we%22b/1?lease={lease}"), json!({"address": "h:1"}))
            .await
            .ok();
        group[0]
            .put(&format!("clusters/shop/instances/a?lease={lease}"), report)
            .await
            .ok();
    };
    let topology = json!({"replicasets": {"rs1": {"instances": {"a": {"address": "h:1"}}}}});
    group[0].put("clusters/shop/topology", topology).await.ok();
    start_programs(60_000).await;
    is_quiet(&prometheus).await;

    disk.set(Delays {
        sync: Duration::from_millis(300),
        ..Delays::default()
    })
    .unwrap();
    start_programs(3000).await;
    let empty = fires(&prometheus, "WaypostServiceEmpty").await;
    assert_eq!(column(&empty, "service"), json!(["we\"b"]));
    let masterless = fires(&prometheus, "WaypostNoMaster").await;
    assert_eq!(column(&masterless, "replicaset"), json!(["rs1"]));
    let slow = fires(&prometheus, "WaypostSlowDisk").await;
    assert_eq!(column(&slow, "instance"), json!([group[2].address]));

    group[0]
        .bearer("wrong")
        .get("/v1/status")
        .await
        .problem(401, "unauthenticated");
    answers_every_panel_of_the_dashboard(&prometheus).await;

    disk.set(Delays::default()).unwrap();
    start_programs(600_000).await;
    until("the disk is quick on average", async || {
        group[0].put("busy", fastrand::u64(..)).await.ok();
        prometheus
            .query(r#"ALERTS{alertname="WaypostSlowDisk"}"#, 0)
            .await
            .is_empty()
    })
    .await;
    is_quiet(&prometheus).await;
}

async fn answers_every_panel_of_the_dashboard(prometheus: &Prometheus) {
    let dashboard = std::fs::read_to_string(in_project("helm/waypost/dashboards/waypost.json")).unwrap();
    let dashboard = dashboard
        .replace("$job", "waypost")
        .replace("$namespace", ".*")
        .replace("$__rate_interval", "1m");
    for panel in serde_json::from_str::<Value>(&dashboard).unwrap()["panels"]
        .as_array()
        .unwrap()
    {
        for target in panel["targets"].as_array().unwrap() {
            prometheus.query(target["expr"].as_str().unwrap(), 1).await;
        }
    }
}

/// The two stories run side by side, since each mostly waits for the rules' own `for`.
#[tokio::test]
async fn prometheus_fires_for_a_lost_quorum_a_slow_disk_an_empty_service_and_a_missing_master_and_then_clears() {
    tokio::join!(
        loses_and_regains_its_quorum(),
        loses_and_regains_a_disk_a_service_and_a_master()
    );
}
