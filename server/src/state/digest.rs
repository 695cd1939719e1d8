//! The hashes that the state's digest sums, and that guards compare. Both are stored, so these are part of the data format.

use prost::Message;
use waypost_api::{Json, Section};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::records::{ConsulRecord, Hash128};

pub(super) fn hash_section(section: &Section) -> u128 {
    let lease = section.lease.as_ref().map_or("", |lease| lease.as_str());
    let term = section.term.unwrap_or(0).to_be_bytes();
    let parts = [
        section.name.as_str().as_bytes(),
        lease.as_bytes(),
        &term,
        section.value.as_str().as_bytes(),
    ];
    let add = |seed: u128, part: &[u8]| xxh3_128_with_seed(part, seed as u64);
    let hash = parts.into_iter().fold(u128::from(section.version), add);
    match &section.consul {
        Some(key) => add(hash, &ConsulRecord::of(key).encode_to_vec()),
        None => hash,
    }
}

/// Hashes a fence, a lease or a token. `kind` keeps records of different kinds with one name apart.
pub(super) fn hash_record(kind: u8, name: &str, record: &impl Message) -> u128 {
    let seed = xxh3_128_with_seed(name.as_bytes(), kind.into());
    xxh3_128_with_seed(&record.encode_to_vec(), seed as u64)
}

/// Hashes a value, for the guard of a pipelined patch.
pub(super) fn hash_value(value: &Json) -> Hash128 {
    xxh3_128_with_seed(value.as_str().as_bytes(), 0).into()
}
