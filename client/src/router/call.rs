//! Taking one call to the right instance, through redirects and failovers.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use waypost_api::Cursor;

use super::{
    Mode, Router, Storage,
    shared::{SEARCH_INTERVAL, Shared},
    table::Node,
};
use crate::{
    Backoff, Error,
    pool::{
        Fault,
        call::{CALL_TIMEOUT, Record, Wait},
    },
};

/// A first redirect is followed at once. Those after it are likely a cycle, or a move under way.
const RETRY: Backoff = Backoff::new(Duration::from_millis(2), Duration::from_millis(100));
/// How long a storage's cursor may hold a call up, should Waypost have just gone.
const CURSOR_WAIT: Duration = Duration::from_secs(1);

impl<S: Storage> Router<S> {
    /// Runs `work` on a connection to the instance for `bucket`, and again wherever a [`Fault`]
    /// sends it. With no master a write waits for one, for up to 10 s in all.
    pub fn call<T, F, W>(&self, bucket: u32, mode: Mode, work: W) -> RoutedCall<'_, S, W>
    where
        W: FnMut(Arc<S::Connection>) -> F,
        F: Future<Output = Result<T, Fault>>,
    {
        RoutedCall { router: self, bucket, mode, work, is_idempotent: mode != Mode::Write, timeout: CALL_TIMEOUT }
    }
}

/// A call on a [`Router`] that starts when it is awaited.
#[must_use = "a call does nothing until it is awaited"]
pub struct RoutedCall<'a, S: Storage, W> {
    router: &'a Router<S>,
    bucket: u32,
    mode: Mode,
    work: W,
    is_idempotent: bool,
    timeout: Duration,
}

impl<S: Storage, W> RoutedCall<'_, S, W> {
    /// Allows a repeat of a write that may have been sent. Reads always are repeated.
    pub fn idempotent(self) -> Self {
        Self { is_idempotent: true, ..self }
    }

    /// The deadline for it all.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: timeout.min(crate::FOR_EVER), ..self }
    }
}

impl<S: Storage> Shared<S> {
    /// Waits until there is somewhere to send the call. `why` says what it waits for.
    async fn destination(&self, bucket: u32, mode: Mode, why: &mut Option<String>) -> (usize, Arc<Node<S>>) {
        loop {
            let mut changes = self.changed.subscribe();
            let found = self.table.load().route(bucket).map(|(slot, route)| (slot, route.pick(mode).cloned()));
            match found {
                Some((slot, Some(node))) => return (slot, node),
                Some((slot, None)) => {
                    *why = Some(format!("{} has no master", self.model.lock().slots[slot].name));
                    self.wake_search(slot);
                }
                None => {
                    *why = Some(format!("no replicaset has bucket {bucket}"));
                    self.wake_locate(bucket);
                }
            }
            let _ = timeout(SEARCH_INTERVAL, changes.changed()).await;
        }
    }

    /// Returns once `node` is down, and the call could go to another.
    async fn replaced(&self, node: &Arc<Node<S>>, bucket: u32, mode: Mode) {
        let has_another = || {
            self.table
                .load()
                .route(bucket)
                .and_then(|(_, route)| route.pick(mode))
                .is_some_and(|other| !Arc::ptr_eq(other, node))
        };
        let _ = self.changed.subscribe().wait_for(|()| node.is_down.load(Relaxed) && has_another()).await;
    }

    /// Catches up with the view that a storage goes by.
    async fn reach(&self, cursor: Option<Cursor>) {
        if let Some((live, cursor)) = self.live.as_ref().filter(|live| live.mirror().state().is_live()).zip(cursor) {
            let _ = timeout(CURSOR_WAIT, live.mirror().wait_for(cursor)).await;
            let _ = self.apply_live();
        }
    }

    fn hint_master(&self, slot: usize, from: &Node<S>, named: Option<&str>, cursor: Option<Cursor>) {
        let route = self.table.load().routes.get(slot).cloned().flatten();
        let named = route
            .iter()
            .flat_map(|route| &route.nodes)
            .find(|node| named.is_some_and(|named| named == node.name || named == node.address.as_str()));
        self.believe(slot, |belief| belief.hint(&from.name, named.map(|node| &*node.name), cursor));
    }
}

