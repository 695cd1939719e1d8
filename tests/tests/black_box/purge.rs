//! Purging a secret that was written by mistake.

use std::{fs, path::Path};

use serde_json::json;
use waypost_tests::{Group, Member, until};

use crate::column;

const SECRET: &str = "hunter2-Zq8wK4xV";

fn holds_secret(bytes: &[u8]) -> bool {
    memchr::memmem::find(bytes, SECRET.as_bytes()).is_some()
}

fn is_on_disk(dir: &Path) -> bool {
    let mut paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.any(|path| {
        if path.is_dir() {
            is_on_disk(&path)
        } else {
            holds_secret(&fs::read(path).unwrap_or_default())
        }
    })
}

/// Whether any read that can look back shows the secret. `start` is a cursor from before it was written.
async fn is_readable(server: &Member, start: &str) -> bool {
    let mut stream = server.stream(&format!("/v1/watch?cursor={start}")).await;
    let mut texts = vec![stream.next().await.unwrap().text.into_bytes()];
    for target in [
        &format!("/v1/changes?cursor={start}"),
        "/v1/sections/config/db?version=1",
        "/v1/events",
        "/v1/backup",
    ] {
        texts.push(server.get(target).await.bytes.into());
    }
    texts.iter().any(|text| holds_secret(text))
}

#[tokio::test]
async fn after_a_purge_no_read_stream_backup_or_file_holds_the_old_values() {
    let mut group = Group::start(&[]).await;
    let near = Member::new_relay(&group[0].url(), &[]).running().await;
    let far = Member::new_relay(&near.url(), &[]).running().await;
    let start = far.get("/v1/snapshot").await.cursor();
    let lease = group[0].lease(600_000).await;
    group[0].put("config/db", json!({"password": SECRET})).await.ok();
    group[0].put("config/other", 1).await.ok();
    group[0].put("config/other", 2).await.ok();
    group[0]
        .put(
            &format!("services/web/1?lease={lease}"),
            json!({"address": "h:1", "healthy": false, "detail": SECRET}),
        )
        .await
        .ok();
    group[0].delete("services/web/1").await.ok();
    group[0].put("config/db", json!({"password": "elsewhere"})).await.ok();
    let mut live = group[1].stream("/v1/watch").await;
    live.expect("snapshot").await;
    assert!(is_readable(&far, &start).await && is_readable(&group[2], &start).await);
    group[2].stop().await.ok();
    assert!(group.members.iter().all(|member| is_on_disk(&member.data_dir())));

    let purge = group[0].cli(&["purge", "config/db"]).await;
    assert!(purge.stderr.contains("version 6, stays"), "{purge:?}");
    assert_eq!(purge.ok(), "purged 1 old version of config/db\n");
    assert_eq!(far.client().purge("services/web/1").await.unwrap().purged, Some(0));
    assert!(!is_readable(&group[0], &start).await && !is_readable(&group[1], &start).await);
    until("the relays have followed", async || {
        !is_readable(&near, &start).await && !is_readable(&far, &start).await
    })
    .await;
    group[2].start();
    group[2].ready().await;
    for member in &group.members {
        assert!(!is_readable(member, &start).await);
        member
            .process()
            .prints("the purged values have left this member's files purges=2")
            .await;
        assert!(!is_on_disk(&member.data_dir()));
    }

    let member = &group[2];
    member
        .get(&format!("/v1/changes?cursor={start}"))
        .await
        .problem(410, "cursor_expired");
    assert_eq!(member.read("config/db").await.ok()["value"]["password"], "elsewhere");
    assert_eq!(member.read("config/other?version=2").await.ok()["value"], 1);
    let history = member.get("/v1/history/config/db").await.ok();
    assert_eq!(
        (column(&history["history"], "version"), &history["complete"]),
        (json!([6]), &json!(false))
    );
    let log = member.get("/v1/log").await.ok();
    assert_eq!(
        (log["commits"].as_array().unwrap().len(), &log["complete"]),
        (4, &json!(true))
    );
    assert_eq!(
        column(&member.get("/v1/events?limit=2").await.ok()["events"], "kind"),
        json!(["purged", "purged"])
    );
    member.put("config/other", 3).await.ok();
    live.expect("commit").await;
    crate::serving::fails_with_one_line(&member.cli(&["purge", "config/typo"]).await, 1, "check the name");
    member.cli(&["purge", "config/typo", "--force"]).await.ok();
}

#[tokio::test]
async fn a_purge_leaves_the_log_of_a_small_retention_and_marks_the_history_of_a_recreated_section_as_cut() {
    let member = Member::alone(&["--retain-commits", "40"]).await;
    for number in 0..50 {
        member.put("other", number).await.ok();
    }
    member.put("a", 1).await.ok();
    member.delete("a").await.ok();
    member.put("a", 2).await.ok();
    assert_eq!(member.get("/v1/history/a").await.ok()["complete"], true);
    member.cli(&["purge", "a"]).await.ok();
    assert_eq!(member.get("/v1/history/a").await.ok()["complete"], false);
    assert!(member.get("/v1/log").await.ok()["commits"].as_array().unwrap().len() >= 35);
}
