//! Real members, each a process with a data directory.

use std::{ffi::OsString, net::SocketAddr, ops::Deref, path::PathBuf, process::Command};

use rustix::process::Signal;
use tempfile::TempDir;
use waypost_api::{Role, Status};
use waypost_client::{Client, ClientBuilder};

use crate::{
    Finished, Http, Mode, PATIENCE, Process, Proxy, free_address, process::without_settings, until, until_ok, waypost,
};

/// A member, a relay or an agent, which keeps its addresses and its data directory across restarts. It dereferences to an
/// [`Http`] that makes requests to it.
pub struct Member {
    pub name: String,
    pub address: SocketAddr,
    pub peer_address: SocketAddr,
    pub flags: Vec<String>,
    /// Another program to run in the place of the one under test, such as the last release.
    pub program: Option<PathBuf>,
    /// The command that runs it: `serve`, `relay` or `agent`.
    verb: &'static str,
    pub env: Vec<(OsString, OsString)>,
    /// Limits on the process, as options of `prlimit` such as `--nofile=1024`.
    pub rlimits: Vec<String>,
    /// The process, from `start` until `kill`, `stop` or `exit`.
    process: Option<Process>,
    dir: TempDir,
    http: Http,
    /// The secret that [`Self::client`] and [`Self::cli`] send.
    token: Option<String>,
}

impl Deref for Member {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

impl Member {
    /// Creates a member, and does not start it.
    pub fn new(name: &str, flags: &[&str]) -> Self {
        let address = free_address();
        let peer_address = SocketAddr::new(address.ip(), address.port() + 1);
        let flags = flags.iter().map(|flag| (*flag).into()).collect();
        Self {
            name: name.into(),
            address,
            peer_address,
            flags,
            program: None,
            verb: "serve",
            env: Vec::new(),
            rlimits: Vec::new(),
            process: None,
            dir: TempDir::new().unwrap(),
            http: Http::new(address),
            token: None,
        }
    }

    /// Starts a group of one, and waits until it is ready.
    pub async fn alone(flags: &[&str]) -> Self {
        Self::new("n1", flags).running().await
    }

    /// Does what [`Self::alone`] does, for a test that compares the member's memory at two times.
    ///
    /// The member's allocators, mimalloc and glibc's for RocksDB, are told to give freed memory back at once. Otherwise
    /// they keep up to 65 MiB more at one time than at another.
    pub async fn alone_with_no_spare_memory(flags: &[&str]) -> Self {
        Self::new("n1", flags).with_no_spare_memory().running().await
    }

    pub fn with_no_spare_memory(mut self) -> Self {
        let env = [("MIMALLOC_PURGE_DELAY", "0"), ("MALLOC_MMAP_THRESHOLD_", "131072")];
        self.env.extend(env.map(|(name, value)| (name.into(), value.into())));
        self
    }

    /// Starts the member, and waits until it is ready.
    pub async fn running(mut self) -> Self {
        self.start();
        self.ready().await;
        self
    }

    /// Creates a relay, and does not start it.
    pub fn new_relay(upstream: &str, flags: &[&str]) -> Self {
        Self {
            verb: "relay",
            ..Self::new("r", &[&["--upstream", upstream], flags].concat())
        }
    }

    /// Creates the agent of the host `node`, and does not start it.
    pub fn new_agent(node: &str, upstream: &str, flags: &[&str]) -> Self {
        let mut agent = Self {
            verb: "agent",
            ..Self::new(node, &[&["--upstream", upstream], flags].concat())
        };
        agent.flags.push(format!("--dns-listen={}", agent.dns_address()));
        agent.with_consul()
    }

    /// Has it serve Consul's API at [`Self::consul_address`].
    pub fn with_consul(mut self) -> Self {
        self.flags.push(format!("--consul-listen={}", self.consul_address()));
        self
    }

    pub fn consul_address(&self) -> SocketAddr {
        SocketAddr::new(self.address.ip(), self.address.port() + 2)
    }

    /// Returns a way to make requests to its Consul API.
    pub fn consul(&self) -> Http {
        Http::new(self.consul_address())
    }

    /// Returns where an agent answers DNS.
    pub fn dns_address(&self) -> SocketAddr {
        SocketAddr::new(self.address.ip(), self.address.port() + 3)
    }

    /// Starts a relay, and does not wait until it is ready.
    pub fn relay(upstream: &str, flags: &[&str]) -> Self {
        let mut relay = Self::new_relay(upstream, flags);
        relay.start();
        relay
    }

    /// Has every request and command that goes through this value send `secret`.
    pub fn send_token(&mut self, secret: &str) {
        self.http = self.http.bearer(secret);
        self.token = Some(secret.into());
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir.path().join("data")
    }

