//! `waypost delete`

use tokio::time::Instant;
use waypost_api::{Prefix, Written};
use waypost_client::{Client, Error};

use super::{
    connect::Connect,
    flags::{self, Usage},
    output,
    write::WriteFlags,
};
use crate::{limits::LONG_COMMAND_TIMEOUT, net::random_id};

#[derive(clap::Args)]
pub(super) struct Delete {
    /// The section, or with --recursive the prefix
    name: String,
    /// Delete everything under the prefix, in one commit
    #[arg(long, short, conflicts_with = "if_version")]
    recursive: bool,
    #[command(flatten)]
    write: WriteFlags,
}

impl Delete {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        if !self.recursive {
            return self.write.send(connect, &self.name, client.delete(&self.name)).await;
        }
        let prefix = flags::whole_prefix(&self.name).map_err(Usage)?;
        let key = format!("{:x}{:x}", random_id()?, random_id()?);
        self.write
            .report(connect, &self.name, self.delete_prefix(&client, &prefix, &key).await)
    }

    /// Deletes `prefix`. That can take longer than the timeout, so while the outcome is unknown and the group has a
    /// leader, it asks again under the same `key`.
    async fn delete_prefix(&self, client: &Client, prefix: &Prefix, key: &str) -> Result<Written, Error> {
        let attempt = || self.write.add_to(client.delete_prefix(prefix)).idempotency_key(key);
        let unknown = match attempt().await {
            Err(error) if error.may_have_applied() => error,
            outcome => return outcome,
        };
        let deadline = Instant::now() + LONG_COMMAND_TIMEOUT;
        let has_leader = async || client.status().await.is_ok_and(|status| status.leader.is_some());
        let mut has_said_so = false;
        while Instant::now() < deadline && has_leader().await {
            if !std::mem::replace(&mut has_said_so, true) {
                output::notify("the group is still working on the delete; waiting for its outcome");
            }
            match attempt().await {
                Err(Error::OutcomeUnknown(_) | Error::Unavailable(_)) => {}
                outcome => return outcome,
            }
        }
        Err(unknown)
    }
}
