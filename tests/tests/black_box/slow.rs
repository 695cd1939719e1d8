//! Slow and stalled disks, and slow and dead DNS.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::Instant,
};
use waypost_api::Role;
use waypost_slow::{Delays, STALL, Slow};
use waypost_tests::{Folder, Group, Member, free_address, soon, until, until_ok};

use crate::fill;

/// Three members that know each other by host names, each with a disk and a DNS that the test controls.
struct SlowGroup {
    group: Group,
    slow: Vec<Slow>,
}

impl SlowGroup {
    async fn start() -> Self {
        let mut group = Group::direct(&[]);
        let listed = |member: &Member| format!("{0}={0}.test:{1}", member.name, member.peer_address.port());
        let peers = group.members.iter().map(listed).collect::<Vec<_>>().join(",");
        let slow: Vec<Slow> = (0..3).map(|_| Slow::new().unwrap()).collect();
        for (member, slow) in group.members.iter_mut().zip(&slow) {
            member.flags = vec!["--peers".into(), peers.clone()];
            member.env = slow.env().unwrap();
        }
        let mut this = Self { group, slow };
        this.publish_names();
        this.group.start_all().await;
        this
    }

    fn publish_names(&self) {
        let hosts = self
            .group
            .members
            .iter()
            .map(|member| (format!("{}.test", member.name), member.peer_address.ip()));
        self.slow.iter().for_each(|slow| slow.set_hosts(hosts.clone()).unwrap());
    }

    fn set_all(&self, delays: Delays) {
        self.slow.iter().for_each(|slow| slow.set(delays).unwrap());
    }
}

async fn takes_a_write(member: &Member) {
    until("a write is taken", async || {
        member.put("probe", fastrand::u64(..)).await.status == 200
    })
    .await;
}

