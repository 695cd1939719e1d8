//! Prints edits as diffs for people, or as JSON for programs.

use std::collections::BTreeMap;

use serde::Serialize;
use waypost_api::{Cursor, Json, Name, Op};

use super::output;
use crate::tools::edits::{Edit, Secrets, has_secrets, unified_diff};

/// The flag of every command that prints a diff.
#[derive(clap::Args)]
pub(super) struct ShowFlags {
    /// Print passwords, tokens and private keys, which are otherwise masked
    #[arg(long)]
    show_secrets: bool,
}

/// A value in a report for programs. One that holds a secret is left out, because a masked copy would be wrong.
#[derive(Serialize)]
pub(super) struct ReportedValue<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a Json>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    masked: bool,
}

impl ShowFlags {
    /// Whether this value of the section `name` must not be printed whole.
    pub(super) fn masks(&self, name: &Name, value: &Json) -> bool {
        !self.show_secrets && has_secrets(name, value)
    }

    /// Prepares a value of the section `name` for a JSON report.
    pub(super) fn reported<'a>(&self, name: &Name, value: Option<&'a Json>) -> ReportedValue<'a> {
        let masked = value.is_some_and(|value| self.masks(name, value));
        ReportedValue {
            value: if masked { None } else { value },
            masked,
        }
    }

    /// Prints a unified diff without its heading.
    pub(super) fn diff(&self, name: &Name, old: Option<&Json>, new: Option<&Json>) -> anyhow::Result<()> {
        let secrets = if self.show_secrets {
            Secrets::Show
        } else {
            Secrets::Mask
        };
        unified_diff(name, old, new, secrets).iter().try_for_each(output::line)
    }

    /// Prints what `edit` does, then its diff, and then which file each change came from.
    pub(super) fn edit(&self, edit: &Edit) -> anyhow::Result<()> {
        output::line(match (&edit.old, &edit.new) {
            (None, _) => format!("create {}", edit.name),
            (Some(old), None) => format!("delete {} (version {})", edit.name, old.version),
            (Some(old), Some(_)) => format!("change {} (version {})", edit.name, old.version),
        })?;
        self.diff(&edit.name, edit.old.as_ref().map(|old| &old.value), edit.new.as_ref())?;
        edit.origins().iter().try_for_each(|(pointer, file)| {
            output::line(format!("{} from {file}", pointer.escape_debug()).trim_start())
        })
    }

    /// Prints `{"cursor","changed","changes":[…]}`.
    pub(super) fn json(&self, cursor: Cursor, edits: &[Edit]) -> anyhow::Result<()> {
        #[derive(Serialize)]
        struct Change<'a> {
            op: Op,
            name: &'a Name,
            previous: u64,
            #[serde(flatten)]
            value: ReportedValue<'a>,
            #[serde(skip_serializing_if = "BTreeMap::is_empty")]
            origins: BTreeMap<String, String>,
        }
        #[derive(Serialize)]
        struct Report<'a> {
            cursor: Cursor,
            changed: bool,
            changes: Vec<Change<'a>>,
        }
        let changes = edits.iter().map(|edit| Change {
            op: if edit.new.is_some() { Op::Put } else { Op::Delete },
            name: &edit.name,
            previous: edit.previous(),
            value: self.reported(&edit.name, edit.new.as_ref()),
            origins: edit.origins(),
        });
        output::json(&Report {
            cursor,
            changed: !edits.is_empty(),
            changes: changes.collect(),
        })
    }
}
