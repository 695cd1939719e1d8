//! Checks every request before it is routed: its origin, its host, the server's limits, and its token. It counts
//! those that are refused.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    Router,
    extract::Request,
    http::{HeaderValue, Method, StatusCode, Version, header, uri::Authority},
    response::{IntoResponse, Response},
};
use tower_service::Service;
use waypost_api::Code;

use super::{
    admission::{Arrival, class_of},
    app::{App, HttpResult},
    events,
    headers::credentials,
    routes,
};
use crate::{
    error::{ApiError, quoted},
    service::{Class, Principal, Refused, claimed_name},
};

/// Where a request comes from, as its `Origin` header says.
enum Origin {
    /// It is not from a web page, or is from one of this server's own.
    Own,
    /// It is from one of this server's pages, served through a proxy at this site.
    OwnBehindProxy(String),
    /// It is from a page that `--cors-origin` allows.
    Allowed(HeaderValue),
}

/// Who has sent a request, as far as that is known.
enum Sender {
    Unknown,
    /// Its secret does not work, and is in the form of one of the token with this name.
    Claims(String),
    Known(Principal),
}

/// Answers a request, which came from `address` for the route `pattern`.
pub(super) async fn handle(
    app: &Arc<App>,
    router: &Router,
    request: Request,
    arrival: &Arrival,
    address: SocketAddr,
    pattern: &'static str,
) -> Response {
    let mut sender = Sender::Unknown;
    let mut response = match check_origin(app, &request) {
        Err(error) => error.into_response(),
        Ok(origin) => {
            let mut response = match &origin {
                Origin::Allowed(_) if request.method() == Method::OPTIONS => preflight(),
                _ => authenticate_and_route(app, router, request, arrival, &origin, &mut sender)
                    .await
                    .into_response(),
            };
            if let Origin::Allowed(origin) = origin {
                add_cors_headers(&mut response, origin);
            }
            response
        }
    };
    if let Some(error) = response.extensions().get::<ApiError>() {
        let token = match &sender {
            Sender::Unknown => None,
            Sender::Claims(name) => Some(name.as_str()),
            Sender::Known(who) => Some(who.name()),
        };
        app.service.refusals().record(Refused {
            token,
            address,
            route: pattern,
            error,
        });
    }
    if app.speaks_foreign {
        app.foreign.reword(&mut response);
    }
    // Without this header, a cache may keep a 404 or a probe's answer after it has stopped being true.
    response
        .headers_mut()
        .entry(header::CACHE_CONTROL)
        .or_insert(HeaderValue::from_static("no-store"));
    response
}

