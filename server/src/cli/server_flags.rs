//! The flags that `serve`, `relay` and `agent` share.

use std::{io, net::SocketAddr, path::PathBuf, time::Duration};

use axum::http::uri::Authority;
use clap::{
    builder::{BoolishValueParser, NonEmptyStringValueParser},
    value_parser,
};
use rustix::process::{Signal, getpid, kill_process};
use waypost_api::Prefix;

use super::{flags, logging::Logging};
use crate::{
    consul::ConsulConfig,
    http::HttpConfig,
    net::TlsFiles,
    node::{ConsulFrontend, FrontendConfig},
    runtime::fatal,
};

#[derive(clap::Args)]
pub(super) struct ServerFlags {
    /// Where to listen for clients
    #[arg(long, env = "WAYPOST_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:7400", value_parser = flags::listen_address)]
    pub(super) listen: SocketAddr,
    /// Where to answer DNS queries, over UDP and TCP. They need no token
    #[arg(long, env = "WAYPOST_DNS_LISTEN", value_name = "ADDRESS", value_parser = flags::listen_address)]
    pub(super) dns_listen: Option<SocketAddr>,
    /// Where to serve Consul's HTTP API
    #[arg(long, env = "WAYPOST_CONSUL_LISTEN", value_name = "ADDRESS", value_parser = flags::listen_address)]
    pub(super) consul_listen: Option<SocketAddr>,
    /// The name of the datacenter in Consul's API
    #[arg(long, env = "WAYPOST_CONSUL_DATACENTER", value_name = "NAME", default_value = "dc1", value_parser = NonEmptyStringValueParser::new())]
    consul_datacenter: String,
    /// Keep the keys of Consul's API under this prefix, apart from other sections
    #[arg(long, env = "WAYPOST_CONSUL_KEY_ROOT", value_name = "PREFIX")]
    consul_key_root: Option<Prefix>,
    /// Turns TLS on: the certificate and its chain, in PEM
    #[arg(long, env = "WAYPOST_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "WAYPOST_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Web pages that may use this server, such as https://ops.example, or *
    #[arg(long, env = "WAYPOST_CORS_ORIGIN", value_name = "ORIGIN,…", value_delimiter = ',', value_parser = origin)]
    cors_origin: Vec<String>,
    /// With no root token: other host names by which clients reach this server, or *
    #[arg(long, env = "WAYPOST_ALLOW_HOST", value_name = "HOST,…", value_delimiter = ',', value_parser = host)]
    allow_host: Vec<String>,
    /// Listen beyond loopback without tokens, so that anybody may write
    #[arg(long, env = "WAYPOST_INSECURE", value_parser = BoolishValueParser::new())]
    pub(super) insecure: bool,
    /// How many clients may be connected at once, if the open-file limit allows as many
    #[arg(long, env = "WAYPOST_MAX_CONNECTIONS", value_name = "N", default_value = "100000", value_parser = value_parser!(u32).range(1..))]
    max_connections: u32,
    /// How many requests and streams may be open on HTTP/2 at once. Each takes about 8 KiB
    #[arg(long, env = "WAYPOST_MAX_REQUESTS", value_name = "N", default_value = "50000", value_parser = value_parser!(u32).range(1..))]
    max_requests: u32,
    /// How long a connection may idle. Keep it above that of any load balancer in front
    #[arg(long, env = "WAYPOST_IDLE_TIMEOUT", value_name = "DURATION", default_value = "75s", value_parser = flags::ttl)]
    idle_timeout: Duration,
    #[command(flatten)]
    logging: Logging,
    /// Stop when standard input closes, so that it cannot outlive what started it
    #[arg(long, hide = true)]
    stop_with_stdin: bool,
}

fn origin(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/');
    let is_origin = text
        .split_once("://")
        .is_some_and(|(_, rest)| rest.parse::<Authority>().is_ok() && !rest.contains('*'));
    if is_origin || text == "*" {
        Ok(text.into())
    } else {
        Err("use a scheme and a host, such as https://ops.example:8443, or *".into())
    }
}

fn host(text: &str) -> Result<String, String> {
    text.trim()
        .parse::<Authority>()
        .map(|authority| authority.host().into())
        .map_err(|_| "use a host name, or *".into())
}

impl ServerFlags {
    /// Returns an address beyond loopback at which HTTP is served, if there is one.
    pub(super) fn public_address(&self) -> Option<SocketAddr> {
        let mut addresses = std::iter::once(self.listen).chain(self.consul_listen);
        addresses.find(|address| !address.ip().is_loopback())
    }

    pub(super) fn frontend(&self) -> FrontendConfig {
        let http = HttpConfig {
            allowed_origins: self.cors_origin.clone(),
            allowed_hosts: self.allow_host.clone(),
            max_connections: self.max_connections as usize,
            max_http2_requests: self.max_requests as usize,
            idle_timeout: self.idle_timeout,
        };
        let api = ConsulConfig {
            datacenter: self.consul_datacenter.as_str().into(),
            key_root: match self.consul_key_root.as_ref().map(Prefix::as_str) {
                None | Some("") => "".into(),
                Some(root) => format!("{root}/").into(),
            },
            agent: None,
        };
        FrontendConfig {
            listen: self.listen,
            dns_listen: self.dns_listen,
            consul_listen: self.consul_listen,
            consul: ConsulFrontend {
                api,
                default_secret: None,
                agent: None,
            },
            http,
        }
    }

    pub(super) fn tls(&self, authorities: Option<PathBuf>, peer_address: Option<String>) -> Option<TlsFiles> {
        let (certificate, key) = self.tls_cert.clone().zip(self.tls_key.clone())?;
        Some(TlsFiles {
            certificate,
            key,
            authorities,
            peer_address,
        })
    }

    /// Starts the log. From here on, errors go there.
    pub(super) fn start_logging(&self) {
        self.logging.start();
        // A panic ends the process, because a server with a dead thread would look healthy and not be.
        std::panic::set_hook(Box::new(|panic| fatal(panic)));
        if self.stop_with_stdin {
            std::thread::spawn(|| {
                let _ = io::copy(&mut io::stdin(), &mut io::sink());
                kill_process(getpid(), Signal::TERM)
            });
        }
    }
}
