//! Takes one call to the right instance, through redirects and failovers.
//!
//! A call repeats three steps until it has an answer or reaches its deadline. It waits for a
//! destination, makes an attempt there, and corrects the routes from the fault that comes back. A read
//! whose instance goes silent also takes those steps with another instance, as a branch of a [`Hedge`].

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout_at};

use super::{Mode, Router, Storage, shared::Shared, table::Node, target::Target};
use crate::{
    Backoff, Error,
    attempts::Attempts,
    pool::{CALL_TIMEOUT, Fault, NO_CONNECTION, Wait},
    servers::{Ended, Hedge, Request},
};

/// The delays between the attempts of a call. The first redirect is followed at once. Later ones
/// wait, because they likely mean a cycle of redirects, or a move that is still under way.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(100));
/// How long a call still waits for a write that is not idempotent, after the write's instance is
/// deposed. An answer that takes longer was likely given after the new master's promotion, in which
/// case the write is lost.
const DEPOSED_WRITE_TIMEOUT: Duration = Duration::from_millis(100);

impl<S: Storage> Router<S> {
    /// Runs `work` on a connection to the instance for `bucket`, and runs it again wherever a
    /// [`Fault`] redirects it. If there is no master, a write waits for one. By default the call
    /// may take 10 s in all. If a read's instance goes silent, the read also runs on another, and the
    /// first answer wins. `work` runs once for each attempt, so it must borrow or clone what it sends.
    pub fn call<T, F, W>(&self, bucket: u32, mode: Mode, work: W) -> RoutedCall<'_, S, W>
    where
        W: FnMut(Arc<S::Connection>) -> F,
        F: Future<Output = Result<T, Fault>>,
    {
        RoutedCall {
            shared: &self.0.shared,
            bucket,
            mode,
            work,
            is_idempotent: mode != Mode::Write,
            timeout: CALL_TIMEOUT,
        }
    }
}

/// A call on a [`Router`] that starts when it is awaited.
#[must_use = "a call does nothing until it is awaited"]
pub struct RoutedCall<'a, S: Storage, W> {
    shared: &'a Shared<S>,
    bucket: u32,
    mode: Mode,
    work: W,
    is_idempotent: bool,
    timeout: Duration,
}

/// How one attempt on one instance ended.
enum Outcome<T> {
    Answered(T),
    Failed(Fault),
    /// The router gave the attempt up, because the instance is no longer the right one for the call.
    Cancelled,
}

impl<S: Storage, W> RoutedCall<'_, S, W> {
    /// Allows a write to be repeated although it may have been sent. Reads are always repeated.
    pub fn idempotent(self) -> Self {
        Self {
            is_idempotent: true,
            ..self
        }
    }

    /// Sets how long the call may take over all its attempts.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(crate::MAX_DURATION),
            ..self
        }
    }
}

/// What the branches of a call share. A write has only one branch.
struct Running<'a, S: Storage, W> {
    target: Target<'a, S>,
    work: Mutex<W>,
    is_idempotent: bool,
    timeout: Duration,
    attempts: Mutex<Attempts>,
    hedge: Hedge,
}

