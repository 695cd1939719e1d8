//! The flags with which `waypost register` reaches a database.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use rustls::pki_types::ServerName;
use waypost_api::Address;

use super::flags::{self, Usage};
use crate::tools::drivers::{Dialer, Driver, Kind, Login, Tls};

#[derive(clap::Args)]
pub(super) struct Database {
    /// Ask the database at --address itself, and change its role if its replicaset has "failover"
    #[arg(long, group = "role", conflicts_with_all = ["service", "check", "rise"], value_name = "redis|tarantool", value_parser = driver)]
    driver: Option<Kind>,
    /// The user that the driver logs in as
    #[arg(long, value_name = "NAME", requires = "driver", conflicts_with_all = ["service", "role_cmd"])]
    db_user: Option<String>,
    /// A file with that user's password
    #[arg(long, value_name = "FILE", requires = "driver", conflicts_with_all = ["service", "role_cmd"])]
    db_password_file: Option<PathBuf>,
    /// Reach Redis over TLS
    #[arg(long, requires = "driver", conflicts_with_all = ["service", "role_cmd"])]
    db_tls: bool,
    /// The authorities of its certificate, in PEM [default: the system's]
    #[arg(long, value_name = "FILE", requires = "db_tls")]
    db_ca: Option<PathBuf>,
    /// The name in its certificate [default: the host of --address]
    #[arg(long, value_name = "NAME", requires = "db_tls", value_parser = flags::server_name)]
    db_server_name: Option<ServerName<'static>>,
    /// The driver's own certificate, in PEM, for a Redis that asks for one
    #[arg(long, value_name = "FILE", requires_all = ["db_tls", "db_key"])]
    db_cert: Option<PathBuf>,
    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "db_cert")]
    db_key: Option<PathBuf>,
}

fn driver(name: &str) -> Result<Kind, &'static str> {
    match name {
        "redis" | "valkey" => Ok(Kind::Redis),
        "tarantool" => Ok(Kind::Tarantool),
        _ => Err("use redis, valkey or tarantool; for another database, use --role-cmd"),
    }
}

impl Database {
    /// Returns the driver for the database at `address`, if one was asked for. It reads the files, and connects later.
    pub(super) fn driver(&self, address: &Address, timeout: Duration) -> anyhow::Result<Option<Driver>> {
        let Some(kind) = self.driver else { return Ok(None) };
        let lacks_password = self.db_user.is_some() && self.db_password_file.is_none();
        ensure!(!lacks_password, Usage("--db-user needs --db-password-file".into()));
        if kind == Kind::Tarantool {
            let lacks_user = self.db_password_file.is_some() && self.db_user.is_none();
            ensure!(
                !lacks_user,
                Usage("for Tarantool, --db-password-file needs --db-user".into())
            );
            ensure!(
                !self.db_tls,
                Usage("--db-tls is for Redis, since Tarantool's open edition has no TLS".into())
            );
        }
        let tls = if self.db_tls {
            let of_address =
                || flags::server_name(address.host()).map_err(|why| Usage(format!("--db-server-name: {why}")));
            let name = self.db_server_name.clone().map_or_else(of_address, Ok)?;
            let identity = self.db_cert.clone().zip(self.db_key.clone()).map(Into::into);
            Some(Tls::new(name, self.db_ca.clone(), identity)?)
        } else {
            None
        };
        let dialer = Dialer {
            address: address.clone(),
            login: Login::new(self.db_user.clone(), self.db_password_file.clone())?,
            tls,
        };
        Ok(Some(Driver::new(kind, dialer, timeout)))
    }
}
