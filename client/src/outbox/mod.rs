//! Sending over a [`Pool`], whether or not it is connected just now.

mod journal;
mod queue;
#[cfg(test)]
mod tests;

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream::FuturesOrdered};
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use self::{
    journal::Journal,
    queue::{Limits, Queue},
};
use crate::{
    Backoff, Error, Pool,
    pool::{
        Confirmation, Connector, Fault,
        call::{InUse, Wait},
    },
    task::Task,
};

/// A protocol that confirms the messages that it is sent.
pub trait Publisher: Connector {
    /// Puts a message on its way, and returns what resolves when the server has confirmed it. The
    /// outbox calls this for one message at a time, in order.
    fn publish(
        &self,
        connection: &Self::Connection,
        message: &[u8],
    ) -> impl Future<Output = Result<Confirmation, Fault>> + Send;
}

/// What a full outbox does with one more message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// It fails with [`Error::Full`].
    #[default]
    Refuse,
    /// It drops the oldest, and returns them.
    DropOldest,
}

/// What became of a message that the outbox took.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queued {
    /// The older messages that were dropped to make room for it.
    pub dropped: Vec<Bytes>,
}

/// Holds messages until a server has confirmed them, and delivers each at least once, in order.
///
/// After a broken connection it sends again all that was not confirmed. It stops when it is dropped.
///
/// ```no_run
/// # use waypost_client::{Error, Outbox, Pool, outbox::Publisher};
/// # async fn run(pool: Pool<impl Publisher>) -> Result<(), Error> {
/// let outbox = Outbox::builder(pool).file("readings.outbox").before_first_connect(true).await?;
/// outbox.send("21.5")?;
/// outbox.drained().await?;
/// # Ok(())
/// # }
/// ```
pub struct Outbox<C: Publisher> {
    shared: Arc<Shared<C>>,
    before_first_connect: bool,
    _drain: Task,
}

struct Shared<C: Publisher> {
    pool: Pool<C>,
    queue: Mutex<Queue>,
    /// Signals each change to the queue.
    changed: watch::Sender<()>,
    last_error: Mutex<Option<Error>>,
    window: usize,
    confirm_timeout: Duration,
}

/// An [`Outbox`] that opens when it is awaited.
#[must_use = "an outbox does not open until it is awaited"]
pub struct OutboxBuilder<C: Publisher> {
    pool: Pool<C>,
    limits: Limits,
    window: usize,
    confirm_timeout: Duration,
    before_first_connect: bool,
    file: Option<PathBuf>,
}

impl<C: Publisher> OutboxBuilder<C> {
    /// The most messages. The default is 5,000.
    pub fn max_messages(self, messages: usize) -> Self {
        Self { limits: Limits { messages, ..self.limits }, ..self }
    }

    /// The most bytes of messages. The default is 64 MiB.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self { limits: Limits { bytes, ..self.limits }, ..self }
    }

    /// What to do at either limit.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self { limits: Limits { when_full, ..self.limits }, ..self }
    }

    /// The most messages that are sent and not yet confirmed. The default is 64. Above 1, those in
    /// flight can overtake a message that the server refuses in its confirmation.
    pub fn window(self, window: usize) -> Self {
        Self { window, ..self }
    }

    /// How long sending or confirming may take before the connection counts as broken. The default
    /// is 30 s.
    pub fn confirm_timeout(self, confirm_timeout: Duration) -> Self {
        Self { confirm_timeout, ..self }
    }

    /// Whether to take messages before the pool's first connection. Off by default, so that a wrong
    /// address shows at once.
    pub fn before_first_connect(self, before_first_connect: bool) -> Self {
        Self { before_first_connect, ..self }
    }

    /// Keeps the messages in this file too, and first delivers what it holds. A message survives
    /// the process once it is sent, and a power cut once it is [synced](Outbox::sync).
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self { file: Some(path.into()), ..self }
    }

    async fn open(self) -> Result<Outbox<C>, Error> {
        let Self { pool, limits, window, confirm_timeout, before_first_connect, file } = self;
        if limits.messages == 0 || window == 0 {
            return Err(Error::Invalid("an outbox needs room for a message, and a window of at least 1".into()));
        }
        let opened = blocking(move || file.as_deref().map(Journal::open).transpose()).await?;
        let (journal, messages) = opened.unzip();
        let queue = Mutex::new(Queue::new(limits, messages.unwrap_or_default(), journal));
        let shared = Arc::new(Shared {
            pool,
            queue,
            changed: watch::Sender::new(()),
            last_error: Mutex::new(None),
            window,
            confirm_timeout,
        });
        Ok(Outbox { _drain: Task::spawn(shared.clone().drain()), shared, before_first_connect })
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| Err(Error::File(error.to_string())))
}

impl<C: Publisher> IntoFuture for OutboxBuilder<C> {
    type Output = Result<Outbox<C>, Error>;
    type IntoFuture = crate::Pending<Outbox<C>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.open())
    }
}

impl<C: Publisher> Outbox<C> {
    /// Starts an outbox in memory over `pool`.
    pub fn builder(pool: Pool<C>) -> OutboxBuilder<C> {
        let limits = Limits { messages: 5000, bytes: 64 << 20, when_full: WhenFull::Refuse };
        OutboxBuilder {
            pool,
            limits,
            window: 64,
            confirm_timeout: Duration::from_secs(30),
            before_first_connect: false,
            file: None,
        }
    }

