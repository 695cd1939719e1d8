//! `waypost history`

use anyhow::ensure;
use waypost_api::{HistoryEntry, Json, Name, Op};
use waypost_client::Client;

use super::{connect::Connect, exit::Absent, output};

#[derive(clap::Args)]
pub(super) struct History {
    /// The section
    name: Name,
}

impl History {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let answer = connect.client()?.history(&self.name).await?;
        if connect.json {
            return output::json(&answer);
        }
        ensure!(
            !answer.history.is_empty(),
            Absent(format!(
                "{:?} has no history: it has never existed without a lease, or it was deleted and its versions are no longer kept",
                self.name
            ))
        );
        let rows = answer.history.into_iter().map(|entry| {
            [
                entry.version.to_string(),
                output::time(entry.time),
                output::word(entry.op),
                entry.author,
                entry.note.unwrap_or_default(),
            ]
        });
        output::table(["VERSION", "TIME", "OP", "AUTHOR", "NOTE"], rows)?;
        if !answer.complete {
            output::notify("older versions are no longer kept");
        }
        Ok(())
    }
}

/// Reads the value that the section `name` had at `version`, or returns `None` if `history` shows a deletion there.
pub(super) async fn value_at(
    client: &Client,
    name: &Name,
    history: &[HistoryEntry],
    version: u64,
) -> anyhow::Result<Option<Json>> {
    if history
        .iter()
        .any(|entry| entry.version == version && entry.op == Op::Delete)
    {
        return Ok(None);
    }
    let section = client.get(name).version(version).await?;
    let absent = || {
        Absent(format!(
            "{name:?} has no version {version}; its history lists those that are kept"
        ))
    };
    Ok(Some(section.ok_or_else(absent)?.value))
}
