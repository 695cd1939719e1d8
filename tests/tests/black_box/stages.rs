//! Staged rollouts.

mod nginx;
mod subscribers;

use rustix::process::Signal;
use serde_json::{Value, json};
use waypost_tests::{Folder, Member, Process, until};

/// Renderers of `app/a` and `app/b`, whose check refuses the word `bad`.
struct Fleet {
    member: Member,
    dir: Folder,
    renderers: Vec<Process>,
}

impl Fleet {
    async fn start(size: usize) -> Self {
        let member = Member::alone(&[]).await;
        let dir = Folder::with(&[("in.j2", "{{ sections('app')|items|map('last')|join }}")]);
        for name in ["app/a", "app/b"] {
            member.put(name, "1").await.ok();
        }
        let mut fleet = Self {
            member,
            dir,
            renderers: Vec::new(),
        };
        for index in 0..size {
            let renderer = fleet.start_renderer(index).await;
            fleet.renderers.push(renderer);
        }
        fleet
    }

    async fn start_renderer(&self, index: usize) -> Process {
        let name = format!("r{index}");
        let pair = format!("{}:{}", self.dir.path("in.j2"), self.dir.path(&name));
        let check = r#"! grep bad "$WAYPOST_FILE""#;
        let renderer =
            self.member
                .start_cli(&["render", &pair, "--ack", &name, "--check", check, "--debounce", "10ms"]);
        self.member.answers(&format!("/v1/sections/acks/app/{name}"), 200).await;
        renderer
    }

    fn apply(&self, files: &[(&str, &str)], flags: &[&str]) -> Process {
        for (name, text) in files {
            self.dir.write(&format!("tree/app/{name}.yaml"), text);
        }
        self.member
            .start_cli(&[&["apply", &self.dir.path("tree"), "--stages", "1,50%"], flags].concat())
    }

    fn files(&self) -> String {
        Vec::from_iter((0..self.renderers.len()).map(|index| self.dir.read(&format!("r{index}")))).join(" ")
    }

    async fn shows(&self, files: &str) {
        until(files, async || self.files() == files).await;
    }

    async fn rollout(&self) -> Value {
        self.member.get("/v1/rollouts/app/a").await.ok()["rollout"].clone()
    }
}

#[tokio::test]
async fn sections_go_out_together_stage_by_stage_and_plain_readers_see_them_last() {
    let fleet = Fleet::start(4).await;
    let verify = format!(
        "cd {}; echo $WAYPOST_STAGE $(cat $WAYPOST_SUBSCRIBERS_FILE): $(grep -h . r?) $(curl -s '{}/v1/sections/app/a?raw=true') >> seen",
        fleet.dir.root(),
        fleet.member.url()
    );
    let once = format!("{}:{}", fleet.dir.path("in.j2"), fleet.dir.path("once"));
    fleet
        .member
        .cli(&["render", "--once", &once, "--ack", "exited"])
        .await
        .ok();
    let flags = ["--bake", "1ms", "--verify", &verify, "--prune", "app", "--note", "why"];
    let printed = fleet.apply(&[("a", "2.50"), ("c", "3")], &flags).finish().await.ok();
    assert!(
        printed.ends_with("1 created, 1 changed, 1 deleted\napplied by 4 subscribers\n"),
        "{printed}"
    );
    assert_eq!(
        fleet.dir.read("seen"),
        "1 r0: 2.503 11 11 11 1\n2 r0 r1: 2.503 2.503 11 11 1\n3 r0 r1 r2 r3: 2.503 2.503 2.503 2.503 1\n"
    );
    let last = fleet.member.get("/v1/history/app/a").await.ok()["history"][0].clone();
    assert_eq!(last["note"], "why");
    assert_eq!(fleet.rollout().await["staged"], Value::Null);

    fleet.member.cli(&["revert", &last["version"].to_string()]).await.ok();
    fleet.shows("11 11 11 11").await;
    assert_eq!(
        fleet.member.get("/v1/snapshot?prefix=@candidates").await.ok()["sections"],
        json!([])
    );
}

#[tokio::test]
async fn a_refusal_a_failed_verify_or_a_disappearance_aborts() {
    let mut fleet = Fleet::start(2).await;
    fleet.dir.write("tree/other.json", "1");
    let refused = fleet.apply(&[("a", "bad")], &[]).finish().await;
    refused.failed(&[
        "\"other\" has no subscribers",
        "r0 refused \"app/a\"",
        "the check failed",
        "was aborted",
    ]);
    assert_eq!(fleet.rollout().await["done"], true);

    let unverified = fleet.apply(&[("a", "2")], &["--bake", "1ms", "--verify", "test $WAYPOST_STAGE = 1"]);
    unverified
        .finish()
        .await
        .failed(&["stage 3", "--verify failed", "was aborted"]);
    assert_eq!(fleet.files(), "11 11");

    let apply = fleet.apply(&[], &["--bake", "1h", "--timeout", "3s"]);
    fleet.shows("21 11").await;
    let canary = fleet.renderers.remove(0);
    canary.signal(Signal::TERM);
    apply.finish().await.failed(&["r0 disappeared", "was aborted"]);
    fleet.renderers.insert(0, fleet.start_renderer(0).await);
    assert_eq!(fleet.files(), "11 11");
}

