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
    key_locks::{Held, KeyLocks},
    pipelines::Pipelines,
    timing::{Stage, Timing},
};
use crate::{
    apply::AppliedState,
    limits::{COMMIT_TIMEOUT, SMALL_BODY_BYTES},
    raft::{EncodedCommand, Leadership, NOT_LEADER, Proposed, Submitted},
    runtime::Throttle,
    state::{
        Action, Command, Txn, features, is_bound_to_fail, is_quick_to_resolve, needs_resolving, resolve,
        resolve_pipelined,
    },
    transport::messages::Response,
    workers::{KeyedPermit, Workers, key_of},
};

/// The least time that a write gets, once it holds its locks, to be resolved and appended.
const MIN_TIME_WITH_LOCKS: Duration = Duration::from_secs(1);
/// After this many failed guards a patch keeps its section's lock until it has applied, so that it cannot starve.
const MAX_PIPELINED_ATTEMPTS: usize = 2;

pub(crate) struct Writer {
    locks: KeyLocks,
    pipelines: Pipelines,
    workers: Workers,
    slow_lines: Throttle,
}

/// A command that the leader has resolved.
struct Resolved {
    command: Command,
    /// A small patch can have a large result, which no admission has counted. So such a result keeps its worker's permit
    /// until it is committed.
    _permit: Option<KeyedPermit>,
}

/// One write, across its attempts.
struct Write<'a> {
    leadership: Leadership<'a>,
    given: &'a EncodedCommand<'a>,
    /// The command's txn, or an empty one.
    txn: &'a Txn,
    timing: Timing,
}

impl Write<'_> {
    async fn finish(&mut self, submitted: Submitted) -> Proposed {
        let (proposed, milestones) = submitted.result().await;
        self.timing.end_proposal(milestones);
        proposed
    }
}

impl Writer {
    pub(crate) fn new() -> Self {
        Self {
            locks: KeyLocks::new(),
            pipelines: Pipelines::default(),
            workers: Workers::default(),
            slow_lines: Throttle::default(),
        }
    }

    /// Commits a command, and returns its outcome.
    ///
    /// An error means that the command has had no effect, and will have none. [`Response::Pending`] means the same, and
    /// that the command waited too long behind other writes. After [`Response::OutcomeUnknown`], the command may or may
    /// not apply.
    pub(crate) async fn write(
        &self,
        leadership: Leadership<'_>,
        given: &EncodedCommand<'_>,
    ) -> anyhow::Result<Response> {
        check_feature_level(leadership.applied(), given.command)?;
        let empty = Txn::default();
        let mut write = Write {
            leadership,
            given,
            txn: txn_of(given.command).unwrap_or(&empty),
            timing: Timing::start(),
        };
        let proposed = self.commit(&mut write).await;
        let watchdog = &leadership.applied().watchdog;
        write
            .timing
            .log_if_slow(&given.command.author, watchdog, &self.slow_lines);
        match proposed {
            Proposed::Applied(outcome) => Ok(Response::Outcome(outcome)),
            Proposed::Late | Proposed::GuardFailed => Ok(Response::Pending(())),
            Proposed::NotAppended => bail!(NOT_LEADER),
            Proposed::Unknown => Ok(Response::OutcomeUnknown(())),
        }
    }

    /// Makes attempts for as long as their guards fail, which means that the state has changed since they were prepared.
    async fn commit(&self, write: &mut Write<'_>) -> Proposed {
        // The write gets half of the caller's time to reach the log, and until it does, giving up is safe. The other
        // half is left for the commit.
        let locks_deadline = Instant::now() + COMMIT_TIMEOUT / 2;
        let can_pipeline = write.txn.pipelinable_patch().is_some()
            && write.leadership.applied().peek().feature_level >= features::PIPELINED_PATCHES;
        let mut pipelined_attempts = if can_pipeline { MAX_PIPELINED_ATTEMPTS } else { 0 };
        loop {
            let locked = wait_for_locks(locks_deadline, self.locks.acquire(write.txn)).await;
            write.timing.end(Stage::Lock);
            let Some((locks, deadline)) = locked else {
                return Proposed::Late;
            };
            if pipelined_attempts == 0 {
                loop {
                    match self.attempt(write, deadline).await {
                        Proposed::GuardFailed => {}
                        proposed => return proposed,
                    }
                }
            }
            match Box::pin(self.attempt_pipelined(write, locks, deadline)).await {
                Proposed::GuardFailed => pipelined_attempts -= 1,
                proposed => return proposed,
            }
        }
    }

