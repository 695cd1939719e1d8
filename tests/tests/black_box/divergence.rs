//! A member never serves what the others do not have.

use std::{os::unix::fs::PermissionsExt, process::Command};

use serde_json::json;
use waypost_tests::{Group, Member, Process, until};

use crate::{STEADY, column, disks::copy, serving::fails_with_one_line};

#[tokio::test]
async fn a_member_with_writes_that_the_new_leader_lacks_stops_and_saves_them() {
    // The new leader's log is shorter than the old one's, then longer, and then so long that it sends a snapshot.
    for later_writes in [1, 10, 100] {
        let mut group = Group::start(&[STEADY, &["--raft-log-entries", "50"]].concat()).await;
        group.client().put("kept", &1).await.unwrap();
        group.converged().await;
        let [leader, copied, absent] = group.roles().await;
        let earlier = group[copied].data_dir().with_extension("earlier");
        group[copied].kill();
        copy(&group[copied].data_dir(), &earlier).await;
        group[copied].start();
        group[copied].ready().await;
        group[absent].kill();
        for number in 0..5 {
            group[leader].client().put("lost", &number).await.unwrap();
        }
        let cursor = group[leader].status().await.cursor.to_string();
        group[leader].stop().await;
        group[copied].kill();

        copy(&earlier, &group[copied].data_dir()).await;
        group[copied].start();
        group[absent].start();
        for number in 0..later_writes {
            group[absent].client().put("later", &number).await.unwrap();
        }
        if later_writes == 100 {
            group.purge_log().await;
        }
        group[leader].start();
        until("the old leader stops", async || {
            let read = group[leader].try_send("GET", "/v1/sections/lost", "").await;
            assert!(
                !read.is_ok_and(|reply| reply.status == 200),
                "it serves a write that the group lacks"
            );
            group[leader].process().has_ended()
        })
        .await;
        // Once the new log is as long as the old one, the comparison of digests may notice the fork first.
        let cause = if later_writes == 1 {
            "the leader lacks writes"
        } else {
            "has diverged"
        };
        let said = [cause, "2 sections", &cursor, "diverged.backup"];
        group[leader].exit().await.failed(&said);
        group[absent].client().put("later", &"still").await.unwrap();

        group[leader].flags.push("--rejoin".into());
        fails_with_one_line(&Process::run(&mut group[leader].command()).await, 1, &cursor);
        let backup = group[leader].data_dir().join("diverged.backup");
        assert_eq!(backup.metadata().unwrap().permissions().mode() & 0o077, 0);
        let scratch = Member::alone(&[]).await;
        scratch.cli(&["restore", backup.to_str().unwrap()]).await.ok();
        assert_eq!(
            column(&scratch.get("/v1/snapshot").await.ok()["sections"], "value"),
            json!([1, 4])
        );
    }
}

/// Starts a group with the one section `a`, and returns it with its leader, a stopped follower
/// that has lost that section, and the other follower.
async fn group_with_an_odd_member() -> (Group, [usize; 3]) {
    let mut group = Group::start(STEADY).await;
    group.client().put("a", &1).await.unwrap();
    group.converged().await;
    let roles @ [_, odd, _] = group.roles().await;
    lose_the_only_row(&mut group[odd], "commits", "c\0\0\0\0\0\0\0\x01").await;
    (group, roles)
}

/// Stops `member`, and deletes the one row, in the column family `family`, that its digest covers.
async fn lose_the_only_row(member: &mut Member, family: &str, row: &str) {
    member.stop().await;
    let path = member.data_dir().join("rocksdb");
    let db = rocksdb::DB::open_cf(&Default::default(), path, ["raft-log", "state", "commits"]).unwrap();
    let state = db.cf_handle("state").unwrap();
    let key = |rest: &str| [&[0; 8], rest.as_bytes()].concat();
    // Its head record gets the digest of an empty state, so that the check at start passes.
    let zero_digest = [&[0x22, 18, 0x09][..], &[0; 8], &[0x11], &[0; 8]].concat();
    db.put_cf(
        state,
        key("H"),
        [db.get_cf(state, key("H")).unwrap().unwrap(), zero_digest].concat(),
    )
    .unwrap();
    db.delete_cf(db.cf_handle(family).unwrap(), key(row)).unwrap();
}

