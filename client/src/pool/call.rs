//! Handing a call to a live connection.

use std::{
    fmt,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout_at};

use super::{Connector, Fault, NO_CONNECTION, Pool, Wait, in_use::InUse, link::Needs};
use crate::{
    Backoff, Cause, Error,
    attempts::Attempts,
    servers::{Ended, Hedge},
};

/// How long a call may take unless it says otherwise.
pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(10);

impl<C: Connector> Pool<C> {
    /// Runs `work` on a live connection, and again on another if that turns out to be broken.
    ///
    /// By default it waits for a connection, for up to 10 s in all. `work` runs once for each
    /// attempt, so it must borrow or clone what it sends.
    pub fn call<T, F, W>(&self, work: W) -> Call<'_, C, W>
    where
        W: FnMut(Arc<C::Connection>) -> F,
        F: Future<Output = Result<T, Fault>>,
    {
        Call {
            pool: self,
            work,
            is_idempotent: false,
            wait: Wait::WhileItReconnects,
            max_attempts: u32::MAX,
            timeout: CALL_TIMEOUT,
        }
    }
}

/// A call on a [`Pool`] that starts when it is awaited.
#[must_use = "a call does nothing until it is awaited"]
pub struct Call<'a, C: Connector, W> {
    pool: &'a Pool<C>,
    work: W,
    is_idempotent: bool,
    wait: Wait,
    max_attempts: u32,
    timeout: Duration,
}

impl<C: Connector, W> Call<'_, C, W> {
    /// Allows a repeat of a call that may have been sent. If its server goes silent, the call also
    /// runs on another, and the first answer wins.
    pub fn idempotent(self) -> Self {
        Self {
            is_idempotent: true,
            ..self
        }
    }

    /// Uses only the connections that are live now, and does not wait for another.
    pub fn best_effort(self) -> Self {
        Self { wait: Wait::No, ..self }
    }

    /// Runs the work at most this many times.
    pub fn attempts(self, attempts: u32) -> Self {
        Self {
            max_attempts: attempts.max(1),
            ..self
        }
    }

    /// Sets how long the call may take over all its attempts. A connection on which a call runs out
    /// of time, or is dropped, is replaced, since its answer may yet come.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(crate::MAX_DURATION),
            ..self
        }
    }
}

impl<'a, C, T, F, W> IntoFuture for Call<'a, C, W>
where
    C: Connector,
    T: Send + 'a,
    W: FnMut(Arc<C::Connection>) -> F + Send + 'a,
    F: Future<Output = Result<T, Fault>> + Send,
{
    type Output = Result<T, Error>;
    type IntoFuture = BoxFuture<'a, Result<T, Error>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let running = Running {
                pool: self.pool,
                work: Mutex::new(self.work),
                is_idempotent: self.is_idempotent,
                wait: self.wait,
                timeout: self.timeout,
                deadline: Instant::now() + self.timeout,
                attempts_left: AtomicU32::new(self.max_attempts),
                attempts: Mutex::default(),
                hedge: Hedge::default(),
            };
            running.hedge.run(|| running.branch()).await
        })
    }
}

/// What the branches of a call share. A call that is not idempotent has only one branch.
struct Running<'a, C: Connector, W> {
    pool: &'a Pool<C>,
    work: Mutex<W>,
    is_idempotent: bool,
    wait: Wait,
    timeout: Duration,
    deadline: Instant,
    attempts_left: AtomicU32,
    attempts: Mutex<Attempts>,
    hedge: Hedge,
}

impl<C, T, F, W> Running<'_, C, W>
where
    C: Connector,
    W: FnMut(Arc<C::Connection>) -> F,
    F: Future<Output = Result<T, Fault>>,
{
    /// Makes attempts one after another, until one is answered or no more are allowed.
    async fn branch(&self) -> Ended<T> {
        let mut refusals = 0;
        while self.may_attempt() {
            let needs = Needs {
                is_repeatable: self.is_idempotent && self.attempts_left.load(Relaxed) > 1,
                hedge: Some(&self.hedge),
            };
            let in_use = match timeout_at(self.deadline, self.pool.acquire_for(needs, self.wait)).await {
                // Another branch may have made the last attempt meanwhile.
                Ok(Ok(in_use)) if self.may_attempt() => in_use,
                Ok(Err(error)) => return Ended::GaveUp(self.attempts.lock().fail_with(error)),
                _ => break,
            };
            let fault = match self.attempt(in_use).await {
                Ok(answer) => return Ended::Answered(Ok(answer)),
                Err(_) if self.hedge.is_answered() => break,
                Err(fault) => fault,
            };
            self.attempts.lock().last_failure = Some(fault.to_string());
            match fault {
                Fault::NotSent(_) => {}
                Fault::Broken(cause) => {
                    self.attempts.lock().may_have_applied = Some(cause.to_string());
                    if !self.is_idempotent {
                        break;
                    }
                }
                Fault::NotReady(_) if self.wait == Wait::No => break,
                Fault::NotReady(_) => {
                    refusals += 1;
                    let pause = Backoff::QUICK.delay(refusals, &mut fastrand::Rng::new());
                    sleep_until(self.deadline.min(Instant::now() + pause)).await;
                }
                Fault::Failed(cause) => return self.refused(cause),
                redirect => return self.refused(redirect.into()),
            }
        }
        let failure = self.pool.failure();
        let mut attempts = self.attempts.lock();
        if failure.is_some() {
            attempts.last_failure = failure;
        }
        Ended::GaveUp(attempts.give_up(NO_CONNECTION))
    }

    fn may_attempt(&self) -> bool {
        self.attempts_left.load(Relaxed) > 0 && Instant::now() < self.deadline && !self.hedge.is_answered()
    }

    /// Runs the work once. If the server goes silent, an idempotent call starts another branch.
    async fn attempt(&self, in_use: InUse<C>) -> Result<T, Fault> {
        let attempts_left = self.attempts_left.fetch_sub(1, Relaxed) - 1;
        let is_repeatable = self.is_idempotent && attempts_left > 0;
        let _reservation = self.hedge.reserve(in_use.health());
        let work = (self.work.lock())(in_use.connection.clone());
        let mut work = pin!(timeout_at(self.deadline, in_use.run_in(&self.hedge, work)));
        let silence = in_use.silence(|latency| {
            if is_repeatable {
                latency.silence_timeout_within(self.timeout)
            } else {
                latency.silence_timeout()
            }
        });
        let late = |_| Err(Fault::Broken("the call ran out of time".into()));
        tokio::select! {
            biased;
            result = &mut work => return result.unwrap_or_else(late),
            () = silence => {}
        }
        if is_repeatable {
            self.hedge.add_branch();
        }
        work.await.unwrap_or_else(late)
    }

    /// Ends the call with a server's error. The outcome is unknown if another server has the call too.
    fn refused(&self, cause: Cause) -> Ended<T> {
        let mut attempts = self.attempts.lock();
        if self.hedge.awaits_any() {
            attempts.may_have_applied = Some(format!("one server did not answer, and another said: {cause}"));
        }
        Ended::Answered(Err(attempts.fail_with(Error::Failed(cause))))
    }
}

impl<C: Connector, W> fmt::Debug for Call<'_, C, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call")
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
