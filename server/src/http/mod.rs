//! The HTTP API: parse, call, encode. One file a resource.

mod backup;
mod body;
mod caller;
mod changes;
mod connections;
mod events;
mod forward;
mod gate;
mod history;
mod http2;
mod leases;
mod lists;
mod members;
mod metrics;
mod openapi;
mod operations;
mod prometheus;
mod query;
mod read;
mod respond;
mod routes;
mod sections;
mod snapshot;
mod socket;
mod tokens;
mod turn_away;
mod txn;
mod ui;
mod views;
mod watch;
mod write;

use std::{ops::Deref, sync::Arc};

use axum::{extract::State, response::Response};
use tokio::sync::Semaphore;

pub(crate) use self::{
    connections::{Capacity, Server},
    gate::Allowed,
};
use self::{
    metrics::Metrics,
    routes::{Routes, no_route, wrong_method},
};
use crate::{
    consensus::Group,
    feed::{Feed, ViewCache},
    limits::WRITES_IN_FLIGHT_BYTES,
    refusal::Refusal,
    security::Security,
    source::Source,
    storage::Store,
};

/// What every handler has at hand.
pub(crate) struct App {
    source: Source,
    feed: Arc<Feed>,
    security: Arc<Security>,
    allowed: Allowed,
    views: ViewCache,
    metrics: Metrics,
    /// One permit for each byte of the writes under way.
    write_budget: Arc<Semaphore>,
    capacity: Capacity,
}

/// What the handlers that a relay lacks have at hand.
struct MemberApp {
    app: Arc<App>,
    group: Arc<Group>,
    store: Arc<Store>,
}

impl Deref for MemberApp {
    type Target = App;

    fn deref(&self) -> &App {
        &self.app
    }
}

type Shared = State<Arc<App>>;
type OnMember = State<Arc<MemberApp>>;
type Answer = Result<Response, Refusal>;

impl App {
    pub(crate) fn new(
        source: Source,
        feed: Arc<Feed>,
        security: Arc<Security>,
        allowed: Allowed,
        capacity: Capacity,
    ) -> Self {
        Self {
            source,
            feed,
            security,
            allowed,
            capacity,
            views: ViewCache::default(),
            metrics: Metrics::new(),
            write_budget: Arc::new(Semaphore::new(WRITES_IN_FLIGHT_BYTES)),
        }
    }
}
