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
