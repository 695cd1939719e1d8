//! Very many sections and leases. These tests are scaled down for a test build. With `FULL_SIZE` set to the path of a
//! release build, they run that at the sizes that the manual states.

use std::{convert::Infallible, path::PathBuf, time::Duration};

use bytes::Bytes;
use futures_util::future::select_all;
use serde_json::{Value, json};
use tokio::time::{Instant, interval};
use waypost_tests::{Crowd, Folder, Group, Member, until};

use crate::{fill, padding};

fn release_build() -> Option<PathBuf> {
    std::env::var_os("FULL_SIZE").map(PathBuf::from)
}

fn size(scaled_down: usize, full: usize) -> usize {
    if release_build().is_some() { full } else { scaled_down }
}

async fn alone(flags: &[&str]) -> Member {
    let mut member = Member::new("n1", flags);
    member.program = release_build();
    let member = member.running().await;
    member.shows("feature_level 1").await;
    member
}

async fn group() -> Group {
    let mut group = Group::direct(&[]);
    group
        .members
        .iter_mut()
        .for_each(|member| member.program = release_build());
    group.running().await
}

/// Runs `work` beside a probe, a watcher and a renewal on each member, none of which may notice anything.
async fn unnoticed(group: &Group, work: impl Future<Output = ()>) {
    let lease = group[0].lease(5000).await;
    let bystander = async |member: &Member| -> Infallible {
        let mut stream = member.stream("/v1/watch?prefix=quiet&heartbeat=1s").await;
        let watch = async {
            loop {
                let event = stream.next().await.unwrap();
                assert!(["snapshot", "progress"].contains(&&*event.kind), "{event:?}");
            }
        };
        let probe = async {
            let mut ticks = interval(Duration::from_millis(200));
            loop {
                ticks.tick().await;
                for probe in ["/healthz", "/readyz"] {
                    let reply = member.get(probe).await;
                    assert_eq!(reply.status, 200, "{}", reply.text);
                }
                member.post(&format!("/v1/leases/{lease}/renew"), "").await.ok();
            }
        };
        tokio::select! {
            never = watch => never,
            never = probe => never,
        }
    };
    tokio::select! {
        () = work => {}
        _ = select_all(group.members.iter().map(|member| Box::pin(bystander(member)))) => {}
    }
}

