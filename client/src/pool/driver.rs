//! Carries out a pool's plan. One task makes the connections, and watches them for closing.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, atomic::AtomicUsize},
    time::Duration,
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep_until, timeout},
};
use waypost_api::Address;

use super::{
    Advertiser, Connector, Event, Target,
    link::Link,
    plan::{Attempt, Halt, Plan},
};
use crate::{
    Error,
    servers::{ConnectError, Latency, Server},
};

/// The reason that a call gives if it found no connection, and the pool knows of no cause.
pub(crate) const NO_CONNECTION: &str = "the pool has no connection";

pub(super) type Resolver = Box<dyn Fn(Address) -> BoxFuture<'static, io::Result<Vec<SocketAddr>>> + Send + Sync>;
pub(super) type Listener = Box<dyn Fn(&Event) + Send + Sync>;

/// The part of the plan that callers read, with the connections themselves.
pub(super) struct Snapshot<T> {
    /// The live connections. They are exactly those that the plan lists.
    pub(super) links: Vec<Link<T>>,
    /// Whether a connection is being made that is likely to work. A call waits for that one in
    /// preference to using a suspected server.
    pub(super) expects_a_server: bool,
    pub(super) halt: Option<Halt>,
    pub(super) has_connected: bool,
    /// Whether every server that the pool could use has failed at least once.
    pub(super) have_all_failed: bool,
    /// Why the last attempt failed, or why the source gave no servers, while there is no connection.
    pub(super) failure: Option<String>,
}

impl<T> Snapshot<T> {
    /// The error for a caller that gets no connection.
    pub(super) fn error(&self) -> Error {
        match self.halt {
            Some(Halt::Closed) => Error::Closed,
            _ => Error::Unavailable(self.failure.as_deref().unwrap_or(NO_CONNECTION).into()),
        }
    }
}

/// What a pool's handles share with the task that drives it.
pub(super) struct Shared<C: Connector> {
    pub(super) connector: Arc<C>,
    pub(super) resolver: Resolver,
    pub(super) listeners: Vec<Listener>,
    pub(super) connect_timeout: Duration,
    pub(super) plan: Mutex<Plan>,
    pub(super) snapshot: watch::Sender<Snapshot<C::Connection>>,
    pub(super) calls_in_flight: watch::Sender<usize>,
    /// Counts the calls, so that they take the connections in turn.
    pub(super) next_connection: AtomicUsize,
    pub(super) latency: Latency,
    /// Wakes the driver after the plan has changed.
    pub(super) replan: Notify,
}

