//! `waypost apply`

use std::{path::PathBuf, time::Duration};

use waypost_api::Cursor;

use super::{
    commit::CommitFlags,
    connect::Connect,
    flags, output,
    tree::{LayoutFlags, PruneFlags},
};
use crate::tools::apply::{Plan, Subscribers};

#[derive(clap::Args)]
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
    /// Wait until the present subscribers have applied it, and fail if one refuses, vanishes or is late
    #[arg(long, conflicts_with = "dry_run")]
    wait: bool,
    /// Fail, and write nothing, unless the sections have at least this many subscribers
    #[arg(long, value_name = "N")]
    expect: Option<usize>,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration, requires = "wait")]
    timeout: Duration,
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
        let subscribers = if self.wait || self.expect.is_some() {
            plan.subscribers(&client, self.expect.unwrap_or(0)).await?
        } else {
            Subscribers::default()
        };

        let written = self
            .commit
            .run(connect, &client, plan.cursor(), plan.edits(), |name| plan.source(name))
            .await?;
        if !self.wait {
            return Ok(());
        }
        subscribers
            .wait(
                &client,
                written.cursor,
                |name| plan.version_after(&written, name),
                self.timeout,
            )
            .await?;
        if connect.json {
            return Ok(());
        }
        match subscribers.count() {
            0 => output::line("there were no subscribers to wait for"),
            count => output::line(format_args!("applied by {}", output::count(count, "subscriber"))),
        }
    }
}
