//! The part of the state that decisions read.

use std::sync::Arc;

use waypost_api::{Cursor, Name, Section};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use crate::{
    limits::SECTION_OVERHEAD_BYTES,
    sections::{Sections, Stored},
};

/// Cloning copies pointers, so other threads can resolve patches and try dry runs on a copy.
#[derive(Clone, Default)]
pub(crate) struct Data {
    pub(crate) cursor: Cursor,
    pub(crate) sections: Sections,
    /// The sum of [`charge`] over the sections.
    pub(crate) used_bytes: u64,
    /// The wrapping sum of [`hash`] over the sections, so a write updates it in constant time.
    pub(crate) digest: u128,
}

impl Data {
    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.get(name).map(|stored| &stored.section)
    }

    pub(crate) fn insert(&mut self, stored: Arc<Stored>) -> Option<Arc<Stored>> {
        self.used_bytes += charge(&stored.section);
        self.digest = self.digest.wrapping_add(hash(&stored.section));
        self.sections.insert(stored.section.name.clone(), stored).inspect(|old| self.subtract(&old.section))
    }

    pub(super) fn remove(&mut self, name: &Name) -> Option<Arc<Stored>> {
        self.sections.remove(name).inspect(|old| self.subtract(&old.section))
    }

    fn subtract(&mut self, section: &Section) {
        self.used_bytes -= charge(section);
        self.digest = self.digest.wrapping_sub(hash(section));
    }
}

/// What a section counts as against the quota.
pub(super) fn charge(section: &Section) -> u64 {
    (section.name.as_str().len() + section.value.as_str().len()) as u64 + SECTION_OVERHEAD_BYTES
}

/// Part of the data format: the digest is stored, and checked at start.
fn hash(section: &Section) -> u128 {
    let lease = section.lease.as_ref().map_or("", |lease| lease.as_str());
    let term = section.term.unwrap_or(0).to_be_bytes();
    let parts = [section.name.as_str().as_bytes(), lease.as_bytes(), &term, section.value.as_str().as_bytes()];
    parts.iter().fold(u128::from(section.version), |seed, part| xxh3_128_with_seed(part, seed as u64))
}
