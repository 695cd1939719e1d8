//! One request, with what its handler needs to answer it or to forward it.

use std::sync::Arc;

use axum::{
    body::Body,
    http::{HeaderValue, Method, Request, header, request::Parts},
    response::Response,
};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use waypost_api::{IDEMPOTENCY_KEY_HEADER, Written};

use super::{fields::Fields, params::Params, refusals::unsupported};
use crate::{
    error::{ApiError, quoted},
    net::random_bytes,
    service::{FORWARDED_ROOT, Permit, Principal, Proxy, RequestKey, Service, TxnOp, WriteRequest},
};

/// The parameters that a member needs of a request that a relay forwards.
const FORWARDED_PARAMS: [&str; 6] = ["acquire", "cas", "flags", "recurse", "release", "stale"];

#[derive(Clone, Default)]
pub(crate) struct ConsulConfig {
    pub(crate) datacenter: Arc<str>,
    /// What every key's section has in front of the key. It is empty, or ends with a slash.
    pub(crate) key_root: Arc<str>,
    /// The host that this server is the agent of, if it is one.
    pub(crate) agent: Option<Node>,
}

/// A host, as Consul's catalog knows it.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) name: String,
    pub(crate) address: String,
}

pub(crate) struct Call<'a> {
    pub(crate) service: &'a Arc<Service>,
    pub(crate) config: &'a ConsulConfig,
    pub(crate) who: &'a Principal,
    pub(super) head: &'a Parts,
    /// The path after `/v1/`, decoded.
    pub(crate) route: &'a str,
    pub(crate) params: Params,
    pub(super) body: Bytes,
    /// A write's admission. A read has none.
    pub(super) permit: Option<Permit>,
}

impl Call<'_> {
    /// Returns the method, with `GET` for `HEAD`.
    pub(crate) fn method(&self) -> &str {
        if self.head.method == Method::HEAD {
            "GET"
        } else {
            self.head.method.as_str()
        }
    }

    pub(crate) fn no_route(&self) -> ApiError {
        unsupported(&format!(
            "{} {}",
            self.head.method,
            quoted(&format!("/v1/{}", self.route))
        ))
    }

    /// Parses the body, which is a JSON object or empty.
    pub(crate) fn fields(&self) -> Result<Fields, ApiError> {
        Fields::parse(&self.body)
    }

    /// Returns a key that lets a write be sent again after an election. Consul's clients have none, but a relay sends one.
    pub(super) fn idempotency_key(&self) -> Result<String, ApiError> {
        let given = self.head.headers.get(IDEMPOTENCY_KEY_HEADER);
        match given.filter(|_| self.head.uri.path().starts_with(FORWARDED_ROOT)) {
            Some(key) => Ok(String::from_utf8_lossy(key.as_bytes()).into()),
            None => new_idempotency_key(),
        }
    }

    pub(super) fn request_key<'k>(&'k self, key: &'k str) -> RequestKey<'k> {
        let query = self.head.uri.query().unwrap_or_default();
        RequestKey::new(
            key.as_bytes(),
            &[self.method(), self.route, query].map(str::as_bytes),
            &self.body,
        )
    }

    /// Commits `ops`, on a member.
    pub(super) async fn write(&self, ops: Vec<TxnOp>) -> Result<Written, ApiError> {
        let key = self.idempotency_key()?;
        let request = WriteRequest {
            ops,
            note: None,
            key: Some(self.request_key(&key)),
            permit: self.permit.as_ref().ok_or_else(|| self.no_route())?,
        };
        self.service.write(self.who, request).await
    }

    /// Has a member answer the request, with this `route` and `body` in the place of its own.
    pub(super) async fn forward_as(&self, proxy: &Proxy, route: &str, body: Bytes) -> Result<Response, ApiError> {
        let query = self.params.query_of(&FORWARDED_PARAMS);
        forward(proxy, self.who, self.method(), route, &query, body).await
    }

    pub(super) async fn forward(&self, proxy: &Proxy) -> Result<Response, ApiError> {
        self.forward_as(proxy, self.route, self.body.clone()).await
    }
}

fn new_idempotency_key() -> Result<String, ApiError> {
    let random = random_bytes().map_err(ApiError::no_randomness)?;
    Ok(format!("{:x}", u128::from_be_bytes(random)))
}

/// Sends a request of Consul's API from a relay to a member, with the token of `who`.
pub(super) async fn forward(
    proxy: &Proxy,
    who: &Principal,
    method: &str,
    route: &str,
    query: &str,
    body: Bytes,
) -> Result<Response, ApiError> {
    // A renewal's path must stay recognizable, and a key's must survive a proxy that tidies slashes and dots.
    let kept = ["session/renew/", "kv/"]
        .into_iter()
        .find(|start| route.starts_with(start))
        .unwrap_or_default();
    let rest = utf8_percent_encode(&route[kept.len()..], NON_ALPHANUMERIC);
    let request = Request::builder()
        .method(method)
        .uri(format!("{FORWARDED_ROOT}{kept}{rest}?{query}"))
        .header(IDEMPOTENCY_KEY_HEADER, new_idempotency_key()?)
        .body(body)
        .map_err(|error| ApiError::invalid(error.to_string()))?;
    let (head, body) = proxy.call(who, request).await?.into_parts();
    let mut response = typed_response(JSON, Body::new(body));
    for (name, value) in head
        .headers
        .iter()
        .filter(|(name, _)| name.as_str().starts_with("x-consul-"))
    {
        response.headers_mut().insert(name, value.clone());
    }
    Ok(response)
}

pub(super) const JSON: &str = "application/json";

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("wire types serialize")
}

pub(crate) fn json_response(value: &impl Serialize) -> Response {
    typed_response(JSON, encode(value))
}

pub(crate) fn empty_response() -> Response {
    Response::new(Body::empty())
}

pub(super) fn typed_response(content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    // Users' text must not be taken for a page.
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
