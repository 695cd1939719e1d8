//! Turns edits into a txn, and decides which of them may not be written.

use waypost_api::Standard;
use waypost_client::{Client, Txn};

use super::edit::Edit;

/// Says how edits are committed.
pub(crate) struct CommitOptions {
    /// Whether the group only checks the edits, and changes nothing.
    pub(crate) dry_run: bool,
    /// The reason for the commit, for the log and the sections' history.
    pub(crate) note: Option<String>,
    /// Whether a topology may change its `bucket_count`, and bucket sections and drains may be replaced.
    pub(crate) force: bool,
}

impl CommitOptions {
    pub(crate) fn into_dry_run(self) -> Self {
        Self { dry_run: true, ..self }
    }

    /// Returns the reason to refuse `edit` if it would take a section from a running program. Fenced sections are not
    /// checked here, because the group itself guards them.
    pub(crate) fn conflict(&self, edit: &Edit) -> Option<String> {
        let name = &edit.name;
        // Without its lease, the section would outlive its program.
        if edit.old.as_ref()?.lease.is_some() {
            return Some(format!("a running program holds {name:?} under a lease"));
        }
        let is_published = match Standard::of(name.as_str()) {
            Some(Standard::Buckets { .. }) => true,
            // An edit deletes a drain only to undo it, and the user has then named that drain or its commit.
            Some(Standard::Drain { .. }) => edit.new.is_some(),
            _ => false,
        };
        (is_published && !self.force).then(|| format!("{name:?} belongs to a running program; --force replaces it"))
    }

    /// Builds a txn that applies only if every section is still as it was read.
    pub(crate) fn txn(&self, client: &Client, edits: &[Edit]) -> Txn {
        let mut txn = client.txn();
        for edit in edits {
            txn = match &edit.new {
                Some(value) if self.force => txn.put(&edit.name, value).force(),
                Some(value) => txn.put(&edit.name, value),
                None => txn.delete(&edit.name),
            };
            txn = txn.if_version(edit.previous());
        }
        if let Some(note) = &self.note {
            txn = txn.note(note);
        }
        if self.dry_run { txn.dry_run() } else { txn }
    }
}
