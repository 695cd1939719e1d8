//! The six questions of an incident. Each test stages one, and asks it with the runbook's command.

use std::time::Duration;

use serde_json::{Value, json};
use waypost_slow::{Delays, Slow};
use waypost_tests::{Finished, Group, Member, Mode, in_project, until, until_ok};

use crate::{
    column, padding,
    tokens::{ROOT, guarded_group, guarded_member, secret},
};

/// Runs the command that the runbook's first table gives for `symptom`, with each of its `blanks` filled in.
async fn ask(member: &Member, symptom: &str, blanks: &[(&str, &str)]) -> Finished {
    let runbook = std::fs::read_to_string(in_project("docs/runbook.md")).unwrap();
    let row = runbook
        .lines()
        .find(|line| line.starts_with(&format!("| {symptom}")))
        .unwrap();
    let command = row
        .split('|')
        .nth(2)
        .unwrap()
        .split('`')
        .nth(1)
        .unwrap()
        .strip_prefix("waypost ")
        .unwrap();
    let command = blanks.iter().fold(command.to_owned(), |command, (blank, text)| {
        command.replace(blank, text)
    });
    member.cli(&command.split(' ').collect::<Vec<_>>()).await
}

/// Returns the lines of a table without its heading, each with single spaces, and without its first `skipped` columns.
fn rows(table: &str, skipped: usize) -> Vec<String> {
    let row = |line: &str| line.split_whitespace().skip(skipped).collect::<Vec<_>>().join(" ");
    table.lines().skip(1).map(row).collect()
}

/// Writes 400 MB, which is more than the commit log or history keeps by default.
async fn churn(member: &Member, query: &str) {
    for number in 0..100 {
        member
            .put(&format!("churn/{}{query}", number % 4), padding(4_000_000 + number))
            .await
            .ok();
    }
}

#[tokio::test]
async fn what_changed_in_the_last_hour_and_who_changed_it_despite_busy_leased_sections() {
    let (mut member, _files, root) = guarded_member().await;
    member.send_token(ROOT);
    let deploy = member.bearer(&secret(&root, json!({"name": "deploy", "write": ["config"]})).await);
    let first = deploy.put("config/limits?note=raise+it", 1).await.cursor();
    churn(&member, &format!("?lease={}", member.lease(600_000).await)).await;
    member.delete("config/limits").await.ok();
    assert!(member.status().await.oldest_cursor > first.parse().unwrap());

    let log = ask(&member, "Something broke", &[]).await;
    assert_eq!(log.stderr, "");
    let log = log.ok();
    let [deleted, _, written, put] = log.lines().collect::<Vec<_>>().try_into().unwrap();
    assert!(
        deleted.ends_with("by root") && written.ends_with("by deploy: raise it"),
        "{log}"
    );
    assert_eq!(put, "  put config/limits");
    assert_eq!(member.get("/v1/log?since=1h").await.ok()["complete"], true);
}

#[tokio::test]
async fn a_log_that_was_cut_says_so_and_since_when() {
    let mut member = Member::alone(&["--retain-commits", "10"]).await;
    for value in 0..60 {
        member.put("a", value).await.ok();
    }
    for _ in 0..2 {
        let log = member.get("/v1/log?since=1h").await.ok();
        let oldest = log["commits"].as_array().unwrap().last().unwrap()["time"]
            .as_str()
            .unwrap();
        assert_eq!((&log["complete"], &log["more"]), (&json!(false), &json!(false)));
        assert!(log["kept_since"].as_str().unwrap() <= oldest);
        let warning = ask(&member, "Something broke", &[]).await.stderr;
        assert!(
            warning.contains("incomplete") && warning.contains(&oldest[..19]),
            "{warning}"
        );
        let newest = member.get("/v1/log?limit=3").await.ok();
        assert_eq!((&newest["complete"], &newest["more"]), (&json!(true), &json!(true)));
        member.kill();
        member = member.running().await;
    }
    assert_eq!(member.get("/v1/history/a").await.ok()["complete"], false);
    assert!(member.cli(&["history", "a"]).await.stderr.contains("no longer kept"));
}