impl<S, T, F, W> Running<'_, S, W>
where
    S: Storage,
    W: FnMut(Arc<S::Connection>) -> F,
    F: Future<Output = Result<T, Fault>>,
{
    /// Makes attempts until the call has its result, or reaches its deadline.
    async fn branch(&self, deadline: Instant) -> Ended<T> {
        let result = timeout_at(deadline, self.make_attempts()).await;
        let attempts = self.attempts.lock();
        match result {
            Ok(Ok(Some(answer))) => Ended::Answered(Ok(answer)),
            Ok(Err(error)) => Ended::Answered(Err(attempts.fail_with(error))),
            Ok(Ok(None)) | Err(_) => Ended::GaveUp(attempts.give_up(NO_CONNECTION)),
        }
    }

    /// Makes attempts until one is answered, or fails in a way that forbids a retry. Returns `None` if
    /// another branch has got the answer.
    async fn make_attempts(&self) -> Result<Option<T>, Error> {
        let mut failures = 0_u32;
        loop {
            let (id, node, read) = self.target.wait_for_destination(&self.hedge, &self.attempts).await;
            let outcome = match read {
                Some(request) => self.read(&node, request).await,
                None => self.write(&node).await,
            };
            match outcome {
                Outcome::Answered(answer) => return Ok(Some(answer)),
                _ if self.hedge.is_answered() => return Ok(None),
                Outcome::Failed(fault) => {
                    self.attempts.lock().last_failure = Some(format!("{}: {fault}", node.name));
                    self.target.correct_routes(id, &node, fault).await?;
                }
                Outcome::Cancelled => {}
            }
            if !self.is_idempotent
                && let Some(why) = self.attempts.lock().may_have_applied.clone()
            {
                return Err(Error::OutcomeUnknown(why));
            }
            failures = failures.saturating_add(1);
            if failures > 1 {
                sleep(RETRY_BACKOFF.delay(failures, &mut fastrand::Rng::new())).await;
            }
        }
    }

    /// Runs a read on `node` once. If the instance goes silent or fails a role check, another branch
    /// starts. This one goes on, since a long read may be what keeps the instance busy.
    async fn read(&self, node: &Node<S>, request: Request) -> Outcome<T> {
        let shared = self.target.shared;
        let _reservation = self.hedge.reserve(&node.health);
        let read = async {
            let acquired = async { shared.call_pool(node)?.acquire(Wait::UntilAnAttemptFails).await };
            let in_use = tokio::select! {
                biased;
                () = self.hedge.answered() => return Err(Fault::NotSent("another instance has answered".into())),
                acquired = acquired => acquired.map_err(|error| Fault::NotSent(error.into()))?,
            };
            let work = (self.work.lock())(in_use.connection.clone());
            in_use.run_in(&self.hedge, work).await
        };
        let hedge_when_silent = async {
            tokio::select! {
                _ = request.silence(|| shared.read_latency.silence_timeout_within(self.timeout)) => {}
                () = shared.wait_until(|| node.is_down.load(Relaxed)) => {}
            }
            self.attempts.lock().last_failure = Some(format!("{}: it does not answer", node.name));
            self.hedge.add_branch();
            std::future::pending().await
        };
        let result = tokio::select! {
            biased;
            result = read => result,
            never = hedge_when_silent => never,
        };
        if !result.as_ref().is_err_and(Fault::breaks_connection) {
            shared.read_latency.record(request.elapsed());
            node.health.clear();
        }
        match result {
            Ok(answer) => Outcome::Answered(answer),
            Err(fault) => Outcome::Failed(fault),
        }
    }

    /// Gets a connection to `node`, and runs a write on it once.
    async fn write(&self, node: &Arc<Node<S>>) -> Outcome<T> {
        let Self { target, attempts, .. } = self;
        let shared = target.shared;
        let acquired = tokio::select! {
            biased;
            acquired = async { shared.call_pool(node)?.acquire(Wait::UntilAnAttemptFails).await } => acquired,
            () = shared.wait_until(|| !target.is_master(node)) => return Outcome::Cancelled,
        };
        let in_use = match acquired {
            // The master may have changed while the connection was being made.
            Ok(_) if !target.is_master(node) => return Outcome::Cancelled,
            Ok(in_use) => in_use,
            Err(error) => return Outcome::Failed(Fault::NotSent(error.into())),
        };

        // The deadline may drop this future at any moment, so the write's outcome is recorded as
        // unknown for as long as it runs.
        let unanswered = format!("{} did not answer in time", node.name);
        let earlier = attempts.lock().may_have_applied.replace(unanswered);
        let grace = if self.is_idempotent {
            Duration::ZERO
        } else {
            DEPOSED_WRITE_TIMEOUT
        };
        let work = (self.work.lock())(in_use.connection.clone());
        let result = tokio::select! {
            biased;
            () = wait_until_deposed(shared, node, grace) => {
                attempts.lock().may_have_applied = Some(format!("{} was deposed while it had the write", node.name));
                return Outcome::Cancelled;
            }
            result = in_use.run(work) => result,
            () = shared.wait_until(|| target.can_fail_over_from(node)), if self.is_idempotent => {
                Err(Fault::Broken("it does not answer".into()))
            }
        };
        attempts.lock().may_have_applied = match &result {
            Err(Fault::Broken(cause)) => Some(format!("{}: {cause}", node.name)),
            _ => earlier,
        };
        match result {
            Ok(answer) => Outcome::Answered(answer),
            Err(fault) => Outcome::Failed(fault),
        }
    }
}

/// Waits until `node` is deposed, and is still deposed `grace` later.
async fn wait_until_deposed<S: Storage>(shared: &Shared<S>, node: &Node<S>, grace: Duration) {
    loop {
        shared.wait_until(|| node.is_deposed.load(Relaxed)).await;
        if !grace.is_zero() {
            sleep(grace).await;
        }
        if node.is_deposed.load(Relaxed) {
            return;
        }
    }
}

impl<'a, S, T, F, W> IntoFuture for RoutedCall<'a, S, W>
where
    S: Storage,
    T: Send + 'a,
    W: FnMut(Arc<S::Connection>) -> F + Send + 'a,
    F: Future<Output = Result<T, Fault>> + Send,
{
    type Output = Result<T, Error>;
    type IntoFuture = BoxFuture<'a, Result<T, Error>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            self.shared.validate_bucket(self.bucket)?;
            let running = Running {
                target: Target {
                    shared: self.shared,
                    bucket: self.bucket,
                    mode: self.mode,
                },
                work: Mutex::new(self.work),
                is_idempotent: self.is_idempotent,
                timeout: self.timeout,
                attempts: Mutex::default(),
                hedge: Hedge::default(),
            };
            let deadline = Instant::now() + self.timeout;
            running.hedge.run(|| running.branch(deadline)).await
        })
    }
}

impl<S: Storage, W> fmt::Debug for RoutedCall<'_, S, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoutedCall")
            .field("bucket", &self.bucket)
            .field("mode", &self.mode)
            .finish_non_exhaustive()
    }
}
