//! What each token uses, and what it has been refused.

use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::Code;

/// One server's account of the tokens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Usage {
    /// The server's name.
    pub server: String,
    /// The tokens that hold something, sorted by name.
    pub tokens: Vec<TokenUsage>,
    /// What this server has refused since it started, newest first.
    pub refusals: Vec<Refusals>,
}

/// What one token holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct TokenUsage {
    /// The token's name.
    pub name: String,
    /// Its bytes of the quota, in the whole group. A relay does not know them, and says 0.
    pub used_bytes: u64,
    /// Its leases, in the whole group. A relay says 0.
    pub leases: u64,
    /// Its connections to this server.
    pub connections: u64,
    /// Its open requests and streams on HTTP/2 on this server.
    pub requests: u64,
}

/// The requests of one token that a server has refused for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Refusals {
    /// The token's name, or `None` if the caller gave none. With `unauthenticated`, it is only what the caller claimed.
    pub token: Option<String>,
    /// The reason.
    pub code: Code,
    /// How many requests there were.
    pub count: u64,
    /// When the last one came.
    #[serde(with = "crate::rfc3339")]
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub time: SystemTime,
    /// The address that the last one came from.
    pub address: String,
    /// What the last one was told.
    pub detail: String,
}

impl Refusals {
    /// A count of zero.
    #[doc(hidden)]
    pub fn new(token: Option<String>, code: Code) -> Self {
        Self {
            token,
            code,
            count: 0,
            time: SystemTime::UNIX_EPOCH,
            address: String::new(),
            detail: String::new(),
        }
    }
}
