//! `waypost diff`

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, bail};
use serde::Serialize;
use waypost_api::{Json, Name};
use waypost_client::Client;

use super::{
    connect::Connect,
    exit::Absent,
    flags::Usage,
    history::value_at,
    output,
    show::{ReportedValue, ShowFlags},
    tree::{LayoutFlags, PruneFlags},
};
use crate::tools::{apply::Plan, files, report::Faults};

#[derive(clap::Args)]
pub(super) struct Diff {
    /// A section, or a tree of files as for apply
    #[arg(value_name = "NAME|DIR")]
    subject: String,
    /// More trees, each of which is merged over those before it
    #[arg(value_name = "DIR", conflicts_with_all = ["from", "to", "file"])]
    overlays: Vec<PathBuf>,
    /// The older version [default: the one before --to]
    #[arg(long, value_name = "VERSION", conflicts_with = "pruning")]
    from: Option<u64>,
    /// The newer version [default: the latest]
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["file", "pruning"])]
    to: Option<u64>,
    /// Compare the section with this file
    #[arg(short, long, conflicts_with = "pruning")]
    file: Option<PathBuf>,
    #[command(flatten)]
    layout: LayoutFlags,
    /// Exit with 1 if there are differences
    #[arg(long)]
    exit_code: bool,
    #[command(flatten)]
    show: ShowFlags,
    #[command(flatten, next_help_heading = "For a tree, show what apply would do with")]
    prune: PruneFlags,
}

/// One of the two values of a section that are compared.
struct Side {
    /// The version, if the value has one. A file has none, and neither has the time before the first version.
    version: Option<u64>,
    /// The value, or `None` where the section is absent.
    value: Option<Json>,
}

#[derive(Serialize)]
struct ReportedSide<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<u64>,
    #[serde(flatten)]
    value: ReportedValue<'a>,
}

impl Diff {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<ExitCode> {
        let client = connect.client()?;
        let name = self.subject.parse::<Name>();
        let is_of_a_section = self.from.is_some() || self.to.is_some() || self.file.is_some();
        let is_of_a_tree = !self.prune.prune().prefixes.is_empty() || !self.overlays.is_empty();
        let differs = match name {
            Ok(name) if is_of_a_section || (!is_of_a_tree && !Path::new(&self.subject).is_dir()) => {
                self.versions(connect, &client, &name).await?
            }
            Err(why) if is_of_a_section => bail!(Usage(format!("{:?} is not a name: {why}", self.subject))),
            // A user whose token may not read the section cannot mean it, so an error here selects the folder.
            Ok(name) if !is_of_a_tree && matches!(client.get(&name).await, Ok(Some(_))) => {
                bail!(Usage(format!(
                    "{name} is a folder and a section; say ./{name} for one, or pass --from for the other"
                )))
            }
            _ => self.tree(connect, &client).await?,
        };
        Ok(ExitCode::from(u8::from(differs && self.exit_code)))
    }

    /// Prints what `apply` would change, and returns whether it would change anything. It then fails if the group would refuse a value.
    async fn tree(&self, connect: &Connect, client: &Client) -> anyhow::Result<bool> {
        let plan = Plan::make(
            client,
            &[&[PathBuf::from(&self.subject)], &self.overlays[..]].concat(),
            &self.layout.layout(),
            &self.prune.prune(),
            output::notify,
        )
        .await?;
        if connect.json {
            self.show.json(plan.cursor(), plan.edits())?;
        } else {
            plan.edits().iter().try_for_each(|edit| self.show.edit(edit))?;
        }
        Faults::check(plan.faults(client).await?, "apply would write nothing")?;
        Ok(!plan.edits().is_empty())
    }

    /// Compares a version of the section `name` with another or with a file, and returns whether they differ.
    async fn versions(&self, connect: &Connect, client: &Client, name: &Name) -> anyhow::Result<bool> {
        let history = client.history(name).await?.history;
        let current = client.get(name).await?.map(|section| section.version);
        let latest = current.or(history.first().map(|entry| entry.version));
        let side = async |version: Option<u64>| match version {
            Some(number) => anyhow::Ok(Side {
                version,
                value: value_at(client, name, &history, number).await?,
            }),
            None => Ok(Side { version, value: None }),
        };
        let (from, to) = match &self.file {
            Some(path) => {
                let value = files::read_file(path)
                    .and_then(|bytes| self.layout.layout().parse(&path.to_string_lossy(), &bytes));
                let value = value.with_context(|| path.display().to_string())?;
                (
                    side(self.from.or(latest)).await?,
                    Side {
                        version: None,
                        value: Some(value),
                    },
                )
            }
            None => {
                let to = self
                    .to
                    .or(latest)
                    .ok_or_else(|| Absent(format!("there is no section or folder {name:?}")))?;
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
                from: ReportedSide<'a>,
                to: ReportedSide<'a>,
            }
            let [from, to] = [&from, &to].map(|side| ReportedSide {
                version: side.version,
                value: self.show.reported(name, side.value.as_ref()),
            });
            output::json(&Report {
                name,
                changed,
                from,
                to,
            })?;
        } else if changed {
            let label = |side: &Side| side.version.map(|version| format!("{name} at version {version}"));
            output::line(format_args!(
                "--- {}",
                label(&from).unwrap_or("no earlier version".into())
            ))?;
            let file = self.file.as_ref().map(|path| path.display().to_string());
            output::line(format_args!("+++ {}", file.or(label(&to)).unwrap_or_default()))?;
            self.show.diff(name, from.value.as_ref(), to.value.as_ref())?;
        }
        Ok(changed)
    }
}
