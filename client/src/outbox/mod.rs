//! Sending over a [`Pool`], whether or not it is connected just now.

mod drain;
mod journal;
mod publisher;
mod queue;
#[cfg(test)]
mod tests;

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout};

use self::{
    drain::Shared,
    journal::Journal,
    queue::{Limits, Queue},
};
pub use self::{
    publisher::Publisher,
    queue::{MessageId, Queued, WhenFull},
};
use crate::{
    Cause, Error, Pool,
    pool::{CALL_TIMEOUT, Fault},
    task::Task,
};

/// A message that the server refuses, and that holds up the rest.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Refusal {
    /// Names the message, for [`Outbox::remove_by_id`].
    pub id: MessageId,
    /// The message.
    pub message: Bytes,
    /// The error in your [`Fault::Failed`].
    pub cause: Cause,
}

/// Holds messages until a server has confirmed them, and delivers each at least once, in order.
///
/// After a broken connection, or on leaving a silent server for another, it sends again all that was
/// not confirmed. It stops when it is dropped.
///
/// ```no_run
/// # use waypost_client::{Error, Outbox, Pool, outbox::Publisher};
/// # async fn run(pool: Pool<impl Publisher>) -> Result<(), Error> {
/// let outbox = Outbox::builder(pool).file("readings.outbox").await?;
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

/// An [`Outbox`] that opens when it is awaited. That waits up to 10 s for the pool to connect or to
/// try all of its servers, unless [`before_first_connect`](Self::before_first_connect) is on.
#[must_use = "an outbox does not open until it is awaited"]
pub struct OutboxBuilder<C: Publisher> {
    pool: Pool<C>,
    limits: Limits,
    window: Option<usize>,
    confirm_timeout: Duration,
    before_first_connect: bool,
    file: Option<PathBuf>,
}

impl<C: Publisher> OutboxBuilder<C> {
    /// The most messages. The default is 5,000.
    pub fn max_messages(self, messages: usize) -> Self {
        Self {
            limits: Limits {
                messages,
                ..self.limits
            },
            ..self
        }
    }

    /// The most bytes of messages. The default is 64 MiB.
    pub fn max_bytes(self, bytes: usize) -> Self {
        Self {
            limits: Limits { bytes, ..self.limits },
            ..self
        }
    }

    /// Sets what happens to a new message when the outbox is at either limit.
    pub fn when_full(self, when_full: WhenFull) -> Self {
        Self {
            limits: Limits {
                when_full,
                ..self.limits
            },
            ..self
        }
    }

    /// The most messages that are sent and not yet confirmed. The default is 10, or up to 64 if
    /// the publisher gives [the server's limit](Publisher::max_in_flight). Keep it within that limit:
    /// Mosquitto confirms and drops QoS 2 messages past its own.
    ///
    /// Above 1, those in flight can overtake a message that the server refuses in its confirmation.
    /// If that one is taken later, they are sent again behind it.
    pub fn window(self, window: usize) -> Self {
        Self {
            window: Some(window),
            ..self
        }
    }

    /// How long sending or confirming may take before the connection counts as broken. The default
    /// is 30 s. The outbox leaves a silent server after about 2 s if the pool can reach another.
    pub fn confirm_timeout(self, confirm_timeout: Duration) -> Self {
        Self {
            confirm_timeout,
            ..self
        }
    }

    /// Whether to take messages before the pool's first connection. Off by default, so that a wrong
    /// address shows at once.
    pub fn before_first_connect(self, before_first_connect: bool) -> Self {
        Self {
            before_first_connect,
            ..self
        }
    }

    /// Keeps the messages in this file too, and first delivers what it holds. A message survives
    /// the process once it is sent, and a power cut once it is [synced](Outbox::sync).
    pub fn file(self, path: impl Into<PathBuf>) -> Self {
        Self {
            file: Some(path.into()),
            ..self
        }
    }