    /// Puts a message behind the others. It does not wait for the network, but does write the file.
    pub fn send(&self, message: impl Into<Bytes>) -> Result<Queued, Error> {
        if !self.shared.pool.has_connected()? && !self.before_first_connect {
            return Err(Error::Unavailable("the pool has never connected, and before_first_connect is off".into()));
        }
        self.shared.edit(|queue| queue.push(message.into())).map(|dropped| Queued { dropped })
    }

    /// How many messages are not yet confirmed.
    pub fn len(&self) -> usize {
        self.shared.queue.lock().messages.len()
    }

    /// Whether every message has been confirmed.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The message at `index`, where 0 is the oldest.
    pub fn get(&self, index: usize) -> Option<Bytes> {
        self.shared.queue.lock().messages.values().nth(index).cloned()
    }

    /// Deletes the message at `index`. One that is already on its way may still arrive.
    pub fn remove(&self, index: usize) -> Result<Option<Bytes>, Error> {
        self.shared.edit(|queue| queue.messages.keys().nth(index).copied().map_or(Ok(None), |id| queue.remove(id)))
    }

    /// Waits until every message has been confirmed. It fails if the pool is closed first.
    pub async fn drained(&self) -> Result<(), Error> {
        tokio::select! {
            biased;
            () = self.shared.wait_until(|queue| queue.messages.is_empty()) => Ok(()),
            () = self.shared.pool.closed() => Err(Error::Closed),
        }
    }

    /// Makes the file survive a power cut, as it is now.
    pub async fn sync(&self) -> Result<(), Error> {
        let sync = self.shared.queue.lock().journal.as_ref().map(Journal::sync);
        blocking(move || sync.map_or(Ok(()), |sync| sync())).await
    }

    /// Why the oldest message has not gone, if sending it failed. One that the server refuses is
    /// tried for ever, and holds up the rest until you [remove](Outbox::remove) it.
    pub fn last_error(&self) -> Option<Error> {
        self.shared.last_error.lock().clone()
    }
}

impl<C: Publisher> Shared<C> {
    fn edit<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> T {
        let result = change(&mut self.queue.lock());
        self.changed.send_replace(());
        result
    }

    async fn wait_until(&self, holds: impl Fn(&Queue) -> bool) {
        let _ = self.changed.subscribe().wait_for(|()| holds(&self.queue.lock())).await;
    }

    async fn drain(self: Arc<Self>) {
        let mut failures = 0_u32;
        loop {
            self.wait_until(|queue| !queue.messages.is_empty()).await;
            let Ok(in_use) = self.pool.acquire(Wait::Always).await else { return };
            let Err(fault) = self.drain_over(&in_use, &mut failures).await else { continue };
            in_use.judge(&fault);
            drop(in_use);
            *self.last_error.lock() = Some(Error::Failed(fault.into()));
            failures = failures.saturating_add(1);
            sleep(Backoff::QUICK.delay(failures, &mut fastrand::Rng::new())).await;
        }
    }

    /// Sends from the oldest on, over one connection, until nothing is in flight and there is
    /// nothing more for it. So two connections never carry messages at once, which keeps the order.
    async fn drain_over(&self, in_use: &InUse<C>, failures: &mut u32) -> Result<(), Fault> {
        let late = || Fault::Broken("the server did not confirm a message in time".into());
        let (mut in_flight, mut from, mut has_failed) = (FuturesOrdered::new(), 0, false);
        loop {
            // After a failure the oldest goes alone, or those behind a refused one would be sent again and again.
            let window = if *failures > 0 { 1 } else { self.window };
            let has_room = in_flight.len() < window && !has_failed && in_use.is_current();
            let next = self
                .queue
                .lock()
                .messages
                .range(from..)
                .next()
                .filter(|_| has_room)
                .map(|(id, message)| (*id, message.clone()));
            if let Some((id, message)) = next {
                let sent =
                    timeout(self.confirm_timeout, self.pool.connector().publish(&in_use.connection, &message)).await;
                // A failure takes its turn too, so that the messages before it are still confirmed.
                let sent = sent.unwrap_or_else(|_| Err(late()));
                (has_failed, from) = (sent.is_err(), id + 1);
                let confirmed = timeout(self.confirm_timeout, async move { sent?.await.map(|()| id) });
                in_flight.push_back(async move { confirmed.await.unwrap_or_else(|_| Err(late())) });
                continue;
            }
            tokio::select! {
                confirmed = in_flight.next() => {
                    let Some(id) = confirmed.transpose()? else { return Ok(()) };
                    self.edit(|queue| queue.confirm(id));
                    (*failures, *self.last_error.lock()) = (0, None);
                }
                () = self.wait_until(|queue| queue.messages.range(from..).next().is_some()), if has_room => {}
            }
        }
    }
}

impl<C: Publisher> fmt::Debug for Outbox<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox").field("len", &self.len()).finish_non_exhaustive()
    }
}

impl<C: Publisher> fmt::Debug for OutboxBuilder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutboxBuilder").field("limits", &self.limits).field("file", &self.file).finish_non_exhaustive()
    }
}
