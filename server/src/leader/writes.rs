//! Prepares a client's command on the leader, and proposes it.
//!
//! The leader prepares a transaction (txn) by *resolving* it: it turns patches into whole values, and checks values
//! against their schemas. That work may differ between releases, so only the leader does it, and the log carries the
//! result.

use std::time::Duration;

use anyhow::{bail, ensure};
use futures_util::FutureExt;
use prost::Message;
use tokio::time::{Instant, timeout_at};

use super::{
    key_locks::KeyLocks,
    timing::{Stage, Timing},
};
use crate::{
    apply::AppliedState,
    limits::{COMMIT_TIMEOUT, SMALL_BODY_BYTES},
    raft::{Leadership, NOT_LEADER, Proposed},
    runtime::Throttle,
    state::{Action, Command, Data, Txn, features, is_quick_to_resolve, needs_resolving, resolve},
    transport::messages::Response,
    workers::{KeyedPermit, Workers},
};

/// The least time that a write gets, once it holds its locks, to be resolved and appended.
const MIN_TIME_WITH_LOCKS: Duration = Duration::from_secs(1);

pub(crate) struct Writer {
    locks: KeyLocks,
    workers: Workers,
    slow_lines: Throttle,
}

/// A command as the leader proposes it.
#[derive(Default)]
struct Prepared {
    /// This is `None` if the command can be proposed as it came, which saves a copy for most writes.
    command: Option<Command>,
    /// A small patch can have a large result, which no admission has counted. So such a result keeps its worker's permit
    /// until it is committed.
    _permit: Option<KeyedPermit>,
}

impl Writer {
    pub(crate) fn new() -> Self {
        Self {
            locks: KeyLocks::new(),
            workers: Workers::default(),
            slow_lines: Throttle::default(),
        }
    }

    /// Commits `command`, and returns its outcome.
    ///
    /// An error means that the command has had no effect, and will have none. [`Response::Pending`] means the same, and
    /// that the command waited too long behind other writes. After [`Response::OutcomeUnknown`], the command may or may
    /// not apply.
    pub(crate) async fn write(&self, leadership: Leadership<'_>, command: &Command) -> anyhow::Result<Response> {
        let mut timing = Timing::start();
        let response = self.write_timed(leadership, command, &mut timing).await;
        timing.log_if_slow(&command.author, &leadership.applied().watchdog, &self.slow_lines);
        response
    }

    async fn write_timed(
        &self,
        leadership: Leadership<'_>,
        command: &Command,
        timing: &mut Timing,
    ) -> anyhow::Result<Response> {
        const TOO_BUSY: Response = Response::Pending(());
        check_feature_level(leadership.applied(), command)?;
        let empty = Txn::default();
        let txn = if let Some(Action::Txn(txn)) = &command.action {
            txn
        } else {
            &empty
        };

        // The write gets half of the caller's time to reach the log, and until it does, giving up is safe. The other
        // half is left for the commit.
        let deadline = Instant::now() + COMMIT_TIMEOUT / 2;
        let locked = wait_for_locks(deadline, self.locks.acquire(txn)).await;
        timing.end(Stage::Lock);
        let Some((_locks, deadline)) = locked else {
            return Ok(TOO_BUSY);
        };
        loop {
            let prepared = before(deadline, self.prepare(leadership.applied(), command, txn)).await;
            timing.end(Stage::Prepare);
            let Some(prepared) = prepared else {
                return Ok(TOO_BUSY);
            };
            let (proposed, milestones) = leadership
                .propose_timed(prepared.command.as_ref().unwrap_or(command), Some(deadline))
                .await;
            timing.end_proposal(milestones);
            match proposed {
                Proposed::Applied(outcome) => return Ok(Response::Outcome(outcome)),
                // The state changed after the command was prepared, so the loop prepares it again.
                Proposed::GuardFailed => {}
                Proposed::Late => return Ok(TOO_BUSY),
                Proposed::NotAppended => bail!(NOT_LEADER),
                Proposed::Unknown => return Ok(Response::OutcomeUnknown(())),
            }
        }
    }