/// Waits until the probe, the status and the log all have `cause`.
async fn names_the_cause(member: &Member, cause: &str) {
    until(cause, async || member.get("/healthz").await.text.contains(cause)).await;
    until(cause, async || {
        member
            .status()
            .await
            .warnings
            .iter()
            .any(|warning| warning.contains(cause))
    })
    .await;
    member.process().prints(cause).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_whose_disk_stalls_gives_up_the_lead_says_why_and_comes_back() {
    let SlowGroup { group, slow } = &SlowGroup::start().await;
    let lease = group[0].lease(3000).await;
    group[0].put(&format!("alive?lease={lease}"), 1).await.ok();
    for write in [STALL, Duration::ZERO] {
        let [old, follower, _] = group.roles().await;
        let term = group[old].status().await.term;
        slow[old]
            .set(Delays {
                write,
                sync: STALL,
                ..Delays::default()
            })
            .unwrap();
        let started = Instant::now();
        let replaced = async {
            until("another member leads", async || {
                group[follower].put("load", fastrand::u64(..)).await;
                let status = group[follower].status().await;
                status.term > term && status.leader.is_some_and(|leader| leader != group[old].name)
            })
            .await;
            takes_a_write(&group[follower]).await;
            println!("writes resumed after {:?}", started.elapsed());

            names_the_cause(&group[old], "the disk is stalled").await;
            group[old].get("/healthz").await.problem(503, "unavailable");
            assert_eq!(group[old].get("/livez").await.status, 200);
            group[old].answers("/readyz", 503).await;
            let refused = group[old].put("refused", 1).await.problem(503, "unavailable");
            assert!(
                refused["detail"].to_string().contains("the disk is stalled"),
                "{refused}"
            );
            let status = group[follower].cli(&["status"]).await;
            assert!(status.stderr.contains("the disk is stalled"), "{status:?}");

            slow[old].set(Delays::default()).unwrap();
            group[old].ready().await;
            group[old].answers("/healthz", 200).await;
        };
        let renew = until("the renewals are stopped", async || {
            assert_ne!(
                group[follower]
                    .post(&format!("/v1/leases/{lease}/renew"), "")
                    .await
                    .status,
                404
            );
            false
        });
        tokio::select! {
            () = replaced => {}
            () = renew => {}
        }
        group.converged().await;
    }
    group[0].read("alive").await.ok();
    group[0].read("refused").await.problem(404, "not_found");
}

#[tokio::test(flavor = "multi_thread")]
async fn when_every_disk_stalls_the_leader_stays_and_serves_reads_and_renewals() {
    let slow = SlowGroup::start().await;
    let [leader, follower, _] = slow.group.roles().await.map(|index| &slow.group[index]);
    let lease = leader.lease(60_000).await;
    leader.put("a", 1).await.ok();
    let term = leader.status().await.term;
    slow.set_all(Delays {
        sync: STALL,
        ..Delays::default()
    });
    leader.put("a", 2).await.problem(504, "outcome_unknown");
    names_the_cause(leader, "the disk is stalled").await;
    assert_eq!(follower.read("a").await.ok()["value"], 1);
    follower.post(&format!("/v1/leases/{lease}/renew"), "").await.ok();
    let status = leader.status().await;
    assert_eq!((status.term, status.role), (term, Role::Leader));
    slow.set_all(Delays::default());
    takes_a_write(follower).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_cannot_apply_its_log_still_passes_renewals_on() {
    let SlowGroup { group, slow } = &SlowGroup::start().await;
    let [leader, follower, _] = group.roles().await;
    let lease = group[leader].lease(60_000).await;
    slow[follower]
        .set(Delays {
            write: STALL,
            ..Delays::default()
        })
        .unwrap();
    group[leader].put("a", 1).await.ok();
    group[follower].answers("/healthz", 503).await;
    group[follower].read("a").await.problem(503, "unavailable");
    for _ in 0..100 {
        group[follower]
            .post(&format!("/v1/leases/{lease}/renew"), "")
            .await
            .ok();
    }
}

/// Kills the leader, and checks that the others elect one without a storm of elections. Returns the killed member, and
/// one of the others.
async fn survives_the_leaders_death(group: &mut Group) -> [usize; 2] {
    let [old, follower, _] = group.roles().await;
    let term = group[old].status().await.term;
    group[old].kill();
    let started = Instant::now();
    let name = group[old].name.clone();
    until("another member leads", async || {
        group[follower]
            .status()
            .await
            .leader
            .is_some_and(|leader| leader != name)
    })
    .await;
    println!("a leader after {:?}", started.elapsed());
    takes_a_write(&group[follower]).await;
    println!("a write after {:?}", started.elapsed());
    // A split vote or two can happen.
    assert!(group[follower].status().await.term <= term + 3);
    [old, follower]
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_is_elected_and_stays_with_slow_syncs() {
    let mut slow = SlowGroup::start().await;
    for sync in [170, 500].map(Duration::from_millis) {
        slow.set_all(Delays {
            sync,
            ..Delays::default()
        });
        let [old, follower] = survives_the_leaders_death(&mut slow.group).await;
        let term = slow.group[follower].status().await.term;
        for number in 0..4 {
            slow.group[follower].put("a", number).await.ok();
        }
        assert_eq!(slow.group[follower].status().await.term, term);
        names_the_cause(&slow.group[follower], "the disk is slow").await;
        slow.set_all(Delays::default());
        slow.group[old].start();
        slow.group[old].ready().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn members_elect_a_leader_and_restart_with_slow_or_dead_dns() {
    for (lookup, cause) in [
        (Duration::from_millis(170), "DNS is slow"),
        (Duration::ZERO, "DNS fails"),
        (STALL, "DNS is slow"),
    ] {
        let mut slow = SlowGroup::start().await;
        slow.set_all(Delays {
            lookup,
            ..Delays::default()
        });
        if lookup.is_zero() {
            slow.slow.iter().for_each(|slow| slow.set_hosts([]).unwrap());
        }
        let [old, follower] = survives_the_leaders_death(&mut slow.group).await;
        names_the_cause(&slow.group[follower], cause).await;
        // The restarted member has no address in memory, and must forward this write.
        slow.group[old].start();
        slow.group[old].ready().await;
        takes_a_write(&slow.group[old]).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_name_that_moves_is_followed_even_if_another_member_takes_its_old_address() {
    let mut slow = SlowGroup::start().await;
    let [leader, a, b] = slow.group.roles().await;
    let old = slow.group[a].peer_address;
    let IpAddr::V4(ip) = old.ip() else { unreachable!() };
    let [first, second, third, fourth] = ip.octets();
    slow.group[a].kill();
    slow.group[b].kill();
    let mut stranger = Member::new("stranger", &[]);
    stranger.peer_address = old;
    let _stranger = stranger.running().await;
    // By the time that the leader gives up on its quorum, it has long been connected to the stranger.
    slow.group[leader].answers("/readyz", 503).await;

    slow.group[a].peer_address = SocketAddr::new(Ipv4Addr::new(first, second - 128, third, fourth).into(), old.port());
    slow.publish_names();
    slow.group[a].start();
    slow.group[a].ready().await;
    takes_a_write(&slow.group[a]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_joined_later_is_ready_again_on_another_address() {
    let mut group = Group::start(&[]).await;
    group.add("n4").start();
    group[3].ready().await;
    let term = group[3].status().await.term;
    group[3].kill();
    group[0].put("meanwhile", 1).await.ok();
    let old = group[3].peer_address.to_string();
    let new = free_address();
    group[3].peer_address = new;
    group[3].flags[1] = group[3].flags[1].replace(&old, &new.to_string());
    group[3].start();
    group[3].ready().await;
    group[3].read("meanwhile").await.ok();
    assert_eq!(group[3].status().await.term, term);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_local_read_that_arrives_while_a_lone_member_starts_is_answered_once_its_copy_is_loaded() {
    let files = Folder::with(&[]);
    let mut group = Group::start(&["--root-token-file", &files.write("root", "the-root-token-of-this-test")]).await;
    let root = group[0].bearer(&files.read("root"));
    let token = root.post("/v1/tokens", r#"{"name":"app","read":[""]}"#).await.ok();
    fill(&root, 10_000, "", |number| (format!("a/{number}"), "1".into())).await;
    root.read("a/9999").await.ok();
    group.members.iter_mut().for_each(Member::kill);
    for secret in [&files.read("root"), token["secret"].as_str().unwrap()] {
        group[0].start();
        let mut socket = until_ok("it listens", async || TcpStream::connect(group[0].address).await).await;
        let head = format!("host: localhost\r\nauthorization: Bearer {secret}\r\nconnection: close");
        let request = format!("GET /v1/sections/a/9999?consistency=local HTTP/1.1\r\n{head}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        soon("the answer", socket.read_to_string(&mut answer)).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 200"), "{answer}");
        group[0].kill();
    }
}
