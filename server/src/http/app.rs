//! What every handler has at hand.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::{FromRequestParts, State},
    http::request::Parts,
    response::Response,
};

use super::foreign::ForeignApi;
use crate::{
    error::ApiError,
    service::{Principal, Service},
};

#[derive(Clone)]
pub(crate) struct HttpConfig {
    /// The origins of the web pages that may use this server, beyond its own. `*` is any.
    pub(crate) allowed_origins: Vec<String>,
    /// The host names that this server answers to while its group has no tokens. `*` is any.
    pub(crate) allowed_hosts: Vec<String>,
    pub(crate) max_connections: usize,
    /// The most requests on all HTTP/2 connections together. On HTTP/1.1, each request has a connection.
    pub(crate) max_http2_requests: usize,
    /// How long a connection may idle, or take over its headers.
    pub(crate) idle_timeout: Duration,
}

pub(super) struct App {
    pub(super) service: Arc<Service>,
    pub(super) config: HttpConfig,
    pub(super) foreign: Arc<ForeignApi>,
    /// Whether the listener speaks that API, and not Waypost's own.
    pub(super) speaks_foreign: bool,
}

pub(super) type AppState = State<Arc<App>>;
pub(super) type HttpResult = Result<Response, ApiError>;

/// Gives a handler the caller that the middleware has authenticated.
impl<S: Sync> FromRequestParts<S> for Principal {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, ApiError> {
        request.extensions.remove().ok_or_else(ApiError::unknown_token)
    }
}
