//! The id of a lease, and the answers about one.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Cursor, Name};

/// The opaque id of a lease.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(value_type = String))]
pub struct LeaseId(Arc<str>);

impl LeaseId {
    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for LeaseId {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl std::str::FromStr for LeaseId {
    type Err = std::convert::Infallible;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Ok(text.into())
    }
}

impl fmt::Display for LeaseId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

crate::as_text::serde_as_text!(LeaseId);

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
        Self {
            id: lease.id,
            ttl_ms: lease.ttl_ms,
            remaining_ms,
            sections,
        }
    }
}

/// One page of the group's leases.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct LeaseList {
    /// The state that was read.
    pub cursor: Cursor,
    /// The leases, sorted by id.
    pub leases: Vec<ListedLease>,
    /// Whether more follow. Ask again with the last id as `after`.
    pub more: bool,
}

impl LeaseList {
    /// A page at `cursor`.
    #[doc(hidden)]
    pub fn new(cursor: Cursor, leases: Vec<ListedLease>, more: bool) -> Self {
        Self { cursor, leases, more }
    }
}

/// A lease in a list.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct ListedLease {
    /// Its id.
    pub id: LeaseId,
    /// The name of the token that took it.
    pub owner: String,
    /// How long it lasts after each renewal.
    pub ttl_ms: u64,
    /// How many sections go with it.
    pub section_count: u64,
}

impl ListedLease {
    /// Describes `lease`.
    #[doc(hidden)]
    pub fn new(lease: Lease, owner: String, section_count: u64) -> Self {
        Self {
            id: lease.id,
            owner,
            ttl_ms: lease.ttl_ms,
            section_count,
        }
    }
}
