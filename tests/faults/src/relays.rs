//! The relays' processes: how they are chained, and what they must hold in the end.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{bail, ensure};
use rustix::process::Signal;
use tokio::time::{Instant, sleep};
use waypost_client::api::{Changes, Snapshot, Status};

use crate::{
    group::RECOVERY,
    history::is_under,
    lab,
    load::{Load, sections, url},
    process::Process,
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
    processes: BTreeMap<usize, Process>,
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
        self.processes.insert(host, Process::start(command, name(host), &self.logs)?);
        Ok(())
    }

    pub(crate) fn signal(&mut self, host: usize, signal: Signal) {
        if let Some(process) = self.processes.get_mut(&host) {
            process.signal(signal);
        }
    }

    pub(crate) fn kill(&mut self, host: usize) -> anyhow::Result<()> {
        self.notice_exits()?;
        self.processes.remove(&host);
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
        let Some(process) = self.processes.get_mut(&host) else { return Ok(()) };
        let status = process.stop().await?;
        // One that has only just started has no handler yet.
        if status.success() || status.signal() == Some(Signal::TERM.as_raw()) {
            self.processes.remove(&host);
        }
        self.notice_exits()
    }

    /// No fault gives a relay cause to stop by itself.
    pub(crate) fn notice_exits(&mut self) -> anyhow::Result<()> {
        for (host, process) in &mut self.processes {
            if let Some((status, last_words)) = process.exit()? {
                bail!("{} stopped by itself ({status}): {last_words}", name(*host));
            }
        }
        Ok(())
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