async fn authenticate_and_route(
    app: &Arc<App>,
    router: &Router,
    request: Request,
    arrival: &Arrival,
    origin: &Origin,
    sender: &mut Sender,
) -> HttpResult {
    let path = request.uri().path();
    let admission = app.service.admission();
    if !app.speaks_foreign && !path.starts_with("/v1") {
        // Probes are served whatever the load, so that a busy server does not look dead.
        if let Arrival::OverLimit(overload) = arrival
            && !matches!(path, "/livez" | "/healthz" | "/readyz")
        {
            return Err(overload.refusal(admission, None));
        }
        check_host(app, &request, origin)?;
        return Ok(router.clone().call(request).await.into_response());
    }
    let mut credentials = credentials(request.headers());
    let foreign_secret;
    if app.speaks_foreign {
        foreign_secret = (app.foreign.secret)(request.uri(), request.headers());
        let default_secret = app.foreign.default_secret.as_deref();
        credentials.secret = foreign_secret.as_deref().or(credentials.secret).or(default_secret);
    }
    let secret = credentials.secret;
    let who = match (app.service.authenticate(credentials).await, arrival) {
        (Ok(who), _) => who,
        (Err(_), Arrival::OverLimit(overload)) => {
            return events::refuse_unrouted(&app.service, &request, overload.refusal(admission, None));
        }
        (Err(error), _) => {
            if let Some(name) = secret.and_then(claimed_name) {
                *sender = Sender::Claims(name.into());
            }
            return events::refuse_unrouted(&app.service, &request, error);
        }
    };
    *sender = Sender::Known(who.clone());
    // This comes second, because a relay has only now learned whether the group has tokens.
    check_host(app, &request, origin)?;
    let Err(refusal) = arrival.admit(admission, &who) else {
        return route(app, router, request, who).await;
    };
    // Renewals and admins' commands are served even so. Either way the connection may not stay.
    let has_own_connection = request.version() < Version::HTTP_2;
    let answer = match class_of(&who, request.method(), path, request.headers()) {
        Class::Ordinary => events::refuse_unrouted(&app.service, &request, refusal),
        Class::Renewal | Class::Admin => Box::pin(route(app, router, request, who)).await,
    };
    let mut response = answer.into_response();
    if has_own_connection {
        response
            .headers_mut()
            .insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    Ok(response)
}

async fn route(app: &Arc<App>, router: &Router, request: Request, who: Principal) -> HttpResult {
    let is_read = request.method().is_safe();
    let response = routes::call(app, router, request, who.clone()).await;
    // A read may have brought this server up to date with a revocation. A write's secret is checked as it applies.
    if response.status() == StatusCode::FORBIDDEN {
        Box::pin(app.service.confirm_grants(&who)).await?;
    } else if is_read {
        who.check_current()?;
    }
    Ok(response)
}

/// Refuses a request from a web page that may not use this server.
fn check_origin(app: &App, request: &Request) -> Result<Origin, ApiError> {
    let Some(origin) = request.headers().get(header::ORIGIN) else {
        return Ok(Origin::Own);
    };
    let text = String::from_utf8_lossy(origin.as_bytes());
    let site = text.split_once("://").map(|(_, site)| site);
    let is_own_site = site
        .zip(authority(request))
        .is_some_and(|(site, own)| site.eq_ignore_ascii_case(&own));
    // The dashboard's files are public, and a browser cannot add a header when it loads a module.
    let is_public_file = request.method().is_safe() && request.uri().path().starts_with("/ui/");
    if is_own_site || is_public_file {
        return Ok(Origin::Own);
    }
    if is_listed(&app.config.allowed_origins, &text) {
        return Ok(Origin::Allowed(origin.clone()));
    }
    if let Some(site) = site
        && is_same_origin_behind_proxy(request)
    {
        return Ok(Origin::OwnBehindProxy(site.into()));
    }
    let detail = format!(
        "pages from {} may not use this server; allow them with --cors-origin",
        quoted(&text)
    );
    Err(ApiError::new(Code::Forbidden, detail))
}

/// Whether the browser vouches that the request comes from a page of the site that it was sent to.
///
/// A proxy may rewrite `Host`, and then that cannot be compared with `Origin`. Browsers send
/// `Sec-Fetch-Site` only over HTTPS and to localhost, so the dashboard adds a header of its own. A
/// foreign page can send that header only after a preflight, which is refused.
fn is_same_origin_behind_proxy(request: &Request) -> bool {
    let headers = request.headers();
    headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin") || headers.contains_key("waypost-dashboard")
}

fn preflight() -> Response {
    let headers = [
        (header::ACCESS_CONTROL_ALLOW_METHODS, "GET, PUT, PATCH, POST, DELETE"),
        (
            header::ACCESS_CONTROL_ALLOW_HEADERS,
            "authorization, cache-control, content-type, idempotency-key, if-match, if-none-match, last-event-id",
        ),
        (header::ACCESS_CONTROL_MAX_AGE, "600"),
    ];
    (StatusCode::NO_CONTENT, headers).into_response()
}

fn add_cors_headers(response: &mut Response, origin: HeaderValue) {
    let headers = response.headers_mut();
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(
        header::ACCESS_CONTROL_EXPOSE_HEADERS,
        HeaderValue::from_static("etag, retry-after, waypost-cursor"),
    );
    headers.append(header::VARY, HeaderValue::from_static("origin"));
}

/// While a caller needs no token, refuses a request that calls this server by an unknown host name.
///
/// This prevents DNS rebinding, in which a page points a name of its own at this server to get the same origin.
fn check_host(app: &App, request: &Request, origin: &Origin) -> Result<(), ApiError> {
    let has_default_token = app.speaks_foreign && app.foreign.default_secret.is_some();
    if !app.service.is_open() && !has_default_token {
        return Ok(());
    }
    let proxy_site = if let Origin::OwnBehindProxy(site) = origin {
        Some(site.as_str())
    } else {
        None
    };
    for host in authority(request).as_deref().into_iter().chain(proxy_site) {
        if !is_known_host(app, host) {
            let (why, cure) = if has_default_token {
                ("this agent has a default token", "drop that")
            } else {
                ("the group has no root token", "set one")
            };
            let detail = format!(
                "{why}, and this server does not know itself as {}; {cure}, or pass that name as --allow-host",
                quoted(host)
            );
            return Err(ApiError::new(Code::Forbidden, detail));
        }
    }
    Ok(())
}

/// Whether `authority` names this server. Any IP address does, since a page cannot rebind one.
fn is_known_host(app: &App, authority: &str) -> bool {
    let Ok(authority) = authority.parse::<Authority>() else {
        return false;
    };
    let host = authority.host().trim_end_matches('.');
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || host.eq_ignore_ascii_case("localhost")
        || is_listed(&app.config.allowed_hosts, host)
}

fn is_listed(list: &[String], text: &str) -> bool {
    list.iter()
        .any(|item| item == "*" || item.trim_end_matches('.').eq_ignore_ascii_case(text))
}

/// Returns the host and port that the request was sent to.
fn authority(request: &Request) -> Option<String> {
    let header = || {
        request
            .headers()
            .get(header::HOST)
            .map(|host| String::from_utf8_lossy(host.as_bytes()).into())
    };
    request.uri().authority().map(Authority::to_string).or_else(header)
}
