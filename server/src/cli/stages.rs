//! The flags and the output of `waypost apply --stages`.

use std::time::Duration;

use anyhow::bail;
use waypost_client::Client;

use super::{commit::CommitFlags, connect::Connect, flags, output};
use crate::tools::{
    apply::Plan,
    signals::Stop,
    stages::{Driver, Schedule, Stages},
};

#[derive(clap::Args)]
pub(super) struct StageFlags {
    /// Give the new values to this many subscribers at a time, as in 1,25%,100%, and withdraw them if one fails
    #[arg(long, value_name = "SIZES", group = "waiting")]
    stages: Option<Stages>,
    /// How long each stage must stay healthy
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = flags::duration, requires = "stages")]
    bake: Duration,
    /// Must pass at the end of each stage. $WAYPOST_SUBSCRIBERS_FILE lists who has the new values
    #[arg(long, value_name = "COMMAND", requires = "stages")]
    verify: Option<String>,
}

impl StageFlags {
    /// Returns the schedule, if there are stages.
    pub(super) fn schedule(&self, timeout: Duration) -> Option<Schedule> {
        Some(Schedule {
            stages: self.stages.clone()?,
            bake: self.bake,
            timeout,
            verify: self.verify.clone(),
        })
    }
}

/// Rolls out a plan that has edits, and prints what was done.
pub(super) async fn roll_out(
    connect: &Connect,
    client: &Client,
    plan: &Plan,
    commit: &CommitFlags,
    schedule: Schedule,
) -> anyhow::Result<()> {
    let edits = plan.edits();
    // No subscriber may get a value that the group would refuse at the end.
    let trial = commit.options().into_dry_run();
    commit
        .send(connect, client, &trial, plan.cursor(), edits, |name| plan.source(name))
        .await?;
    commit.show_diffs(connect, edits)?;

    let mut stop = Stop::listen()?;
    let mut driver = Driver::start(client, edits, schedule, commit.note.clone(), output::notify).await?;
    let advice = driver.advice();
    let cursor = tokio::select! {
        cursor = driver.run() => cursor?,
        () = stop.asked() => bail!("stopped, so the rollout stays at its stage; {advice}"),
    };
    commit.show_result(connect, cursor, edits)?;
    let count = tokio::select! {
        count = driver.confirm() => count?,
        () = stop.asked() => bail!("stopped after the values were promoted"),
    };
    output::applied_by(connect.json, count)
}
