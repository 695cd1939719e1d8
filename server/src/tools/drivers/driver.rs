//! Keeps one connection to a database, and gives each exchange on it a time limit.

use std::time::Duration;

use tokio::time::timeout;

use super::{Command, Dialer, Probe, redis::Redis, tarantool::Tarantool};
use crate::tools::shell::mask_credentials;

/// The databases that have a driver.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// Redis or Valkey.
    Redis,
    Tarantool,
}

enum Connection {
    Redis(Redis),
    Tarantool(Tarantool),
}

pub(crate) struct Driver {
    kind: Kind,
    dialer: Dialer,
    timeout: Duration,
    /// An exchange takes the connection, and puts it back only if it succeeds. So a late answer is never misread.
    connection: Option<Connection>,
}

impl Driver {
    pub(crate) fn new(kind: Kind, dialer: Dialer, timeout: Duration) -> Self {
        Self {
            kind,
            dialer,
            timeout,
            connection: None,
        }
    }

    /// Says how to make this kind of database start read-only.
    pub(crate) fn read_only_advice(&self) -> &'static str {
        match self.kind {
            Kind::Redis => "add \"replicaof 127.0.0.1 0\" to its configuration, and restart it",
            Kind::Tarantool => "set read_only = true in its box.cfg, and restart it",
        }
    }

    /// Asks the database for its state. Unless it `is_managed`, this changes nothing in it.
    pub(crate) async fn inspect(&mut self, is_managed: bool) -> Probe {
        let had_connection = self.connection.is_some();
        let limit = self.timeout;
        let probe = async {
            match self.inspect_once(is_managed).await {
                // Only a new connection tells a process that has ended from one that has closed an idle connection.
                Err(Probe::Silent(_)) if had_connection => self.inspect_once(is_managed).await,
                result => result,
            }
        };
        within(limit, probe).await.unwrap_or_else(|failure| failure)
    }

    async fn inspect_once(&mut self, is_managed: bool) -> Result<Probe, Probe> {
        let mut connection = self.take_connection().await?;
        let observation = match &mut connection {
            Connection::Redis(redis) => redis.inspect(&self.dialer.address, is_managed).await?,
            Connection::Tarantool(tarantool) => tarantool.inspect(is_managed).await?,
        };
        self.connection = Some(connection);
        Ok(Probe::Answered(Box::new(observation)))
    }

    /// Carries a command out. After an error, the command may or may not take effect.
    pub(crate) async fn run(&mut self, command: &Command) -> Result<(), String> {
        let limit = self.timeout;
        let exchange = async {
            let mut connection = self.take_connection().await?;
            match &mut connection {
                Connection::Redis(redis) => redis.run(command, &self.dialer.address).await?,
                Connection::Tarantool(tarantool) => tarantool.run(command, &self.dialer.login).await?,
            }
            self.connection = Some(connection);
            Ok(())
        };
        let result = within(limit, exchange).await;
        result.map_err(|failure| mask_credentials(failure.failure().unwrap_or_default()))
    }

    async fn take_connection(&mut self) -> Result<Connection, Probe> {
        if let Some(connection) = self.connection.take() {
            return Ok(connection);
        }
        let stream = self.dialer.connect().await?;
        Ok(match self.kind {
            Kind::Redis => Connection::Redis(Redis::log_in(stream, &self.dialer.login).await?),
            Kind::Tarantool => Connection::Tarantool(Tarantool::log_in(stream, &self.dialer.login).await?),
        })
    }
}

async fn within<T>(limit: Duration, exchange: impl Future<Output = Result<T, Probe>>) -> Result<T, Probe> {
    let late = |_| Probe::Silent(format!("no answer in {}", humantime::format_duration(limit)));
    timeout(limit, exchange).await.map_err(late)?
}
