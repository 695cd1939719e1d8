//! Lets a relay's front end pass on the requests that only a member can serve.

use std::{sync::Arc, time::Duration};

use axum::{
    body::{Body, to_bytes},
    http::{Request, Response, header},
};
use bytes::Bytes;
use hyper::body::Incoming;
use tokio::time::timeout;
use waypost_api::IDEMPOTENCY_KEY_HEADER;

use super::principal::Principal;
use crate::{
    error::ApiError,
    limits::{FORWARD_TIMEOUT, VALUE_BYTES},
    relay::Relay,
};

/// Where a member's own API answers the requests of Consul's that relays forward. It stands for Consul's `/v1/`.
pub(crate) const FORWARDED_ROOT: &str = "/v1/consul/";

/// A relay's way to upstream. Upstream always speaks the HTTP API, whatever protocol the caller does.
#[derive(Clone)]
pub(crate) struct Proxy(pub(super) Arc<Relay>);

impl Proxy {
    /// Sends a request of the relay's own making upstream, with the token of `who`. A refusal becomes an error.
    pub(crate) async fn call(
        &self,
        who: &Principal,
        mut request: Request<Bytes>,
    ) -> Result<Response<Incoming>, ApiError> {
        if let Some(authorization) = who.relayed()?.token.authorization() {
            request.headers_mut().insert(header::AUTHORIZATION, authorization);
        }
        let is_repeatable = request.headers().contains_key(IDEMPOTENCY_KEY_HEADER);
        let response = self.forward(who, request, is_repeatable, Duration::ZERO).await?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let body = timeout(FORWARD_TIMEOUT, to_bytes(Body::new(response.into_body()), VALUE_BYTES)).await;
        let problem = body.ok().and_then(|body| waypost_api::from_slice(&body.ok()?).ok());
        Err(problem.map_or_else(
            || ApiError::unavailable(&format!("upstream answers {status}")),
            ApiError,
        ))
    }

    /// Sends `request` upstream for `who`. If it `is_repeatable`, it is sent again after a lost answer. Upstream may hold it
    /// for `wait`.
    pub(crate) async fn forward(
        &self,
        who: &Principal,
        request: Request<Bytes>,
        is_repeatable: bool,
        wait: Duration,
    ) -> Result<Response<Incoming>, ApiError> {
        self.0.forward(request, &who.relayed()?.path, is_repeatable, wait).await
    }
}
