//! The request that edits a token.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use waypost_api::{Prefix, Written};

use crate::{Client, Error, Pending, write::write_call};

/// The largest request about a token that a member takes.
pub(crate) const MAX_REQUEST_BYTES: usize = 64 << 10;

pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

/// Changes to a token, which are sent when this is awaited. What is not named stays as it is.
#[derive(Debug)]
#[must_use = "a request does nothing until it is awaited"]
pub struct TokenEdit {
    client: Client,
    path: Result<String, Error>,
    body: Value,
}

impl TokenEdit {
    pub(crate) fn new(client: Client, path: Result<String, Error>) -> Self {
        Self {
            client,
            path,
            body: json!({}),
        }
    }

    fn with(mut self, field: &str, value: Value) -> Self {
        self.body[field] = value;
        self
    }

    fn with_limit(mut self, name: &str, limit: Option<u64>) -> Self {
        self.body["limits"][name] = limit.into();
        self
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.body == json!({})
    }

    /// Sets whether the token may do everything.
    pub fn admin(self, admin: bool) -> Self {
        self.with("admin", admin.into())
    }

    /// Replaces the prefixes that it may read.
    pub fn read(self, prefixes: impl IntoIterator<Item = Prefix>) -> Self {
        self.with("read", json!(Vec::from_iter(prefixes)))
    }

    /// Replaces the prefixes that it may write.
    pub fn write(self, prefixes: impl IntoIterator<Item = Prefix>) -> Self {
        self.with("write", json!(Vec::from_iter(prefixes)))
    }

    /// Makes it expire this long from now, or with `None` never. This also revives a token that has expired.
    pub fn expires_in(self, life: Option<Duration>) -> Self {
        self.with("expires_in_ms", life.map(millis).into())
    }

    /// Sets how much of the quota it may hold. `None` is the usual share.
    pub fn quota_bytes(self, limit: Option<u64>) -> Self {
        self.with_limit("quota_bytes", limit)
    }

    /// Sets how many leases it may hold. `None` is the usual share.
    pub fn leases(self, limit: Option<u64>) -> Self {
        self.with_limit("leases", limit)
    }

    /// Sets how many connections it may have to each server. `None` is the usual share.
    pub fn connections(self, limit: Option<u64>) -> Self {
        self.with_limit("connections", limit)
    }
}

impl IntoFuture for TokenEdit {
    type Output = Result<Written, Error>;
    type IntoFuture = Pending<Written>;

    fn into_future(self) -> Pending<Written> {
        Box::pin(async move {
            let call = write_call(Method::PATCH, &self.path?, self.body.to_string(), MAX_REQUEST_BYTES)?;
            self.client.call(&call).await
        })
    }
}
