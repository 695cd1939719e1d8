//! Leases: the calls, and the renewal that [`Presence`](crate::Presence) and
//! [`Election`](crate::Election) share.

mod clock;
mod keep_alive;
mod reachability;

use std::time::Duration;

use http::Method;

use waypost_api::{Lease, LeaseId, LeaseInfo, LeaseList, Written, limits::LEASE_TTL};

pub(crate) use self::{clock::BootInstant, keep_alive::KeepAlive, reachability::Reachability};
use crate::{
    Client, Error, Read,
    transport::Call,
    write::{bodyless_write_call, write_call},
};

/// How long a member may work on ending a token's leases. A million take seconds.
const REVOKE_ALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Builds the path for a lease. It refuses an id that would turn the path into another route, which
/// the server never issues.
fn path(id: &LeaseId, rest: &str) -> Result<String, Error> {
    if matches!(id.as_str(), "" | "." | "..") || id.as_str().contains('/') {
        return Err(Error::Invalid(format!("{:?} is not the id of a lease", id.as_str())));
    }
    Ok(format!("/v1/leases/{id}{rest}"))
}

pub(crate) fn check_ttl(ttl: Duration) -> Result<(), Error> {
    if LEASE_TTL.contains(&ttl) {
        Ok(())
    } else {
        Err(Error::Invalid(format!(
            "a lease lasts from 1 s to 24 h, and not {ttl:?}"
        )))
    }
}

impl Client {
    /// Takes a lease of 1 s to 24 h, which you must then [renew](Client::renew_lease). Most programs
    /// want a [`Presence`](crate::Presence), which does both.
    pub async fn grant_lease(&self, ttl: Duration) -> Result<Lease, Error> {
        check_ttl(ttl)?;
        self.call(&write_call(
            Method::POST,
            "/v1/leases",
            format!(r#"{{"ttl_ms":{}}}"#, ttl.as_millis()),
            usize::MAX,
        )?)
        .await
    }

    /// Renews a lease. It then lasts at least its TTL from when this was called.
    pub async fn renew_lease(&self, id: &LeaseId) -> Result<Lease, Error> {
        self.renew_within(id, Duration::MAX).await
    }

    async fn renew_within(&self, id: &LeaseId, max_attempt_timeout: Duration) -> Result<Lease, Error> {
        let mut call = Call::new(Method::POST, &path(id, "/renew")?);
        call.max_attempt_timeout = max_attempt_timeout;
        // The cursor on the answer is the member's own, and no quorum vouches for it.
        call.is_linearizable = false;
        self.call(&call).await
    }

    /// Reads a lease's time and its sections.
    pub fn lease(&self, id: &LeaseId) -> Read<LeaseInfo> {
        self.read(path(id, "").map(|path| Call::get(&path)))
    }

    /// Lists up to 1,000 leases, for an admin: those of the token `owner`, or with `None` all. For the next page, give
    /// the last id as `after`.
    pub fn leases(&self, owner: Option<&str>, after: Option<&LeaseId>) -> Read<LeaseList> {
        let mut call = Call::get("/v1/leases");
        if let Some(owner) = owner {
            call = call.with("owner", owner);
        }
        if let Some(after) = after {
            call = call.with("after", after);
        }
        self.read(Ok(call))
    }

    /// Ends every lease of the token `owner`, for an admin, and deletes their sections.
    pub async fn revoke_leases_of(&self, owner: &str) -> Result<Written, Error> {
        let call = bodyless_write_call(Method::DELETE, "/v1/leases")?.with("owner", owner);
        self.call(&Call {
            wait: REVOKE_ALL_TIMEOUT,
            ..call
        })
        .await
    }

    /// Ends a lease now, and deletes its sections.
    pub async fn revoke_lease(&self, id: &LeaseId) -> Result<Written, Error> {
        self.call(&bodyless_write_call(Method::DELETE, &path(id, "")?)?).await
    }
}
