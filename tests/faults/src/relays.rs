//! The relays' processes: how they are chained, and what they must hold in the end.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Stdio},
    time::Duration,
};

use anyhow::{bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Instant, sleep};
use waypost_client::api::{Changes, Snapshot, Status};

use crate::{
    group::RECOVERY,
    history::is_under,
    lab,
    load::{Load, sections, url},
};

/// Follows the members, and failing them its twin.
pub(crate) const FIRST: usize = lab::RELAYS.start;
/// Follows the first, and failing that the members. It has no data directory.
pub(crate) const TWIN: usize = FIRST + 1;
/// Follows those two and never a member, and holds only some prefixes.
pub(crate) const LEAF: usize = FIRST + 2;

pub(crate) fn is_relay(host: usize) -> bool {
    lab::RELAYS.contains(&host)
}

fn prefixes(host: usize) -> &'static [&'static str] {
    if host == LEAF { &["registers/0", "registers/1", "elections"] } else { &[""] }
}

/// Of any host, and a name or a whole prefix.
pub(crate) fn holds(host: usize, name: &str) -> bool {
    prefixes(host).iter().any(|prefix| is_under(name, prefix))
}

fn name(host: usize) -> String {
    format!("r{host}")
}

fn data_dir(host: usize) -> PathBuf {
    lab::disk(host).join("data")
}

pub(crate) struct Relays {
    program: PathBuf,
    logs: PathBuf,
    processes: BTreeMap<usize, Child>,
}

impl Relays {
    /// Starts each with nothing, and waits until it is ready.
    pub(crate) async fn new(program: &Path, logs: &Path, load: &Load) -> anyhow::Result<Self> {
        let mut relays = Self { program: program.into(), logs: logs.into(), processes: BTreeMap::new() };
        let deadline = Instant::now() + RECOVERY;
        for host in lab::RELAYS {
            lab::set_drops(host, &[])?;
            relays.wipe(host).and_then(|()| relays.start(host, load))?;
            while !load.is_ready(host).await {
                relays.notice_exits()?;
                ensure!(Instant::now() < deadline, "{} is not ready {RECOVERY:?} after its start", name(host));
                sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(relays)
    }

    fn log(&self, host: usize) -> PathBuf {
        self.logs.join(format!("{}.log", name(host)))
    }

    /// Does nothing if it runs.
    pub(crate) fn start(&mut self, host: usize, load: &Load) -> anyhow::Result<()> {
        if self.processes.contains_key(&host) {
            return Ok(());
        }
        let upstream = match host {
            FIRST => [load.members(), vec![TWIN]].concat(),
            TWIN => [vec![FIRST], load.members()].concat(),
            _ => vec![FIRST, TWIN],
        };
        let mut command = lab::on_host(host, &self.program);
        command.args(["relay", "--insecure", "--listen", "0.0.0.0:7400", "--name", &name(host)]);
        command.args(["--upstream", &upstream.into_iter().map(url).collect::<Vec<_>>().join(",")]);
        if host != TWIN {
            command.arg("--data-dir").arg(data_dir(host));
        }
        if host == LEAF {
            command.arg("--no-discovery").args(prefixes(host).iter().flat_map(|prefix| ["--prefix", prefix]));
        }
        let log = File::options().create(true).append(true).open(self.log(host))?;
        self.processes.insert(host, command.stdin(Stdio::null()).stderr(log).spawn()?);
        Ok(())
    }

    pub(crate) fn signal(&self, host: usize, signal: Signal) {
        if let Some(child) = self.processes.get(&host) {
            let _ = kill_process(Pid::from_child(child), signal);
        }
    }

    pub(crate) fn kill(&mut self, host: usize) -> anyhow::Result<()> {
        self.notice_exits()?;
        if let Some(mut child) = self.processes.remove(&host) {
            child.kill().and_then(|()| child.wait())?;
        }
        Ok(())
    }

    pub(crate) fn wipe(&mut self, host: usize) -> anyhow::Result<()> {
        self.kill(host)?;
        if data_dir(host).exists() {
            fs::remove_dir_all(data_dir(host))?;
        }
        Ok(())
    }

    pub(crate) async fn stop(&mut self, host: usize) -> anyhow::Result<()> {
        self.signal(host, Signal::CONT);
        self.signal(host, Signal::TERM);
        let deadline = Instant::now() + RECOVERY;
        while let Some(child) = self.processes.get_mut(&host) {
            match child.try_wait()? {
                // One that has only just started has no handler yet.
                Some(status) if status.success() || status.signal() == Some(Signal::TERM.as_raw()) => {
                    drop(self.processes.remove(&host))
                }
                Some(_) => self.notice_exits()?,
                None => {}
            }
            ensure!(Instant::now() < deadline, "{} does not stop at SIGTERM", name(host));
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// No fault gives a relay cause to stop by itself.
    pub(crate) fn notice_exits(&mut self) -> anyhow::Result<()> {
        for host in lab::RELAYS {
            if let Some(status) = self.processes.get_mut(&host).map(Child::try_wait).transpose()?.flatten() {
                self.processes.remove(&host);
                let log = String::from_utf8_lossy(&fs::read(self.log(host))?).into_owned();
                let last_words = log.lines().rev().take(3).collect::<Vec<_>>().join(" / ");
                bail!("{} stopped by itself ({status}): {last_words}", name(host));
            }
        }
        Ok(())
    }
}

impl Drop for Relays {
    fn drop(&mut self) {
        for child in self.processes.values_mut() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Whether the relay is ready, holds its part of `end`, and continues any cursor that the members must keep.
pub(crate) async fn is_settled(host: usize, load: &Load, end: &Snapshot) -> Result<(), String> {
    let (name, retained) = (name(host), load.history.lock().retained);
    let status = load.ask::<Status>(host, "/v1/status").await.filter(|status| status.cursor == end.cursor);
    let status = status.ok_or(format!("{name} is not at {}", end.cursor))?;
    if !load.is_ready(host).await {
        return Err(format!("{name} is not ready"));
    }
    if holds(host, "") {
        load.history.lock().digests.push((status.name, status.cursor.to_string(), status.digest));
    }
    let held: String = prefixes(host).iter().map(|prefix| format!("&prefix={prefix}")).collect();
    let copy = load.ask::<Snapshot>(host, &format!("/v1/snapshot?consistency=local{held}")).await;
    let wanted = sections(end.sections.iter().filter(|section| holds(host, section.name.as_str())));
    if copy.is_none_or(|copy| sections(&copy.sections) != wanted) {
        return Err(format!("{name} does not hold the members' sections"));
    }
    // No further back than half way, since the ballast is more than one request has time for.
    let old = end.cursor.at(end.cursor.commit() - retained.min(end.cursor.commit() / 2));
    let changes = load.ask::<Changes>(host, &format!("/v1/changes?cursor={old}{held}")).await;
    changes.map(drop).ok_or(format!("{name} does not continue {old}"))
}
