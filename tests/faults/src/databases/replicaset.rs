//! Three instances of one database, each on a host of its own with its sidecar, and the faults that they can suffer.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Output,
    sync::Arc,
    time::Duration,
};

use anyhow::ensure;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};
use waypost_client::Client;

use super::{
    record::Record,
    writers::{CLIENT_PORT, Log, keep_writing},
};
use crate::{group::RECOVERY_TIMEOUT, lab, processes::Process};

pub(super) const NAMES: [&str; 3] = ["a", "b", "c"];
const TARANTOOL_PORT: u16 = 3301;
const TARANTOOL_FILES: [(&str, &str); 3] = [
    ("instance.lua", include_str!("../../../../tarantool/instance.lua")),
    ("storage.lua", include_str!("storage.lua")),
    ("password", "the-password-of-the-fault-suite"),
];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Redis,
    Tarantool,
}

impl Kind {
    /// Returns the name of its driver, which its cluster has too.
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Redis => "redis",
            Self::Tarantool => "tarantool",
        }
    }
}

pub(super) struct Settings {
    pub(super) program: PathBuf,
    pub(super) logs: PathBuf,
    pub(super) client: Client,
    pub(super) endpoints: String,
    pub(super) ttl: Duration,
    pub(super) cooldown: Duration,
    pub(super) redis_persists: bool,
}

/// A fault of one instance. It lasts until it is healed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    KillDatabase,
    /// The database is killed, and started again at once.
    RestartDatabase,
    PauseDatabase,
    KillSidecar,
    PauseSidecar,
    /// The sidecar's requests reach the members, and their answers are lost.
    CutFromWaypost,
    /// The sidecar does not reach its own database.
    CutFromDatabase,
    CutFromPeers,
    /// The other instances hear this one, and it hears none of them.
    DeafToPeers,
    /// Both processes die, and the host answers no packet of the other hosts.
    LoseHost,
    /// Both processes run on, and clients reach the database, but no other host does.
    Isolate,
}

pub(super) struct Replicaset<'a> {
    pub(super) kind: Kind,
    pub(super) hosts: [usize; 3],
    pub(super) settings: &'a Settings,
    pub(super) rng: fastrand::Rng,
    pub(super) record: Arc<Mutex<Record>>,
    /// The master and its term when the replicaset last recovered.
    pub(super) master: usize,
    pub(super) term: u64,
    databases: [Option<Process>; 3],
    sidecars: [Option<Process>; 3],
    is_paused: [bool; 3],
    drops: [Vec<String>; 3],
    writers: JoinSet<()>,
}

impl<'a> Replicaset<'a> {
    /// Starts empty databases, their sidecars and the writers, and declares the replicaset.
    pub(super) async fn found(
        kind: Kind,
        hosts: [usize; 3],
        settings: &'a Settings,
        rng: fastrand::Rng,
    ) -> anyhow::Result<Self> {
        let mut set = Self {
            kind,
            hosts,
            settings,
            rng,
            record: Arc::default(),
            master: 0,
            term: 0,
            databases: Default::default(),
            sidecars: Default::default(),
            is_paused: [false; 3],
            drops: Default::default(),
            writers: JoinSet::new(),
        };
        for (instance, host) in hosts.into_iter().enumerate() {
            lab::set_drops(host, &[])?;
            set.start_empty(instance, (instance > 0).then_some(0)).await?;
        }
        set.record.lock().is_volatile = kind == Kind::Redis && !settings.redis_persists;
        // The first run of a Tarantool founder is writable.
        set.databases[0] = None;
        let declared = (0..3).map(|instance| (NAMES[instance], json!({"address": set.address(instance)})));
        let failover = json!({"mode": "auto", "cooldown_ms": settings.cooldown.as_millis() as u64});
        let topology = json!({"replicasets": {"rs": {"failover": failover, "instances": Value::from_iter(declared)}}});
        settings
            .client
            .put(format!("clusters/{}/topology", kind.name()), &topology)
            .await?;
        for (instance, host) in hosts.into_iter().enumerate() {
            set.writers.spawn(keep_writing(instance, host, set.record.clone()));
        }
        Ok(set)
    }

