//! The handle through which a program uses a pool.

use std::{
    fmt,
    sync::{Arc, atomic::Ordering},
};

use super::{
    Connector,
    driver::Shared,
    in_use::InUse,
    link::{Needs, choose},
    plan::{Halt, Plan},
};
use crate::{
    Error,
    servers::{Candidate, Server, parse_servers},
    task::Task,
};

/// Stays connected to your servers, and hands each call to a live connection.
///
/// It reconnects in the background, one attempt at a time. Calls go around a server that has gone
/// silent, until it answers again. Clones share one pool, which stops when the last clone is dropped.
///
/// ```no_run
/// use tokio::{io::AsyncWriteExt, net::TcpStream, sync::Mutex};
/// use waypost_client::pool::{ConnectError, Connector, Pool, Target};
///
/// struct Lines;
///
/// impl Connector for Lines {
///     type Connection = Mutex<TcpStream>;
///
///     async fn connect(&self, target: Target) -> Result<Self::Connection, ConnectError> {
///         Ok(Mutex::new(TcpStream::connect(target.socket).await?))
///     }
/// }
///
/// # async fn run(client: waypost_client::Client) -> Result<(), waypost_client::Error> {
/// let pool = Pool::builder(Lines).follow(client.service("log")).build()?;
/// pool.call(|socket| async move { Ok(socket.lock().await.write_all(b"hello\n").await?) }).await?;
/// # Ok(())
/// # }
/// ```
pub struct Pool<C: Connector>(pub(super) Arc<Inner<C>>);

pub(super) struct Inner<C: Connector> {
    pub(super) shared: Arc<Shared<C>>,
    pub(super) tasks: tokio::sync::Mutex<Vec<Task>>,
    /// Each outbox on this pool holds a clone, so that they can count each other.
    #[cfg(feature = "outbox")]
    pub(super) outboxes: Arc<()>,
}

/// How long a call waits for a connection, if the pool has none.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Wait {
    No,
    UntilAnAttemptFails,
    WhileItReconnects,
    #[cfg(feature = "outbox")]
    UntilClosed,
}

/// The state of a pool's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// It is still trying for its first connection.
    NeverConnected,
    /// It has had a connection, has none now, and is trying.
    Connecting,
    /// At least one connection lives.
    Connected,
    /// It has been told to stop, and calls are still in flight.
    Disconnecting,
    /// It has been told to stop, or has given up.
    Disconnected,
}

impl<C: Connector> Pool<C> {
    /// Returns the pool's current state.
    pub fn state(&self) -> State {
        let now = self.0.shared.snapshot.borrow();
        match now.halt {
            Some(_) if *self.0.shared.calls_in_flight.borrow() > 0 => State::Disconnecting,
            Some(_) => State::Disconnected,
            None if !now.links.is_empty() => State::Connected,
            None if now.has_connected => State::Connecting,
            None => State::NeverConnected,
        }
    }

    /// Waits for a connection. It fails if the pool stops trying.
    pub async fn connected(&self) -> Result<(), Error> {
        let mut snapshots = self.0.shared.snapshot.subscribe();
        let _ = snapshots
            .wait_for(|now| !now.links.is_empty() || now.halt.is_some())
            .await;
        let now = snapshots.borrow();
        match now.halt {
            None => Ok(()),
            Some(_) => Err(now.error()),
        }
    }

    /// Every server, with what is known of it.
    pub fn servers(&self) -> Vec<Candidate> {
        self.0.shared.plan.lock().roster.all.clone()
    }

    /// Replaces the given servers, all at once. Those that stay keep their connections and
    /// counters. Connections to the others finish their calls and close.
    pub fn set_servers<S: TryInto<Server, Error: ToString>>(
        &self,
        servers: impl IntoIterator<Item = S>,
    ) -> Result<(), Error> {
        let servers = parse_servers(servers)?;
        self.0.shared.update(|plan, _| plan.replace(servers));
        Ok(())
    }

    /// Cuts any wait short, resets the backoff and clears fatal errors. It also resumes a pool that
    /// was disconnected or gave up. Live connections stay.
    pub fn reconnect_now(&self) {
        self.0.shared.update(Plan::reconnect_now);
    }

