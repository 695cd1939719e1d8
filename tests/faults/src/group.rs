//! The group of members: how each is started, which one leads, and when all have recovered.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::ensure;
use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use waypost_client::api::{Members, Role, Status};
use waypost_slow::{Delays, Slow};

use crate::{
    access::Access,
    lab::{self, PEER_PORT, name},
    load::Load,
    processes::Processes,
};

/// How long members and relays may take to recover once the faults have stopped.
pub(crate) const RECOVERY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Group {
    pub(crate) processes: Processes,
    /// The flags that every member gets.
    pub(crate) flags: Vec<String>,
    /// The hosts that should be members. Each is below [`lab::MEMBER_HOSTS`].
    pub(crate) hosts: BTreeSet<usize>,
    pub(crate) access: Arc<Access>,
    /// The disk and the DNS of each host below [`lab::MEMBER_HOSTS`].
    pub(crate) slow: Vec<Slow>,
}

impl Group {
    /// Starts a new group of `size` members, on hosts with empty disks and no faults.
    pub(crate) fn found(
        processes: Processes,
        size: usize,
        flags: Vec<String>,
        access: Arc<Access>,
    ) -> anyhow::Result<Self> {
        let mut group = Self {
            processes,
            flags,
            hosts: (0..size).collect(),
            access,
            slow: (0..lab::MEMBER_HOSTS).map(|_| Slow::new()).collect::<Result<_, _>>()?,
        };
        for host in 0..lab::MEMBER_HOSTS {
            lab::set_drops(host, &[])?;
            group.speed_up(host)?;
        }
        for host in 0..size {
            lab::new_disk(host)?;
            group.start(host)?;
        }
        Ok(group)
    }

    /// Starts the host's member, unless it already runs.
    pub(crate) fn start(&mut self, host: usize) -> anyhow::Result<()> {
        let peers: Vec<String> = self
            .hosts
            .iter()
            .map(|&peer| format!("{}={}:{PEER_PORT}", name(peer), lab::host_name(peer)))
            .collect();
        let mut arguments = vec![
            "serve".into(),
            format!("--peer-listen=0.0.0.0:{PEER_PORT}"),
            format!("--peers={}", peers.join(",")),
            format!("--data-dir={}", lab::data_dir(host).display()),
            format!("--advertise={}", self.access.url(host)),
        ];
        arguments.extend_from_slice(&self.flags);
        arguments.extend(self.access.flags(host));
        self.processes.start(host, &arguments, self.slow[host].env()?)
    }

    /// Makes the host's disk and its DNS fast, and lets it look every member up.
    pub(crate) fn speed_up(&self, host: usize) -> anyhow::Result<()> {
        let names = (0..lab::MEMBER_HOSTS).map(|peer| Ok((lab::host_name(peer), lab::ip(peer).parse()?)));
        self.slow[host].set_hosts(names.collect::<anyhow::Result<Vec<_>>>()?)?;
        Ok(self.slow[host].set(Delays::default())?)
    }

    /// Returns the host that says that it leads. If several do, the one with the highest term counts.
    pub(crate) async fn leader(&self, load: &Load) -> Option<usize> {
        let statuses = self
            .hosts
            .iter()
            .map(async |host| Some((load.get::<Status>(*host, "/v1/status").await?, *host)));
        let statuses = join_all(statuses).await.into_iter().flatten();
        statuses
            .filter(|(status, _)| status.role == Role::Leader)
            .max_by_key(|(status, _)| status.term)
            .map(|(_, host)| host)
    }

    /// Waits until the voters are exactly the members on `hosts`, and each is ready.
    pub(crate) async fn wait_until_healthy(&mut self, load: &Load) -> anyhow::Result<()> {
        let deadline = Instant::now() + RECOVERY_TIMEOUT;
        let all_voting: Vec<_> = self.hosts.iter().map(|&host| (name(host), true)).collect();
        for &host in &self.hosts {
            loop {
                self.processes.check_exits()?;
                let members = load.get::<Members>(host, "/v1/members").await;
                let members = members.map(|answer| {
                    answer
                        .members
                        .into_iter()
                        .map(|member| (member.name, member.voter))
                        .collect::<Vec<_>>()
                });
                if members.as_ref() == Some(&all_voting) && load.is_ready(host).await {
                    break;
                }
                ensure!(
                    Instant::now() < deadline,
                    "{} is not ready {RECOVERY_TIMEOUT:?} after the faults stopped, and lists {members:?}",
                    name(host)
                );
                sleep(Duration::from_millis(50)).await;
            }
        }
        Ok(())
    }
}
