//! Three members of one system.

use std::{
    net::{SocketAddr, TcpListener},
    path::Path,
    process::Command,
};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use tempfile::TempDir;

use crate::{
    options::Options,
    process::{Process, Servers},
    systems::{Client, Launch, System, Tuning},
};

pub(crate) const MEMBERS: usize = 3;

pub(crate) struct Member {
    /// The member's name, which its data directory has too.
    pub(crate) name: String,
    pub(crate) client: SocketAddr,
    pub(crate) peer: SocketAddr,
    /// The address at which Consul gossips, and at which Waypost serves Consul's API with [`Tuning::ConsulApi`].
    pub(crate) extra: SocketAddr,
    /// The address for DNS, which is served only with [`Tuning::Dns`].
    pub(crate) dns: SocketAddr,
}

pub(crate) struct Group {
    pub(crate) members: Vec<Member>,
    /// The members' processes, in the order of `members`.
    pub(crate) servers: Servers,
    dir: TempDir,
}

/// Finds free addresses. Their ports are below those that the kernel gives to outgoing connections, so they stay free.
pub(crate) fn free_addresses(count: usize) -> anyhow::Result<Vec<SocketAddr>> {
    // The range depends on the process id, so that two benchmarks at once seldom try the same ports.
    let first = 27_000 + (std::process::id() % 50) as u16 * 100;
    let candidates = (first..first + 100).map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
    let free: Vec<_> = candidates
        .filter(|address| TcpListener::bind(address).is_ok())
        .take(count)
        .collect();
    ensure!(free.len() == count, "too few ports are free from {first} up");
    Ok(free)
}

impl Group {
    /// Starts the members, and returns once each has taken a write.
    pub(crate) async fn start<S: System>(options: &Options, tuning: Tuning) -> anyhow::Result<Self> {
        let member = |(n, ports): (usize, &[SocketAddr])| Member {
            name: format!("n{n}"),
            client: ports[0],
            peer: ports[1],
            extra: ports[2],
            dns: ports[3],
        };
        let members: Vec<_> = free_addresses(4 * MEMBERS)?.chunks(4).enumerate().map(member).collect();
        // The data goes beside the program, because a temporary directory may be in memory, where fsync is free.
        let dir = TempDir::new_in(
            std::env::current_exe()?
                .parent()
                .context("the program has no directory")?,
        )?;
        let program = &options.program(S::KIND)?;
        let start = |member: &Member| {
            let mut command = Command::new(program);
            command.args(S::arguments(Launch {
                program,
                member,
                all: &members,
                tuning,
                dir: dir.path(),
            })?);
            Process::start(command, dir.path(), &member.name)
        };
        let mut servers = Servers(members.iter().map(start).collect::<anyhow::Result<_>>()?);
        servers.0[0].until(async || S::prepare(members[0].client).await).await?;
        for (member, process) in members.iter().zip(&mut servers.0) {
            process
                .until(async || S::client(member.client).await?.put("ready", &"1".into()).await)
                .await?;
        }
        Ok(Self { members, servers, dir })
    }

    /// Returns the address for the client with this number, so that clients spread evenly over the members.
    pub(crate) fn address(&self, client: usize) -> SocketAddr {
        self.members[client % MEMBERS].client
    }

    /// Opens connections for use on the calling thread.
    pub(crate) async fn clients<S: System>(&self, count: usize) -> anyhow::Result<Vec<S::Client>> {
        try_join_all((0..count).map(|n| S::client(self.address(n)))).await
    }

    pub(crate) async fn leader<S: System>(&self) -> anyhow::Result<usize> {
        for (number, member) in self.members.iter().enumerate() {
            if S::is_leader(member).await? {
                return Ok(number);
            }
        }
        anyhow::bail!("no member is the leader")
    }

    pub(crate) fn dir(&self) -> &Path {
        self.dir.path()
    }
}
