//! What a relay does not answer itself, it takes upstream with the caller's own token.

use axum::{
    body::Body,
    extract::State,
    http::{HeaderName, Request, header, request::Parts},
};
use waypost_api::IDEMPOTENCY_KEY_HEADER;

use super::{Answer, Shared, Source, body::receive, no_route, wrong_method};
use crate::{
    limits::{FORWARD_WAIT, TXN_BYTES, VALUE_BYTES},
    refusal::Refusal,
    relay::Relay,
};

const PASSED_ON: [HeaderName; 6] = [
    header::ACCEPT,
    header::AUTHORIZATION,
    header::CONTENT_TYPE,
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    HeaderName::from_static(IDEMPOTENCY_KEY_HEADER),
];

pub(super) async fn rest(State(app): Shared, request: Parts, body: Body) -> Answer {
    let path = request.uri.path();
    let (Source::Relay(relay), true) = (&app.source, path.starts_with("/v1/")) else {
        return Err(if request.method.is_safe() {
            no_route(request.uri).await
        } else {
            wrong_method(request.method).await
        });
    };
    if matches!(path, "/v1/recover" | "/v1/restore") {
        return Err(relay.refuse("does not forward this; send it to a member"));
    }
    let mut body = receive(&app, body, if path == "/v1/txn" { TXN_BYTES } else { VALUE_BYTES }).await?;
    send(relay, &request, std::mem::take(&mut body.bytes)).await
}

pub(super) async fn send(relay: &Relay, given: &Parts, body: Vec<u8>) -> Answer {
    let target = given.uri.path_and_query().map_or("/", |target| target.as_str());
    let mut request = Request::builder().method(&given.method).uri(target);
    for (name, value) in given.headers.iter().filter(|(name, _)| PASSED_ON.contains(name)) {
        request = request.header(name, value);
    }
    let request = request.body(body.into()).map_err(|error| Refusal::invalid(error.to_string()))?;
    let is_renewal = given.uri.path().starts_with("/v1/leases/") && given.uri.path().ends_with("/renew");
    let is_repeatable = is_renewal || given.headers.contains_key(IDEMPOTENCY_KEY_HEADER);
    let mut response = relay.forward(request, &given.headers, is_repeatable, FORWARD_WAIT).await?.map(Body::new);
    // These are about the connection to upstream.
    for name in [header::CONNECTION, header::TRANSFER_ENCODING, HeaderName::from_static("keep-alive")] {
        response.headers_mut().remove(name);
    }
    response.extensions_mut().clear();
    *response.version_mut() = given.version;
    Ok(response)
}
