//! The background task that sends an outbox's messages.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use bytes::Bytes;
use futures_util::{FutureExt, Stream, StreamExt, stream::FuturesOrdered};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use super::{Publisher, queue::Queue};
use crate::{
    Backoff, Pool,
    pool::{Fault, InUse, Needs, Wait},
    servers::Latency,
};

/// The window where the server's limit is not known. Mosquitto allows 20 by default, and confirms
/// and drops the QoS 2 messages past that.
const DEFAULT_WINDOW: usize = 10;
/// The window where the server is known to allow at least this many.
const WIDE_WINDOW: usize = 64;
/// How long an outbox stays with a silent server if the only others are suspected too.
const SUSPECTED_SERVER_DELAY: Duration = Duration::from_secs(5);

/// What has gone wrong since a message was last confirmed.
#[derive(Default)]
struct Setbacks {
    /// How many times in a row the same message has failed.
    failures: AtomicU32,
    /// How many silent servers the outbox has left.
    moves: AtomicU32,
}

/// What an outbox shares with its background task.
pub(super) struct Shared<C: Publisher> {
    pub(super) pool: Pool<C>,
    pub(super) queue: Mutex<Queue>,
    /// Signals each change to the queue.
    pub(super) changed: watch::Sender<()>,
    /// Counts this outbox among those of its pool.
    pub(super) _counted: Arc<()>,
    /// The window that the user has set, if any.
    pub(super) window: Option<usize>,
    pub(super) confirm_timeout: Duration,
}

