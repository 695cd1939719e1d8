//! Lets Consul's API share this server's connections, limits and checks.
//!
//! It has a listener of its own. A member also answers it under `/v1/consul/`, for the relays that forward it.

use axum::{
    http::{HeaderMap, HeaderValue, StatusCode, Uri, header, request::Parts},
    response::Response,
};
use futures_util::future::BoxFuture;

use super::respond::TEXT;
use crate::{
    error::ApiError,
    service::{Permit, Principal},
};

/// Answers the request of an authenticated caller. A write comes with its body, and the permit that covers that.
pub(crate) type ForeignHandler = Box<
    dyn Fn(Principal, Parts, Option<(Vec<u8>, Permit)>) -> BoxFuture<'static, Result<Response, ApiError>> + Send + Sync,
>;

/// The ways in which another API differs from Waypost's own.
pub(crate) struct ForeignApi {
    /// What metrics and logs call all of its routes.
    pub(crate) label: &'static str,
    /// Finds the secret of a request. If it finds none, a bearer token counts.
    pub(crate) secret: fn(&Uri, &HeaderMap) -> Option<String>,
    /// The secret of a request that has none.
    pub(crate) default_secret: Option<String>,
    /// Answers on the API's own listener.
    pub(crate) answer: ForeignHandler,
    /// Answers what a relay has forwarded. Its refusals stay in Waypost's words.
    pub(crate) answer_forwarded: ForeignHandler,
    /// Returns the status and the text of a refusal.
    pub(crate) refusal: fn(&ApiError) -> (StatusCode, String),
}

impl ForeignApi {
    /// Puts `response` into this API's words, if it is a refusal.
    pub(super) fn reword(&self, response: &mut Response) {
        let Some(error) = response.extensions().get::<ApiError>() else {
            return;
        };
        let (status, text) = (self.refusal)(error);
        *response.status_mut() = status;
        *response.body_mut() = text.into();
        let headers = response.headers_mut();
        headers.remove(header::WWW_AUTHENTICATE);
        headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(TEXT));
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    }
}
