//! The flags that say who may use a member.

use std::{net::SocketAddr, path::PathBuf};

use axum::http::{Uri, uri::Authority};
use clap::builder::BoolishValueParser;

use crate::{
    cli::flags::Usage,
    consensus::Settings,
    http::Allowed,
    security::{Security, TlsFiles},
};

#[derive(clap::Args)]
pub(super) struct Guards {
    /// Turns tokens on. Each line is a secret that may do everything
    #[arg(long, env = "WAYPOST_ROOT_TOKEN_FILE", value_name = "FILE")]
    root_token_file: Option<PathBuf>,
    /// The secret that members prove to each other. The first line is sent, and any is accepted
    #[arg(long, env = "WAYPOST_CLUSTER_SECRET_FILE", value_name = "FILE")]
    cluster_secret_file: Option<PathBuf>,
    /// Turns TLS on, for clients and for members: the certificate and its chain, in PEM
    #[arg(long, env = "WAYPOST_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, env = "WAYPOST_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// Web pages that may use this member, such as https://ops.example, or *
    #[arg(long, env = "WAYPOST_CORS_ORIGIN", value_name = "ORIGIN,…", value_delimiter = ',', value_parser = origin)]
    cors_origin: Vec<String>,
    /// With no root token: other host names by which clients reach this member, or *
    #[arg(long, env = "WAYPOST_ALLOW_HOST", value_name = "HOST,…", value_delimiter = ',', value_parser = host)]
    allow_host: Vec<String>,
    /// Listen beyond loopback without a root token or a cluster secret, so that anybody may write
    #[arg(long, env = "WAYPOST_INSECURE", value_parser = BoolishValueParser::new())]
    insecure: bool,
}

fn origin(text: &str) -> Result<String, String> {
    let text = text.trim().trim_end_matches('/');
    let is_origin =
        text.split_once("://").is_some_and(|(_, rest)| rest.parse::<Authority>().is_ok() && !rest.contains('*'));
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

impl Guards {
    pub(super) fn check(&self, listen: [SocketAddr; 2]) -> Result<(), Usage> {
        let is_guarded = self.root_token_file.is_some() && self.cluster_secret_file.is_some();
        match listen.iter().find(|address| !address.ip().is_loopback()) {
            Some(address) if !is_guarded && !self.insecure => Err(Usage(format!(
                "{address} is not a loopback address, and anybody who reaches it could write; pass --root-token-file and --cluster-secret-file, or --insecure to accept that"
            ))),
            _ => Ok(()),
        }
    }

    pub(super) fn security(
        &self,
        authorities: Option<PathBuf>,
        peer_address: Option<String>,
    ) -> anyhow::Result<Security> {
        let tls = self.tls_cert.clone().zip(self.tls_key.clone()).map(|(certificate, key)| TlsFiles {
            certificate,
            key,
            authorities,
            peer_address,
        });
        Security::load(self.root_token_file.clone(), self.cluster_secret_file.clone(), tls)
    }

    /// A member also answers to the names that it is given for itself.
    pub(super) fn allowed(&self, settings: &Settings) -> Allowed {
        let advertised = settings.url.parse::<Uri>().ok().and_then(|url| url.host().map(String::from));
        let own = advertised.into_iter().chain(settings.peers.values().filter_map(|address| host(address).ok()));
        Allowed { origins: self.cors_origin.clone(), hosts: own.chain(self.allow_host.clone()).collect() }
    }
}
