//! Says which class a request is of, and counts its connection against its token.

use std::sync::Arc;

use axum::http::{HeaderMap, Method};
use parking_lot::Mutex;
use waypost_api::Code;

use super::{events, http2::OpenRequest};
use crate::{
    error::ApiError,
    service::{Admission, Class, Permit, Principal},
};

/// Returns the lane of a request. A stream or a backup has none of its own, since it may last for hours.
pub(super) fn class_of(who: &Principal, method: &Method, path: &str, headers: &HeaderMap) -> Class {
    let Some(route) = path.strip_prefix("/v1/") else {
        return Class::Ordinary;
    };
    if is_renewal(method, route) {
        return Class::Renewal;
    }
    let is_command = match route.split_once('/') {
        Some((root, _)) => matches!(root, "tokens" | "members"),
        None if route == "leases" => *method != Method::POST,
        // Without tokens everybody is an admin, and every client may ask these.
        None if matches!(route, "status" | "members" | "usage") => !who.is_anonymous() && !events::is_wanted(headers),
        None => matches!(route, "tokens" | "recover"),
    };
    if is_command && who.is_admin() {
        Class::Admin
    } else {
        Class::Ordinary
    }
}

/// Whether a request renews a lease, or a session of Consul's API. `route` is its path after `/v1/`.
fn is_renewal(method: &Method, route: &str) -> bool {
    match *method {
        Method::POST => route.starts_with("leases/") && route.ends_with("/renew"),
        Method::PUT => route
            .strip_prefix("consul/")
            .unwrap_or(route)
            .starts_with("session/renew/"),
        _ => false,
    }
}

/// A limit of the whole server that leaves no room for a request.
#[derive(Clone, Copy)]
pub(super) enum Overload {
    Connections,
    Requests,
}

impl Overload {
    /// Returns the refusal. Only a caller that has shown a token learns who holds the resource.
    pub(super) fn refusal(self, admission: &Admission, who: Option<&Principal>) -> ApiError {
        let (what, holders): (_, fn(&Admission) -> String) = match self {
            Self::Connections => (
                "connections as --max-connections or its open-file limit",
                Admission::connection_holders,
            ),
            Self::Requests => ("requests as --max-requests", Admission::request_holders),
        };
        let mut detail = format!("this server has as many {what} allows; use another");
        if who.is_some_and(|who| !who.is_anonymous()) {
            detail += &format!(". Of those, {}", holders(admission));
        }
        ApiError::new(Code::Overloaded, detail)
    }
}

/// The permit of the token that last used a connection. Hold it until the connection closes.
#[derive(Clone, Default)]
pub(super) struct ConnectionOwner(Arc<Mutex<Option<Permit>>>);

impl ConnectionOwner {
    pub(super) fn is_known(&self) -> bool {
        self.0.lock().is_some()
    }
}

/// Where a request has arrived.
pub(super) enum Arrival {
    /// The server is full.
    OverLimit(Overload),
    /// On a connection that it has to itself, as with HTTP/1.1.
    Alone(ConnectionOwner),
    /// On a connection that it shares with other requests.
    Shared(ConnectionOwner, OpenRequest),
}

impl Arrival {
    /// Counts the connection and the request against the caller's token, or says why there is no room for them.
    pub(super) fn admit(&self, admission: &Admission, who: &Principal) -> Result<(), ApiError> {
        let (owner, request) = match self {
            Self::OverLimit(overload) => return Err(overload.refusal(admission, Some(who))),
            _ if who.is_anonymous() => return Ok(()),
            Self::Alone(owner) => (owner, None),
            Self::Shared(owner, request) => (owner, Some(request)),
        };
        let mut owner = owner.0.lock();
        if owner.as_ref().is_none_or(|permit| !permit.is_held_by(who)) {
            *owner = Some(admission.admit_connection(who)?);
        }
        if let Some(request) = request {
            request.count_against(admission.admit_request(who)?);
        }
        Ok(())
    }
}
