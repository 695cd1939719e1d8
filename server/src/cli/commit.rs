//! The flags and the output that the commands which commit edits share.

use waypost_api::{Cursor, Name, Problem, Written};
use waypost_client::Client;

use super::{connect::Connect, output, show::ShowFlags};
use crate::tools::edits::{self, CommitOptions, Edit};

/// The flags of every command that commits edits.
#[derive(clap::Args)]
pub(super) struct CommitFlags {
    /// Show and check the changes, and make none
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Say why, for the log and the sections' history
    #[arg(long, value_name = "TEXT")]
    pub(super) note: Option<String>,
    /// Let a topology change its bucket_count, and replace bucket sections and drains
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    pub(super) show: ShowFlags,
}

impl CommitFlags {
    pub(super) fn options(&self) -> CommitOptions {
        CommitOptions {
            dry_run: self.dry_run,
            note: self.note.clone(),
            force: self.force,
        }
    }

    /// Commits `edits`, which were worked out from a read at `cursor`, and prints what was done. `source` names where
    /// the edit of a section came from.
    pub(super) async fn run(
        &self,
        connect: &Connect,
        client: &Client,
        cursor: Cursor,
        edits: &[Edit],
        source: impl Fn(&Name) -> String,
    ) -> anyhow::Result<Written> {
        let written = self
            .send(connect, client, &self.options(), cursor, edits, source)
            .await?;
        self.show_diffs(connect, edits)?;
        // A dry run reports the cursor of the read, because that is the state that its diffs show.
        self.show_result(connect, if self.dry_run { cursor } else { written.cursor }, edits)?;
        Ok(written)
    }

    /// Commits `edits` with these `options`, and prints nothing but a refusal.
    pub(super) async fn send(
        &self,
        connect: &Connect,
        client: &Client,
        options: &CommitOptions,
        cursor: Cursor,
        edits: &[Edit],
        source: impl Fn(&Name) -> String,
    ) -> anyhow::Result<Written> {
        let print_refusal = |problem: &Problem| {
            if connect.json {
                // The refusal is the error to report, even if the output is closed.
                let _ = output::json(problem);
            }
        };
        edits::commit(client, options, cursor, edits, source, print_refusal).await
    }

    /// Prints the diffs, unless the output is JSON.
    pub(super) fn show_diffs(&self, connect: &Connect, edits: &[Edit]) -> anyhow::Result<()> {
        if connect.json {
            return Ok(());
        }
        edits.iter().try_for_each(|edit| self.show.edit(edit))
    }

    /// Prints the last line, or with `--json` the whole report.
    pub(super) fn show_result(&self, connect: &Connect, cursor: Cursor, edits: &[Edit]) -> anyhow::Result<()> {
        if connect.json {
            return self.show.json(cursor, edits);
        }
        output::line(match edits {
            [] => format!("nothing to change, at cursor {cursor}"),
            _ if self.dry_run => format!("dry run: {}, at cursor {cursor}", tally(edits)),
            _ => format!("commit {}: {}", cursor.commit(), tally(edits)),
        })
    }
}

/// Counts the edits of each kind, as in "1 created, 2 deleted".
fn tally(edits: &[Edit]) -> String {
    let count = |old, new| {
        edits
            .iter()
            .filter(|edit| (edit.old.is_some(), edit.new.is_some()) == (old, new))
            .count()
    };
    let counts = [
        (count(false, true), "created"),
        (count(true, true), "changed"),
        (count(true, false), "deleted"),
    ];
    let said: Vec<_> = counts
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, word)| format!("{count} {word}"))
        .collect();
    said.join(", ")
}
