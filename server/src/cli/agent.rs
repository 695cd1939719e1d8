//! `waypost agent`

use std::{
    convert::Infallible,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use waypost_api::secret_lines;

use super::{
    connect::Connect,
    flags::{self, Usage},
    server_flags::ServerFlags,
    upstream_flags::UpstreamFlags,
};
use crate::{agent::AgentConfig, consul::Node, node::run_relay, tools::files};

/// The ports at which Consul's clients look for their agent.
const CONSUL_HTTP_PORT: u16 = 8500;
const CONSUL_DNS_PORT: u16 = 8600;

#[derive(clap::Args)]
#[command(
    after_help = "It serves Consul's API at 127.0.0.1:8500 and DNS at 127.0.0.1:8600, unless --consul-listen and --dns-listen say otherwise.\n\
    Its --token-file must be able to read all that it holds, and to write the host's services and their drains."
)]
pub(super) struct Agent {
    #[command(flatten)]
    upstream: UpstreamFlags,
    /// This host's name, which no other agent may have
    #[arg(long, env = "WAYPOST_NODE", value_name = "NAME", value_parser = flags::member_name)]
    node: String,
    /// Where other hosts reach this one [default: the address from which it reaches upstream]
    #[arg(long, env = "WAYPOST_NODE_ADDRESS", value_name = "HOST", value_parser = host)]
    node_address: Option<String>,
    /// A folder of Consul's service files, in JSON or HCL. SIGHUP reads it again
    #[arg(long, env = "WAYPOST_SERVICES", value_name = "DIR")]
    services: Option<PathBuf>,
    /// Where to keep its copy, and the services that were registered through its API
    #[arg(long, env = "WAYPOST_DATA_DIR", value_name = "DIR", default_value = "waypost-agent")]
    data_dir: PathBuf,
    /// The TTL of the lease that holds the host's services. The agent can be down for two thirds of it
    #[arg(long, env = "WAYPOST_TTL", value_name = "DURATION", default_value = "15s", value_parser = flags::ttl)]
    ttl: Duration,
    /// A file with the token for requests of Consul's API that have none
    #[arg(long, env = "WAYPOST_DEFAULT_TOKEN_FILE", value_name = "FILE")]
    default_token_file: Option<PathBuf>,
    #[command(flatten)]
    server: ServerFlags,
}

fn host(text: &str) -> Result<String, &'static str> {
    let hint = "use this machine's IP address or name, with no port";
    Node::check_host(text).map(|()| text.into()).map_err(|_| hint)
}

fn read_secret(path: &Path) -> anyhow::Result<String> {
    let text = files::read_file(path).and_then(|bytes| files::decode(&bytes));
    let text = text.with_context(|| format!("cannot read {path:?}"))?;
    Ok(secret_lines(&text).with_context(|| format!("{path:?} holds no token"))?[0].into())
}

impl Agent {
    pub(super) fn run(self, connect: &Connect) -> anyhow::Result<Infallible> {
        let mut server = self.server;
        let on_loopback = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        server.dns_listen.get_or_insert(on_loopback(CONSUL_DNS_PORT));
        let consul_listen = *server.consul_listen.get_or_insert(on_loopback(CONSUL_HTTP_PORT));
        if self.default_token_file.is_some() && !consul_listen.ip().is_loopback() && !server.insecure {
            let why = "is not a loopback address, and anybody who reaches it would get the default token";
            return Err(Usage(format!("{consul_listen} {why}; pass --insecure to accept that")).into());
        }
        let mut frontend = server.frontend();
        frontend.consul.default_secret = self.default_token_file.as_deref().map(read_secret).transpose()?;
        let upstream = self.upstream.upstream.clone();
        let (relay, security) =
            self.upstream
                .relay(connect, &server, self.node.clone(), Some(self.data_dir.clone()))?;
        let agent = AgentConfig {
            node: self.node,
            address: self.node_address,
            client: connect.builder(&upstream).build()?,
            upstream,
            data_dir: self.data_dir,
            services_dir: self.services,
            ttl: self.ttl,
        };
        run_relay(relay, Some(agent), frontend, security, || server.start_logging())
    }
}
