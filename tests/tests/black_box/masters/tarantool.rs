//! Real Tarantool replicasets, started from the instance file that the project ships, and managed by sidecars.

use std::{net::SocketAddr, process::Command};

use rustix::process::Signal;
use serde_json::json;
use waypost_tests::{Folder, Member, Process, free_address, in_project, until};

use super::{NAMES, alerts, declare, leads, sidecar, view_where};

const EVAL: &str = "
local connection = require('net.box').connect('waypost:secret@' .. arg[1])
print(select(2, pcall(connection.eval, connection, arg[2])))
os.exit()
";

pub(super) struct Tarantool {
    pub(super) address: SocketAddr,
    pub(super) dir: Folder,
    process: Option<Process>,
}

impl Tarantool {
    /// Starts a new instance, which joins `master` or else founds a replicaset.
    pub(super) async fn start(address: SocketAddr, master: Option<SocketAddr>) -> Self {
        let dir = Folder::with(&[("password", "secret\r\n"), ("eval.lua", EVAL)]);
        let mut instance = Self {
            address,
            dir,
            process: None,
        };
        instance.run(master).await;
        instance
    }

    async fn run(&mut self, master: Option<SocketAddr>) {
        self.process = None;
        let mut command = Command::new("tarantool");
        command
            .current_dir(self.dir.root())
            .arg(in_project("tarantool/instance.lua"));
        command
            .env("LISTEN", self.address.to_string())
            .env("PASSWORD_FILE", "password");
        command.env(
            "LUA_PATH",
            in_project("tarantool/?.lua;") + &in_project("tarantool/?/init.lua;;"),
        );
        self.process = Some(Process::start(
            command.envs(master.map(|master| ("JOIN", master.to_string()))),
        ));
        self.says("return box.info.status", "running").await;
    }

    /// Runs Lua in the instance, and returns its result or its error.
    pub(super) async fn eval(&self, chunk: &str) -> String {
        let mut client = Command::new("tarantool");
        client.args([&self.dir.path("eval.lua"), &self.address.to_string(), chunk]);
        Process::run(&mut client).await.stdout.trim_end().into()
    }

    pub(super) async fn says(&self, chunk: &str, expected: &str) {
        until(&format!("{chunk:?} gives {expected:?}"), async || {
            self.eval(chunk).await == expected
        })
        .await;
    }

    fn sidecar(&self, member: &Member, id: &str) -> Process {
        let flags = [
            "--driver",
            "tarantool",
            "--db-user",
            "waypost",
            "--db-password-file",
            &self.dir.path("password"),
        ];
        sidecar(member, id, self.address, &flags)
    }
}

#[tokio::test]
async fn tarantool_switches_over_fails_over_and_does_not_rejoin_with_writes_of_its_own() {
    let member = Member::alone(&[]).await;
    let mut a = Tarantool::start(free_address(), None).await;
    let create = "box.schema.space.create('s'):create_index('id') box.space.s:insert({1}) \
        box.schema.space.create('sync', {is_sync = true}):create_index('id') return 'made'";
    assert_eq!(a.eval(create).await, "made");
    let mut b = Tarantool::start(free_address(), Some(a.address)).await;
    let c = Tarantool::start(free_address(), Some(a.address)).await;
    declare(
        &member,
        [a.address, b.address, c.address],
        json!({"failover": {"mode": "auto"}}),
    )
    .await;
    let mut sidecars = Vec::from_iter(
        NAMES
            .into_iter()
            .zip([&a, &b, &c])
            .map(|(id, it)| it.sidecar(&member, id)),
    );
    alerts(&member, "failover_blocked", "read_only = true").await;
    a.run(None).await;
    leads(&member, "a", &["b", "c"]).await;
    for instance in [&a, &b, &c] {
        instance
            .says("box.cfg({replication_synchro_quorum = 2}) return 'set'", "set")
            .await;
    }
    a.says("return box.space.sync:replace({1})[1]", "1").await;

    member.cli(&["switchover", "c", "rs", "--to", "b"]).await.ok();
    leads(&member, "b", &["a", "c"]).await;
    assert!(a.eval("box.space.s:insert({2})").await.contains("read-only"));
    b.says(
        "box.space.s:replace({2}) box.space.sync:replace({2}) return 'written'",
        "written",
    )
    .await;
    let view = view_where(&member, "a has a lag", |view| {
        view["rs"]["instances"]["a"]["lag"].is_u64()
    })
    .await;
    assert_eq!(
        view["rs"]["instances"]["b"]["uuid"],
        b.eval("return box.info.uuid").await
    );
    for replica in [&a, &c] {
        replica
            .says("return box.space.s:len() + box.space.sync:len()", "4")
            .await;
    }

    // The master takes a write that no replica gets, and dies. The sidecars are held, so that none mends the links.
    sidecars.iter().for_each(|sidecar| sidecar.signal(Signal::STOP));
    assert_eq!(b.eval("waypost_driver.min_replicas = 0 return 'open'").await, "open");
    for replica in [&a, &c] {
        replica.says("box.cfg({replication = {}}) return 'cut'", "cut").await;
    }
    b.says("return box.space.s:replace({3})[1]", "3").await;
    b.process = None;
    sidecars.iter().for_each(|sidecar| sidecar.signal(Signal::CONT));
    leads(&member, "a", &["c"]).await;
    b.run(None).await;
    alerts(&member, "instance_down", "has writes that a lacks (1)").await;
    assert_eq!(a.eval("return box.space.s:len()").await, "2");

    let address = b.address;
    drop(b);
    let b = Tarantool::start(address, Some(a.address)).await;
    sidecars[1] = b.sidecar(&member, "b");
    leads(&member, "a", &["b", "c"]).await;

    // With its sidecar dead, the master fences itself while it has no replica.
    sidecars.clear();
    for replica in [&b, &c] {
        replica.eval("box.cfg({replication = {}})").await;
    }
    a.says("return box.info.ro", "true").await;
    c.eval(&format!("box.cfg({{replication = 'waypost:secret@{}'}})", a.address))
        .await;
    a.says("return box.info.ro", "false").await;
}