impl<C: Publisher> Shared<C> {
    pub(super) fn edit<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let result = change(&mut self.queue.lock());
        self.changed.send_replace(());
        result
    }

    pub(super) async fn wait_until(&self, holds: impl Fn(&Queue) -> bool) {
        let _ = self.changed.subscribe().wait_for(|()| holds(&self.queue.lock())).await;
    }

    /// Sends the queue's messages as they come, until the pool is closed.
    pub(super) async fn drain(self: Arc<Self>) {
        let setbacks = Setbacks::default();
        // The message that had the last failure.
        let mut failed = None;
        loop {
            self.edit(|queue| queue.confirm_overtakers());
            self.wait_until(|queue| !queue.messages.is_empty()).await;
            let needs = Needs {
                is_repeatable: true,
                hedge: None,
            };
            let Ok(in_use) = self.pool.acquire_for(needs, Wait::UntilClosed).await else {
                return;
            };
            let result = tokio::select! {
                biased;
                result = self.drain_over(&in_use, &setbacks) => result,
                () = wait_for_a_reason_to_move(&in_use, &setbacks) => {
                    in_use.discard();
                    setbacks.moves.fetch_add(1, Relaxed);
                    match self.first_from(0) {
                        Some((id, _)) => Err((id, Fault::Broken("the server has gone silent".into()))),
                        None => Ok(()),
                    }
                }
            };
            drop(in_use);
            let Err((id, fault)) = result else { continue };
            self.edit(|queue| queue.fail(id, fault));
            let failures = if failed == Some(id) {
                setbacks.failures.load(Relaxed).saturating_add(1)
            } else {
                1
            };
            setbacks.failures.store(failures, Relaxed);
            failed = Some(id);
            let pause = Backoff::QUICK.delay(failures, &mut fastrand::Rng::new());
            let _ = timeout(pause, self.wait_until(|queue| !queue.messages.contains_key(&id))).await;
        }
    }

    /// The oldest message whose id is at least `id`.
    fn first_from(&self, id: u64) -> Option<(u64, Bytes)> {
        self.queue
            .lock()
            .messages
            .range(id..)
            .next()
            .map(|(id, message)| (*id, message.clone()))
    }

    /// Returns how many messages this outbox may have in flight on the connection.
    fn window(&self, in_use: &InUse<C>) -> usize {
        // The server's limit is for the connection, which the outboxes of one pool share.
        let outboxes = Arc::strong_count(self.pool.outboxes()) - 1;
        let share = |limit: usize| (limit / outboxes.max(1)).max(1);
        match self.pool.connector().max_in_flight(&in_use.connection) {
            Some(limit) => self.window.unwrap_or(WIDE_WINDOW).min(share(limit)),
            None => self.window.unwrap_or(share(DEFAULT_WINDOW)),
        }
    }

    /// Sends messages over one connection, from the oldest on. It returns only when nothing is in
    /// flight and nothing more can be sent, so two connections never carry messages at once, which
    /// keeps the order. An error has the id of the message that failed.
    async fn drain_over(&self, in_use: &InUse<C>, setbacks: &Setbacks) -> Result<(), (u64, Fault)> {
        let late = || Fault::Broken("the server did not confirm a message in time".into());
        let mut in_flight = FuturesOrdered::new();
        let mut from = 0;
        let mut has_failed = false;
        loop {
            // After a failure the oldest message goes alone. Otherwise those behind a refused one
            // would be sent again and again. It also goes alone to a suspected server.
            let is_alone = setbacks.failures.load(Relaxed) > 0 || in_use.health().is_suspected();
            let window = if is_alone { 1 } else { self.window(in_use) };
            let has_room = in_flight.len() < window && !has_failed && in_use.is_current();
            // Confirmations are taken first, so that a server does not seem silent during slow sends.
            let ready = in_flight.next().now_or_never().flatten();
            if ready.is_none()
                && has_room
                && let Some((id, message)) = self.first_from(from)
            {
                let started = Instant::now();
                let sent = timeout(
                    self.confirm_timeout,
                    self.pool.connector().publish(&in_use.connection, &message),
                )
                .await;
                // A failure to send is queued like a confirmation, so that the messages before it
                // are still confirmed.
                let sent = sent.unwrap_or_else(|_| Err(late()));
                has_failed = sent.is_err();
                from = id + 1;
                let confirmed = timeout(self.confirm_timeout, async move { sent?.await });
                in_flight.push_back(async move { (id, started, confirmed.await.unwrap_or_else(|_| Err(late()))) });
                continue;
            }
            let confirmed = match ready {
                Some(confirmed) => Some(confirmed),
                None => tokio::select! {
                    confirmed = in_flight.next() => confirmed,
                    () = self.wait_until(|queue| queue.messages.range(from..).next().is_some()), if has_room => continue,
                },
            };
            let Some((id, started, result)) = confirmed else {
                return Ok(());
            };
            in_use.record(&result, started.elapsed());
            if let Err(fault) = result {
                if !fault.breaks_connection() {
                    self.await_overtakers(in_use, in_flight).await;
                }
                return Err((id, fault));
            }
            self.edit(|queue| queue.confirm(id));
            setbacks.failures.store(0, Relaxed);
            setbacks.moves.store(0, Relaxed);
        }
    }

    /// Waits for the messages that are in flight behind a refused one. The connection stays, so until
    /// they are confirmed they count against the server's limit.
    async fn await_overtakers(
        &self,
        in_use: &InUse<C>,
        mut in_flight: impl Stream<Item = (u64, Instant, Result<(), Fault>)> + Unpin,
    ) {
        while let Some((id, started, result)) = in_flight.next().await {
            in_use.record(&result, started.elapsed());
            if result.is_ok() {
                self.queue.lock().overtakers.insert(id);
            }
        }
    }
}

/// Waits until the connection's server is silent, and the pool is connected to another.
///
/// An outbox waits twice as long as a call does, because a move repeats messages. Each move doubles
/// that until a message is confirmed, so one of several slow servers gets the time that it needs.
async fn wait_for_a_reason_to_move<C: Publisher>(in_use: &InUse<C>, setbacks: &Setbacks) {
    let silence_timeout = |latency: &Latency| latency.silence_timeout() * (2 << setbacks.moves.load(Relaxed).min(16));
    loop {
        in_use.silence(silence_timeout).await;
        let answering = in_use.alternative(|other| !other.is_suspected());
        if timeout(SUSPECTED_SERVER_DELAY, answering).await.is_err() {
            in_use.alternative(|_| true).await;
        }
        if in_use.health().is_suspected() {
            return;
        }
    }
}
