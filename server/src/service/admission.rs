//! Decides whether this server has room for a request, by its class and by its token.
//!
//! The quota and the leases belong to the whole group, so `state/quota.rs` shares those out by the same rule.

use std::sync::Arc;

use super::{
    budget::{Budget, Permit},
    principal::Principal,
};
use crate::{
    error::ApiError,
    limits::{
        MAX_ADMIN_BYTES_IN_FLIGHT, MAX_RENEWAL_BYTES_IN_FLIGHT, MAX_WRITE_BYTES_IN_FLIGHT, MIN_RENEWAL_BYTES,
        MIN_WRITE_BYTES,
    },
};

/// The lane that a request takes. Each has a budget of its own. Probes need none, and are always served.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Ordinary,
    /// Keeps a lease alive.
    Renewal,
    /// An admin's command about tokens, leases or members, which may be the cure for an overload.
    Admin,
}

/// How many clients a server takes at once.
#[derive(Clone, Copy)]
pub(crate) struct Capacity {
    pub(crate) connections: usize,
    /// Requests that share their connections, as those of HTTP/2 do.
    pub(crate) requests: usize,
}

pub(crate) struct Admission {
    write_bytes: Arc<Budget>,
    renewal_bytes: Arc<Budget>,
    admin_bytes: Arc<Budget>,
    pub(super) connections: Arc<Budget>,
    pub(super) requests: Arc<Budget>,
}

impl Admission {
    pub(super) fn new(capacity: Capacity) -> Self {
        let connection_limit = |who: &Principal| who.limits().connections;
        Self {
            write_bytes: Budget::new("bytes of writes under way", MAX_WRITE_BYTES_IN_FLIGHT, |_| None),
            renewal_bytes: Budget::new("bytes of renewals under way", MAX_RENEWAL_BYTES_IN_FLIGHT, |_| None),
            admin_bytes: Budget::new("bytes of admins' commands under way", MAX_ADMIN_BYTES_IN_FLIGHT, |_| {
                None
            }),
            connections: Budget::new("connections", capacity.connections, connection_limit),
            requests: Budget::new("open HTTP/2 requests", capacity.requests, connection_limit),
        }
    }

    /// Admits a request that goes to the leader. Call it before reading the body, grow the permit with that, and hold the
    /// permit until the request is answered.
    pub(crate) fn admit(&self, who: &Principal, class: Class) -> Result<Permit, ApiError> {
        match class {
            Class::Ordinary => self.write_bytes.take(who, MIN_WRITE_BYTES),
            Class::Renewal => self.renewal_bytes.take(who, MIN_RENEWAL_BYTES),
            Class::Admin => self.admin_bytes.take(who, MIN_WRITE_BYTES),
        }
    }

    /// Counts a connection against the token that uses it.
    pub(crate) fn admit_connection(&self, who: &Principal) -> Result<Permit, ApiError> {
        self.connections.take(who, 1)
    }

    /// Counts a request that shares its connection against its token.
    pub(crate) fn admit_request(&self, who: &Principal) -> Result<Permit, ApiError> {
        self.requests.take(who, 1)
    }

    /// Names the tokens that hold most connections.
    pub(crate) fn connection_holders(&self) -> String {
        self.connections.holders()
    }

    /// Names the tokens that hold most of the requests that share connections.
    pub(crate) fn request_holders(&self) -> String {
        self.requests.holders()
    }
}
