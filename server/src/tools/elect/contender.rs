//! Campaigns in an election, and supervises the command while the election is held.

use std::{
    ffi::OsString,
    io::IsTerminal,
    process::{ExitCode, ExitStatus, Stdio},
    time::Duration,
};

use anyhow::{Context, bail};
use rustix::process::Signal;
use tokio::{
    process::Command,
    time::{Instant, interval, sleep_until},
};
use waypost_api::Name;
use waypost_client::{Client, Office};

use super::{forward::Forwarder, guard::Guard};
use crate::tools::{init, signals::Stop, systemd};

/// The longest that the command gets between TERM and KILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// A command, and the election that it may run under.
pub(crate) struct Contender {
    pub(crate) election: Name,
    /// How long the election stays held if this process dies.
    pub(crate) ttl: Duration,
    /// Whether to campaign again, and run the command again, after losing the election.
    pub(crate) again: bool,
    /// The program and its arguments. It must not be empty.
    pub(crate) command: Vec<OsString>,
}

/// How a time in office ended.
enum End {
    Exited(ExitStatus),
    Lost,
}

impl Contender {
    /// Runs the command once elected, and returns its exit code. Losing the election is an error, unless `again` is
    /// set.
    pub(crate) async fn run(&self, client: &Client) -> anyhow::Result<ExitCode> {
        assert!(!self.command.is_empty(), "a contender needs a command");
        let holder = serde_json::json!({"host": rustix::system::uname().nodename().to_string_lossy(), "pid": std::process::id()});
        let election = client.election(&self.election).ttl(self.ttl).value(&holder);
        let mut stop = Stop::listen()?;
        let mut forwarder = Forwarder::listen()?;
        // A contender that waits is doing its job, so it is ready before it is elected.
        systemd::notify_ready();
        loop {
            tracing::info!(election = self.election.as_str(), "waiting to be elected");
            let office = tokio::select! {
                office = election.campaign() => office?,
                never = forwarder.discard() => match never {},
                () = stop.asked() => return Ok(ExitCode::SUCCESS),
            };
            tracing::info!(
                election = self.election.as_str(),
                fencing_token = office.fencing_token(),
                "elected"
            );
            let end = self.hold(&office, &mut stop, &mut forwarder).await;
            // The election is given up only now that no process of the command is left, because another may then start.
            tokio::select! {
                _ = tokio::time::timeout(office.time_left().max(Duration::from_secs(1)), office.resign()) => {}
                () = stop.asked() => return Ok(ExitCode::FAILURE),
            }
            match end? {
                End::Exited(status) => return Ok(init::exit_code(status)),
                End::Lost if self.again => {
                    tracing::warn!(
                        election = self.election.as_str(),
                        "lost the election, and stopped the command"
                    )
                }
                End::Lost => bail!("lost the election {}, and stopped the command", self.election),
            }
        }
    }

    /// Runs the command under a guard, and returns once no process of it is left.
    async fn hold(&self, office: &Office, stop: &mut Stop, forwarder: &mut Forwarder) -> anyhow::Result<End> {
        let mut guard = Guard::start()
            .await
            .context("cannot start the process that guards the command")?;
        let end = self.supervise(office, stop, forwarder, &mut guard).await;
        guard.kill_all().await;
        end
    }

    /// Starts the command, and stops it before the lease can run out or when `stop` is asked.
    async fn supervise(
        &self,
        office: &Office,
        stop: &mut Stop,
        forwarder: &mut Forwarder,
        guard: &mut Guard,
    ) -> anyhow::Result<End> {
        let margin = STOP_TIMEOUT.min(self.ttl / 5);
        if office.time_left() <= margin {
            return Ok(End::Lost);
        }
        guard.set_deadline(|| office.time_left()).await?;
        let mut command = Command::new(&self.command[0]);
        command
            .args(&self.command[1..])
            .env("WAYPOST_FENCE", office.fencing_token().to_string())
            .process_group(guard.group.as_raw_pid());
        // The command is in a background group, where reading the terminal would only suspend it.
        if std::io::stdin().is_terminal() {
            command.stdin(Stdio::null());
        }
        let mut child = command
            .spawn()
            .with_context(|| format!("cannot run {:?}", self.command[0]))?;

        let mut ticks = interval((self.ttl / 40).min(Duration::from_millis(100)));
        let mut exited = None;
        let mut is_lost = false;
        let mut was_asked_to_stop = false;
        // This is set from a TERM until the KILL that follows it.
        let mut kill_at = None;
        let status = loop {
            // A shell exits at TERM at once, and the processes that it started still get their time to stop.
            if let Some(status) = exited
                && (kill_at.is_none() || !guard.has_other_processes())
            {
                break status;
            }
            tokio::select! {
                status = child.wait(), if exited.is_none() => exited = Some(status?),
                // The guard kills the command when the time is up, so this needs no timer for it.
                _ = ticks.tick() => {
                    if guard.set_deadline(|| office.time_left()).await.is_err() {
                        is_lost = true;
                        guard.signal(Signal::KILL);
                    }
                }
                () = office.ending(margin), if !is_lost => {
                    is_lost = true;
                    guard.signal(Signal::TERM);
                    kill_at.get_or_insert(Instant::now() + margin);
                }
                () = stop.asked() => {
                    guard.signal(if was_asked_to_stop { Signal::KILL } else { Signal::TERM });
                    was_asked_to_stop = true;
                    kill_at.get_or_insert(Instant::now() + STOP_TIMEOUT);
                }
                signal = forwarder.next() => forwarder.pass_on(signal, &child),
                () = sleep_until(kill_at.unwrap_or_else(Instant::now)), if kill_at.is_some() => {
                    kill_at = None;
                    guard.signal(Signal::KILL);
                }
            }
        };
        Ok(if (is_lost || !office.is_held()) && !was_asked_to_stop {
            End::Lost
        } else {
            End::Exited(status)
        })
    }
}
