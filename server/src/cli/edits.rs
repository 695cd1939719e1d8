//! Changes that a command has worked out: reading what they replace, showing them, and making them
//! one guarded commit.

use std::{collections::BTreeMap, time::Duration};

use anyhow::anyhow;
use serde::Serialize;
use similar::TextDiff;
use waypost_api::{Code, Cursor, Json, Name, Op, Section, Standard, Written};
use waypost_client::{Client, Error, Txn};

use super::{Connect, output, write::explain};
use crate::limits::{PREFIXES, TXN_OPS};

/// The prefixes of one request, which percent-encoding may triple within a URL of 64 KiB.
const PREFIX_BYTES: usize = 16 << 10;
/// After this a diff settles for being longer than it need be.
const DIFF_TIME: Duration = Duration::from_secs(1);
/// How many small requests a command has under way at once.
pub(super) const AT_ONCE: usize = 16;

pub(super) struct Edit {
    pub(super) name: Name,
    pub(super) old: Option<Section>,
    /// `None` deletes it.
    pub(super) new: Option<Json>,
}

/// The sections under some prefixes, each as it was at `cursor` or later.
pub(super) struct Present {
    pub(super) cursor: Cursor,
    pub(super) sections: BTreeMap<Name, Section>,
}

impl Present {
    pub(super) async fn read(
        client: &Client,
        prefixes: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, Error> {
        let prefixes: Vec<_> = prefixes.into_iter().collect();
        let longest = prefixes.iter().map(|prefix| prefix.as_ref().len()).max().unwrap_or(0);
        let (mut cursor, mut sections) = (None, BTreeMap::new());
        for some in prefixes.chunks((PREFIX_BYTES / (longest + 1)).clamp(1, PREFIXES)) {
            let snapshot = client.snapshot(some).await?;
            cursor.get_or_insert(snapshot.cursor);
            sections.extend(snapshot.sections.into_iter().map(|section| (section.name.clone(), section)));
        }
        let cursor = match cursor {
            Some(cursor) => cursor,
            None => client.txn().dry_run().await?.cursor,
        };
        Ok(Self { cursor, sections })
    }

    /// `None` if the section has that value already.
    pub(super) fn edit(&self, name: &Name, new: Option<&Json>) -> Option<Edit> {
        let old = self.sections.get(name);
        (old.map(|old| &old.value) != new).then(|| Edit { name: name.clone(), old: old.cloned(), new: new.cloned() })
    }
}

/// Whether a running program keeps it, so that no file should.
pub(super) fn belongs_to_a_program(section: &Section) -> bool {
    section.lease.is_some()
        || section.term.is_some()
        || matches!(Standard::of(section.name.as_str()), Some(Standard::Buckets { .. } | Standard::Drain { .. }))
}

/// A string of several lines is shown as those, unless it is compared with something else.
fn texts(old: Option<&Json>, new: Option<&Json>) -> [String; 2] {
    let strings = [old, new].map(|value| value.map_or(Ok(String::new()), Json::decode::<String>));
    match strings {
        [Ok(old), Ok(new)] if old != new && (old.contains('\n') || new.contains('\n')) => [old, new],
        _ => [old, new].map(|value| value.map_or_else(String::new, |value| value.pretty() + "\n")),
    }
}

/// As a unified diff, without its heading.
pub(super) fn print_diff(old: Option<&Json>, new: Option<&Json>) -> anyhow::Result<()> {
    let [old, new] = texts(old, new);
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&old, &new).unified_diff().to_string();
    diff.split_terminator('\n').try_for_each(output::line)
}

#[derive(Serialize)]
struct Described<'a> {
    op: Op,
    name: &'a Name,
    previous: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<&'a Json>,
}

impl Edit {
    pub(super) fn previous(&self) -> u64 {
        self.old.as_ref().map_or(0, |old| old.version)
    }

