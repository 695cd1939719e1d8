//! The limits that are part of the HTTP contract.

/// The longest name.
pub const NAME_BYTES: usize = 512;

/// The largest value.
pub const VALUE_BYTES: usize = 4 << 20;

/// How many arrays and objects a value may nest.
pub const VALUE_DEPTH: usize = 64;

/// The most ops in a txn or a JSON Patch.
pub const TXN_OPS: usize = 10_000;

/// The largest txn, as sent and again once its patches are applied.
pub const TXN_BYTES: usize = 16 << 20;

/// The most prefixes in one request.
pub const PREFIXES: usize = 256;

/// The shortest and the longest life of a lease.
pub const LEASE_TTL: std::ops::RangeInclusive<std::time::Duration> =
    std::time::Duration::from_secs(1)..=std::time::Duration::from_secs(24 * 3600);

/// The most buckets in a cluster. A router keeps a few bytes for each.
pub const BUCKETS: u32 = 1 << 24;

/// How long a member may be out of touch with a quorum before it tells its watchers.
pub const QUORUM_LOST: std::time::Duration = std::time::Duration::from_secs(3);

/// How long before a token expires the warnings begin.
pub const TOKEN_EXPIRY_WARNING: std::time::Duration = std::time::Duration::from_secs(7 * 24 * 3600);
