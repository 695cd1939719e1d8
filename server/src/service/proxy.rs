//! Lets a relay's front end pass on the requests that only a member can serve.

use std::{sync::Arc, time::Duration};

use axum::http::{Request, Response};
use bytes::Bytes;
use hyper::body::Incoming;

use super::principal::Principal;
use crate::{error::ApiError, relay::Relay};

/// A relay's way to upstream. Upstream always speaks the HTTP API, whatever protocol the caller does.
#[derive(Clone)]
pub(crate) struct Proxy(pub(super) Arc<Relay>);

impl Proxy {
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
