//! Compares a tree of files with the group's sections, and checks that the difference is safe to write.

use std::path::PathBuf;

use anyhow::ensure;
use futures_util::{StreamExt, TryStreamExt, stream};
use waypost_api::{Code, Cursor, Name, Written};
use waypost_client::{Client, Error};

use super::{prune::Prune, wait::Subscribers};
use crate::tools::{
    edits::{CommitOptions, Edit, MAX_CONCURRENT_REQUESTS, Present, list_faults},
    files::{Layout, Tree},
    report::{self, Faults, Notify},
    stages::Staged,
};

/// The edits that would make the group's sections match a tree.
pub(crate) struct Plan {
    tree: Tree,
    /// The sections that the tree has files for, and all those under the prefixes to prune.
    present: Present,
    /// The edits, sorted by name.
    edits: Vec<Edit>,
}

impl Plan {
    /// Reads the trees at `dirs` and the sections that they concern. Skipped files and kept sections go to `notify`.
    pub(crate) async fn make(
        client: &Client,
        dirs: &[PathBuf],
        layout: &Layout,
        prune: &Prune,
        notify: Notify,
    ) -> anyhow::Result<Self> {
        let tree = Tree::read(dirs, layout, notify)?;
        // The prefixes to prune are read separately, because the empty prefix means all that the token may read.
        let mut present = Present::read(client, tree.sections.keys()).await?;
        for prefix in &prune.prefixes {
            let under = Present::read(client, [prefix]).await?.sections.into_iter();
            present
                .sections
                .extend(under.filter(|(name, _)| !tree.sections.contains_key(name)));
        }
        let puts = tree.sections.iter().filter_map(|(name, merged)| {
            let mut edit = present.edit(name, Some(&merged.value))?;
            edit.layers = merged.layers.clone();
            edit.is_overlaid = dirs.len() > 1;
            Some(edit)
        });
        let deletes = prune
            .choose(&tree, &present, notify)?
            .into_iter()
            .filter_map(|name| present.edit(name, None));
        let mut edits: Vec<Edit> = puts.chain(deletes).collect();
        edits.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(Self { tree, present, edits })
    }

    /// Returns the cursor at which the sections were read.
    pub(crate) fn cursor(&self) -> Cursor {
        self.present.cursor
    }

    pub(crate) fn edits(&self) -> &[Edit] {
        &self.edits
    }

    /// Names where the edit of `name` came from, for messages: its files, or the prune.
    pub(crate) fn source(&self, name: &Name) -> String {
        self.tree
            .sections
            .get(name)
            .map_or_else(|| format!("pruning {name:?}"), |merged| merged.layers.to_string())
    }

    /// Fails if the plan is not safe to write, or if a section that it edits has changed since `if_cursor`.
    pub(crate) async fn check(&self, client: &Client, if_cursor: Option<Cursor>) -> anyhow::Result<()> {
        self.check_unleased()?;
        self.check_nothing_is_blanked()?;
        if let Some(cursor) = if_cursor {
            self.check_unchanged_since(client, cursor).await?;
        }
        Ok(())
    }

    /// Returns a line for each fault that the group finds in the new values. It writes nothing.
    pub(crate) async fn faults(&self, client: &Client) -> anyhow::Result<Vec<String>> {
        let options = CommitOptions {
            dry_run: true,
            note: None,
            force: true,
        };
        match options.txn(client, &self.edits).await {
            Err(error) if error.code() == Some(Code::InvalidSection) => {
                Ok(list_faults(client, &options, &self.edits, |name| self.source(name)).await?)
            }
            Err(error @ Error::Unavailable(_)) => Err(error.into()),
            // Other refusals, such as of a commit that is too large, are not about the values.
            _ => Ok(Vec::new()),
        }
    }

