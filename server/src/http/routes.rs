//! Says which handler each request goes to.

use std::sync::{Arc, LazyLock};

use axum::{
    Router,
    extract::{Request, State},
    http::Method,
    response::{IntoResponse, Response},
    routing::{MethodRouter, delete, get, post, put},
};
use tower_service::Service;

use super::{
    admission::class_of,
    app::{App, HttpResult},
    backup,
    body::{Received, receive},
    changes,
    fallback::{no_route, wrong_method},
    forward, history, leases, lists, manual, members, metrics, openapi, operations, sections, snapshot, tokens, txn,
    ui, views, watch,
};
use crate::{
    limits::{SMALL_BODY_BYTES, VALUE_BYTES},
    service::{Class, FORWARDED_ROOT, Principal},
};

type Table = Vec<(&'static str, MethodRouter<Arc<App>>)>;

/// Returns the routes that members and relays both answer.
fn answered_everywhere() -> Table {
    vec![
        ("/v1/sections/{*name}", get(sections::get)),
        ("/v1/snapshot", get(snapshot::snapshot)),
        ("/v1/names", get(lists::names)),
        ("/v1/changes", get(changes::changes)),
        ("/v1/watch", get(watch::watch)),
        ("/v1/services", get(lists::services)),
        ("/v1/services/{service}", get(views::service)),
        ("/v1/clusters", get(lists::clusters)),
        ("/v1/clusters/{cluster}", get(views::cluster)),
        ("/v1/rollouts/{*name}", get(views::rollout)),
        ("/v1/whoami", get(tokens::whoami)),
        ("/v1/usage", get(tokens::usage)),
        // A relay answers these two with a refusal.
        ("/v1/recover", post(members::recover)),
        ("/v1/restore", post(backup::restore)),
        ("/v1/status", get(operations::status)),
        ("/livez", get(operations::livez)),
        ("/healthz", get(operations::healthz)),
        ("/readyz", get(operations::readyz)),
        ("/metrics", get(metrics::metrics)),
        ("/openapi.json", get(openapi::document)),
        ("/docs", get(openapi::viewer)),
        ("/ui", get(ui::page)),
    ]
}

/// Returns the routes that only members answer. A relay forwards them.
fn forwarded_by_relays() -> Table {
    vec![
        (
            "/v1/sections/{*name}",
            put(sections::put).patch(sections::patch).delete(sections::delete),
        ),
        ("/v1/history/{*name}", get(history::history).delete(history::purge)),
        ("/v1/txn", post(txn::txn)),
        ("/v1/log", get(history::log)),
        ("/v1/events", get(history::events)),
        ("/v1/metrics", get(metrics::named_metrics)),
        (
            "/v1/leases",
            post(leases::grant).get(leases::list).delete(leases::revoke_all),
        ),
        ("/v1/leases/{id}", get(leases::get).delete(leases::revoke)),
        ("/v1/leases/{id}/renew", post(leases::renew)),
        ("/v1/members", get(members::list)),
        ("/v1/members/{name}", delete(members::remove)),
        ("/v1/members/{name}/lead", post(members::lead)),
        ("/v1/backup", get(backup::backup)),
        ("/v1/tokens", get(tokens::list).post(tokens::create)),
        ("/v1/tokens/{name}", delete(tokens::revoke).patch(tokens::edit)),
        ("/v1/tokens/{name}/rotate", post(tokens::rotate)),
    ]
}

/// Returns the pattern of the route that `path` belongs to, or `other`. It is a label with few values, and no user's text.
pub(super) fn pattern_of(path: &str) -> &'static str {
    static PATTERNS: LazyLock<Vec<(&str, String)>> = LazyLock::new(|| {
        let routes = answered_everywhere().into_iter().chain(forwarded_by_relays());
        routes.map(|(pattern, _)| (pattern, pattern.replace('*', ""))).collect()
    });
    let matches = |pattern: &str| {
        let mut segments = path.split('/');
        for wanted in pattern.split('/') {
            match segments.next() {
                Some(_) if wanted.starts_with("{*") => return true,
                Some(segment) if segment == wanted || wanted.starts_with('{') => {}
                _ => return false,
            }
        }
        segments.next().is_none()
    };
    let found = PATTERNS.iter().find(|(pattern, _)| matches(pattern));
    found.map_or("other", |(_, label)| label)
}

fn add(mut router: Router<Arc<App>>, table: Table) -> Router<Arc<App>> {
    for (path, methods) in table {
        // A wildcard needs at least one character, and an empty name should get the handler's error.
        if let Some(without_name) = path.strip_suffix("{*name}") {
            router = router.route(without_name, methods.clone());
        }
        router = router.route(path, methods);
    }
    router
}

pub(super) fn router(app: Arc<App>) -> Router {
    let files = vec![
        ("/ui/{*name}", get(ui::file)),
        ("/docs/{*name}", get(openapi::viewer_file)),
        ("/manual", get(manual::file)),
        ("/manual/{*name}", get(manual::file)),
    ];
    let common = add(add(Router::new(), files), answered_everywhere());
    let router = if let Some(proxy) = app.service.proxy() {
        let forward = move |app, request, body| forward::forward(app, proxy, request, body);
        common.method_not_allowed_fallback(forward.clone()).fallback(forward)
    } else {
        add(common, forwarded_by_relays())
            .method_not_allowed_fallback(wrong_method)
            .fallback(no_route)
    };
    router.with_state(app)
}

/// Whether a request for `path` is for the foreign API's handlers.
pub(super) fn is_foreign(app: &App, path: &str) -> bool {
    app.speaks_foreign || (path.starts_with(FORWARDED_ROOT) && !app.service.is_relay())
}

async fn call_foreign(app: &App, who: Principal, request: Request) -> HttpResult {
    let (head, body) = request.into_parts();
    let mut received = None;
    if !head.method.is_safe() {
        let limit = match class_of(&who, &head.method, head.uri.path(), &head.headers) {
            Class::Ordinary => VALUE_BYTES,
            _ => SMALL_BODY_BYTES,
        };
        let Received { bytes, permit } = Box::pin(receive(app, &who, &head, body, limit)).await?;
        received = Some((bytes, permit));
    }
    let handler = if app.speaks_foreign {
        &app.foreign.answer
    } else {
        &app.foreign.answer_forwarded
    };
    handler(who, head, received).await
}

/// Passes an authenticated request to its handler. The two commonest kinds skip the router, which costs a tenth of a read.
pub(super) async fn call(app: &Arc<App>, router: &Router, mut request: Request, who: Principal) -> Response {
    if is_foreign(app, request.uri().path()) {
        return Box::pin(call_foreign(app, who, request)).await.into_response();
    }
    let is_section = request.uri().path().starts_with("/v1/sections/");
    match *request.method() {
        Method::GET if is_section => Box::pin(sections::get(State(app.clone()), who, request))
            .await
            .into_response(),
        Method::PUT if is_section && !app.service.is_relay() => {
            Box::pin(sections::put(State(app.clone()), who, request))
                .await
                .into_response()
        }
        _ => {
            request.extensions_mut().insert(who);
            router.clone().call(request).await.into_response()
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// A black-box test compares the methods.
    #[test]
    fn the_document_has_every_route_and_no_other() {
        let paths = answered_everywhere()
            .into_iter()
            .map(|(path, _)| path)
            .chain(forwarded_by_relays().into_iter().map(|(path, _)| path));
        let routed: BTreeSet<String> = paths.map(|path| path.replace('*', "")).collect();
        assert_eq!(
            routed,
            openapi::build(Default::default()).paths.paths.into_keys().collect()
        );
    }
}