#[tokio::test]
async fn what_was_the_last_good_value_despite_heavy_writes_to_other_sections() {
    let member = Member::alone(&[]).await;
    for value in ["oldest", "older", "good", "bad"] {
        member.put("config/limits", json!(value)).await.ok();
    }
    assert_eq!(member.get("/v1/history/config/limits").await.ok()["complete"], true);
    churn(&member, "").await;

    let history = ask(&member, "A section has a bad value", &[("NAME", "config/limits")]).await;
    assert!(history.stderr.contains("no longer kept"));
    let versions: Vec<char> = rows(&history.ok(), 0)
        .iter()
        .filter_map(|row| row.chars().next())
        .collect();
    assert_eq!(versions, ['4', '3', '2']);
    member.cli(&["rollback", "config/limits", "--to", "3"]).await.ok();
    assert_eq!(member.read("config/limits").await.ok()["value"], "good");
}

#[tokio::test]
async fn why_did_this_endpoint_leave_and_when_did_this_master_move() {
    let (group, _files) = guarded_group();
    let group = group.running().await;
    let host = group[0].bearer(&secret(&group[0], json!({"name": "host", "write": ["services", "clusters"]})).await);
    let report = |role| json!({"replicaset": "rs1", "address": "h:1", "role": role});
    let lease = host.lease(3000).await;
    let ops = json!([
        {"op": "put", "name": "services/web/1", "value": {"address": "h:80"}, "lease": lease},
        {"op": "put", "name": "clusters/shop/instances/a", "value": report("master"), "lease": lease},
    ]);
    host.post("/v1/txn", json!({"ops": ops})).await.ok();
    group[0].answers("/v1/sections/services/web/1", 404).await;
    let moved = host.put("clusters/shop/instances/b", report("master")).await.ok();
    let log = group[0].get("/v1/log?limit=1").await.ok();
    assert_eq!(log["commits"][0]["cursor"], moved["cursor"]);

    for member in &group.members {
        let events = ask(member, "An endpoint has left", &[("NAME", "web")]).await.ok();
        assert_eq!(
            rows(&events, 1),
            [
                "expired services/web/1 host did not renew its lease of 3s",
                "registered services/web/1 host h:80"
            ]
        );
        let events = ask(member, "A master has moved", &[("NAME", "shop")]).await.ok();
        let time = &log["commits"][0]["time"].as_str().unwrap()[..19];
        assert_eq!(
            rows(&events, 0)[0],
            format!("{time}Z master_changed clusters/shop host rs1: from (none) to b")
        );
        assert_eq!(
            rows(&events, 1)[2],
            "master_changed clusters/shop rs1: from a to (none)"
        );
        member.shows("leases_expired_total 1").await;
    }
}

