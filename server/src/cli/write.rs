//! The flags and the output that the commands which write one section share.

use waypost_api::{Op, Written};
use waypost_client::Write;

use super::{connect::Connect, output, show::ShowFlags};

/// The options that every command that writes takes.
#[derive(clap::Args)]
pub(super) struct WriteFlags {
    /// Only if the section is at this version; 0 means absent
    #[arg(long, value_name = "N")]
    pub(super) if_version: Option<u64>,
    /// Raise the name's fence to this term. A fenced name refuses a lower term, or none
    #[arg(long, value_name = "N")]
    term: Option<u64>,
    /// Drop the name's fence
    #[arg(long)]
    clear_fence: bool,
    /// Let a topology change its bucket_count, and let put detach a section from its lease
    #[arg(long)]
    pub(super) force: bool,
    /// Say why, for the section's history
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Check everything and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    show: ShowFlags,
}

impl WriteFlags {
    /// Sends `write`, and says what became of `name`.
    pub(super) async fn send(&self, connect: &Connect, name: &str, write: Write) -> anyhow::Result<()> {
        self.report(connect, name, self.add_to(write).await)
    }

    /// Adds these options to `write`.
    pub(super) fn add_to(&self, mut write: Write) -> Write {
        if let Some(version) = self.if_version {
            write = write.if_version(version);
        }
        if let Some(note) = &self.note {
            write = write.note(note);
        }
        if let Some(term) = self.term {
            write = write.term(term);
        }
        if self.clear_fence {
            write = write.clear_fence();
        }
        if self.force {
            write = write.force();
        }
        if self.dry_run {
            write = write.dry_run();
        }
        write
    }

    /// Says what became of a write to `name`.
    pub(super) fn report(
        &self,
        connect: &Connect,
        name: &str,
        result: Result<Written, waypost_client::Error>,
    ) -> anyhow::Result<()> {
        let mut written = result.inspect_err(|error| explain(connect, error))?;
        for change in written.changes.iter_mut().flatten() {
            change.value.take_if(|value| self.show.masks(&change.name, value));
        }
        if connect.json {
            return output::json(&written);
        }
        let lines = match (&written.changes, written.version, written.changed) {
            (Some(changes), _, true) => changes
                .iter()
                .map(|change| match (change.op, &change.value) {
                    (Op::Put, None) => format!("would put {} ***", change.name),
                    _ => format!("would {}", output::change(change)),
                })
                .collect(),
            (_, Some(version), true) => vec![format!("{name} is now at version {version}")],
            (_, Some(version), false) => vec![format!("{name} is unchanged, at version {version}")],
            (_, None, true) => vec![format!("deleted {name} in commit {}", written.cursor.commit())],
            (_, None, false) => vec![format!("there is no {name} to delete")],
        };
        lines.iter().try_for_each(output::line)
    }
}

/// Prints the details of a refusal: all of it with `--json`, and otherwise each fault of an invalid section, because
/// the error's own line has only the first.
fn explain(connect: &Connect, error: &waypost_client::Error) {
    match error {
        waypost_client::Error::Refused(problem) if connect.json => drop(output::json(problem)),
        waypost_client::Error::Refused(problem) if problem.errors.len() > 1 => {
            problem
                .errors
                .iter()
                .for_each(|fault| output::notify(&format!("{}: {}", fault.path, fault.message)));
        }
        _ => {}
    }
}
