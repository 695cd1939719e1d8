//! The part of the state that decisions read.

use std::sync::Arc;

use waypost_api::{Cursor, LeaseId, Name, Section, Status};
use xxhash_rust::xxh3::xxh3_128_with_seed;

use super::{Lease, Token, fences, schemas::Schemas};
use crate::{
    limits::SECTION_OVERHEAD_BYTES,
    sections::{Sections, Stored},
};

/// Cloning copies pointers, so other threads can resolve patches and try dry runs on a copy.
#[derive(Clone, Default)]
pub(crate) struct Data {
    pub(crate) cursor: Cursor,
    pub(crate) sections: Sections,
    pub(crate) fences: imbl::OrdMap<Name, u64>,
    pub(crate) leases: imbl::OrdMap<LeaseId, Lease>,
    pub(crate) tokens: imbl::OrdMap<String, Arc<Token>>,
    pub(crate) schemas: Schemas,
    /// Each leased section, by its lease.
    attached: imbl::OrdSet<(LeaseId, Name)>,
    /// What the sections and the fences count as against the quota.
    pub(crate) used_bytes: u64,
    /// The wrapping sum of [`hash`] over the sections, so a write updates it in constant time.
    pub(crate) digest: u128,
}

impl Data {
    /// What a status says of the sections.
    pub(crate) fn status(&self) -> Status {
        let mut status = Status::default();
        status.release = env!("CARGO_PKG_VERSION").into();
        status.cursor = self.cursor;
        status.digest = format!("{:032x}", self.digest);
        status.sections = self.sections.len() as u64;
        status.used_bytes = self.used_bytes;
        status
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.get(name).map(|stored| &stored.section)
    }

    pub(crate) fn insert(&mut self, stored: Arc<Stored>) -> Option<Arc<Stored>> {
        let section = &stored.section;
        let old = self.sections.insert(section.name.clone(), stored.clone()).inspect(|old| self.subtract(&old.section));
        self.schemas.add(section);
        self.used_bytes += charge(section);
        self.digest = self.digest.wrapping_add(hash(section));
        self.attached.extend(section.lease.clone().map(|lease| (lease, section.name.clone())));
        old
    }

    /// The names of a lease's sections, in order.
    pub(crate) fn sections_of(&self, lease: &LeaseId) -> impl Iterator<Item = &Name> {
        let from_first = self.attached.range((lease.clone(), Name::trusted(""))..);
        from_first.take_while(move |(of, _)| of == lease).map(|(_, name)| name)
    }

    pub(crate) fn set_fence(&mut self, name: Name, term: Option<u64>) {
        let bytes = fences::charge(&name);
        let old = match term {
            Some(term) => self.fences.insert(name, term),
            None => self.fences.remove(&name),
        };
        self.used_bytes = self.used_bytes + term.map_or(0, |_| bytes) - old.map_or(0, |_| bytes);
    }

    pub(crate) fn remove(&mut self, name: &Name) -> Option<Arc<Stored>> {
        self.sections.remove(name).inspect(|old| self.subtract(&old.section))
    }

    fn subtract(&mut self, section: &Section) {
        if let Some(lease) = &section.lease {
            self.attached.remove(&(lease.clone(), section.name.clone()));
        }
        self.schemas.remove(section);
        self.used_bytes -= charge(section);
        self.digest = self.digest.wrapping_sub(hash(section));
    }
}

/// What a section counts as against the quota.
pub(super) fn charge(section: &Section) -> u64 {
    (section.name.as_str().len() + section.value.as_str().len()) as u64 + SECTION_OVERHEAD_BYTES
}

/// Part of the data format: the digest is stored, and checked at start.
pub(super) fn hash(section: &Section) -> u128 {
    let lease = section.lease.as_ref().map_or("", |lease| lease.as_str());
    let term = section.term.unwrap_or(0).to_be_bytes();
    let parts = [section.name.as_str().as_bytes(), lease.as_bytes(), &term, section.value.as_str().as_bytes()];
    parts.iter().fold(u128::from(section.version), |seed, part| xxh3_128_with_seed(part, seed as u64))
}
