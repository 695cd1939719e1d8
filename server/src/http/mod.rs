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
mod sections;
mod snapshot;
mod socket;
mod source;
mod tokens;
mod txn;
mod views;
mod watch;
mod write;

use std::{ops::Deref, sync::Arc};

use axum::{
    Router,
    extract::{Request, State},
    http::{Method, Uri},
    response::{IntoResponse, Response},
    routing::{delete, get, post, put},
};
use tokio::sync::Semaphore;
use tower_service::Service;
use waypost_api::Code;

use self::metrics::Metrics;
pub(crate) use self::{
    connections::{Capacity, Server},
    gate::Allowed,
    source::Source,
};
use crate::{
    consensus::Group,
    feed::{Feed, ViewCache},
    limits::WRITES_IN_FLIGHT_BYTES,
    refusal::Refusal,
    security::Security,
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

struct Routes {
    app: Arc<App>,
    member: Option<Arc<MemberApp>>,
    router: Router,
}

impl Routes {
    fn new(app: Arc<App>) -> Self {
        let member = match app.source.clone() {
            Source::Member { group, store } => Some(Arc::new(MemberApp { app: app.clone(), group, store })),
            Source::Relay(_) => None,
        };
        Self { router: router(app.clone(), member.clone()), app, member }
    }

    async fn call(&self, request: Request) -> Response {
        // Nearly all requests are these two, and the router's boxes would add a tenth to their cost.
        match (request.uri().path().starts_with("/v1/sections/"), request.method(), &self.member) {
            (true, &Method::GET, _) => sections::get(State(self.app.clone()), request).await.into_response(),
            (true, &Method::PUT, Some(member)) => sections::put(State(member.clone()), request).await.into_response(),
            _ => self.router.clone().call(request).await.into_response(),
        }
    }
}

fn router(app: Arc<App>, member: Option<Arc<MemberApp>>) -> Router {
    let reading = Router::new()
        // A wildcard needs one character, and an empty name deserves its own error.
        .route("/v1/sections/", get(sections::get))
        .route("/v1/sections/{*name}", get(sections::get))
        .route("/v1/snapshot", get(snapshot::snapshot))
        .route("/v1/changes", get(changes::changes))
        .route("/v1/watch", get(watch::watch))
        .route("/v1/services", get(lists::services))
        .route("/v1/services/{service}", get(views::service))
        .route("/v1/clusters", get(lists::clusters))
        .route("/v1/clusters/{cluster}", get(views::cluster))
        .route("/v1/rollouts/", get(views::rollout))
        .route("/v1/rollouts/{*name}", get(views::rollout))
        .route("/v1/whoami", get(tokens::whoami))
        .route("/v1/status", get(operations::status))
        .route("/healthz", get(operations::healthz))
        .route("/readyz", get(operations::readyz))
        .route("/metrics", get(metrics::metrics))
        .merge(openapi::routes());
    let routes = match member {
        Some(member) => reading
            .merge(member_routes().with_state(member))
            .method_not_allowed_fallback(wrong_method)
            .fallback(no_route),
        None => reading.method_not_allowed_fallback(forward::rest).fallback(forward::rest),
    };
    routes.with_state(app)
}

fn member_routes() -> Router<Arc<MemberApp>> {
    let section = put(sections::put).patch(sections::patch).delete(sections::delete);
    Router::new()
        .route("/v1/sections/", section.clone())
        .route("/v1/sections/{*name}", section)
        .route("/v1/history/", get(history::history))
        .route("/v1/history/{*name}", get(history::history))
        .route("/v1/txn", post(txn::txn))
        .route("/v1/log", get(history::log))
        .route("/v1/leases", post(leases::grant))
        .route("/v1/leases/{id}", get(leases::get).delete(leases::revoke))
        .route("/v1/leases/{id}/renew", post(leases::renew))
        .route("/v1/members", get(members::list))
        .route("/v1/members/{name}", delete(members::remove))
        .route("/v1/members/{name}/lead", post(members::lead))
        .route("/v1/recover", post(members::recover))
        .route("/v1/backup", get(backup::backup))
        .route("/v1/restore", post(backup::restore))
        .route("/v1/tokens", get(tokens::list).post(tokens::create))
        .route("/v1/tokens/{name}", delete(tokens::revoke))
        .route("/v1/tokens/{name}/rotate", post(tokens::rotate))
}

async fn wrong_method(method: Method) -> Refusal {
    Refusal::new(
        Code::MethodNotAllowed,
        format!("this route does not take {method}; the Allow header lists what it takes"),
    )
}

async fn no_route(uri: Uri) -> Refusal {
    Refusal::new(Code::NotFound, format!("there is no route {}; /docs lists the routes", query::shown(uri.path())))
}