    /// Returns a line for each staged rollout of a section that the plan has a file for, or would delete. Such a
    /// rollout would either be cut short by the plan, or undo it.
    pub(crate) async fn staged_rollouts(&self, client: &Client) -> anyhow::Result<Vec<String>> {
        let is_planned = |name: &&Name| {
            self.tree.sections.contains_key(*name) || self.edits.binary_search_by(|it| it.name.cmp(name)).is_ok()
        };
        let names = self
            .tree
            .sections
            .keys()
            .chain(self.edits.iter().map(|edit| &edit.name));
        let rollouts = Staged::around(client, names).await?;
        let names = rollouts.iter().filter_map(|staged| staged.names().find(is_planned));
        let describe =
            |name| format!("{name:?} is in a staged rollout; end that with rollout {name} --promote or --abort");
        Ok(names.map(describe).collect())
    }

    /// Refuses a file whose section has a lease. That holds even if the values are equal, because the section will go
    /// when its program does.
    fn check_unleased(&self) -> Result<(), Faults> {
        let is_leased = |name: &&Name| {
            self.present
                .sections
                .get(*name)
                .is_some_and(|section| section.lease.is_some())
        };
        let fault = |name: &Name| format!("{}: a running program holds {name:?} under a lease", self.source(name));
        let faults: Vec<String> = self.tree.sections.keys().filter(is_leased).map(fault).collect();
        Faults::check(faults, "nothing was written")
    }

    /// Refuses an empty file for a section that exists, because a command that fails while its output is redirected
    /// leaves such a file.
    fn check_nothing_is_blanked(&self) -> Result<(), Faults> {
        let is_empty = |name: &Name| self.tree.sections.get(name).is_some_and(|file| file.is_empty);
        let blanked = self
            .edits
            .iter()
            .filter(|edit| edit.old.is_some() && is_empty(&edit.name));
        let fault = |edit: &Edit| {
            let file = self.source(&edit.name);
            format!(
                "{file}: it is empty, and would blank {:?}; if you mean that, leave a blank line in it",
                edit.name
            )
        };
        Faults::check(blanked.map(fault).collect(), "nothing was written")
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
                None => client
                    .history(&edit.name)
                    .await?
                    .history
                    .first()
                    .map_or(0, |deletion| deletion.version),
            };
            let fault = || format!("{:?} has changed since {cursor}, in commit {last}", edit.name);
            anyhow::Ok((last > cursor.commit()).then(fault))
        };
        let faults: Vec<_> = stream::iter(&self.edits)
            .map(fault)
            .buffered(MAX_CONCURRENT_REQUESTS)
            .try_collect()
            .await?;
        Ok(Faults::check(
            faults.into_iter().flatten().collect(),
            "nothing was written",
        )?)
    }

    /// Finds the subscribers of the sections that the plan edits, and fails if there are fewer than `expected`.
    pub(crate) async fn subscribers(&self, client: &Client, expected: usize) -> anyhow::Result<Subscribers> {
        // With nothing to write, this is likely a second try after a rollout that failed, so every section counts.
        let names: Vec<&Name> = match &*self.edits {
            [] => self.tree.sections.keys().collect(),
            edits => edits.iter().map(|edit| &edit.name).collect(),
        };
        let subscribers = Subscribers::find(client, &names).await?;
        ensure!(
            subscribers.count() >= expected,
            "the sections that would change have {}, and --expect wants {expected}; nothing was written",
            report::count(subscribers.count(), "subscriber")
        );
        Ok(subscribers)
    }

    /// Returns a warning for each edited section that has none of `subscribers`, unless all have none. Schemas need none.
    pub(crate) fn unwatched(&self, subscribers: &Subscribers) -> Vec<String> {
        let is_unwatched =
            |edit: &&Edit| !subscribers.follow(&edit.name) && !edit.name.as_str().starts_with("schemas/");
        let warning = |edit: &Edit| format!("{:?} has no subscribers, so nobody confirms its change", edit.name);
        match subscribers.count() {
            0 => Vec::new(),
            _ => self.edits.iter().filter(is_unwatched).map(warning).collect(),
        }
    }

    /// Returns the version that the section `name` has once the plan is `written`, which is 0 if it is pruned.
    pub(crate) fn version_after(&self, written: &Written, name: &Name) -> u64 {
        match self.present.sections.get(name) {
            Some(section) if !written.changed => section.version,
            _ if !self.tree.sections.contains_key(name) => 0,
            _ => written.cursor.commit(),
        }
    }
}