    /// Resolves `command`, whose txn is `txn`.
    async fn prepare(&self, applied: &AppliedState, command: &Command, txn: &Txn) -> Prepared {
        let data = applied.data();
        let needs_work = needs_resolving(&data, txn);
        // Even if no schema applies to the txn, it needs a guard that fails if the schemas change before it is applied.
        if !needs_work && data.schemas.digest == 0 {
            return Prepared::default();
        }
        let copy = command.clone();
        if !needs_work || is_quick_to_resolve(&data, txn) {
            return Prepared {
                command: Some(resolved(&data, copy)),
                _permit: None,
            };
        }
        let (resolved, permit) = Box::pin(self.workers.run(&command.author, move || resolved(&data, copy))).await;
        let has_grown = resolved.encoded_len() > command.encoded_len() + SMALL_BODY_BYTES;
        Prepared {
            command: Some(resolved),
            _permit: has_grown.then_some(permit),
        }
    }
}

/// Refuses a command that some member of the group might not understand.
fn check_feature_level(applied: &AppliedState, command: &Command) -> anyhow::Result<()> {
    ensure!(
        features::is_understood(command),
        "the leader's release does not know this kind of write"
    );
    let group_level = applied.peek().feature_level;
    ensure!(
        features::level_needed(command) <= group_level,
        "the group's feature level is too low for this write"
    );
    Ok(())
}

fn resolved(data: &Data, mut command: Command) -> Command {
    if let Some(Action::Txn(txn)) = &mut command.action {
        resolve(data, txn);
    }
    command
}

/// Returns the result of `work`, or `None` if `deadline` has passed.
///
/// `timeout_at` is not enough: if the task is polled long after the deadline, it still returns a result that is ready.
fn before<T>(deadline: Instant, work: impl Future<Output = T>) -> impl Future<Output = Option<T>> {
    timeout_at(deadline, work).map(move |result| if Instant::now() < deadline { result.ok() } else { None })
}

/// Waits for `locks` until `deadline`. Returns them with a new deadline, at least [`MIN_TIME_WITH_LOCKS`] away.
///
/// In a long queue, every write gets its locks just before its deadline. Without the extra time, none would finish.
fn wait_for_locks<T>(deadline: Instant, locks: impl Future<Output = T>) -> impl Future<Output = Option<(T, Instant)>> {
    before(deadline, locks).map(move |locks| Some((locks?, deadline.max(Instant::now() + MIN_TIME_WITH_LOCKS))))
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;
    use tokio::{
        sync::{Mutex, oneshot},
        time::{advance, sleep},
    };

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_lock_that_came_in_time_is_given_up_by_a_task_that_runs_too_late() {
        for (starved_for, expected) in [(COMMIT_TIMEOUT / 4, Some(Ok(()))), (COMMIT_TIMEOUT, None)] {
            let (give, lock) = oneshot::channel();
            let mut waiting = Box::pin(before(Instant::now() + COMMIT_TIMEOUT / 2, lock));
            assert_eq!(waiting.as_mut().now_or_never(), None);
            give.send(()).unwrap();
            advance(starved_for).await;
            assert_eq!(waiting.await, expected);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn writes_still_finish_when_ten_times_too_many_writes_keep_coming() {
        let lock = Mutex::new(());
        let gap = Duration::from_millis(10);
        let write = async |number: u32| {
            sleep(gap * number).await;
            let (_held, deadline) = wait_for_locks(Instant::now() + COMMIT_TIMEOUT / 2, lock.lock()).await?;
            before(deadline, sleep(10 * gap)).await
        };
        let done = join_all((0..3000).map(write)).await.into_iter().flatten().count();
        assert!(done >= 300, "{done}");
    }
}