    pub fn command(&self) -> Command {
        let mut command = self.program.as_ref().map_or_else(waypost, without_settings);
        if !self.rlimits.is_empty() {
            let program = command.get_program().to_owned();
            command = without_settings("prlimit");
            command.args(&self.rlimits).arg(program);
        }
        command.arg(self.verb);
        if self.verb == "serve" {
            command.arg(format!("--peer-listen={}", self.peer_address));
        }
        let name_flag = if self.verb == "agent" { "--node" } else { "--name" };
        command
            .args(["--stop-with-stdin", name_flag, &self.name])
            .arg("--data-dir")
            .arg(self.data_dir());
        command
            .args(["--listen", &self.address.to_string()])
            .args(&self.flags)
            .envs(self.env.clone());
        command
    }

    pub fn start(&mut self) {
        assert!(self.process.is_none(), "{} already runs", self.name);
        self.process = Some(Process::start(&mut self.command()));
    }

    pub fn process(&self) -> &Process {
        self.process.as_ref().unwrap()
    }

    /// Kills the process, as `kill -9` does.
    pub fn kill(&mut self) {
        self.process.take().unwrap();
    }

    /// Sends SIGTERM, and waits for the process to exit.
    pub async fn stop(&mut self) -> Finished {
        self.process().signal(Signal::TERM);
        self.exit().await
    }

    /// Waits for the process to exit by itself.
    pub async fn exit(&mut self) -> Finished {
        self.process.take().unwrap().finish().await
    }

    /// Kills the process, and deletes its data directory.
    pub fn wipe(&mut self) {
        self.kill();
        std::fs::remove_dir_all(self.data_dir()).unwrap();
    }

    /// Waits until a GET of `target` is answered with `status`.
    pub async fn answers(&self, target: &str, status: u16) {
        let what = format!("{} answers {target} with {status}", self.name);
        until(&what, async || {
            self.try_send("GET", target, "")
                .await
                .is_ok_and(|reply| reply.status == status)
        })
        .await;
    }

    pub async fn ready(&self) {
        self.answers("/readyz", 200).await;
    }

    pub async fn status(&self) -> Status {
        let reply = until_ok("the member listens", async || {
            self.try_send("GET", "/v1/status", "").await
        })
        .await;
        serde_json::from_str(&reply.text).unwrap()
    }

    /// Returns a client that talks only to this member.
    pub fn client(&self) -> Client {
        let builder = Client::builder([self.url()]).discover(false).timeout(PATIENCE);
        self.token.iter().fold(builder, ClientBuilder::token).build().unwrap()
    }

    /// Waits until a line of the member's metrics starts with `waypost_` and then `metric`.
    pub async fn shows(&self, metric: &str) {
        until(metric, async || {
            self.get("/metrics").await.text.contains(&format!("\nwaypost_{metric}"))
        })
        .await;
    }

    /// Runs a client command against this member.
    pub async fn cli(&self, arguments: &[&str]) -> Finished {
        self.start_cli(arguments).with_input("").finish().await
    }

    pub fn start_cli(&self, arguments: &[&str]) -> Process {
        let token = self.token.iter().map(|secret| ("WAYPOST_TOKEN", secret));
        Process::start(
            waypost()
                .env("WAYPOST_ENDPOINTS", self.url())
                .envs(token)
                .args(arguments),
        )
    }
}

/// Members that reach each other through proxies, so that a test can cut their links.
pub struct Group {
    pub members: Vec<Member>,
    /// For each ordered pair of members, the proxy that the first reaches the second by.
    links: Vec<(usize, usize, Proxy)>,
}

impl Group {
    /// Creates three members, and does not start them.
    pub async fn new(flags: &[&str]) -> Self {
        let mut members: Vec<Member> = (1..=3)
            .map(|number| Member::new(&format!("n{number}"), flags))
            .collect();
        let mut links = Vec::new();
        for from in 0..members.len() {
            let mut peers = Vec::new();
            for (to, member) in members.iter().enumerate() {
                let mut address = member.peer_address;
                if to != from {
                    let proxy = Proxy::to(address).await;
                    address = proxy.address;
                    links.push((from, to, proxy));
                }
                peers.push(format!("{}={address}", member.name));
            }
            members[from].flags.extend(["--peers".into(), peers.join(",")]);
        }
        Self { members, links }
    }

    /// Creates three members that reach each other directly, and does not start them. A test that loads the members needs
    /// this, because its own load would hold up their heartbeats in the proxies.
    pub fn direct(flags: &[&str]) -> Self {
        let mut members: Vec<Member> = (1..=3)
            .map(|number| Member::new(&format!("n{number}"), flags))
            .collect();
        let peers: Vec<String> = members
            .iter()
            .map(|member| format!("{}={}", member.name, member.peer_address))
            .collect();
        for member in &mut members {
            member.flags.extend(["--peers".into(), peers.join(",")]);
        }
        Self {
            members,
            links: Vec::new(),
        }
    }