#[tokio::test]
async fn a_follower_whose_sections_differ_from_the_majoritys_stops() {
    let (mut group, [leader, odd, sound]) = group_with_an_odd_member().await;
    group[odd].start();
    group[odd]
        .exit()
        .await
        .failed(&["digest mismatch", "most members hold other sections", "0 sections"]);
    for member in [leader, sound] {
        group[member].shows("digest_mismatch 1").await;
        assert_eq!(group[member].read("a").await.ok()["value"], 1);
    }
}

#[tokio::test]
async fn a_follower_that_has_lost_only_a_token_stops() {
    let mut group = Group::start(STEADY).await;
    let [leader, odd, _] = group.roles().await;
    group[odd].shows("feature_level 1").await;
    group[leader].post("/v1/tokens", json!({"name": "app"})).await.ok();
    group[odd].get("/v1/tokens").await.ok();
    lose_the_only_row(&mut group[odd], "state", "tapp").await;
    group[odd].start();
    group[odd].exit().await.failed(&["digest mismatch", "has diverged"]);
}

#[tokio::test]
async fn with_no_majority_the_follower_leaves_service_and_a_leader_that_is_then_outvoted_stops() {
    let (mut group, [sound, odd, absent]) = group_with_an_odd_member().await;
    group[absent].kill();
    group[odd].start();
    group[odd].process().prints("digest mismatch").await;
    let follower = if group.roles().await[0] == odd { sound } else { odd };
    group[follower].process().prints("out of service").await;
    for target in ["/readyz", "/v1/sections/a", "/v1/sections/a?consistency=local"] {
        assert!(
            group[follower].get(target).await.problem(503, "unavailable")["detail"]
                .to_string()
                .contains("differ")
        );
    }
    if follower == odd {
        group[sound].client().put("b", &1).await.unwrap();
        // It may hand over and leave service before it has answered.
        group[sound]
            .post(&format!("/v1/members/{}/lead", group[odd].name), "")
            .await;
        group[sound].process().prints("out of service").await;
    }

    group[absent].start();
    group[odd].exit().await.failed(&["most members hold other sections"]);
    group[sound].process().prints("back in service").await;
    assert_eq!(
        group[sound].client().get("a").await.unwrap().unwrap().value.as_str(),
        "1"
    );
}

/// Starts a group whose third member's time of day is 11 minutes ahead. Also returns that member's process.
async fn group_with_a_fast_clock() -> (Group, Process) {
    let mut group = Group::new(&[]).await;
    group[0].start();
    group[1].start();
    let plain = group[2].command();
    let mut ahead = Command::new("faketime");
    ahead
        .args(["-m", "--exclude-monotonic", "-f", "+11m"])
        .arg(plain.get_program())
        .args(plain.get_args());
    (group, Process::start(&mut ahead))
}

#[tokio::test]
async fn a_keyed_patch_applies_once_although_the_lead_moves_to_a_member_whose_clock_is_ahead() {
    let (group, _ahead) = group_with_a_fast_clock().await;
    let lead = async |name: &str| {
        let target = format!("/v1/members/{name}/lead");
        until("it leads", async || group[0].post(&target, "").await.status == 200).await;
    };
    group[0].ready().await;
    group[0].shows("feature_level 1").await;
    lead("n1").await;
    group[0].put("list", "[]").await.ok();
    let keyed = group[0].header("Idempotency-Key", "once");
    let append = json!([{"op": "add", "path": "/-", "value": 1}]);
    let first = keyed.patch("list", &append).await.ok();
    lead("n3").await;
    assert_eq!(keyed.patch("list", &append).await.ok(), first);
    assert_eq!(group[0].read("list").await.ok()["value"], json!([1]));
}

#[tokio::test]
async fn members_warn_when_their_clocks_differ() {
    let (group, ahead) = group_with_a_fast_clock().await;
    ahead.prints("clock skew").await;
    group[0].process().prints("clock skew").await;
    let metrics = group[0].get("/metrics").await.text;
    let skew = metrics
        .lines()
        .find_map(|line| line.strip_prefix("waypost_clock_skew_seconds ")?.parse::<f64>().ok());
    assert!(
        skew.is_some_and(|seconds| (600.0..=660.0).contains(&seconds)),
        "{metrics}"
    );
    let log = group[0].process().stderr();
    assert!(
        log.lines()
            .filter(|line| line.contains("clock skew"))
            .all(|line| line.contains("n3")),
        "{log}"
    );
}
