//! Which handler a request goes to.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{Method, Uri},
    response::{IntoResponse, Response},
    routing::{MethodRouter, delete, get, post, put},
};
use tower_service::Service;
use waypost_api::Code;

use super::{
    App, MemberApp, Source, backup, changes, forward, history, leases, lists, members, metrics, openapi, operations,
    query, sections, snapshot, tokens, txn, ui, views, watch,
};
use crate::refusal::Refusal;

type Table<State> = Vec<(&'static str, MethodRouter<Arc<State>>)>;

/// What members and relays both answer.
fn reading() -> Table<App> {
    vec![
        ("/v1/sections/{*name}", get(sections::get)),
        ("/v1/snapshot", get(snapshot::snapshot)),
        ("/v1/changes", get(changes::changes)),
        ("/v1/watch", get(watch::watch)),
        ("/v1/services", get(lists::services)),
        ("/v1/services/{service}", get(views::service)),
        ("/v1/clusters", get(lists::clusters)),
        ("/v1/clusters/{cluster}", get(views::cluster)),
        ("/v1/rollouts/{*name}", get(views::rollout)),
        ("/v1/whoami", get(tokens::whoami)),
        ("/v1/status", get(operations::status)),
        ("/healthz", get(operations::healthz)),
        ("/readyz", get(operations::readyz)),
        ("/metrics", get(metrics::metrics)),
        ("/openapi.json", get(openapi::document)),
        ("/ui", get(ui::page)),
    ]
}

/// What a relay forwards.
fn for_members() -> Table<MemberApp> {
    vec![
        ("/v1/sections/{*name}", put(sections::put).patch(sections::patch).delete(sections::delete)),
        ("/v1/history/{*name}", get(history::history)),
        ("/v1/txn", post(txn::txn)),
        ("/v1/log", get(history::log)),
        ("/v1/leases", post(leases::grant)),
        ("/v1/leases/{id}", get(leases::get).delete(leases::revoke)),
        ("/v1/leases/{id}/renew", post(leases::renew)),
        ("/v1/members", get(members::list)),
        ("/v1/members/{name}", delete(members::remove)),
        ("/v1/members/{name}/lead", post(members::lead)),
        ("/v1/recover", post(members::recover)),
        ("/v1/backup", get(backup::backup)),
        ("/v1/restore", post(backup::restore)),
        ("/v1/tokens", get(tokens::list).post(tokens::create)),
        ("/v1/tokens/{name}", delete(tokens::revoke)),
        ("/v1/tokens/{name}/rotate", post(tokens::rotate)),
    ]
}

fn router<State: Send + Sync + 'static>(table: Table<State>) -> Router<Arc<State>> {
    table.into_iter().fold(Router::new(), |router, (path, methods)| match path.strip_suffix("{*name}") {
        // A wildcard needs one character, and an empty name deserves its own error.
        Some(bare) => router.route(bare, methods.clone()).route(path, methods),
        None => router.route(path, methods),
    })
}

pub(super) struct Routes {
    app: Arc<App>,
    member: Option<Arc<MemberApp>>,
    router: Router,
}

impl Routes {
    pub(super) fn new(app: Arc<App>) -> Self {
        let member = match app.source.clone() {
            Source::Member { group, store } => Some(Arc::new(MemberApp { app: app.clone(), group, store })),
            Source::Relay(_) => None,
        };
        let common = router(reading()).merge(router(vec![("/ui/{*name}", get(ui::file))])).merge(openapi::viewer());
        let router = match member.clone() {
            Some(member) => common
                .merge(router(for_members()).with_state(member))
                .method_not_allowed_fallback(wrong_method)
                .fallback(no_route),
            None => common.method_not_allowed_fallback(forward::rest).fallback(forward::rest),
        };
        Self { router: router.with_state(app.clone()), app, member }
    }

    pub(super) async fn call(&self, request: Request) -> Response {
        // Nearly all requests are these two, and the router's boxes would add a tenth to their cost.
        match (request.uri().path().starts_with("/v1/sections/"), request.method(), &self.member) {
            (true, &Method::GET, _) => sections::get(State(self.app.clone()), request).await.into_response(),
            (true, &Method::PUT, Some(member)) => sections::put(State(member.clone()), request).await.into_response(),
            _ => self.router.clone().call(request).await.into_response(),
        }
    }
}

pub(super) async fn wrong_method(method: Method) -> Refusal {
    Refusal::new(
        Code::MethodNotAllowed,
        format!("this route does not take {method}; the Allow header lists what it takes"),
    )
}

pub(super) async fn no_route(uri: Uri) -> Refusal {
    let path = query::shown(uri.path());
    Refusal::new(Code::NotFound, format!("there is no route {path}; /docs lists the routes, and /ui is the dashboard"))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A black-box test compares the methods.
    #[test]
    fn the_document_has_every_route_and_no_other() {
        let paths = reading().into_iter().map(|(path, _)| path).chain(for_members().into_iter().map(|(path, _)| path));
        let routed: BTreeSet<String> = paths.map(|path| path.replace('*', "")).chain(["/docs".into()]).collect();
        assert_eq!(routed, openapi::build().paths.paths.into_keys().collect());
    }
}