    /// Prepares the command against the applied state, and proposes it.
    async fn attempt(&self, write: &mut Write<'_>, deadline: Instant) -> Proposed {
        let Write {
            leadership, given, txn, ..
        } = *write;
        let data = leadership.applied().data();
        let needs_work = needs_resolving(&data, txn);
        // Even if no schema applies to the txn, it needs a guard that fails if the schemas change before it is applied.
        let resolved = if needs_work || data.schemas.digest != 0 {
            let is_quick = !needs_work || is_quick_to_resolve(&data, txn, None);
            let work = move |txn: &mut Txn| resolve(&data, txn);
            match Box::pin(self.resolve(write, is_quick, deadline, work)).await {
                None => return Proposed::Late,
                resolved => resolved,
            }
        } else {
            drop(data);
            None
        };
        let command = match &resolved {
            Some(resolved) => (&resolved.command).into(),
            None => given.clone(),
        };
        let submitted = leadership.submit(command, None, Some(deadline)).await;
        write.finish(submitted).await
    }

    /// Prepares a patch against the result of those before it, and lets the next one in as soon as it is queued.
    async fn attempt_pipelined(&self, write: &mut Write<'_>, mut locks: Held, deadline: Instant) -> Proposed {
        let Write { leadership, txn, .. } = *write;
        let name = &txn.ops[0].name;
        // This is read before the data, because a patch leaves its pipeline only after it has applied.
        let previous = self.pipelines.latest(name);
        let pending = previous.as_ref().map(|previous| previous.value.clone());
        let data = leadership.applied().data();
        let may_apply = !is_bound_to_fail(&data, &txn.ops[0]);
        let is_quick = is_quick_to_resolve(&data, txn, pending.as_ref());
        let work = move |txn: &mut Txn| resolve_pipelined(&data, txn, pending.as_ref());
        let Some(resolved) = self.resolve(write, is_quick, deadline, work).await else {
            return Proposed::Late;
        };
        let result = txn_of(&resolved.command)
            .map(|txn| &txn.ops[0])
            .filter(|op| may_apply && op.refusal.is_none());
        let in_pipeline = result.map(|op| self.pipelines.add(name, &op.value, previous.as_ref()));
        drop(previous);
        let submitted = leadership
            .submit((&resolved.command).into(), Some(key_of(name)), Some(deadline))
            .await;
        locks.release_section();

        let proposed = write.finish(submitted).await;
        if let (Some(in_pipeline), Proposed::Applied(outcome)) = (in_pipeline, &proposed)
            && !outcome.is_refusal()
        {
            in_pipeline.confirm();
        }
        proposed
    }

    /// Runs `work` on a copy of the command's txn: here if it `is_quick`, and otherwise on a worker. Returns `None` if
    /// `deadline` passes first.
    async fn resolve(
        &self,
        write: &mut Write<'_>,
        is_quick: bool,
        deadline: Instant,
        work: impl FnOnce(&mut Txn) + Send + 'static,
    ) -> Option<Resolved> {
        let given = write.given;
        let mut command = given.command.clone();
        let work = move || {
            if let Some(Action::Txn(txn)) = &mut command.action {
                work(txn);
            }
            command
        };
        let resolving = async {
            if is_quick {
                return (work(), None);
            }
            let (command, permit) = self.workers.run(&given.command.author, work).await;
            let has_grown = command.encoded_len() > given.bytes.len() + SMALL_BODY_BYTES;
            (command, has_grown.then_some(permit))
        };
        let resolved = before(deadline, resolving).await;
        write.timing.end(Stage::Prepare);
        resolved.map(|(command, _permit)| Resolved { command, _permit })
    }
}

fn txn_of(command: &Command) -> Option<&Txn> {
    match &command.action {
        Some(Action::Txn(txn)) => Some(txn),
        _ => None,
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
