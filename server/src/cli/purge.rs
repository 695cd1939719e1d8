//! `waypost purge`

use waypost_api::Name;

use super::{connect::Connect, output};

#[derive(clap::Args)]
#[command(
    after_help = "The current value stays, so replace or delete it first. Treat a secret that was ever stored as leaked, and rotate it."
)]
pub(super) struct Purge {
    /// The section
    name: Name,
}

impl Purge {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let name = self.name;
        let written = connect.client()?.purge(&name).await?;
        let purged = written.purged.unwrap_or(0) as usize;
        connect.print(
            &written,
            format_args!("purged {} of {name}", output::count(purged, "old version")),
        )?;
        match written.version {
            Some(version) => output::notify(&format!(
                "the current value, version {version}, stays; if that holds the secret, replace it and purge again"
            )),
            None if purged == 0 => output::notify("no section has that name, or any history; check the name"),
            None => {}
        }
        Ok(())
    }
}
