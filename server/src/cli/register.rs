//! `waypost register`

use std::{path::PathBuf, time::Duration};

use clap::value_parser;
use hyper::Uri;
use rustix::process::Signal;
use rustls::pki_types::ServerName;
use waypost_api::{Address, Json};

use super::{connect::Connect, database::Database, flags, logging::Logging};
use crate::tools::{
    failover::{Store, run_sidecar},
    register::{Check, HttpCheck, HttpRequest, Sidecar, Target, parse_url},
    signals::{Signals, Stop},
};

#[derive(clap::Args)]
pub(super) struct Register {
    /// The service that this is an endpoint of
    #[arg(required_unless_present = "cluster", conflicts_with = "cluster", value_parser = flags::segment)]
    service: Option<String>,
    /// The cluster that this is an instance of
    #[arg(long, value_parser = flags::segment, requires_all = ["replicaset", "role"])]
    cluster: Option<String>,
    /// The instance's replicaset
    #[arg(long, value_parser = flags::segment, conflicts_with = "service")]
    replicaset: Option<String>,
    /// A shell command whose first line is "master", "replica" or "syncing", and perhaps a term
    #[arg(long, value_name = "COMMAND", group = "role", conflicts_with = "service", value_parser = shell_command)]
    role_cmd: Option<String>,
    #[command(flatten)]
    database: Database,
    /// The endpoint's id, or the instance's name
    #[arg(long, value_parser = flags::segment)]
    id: String,
    /// Where clients reach the program
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable_address)]
    address: Address,
    /// Where it is reached from outside its network
    #[arg(long, value_name = "HOST:PORT", value_parser = reachable_address)]
    external_address: Option<Address>,
    /// Its zone
    #[arg(long)]
    zone: Option<String>,
    /// A label to select the endpoint by; may be repeated
    #[arg(long, conflicts_with = "cluster")]
    tag: Vec<String>,
    /// As in DNS SRV: the lowest that works is used
    #[arg(long, default_value_t = 0, conflicts_with = "cluster")]
    priority: u16,
    /// As in DNS SRV: its share within its priority
    #[arg(long, default_value_t = 1, conflicts_with = "cluster")]
    weight: u16,
    /// Say that the endpoint wants TLS
    #[arg(long, conflicts_with = "cluster")]
    tls: bool,
    /// Anything else to say, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = meta)]
    meta: Option<Json>,
    /// How long it stays registered if this sidecar dies
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = flags::ttl)]
    ttl: Duration,
    /// Healthy if a GET of this http or https URL answers 2xx, after any redirects
    #[arg(long, value_name = "URL", group = "check", value_parser = parse_url)]
    check_http: Option<Uri>,
    /// The authorities of that URL's certificate, in PEM [default: those of --tls-ca, or else the system's]
    #[arg(long, value_name = "FILE", requires = "check_http", conflicts_with_all = ["check_tcp", "check_cmd"])]
    check_ca: Option<PathBuf>,
    /// The name in that certificate [default: the URL's host]
    #[arg(long, value_name = "NAME", requires = "check_http", conflicts_with_all = ["check_tcp", "check_cmd"], value_parser = flags::server_name)]
    check_server_name: Option<ServerName<'static>>,
    /// Healthy if this accepts a connection
    #[arg(long, value_name = "HOST:PORT", group = "check")]
    check_tcp: Option<Address>,
    /// Healthy if this shell command exits 0
    #[arg(long, value_name = "COMMAND", group = "check", value_parser = shell_command)]
    check_cmd: Option<String>,
    /// How often the check, the role command or the driver runs
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = flags::positive)]
    check_interval: Duration,
    /// How long each may take
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = flags::positive)]
    check_timeout: Duration,
    /// How many passes in a row make it healthy
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    rise: u32,
    /// How many failures in a row make it unhealthy
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    fall: u32,
    #[command(flatten)]
    logging: Logging,
}

fn reachable_address(text: &str) -> Result<Address, String> {
    let address = text.parse::<Address>().map_err(|error| error.to_string())?;
    if address.is_unspecified() {
        return Err(
            "a program can listen there, but clients cannot reach it; use this machine's address or name".into(),
        );
    }
    Ok(address)
}

/// Parses a shell command. It refuses an empty one, as from an unset variable, which would pass every check.
fn shell_command(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() {
        Err("the command is empty")
    } else {
        Ok(text.into())
    }
}

fn meta(text: &str) -> Result<Json, String> {
    let json: Json = text
        .parse()
        .map_err(|error: waypost_api::JsonError| error.to_string())?;
    if json.as_str().starts_with('{') {
        Ok(json)
    } else {
        Err("use a JSON object".into())
    }
}

impl Register {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let stop = Stop::listen()?;
        let hangups = Signals::listen(&[Signal::HUP])?;
        // This client gives up quickly, so that a wrong endpoint is logged at once. The presence retries by itself.
        let client = connect.client()?;
        let check = self.check(connect)?;
        let driver = self.database.driver(&self.address, self.check_timeout)?;
        self.logging.start();
        let sidecar = self.into_sidecar();
        match (driver, &sidecar.target) {
            (
                Some(driver),
                Target::Instance {
                    cluster, replicaset, ..
                },
            ) => {
                let store = Store {
                    client: &client,
                    cluster,
                    replicaset,
                };
                run_sidecar(&sidecar, store, driver, stop).await
            }
            _ => sidecar.run(&client, check, hangups, stop).await,
        }
    }

    fn check(&self, connect: &Connect) -> anyhow::Result<Option<Check>> {
        if let Some(url) = &self.check_http {
            let ca_file = self.check_ca.as_ref().or(connect.tls_ca.as_ref()).cloned();
            let request = HttpRequest {
                server_name: self.check_server_name.clone(),
                ca_file,
                ..HttpRequest::default()
            };
            let check = HttpCheck::new(url.clone(), request)?;
            return Ok(Some(Check::Http(Box::new(check))));
        }
        Ok(self
            .check_tcp
            .clone()
            .map(Check::Tcp)
            .or(self.check_cmd.clone().map(Check::Command)))
    }

    fn into_sidecar(self) -> Sidecar {
        let target = match self.service {
            Some(service) => Target::Endpoint {
                service,
                tags: self.tag,
                priority: self.priority,
                weight: self.weight,
                tls: self.tls,
            },
            // Without a service, the parser requires these flags. Only a driver needs no command.
            None => Target::Instance {
                cluster: self.cluster.unwrap_or_default(),
                replicaset: self.replicaset.unwrap_or_default(),
                role_command: self.role_cmd.unwrap_or_default(),
            },
        };
        Sidecar {
            target,
            id: self.id,
            address: self.address,
            external_address: self.external_address,
            zone: self.zone,
            meta: self.meta,
            ttl: self.ttl,
            check_interval: self.check_interval,
            check_timeout: self.check_timeout,
            rise: self.rise,
            fall: self.fall,
        }
    }
}
