//! `waypost diff`

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail};
use serde::Serialize;
use waypost_api::{HistoryEntry, Json, Name, Op, Prefix};
use waypost_client::Client;

use super::{
    Connect,
    apply::Plan,
    edits::{self, Edit},
    files,
    flags::Usage,
    output,
};

#[derive(clap::Args)]
pub(super) struct Diff {
    /// A section, or a tree of files as for apply
    #[arg(value_name = "NAME|DIR")]
    subject: String,
    /// The older version [default: the one before --to]
    #[arg(long, value_name = "VERSION")]
    from: Option<u64>,
    /// The newer version [default: the latest]
    #[arg(long, value_name = "VERSION", conflicts_with = "file")]
    to: Option<u64>,
    /// Compare the section with this file
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// For a tree: also show the sections under this prefix that have no file
    #[arg(long, value_name = "PREFIX", conflicts_with_all = ["from", "to", "file"])]
    prune: Vec<Prefix>,
    /// Exit with 1 if there are differences
    #[arg(long)]
    exit_code: bool,
}

#[derive(Serialize)]
struct Side {
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u64>,
    /// Left out where the section is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Json>,
}

/// The value of one of the versions in `history`, or `None` for a deletion.
pub(super) async fn value_at(
    client: &Client,
    name: &Name,
    history: &[HistoryEntry],
    version: u64,
) -> anyhow::Result<Option<Json>> {
    if history.iter().any(|entry| entry.version == version && entry.op == Op::Delete) {
        return Ok(None);
    }
    let section = client.get(name).version(version).await?;
    let section =
        section.with_context(|| format!("{name:?} has no version {version}; its history lists those that are kept"))?;
    Ok(Some(section.value))
}

impl Diff {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<ExitCode> {
        let (client, name) = (connect.client()?, self.subject.parse::<Name>());
        let is_of_a_section = self.from.is_some() || self.to.is_some() || self.file.is_some();
        let differs = match name {
            Ok(name) if is_of_a_section || (self.prune.is_empty() && !Path::new(&self.subject).is_dir()) => {
                self.versions(connect, &client, &name).await?
            }
            Err(why) if is_of_a_section => bail!(Usage(format!("{:?} is not a name: {why}", self.subject))),
            // A token that may not read it cannot mean the section.
            Ok(name) if self.prune.is_empty() && matches!(client.get(&name).await, Ok(Some(_))) => {
                bail!(Usage(format!(
                    "{name} is a folder and a section; say ./{name} for one, or pass --from for the other"
                )))
            }
            _ => self.tree(connect, &client).await?,
        };
        Ok(ExitCode::from(u8::from(differs && self.exit_code)))
    }

    async fn tree(&self, connect: &Connect, client: &Client) -> anyhow::Result<bool> {
        let plan = Plan::make(client, self.subject.as_ref(), &self.prune).await?;
        match connect.json {
            true => edits::print_json(plan.present.cursor, &plan.edits)?,
            false => plan.edits.iter().try_for_each(Edit::print)?,
        }
        Ok(!plan.edits.is_empty())
    }

    async fn versions(&self, connect: &Connect, client: &Client, name: &Name) -> anyhow::Result<bool> {
        let history = client.history(name).await?.history;
        let current = client.get(name).await?.map(|section| section.version);
        let latest = current.or(history.first().map(|entry| entry.version));
        let side = async |version: Option<u64>| match version {
            Some(number) => anyhow::Ok(Side { version, value: value_at(client, name, &history, number).await? }),
            None => Ok(Side { version, value: None }),
        };
        let (from, to) = match &self.file {
            Some(path) => {
                let value = files::by_extension(path).with_context(|| path.display().to_string())?;
                (side(self.from.or(latest)).await?, Side { version: None, value: Some(value) })
            }
            None => {
                let to = self.to.or(latest).with_context(|| format!("there is no section or folder {name:?}"))?;
                let before = history.iter().map(|entry| entry.version).find(|version| *version < to);
                (side(self.from.or(before)).await?, side(Some(to)).await?)
            }
        };
        let changed = from.value != to.value;
        if connect.json {
            #[derive(Serialize)]
            struct Report<'a> {
                name: &'a Name,
                changed: bool,
                from: Side,
                to: Side,
            }
            output::json(&Report { name, changed, from, to })?;
        } else if changed {
            let label = |side: &Side| side.version.map(|version| format!("{name} at version {version}"));
            output::line(format_args!("--- {}", label(&from).unwrap_or("no earlier version".into())))?;
            let file = self.file.as_ref().map(|path| path.display().to_string());
            output::line(format_args!("+++ {}", file.or(label(&to)).unwrap_or_default()))?;
            edits::print_diff(from.value.as_ref(), to.value.as_ref())?;
        }
        Ok(changed)
    }
}
