//! A rolling upgrade from the last release, whose binary `LAST_RELEASE` names.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::StreamExt;
use serde_json::json;
use tokio::{task::JoinHandle, time::interval};
use waypost_client::{Client, Update};
use waypost_tests::{Group, Member, Process, Reply, soon, until};

fn last_release() -> Option<PathBuf> {
    Some(
        std::env::var_os("LAST_RELEASE")
            .expect("run this with ./dev compat")
            .into(),
    )
}

/// Returns a client with the default timeout, which tries the member `first` first.
fn client(group: &Group, first: usize) -> Client {
    Client::builder((0..3).map(|offset| group[(first + offset) % 3].url()))
        .shuffle(false)
        .build()
        .unwrap()
}

/// Writers, watchers and lease holders on every member. Each panics at its first failure.
struct Load {
    is_over: Arc<AtomicBool>,
    /// How many writes each writer has had acknowledged.
    writes: Arc<[AtomicU64; 3]>,
    workers: Vec<JoinHandle<()>>,
}

impl Load {
    async fn start(group: &Group) -> Self {
        let mut load = Self {
            is_over: Arc::default(),
            writes: Arc::default(),
            workers: Vec::new(),
        };
        for member in 0..3 {
            let name = format!("counter/{member}");
            client(group, member).put(&name, &0).await.unwrap();
            load.watch(client(group, (member + 1) % 3), name.clone()).await;
            load.hold_a_lease(client(group, member), format!("alive/{member}"))
                .await;
            load.write(client(group, member), name, member);
        }
        load
    }

    /// Starts a writer that counts up, with each write conditional on the one before, and writes -1 at the end.
    fn write(&mut self, client: Client, name: String, member: usize) {
        let is_over = self.is_over.clone();
        let writes = self.writes.clone();
        self.workers.push(tokio::spawn(async move {
            let mut ticks = interval(Duration::from_millis(10));
            while !is_over.load(SeqCst) {
                let section = client.get(&name).await.unwrap().unwrap();
                let count = writes[member].load(SeqCst);
                assert_eq!(section.value.decode::<u64>().unwrap(), count);
                client
                    .put(&name, &(count + 1))
                    .if_version(section.version)
                    .await
                    .unwrap();
                writes[member].fetch_add(1, SeqCst);
                ticks.tick().await;
            }
            client.put(&name, &-1).await.unwrap();
        }));
    }

    /// Starts a watcher that expects every value of a counter in order, and no snapshot after the first.
    async fn watch(&mut self, client: Client, name: String) {
        let mut updates = client.mirror(&name).await.unwrap().updates();
        assert!(matches!(updates.next().await, Some(Update::Reset(_))));
        self.workers.push(tokio::spawn(async move {
            let mut expected = 1;
            loop {
                match updates.next().await.unwrap() {
                    Update::Commit(commit) => {
                        match commit.changes[0].value.as_ref().unwrap().decode::<i64>().unwrap() {
                            -1 => return,
                            value => assert_eq!(value, expected, "{name}"),
                        }
                    }
                    Update::State(_) => continue,
                    other => panic!("the watcher of {name} has missed changes: {other:?}"),
                }
                expected += 1;
            }
        }));
    }

    async fn hold_a_lease(&mut self, client: Client, name: String) {
        let lease = client.grant_lease(Duration::from_secs(5)).await.unwrap().id;
        let version = client.put(&name, &true).lease(&lease).await.unwrap().version;
        let is_over = self.is_over.clone();
        self.workers.push(tokio::spawn(async move {
            let mut ticks = interval(Duration::from_millis(200));
            while !is_over.load(SeqCst) {
                client.renew_lease(&lease).await.unwrap();
                ticks.tick().await;
            }
            assert_eq!(client.get(&name).await.unwrap().map(|section| section.version), version);
        }));
    }

    /// Waits until each writer has made `count` more writes.
    async fn wait_for_writes(&self, count: u64) {
        let before = self.writes.each_ref().map(|writes| writes.load(SeqCst));
        until("the writers go on", async || {
            assert!(!self.workers.iter().any(JoinHandle::is_finished), "a client has failed");
            self.writes
                .iter()
                .zip(before)
                .all(|(writes, before)| writes.load(SeqCst) >= before + count)
        })
        .await;
    }

    async fn finish(self) {
        self.is_over.store(true, SeqCst);
        for worker in self.workers {
            soon("a client to finish", worker).await.unwrap();
        }
    }
}