fn print_peaks(what: &str, started: Instant, members: &[Member]) {
    let peaks: Vec<u64> = members
        .iter()
        .map(|member| member.process().peak_resident_bytes() >> 20)
        .collect();
    println!("{what} took {:?}; the peaks are {peaks:?} MiB", started.elapsed());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_huge_delete_and_a_huge_restore_go_unnoticed_and_report_their_true_outcomes() {
    let count = size(100_000, 500_000);
    let group = group().await;
    let [leader, follower, _] = group.roles().await.map(|index| &group[index]);
    fill(leader, count, "", |number| {
        (format!("big/{number}"), number.to_string())
    })
    .await;
    let files = Folder::with(&[]);
    let backup = files.path("backup");
    follower.cli(&["backup", &backup]).await.ok();
    let term = leader.status().await.term;
    let work = async {
        let started = Instant::now();
        // The command's own timeout is far shorter than the delete.
        let deleted = follower
            .cli(&["delete", "--recursive", "big", "--request-timeout", "1s"])
            .await
            .ok();
        assert!(deleted.starts_with("deleted big in commit"), "{deleted}");
        assert_eq!(group.converged().await.sections, 0);
        print_peaks("the delete", started, &group.members);

        let started = Instant::now();
        follower.cli(&["restore", &backup]).await.ok();
        assert_eq!(group.converged().await.sections, count as u64);
        print_peaks("the restore", started, &group.members);
        assert_eq!(follower.read("big/7").await.ok()["value"], 7);
        assert_eq!(follower.delete("big?recursive=true").await.ok()["changed"], true);
        assert_eq!(group.converged().await.term, term);
    };
    unnoticed(&group, work).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restore_never_holds_its_backup_in_memory() {
    let source = alone(&[]).await;
    // History may take 256 MiB, whatever the quota.
    for version in 0..31 {
        for name in ["a", "b"] {
            source
                .put(name, format!("[{version},{}]", padding(4_000_000)))
                .await
                .ok();
        }
    }
    let files = Folder::with(&[]);
    let backup = files.path("backup");
    source.cli(&["backup", &backup]).await.ok();
    drop(source);

    let mut member = Member::new("n1", &[]).with_no_spare_memory();
    member.program = release_build();
    let mut member = member.running().await;
    let before = member.process().reset_peak();
    member.cli(&["restore", &backup]).await.ok();
    let added = member.process().peak_resident_bytes() - before;
    let backup_bytes = std::fs::metadata(&backup).unwrap().len();
    println!("{} MiB more for a backup of {} MiB", added >> 20, backup_bytes >> 20);
    assert!(added < backup_bytes * 2 / 3, "{} MiB more", added >> 20);
    member.kill();
    let member = member.running().await;
    assert_eq!(
        member.get("/v1/history/b").await.ok()["history"]
            .as_array()
            .unwrap()
            .len(),
        32
    );
    assert_eq!(member.read("b?version=4").await.ok()["value"][0], 1);
}

async fn take_leases(member: &Member, secret: Option<&str>, count: usize) -> std::collections::BTreeMap<u16, u64> {
    let grant = ("/v1/leases".to_owned(), Bytes::from(r#"{"ttl_ms":86400000}"#));
    Crowd::at(member.address, secret)
        .await
        .send("POST", 500, std::iter::repeat_n(grant, count))
        .await
}

/// Renews the leases on one page of the list, but for the short one of the bystanders, which may have ended.
async fn renew_all(member: &Member, page: &Value) {
    for lease in page["leases"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|lease| lease["ttl_ms"] != 5000)
    {
        member
            .post(&format!("/v1/leases/{}/renew", lease["id"].as_str().unwrap()), "")
            .await
            .ok();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_lead_moves_in_one_election_however_many_leases_there_are() {
    // The bystanders take the last one.
    let count = size(60_000, 999_999);
    let mut group = group().await;
    let roles = group.roles().await;
    let [leader, follower, _] = roles.map(|index| &group[index]);
    let started = Instant::now();
    assert_eq!(take_leases(leader, None, count).await, [(200, count as u64)].into());
    print_peaks("taking the leases", started, &group.members);
    let term = leader.status().await.term;
    let work = async {
        let started = Instant::now();
        leader.cli(&["members", "lead", &follower.name]).await.ok();
        if release_build().is_some() {
            assert_eq!(
                leader
                    .post("/v1/leases", r#"{"ttl_ms":1000}"#)
                    .await
                    .problem(507, "quota_exceeded")["limit"],
                1_000_000
            );
        }
        // These renewals span the time in which the new leader starts its timers.
        let page = leader.get("/v1/leases?limit=200").await.ok();
        renew_all(leader, &page).await;
        print_peaks("the change of leader", started, &group.members);
    };
    unnoticed(&group, work).await;
    assert_eq!(group.converged().await.term, term + 1);

    group[roles[1]].kill();
    let survivor = &group[roles[0]];
    let page = survivor.get("/v1/leases?limit=200").await.ok();
    renew_all(survivor, &page).await;
    // A split vote can happen.
    assert!(survivor.status().await.term <= term + 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_gets_its_share_of_the_leases_and_an_admin_ends_them_all() {
    let files = Folder::with(&[]);
    let root_file = files.write("root", "the-root-token-of-this-test");
    let member = alone(&["--root-token-file", &root_file]).await;
    let root = member.bearer(&files.read("root"));
    let share = size(5000, 800_000);
    let limits = if release_build().is_some() {
        json!({})
    } else {
        json!({"leases": share})
    };
    let token = root
        .post("/v1/tokens", json!({"name": "leaky", "limits": limits}))
        .await
        .ok();
    let before = member.process().reset_peak();
    let statuses = take_leases(&member, token["secret"].as_str(), share + 1000).await;
    assert_eq!(statuses, [(200, share as u64), (507, 1000)].into());
    println!(
        "{} bytes for a lease",
        (member.process().peak_resident_bytes() - before) / share as u64
    );
    root.lease(60_000).await;
    let ended = member
        .cli(&["leases", "--owner", "leaky", "--revoke", "--token-file", &root_file])
        .await
        .ok();
    assert_eq!(ended, format!("ended {share} leases of leaky\n"));
    member.shows("leases 1.0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_quota_of_the_smallest_sections_or_of_long_notes_takes_under_twice_its_size() {
    let quota = size(32 << 20, 256 << 20) as u64;
    for note in [String::new(), "n".repeat(1000)] {
        let mut member = alone(&[&format!("--quota={quota}")]).await;
        let idle = member.process().resident_bytes();
        let count = quota as usize / (256 + 8 + note.len());
        fill(&member, count, &note, |number| (format!("{number:07}"), "1".into())).await;
        member.put("more", padding(2000)).await.problem(507, "quota_exceeded");
        let peak = member.process().peak_resident_bytes();
        // After a restart each section has a copy of its own of the note and the author, as if it was written alone.
        member.stop().await;
        let member = member.running().await;
        until("the sections are there", async || {
            member.status().await.sections == count as u64
        })
        .await;
        let loaded = member.process().resident_bytes();
        println!(
            "{count} sections: {} MiB idle, {} MiB at the peak, {} MiB once loaded",
            idle >> 20,
            peak >> 20,
            loaded >> 20
        );
        // RocksDB's buffers are part of the base, and come to about this much.
        assert!(loaded.max(peak) < idle + 2 * quota + (100 << 20));
    }
}
