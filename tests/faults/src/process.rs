//! A member's or a relay's process, which ends when it is dropped.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::time::{Duration, Instant, sleep};

use crate::group::RECOVERY;

pub(crate) struct Process {
    child: Child,
    name: String,
    log: PathBuf,
}

impl Process {
    /// Every process of one name adds to one file in `logs`.
    pub(crate) fn start(mut command: Command, name: String, logs: &Path) -> io::Result<Self> {
        let log = logs.join(format!("{name}.log"));
        let child =
            command.stdin(Stdio::null()).stderr(File::options().create(true).append(true).open(&log)?).spawn()?;
        Ok(Self { child, name, log })
    }

    /// Not once it is known to have ended, since its id may then be another's.
    pub(crate) fn signal(&mut self, signal: Signal) {
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = kill_process(Pid::from_child(&self.child), signal);
        }
    }

    /// Ends it by SIGTERM, even if it is paused.
    pub(crate) async fn stop(&mut self) -> anyhow::Result<ExitStatus> {
        self.signal(Signal::CONT);
        self.signal(Signal::TERM);
        let deadline = Instant::now() + RECOVERY;
        loop {
            if let Some(status) = self.child.try_wait()? {
                return Ok(status);
            }
            anyhow::ensure!(Instant::now() < deadline, "{} does not stop at SIGTERM", self.name);
            sleep(Duration::from_millis(10)).await;
        }
    }

    /// Its status and its last words, if it has ended.
    pub(crate) fn exit(&mut self) -> io::Result<Option<(ExitStatus, String)>> {
        let Some(status) = self.child.try_wait()? else { return Ok(None) };
        let log = fs::read(&self.log)?;
        Ok(Some((status, String::from_utf8_lossy(&log).lines().rev().take(3).collect::<Vec<_>>().join(" / "))))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}