#[tokio::test]
async fn which_services_and_clusters_are_in_trouble_now() {
    let group = Group::start(&[]).await;
    let member = &group[0];
    member.put("services/fine/1", json!({"address": "h:1"})).await.ok();
    assert_eq!(
        ask(member, "Callers fail", &[]).await.ok(),
        "no trouble in 1 service and 0 clusters\n"
    );

    for (name, healthy) in [("limping/1", true), ("limping/2", false), ("sick/1", false)] {
        member
            .put(
                &format!("services/{name}"),
                json!({"address": "h:1", "healthy": healthy}),
            )
            .await
            .ok();
    }
    for (cluster, master) in [("good", "a"), ("shop", "auto")] {
        let topology = json!({"replicasets": {"rs1": {"master": master, "instances": {"a": {"address": "h:1"}}}}});
        member.put(&format!("clusters/{cluster}/topology"), topology).await.ok();
    }
    let report = json!({"replicaset": "rs1", "address": "h:1", "role": "master"});
    member.put("clusters/good/instances/a", report).await.ok();
    member
        .put(
            &format!("services/gone/1?lease={}", member.lease(2000).await),
            json!({"address": "h:1"}),
        )
        .await
        .ok();
    member.answers("/v1/sections/services/gone/1", 404).await;

    let relay = Member::new_relay(&member.url(), &[]).running().await;
    for server in group.members.iter().chain([&relay]) {
        assert_eq!(
            rows(&ask(server, "Callers fail", &[]).await.ok(), 0),
            [
                "down services/gone its last endpoint has expired",
                "down services/sick no healthy endpoint: 1 unhealthy, 0 draining",
                "down clusters/shop rs1 has no master",
                "degraded services/limping 1 of 2 endpoints unhealthy",
            ]
        );
    }
    assert_eq!(
        rows(&member.cli(&["clusters"]).await.ok(), 0),
        ["good 1 0 0", "shop 1 1 1"]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn why_are_writes_slow() {
    let mut group = Group::new(&[crate::STEADY, &["--log-format", "json"]].concat()).await;
    let disk = Slow::new().unwrap();
    (1..3).for_each(|index| group[index].env = disk.env().unwrap());
    let group = group.running().await;
    group[0].cli(&["members", "lead", "n1"]).await.ok();
    let is_well = async || ask(&group[1], "Writes are slow", &[]).await.code == Some(0);
    until("the group is well", is_well).await;

    disk.set(Delays {
        sync: Duration::from_millis(300),
        ..Delays::default()
    })
    .unwrap();
    let slow_write = async |member: &Member, field: &str| {
        until_ok("a slow write is logged", async || {
            group[1].put("a", fastrand::u64(..)).await.ok();
            let log = member.process().stderr();
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines
                .find(|line| line["message"] == "a slow write" && line[field].as_u64() >= Some(300))
                .ok_or(log.clone())
        })
        .await
    };
    assert!(slow_write(&group[0], "commit_ms").await["own_sync_ms"].is_u64());
    assert_eq!(slow_write(&group[1], "on_leader_ms").await["leader"], "n1");
    until("both disks are known to be slow", async || {
        group[1].put("a", fastrand::u64(..)).await.ok();
        ask(&group[1], "Writes are slow", &[])
            .await
            .stderr
            .matches("the disk is slow")
            .count()
            == 2
    })
    .await;
    group[0].shows("peer_round_trip_seconds{peer=\"n2\"}").await;
    for member in &group.members {
        let check = ask(member, "Writes are slow", &[]).await;
        let follower: Vec<String> = rows(&check.stdout, 7)[1]
            .split(' ')
            .map(|cell| cell.replace("ms", ""))
            .collect();
        let [sync_ms, _apply_ms, _lag, _round_trip_ms] =
            [0, 1, 2, 3].map(|cell| follower[cell].parse::<f64>().expect(&check.stdout));
        assert!(sync_ms >= 300.0, "{check:?}");
        check.failed(&[
            "n2: the disk is slow",
            "n3: the disk is slow",
            "the group needs attention",
        ]);
    }
    for metric in [
        "fsync_seconds_count",
        "apply_seconds_count",
        "peer_lag_entries{peer=\"n3\"}",
    ] {
        group[0].shows(metric).await;
    }
    group[1]
        .shows("request_seconds_count{route=\"/v1/sections/{name}\"}")
        .await;

    // The warning ends by itself, with no further write.
    disk.set(Delays::default()).unwrap();
    until("the group is well again", is_well).await;
    group.set_links(2, Mode::Silent);
    until("the cut is reported", async || {
        ask(&group[1], "Writes are slow", &[])
            .await
            .stderr
            .contains("n3 is not in touch with the leader")
    })
    .await;
}

#[tokio::test]
async fn status_check_reaches_the_members_through_one_of_them_and_names_one_that_is_down() {
    let mut group = Group::direct(crate::STEADY);
    for member in &mut group.members {
        member
            .flags
            .push(format!("--advertise=http://{}", waypost_tests::free_address()));
    }
    let mut group = group.running().await;
    until("the group is well", async || {
        group[0].cli(&["status", "--check"]).await.code == Some(0)
    })
    .await;
    group[2].kill();
    until("the loss is reported", async || {
        let check = group[0].cli(&["status", "--check", "--json"]).await;
        check.code == Some(1) && check.stdout.contains(r#""problems":["n3 does not answer"]"#)
    })
    .await;
}

#[tokio::test]
async fn who_is_being_refused_and_who_uses_the_capacity() {
    let (group, _files) = guarded_group();
    let group = group.running().await;
    let batch = secret(
        &group[0],
        json!({"name": "batch", "write": ["batch"], "limits": {"quota_bytes": 5000}}),
    )
    .await;
    let old = secret(&group[0], json!({"name": "old"})).await;
    group[0].cli(&["token", "revoke", "old"]).await.ok();
    group[1].bearer(&batch).put("batch/a", padding(4000)).await.ok();
    group[1].bearer(&batch).lease(600_000).await;
    let _streams = [
        group[1].bearer(&batch).stream("/v1/watch").await,
        group[2].bearer(&batch).stream("/v1/watch").await,
    ];
    for _ in 0..50 {
        group[1]
            .bearer(&batch)
            .put("batch/b", padding(4000))
            .await
            .problem(507, "quota_exceeded");
    }
    group[2].bearer(&batch).read(&old).await.problem(403, "forbidden");
    group[2]
        .bearer(&old)
        .get("/v1/snapshot")
        .await
        .problem(401, "unauthenticated");

    for member in &group.members {
        let usage = until_ok("only the streams' connections are left", async || {
            let usage = ask(member, "Programs get 401", &[]).await.ok();
            if rows(&usage, 0)[0] == "batch 4263 1 2 0" {
                Ok(usage)
            } else {
                Err(usage)
            }
        });
        let usage = usage.await;
        let refused = rows(usage.split_once("\n\n").unwrap().1, 0);
        let starts = [
            "old unauthenticated 1 n3",
            "batch forbidden 1 n3",
            "batch quota_exceeded 50 n2",
        ];
        assert_eq!(refused.len(), 3, "{usage}");
        assert!(
            refused
                .iter()
                .zip(starts)
                .all(|(row, start)| row.starts_with(start) && row.contains(" 127.")),
            "{usage}"
        );
    }
    let own = group[2].bearer(&batch).get("/v1/usage").await.ok();
    assert_eq!(
        (column(&own["tokens"], "name"), column(&own["refusals"], "token")),
        (json!(["batch"]), json!(["batch"]))
    );
    assert!(
        group[1]
            .get("/v1/metrics")
            .await
            .text
            .contains(r#"waypost_token_refusals_total{token="batch",code="quota_exceeded"} 50"#)
    );

    let metrics = group[2].get("/v1/metrics").await.text;
    assert!(metrics.contains(r#"waypost_token_refusals_total{token="",code="unauthenticated"} 1"#));

    let [many, few] = [1, 2].map(|index| group[index].process().stderr());
    assert!((1..10).contains(&many.matches("refused a request").count()), "{many}");
    assert!(few.contains(r#"refused a request token="old" address=127."#), "{few}");
    for text in [many, few, own.to_string(), group[2].get("/metrics").await.text] {
        assert!(
            [&batch, &old]
                .iter()
                .all(|secret| !text.contains(secret.rsplit('.').next().unwrap()))
        );
    }
    let open_metrics = group[1].get("/metrics").await.text;
    assert!(!open_metrics.contains("\"batch") && open_metrics.contains("\nprocess_open_fds "));
}
