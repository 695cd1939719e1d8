//! The members' processes, and what an operator would do with them.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::bail;
use rustix::process::Signal;
use tokio::time::{Instant, sleep};
use waypost_client::api::{Members, Role, Status};

use crate::{
    lab::{self, PEER_PORT},
    load::Load,
    process::Process,
};

/// How long a group with no faults may take to be whole again.
pub(crate) const RECOVERY: Duration = Duration::from_secs(60);

pub(crate) struct Group {
    pub(crate) program: PathBuf,
    pub(crate) flags: Vec<String>,
    pub(crate) logs: PathBuf,
    /// The hosts that should be members.
    pub(crate) hosts: BTreeSet<usize>,
    pub(crate) processes: [Option<Process>; lab::HOSTS],
    /// Hosts whose members have been given cause to stop by themselves.
    pub(crate) may_stop: BTreeSet<usize>,
}

pub(crate) fn name(host: usize) -> String {
    format!("n{host}")
}

impl Group {
    /// Does nothing if it runs.
    pub(crate) fn start(&mut self, host: usize) -> anyhow::Result<()> {
        if self.processes[host].is_some() {
            return Ok(());
        }
        let peers: Vec<String> =
            self.hosts.iter().map(|peer| format!("{}={}:{PEER_PORT}", name(*peer), lab::ip(*peer))).collect();
        let mut command = lab::on_host(host, &self.program);
        command.args([
            "serve",
            "--insecure",
            "--listen",
            "0.0.0.0:7400",
            "--peer-listen",
            &format!("0.0.0.0:{PEER_PORT}"),
        ]);
        command
            .args(["--name", &name(host), "--peers", &peers.join(",")])
            .args(&self.flags)
            .arg("--data-dir")
            .arg(lab::disk(host).join("data"));
        self.processes[host] = Some(Process::start(command, name(host), &self.logs)?);
        Ok(())
    }

    pub(crate) fn signal(&mut self, host: usize, signal: Signal) {
        if let Some(process) = &mut self.processes[host] {
            process.signal(signal);
        }
    }

    /// All at once, as `kill -9`.
    pub(crate) fn kill(&mut self, hosts: &[usize]) -> anyhow::Result<()> {
        self.notice_exits()?;
        hosts.iter().for_each(|host| self.signal(*host, Signal::KILL));
        hosts.iter().for_each(|host| self.processes[*host] = None);
        Ok(())
    }

    pub(crate) async fn stop(&mut self, host: usize) -> anyhow::Result<()> {
        if let Some(process) = &mut self.processes[host] {
            process.stop().await?;
        }
        self.notice_exits()
    }

    /// Fails if a member has stopped with no cause, or with anything but a clear message.
    pub(crate) fn notice_exits(&mut self) -> anyhow::Result<()> {
        for host in 0..lab::HOSTS {
            let Some((status, last_words)) = self.processes[host].as_mut().map(Process::exit).transpose()?.flatten()
            else {
                continue;
            };
            self.processes[host] = None;
            let is_clear = ["No space left", "is damaged", "has been removed", "has lost entries"]
                .iter()
                .any(|cause| last_words.contains(cause));
            let has_cause = self.may_stop.contains(&host) && status.code() == Some(1) && is_clear;
            if !(has_cause || (status.success() && last_words.contains("stopped"))) {
                bail!("{} stopped by itself ({status}): {last_words}", name(host));
            }
        }
        Ok(())
    }

    pub(crate) async fn leader(&self, load: &Load) -> Option<usize> {
        let statuses =
            self.hosts.iter().map(async |host| Some((load.ask::<Status>(*host, "/v1/status").await?, *host)));
        let statuses = futures_util::future::join_all(statuses).await.into_iter().flatten();
        statuses
            .filter(|(status, _)| status.role == Role::Leader)
            .max_by_key(|(status, _)| status.term)
            .map(|(_, host)| host)
    }

    /// Waits until the voters are exactly the members on `hosts`, and each is ready.
    pub(crate) async fn whole(&mut self, load: &Load) -> anyhow::Result<()> {
        let (deadline, names) =
            (Instant::now() + RECOVERY, self.hosts.iter().map(|host| (name(*host), true)).collect::<Vec<_>>());
        for host in self.hosts.clone() {
            loop {
                self.notice_exits()?;
                let members = load.ask::<Members>(host, "/v1/members").await;
                let members = members.map(|answer| {
                    answer.members.into_iter().map(|member| (member.name, member.voter)).collect::<Vec<_>>()
                });
                if members.as_ref() == Some(&names) && load.is_ready(host).await {
                    break;
                }
                anyhow::ensure!(
                    Instant::now() < deadline,
                    "{} is not ready {RECOVERY:?} after the faults stopped, and lists {members:?}",
                    name(host)
                );
                sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    }
}
