//! `waypost purge`

use anyhow::ensure;
use waypost_api::Name;
use waypost_client::Client;

use super::{connect::Connect, output};

#[derive(clap::Args)]
#[command(
    after_help = "The current value stays, so replace or delete it first. Treat a secret that was ever stored as leaked, and rotate it."
)]
pub(super) struct Purge {
    /// The section
    name: Name,
    /// Purge a name of which there is no trace, such as that of a leased section that was deleted
    #[arg(long)]
    force: bool,
}

impl Purge {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let name = self.name;
        let client = connect.client()?;
        ensure!(
            self.force || has_trace(&client, &name).await?,
            "{name:?} is no section, and has no history or events; check the name, or pass --force"
        );
        let written = client.purge(&name).await?;
        let purged = written.purged.unwrap_or(0) as usize;
        connect.print(
            &written,
            format_args!("purged {} of {name}", output::count(purged, "old version")),
        )?;
        if let Some(version) = written.version {
            output::notify(&format!(
                "the current value, version {version}, stays; if that holds the secret, replace it and purge again"
            ));
        }
        Ok(())
    }
}

/// Whether `name` is known to have been a section. A purge of a mistyped name would drop all commits for nothing.
async fn has_trace(client: &Client, name: &Name) -> anyhow::Result<bool> {
    Ok(client.get(name).await?.is_some()
        || !client.history(name).await?.history.is_empty()
        || client
            .events([name])
            .await?
            .events
            .iter()
            .any(|event| event.name == name.as_str()))
}