    async fn open(self) -> Result<Outbox<C>, Error> {
        let Self {
            pool,
            limits,
            window,
            confirm_timeout,
            before_first_connect,
            file,
        } = self;
        if limits.messages == 0 || window == Some(0) {
            return Err(Error::Invalid(
                "an outbox needs room for a message, and a window of at least 1".into(),
            ));
        }
        let opened = blocking(move || file.as_deref().map(Journal::open).transpose()).await?;
        if !before_first_connect {
            let _ = timeout(CALL_TIMEOUT, pool.first_round()).await;
        }
        let (journal, messages) = opened.unzip();
        let queue = Mutex::new(Queue::new(limits, messages.unwrap_or_default(), journal));
        let shared = Arc::new(Shared {
            _counted: pool.outboxes().clone(),
            pool,
            queue,
            changed: watch::Sender::new(()),
            window,
            confirm_timeout,
        });
        Ok(Outbox {
            _drain: Task::spawn(shared.clone().drain()),
            shared,
            before_first_connect,
        })
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Error> + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| Err(Error::File(error.to_string())))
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
        let limits = Limits {
            messages: 5000,
            bytes: 64 << 20,
            when_full: WhenFull::Refuse,
        };
        OutboxBuilder {
            pool,
            limits,
            window: None,
            confirm_timeout: Duration::from_secs(30),
            before_first_connect: false,
            file: None,
        }
    }

    /// Puts a message behind the others. It does not wait for the network, but does write the file.
    pub fn send(&self, message: impl Into<Bytes>) -> Result<Queued, Error> {
        if !self.shared.pool.has_connected()? && !self.before_first_connect {
            let cause = self
                .shared
                .pool
                .failure()
                .map(|cause| format!(": {cause}"))
                .unwrap_or_default();
            return Err(Error::Unavailable(format!(
                "the pool has never connected, and before_first_connect is off{cause}"
            )));
        }
        self.shared.edit(|queue| queue.push(message.into()))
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

    /// Deletes the message at `index`. One that is already on its way may still arrive. Indexes
    /// shift as messages are confirmed, so prefer [`remove_by_id`](Outbox::remove_by_id).
    pub fn remove(&self, index: usize) -> Result<Option<Bytes>, Error> {
        self.shared.edit(|queue| match queue.messages.keys().nth(index) {
            Some(&id) => queue.remove(id),
            None => Ok(None),
        })
    }

    /// Deletes that message and no other, and returns it if it was still there. If it was holding up
    /// the rest, sending resumes at once.
    pub fn remove_by_id(&self, id: MessageId) -> Result<Option<Bytes>, Error> {
        self.shared.edit(|queue| queue.remove(id.0))
    }

    /// Waits until every message has been confirmed. It fails if the pool is closed first.
    pub async fn drained(&self) -> Result<(), Error> {
        tokio::select! {
            biased;
            () = self.shared.wait_until(|queue| queue.messages.is_empty()) => Ok(()),
            () = self.shared.pool.closed() => Err(Error::Closed),
        }
    }

    /// Syncs the file, so that the messages now in it survive a power cut.
    pub async fn sync(&self) -> Result<(), Error> {
        let sync = self.shared.queue.lock().journal.as_ref().map(Journal::sync);
        blocking(move || sync.map_or(Ok(()), |sync| sync())).await
    }

    /// Says why the oldest message has not gone: [`Error::Failed`] if the server refuses it, and
    /// [`Error::Unavailable`] if the connection is at fault. The error is cleared when that message
    /// leaves the outbox.
    pub fn last_error(&self) -> Option<Error> {
        let outage = self.shared.pool.failure().map(Error::Unavailable);
        let queue = self.shared.queue.lock();
        if queue.messages.is_empty() {
            return None;
        }
        match &queue.failure {
            Some((_, Fault::Failed(cause))) => Some(Error::Failed(cause.clone())),
            Some((_, fault)) => outage.or_else(|| Some(Error::Unavailable(fault.to_string()))),
            None => outage,
        }
    }

    /// The oldest message, if the server refused it when it was last sent. It is tried again for
    /// ever, and holds up the rest until you [remove](Outbox::remove_by_id) it.
    pub fn refusal(&self) -> Option<Refusal> {
        let queue = self.shared.queue.lock();
        let Some((id, Fault::Failed(cause))) = &queue.failure else {
            return None;
        };
        Some(Refusal {
            id: MessageId(*id),
            message: queue.messages.get(id)?.clone(),
            cause: cause.clone(),
        })
    }
}

impl<C: Publisher> Drop for Outbox<C> {
    /// Unlocks the file now, so that it can be opened again before the background task has ended.
    fn drop(&mut self) {
        self.shared.queue.lock().journal = None;
    }
}

impl<C: Publisher> fmt::Debug for Outbox<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Outbox")
            .field("len", &self.len())
            .finish_non_exhaustive()
    }
}

impl<C: Publisher> fmt::Debug for OutboxBuilder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OutboxBuilder")
            .field("limits", &self.limits)
            .field("file", &self.file)
            .finish_non_exhaustive()
    }
}