    /// Starts the members, and waits until all are ready.
    pub async fn running(mut self) -> Self {
        self.start_all().await;
        self
    }

    /// Starts three members, and waits until all are ready.
    pub async fn start(flags: &[&str]) -> Self {
        Self::new(flags).await.running().await
    }

    pub async fn start_all(&mut self) {
        self.members.iter_mut().for_each(Member::start);
        for member in &self.members {
            member.ready().await;
        }
    }

    fn started(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.members
            .iter()
            .enumerate()
            .filter(|(_, member)| member.process.is_some())
    }

    async fn statuses(&self) -> Vec<(usize, Status)> {
        futures_util::future::join_all(
            self.started()
                .map(async |(index, member)| (index, member.status().await)),
        )
        .await
    }

    /// Waits until there is a leader. Returns its index, and then those of the other two members.
    pub async fn roles(&self) -> [usize; 3] {
        let leader = until_ok("there is a leader", async || {
            let statuses = self.statuses().await;
            let latest = statuses.iter().map(|(_, status)| status.term).max();
            let leader = statuses
                .iter()
                .find(|(_, status)| status.role == Role::Leader && Some(status.term) == latest);
            leader.map(|(index, _)| *index).ok_or(statuses)
        });
        let leader = leader.await;
        [leader, (leader + 1) % 3, (leader + 2) % 3]
    }

    /// Waits until the running members are at one cursor, and checks that they hold the same.
    pub async fn converged(&self) -> Status {
        let statuses = until_ok("the members are at one cursor", async || {
            let statuses = self.statuses().await;
            let agree = statuses
                .iter()
                .all(|(_, status)| status.cursor == statuses[0].1.cursor && status.leader.is_some());
            if agree { Ok(statuses) } else { Err(statuses) }
        });
        let mut statuses = statuses.await;
        assert!(
            statuses.iter().all(|(_, status)| status.digest == statuses[0].1.digest),
            "{statuses:?}"
        );
        statuses.remove(0).1
    }

    /// Adds a member that is not started, and that reaches the others directly and not through proxies.
    pub fn add(&mut self, name: &str) -> &mut Member {
        self.members.push(Member::new(name, &[]));
        let peers: Vec<String> = self
            .members
            .iter()
            .map(|member| format!("{}={}", member.name, member.peer_address))
            .collect();
        let new = self.members.last_mut().unwrap();
        new.flags = vec!["--peers".into(), peers.join(",")];
        new
    }

    /// Logs writes that change nothing, until the leader has purged all that came before. The members
    /// need a small `--raft-log-entries`.
    pub async fn purge_log(&self) {
        let leader = &self[self.roles().await[0]];
        let purges = async || {
            let metrics = leader.get("/metrics").await.text;
            metrics
                .lines()
                .find_map(|line| line.strip_prefix("waypost_raft_log_purges_total ")?.parse::<u64>().ok())
                .unwrap()
        };
        let before = purges().await;
        until("the log is purged", async || {
            leader.delete("nothing").await.status == 200 && purges().await >= before + 3
        })
        .await;
    }

    pub fn endpoints(&self) -> String {
        self.members.iter().map(Member::url).collect::<Vec<_>>().join(",")
    }

    /// Returns the proxy through which one member reaches another.
    pub fn link(&self, from: usize, to: usize) -> &Proxy {
        &self.links.iter().find(|link| (link.0, link.1) == (from, to)).unwrap().2
    }

    /// Sets the mode of all of one member's peer links, in both directions. Clients still reach the member.
    pub fn set_links(&self, member: usize, mode: Mode) {
        for (from, to, proxy) in &self.links {
            if *from == member || *to == member {
                proxy.set(mode);
            }
        }
    }

    /// Returns the builder of a client that tries the member `first` first.
    pub fn client_from(&self, first: usize) -> ClientBuilder {
        Client::builder((0..3).map(|offset| self.members[(first + offset) % 3].url()))
            .shuffle(false)
            .timeout(PATIENCE)
    }

    pub fn client(&self) -> Client {
        self.client_from(0).build().unwrap()
    }
}

impl std::ops::Index<usize> for Group {
    type Output = Member;

    fn index(&self, index: usize) -> &Member {
        &self.members[index]
    }
}

impl std::ops::IndexMut<usize> for Group {
    fn index_mut(&mut self, index: usize) -> &mut Member {
        &mut self.members[index]
    }
}