    fn address(&self, instance: usize) -> String {
        let port = if self.kind == Kind::Redis {
            CLIENT_PORT
        } else {
            TARANTOOL_PORT
        };
        format!("{}:{port}", lab::ip(self.hosts[instance]))
    }

    fn log_path(&self, instance: usize, process: &str) -> PathBuf {
        self.settings
            .logs
            .join(format!("{}-{}-{process}.log", self.kind.name(), NAMES[instance]))
    }

    /// Wipes an instance, and waits until it has started afresh. A Tarantool joins `master`.
    pub(super) async fn start_empty(&mut self, instance: usize, master: Option<usize>) -> anyhow::Result<()> {
        self.databases[instance] = None;
        let dir = lab::data_dir(self.hosts[instance]);
        let _ = fs::remove_dir_all(&dir);
        fs::create_dir(&dir)?;
        for (name, text) in TARANTOOL_FILES {
            fs::write(dir.join(name), text)?;
        }
        self.start_database(instance, master)?;
        let deadline = Instant::now() + RECOVERY_TIMEOUT;
        while Log::connect(self.hosts[instance]).await.is_err() {
            ensure!(
                Instant::now() < deadline,
                "{} does not start",
                self.log_path(instance, "database").display()
            );
            sleep(Duration::from_millis(50)).await;
        }
        Ok(())
    }

    fn start_database(&mut self, instance: usize, master: Option<usize>) -> anyhow::Result<()> {
        let host = self.hosts[instance];
        let mut command;
        if self.kind == Kind::Redis {
            command = lab::on_host(host, Path::new("redis-server"));
            command.args([
                "--replicaof",
                "127.0.0.1",
                "0",
                "--protected-mode",
                "no",
                "--repl-diskless-sync-delay",
                "0",
            ]);
            command.args([
                "--save",
                "",
                "--appendonly",
                if self.settings.redis_persists { "yes" } else { "no" },
            ]);
            if !self.settings.redis_persists {
                // A replica leaves the file of its last full copy behind.
                let _ = fs::remove_file(lab::data_dir(host).join("dump.rdb"));
            }
        } else {
            command = lab::on_host(host, Path::new("tarantool"));
            command
                .arg("storage.lua")
                .env("LISTEN", self.address(instance))
                .env("PASSWORD_FILE", "password");
            command.envs(master.map(|master| ("JOIN", self.address(master))));
        }
        let log = self.log_path(instance, "database");
        self.databases[instance] = Some(Process::start(command.current_dir(lab::data_dir(host)), &log)?);
        Ok(())
    }

    fn start_sidecar(&mut self, instance: usize) -> anyhow::Result<()> {
        let host = self.hosts[instance];
        let name = self.kind.name();
        let mut command = lab::on_host(host, &self.settings.program);
        command.args([
            "register",
            "--endpoints",
            &self.settings.endpoints,
            "--cluster",
            name,
            "--driver",
            name,
        ]);
        command.args([
            "--replicaset",
            "rs",
            "--id",
            NAMES[instance],
            "--address",
            &self.address(instance),
        ]);
        command.arg(format!("--ttl={}s", self.settings.ttl.as_secs()));
        if self.kind == Kind::Tarantool {
            command
                .args(["--db-user", "waypost", "--db-password-file"])
                .arg(lab::data_dir(host).join("password"));
        }
        self.sidecars[instance] = Some(Process::start(&mut command, &self.log_path(instance, "sidecar"))?);
        Ok(())
    }

    /// Runs `waypost switchover` or `waypost failover` on the replicaset, as an operator would.
    pub(super) async fn command(&self, verb: &str, flags: &[&str]) -> anyhow::Result<Output> {
        let mut command = tokio::process::Command::new(&self.settings.program);
        command
            .args([verb, self.kind.name(), "rs", "--endpoints", &self.settings.endpoints])
            .args(flags);
        Ok(command.kill_on_drop(true).output().await?)
    }