    pub(super) fn print(&self) -> anyhow::Result<()> {
        output::line(match (&self.old, &self.new) {
            (None, _) => format!("create {}", self.name),
            (Some(old), None) => format!("delete {} (version {})", self.name, old.version),
            (Some(old), Some(_)) => format!("change {} (version {})", self.name, old.version),
        })?;
        print_diff(self.old.as_ref().map(|old| &old.value), self.new.as_ref())
    }
}

/// For programs: `{"cursor","changed","changes":[…]}`.
pub(super) fn print_json(cursor: Cursor, edits: &[Edit]) -> anyhow::Result<()> {
    #[derive(Serialize)]
    struct Report<'a> {
        cursor: Cursor,
        changed: bool,
        changes: Vec<Described<'a>>,
    }
    let changes = edits.iter().map(|edit| Described {
        op: if edit.new.is_some() { Op::Put } else { Op::Delete },
        name: &edit.name,
        previous: edit.previous(),
        value: edit.new.as_ref(),
    });
    output::json(&Report { cursor, changed: !edits.is_empty(), changes: changes.collect() })
}

/// Such as "1 created, 2 deleted".
fn tally(edits: &[Edit]) -> String {
    let count = |old, new| edits.iter().filter(|edit| (edit.old.is_some(), edit.new.is_some()) == (old, new)).count();
    let counts = [(count(false, true), "created"), (count(true, true), "changed"), (count(true, false), "deleted")];
    let said: Vec<_> =
        counts.iter().filter(|(count, _)| *count > 0).map(|(count, word)| format!("{count} {word}")).collect();
    said.join(", ")
}

/// The flags of every command that commits edits.
#[derive(clap::Args)]
pub(super) struct Commit {
    /// Show and check the changes, and make none
    #[arg(long)]
    pub(super) dry_run: bool,
    /// Say why, for the log and the sections' history
    #[arg(long, value_name = "TEXT")]
    pub(super) note: Option<String>,
    /// Let a topology change its bucket_count
    #[arg(long)]
    force: bool,
}

impl Commit {
    /// It applies only if every section is still as it was read.
    pub(super) fn txn(&self, client: &Client, edits: &[Edit]) -> Txn {
        let txn = edits.iter().fold(client.txn(), |txn, edit| {
            match &edit.new {
                Some(value) if self.force => txn.put(&edit.name, value).force(),
                Some(value) => txn.put(&edit.name, value),
                None => txn.delete(&edit.name),
            }
            .if_version(edit.previous())
        });
        let txn = self.note.iter().fold(txn, Txn::note);
        if self.dry_run { txn.dry_run() } else { txn }
    }

    /// Makes `edits`, which were read at `cursor`, and says what it did. `source` names what one came from.
    pub(super) async fn run(
        &self,
        connect: &Connect,
        client: &Client,
        (cursor, edits): (Cursor, &[Edit]),
        source: impl Fn(&Name) -> String,
    ) -> anyhow::Result<Written> {
        anyhow::ensure!(edits.len() <= TXN_OPS, "{} sections would change, and a commit holds {TXN_OPS}", edits.len());
        let refused = |error: Error| {
            explain(connect, &error);
            let Error::Refused(problem) = &error else { return error.into() };
            match problem.op.and_then(|op| edits.get(op)) {
                Some(edit) if problem.code == Code::VersionMismatch => {
                    anyhow!("{:?} was changed just now, so nothing was written; look again", edit.name)
                }
                Some(edit) => anyhow!("{}: {error}; nothing was written", source(&edit.name)),
                None => error.into(),
            }
        };
        let mut written = Written::new(cursor, false);
        if !edits.is_empty() {
            written = self.txn(client, edits).await.map_err(refused)?;
        }
        // What a dry run showed is what was read.
        let cursor = if self.dry_run { cursor } else { written.cursor };
        if connect.json {
            return print_json(cursor, edits).map(|()| written);
        }
        edits.iter().try_for_each(Edit::print)?;
        output::line(match edits {
            [] => format!("nothing to change, at cursor {cursor}"),
            _ if self.dry_run => format!("dry run: {}, at cursor {cursor}", tally(edits)),
            _ => format!("commit {}: {}", cursor.commit(), tally(edits)),
        })?;
        Ok(written)
    }
}
