//! Sends the requests that a relay does not answer itself to upstream, with the caller's own token.

use std::time::Duration;

use axum::{
    body::Body,
    extract::State,
    http::{HeaderName, Request, header, request::Parts},
};
use waypost_api::IDEMPOTENCY_KEY_HEADER;

use super::{
    app::{AppState, HttpResult},
    body::receive,
    fallback::{no_route, wrong_method},
};
use crate::{
    error::ApiError,
    limits::{TXN_BYTES, VALUE_BYTES},
    service::{Principal, Proxy},
};

const FORWARDED_HEADERS: [HeaderName; 7] = [
    header::ACCEPT,
    header::AUTHORIZATION,
    header::CONTENT_TYPE,
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    HeaderName::from_static("last-event-id"),
    HeaderName::from_static(IDEMPOTENCY_KEY_HEADER),
];

/// These describe the way upstream, and not the response. The leader's URL would lead clients past the relay.
const HOP_HEADERS: [HeaderName; 4] = [
    super::write::LEADER,
    header::CONNECTION,
    header::TRANSFER_ENCODING,
    HeaderName::from_static("keep-alive"),
];

pub(super) async fn forward(State(app): AppState, proxy: Proxy, given: Parts, body: Body) -> HttpResult {
    let path = given.uri.path();
    let who = match given.extensions.get::<Principal>() {
        Some(who) if path.starts_with("/v1/") => who,
        _ if given.method.is_safe() => return Err(no_route(given.uri).await),
        _ => return Err(wrong_method(given.method).await),
    };
    let mut body = receive(
        &app,
        who,
        &given,
        body,
        if path == "/v1/txn" { TXN_BYTES } else { VALUE_BYTES },
    )
    .await?;
    send(&proxy, who, &given, std::mem::take(&mut body.bytes), Duration::ZERO).await
}

/// Sends the request `given` upstream, which may hold it for `wait`.
pub(super) async fn send(proxy: &Proxy, who: &Principal, given: &Parts, body: Vec<u8>, wait: Duration) -> HttpResult {
    let path = given.uri.path();
    let target = given.uri.path_and_query().map_or("/", |target| target.as_str());
    let mut request = Request::builder().method(&given.method).uri(target);
    for (name, value) in given
        .headers
        .iter()
        .filter(|(name, _)| FORWARDED_HEADERS.contains(name))
    {
        request = request.header(name, value);
    }
    let request = request
        .body(body.into())
        .map_err(|error| ApiError::invalid(error.to_string()))?;
    let is_renewal = path.starts_with("/v1/leases/") && path.ends_with("/renew");
    let is_repeatable = is_renewal || given.headers.contains_key(IDEMPOTENCY_KEY_HEADER);

    let mut response = proxy.forward(who, request, is_repeatable, wait).await?.map(Body::new);
    for name in HOP_HEADERS {
        response.headers_mut().remove(name);
    }
    response.extensions_mut().clear();
    *response.version_mut() = given.version;
    Ok(response)
}
