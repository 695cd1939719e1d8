//! A pool's options.

use std::{fmt, io, net::SocketAddr, sync::Arc, time::Duration};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::watch;
use waypost_api::Address;

use super::{
    Connector, Event, Source,
    driver::{Listener, Resolver, Shared, Snapshot},
    handle::{Inner, Pool},
    plan::{Plan, Policy, Retry},
};
use crate::{
    Backoff, Error,
    servers::{Selector, Server, Shuffled, parse_servers},
    task::Task,
};

/// The options of a [`Pool`].
#[must_use]
pub struct PoolBuilder<C> {
    connector: Arc<C>,
    servers: Option<Result<Vec<Server>, Error>>,
    source: Option<Source>,
    policy: Policy,
    selector: Box<dyn Selector>,
    resolver: Resolver,
    listeners: Vec<Listener>,
    connect_timeout: Duration,
}

impl<C: Connector> Pool<C> {
    /// Starts a pool that holds one connection in all, as to a broker.
    pub fn builder(connector: C) -> PoolBuilder<C> {
        Self::with_shared_connector(Arc::new(connector))
    }

    /// Like [`Pool::builder`], for a connector that several pools share.
    pub(crate) fn with_shared_connector(connector: Arc<C>) -> PoolBuilder<C> {
        PoolBuilder {
            connector,
            servers: None,
            source: None,
            policy: Policy {
                max_servers: 1,
                per_server: 1,
                backoff: Backoff::QUICK,
                retry: Retry::ForEver,
                discover: true,
            },
            selector: Box::new(Shuffled::default()),
            resolver: Box::new(|address| {
                async move { Ok(tokio::net::lookup_host(address.as_str()).await?.collect()) }.boxed()
            }),
            listeners: Vec::new(),
            connect_timeout: Duration::from_secs(2),
        }
    }
}

impl<C: Connector> PoolBuilder<C> {
    /// Sets the servers, as `host:port` or [`Server`]s. If the pool also follows a source, these
    /// are used until the source answers.
    pub fn servers<S: TryInto<Server, Error: ToString>>(self, servers: impl IntoIterator<Item = S>) -> Self {
        Self {
            servers: Some(parse_servers(servers)),
            ..self
        }
    }

    /// Takes its servers from a service, as in `.follow(client.service("nats"))`.
    pub fn follow(self, source: impl Into<Source>) -> Self {
        Self {
            source: Some(source.into()),
            ..self
        }
    }

    /// How many connections to hold to each server that is in use. The default is one.
    pub fn connections(self, per_server: usize) -> Self {
        Self {
            policy: Policy {
                per_server,
                ..self.policy
            },
            ..self
        }
    }

    /// How many servers to use at once. The default is one, as suits a broker. A server that has
    /// gone silent does not count, so the pool connects to another while calls still wait for it.
    pub fn max_servers(self, servers: usize) -> Self {
        Self {
            policy: Policy {
                max_servers: servers,
                ..self.policy
            },
            ..self
        }
    }

    /// How to choose the next server. The default is [`Shuffled`].
    pub fn selector(self, selector: impl Selector) -> Self {
        Self {
            selector: Box::new(selector),
            ..self
        }
    }

    /// The delays between attempts. The default is [`Backoff::QUICK`].
    pub fn backoff(self, backoff: Backoff) -> Self {
        Self {
            policy: Policy { backoff, ..self.policy },
            ..self
        }
    }

    /// Sets when the pool gives up connecting. The default is never.
    pub fn retry(self, retry: Retry) -> Self {
        Self {
            policy: Policy { retry, ..self.policy },
            ..self
        }
    }

    /// Whether servers that connections advertise join the pool. On by default.
    pub fn discover(self, discover: bool) -> Self {
        Self {
            policy: Policy {
                discover,
                ..self.policy
            },
            ..self
        }
    }

    /// How long a lookup, or connecting to one address, may take. The default is 2 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self {
            connect_timeout,
            ..self
        }
    }

    /// Resolves host names in the place of the system. It is asked before every attempt.
    pub fn resolver<F>(self, resolve: impl Fn(Address) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<Vec<SocketAddr>>> + Send + 'static,
    {
        Self {
            resolver: Box::new(move |address| resolve(address).boxed()),
            ..self
        }
    }

    /// Adds a listener, which hears every event in order from the first. It must not block.
    pub fn on_event(mut self, listener: impl Fn(&Event) + Send + Sync + 'static) -> Self {
        self.listeners.push(Box::new(listener));
        self
    }

    /// Starts connecting in the background, on the current runtime.
    pub fn build(self) -> Result<Pool<C>, Error> {
        let Self {
            connector,
            servers,
            source,
            policy,
            selector,
            resolver,
            listeners,
            connect_timeout,
        } = self;
        let servers = servers.transpose()?;
        let source = source.map(|source| source.0).transpose()?;
        if servers.is_none() && source.is_none() {
            return Err(Error::Invalid("a pool needs servers, or something to follow".into()));
        }
        if policy.max_servers == 0 || policy.per_server == 0 {
            return Err(Error::Invalid("a pool needs at least one connection".into()));
        }
        crate::task::check_runtime()?;
        let shared = Arc::new(Shared {
            connector,
            resolver,
            listeners,
            connect_timeout,
            plan: Mutex::new(Plan::new(policy, selector, fastrand::Rng::new())),
            snapshot: watch::Sender::new(Snapshot {
                links: Vec::new(),
                expects_a_server: false,
                halt: None,
                has_connected: false,
                have_all_failed: false,
                failure: None,
            }),
            calls_in_flight: watch::Sender::new(0),
            next_connection: Default::default(),
            latency: Default::default(),
            replan: Default::default(),
        });
        shared.update(|plan, _| plan.replace(servers.unwrap_or_default()));
        let mut tasks = vec![Task::spawn(shared.clone().drive())];
        let pool = shared.clone();
        let on_servers = move |servers: Result<Vec<Server>, Error>| {
            pool.update(|plan, _| match servers {
                Ok(servers) => plan.replace(servers),
                Err(error) => plan.events.push(Event::SourceFailed { error }),
            });
        };
        if let Some(follow) = source {
            tasks.push(Task::spawn(follow(Box::new(on_servers))));
        }
        Ok(Pool(Arc::new(Inner {
            shared,
            tasks: tokio::sync::Mutex::new(tasks),
            #[cfg(feature = "outbox")]
            outboxes: Arc::new(()),
        })))
    }
}

impl<C> fmt::Debug for PoolBuilder<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PoolBuilder")
            .field("servers", &self.servers)
            .field("policy", &self.policy)
            .finish_non_exhaustive()
    }
}
