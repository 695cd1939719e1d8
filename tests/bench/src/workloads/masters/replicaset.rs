//! Three Redis servers, with either Waypost's sidecars or Sentinel beside them.

use std::{fs, net::SocketAddr, process::Command, time::Duration};

use anyhow::{Context, ensure};
use redis::{FromRedisValue, aio::MultiplexedConnection};
use serde_json::{Value, json};
use tokio::time::sleep;
use waypost_client::{Client, Live, api::ClusterQuery};

use crate::{group::Group, options::Options, process::Process, systems::Kind};

/// The ports of one replicaset: three for Redis, and three for Sentinel.
pub(super) const PORTS: usize = 6;

/// What replaces the master.
#[derive(Clone, Copy)]
pub(super) enum Manager {
    Waypost,
    /// Sentinel, with its default `down-after-milliseconds` or with this one.
    Sentinel(Option<u32>),
}

pub(super) async fn connect(address: SocketAddr) -> anyhow::Result<MultiplexedConnection> {
    Ok(redis::Client::open(format!("redis://{address}"))?
        .get_multiplexed_async_connection()
        .await?)
}

pub(super) async fn ask<T: FromRedisValue>(address: SocketAddr, words: &[&str]) -> anyhow::Result<T> {
    Ok(redis::cmd(words[0])
        .arg(&words[1..])
        .query_async(&mut connect(address).await?)
        .await?)
}

/// Tells a client which server is master.
pub(super) enum Locator {
    View(Live<ClusterQuery>),
    /// Connections to the two Sentinels that outlive the first master's host.
    Sentinels(Vec<MultiplexedConnection>),
}

impl Locator {
    /// Waits until a master other than `old` is named. Sentinels are asked every 5 ms, and the first to know counts.
    pub(super) async fn next_master(&mut self, old: SocketAddr) -> anyhow::Result<SocketAddr> {
        loop {
            match self {
                Self::View(live) => {
                    let view = live.get();
                    let replicaset = &view.replicasets["rs"];
                    match replicaset
                        .master
                        .as_ref()
                        .map(|name| replicaset.instances[name].address.as_str().parse())
                        .transpose()?
                    {
                        Some(master) if master != old => return Ok(master),
                        _ => live.changed().await,
                    }
                }
                Self::Sentinels(connections) => {
                    for connection in connections {
                        let mut request = redis::cmd("SENTINEL");
                        let (_, port): (String, u16) = request
                            .arg(&["GET-MASTER-ADDR-BY-NAME", "rs"])
                            .query_async(connection)
                            .await?;
                        if port != old.port() {
                            return Ok(SocketAddr::new(old.ip(), port));
                        }
                    }
                    sleep(Duration::from_millis(5)).await;
                }
            }
        }
    }
}

/// The first server starts as master. Each server shares its host with the sidecar or the Sentinel of the same index.
pub(super) struct Replicaset {
    pub(super) addresses: Vec<SocketAddr>,
    pub(super) servers: Vec<Process>,
    pub(super) companions: Vec<Process>,
    /// The command that asks for a planned switch.
    pub(super) switchover: Switchover,
}

pub(super) enum Switchover {
    Command(tokio::process::Command),
    Sentinel(SocketAddr),
}

impl Switchover {
    pub(super) async fn run(&mut self) -> anyhow::Result<()> {
        match self {
            Self::Command(command) => {
                let output = command.output().await?;
                ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
                Ok(())
            }
            Self::Sentinel(address) => ask(*address, &["SENTINEL", "FAILOVER", "rs"]).await,
        }
    }
}

impl Replicaset {
    /// Starts the processes, and waits until the master could be replaced.
    pub(super) async fn start(
        manager: Manager,
        addresses: &[SocketAddr],
        group: &Group,
        options: &Options,
    ) -> anyhow::Result<(Self, Locator)> {
        let master_port = addresses[0].port();
        let mut servers = Vec::new();
        for (index, address) in addresses[..3].iter().enumerate() {
            let port = address.port();
            let upstream = match manager {
                Manager::Waypost => "replicaof 127.0.0.1 0".into(),
                Manager::Sentinel(_) if index == 0 => String::new(),
                Manager::Sentinel(_) => format!("replicaof 127.0.0.1 {master_port}"),
            };
            let mut server = start_redis(
                &format!("dbfilename {port}.rdb\nsave \"\"\n{upstream}"),
                port,
                &[],
                group,
                options,
            )?;
            server.until(async || ask::<String>(*address, &["PING"]).await).await?;
            servers.push(server);
        }
        let (companions, switchover, locator) = match manager {
            Manager::Waypost => start_sidecars(&addresses[..3], group, options).await?,
            Manager::Sentinel(down_after_ms) => {
                start_sentinels(master_port, &addresses[3..], down_after_ms, group, options).await?
            }
        };
        let replicaset = Self {
            addresses: addresses.into(),
            servers,
            companions,
            switchover,
        };
        Ok((replicaset, locator))
    }
}

