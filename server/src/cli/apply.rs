//! `waypost apply`

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use waypost_api::Cursor;

use super::{
    commit::CommitFlags,
    connect::Connect,
    flags, output,
    stages::{self, StageFlags},
    tree::{LayoutFlags, PruneFlags},
};
use crate::tools::{
    apply::{Plan, Subscribers},
    report::Faults,
    stages::check_stageable,
};

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("waiting").multiple(true)))]
pub(super) struct Apply {
    /// The tree: its file a/b.yaml is the section a/b, and a/b.conf is the text section a/b.conf. A later tree is merged over the earlier ones
    #[arg(value_name = "DIR", required = true)]
    dirs: Vec<PathBuf>,
    #[command(flatten)]
    layout: LayoutFlags,
    #[command(flatten)]
    prune: PruneFlags,
    /// Fail if a section that would be written or pruned has changed since this cursor
    #[arg(long, value_name = "CURSOR")]
    if_cursor: Option<Cursor>,
    /// Wait until the present subscribers have applied it, and fail if there are none, or if one refuses, vanishes or is late
    #[arg(long, conflicts_with = "dry_run", group = "waiting")]
    wait: bool,
    /// Fail, and write nothing, unless the sections have at least this many subscribers. With 0, a wait may have none
    #[arg(long, value_name = "N")]
    expect: Option<usize>,
    /// How long to wait for a subscriber, or for --verify
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration, requires = "waiting")]
    timeout: Duration,
    #[command(flatten)]
    stages: StageFlags,
    #[command(flatten)]
    commit: CommitFlags,
}

impl Apply {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let plan = Plan::make(
            &client,
            &self.dirs,
            &self.layout.layout(),
            &self.prune.prune(),
            output::notify,
        )
        .await?;
        plan.check(&client, self.if_cursor).await?;
        let staged = plan.staged_rollouts(&client).await?;
        if self.commit.dry_run {
            staged.iter().for_each(|line| output::notify(line));
        } else {
            Faults::check(staged, "nothing was written")?;
        }
        let schedule = self.stages.schedule(self.timeout);
        let waits = !self.commit.dry_run && (self.wait || schedule.is_some());
        let subscribers = if waits || self.expect.is_some() {
            plan.subscribers(&client, self.expect.unwrap_or(0)).await?
        } else {
            Subscribers::default()
        };
        plan.unwatched(&subscribers)
            .iter()
            .for_each(|line| output::notify(line));
        if let Some(schedule) = schedule {
            check_stageable(plan.edits())?;
            let is_for_nobody = subscribers.count() == 0 && self.expect == Some(0);
            if waits && !plan.edits().is_empty() && !is_for_nobody {
                return stages::roll_out(connect, &client, &plan, &self.commit, schedule).await;
            }
        }

        let written = self
            .commit
            .run(connect, &client, plan.cursor(), plan.edits(), |name| plan.source(name))
            .await?;
        if !waits {
            return Ok(());
        }
        ensure!(
            subscribers.count() > 0 || self.expect == Some(0),
            "there were no subscribers to wait for, so nobody is known to have applied the sections, which stay as they were written; if that is expected, pass --expect 0"
        );
        subscribers
            .wait(
                &client,
                written.cursor,
                |name| plan.version_after(&written, name),
                self.timeout,
            )
            .await?;
        output::applied_by(connect.json, subscribers.count())
    }
}
