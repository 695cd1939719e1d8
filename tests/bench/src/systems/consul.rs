//! Consul's key-value store and catalog, over HTTP/1.1 straight to its servers. A watch is a blocking query.

use std::{net::SocketAddr, process::Command};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use serde_json::{Value, json};

use super::{Content, Kind, Launch, Registry, Scope, System, Tuning, host, words};
use crate::{
    group::{MEMBERS, Member},
    wire::Http,
};

pub(crate) struct Consul;

impl System for Consul {
    type Client = Client;
    type Watcher = Watcher;

    const KIND: Kind = Kind::Consul;

    fn arguments(
        Launch {
            member,
            all,
            dir,
            program,
            tuning,
        }: Launch<'_>,
    ) -> anyhow::Result<Vec<String>> {
        let mut settings = json!({
            "server": true,
            "node_name": member.name,
            "data_dir": member.name,
            "bootstrap_expect": all.len(),
            "bind_addr": member.peer.ip(),
            "client_addr": member.client.ip(),
            "retry_join": all.iter().map(|member| member.extra).collect::<Vec<_>>(),
            "retry_interval": "200ms",
            "ports": {
                "http": member.client.port(), "server": member.peer.port(), "serf_lan": member.extra.port(),
                "serf_wan": -1, "dns": -1, "grpc": -1,
            },
            "log_level": "error",
            "disable_update_check": true,
            "connect": {"enabled": false},
            // Consul's makers advise this for production. The default is five times slower to elect.
            "performance": {"raft_multiplier": 1},
            // Without this, a leader that is told to stop just vanishes, as if killed.
            "leave_on_terminate": true,
            // Zero means no limit, which is needed because every client here comes from one address.
            "limits": {"http_max_conns_per_client": 0, "rpc_max_conns_per_client": 0},
        });
        if tuning == Tuning::Dns {
            settings["ports"]["dns"] = json!(member.dns.port());
        }
        // Members of newer releases would all take the same port for gRPC over TLS, and older releases refuse the
        // setting.
        let help = Command::new(program).args(["agent", "-help"]).output()?;
        if String::from_utf8_lossy(&[help.stdout, help.stderr].concat()).contains("-grpc-tls-port") {
            settings["ports"]["grpc_tls"] = json!(-1);
        }
        std::fs::write(dir.join(format!("{}.json", member.name)), settings.to_string())?;
        Ok(words(&format!("agent -config-file {}.json", member.name)))
    }

    /// Checks that every server has a vote. A server may join without one, and two voters cannot lose their leader.
    async fn prepare(address: SocketAddr) -> anyhow::Result<()> {
        let raft = Http::connect(address)
            .await?
            .json("GET", "/v1/operator/raft/configuration", Value::Null)
            .await?;
        let voters = raft["Servers"]
            .as_array()
            .into_iter()
            .flatten()
            .filter(|server| server["Voter"] == true);
        ensure!(voters.count() == MEMBERS, "some servers have no vote");
        Ok(())
    }

    async fn is_leader(member: &Member) -> anyhow::Result<bool> {
        let leader = Http::connect(member.client)
            .await?
            .json("GET", "/v1/status/leader", Value::Null)
            .await?;
        Ok(leader == member.peer.to_string())
    }

    async fn client(address: SocketAddr) -> anyhow::Result<Client> {
        Ok(Client(Http::connect(address).await?))
    }

    async fn watcher(address: SocketAddr, scope: &Scope) -> anyhow::Result<Watcher> {
        let Scope::Key(key) = scope else {
            bail!("a blocking query on a prefix does not give each change")
        };
        // `stale` lets each server answer from its own copy, as the other systems' watches do.
        let target = format!("/v1/kv/{key}?raw&stale&index=");
        let mut watcher = Watcher {
            http: Http::connect(address).await?,
            target,
            index: 0,
        };
        super::Watcher::next(&mut watcher).await?;
        Ok(watcher)
    }
}

impl Registry for Consul {
    const DOMAIN: &str = "service.consul";

    async fn register(http: &mut Http, service: &str, endpoint: usize, port: u16) -> anyhow::Result<()> {
        let body = json!({"Node": format!("h{endpoint}"), "Address": host(endpoint), "Service": {"Service": service, "Port": port}});
        ensure!(
            http.json("PUT", "/v1/catalog/register", body).await? == true,
            "Consul refused a registration"
        );
        Ok(())
    }

    async fn poll(http: &mut Http, service: &str, position: &mut Option<String>) -> anyhow::Result<Bytes> {
        let target = [
            "/v1/health/service/",
            service,
            "?passing&stale&index=",
            position.as_deref().unwrap_or("0"),
        ];
        let answer = http.request("GET", &target, b"").await?;
        *position = Some(answer.consul_index.context("Consul gave no index")?.to_string());
        Ok(answer.body)
    }
}

pub(crate) struct Client(Http);

impl super::Client for Client {
    async fn put(&mut self, key: &str, value: &Bytes) -> anyhow::Result<Option<u64>> {
        let answer = self.0.request("PUT", &["/v1/kv/", key], value).await?;
        ensure!(answer.body.trim_ascii() == b"true", "Consul refused a write");
        Ok(None)
    }

    async fn get(&mut self, key: &str) -> anyhow::Result<Bytes> {
        Ok(self
            .0
            .request("GET", &["/v1/kv/", key, "?raw&consistent"], b"")
            .await?
            .body)
    }
}

pub(crate) struct Watcher {
    http: Http,
    target: String,
    index: u64,
}

impl super::Watcher for Watcher {
    async fn next(&mut self) -> anyhow::Result<(u64, Content)> {
        loop {
            let answer = self
                .http
                .request("GET", &[&self.target, &self.index.to_string()], b"")
                .await?;
            let index = answer.consul_index.context("Consul gave no index")?;
            if index > self.index {
                self.index = index;
                return Ok((index, Content::Whole(answer.body)));
            }
        }
    }

    fn bytes_received(&self) -> u64 {
        self.http.bytes_received()
    }
}