#[tokio::test]
async fn a_rollout_whose_command_is_killed_stays_until_it_is_promoted_or_aborted() {
    let mut fleet = Fleet::start(2).await;
    let member = &fleet.member;
    let stall = async |fleet: &Fleet| {
        let apply = fleet.apply(&[("a", "2"), ("b", "2")], &["--bake", "1h"]);
        fleet.shows("22 11").await;
        drop(apply);
    };
    member
        .cli(&["rollout", "app/a", "--abort"])
        .await
        .failed(&["no staged rollout"]);
    stall(&fleet).await;
    until("the view has the ack", async || {
        fleet.rollout().await["staged_applied"] == json!(["r0"])
    })
    .await;
    let shown = member.cli(&["rollout", "app/b"]).await.ok();
    assert!(
        shown.contains("in 2 sections: stage 1 of 1,50%,100%\n  applied  r0\nanonymous opened"),
        "{shown}"
    );
    member
        .cli(&["apply", &fleet.dir.path("tree")])
        .await
        .failed(&["in a staged rollout"]);
    member.cli(&["export", &fleet.dir.path("exported")]).await.ok();
    assert_eq!(fleet.dir.read("exported/@candidates/app/a.json"), "");
    member.cli(&["rollout", "app/b", "--abort"]).await.ok();
    fleet.shows("11 11").await;

    stall(&fleet).await;
    fleet.renderers.remove(0);
    std::fs::remove_file(fleet.dir.path("r0")).unwrap();
    fleet.renderers.insert(0, fleet.start_renderer(0).await);
    fleet.shows("22 11").await;
    fleet.member.cli(&["rollout", "app/a", "--promote"]).await.ok();
    fleet.shows("22 22").await;

    fleet.member.cli(&["purge", "app/a"]).await.ok();
    assert_eq!(
        fleet.member.get("/v1/history/@candidates/app/a").await.ok()["history"],
        json!([])
    );
}

#[tokio::test]
async fn another_write_to_a_staged_section_stays_and_ends_the_rollout() {
    let fleet = Fleet::start(2).await;
    let apply = fleet.apply(&[("a", "2"), ("b", "2")], &["--bake", "1h"]);
    fleet.shows("22 11").await;
    fleet.member.put("app/b", 7).await.ok();
    apply
        .finish()
        .await
        .failed(&["\"app/b\" was written during the rollout", "was aborted"]);
    fleet.shows("17 17").await;

    let apply = fleet.apply(&[], &["--bake", "1h"]);
    fleet.shows("22 17").await;
    drop(apply);
    fleet.member.put("app/a", 8).await.ok();
    fleet.shows("87 87").await;
    assert_eq!(fleet.rollout().await["staged"]["overtaken"], true);
    fleet
        .member
        .cli(&["rollout", "app/b", "--promote"])
        .await
        .failed(&["\"app/a\" was written", "--abort"]);
    fleet.member.delete("@candidates/app/a").await.ok();
    fleet
        .member
        .cli(&["rollout", "app/b", "--abort"])
        .await
        .failed(&["2 sections were staged together"]);
    fleet.member.cli(&["rollout", "app/b", "--abort", "--force"]).await.ok();
}

#[tokio::test]
async fn nothing_is_staged_that_nobody_would_try_or_that_the_group_would_refuse() {
    let fleet = Fleet::start(0).await;
    fleet
        .apply(&[("a", "2")], &[])
        .finish()
        .await
        .failed(&["no subscribers", "nothing was written"]);
    fleet.member.put("schemas/app", json!({"maximum": 1})).await.ok();
    fleet
        .apply(&[], &[])
        .finish()
        .await
        .failed(&["a.yaml:1", "nothing was written"]);
    fleet.dir.write("tree/services/web/1.yaml", "address: h:1");
    fleet
        .apply(&[], &[])
        .finish()
        .await
        .failed(&["\"services/web/1\" cannot be staged"]);
    for stages in ["0", "50%,25%", "101%", "100%,5", "1,,2", ""] {
        let refused = fleet.member.cli(&["apply", fleet.dir.root(), "--stages", stages]).await;
        assert_eq!(refused.code, Some(2), "{stages}");
    }
    assert_eq!(fleet.member.status().await.cursor.commit(), 3);

    std::fs::remove_dir_all(fleet.dir.path("tree")).unwrap();
    let unread = fleet.apply(&[("a", "0")], &["--expect", "0"]).finish().await;
    assert!(unread.stderr.contains("no subscribers") && unread.ok().ends_with("1 changed\n"));
}