    /// Makes an instance's host drop all packets from the hosts `from`.
    fn drop_at(&mut self, instance: usize, from: impl IntoIterator<Item = usize>) -> anyhow::Result<()> {
        self.drops[instance].extend(from.into_iter().map(|host| format!("ip saddr {}", lab::ip(host))));
        lab::set_drops(self.hosts[instance], &self.drops[instance])
    }

    /// Cuts the link between two instances, in both directions.
    pub(super) fn cut(&mut self, one: usize, other: usize) -> anyhow::Result<()> {
        self.drop_at(one, [self.hosts[other]])?;
        self.drop_at(other, [self.hosts[one]])
    }

    pub(super) fn inflict(&mut self, fault: Fault, victim: usize) -> anyhow::Result<()> {
        use Fault::*;
        self.check_exits()?;
        {
            let mut record = self.record.lock();
            record.note(&format!("fault {fault:?}"), NAMES[victim]);
            if !matches!(fault, CutFromPeers | DeafToPeers) {
                record.period.unreachable.insert(victim);
            }
            if matches!(fault, KillDatabase | RestartDatabase | LoseHost) {
                record.period.killed.insert(victim);
            }
        }
        let peers = [(victim + 1) % 3, (victim + 2) % 3];
        if matches!(fault, CutFromPeers | LoseHost | Isolate) {
            peers.into_iter().try_for_each(|peer| self.cut(victim, peer))?;
        }
        if fault == Isolate {
            self.drops[victim].extend((0..3).map(|member| format!("ip daddr {}", lab::ip(member))));
        }
        if matches!(fault, CutFromWaypost | LoseHost | Isolate) {
            self.drop_at(victim, 0..3)?;
        }
        if matches!(fault, KillDatabase | RestartDatabase | LoseHost) {
            self.databases[victim] = None;
            self.is_paused[victim] = false;
        }
        match fault {
            RestartDatabase => self.start_database(victim, None)?,
            KillSidecar | LoseHost => self.sidecars[victim] = None,
            PauseDatabase => {
                self.is_paused[victim] = self.databases[victim].is_some();
                self.databases[victim]
                    .iter_mut()
                    .for_each(|process| process.signal(Signal::STOP));
            }
            PauseSidecar => self.sidecars[victim]
                .iter_mut()
                .for_each(|process| process.signal(Signal::STOP)),
            CutFromDatabase => self.drop_at(victim, [self.hosts[victim]])?,
            DeafToPeers => self.drop_at(victim, peers.map(|peer| self.hosts[peer]))?,
            KillDatabase | CutFromWaypost | CutFromPeers | Isolate => {}
        }
        Ok(())
    }

    /// Ends every fault, one instance after another in a random order.
    pub(super) fn heal(&mut self) -> anyhow::Result<()> {
        self.check_exits()?;
        let mut order = [0, 1, 2];
        self.rng.shuffle(&mut order);
        for instance in order {
            if std::mem::take(&mut self.is_paused[instance]) {
                self.record.lock().thaws.push((instance, Instant::now()));
            }
            match &mut self.databases[instance] {
                Some(database) => database.signal(Signal::CONT),
                None => self.start_database(instance, None)?,
            }
            match &mut self.sidecars[instance] {
                Some(sidecar) => sidecar.signal(Signal::CONT),
                None => self.start_sidecar(instance)?,
            }
            if !std::mem::take(&mut self.drops[instance]).is_empty() {
                lab::set_drops(self.hosts[instance], &[])?;
            }
        }
        Ok(())
    }

    /// Fails if a process has ended that no fault has killed.
    pub(super) fn check_exits(&mut self) -> anyhow::Result<()> {
        for (what, processes) in [("database", &mut self.databases), ("sidecar", &mut self.sidecars)] {
            for (name, process) in NAMES.iter().zip(processes) {
                ensure!(
                    !process.as_mut().is_some_and(Process::has_ended),
                    "the {what} of {name} in {} stopped by itself",
                    self.kind.name()
                );
            }
        }
        Ok(())
    }
}