    /// Moves to one of the pool's servers. If that fails, the pool goes on as after any failure.
    pub fn reconnect_to(&self, server: impl AsRef<str>) -> Result<(), Error> {
        let server: Server = server.as_ref().parse()?;
        let is_usable = self
            .0
            .shared
            .update(|plan, now| plan.reconnect_to(&server.address, now));
        if is_usable {
            Ok(())
        } else {
            Err(Error::Invalid(format!(
                "{} is not in the pool, or is draining",
                server.address
            )))
        }
    }

    /// Stops trying, until [`Pool::reconnect_now`]. Connections finish their calls and close.
    pub fn disconnect(&self) {
        self.0.shared.update(|plan, _| plan.stop(Halt::Stopped));
    }

    /// Stops for good. It returns when the calls in flight have finished and no task is left.
    pub async fn close(&self) {
        self.0.shared.update(|plan, _| plan.stop(Halt::Closed));
        let mut tasks = self.0.tasks.lock().await;
        for task in tasks.drain(..) {
            task.stop().await;
        }
        self.0.shared.notify_listeners();
        let _ = self
            .0
            .shared
            .calls_in_flight
            .subscribe()
            .wait_for(|calls| *calls == 0)
            .await;
    }

    /// Takes the next live connection in turn. If there is none, it waits as `wait` says.
    pub(crate) async fn acquire(&self, wait: Wait) -> Result<InUse<C>, Error> {
        self.acquire_for(Needs::default(), wait).await
    }

    /// Like [`Pool::acquire`], for a call that can be repeated on another server.
    pub(crate) async fn acquire_for(&self, needs: Needs<'_>, wait: Wait) -> Result<InUse<C>, Error> {
        let shared = &self.0.shared;
        let mut snapshots = shared.snapshot.subscribe();
        loop {
            {
                let snapshot = snapshots.borrow_and_update();
                let turn = shared.next_connection.fetch_add(1, Ordering::Relaxed);
                let allows_suspected = wait == Wait::No || !snapshot.expects_a_server;
                if let Some((link, request)) = choose(&snapshot.links, turn, needs, allows_suspected) {
                    // The call is counted while the snapshot is held, so that `close` cannot miss it.
                    return Ok(InUse::new(shared.clone(), link, request));
                }
                let should_wait = match wait {
                    Wait::No => false,
                    Wait::UntilAnAttemptFails => snapshot.halt.is_none() && snapshot.failure.is_none(),
                    Wait::WhileItReconnects => snapshot.halt.is_none(),
                    #[cfg(feature = "outbox")]
                    Wait::UntilClosed => snapshot.halt != Some(Halt::Closed),
                };
                if !should_wait {
                    return Err(snapshot.error());
                }
            }
            // The sender lives in the pool, so this cannot fail.
            let _ = snapshots.changed().await;
        }
    }

    #[cfg(feature = "outbox")]
    pub(crate) fn outboxes(&self) -> &Arc<()> {
        &self.0.outboxes
    }

    #[cfg(feature = "outbox")]
    pub(crate) fn connector(&self) -> &C {
        &self.0.shared.connector
    }

    #[cfg(feature = "outbox")]
    pub(crate) async fn closed(&self) {
        let _ = self
            .0
            .shared
            .snapshot
            .subscribe()
            .wait_for(|now| now.halt == Some(Halt::Closed))
            .await;
    }

    /// Waits until the pool has had a connection, has tried every server in vain, or has stopped.
    #[cfg(feature = "outbox")]
    pub(crate) async fn first_round(&self) {
        let mut snapshots = self.0.shared.snapshot.subscribe();
        let _ = snapshots
            .wait_for(|now| now.has_connected || now.have_all_failed || now.halt.is_some())
            .await;
    }

    /// Why the pool has no connection, if it has none and knows a cause.
    pub(crate) fn failure(&self) -> Option<String> {
        self.0.shared.snapshot.borrow().failure.clone()
    }

    /// Fails if the pool is closed, and otherwise says whether it has ever had a connection.
    #[cfg(feature = "outbox")]
    pub(crate) fn has_connected(&self) -> Result<bool, Error> {
        let now = self.0.shared.snapshot.borrow();
        if now.halt == Some(Halt::Closed) {
            Err(Error::Closed)
        } else {
            Ok(now.has_connected)
        }
    }
}

impl<C: Connector> Clone for Pool<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C: Connector> fmt::Debug for Pool<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool")
            .field("state", &self.state())
            .finish_non_exhaustive()
    }
}
