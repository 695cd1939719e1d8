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
use tokio::time::{Instant, sleep, timeout, timeout_at};
use waypost_api::Cursor;

use super::{
    Mode, Router, Storage,
    owners::ReplicasetId,
    shared::{MIN_SEARCH_INTERVAL, Shared},
    table::{Node, Route},
};
use crate::{
    Backoff, Error,
    attempts::Attempts,
    pool::{CALL_TIMEOUT, Fault, NO_CONNECTION, Wait},
    servers::{Ended, Hedge, Request},
};

/// The delays between the attempts of a call. The first redirect is followed at once. Later ones
/// wait, because they likely mean a cycle of redirects, or a move that is still under way.
const RETRY_BACKOFF: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(100));
/// How long a call waits for the router's view to reach the cursor in a redirect. The wait is
/// limited because Waypost may have just become unreachable.
const VIEW_CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);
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

/// The bucket and the mode that a call is routed by. Its methods read the routes, and correct them.
struct Target<'a, S: Storage> {
    shared: &'a Shared<S>,
    bucket: u32,
    mode: Mode,
}

impl<S: Storage> Target<'_, S> {
    /// Waits until there is an instance to send the call to, and requests the checks that could find
    /// one. It records in `attempts` what it is waiting for, in case the deadline comes first.
    /// For a read, it also starts the request on that instance.
    async fn wait_for_destination(
        &self,
        hedge: &Hedge,
        attempts: &Mutex<Attempts>,
    ) -> (ReplicasetId, Arc<Node<S>>, Option<Request>) {
        let Self { shared, bucket, .. } = *self;
        loop {
            let mut changes = shared.changed.subscribe();
            let found = shared
                .table
                .load()
                .route(bucket)
                .map(|(id, route)| (id, self.pick(route, hedge)));
            match found {
                Some((id, Some((node, request)))) => return (id, node, request),
                // Another branch has the only instance that there is to read from.
                Some((_, None)) if hedge.awaits_any() => {}
                Some((id, None)) => {
                    let name = shared.state.lock().replicasets[id].name.clone();
                    attempts.lock().last_failure = Some(format!("{name} has no master"));
                    shared.request_master_search(id);
                    // The replicaset may have been shut down after its buckets were moved away.
                    shared.request_discovery();
                }
                None => {
                    attempts.lock().last_failure = Some(format!("no replicaset has bucket {bucket}"));
                    shared.request_bucket_lookup(bucket);
                }
            }
            let _ = timeout(MIN_SEARCH_INTERVAL, changes.changed()).await;
        }
    }

    /// Picks an instance that no branch of the call is waiting for. For a read, it starts the request.
    fn pick(&self, route: &Route<S>, hedge: &Hedge) -> Option<(Arc<Node<S>>, Option<Request>)> {
        if self.mode == Mode::Write {
            return Some((route.master()?.clone(), None));
        }
        // A call that has already met a silent instance has no time for a trial.
        if !hedge.awaits_any()
            && let Some((node, trial)) = route.begin_trial(self.mode)
        {
            return Some((node.clone(), Some(trial)));
        }
        let node = route.pick_among(self.mode, |node| !hedge.awaits(&node.health))?;
        Some((node.clone(), Some(node.health.begin())))
    }

    /// Whether `node` is where a write to the bucket would go now.
    fn is_master(&self, node: &Arc<Node<S>>) -> bool {
        let table = self.shared.table.load();
        let master = table.route(self.bucket).and_then(|(_, route)| route.master());
        master.is_some_and(|master| Arc::ptr_eq(master, node))
    }

    /// Whether `node` is down, and the call could go to another instance.
    fn can_fail_over_from(&self, node: &Arc<Node<S>>) -> bool {
        if !node.is_down.load(Relaxed) {
            return false;
        }
        let table = self.shared.table.load();
        let next = table.route(self.bucket).and_then(|(_, route)| route.pick(self.mode));
        next.is_some_and(|next| !Arc::ptr_eq(next, node))
    }

    /// Corrects the routes from the fault that `node`, of the replicaset `id`, gave the call. Returns
    /// an error if the fault ends the call.
    async fn correct_routes(&self, id: ReplicasetId, node: &Arc<Node<S>>, fault: Fault) -> Result<(), Error> {
        let shared = self.shared;
        match fault {
            Fault::Failed(cause) => return Err(Error::Failed(cause)),
            Fault::NotMaster { master, cursor } => {
                self.catch_up_view(cursor).await;
                let master = master.and_then(|master| self.instance_name(id, &master));
                shared.update_tracker(id, |tracker| {
                    tracker.apply_redirect(&node.name, master.as_deref(), cursor)
                });
                shared.request_master_search(id);
            }
            Fault::WrongBucket {
                bucket,
                destination,
                cursor,
            } => {
                let bucket = bucket.unwrap_or(self.bucket);
                shared.validate_bucket(bucket)?;
                self.catch_up_view(cursor).await;
                // Buckets seldom move alone, so others have likely moved too.
                shared.request_discovery();
                let has_moved = shared
                    .state
                    .lock()
                    .apply_bucket_redirect(bucket, id, destination.as_deref(), cursor);
                if !has_moved {
                    shared.request_bucket_lookup(bucket);
                } else if bucket != self.bucket {
                    // The call is a batch that now spans two replicasets, which only the caller can split.
                    return Err(Error::BucketMoved(bucket));
                }
            }
            Fault::NotSent(_) | Fault::Broken(_) | Fault::NotReady(_) => {
                shared.set_down(node, true);
                // A read that was refused as not ready requests no search. The instance would answer the
                // role check at once and be marked as up, and the read would go to it again.
                let is_refused_read = matches!(fault, Fault::NotReady(_)) && self.mode != Mode::Write;
                if !is_refused_read {
                    shared.request_master_search(id);
                }
                if self.is_master(node) {
                    // The replicaset may have been shut down after its buckets were moved away.
                    shared.request_discovery();
                }
            }
        }
        Ok(())
    }

    /// Waits for the router's view to reach `cursor`, which is the position of the view that a
    /// storage uses. It does nothing unless the router follows Waypost and is in touch with it.
    async fn catch_up_view(&self, cursor: Option<Cursor>) {
        if let Some(cursor) = cursor
            && let Some(live) = &self.shared.live_view
            && live.mirror().state().is_live()
        {
            let _ = timeout(VIEW_CATCH_UP_TIMEOUT, live.mirror().wait_for(cursor)).await;
            let _ = self.shared.apply_live_view();
        }
    }

    /// Finds an instance of the replicaset `id` by the name or the address in a redirect, and
    /// returns its name.
    fn instance_name(&self, id: ReplicasetId, name_or_address: &str) -> Option<String> {
        let table = self.shared.table.load();
        let nodes = &table.routes.get(id)?.as_ref()?.nodes;
        let node = nodes
            .iter()
            .find(|node| node.name == name_or_address || node.address.as_str() == name_or_address)?;
        Some(node.name.clone())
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
