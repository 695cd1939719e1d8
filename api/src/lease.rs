//! Leases.

use serde::{Deserialize, Serialize};

use crate::{LeaseId, Name};

/// A lease that has just been granted or renewed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Lease {
    /// Its id.
    pub id: LeaseId,
    /// How long it lasts after each renewal.
    pub ttl_ms: u64,
}

impl Lease {
    /// Describes a lease.
    #[doc(hidden)]
    pub fn new(id: LeaseId, ttl_ms: u64) -> Self {
        Self { id, ttl_ms }
    }
}

/// A lease, and what depends on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LeaseInfo {
    /// Its id.
    pub id: LeaseId,
    /// How long it lasts after each renewal.
    pub ttl_ms: u64,
    /// How long it has left by the leader's clock.
    pub remaining_ms: u64,
    /// The sections that go with it, sorted.
    pub sections: Vec<Name>,
}

impl LeaseInfo {
    /// Describes `lease`.
    #[doc(hidden)]
    pub fn new(lease: Lease, remaining_ms: u64, sections: Vec<Name>) -> Self {
        Self { id: lease.id, ttl_ms: lease.ttl_ms, remaining_ms, sections }
    }
}
