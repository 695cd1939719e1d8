//! Server processes, and what they cost.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{sleep, timeout};

const START_TIMEOUT: Duration = Duration::from_secs(120);
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const SETTLE_TIMEOUT: Duration = Duration::from_secs(5);
const SETTLE_WINDOW: Duration = Duration::from_millis(100);

/// A server's process, which is killed when this is dropped.
pub(crate) struct Process {
    command: Command,
    child: Child,
    log: PathBuf,
}

impl Process {
    pub(crate) fn start(mut command: Command, dir: &Path, name: &str) -> anyhow::Result<Self> {
        let log = dir.join(format!("{name}.log"));
        let file = File::create(&log)?;
        command
            .current_dir(dir)
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file);
        let child = command
            .spawn()
            .with_context(|| format!("cannot run {}", command.get_program().display()))?;
        Ok(Self { command, child, log })
    }

    /// Repeats `probe` until it succeeds.
    pub(crate) async fn until<T>(&mut self, probe: impl AsyncFn() -> anyhow::Result<T>) -> anyhow::Result<T> {
        let started = Instant::now();
        loop {
            match timeout(PROBE_TIMEOUT, probe())
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(result) => return Ok(result),
                Err(error) if self.has_ended()? || started.elapsed() > START_TIMEOUT => {
                    bail!(
                        "a server did not become ready: {error:#}\n{}",
                        fs::read_to_string(&self.log)?
                    )
                }
                Err(_) => sleep(Duration::from_millis(10)).await,
            }
        }
    }

    pub(crate) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    pub(crate) fn has_ended(&mut self) -> anyhow::Result<bool> {
        Ok(self.child.try_wait()?.is_some())
    }

    pub(crate) fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    pub(crate) fn restart(&mut self) -> anyhow::Result<()> {
        self.kill();
        self.child = self.command.spawn()?;
        Ok(())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Parses the user and system time in a process's file `stat`.
fn cpu_seconds_in(stat: &str) -> Option<f64> {
    let fields = stat.rsplit_once(") ")?.1.split(' ');
    let ticks: f64 = fields
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().ok())
        .sum::<Option<f64>>()?;
    Some(ticks / rustix::param::clock_ticks_per_second() as f64)
}

/// Returns the time that this program has used so far. It shares the cores with the servers, and so limits their rates.
pub(crate) fn own_cpu_seconds() -> anyhow::Result<f64> {
    cpu_seconds_in(&fs::read_to_string("/proc/self/stat")?).context("/proc/self/stat has no times")
}

/// Processes whose costs are added up.
pub(crate) struct Servers(pub(crate) Vec<Process>);

impl Servers {
    /// Adds up a figure that is parsed from this file in each process's folder in `/proc`.
    fn sum(&self, file: &str, figure: impl Fn(&str) -> Option<f64>) -> anyhow::Result<f64> {
        let read = |process: &Process| {
            figure(&fs::read_to_string(format!("/proc/{}/{file}", process.child.id()))?).context("a server has died")
        };
        self.0.iter().map(read).sum()
    }

    /// Returns the user and system time that the servers have used so far.
    pub(crate) fn cpu_seconds(&self) -> anyhow::Result<f64> {
        self.sum("stat", cpu_seconds_in)
    }

    /// Returns the bytes that the servers have written to files so far, synced or not.
    pub(crate) fn disk_bytes_written(&self) -> anyhow::Result<f64> {
        self.sum("io", |io| {
            io.lines()
                .find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok())
        })
    }

    fn kib(&self, label: &str) -> anyhow::Result<f64> {
        self.sum("status", |status| {
            status
                .lines()
                .find_map(|line| line.strip_prefix(label)?.trim().strip_suffix(" kB")?.parse().ok())
        })
    }

    pub(crate) fn resident_kib(&self) -> anyhow::Result<f64> {
        self.kib("VmRSS:")
    }

    /// Returns the mean resident memory without the pages of programs and other files, which processes share and the
    /// kernel can drop.
    pub(crate) fn mean_anonymous_mib(&self) -> anyhow::Result<f64> {
        Ok(self.kib("RssAnon:")? / 1024.0 / self.0.len() as f64)
    }

    pub(crate) fn mean_resident_mib(&self) -> anyhow::Result<f64> {
        Ok(self.resident_kib()? / 1024.0 / self.0.len() as f64)
    }

    pub(crate) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        self.0.iter().try_for_each(|process| process.signal(signal))
    }

    /// Waits until the servers use less than a quarter of a core, so that earlier work does not delay what is timed
    /// next. Such work is collecting garbage, renewing long polls and compacting.
    pub(crate) async fn settle(&self) -> anyhow::Result<()> {
        let started = Instant::now();
        while started.elapsed() < SETTLE_TIMEOUT {
            let before = self.cpu_seconds()?;
            sleep(SETTLE_WINDOW).await;
            if self.cpu_seconds()? - before < SETTLE_WINDOW.as_secs_f64() / 4.0 {
                break;
            }
        }
        Ok(())
    }
}