/// Starts Redis from a file of `settings`, which Sentinel needs in order to rewrite it.
fn start_redis(settings: &str, port: u16, flags: &[&str], group: &Group, options: &Options) -> anyhow::Result<Process> {
    let file = group.dir().join(format!("{port}.conf"));
    fs::write(&file, format!("bind 127.0.0.1\nport {port}\n{settings}\n"))?;
    let mut command = Command::new(&options.redis_server);
    command.arg(file).args(flags);
    Process::start(command, group.dir(), &format!("redis-{port}"))
}

async fn start_sidecars(
    servers: &[SocketAddr],
    group: &Group,
    options: &Options,
) -> anyhow::Result<(Vec<Process>, Switchover, Locator)> {
    let cluster = format!("c{}", servers[0].port());
    let endpoint = format!("http://{}", group.address(0));
    let client = Client::builder([&endpoint]).build()?;
    let instances = servers
        .iter()
        .enumerate()
        .map(|(index, address)| (index.to_string(), json!({"address": address})));
    let replicaset = json!({"master": "0", "failover": {"mode": "auto"}, "instances": Value::from_iter(instances)});
    client
        .put(
            format!("clusters/{cluster}/topology"),
            &json!({"replicasets": {"rs": replicaset}}),
        )
        .await?;
    let program = options.program(Kind::Waypost)?;
    let mut sidecars = Vec::new();
    for (index, address) in servers.iter().enumerate() {
        let mut command = Command::new(&program);
        command.args([
            "register",
            "--endpoints",
            &endpoint,
            "--cluster",
            &cluster,
            "--replicaset",
            "rs",
        ]);
        command.args([
            "--driver",
            "redis",
            "--id",
            &index.to_string(),
            "--address",
            &address.to_string(),
        ]);
        sidecars.push(Process::start(command, group.dir(), &format!("{cluster}-{index}"))?);
    }
    let has_both_in_sync = async || {
        let claim: Value = client
            .get(format!("clusters/{cluster}/leaders/rs"))
            .await?
            .context("no claim")?
            .value
            .decode()?;
        ensure!(
            claim["sidecar"]["in_sync"]
                .as_object()
                .is_some_and(|all| all.len() == 2),
            "{claim}"
        );
        Ok(())
    };
    sidecars[0].until(has_both_in_sync).await?;
    let mut switchover = tokio::process::Command::new(program);
    switchover.args(["switchover", &cluster, "rs", "--endpoints", &endpoint]);
    Ok((
        sidecars,
        Switchover::Command(switchover),
        Locator::View(client.cluster(cluster).await?),
    ))
}

async fn start_sentinels(
    master_port: u16,
    addresses: &[SocketAddr],
    down_after_ms: Option<u32>,
    group: &Group,
    options: &Options,
) -> anyhow::Result<(Vec<Process>, Switchover, Locator)> {
    let down_after = down_after_ms.map(|ms| format!("sentinel down-after-milliseconds rs {ms}"));
    let settings = format!(
        "sentinel monitor rs 127.0.0.1 {master_port} 2\n{}",
        down_after.unwrap_or_default()
    );
    let mut sentinels = Vec::new();
    for address in addresses {
        sentinels.push(start_redis(&settings, address.port(), &["--sentinel"], group, options)?);
    }
    for (sentinel, address) in sentinels.iter_mut().zip(addresses) {
        let knows_all = async || {
            let others: Vec<redis::Value> = ask(*address, &["SENTINEL", "SENTINELS", "rs"]).await?;
            let replicas: Vec<Vec<String>> = ask(*address, &["SENTINEL", "REPLICAS", "rs"]).await?;
            let is_linked = |fields: &&Vec<String>| fields.windows(2).any(|pair| pair == ["master-link-status", "ok"]);
            ensure!(
                others.len() == 2 && replicas.iter().filter(is_linked).count() == 2,
                "Sentinel has not found all"
            );
            Ok(())
        };
        sentinel.until(knows_all).await?;
    }
    let survivors = vec![connect(addresses[1]).await?, connect(addresses[2]).await?];
    Ok((
        sentinels,
        Switchover::Sentinel(addresses[1]),
        Locator::Sentinels(survivors),
    ))
}
