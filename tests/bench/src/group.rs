//! Three server processes, and what they cost.

use std::{
    fs::{self, File},
    net::SocketAddr,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{System, Writer};

pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) client: SocketAddr,
    pub(crate) peer: SocketAddr,
}

/// The processes are killed when this is dropped.
pub(crate) struct Group {
    pub(crate) members: Vec<Member>,
    children: Vec<Child>,
    dir: TempDir,
}

impl Group {
    /// `command` is given a member and all of them. It runs in the group's own directory.
    pub(crate) async fn start<S: System>(command: impl Fn(&Member, &[Member]) -> Command) -> anyhow::Result<Self> {
        let address = |port: u16| SocketAddr::from(([127, 0, 0, 1], port));
        // Below the ports that the kernel gives to outgoing connections.
        let members = (0..3).map(|n| Member {
            name: format!("n{n}"),
            client: address(27400 + 10 * n),
            peer: address(27401 + 10 * n),
        });
        // Beside the program, since a temporary directory may be in memory, where fsync is free.
        let dir = TempDir::new_in(std::env::current_exe()?.parent().context("the program has no directory")?)?;
        let mut group = Self { members: members.collect(), children: Vec::new(), dir };
        for member in &group.members {
            for address in [member.client, member.peer] {
                std::net::TcpListener::bind(address).with_context(|| format!("the benchmark needs {address}"))?;
            }
        }
        for member in &group.members {
            let log = File::create(group.dir.path().join(format!("{}.log", member.name)))?;
            let child =
                command(member, &group.members).current_dir(&group.dir).stdout(Stdio::null()).stderr(log).spawn();
            group.children.push(child.with_context(|| format!("cannot run {}", S::NAME))?);
        }
        let started = Instant::now();
        for member in &group.members {
            while let Err(error) = async { S::writer(member.client).await?.put("ready", "1".into()).await }.await {
                if started.elapsed() > Duration::from_secs(60) {
                    bail!(
                        "{} did not start: {error}\n{}",
                        S::NAME,
                        fs::read_to_string(group.dir.path().join(format!("{}.log", member.name)))?
                    );
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(group)
    }

    /// Spreads clients evenly over the members.
    pub(crate) fn address(&self, client: usize) -> SocketAddr {
        self.members[client % self.members.len()].client
    }

    fn sum(&self, file: &str, figure: impl Fn(&str) -> Option<f64>) -> anyhow::Result<f64> {
        let read = |child: &Child| {
            figure(&fs::read_to_string(format!("/proc/{}/{file}", child.id()))?).context("a member has died")
        };
        self.children.iter().map(read).sum()
    }

    /// The user and system time of all three so far.
    pub(crate) fn cpu_seconds(&self) -> anyhow::Result<f64> {
        let ticks = self.sum("stat", |stat| {
            stat.rsplit_once(") ")?.1.split(' ').skip(11).take(2).map(|ticks| ticks.parse::<f64>().ok()).sum()
        })?;
        Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
    }

    /// All that the three have written to files so far, synced or not.
    pub(crate) fn disk_bytes_written(&self) -> anyhow::Result<f64> {
        self.sum("io", |io| io.lines().find_map(|line| line.strip_prefix("write_bytes: ")?.parse().ok()))
    }

    pub(crate) fn signal(&self, signal: Signal) -> anyhow::Result<()> {
        Ok(self.children.iter().try_for_each(|child| kill_process(Pid::from_child(child), signal))?)
    }

    pub(crate) fn resident_kib(&self) -> anyhow::Result<f64> {
        self.sum("status", |status| {
            status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse().ok())
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

pub(crate) async fn connect(address: SocketAddr) -> anyhow::Result<hyper_util::rt::TokioIo<tokio::net::TcpStream>> {
    let stream = tokio::net::TcpStream::connect(address).await?;
    stream.set_nodelay(true)?;
    // Tens of thousands of closed connections would otherwise hold their ports for a minute.
    stream.set_zero_linger()?;
    Ok(hyper_util::rt::TokioIo::new(stream))
}
