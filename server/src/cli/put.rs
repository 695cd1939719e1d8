//! `waypost put`

use anyhow::ensure;
use waypost_api::{Code, Name};
use waypost_client::{Client, Error};

use super::{
    connect::Connect,
    input::{FormatFlag, Input},
    write::WriteFlags,
};

#[derive(clap::Args)]
pub(super) struct Put {
    /// The section
    name: Name,
    #[command(flatten)]
    input: Input,
    /// Store the input as a string; short for --format text
    #[arg(long, conflicts_with = "format")]
    text: bool,
    #[command(flatten)]
    write: WriteFlags,
}

impl Put {
    pub(super) async fn run(mut self, connect: &Connect) -> anyhow::Result<()> {
        if self.text {
            self.input.format = Some(FormatFlag::Text);
        }
        let client = connect.client()?;
        let name = self.name.as_str();
        let value = self.input.read()?;
        if self.write.force {
            return self.write.send(connect, name, client.put(name, &value)).await;
        }
        loop {
            let version = unleased_version(&client, name).await?;
            // An empty file or pipe is more often a command that failed than a wish to blank the section.
            ensure!(
                version == 0 || !self.input.is_from_a_file() || value.as_str() != r#""""#,
                "the input is empty, and would blank {name:?}; pass --force if that is what you mean"
            );
            // The condition keeps the write off a section that gets a lease meanwhile.
            let write = client.put(name, &value).if_version(version);
            match self.write.add_to(write).await {
                Err(error) if error.code() == Some(Code::VersionMismatch) && self.write.if_version.is_none() => {}
                result => return self.write.report(connect, name, result),
            }
        }
    }
}

/// Returns the section's version, or 0 if it is absent. It fails if the section has a lease.
///
/// It asks only what a relay forwards, so that it also works for a name that the relay does not hold.
async fn unleased_version(client: &Client, name: &str) -> anyhow::Result<u64> {
    let version = match client.txn().check(name, 0).dry_run().await {
        Ok(_) => return Ok(0),
        Err(Error::Refused(problem)) if problem.code == Code::VersionMismatch => problem.version.unwrap_or(0),
        Err(error) => return Err(error.into()),
    };
    // History leaves out the versions that have a lease.
    let history = client.history(name).await?.history;
    ensure!(
        history.first().is_some_and(|newest| newest.version >= version),
        "a running program holds {name:?} under a lease, and put would make it outlive that program; use patch, which keeps the lease, or pass --force"
    );
    Ok(version)
}
