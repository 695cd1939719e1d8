//! `waypost rollout`

use std::time::Duration;

use anyhow::{Context, ensure};
use waypost_api::{FailedAck, Name, StagedRollout};
use waypost_client::Client;

use super::{connect::Connect, exit::Absent, flags, output};
use crate::tools::{report::Faults, stages::Staged};

#[derive(clap::Args)]
pub(super) struct Rollout {
    /// The section
    name: Name,
    /// Wait until it is done, and fail if a subscriber refuses it or the time runs out
    #[arg(long)]
    wait: bool,
    /// How many subscribers must have applied it
    #[arg(long, value_name = "N", default_value_t = 1)]
    expect: u64,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration, requires = "wait")]
    timeout: Duration,
    /// End its staged rollout by giving the new values to everybody, in all sections that were staged with it
    #[arg(long, group = "ending", conflicts_with_all = ["wait", "expect"])]
    promote: bool,
    /// Promote although a subscriber has refused the new values, or abort only the sections that the token covers
    #[arg(long, requires = "ending")]
    force: bool,
    /// End its staged rollout by withdrawing the new values, from all sections that were staged with it
    #[arg(long, group = "ending", conflicts_with_all = ["wait", "expect"])]
    abort: bool,
}

impl Rollout {
    pub(super) fn only_reads(&self) -> bool {
        !self.promote && !self.abort
    }

    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        if !self.only_reads() {
            return self.end(connect, &client).await;
        }
        // This read also proves that there is a quorum, without which the view could be out of date.
        let exists = client.get(&self.name).await?.is_some();
        let mut live = client.rollout(&self.name).expect(self.expect).await?;
        ensure!(
            exists || live.get().staged.is_some(),
            Absent(format!("there is no section {:?}", self.name))
        );
        let has_failed =
            |rollout: &waypost_api::Rollout| !rollout.failed.is_empty() || !rollout.staged_failed.is_empty();
        let settled = async {
            while self.wait && !live.get().done && !has_failed(&live.get()) {
                live.changed().await;
            }
            live.get()
        };
        let rollout = tokio::time::timeout(self.timeout, settled)
            .await
            .unwrap_or_else(|_| live.get());

        if connect.json {
            output::json(&*rollout)?;
        } else {
            print(&rollout)?;
            if let Some(staged) = Staged::of(&client, &self.name).await? {
                print_last_step(&client, &staged).await?;
            }
        }
        if self.wait {
            let version = rollout.staged.as_ref().map_or(rollout.version, |staged| staged.version);
            ensure!(!has_failed(&rollout), "a subscriber could not apply version {version}");
            let why = if rollout.applied.is_empty() && rollout.behind.is_empty() {
                ": no subscriber has acknowledged it"
            } else {
                ""
            };
            ensure!(
                rollout.done,
                "the rollout is not done after {}{why}",
                humantime::format_duration(self.timeout)
            );
        }
        Ok(())
    }

    /// Promotes or aborts the section's staged rollout.
    async fn end(&self, connect: &Connect, client: &Client) -> anyhow::Result<()> {
        let absent = || format!("{:?} has no staged rollout", self.name);
        let staged = Staged::of(client, &self.name).await?.with_context(absent)?;
        if !(self.abort && self.force) {
            staged.check_whole()?;
        }
        let (verb, written) = if self.abort {
            let written = staged.abort(client, "by rollout --abort").await?;
            ("aborted", written.with_context(absent)?)
        } else {
            let overtaken = staged.overtaken(&staged.current(client).await?);
            Faults::check(
                overtaken,
                "the rollout cannot be promoted; end it with --abort, and apply again",
            )?;
            if !self.force {
                Faults::check(
                    staged.refusals(client).await?,
                    "nothing was promoted; use --abort, or --force if you mean it",
                )?;
            }
            ("promoted", staged.promote(client).await?)
        };
        let names: Vec<&str> = staged.names().map(Name::as_str).collect();
        let commit = written.cursor.commit();
        connect.print(&written, format_args!("commit {commit}: {verb} {}", names.join(", ")))
    }
}

fn print(rollout: &waypost_api::Rollout) -> anyhow::Result<()> {
    let state = if rollout.done { "done" } else { "not done" };
    output::line(format_args!(
        "{} at version {}: {state}, {} applied",
        rollout.name,
        rollout.version,
        rollout.applied.len()
    ))?;
    print_names("applied", &rollout.applied)?;
    print_names("behind", &rollout.behind)?;
    print_names("missing", &rollout.missing)?;
    print_failures(&rollout.failed)?;
    let Some(staged) = &rollout.staged else {
        return Ok(());
    };
    output::line(describe(staged))?;
    print_names("applied", &rollout.staged_applied)?;
    let let_in = rollout.applied.iter().chain(&rollout.behind);
    let waiting = let_in.filter(|name| staged.everyone || staged.subscribers.contains(name));
    if !staged.overtaken {
        print_names("waiting", waiting)?;
    }
    print_failures(&rollout.staged_failed)
}

/// Prints what helps to tell an abandoned rollout from a running one.
async fn print_last_step(client: &Client, staged: &Staged) -> anyhow::Result<()> {
    if let Some(step) = staged.last_step(client).await? {
        output::line(format_args!(
            "{} opened this stage at {}",
            step.author,
            output::time(step.time)
        ))?;
    }
    let overtaken = staged.overtaken(&staged.current(client).await?);
    overtaken
        .iter()
        .try_for_each(|why| output::line(format_args!("it can only be aborted: {why}")))
}

fn describe(staged: &StagedRollout) -> String {
    let state = format!("stage {} of {}", staged.stage, staged.stages.join(","));
    format!(
        "version {} is staged, in {}: {state}",
        staged.version,
        output::count(staged.sections, "section")
    )
}

fn print_names<'a>(label: &str, names: impl IntoIterator<Item = &'a String>) -> anyhow::Result<()> {
    names
        .into_iter()
        .try_for_each(|name| output::line(format_args!("  {label:8} {name}")))
}

fn print_failures(failures: &[FailedAck]) -> anyhow::Result<()> {
    failures
        .iter()
        .try_for_each(|ack| output::line(format_args!("  failed   {}: {}", ack.subscriber, ack.error)))
}
