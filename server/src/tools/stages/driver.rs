//! Runs a staged rollout from its first stage to its promotion or its abort.

use std::{
    cell::Cell,
    io::Write,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use tokio::time::sleep;
use waypost_api::{Candidate, Code, Cursor, Name, limits::TXN_OPS};
use waypost_client::{Client, Error};

use super::{
    census::{self, AckState, Census, Targets},
    schedule::Schedule,
    staged::Staged,
    stager::{Stager, Verdict},
};
use crate::tools::{
    acks,
    edits::{Edit, Present},
    report::{Faults, Notify, count},
    shell::{self, sh, with_timeout},
};

/// The least and the longest pause between two reads of the acks. Each read needs a quorum, so no stage passes on old news.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long an abort waits for the subscribers to return to the current values.
const RETURN_TIMEOUT: Duration = Duration::from_secs(30);
/// The most subscribers that one line names.
const MAX_NAMES_SHOWN: usize = 8;

/// Fails unless all of `edits` can be staged.
pub(crate) fn check_stageable(edits: &[Edit]) -> anyhow::Result<()> {
    // A promotion has two ops for each section.
    ensure!(
        edits.len() <= TXN_OPS / 2,
        "at most {} sections can be staged together",
        TXN_OPS / 2
    );
    let refused = edits
        .iter()
        .filter(|edit| Candidate::name_for(edit.name.as_str()).is_none());
    let describe = |edit: &Edit| {
        format!(
            "{:?} cannot be staged, as only free-form sections and schemas can; apply it without --stages",
            edit.name
        )
    };
    Ok(Faults::check(refused.map(describe).collect(), "nothing was written")?)
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    let mut names: Vec<&str> = names.into_iter().map(String::as_str).collect();
    let others = names.split_off(names.len().min(MAX_NAMES_SHOWN)).len();
    match others {
        0 => names.join(", "),
        _ => format!("{} and {others} more", names.join(", ")),
    }
}

pub(crate) struct Driver {
    client: Client,
    schedule: Schedule,
    stager: Stager,
    staged: Staged,
    /// The prefixes that hold the subscribers' acks.
    ack_prefixes: Vec<Name>,
    /// The last census, against the candidates.
    census: Census,
    /// The pause before the next read of the acks. It grows with the time that a read takes, to spare the group.
    pause: Cell<Duration>,
    notify: Notify,
}

/// Why a rollout cannot go on.
enum Halt {
    /// The new values have failed, for these reasons.
    Failed(Vec<String>),
    /// A request has failed. That includes the guards, which fail when somebody else has written.
    Error(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Halt {
    fn from(error: E) -> Self {
        Self::Error(error.into())
    }
}

impl Driver {
    /// Stages `edits`, which must be sorted and not empty, and opens the first stage.
    pub(crate) async fn start(
        client: &Client,
        edits: &[Edit],
        schedule: Schedule,
        note: Option<String>,
        notify: Notify,
    ) -> anyhow::Result<Self> {
        let names: Vec<&Name> = edits.iter().map(|edit| &edit.name).collect();
        let (ack_prefixes, acks) = acks::read_around(client, &names).await?;
        let census = census::take(
            &acks,
            &edits.iter().map(|edit| (edit.name.clone(), edit.previous())).collect(),
        );
        let bystanders: Vec<&String> = census
            .iter()
            .filter(|(_, it)| !it.takes_part)
            .map(|(name, _)| name)
            .collect();
        if !bystanders.is_empty() {
            notify(&format!(
                "these subscribers take no part in stages, and get the values after the last: {}",
                list(bystanders)
            ));
        }
        let mut stager = Stager::new(schedule.clone());
        ensure!(
            stager.open_next(&census),
            "the changed sections have no subscribers that take part in stages, so nothing was written; start some with --ack, or pass --expect 0 if nobody reads them yet"
        );
        let mut first = Candidate::default();
        first.sections = edits.len();
        first.stages = schedule.stages.0.iter().map(ToString::to_string).collect();
        first.stage = stager.stage();
        first.everyone = stager.admits_everyone();
        if !first.everyone {
            first.subscribers = stager.admitted();
        }
        first.note = note;
        let staged = Staged::start(client, edits, &first)
            .await
            .context("cannot stage the new values")?;
        Ok(Self {
            client: client.clone(),
            schedule,
            stager,
            staged,
            ack_prefixes,
            census,
            pause: Cell::new(POLL_INTERVAL),
            notify,
        })
    }

    /// Says what to do about a rollout that is left as it is.
    pub(crate) fn advice(&self) -> String {
        let name = self.staged.names().next().map_or("", Name::as_str);
        format!("see rollout {name}, and end it with --promote or --abort")
    }

    /// Goes through the stages, and returns the cursor of the promotion. After a failure it aborts, and says why.
    pub(crate) async fn run(&mut self) -> anyhow::Result<Cursor> {
        let mut reasons = match self.run_stages().await {
            Ok(cursor) => return Ok(cursor),
            Err(Halt::Failed(reasons)) => reasons,
            Err(Halt::Error(error)) if error.downcast_ref().and_then(Error::code) == Some(Code::VersionMismatch) => {
                Vec::new()
            }
            Err(Halt::Error(error)) => vec![format!("{error:#}")],
        };
        let outcome = match self.abort(&mut reasons).await {
            Ok(None) => "the rollout was aborted".into(),
            Ok(Some(promoted_at)) => return Ok(promoted_at),
            Err(error) => format!("the rollout could not be aborted ({error}); {}", self.advice()),
        };
        if reasons.is_empty() {
            reasons.push("somebody else changed or ended the rollout".into());
        }
        Err(Faults::check(reasons, &outcome).expect_err("there is a reason").into())
    }

    async fn run_stages(&mut self) -> Result<Cursor, Halt> {
        (self.notify)(&format!(
            "each stage bakes for {}",
            humantime::format_duration(self.schedule.bake)
        ));
        loop {
            let stage = self.stager.stage();
            let stages = &self.schedule.stages.0;
            let heading = format!("stage {stage} of {} ({})", stages.len(), stages[stage - 1]);
            (self.notify)(&format!("{heading}: {}", list(&self.stager.admitted())));
            self.wait_until_passed().await?;
            if let Some(command) = self.schedule.verify.clone() {
                self.verify(&command).await?;
                self.wait_until_passed().await?;
            }
            (self.notify)(&format!(
                "{heading}: passed on {}",
                count(self.stager.admitted().len(), "subscriber")
            ));
            if !self.stager.open_next(&self.census) {
                return Ok(self.staged.promote(&self.client).await?.cursor);
            }
            let subscribers = (!self.stager.admits_everyone()).then(|| self.stager.admitted());
            self.staged.open(&self.client, self.stager.stage(), subscribers).await?;
        }
    }

    async fn take_census(&self, targets: &Targets) -> Result<Census, Error> {
        let started = Instant::now();
        let acks = Present::read(&self.client, &self.ack_prefixes).await?;
        let census = census::take(acks.sections.values(), targets);
        self.pause
            .set((4 * started.elapsed()).clamp(POLL_INTERVAL, MAX_POLL_INTERVAL));
        Ok(census)
    }

    /// Looks at the subscribers once, and returns whether the stage has passed. It waits out an outage, up to the timeout.
    async fn has_passed(&mut self) -> Result<bool, Halt> {
        let started = Instant::now();
        self.census = loop {
            let look = async {
                self.staged.check(&self.client).await?;
                self.take_census(&self.staged.targets()).await
            };
            match look.await {
                Err(Error::Unavailable(_) | Error::OutcomeUnknown(_)) if started.elapsed() < self.schedule.timeout => {
                    self.stager.lose_sight();
                    sleep(MAX_POLL_INTERVAL).await;
                }
                census => break census?,
            }
        };
        match self.stager.evaluate(Instant::now(), &self.census) {
            Verdict::Failed(reasons) => Err(Halt::Failed(reasons)),
            verdict => Ok(verdict == Verdict::Passed),
        }
    }

    async fn wait_until_passed(&mut self) -> Result<(), Halt> {
        while !self.has_passed().await? {
            sleep(self.pause.get()).await;
        }
        Ok(())
    }

    /// Runs the user's command, and goes on watching the subscribers meanwhile.
    async fn verify(&mut self, command: &str) -> Result<(), Halt> {
        // The names go in a file, because a large fleet's would not fit in a variable.
        let mut names = tempfile::NamedTempFile::new()?;
        writeln!(names, "{}", self.stager.admitted().join("\n"))?;
        let mut shell = sh(command);
        shell.env("WAYPOST_STAGE", self.stager.stage().to_string());
        shell.env("WAYPOST_SUBSCRIBERS_FILE", names.path());
        let verified = with_timeout(self.schedule.timeout, "--verify failed", shell::run(shell));
        let watched = async {
            loop {
                sleep(self.pause.get()).await;
                self.has_passed().await?;
            }
        };
        tokio::select! {
            verified = verified => verified.map_err(|why| Halt::Failed(vec![why])),
            halted = watched => halted,
        }
    }

    /// Withdraws the candidates, and waits for the subscribers to drop them. It adds to `reasons` any write that
    /// overtook the rollout. If the values turn out to have been promoted, it returns a cursor after that.
    async fn abort(&self, reasons: &mut Vec<String>) -> Result<Option<Cursor>, Error> {
        let reason = reasons.first().map_or("a staged section was written", String::as_str);
        let was_open = self.staged.abort(&self.client, reason).await?.is_some();
        let present = self.staged.current(&self.client).await?;
        if !was_open && self.staged.is_promoted(&present) {
            (self.notify)("the rollout has been promoted");
            return Ok(Some(present.cursor));
        }
        reasons.extend(self.staged.overtaken(&present));
        let timeout = RETURN_TIMEOUT.min(self.schedule.timeout);
        if let Ok(census) = self.settle(&present, &self.stager.admitted(), timeout).await {
            let late: Vec<_> = census
                .iter()
                .filter(|(_, it)| it.answer == AckState::Pending)
                .map(|(name, _)| name)
                .collect();
            if !late.is_empty() {
                (self.notify)(&format!(
                    "these subscribers have yet to return to the current values: {}",
                    list(late)
                ));
            }
        }
        Ok(None)
    }

    /// Waits until none of `subscribers` owes an answer for the sections in `present`, and returns their census.
    async fn settle(&self, present: &Present, subscribers: &[String], timeout: Duration) -> Result<Census, Error> {
        let version_of = |name: &Name| present.sections.get(name).map_or(0, |section| section.version);
        let targets = self
            .staged
            .names()
            .map(|name| (name.clone(), version_of(name)))
            .collect();
        let started = Instant::now();
        loop {
            let mut census = self.take_census(&targets).await?;
            census.retain(|name, _| subscribers.binary_search(name).is_ok());
            if started.elapsed() >= timeout || census.values().all(|it| it.answer != AckState::Pending) {
                return Ok(census);
            }
            sleep(self.pause.get()).await;
        }
    }

    /// Waits until every subscriber has the promoted values, and returns how many there are. Those that take no part in
    /// stages see the values only now, and may still fail.
    pub(crate) async fn confirm(&self) -> anyhow::Result<usize> {
        let subscribers: Vec<String> = self.census.keys().cloned().collect();
        let present = self.staged.current(&self.client).await?;
        let census = self.settle(&present, &subscribers, self.schedule.timeout).await?;
        let fault = |name: &String| match census.get(name).map(|it| &it.answer) {
            Some(AckState::Refused(what)) => Some(format!("{name} refused {what}")),
            Some(AckState::Pending) => Some(format!("{name} has not applied the new values in time")),
            None if !self.census[name].takes_part => Some(format!("{name} disappeared")),
            _ => None,
        };
        Faults::check(
            subscribers.iter().filter_map(fault).collect(),
            "the values were promoted, and stay",
        )?;
        Ok(census.len())
    }
}
