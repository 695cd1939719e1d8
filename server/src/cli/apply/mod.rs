//! `waypost apply`

mod wait;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use waypost_api::{Cursor, Name, Prefix};
use waypost_client::Client;

use self::wait::Subscribers;
use super::{
    Connect,
    edits::{AT_ONCE, Commit, Edit, Present, belongs_to_a_program},
    files::tree::{self, Tree},
    flags, output,
};

#[derive(clap::Args)]
pub(super) struct Apply {
    /// The tree: its file a/b.yaml is the section a/b
    dir: PathBuf,
    /// Also delete the sections under this prefix that have no file. It may be repeated
    #[arg(long, value_name = "PREFIX")]
    prune: Vec<Prefix>,
    /// Fail if a section that would be written or pruned has changed since this cursor
    #[arg(long, value_name = "CURSOR")]
    if_cursor: Option<Cursor>,
    /// Wait until the present subscribers have applied it, and fail if one refuses, vanishes or is late
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration, requires = "wait")]
    timeout: Duration,
    #[command(flatten)]
    commit: Commit,
}

/// What applying a tree would do.
pub(super) struct Plan {
    tree: Tree,
    pub(super) present: Present,
    pub(super) edits: Vec<Edit>,
}

impl Plan {
    pub(super) async fn make(client: &Client, dir: &Path, prune: &[Prefix]) -> anyhow::Result<Self> {
        let tree = tree::read(dir)?;
        let is_pruned = |name: &Name| prune.iter().any(|prefix| prefix.matches(name.as_str()));
        // Apart, since the empty prefix means all that the token may read.
        let mut present = Present::read(client, tree.keys()).await?;
        for prefix in prune {
            let under = Present::read(client, [prefix]).await?.sections.into_iter();
            present.sections.extend(under.filter(|(name, _)| !tree.contains_key(name)));
        }
        let puts = tree.iter().filter_map(|(name, file)| present.edit(name, Some(&file.value)));
        let unwanted = present.sections.values().filter(|section| {
            let name = &section.name;
            is_pruned(name)
                && !tree.contains_key(name)
                && !belongs_to_a_program(section)
                && tree::place_of(name).is_ok()
        });
        let mut edits: Vec<Edit> =
            puts.chain(unwanted.filter_map(|section| present.edit(&section.name, None))).collect();
        edits.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { tree, present, edits })
    }

    fn source(&self, name: &Name) -> String {
        self.tree.get(name).map_or_else(|| format!("pruning {name:?}"), |file| file.path.display().to_string())
    }

    /// A put would take the section from its lease, and it would then outlive its program.
    fn check_unleased(&self) -> anyhow::Result<()> {
        let leased = self.edits.iter().filter(|edit| edit.old.as_ref().is_some_and(|old| old.lease.is_some()));
        let fault =
            |edit: &Edit| format!("{}: a running program holds {:?} under a lease", self.source(&edit.name), edit.name);
        output::faults(&leased.map(fault).collect::<Vec<_>>(), "nothing was written")
    }

    async fn check_unchanged_since(&self, client: &Client, cursor: Cursor) -> anyhow::Result<()> {
        let now = self.present.cursor;
        ensure!(
            self.edits.is_empty() || cursor <= now,
            "the group is at {now}, which does not follow {cursor}: it is another group, or has been restored; nothing was written"
        );
        let fault = async |edit: &Edit| {
            let last = match &edit.old {
                Some(old) => old.version,
                None => client.history(&edit.name).await?.history.first().map_or(0, |deletion| deletion.version),
            };
            let fault = || format!("{:?} has changed since {cursor}, in commit {last}", edit.name);
            anyhow::Ok((last > cursor.commit()).then(fault))
        };
        let faults: Vec<_> = stream::iter(&self.edits).map(fault).buffered(AT_ONCE).try_collect().await?;
        output::faults(&faults.into_iter().flatten().collect::<Vec<_>>(), "nothing was written")
    }
}

impl Apply {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let plan = Plan::make(&client, &self.dir, &self.prune).await?;
        if plan.tree.is_empty() {
            let dir = self.dir.display();
            // As when a volume is not mounted, or a checkout has failed.
            ensure!(
                plan.edits.is_empty(),
                "{dir} has no files, so all would be pruned; if you mean that, use delete --recursive"
            );
            output::complain(&format!("{dir} has no files"));
        }
        plan.check_unleased()?;
        if let Some(cursor) = self.if_cursor {
            plan.check_unchanged_since(&client, cursor).await?;
        }
        // With nothing to write, this is likely a second try after a rollout that failed.
        let awaited: Vec<&Name> = match (self.wait, &*plan.edits) {
            (false, _) => Vec::new(),
            (true, []) => plan.tree.keys().collect(),
            (true, edits) => edits.iter().map(|edit| &edit.name).collect(),
        };
        let subscribers = if self.wait { Some(Subscribers::note(&client, &awaited).await?) } else { None };

        let edits = (plan.present.cursor, &*plan.edits);
        let written = self.commit.run(connect, &client, edits, |name| plan.source(name)).await?;
        let Some(subscribers) = subscribers else { return Ok(()) };
        let version = |name: &Name| match plan.present.sections.get(name) {
            Some(section) if !written.changed => section.version,
            _ if !plan.tree.contains_key(name) => 0,
            _ => written.cursor.commit(),
        };
        let summary = subscribers.wait(&client, written.cursor, version, self.timeout).await?;
        if connect.json { Ok(()) } else { output::line(summary) }
    }
}
