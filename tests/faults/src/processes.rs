//! Starts, signals and stops the processes of members and relays, and checks how each one ends.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use anyhow::ensure;
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Duration, Instant, sleep};

use crate::lab::{self, HTTP_PORT};

/// How long a process may take to exit after SIGTERM.
const STOP_TIMEOUT: Duration = Duration::from_secs(60);

/// A member that stops over a fault must log one of these.
const CLEAR_CAUSES: [&str; 4] = ["No space left", "is damaged", "has been removed", "has lost entries"];

/// The Waypost processes on some of the lab's hosts. Dropping this kills them.
pub(crate) struct Processes {
    program: PathBuf,
    logs: PathBuf,
    /// The process of each host that has one. A process that has ended stays until [`Self::check_exits`] sees it.
    by_host: BTreeMap<usize, Process>,
    /// The hosts whose members a fault has given cause to stop by themselves. No fault gives a relay such cause.
    pub(crate) may_stop: BTreeSet<usize>,
}

/// A process that is killed when this is dropped.
pub(crate) struct Process {
    child: Child,
    was_sent_sigterm: bool,
    /// The length of the host's log when the process was started.
    log_start: u64,
}

impl Processes {
    pub(crate) fn new(program: &Path, logs: &Path) -> Self {
        Self {
            program: program.into(),
            logs: logs.into(),
            by_host: BTreeMap::new(),
            may_stop: BTreeSet::new(),
        }
    }

    /// Runs `waypost` on the host with these arguments and the flags that all hosts share, unless it already runs.
    pub(crate) fn start(
        &mut self,
        host: usize,
        arguments: &[String],
        env: Vec<(OsString, OsString)>,
    ) -> anyhow::Result<()> {
        if self.by_host.contains_key(&host) {
            return Ok(());
        }
        let mut command = lab::on_host(host, &self.program);
        command.args(arguments).envs(env);
        command.args(["--listen", &format!("0.0.0.0:{HTTP_PORT}"), "--name", &lab::name(host)]);
        self.by_host
            .insert(host, Process::start(&mut command, &log_path(&self.logs, host))?);
        Ok(())
    }

    /// Sends a signal to the host's process, if it has one.
    pub(crate) fn signal(&mut self, host: usize, signal: Signal) {
        if let Some(process) = self.by_host.get_mut(&host) {
            process.signal(signal);
        }
    }

    /// Kills the processes of all these hosts at once, as `kill -9` does.
    pub(crate) fn kill(&mut self, hosts: &[usize]) -> anyhow::Result<()> {
        self.check_exits()?;
        for &host in hosts {
            self.signal(host, Signal::KILL);
        }
        self.by_host.retain(|host, _| !hosts.contains(host));
        Ok(())
    }

    /// Stops the host's process with SIGTERM, even if it is paused, and waits for it to exit.
    pub(crate) async fn stop(&mut self, host: usize) -> anyhow::Result<()> {
        if let Some(process) = self.by_host.get_mut(&host) {
            process.signal(Signal::CONT);
            process.signal(Signal::TERM);
            process.was_sent_sigterm = true;
            let deadline = Instant::now() + STOP_TIMEOUT;
            while process.child.try_wait()?.is_none() {
                ensure!(
                    Instant::now() < deadline,
                    "{} does not stop at SIGTERM",
                    lab::name(host)
                );
                sleep(Duration::from_millis(10)).await;
            }
        }
        self.check_exits()
    }

    /// Forgets the processes that have ended. Fails if one had no cause to, or did not say its cause clearly.
    pub(crate) fn check_exits(&mut self) -> anyhow::Result<()> {
        let hosts: Vec<usize> = self.by_host.keys().copied().collect();
        for host in hosts {
            let process = self.by_host.get_mut(&host).expect("only this loop removes hosts");
            let Some(status) = process.child.try_wait()? else {
                continue;
            };
            let was_sent_sigterm = process.was_sent_sigterm;
            let has_logged = fs::metadata(log_path(&self.logs, host))?.len() > process.log_start;
            self.by_host.remove(&host);

            let log_tail = self.log_tail(host)?;
            let is_expected = if status.signal() == Some(Signal::TERM.as_raw()) {
                // A server takes over its signals before it logs anything. Until then it has no handler.
                was_sent_sigterm && !has_logged
            } else if lab::is_relay(host) {
                was_sent_sigterm && status.success()
            } else {
                self.is_expected_of_member(host, status, &log_tail)
            };
            ensure!(
                is_expected,
                "{} stopped by itself ({status}): {log_tail}",
                lab::name(host)
            );
        }
        Ok(())
    }

    fn is_expected_of_member(&self, host: usize, status: ExitStatus, log_tail: &str) -> bool {
        match status.code() {
            Some(0) => log_tail.contains("stopped"),
            Some(1) => self.may_stop.contains(&host) && CLEAR_CAUSES.iter().any(|cause| log_tail.contains(cause)),
            _ => false,
        }
    }

    /// Returns the last three lines of the host's log, newest first.
    fn log_tail(&self, host: usize) -> anyhow::Result<String> {
        let log = fs::read(log_path(&self.logs, host))?;
        Ok(String::from_utf8_lossy(&log)
            .lines()
            .rev()
            .take(3)
            .collect::<Vec<_>>()
            .join(" / "))
    }
}

/// Returns the file in the folder `logs` to which every process of the host appends.
pub(crate) fn log_path(logs: &Path, host: usize) -> PathBuf {
    logs.join(format!("{}.log", lab::name(host)))
}

impl Process {
    /// Starts `command`, with its output appended to `log`.
    pub(crate) fn start(command: &mut Command, log: &Path) -> anyhow::Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let log_start = log.metadata()?.len();
        Ok(Self {
            child: command
                .stdin(Stdio::null())
                .stdout(log.try_clone()?)
                .stderr(log)
                .spawn()?,
            was_sent_sigterm: false,
            log_start,
        })
    }

    pub(crate) fn has_ended(&mut self) -> bool {
        !matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends the signal unless the process has ended, because another process may then have its id.
    pub(crate) fn signal(&mut self, signal: Signal) {
        if !self.has_ended() {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