/// Restarts a member with another program, as the runbook says. `None` stands for the program under test.
async fn replace(member: &mut Member, program: Option<PathBuf>, load: &Load) {
    member.stop().await.ok();
    member.program = program;
    member.start();
    member.ready().await;
    load.wait_for_writes(50).await;
}

async fn make_leader(group: &Group, member: usize) {
    client(group, member).make_leader(&group[member].name).await.unwrap();
}

async fn use_new_feature(member: &Member) -> Reply {
    member
        .post("/v1/tokens", json!({"name": "relays", "no_backup": true}))
        .await
}

async fn start_last_release(flags: &[&str]) -> Group {
    let mut group = Group::new(flags).await;
    for member in &mut group.members {
        member.program = last_release();
    }
    group.start_all().await;
    group
}

#[tokio::test(flavor = "multi_thread")]
async fn members_are_upgraded_rolled_back_and_upgraded_again_and_no_client_notices() {
    let mut group = start_last_release(&[]).await;
    let load = Load::start(&group).await;
    load.wait_for_writes(50).await;

    for member in [0, 1] {
        replace(&mut group[member], None, &load).await;
    }
    for leader in [2, 0] {
        make_leader(&group, leader).await;
        // The writes take long enough for a new leader to ask the members for their levels twice.
        load.wait_for_writes(200).await;
        for asked in [0, 1] {
            let detail = use_new_feature(&group[asked]).await.problem(409, "upgrade_needed")["detail"].to_string();
            assert!(
                detail.contains("n3 runs an older release") && !detail.contains("n2"),
                "{detail}"
            );
            let limited = json!({"name": "limited", "limits": {"leases": 1}});
            group[asked]
                .post("/v1/tokens", limited)
                .await
                .problem(409, "upgrade_needed");
            let of_consul = json!({"consul": {"id": "a", "node": "n", "node_address": "10.0.0.1"}});
            group[asked]
                .put("services/a/a@n", of_consul)
                .await
                .problem(409, "upgrade_needed");
            for (method, target) in [("GET", "/v1/events"), ("DELETE", "/v1/history/a")] {
                group[asked]
                    .send(method, target, "")
                    .await
                    .problem(409, "upgrade_needed");
            }
            let revoke = ["leases", "--owner", "anonymous", "--revoke"];
            group[asked].cli(&revoke).await.failed(&["n3 runs an older release"]);
            assert_eq!(group[asked].status().await.feature_level, 0);
        }
    }

    for member in [0, 1] {
        replace(&mut group[member], last_release(), &load).await;
    }
    for member in [2, 1, 0] {
        make_leader(&group, member).await;
        replace(&mut group[member], None, &load).await;
    }
    use_new_feature(&group[1]).await.ok();
    for member in &group.members {
        member.shows("feature_level 1").await;
    }
    load.wait_for_writes(50).await;
    load.finish().await;
    group.converged().await;
    for member in &group.members {
        member.shows("digest_mismatch 0").await;
    }

    group[0].stop().await.ok();
    group[0].program = last_release();
    Process::run(&mut group[0].command())
        .await
        .failed(&["has format 2", "run a later release"]);
    let joiner = group.add("n4");
    joiner.program = last_release();
    joiner.start();
    joiner.process().prints("upgrade this member").await;
}

#[tokio::test]
async fn snapshots_pass_between_the_releases_and_a_stopped_member_keeps_the_level_down() {
    let mut group = start_last_release(&["--raft-log-entries", "20"]).await;
    group[0].stop().await.ok();
    group[0].program = None;
    for (leader, lagging) in [(1, 0), (0, 2)] {
        make_leader(&group, leader).await;
        if lagging == 2 {
            group[2].stop().await.ok();
        }
        group[leader].client().put("a", &leader).await.unwrap();
        group.purge_log().await;
        group[lagging].start();
        group[lagging].process().prints("installed a snapshot").await;
        group[lagging].ready().await;
        group.converged().await;
    }

    group[1].stop().await.ok();
    group[1].program = None;
    group[1].start();
    group[1].ready().await;
    group[2].stop().await.ok();
    let problem = use_new_feature(&group[0]).await.problem(409, "upgrade_needed");
    assert!(
        problem["detail"].to_string().contains("n3 does not answer"),
        "{problem}"
    );
    client(&group, 0).remove_member("n3").await.unwrap();
    use_new_feature(&group[0]).await.ok();
}