impl<C: Connector> Shared<C> {
    /// Changes the plan, and makes callers and the driver see that.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Plan, Instant) -> T) -> T {
        self.update_with(None, change)
    }

    /// Brings the plan in line with a change in some server's health.
    pub(super) fn settle(&self) {
        self.update(|_, _| ());
    }

    /// Like [`Shared::update`], and also adds the connection `new`, if the plan accepts it.
    fn update_with<T>(
        &self,
        new: Option<(u64, &Arc<C::Connection>)>,
        change: impl FnOnce(&mut Plan, Instant) -> T,
    ) -> T {
        let mut plan = self.plan.lock();
        let now = Instant::now();
        let result = change(&mut plan, now);
        plan.settle(now);
        let mut retired = Vec::new();
        self.snapshot.send_modify(|snapshot| {
            if let Some((id, connection)) = new
                && let Some(health) = plan.health_of_connection(id)
            {
                snapshot.links.push(Link {
                    id,
                    connection: connection.clone(),
                    line: Arc::default(),
                    health,
                });
            }
            retired.extend(
                snapshot
                    .links
                    .extract_if(.., |link| !plan.connections.contains_key(&link.id)),
            );
            snapshot.expects_a_server = plan.expects_a_server();
            snapshot.halt = plan.halt;
            snapshot.has_connected = plan.has_connected;
            snapshot.have_all_failed = plan.roster.have_all_failed();
            for event in &plan.events {
                match event {
                    Event::AttemptFailed { server, error } => snapshot.failure = Some(format!("{server}: {error}")),
                    Event::SourceFailed { error } if plan.roster.all.is_empty() => {
                        snapshot.failure = Some(format!("the pool has no servers: {error}"));
                    }
                    _ => {}
                }
            }
            if !plan.connections.is_empty() {
                snapshot.failure = None;
            }
        });
        // Dropping a connection runs the user's code, which may come back here.
        drop(plan);
        drop(retired);
        self.replan.notify_one();
        result
    }

    pub(super) fn notify_listeners(&self) {
        let events = std::mem::take(&mut self.plan.lock().events);
        for event in events {
            tracing::debug!(?event, "pool");
            for listener in &self.listeners {
                listener(&event);
            }
        }
    }

    pub(super) async fn drive(self: Arc<Self>) {
        let mut watched = FuturesUnordered::new();
        // The attempt that is being carried out, and its id. With none, the future never ends.
        let mut connecting: BoxFuture<'_, _> = std::future::pending().boxed();
        let mut connecting_id = None;
        loop {
            self.notify_listeners();
            let attempt = self.plan.lock().attempt.clone();
            let planned_id = attempt.as_ref().map(|attempt| attempt.id);
            if connecting_id != planned_id {
                connecting_id = planned_id;
                connecting = self.attempt(attempt).boxed();
            }
            tokio::select! {
                biased;
                () = self.replan.notified() => {}
                Some(id) = watched.next() => self.update(|plan, now| plan.lost(id, now)),
                (id, result) = &mut connecting => {
                    connecting_id = None;
                    connecting = std::future::pending().boxed();
                    match result.map(Arc::new) {
                        Ok(connection) => {
                            self.update_with(Some((id, &connection)), |plan, now| plan.succeeded(id, now));
                            watched.push(self.watch(id, connection));
                        }
                        Err(error) => self.update(|plan, _| plan.failed(id, error)),
                    }
                    // A connector that fails without ever waiting must not starve the runtime.
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    /// Returns when the connection has closed, or the pool has let go of it.
    async fn watch(&self, id: u64, connection: Arc<C::Connection>) -> u64 {
        let mut snapshots = self.snapshot.subscribe();
        tokio::select! {
            () = self.connector.closed(&connection) => {}
            () = snapshots.wait_for(|snapshot| snapshot.links.iter().all(|link| link.id != id)).map(drop) => {}
        }
        id
    }

    async fn attempt(self: &Arc<Self>, attempt: Option<Attempt>) -> (u64, Result<C::Connection, ConnectError>) {
        let Some(Attempt { id, server, at }) = attempt else {
            return std::future::pending().await;
        };
        if at > Instant::now() {
            sleep_until(at).await;
        }
        (id, self.connect(server).await)
    }

    /// Connects to a server, by trying each address that its host resolves to.
    async fn connect(self: &Arc<Self>, server: Server) -> Result<C::Connection, ConnectError> {
        let late = |what: &str| ConnectError::new(format!("{what} took more than {:?}", self.connect_timeout));
        let sockets = timeout(self.connect_timeout, (self.resolver)(server.address.clone()))
            .await
            .map_err(|_| late("the name's lookup"))??;
        let pool = Arc::downgrade(self);
        let from = server.address.clone();
        let advertiser = Advertiser(Arc::new(move |servers| {
            if let Some(pool) = pool.upgrade() {
                pool.update(|plan, _| plan.advertise(&from, servers));
            }
        }));

        let mut error = ConnectError::new("the name has no address");
        for socket in sockets {
            let connect = async {
                let connection = self
                    .connector
                    .connect(Target {
                        server: server.clone(),
                        socket,
                        advertiser: advertiser.clone(),
                    })
                    .await?;
                self.connector.on_connect(&connection).await.map(|()| connection)
            };
            match timeout(self.connect_timeout, connect)
                .await
                .unwrap_or_else(|_| Err(late("connecting")))
            {
                Err(failure) if !failure.is_fatal => error = failure,
                result => return result,
            }
        }
        Err(error)
    }
}