impl<S: Storage, T, F, W> RoutedCall<'_, S, W>
where
    W: FnMut(Arc<S::Connection>) -> F,
    F: Future<Output = Result<T, Fault>>,
{
    /// While the work runs, `record` has it in doubt, in case the deadline cuts it off.
    async fn attempt(&mut self, node: &Arc<Node<S>>, record: &mut Record) -> Result<T, Fault> {
        let (shared, bucket, mode) = (&self.router.0.shared, self.bucket, self.mode);
        let not_sent = |error: Error| Fault::NotSent(error.into());
        let in_use = tokio::select! {
            biased;
            in_use = shared.pool(node).map_err(not_sent)?.acquire(Wait::UntilAnAttemptFails) => in_use.map_err(not_sent)?,
            () = shared.replaced(node, bucket, mode) => return Err(Fault::NotReady("it does not answer".into())),
        };
        let earlier = record.doubt.clone();
        if mode == Mode::Write {
            record.doubt = Some(format!("{} did not answer in time", node.name));
        }
        let result = tokio::select! {
            biased;
            result = in_use.run((self.work)(in_use.connection.clone())) => result,
            () = shared.replaced(node, bucket, mode), if self.is_idempotent => Err(Fault::Broken("it does not answer".into())),
        };
        record.doubt = match &result {
            Err(Fault::Broken(cause)) if mode == Mode::Write => Some(format!("{}: {cause}", node.name)),
            _ => earlier,
        };
        result
    }

    /// `None` if the call may have been sent and may not be repeated.
    async fn run(&mut self, record: &mut Record) -> Option<Result<T, Error>> {
        let shared = self.router.0.shared.clone();
        for failures in 1.. {
            let (slot, node) = shared.destination(self.bucket, self.mode, &mut record.last).await;
            let fault = match self.attempt(&node, record).await {
                Ok(answer) => return Some(Ok(answer)),
                Err(fault) => fault,
            };
            record.last = Some(format!("{}: {fault}", node.name));
            match fault {
                Fault::Failed(cause) => return Some(Err(Error::Failed(cause))),
                Fault::NotMaster { master, cursor } => {
                    shared.reach(cursor).await;
                    shared.hint_master(slot, &node, master.as_deref(), cursor);
                    shared.wake_search(slot);
                }
                Fault::WrongBucket { destination, cursor } => {
                    shared.reach(cursor).await;
                    let has_moved = shared.model.lock().bucket_hint(self.bucket, slot, destination.as_deref(), cursor);
                    if !has_moved {
                        shared.wake_locate(self.bucket);
                    }
                }
                Fault::NotSent(_) | Fault::Broken(_) | Fault::NotReady(_) => {
                    shared.set_down(&node, true);
                    // One that only refuses would answer a search at once, and be chosen again.
                    if !matches!(fault, Fault::NotReady(_)) || self.mode == Mode::Write {
                        shared.wake_search(slot);
                    }
                }
            }
            if record.doubt.is_some() && !self.is_idempotent {
                break;
            }
            if failures > 1 {
                sleep(RETRY.delay(failures, &mut fastrand::Rng::new())).await;
            }
        }
        None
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

    fn into_future(mut self) -> Self::IntoFuture {
        Box::pin(async move {
            self.router.check_bucket(self.bucket)?;
            let mut record = Record::default();
            match timeout_at(Instant::now() + self.timeout, self.run(&mut record)).await {
                Ok(Some(Ok(answer))) => Ok(answer),
                Ok(Some(Err(error))) => Err(record.give_up(Some(error))),
                _ => Err(record.give_up(None)),
            }
        })
    }
}

impl<S: Storage, W> fmt::Debug for RoutedCall<'_, S, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RoutedCall").field("bucket", &self.bucket).field("mode", &self.mode).finish_non_exhaustive()
    }
}
