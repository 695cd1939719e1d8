//! The part of the state that decisions read.

use std::sync::Arc;

use prost::Message;
use waypost_api::{Cursor, LeaseId, Name, Prefix, Purges, Section, Status};

use super::{
    clock::ElapsedClock,
    command::Roster,
    digest::{hash_record, hash_section},
    features,
    lock_delays::LockDelays,
    marks::Marks,
    records::{Fence, Lease, Token},
    schemas::Schemas,
    sections::{Sections, Stored, Walk},
    services::{Before, Services},
    txn::Extent,
    usage::{Holding, Usage},
};
use crate::error::ApiError;

/// The sections, fences, leases and tokens. Change them only through the methods, which keep the totals right.
///
/// Cloning copies pointers, so other threads can resolve patches and try dry runs on a copy.
#[derive(Clone, Default)]
pub(crate) struct Data {
    /// The last commit. No section has a higher version.
    pub(crate) cursor: Cursor,
    pub(crate) sections: Sections,
    /// A fence outlives its section.
    pub(crate) fences: imbl::OrdMap<Name, Fence>,
    pub(crate) leases: imbl::OrdMap<LeaseId, Lease>,
    pub(crate) tokens: imbl::OrdMap<String, Arc<Token>>,
    /// One schema for each section under `schemas/`.
    pub(crate) schemas: Schemas,
    pub(crate) services: Services,
    pub(crate) marks: Marks,
    pub(crate) lock_delays: LockDelays,
    pub(crate) purges: Purges,
    /// The voters as the events know them. It is empty until the leader has logged the first roster.
    pub(crate) roster: Arc<Roster>,
    /// One entry for each section that has a lease, or that a session has locked.
    attached: imbl::OrdSet<(LeaseId, Name)>,
    /// What the sections, the fences and the leases count as, by the rules of `feature_level`.
    pub(crate) usage: Usage,
    /// The wrapping sum of [`hash_section`] over the sections, so a write updates it in constant time.
    pub(crate) digest: u128,
    /// The wrapping sum of [`hash_record`] over the fences, the leases and the tokens.
    records_digest: u128,
    /// The group's [feature level](features). It never goes down.
    pub(crate) feature_level: u32,
    /// This is `Some` from the feature level that has it.
    pub(crate) clock: Option<ElapsedClock>,
}

impl Data {
    /// Returns a status with the fields that describe the state filled in.
    pub(crate) fn status(&self) -> Status {
        let mut status = Status::default();
        status.release = env!("CARGO_PKG_VERSION").into();
        status.cursor = self.cursor;
        status.digest = format!("{:032x}", self.digest);
        status.sections = self.sections.len() as u64;
        status.used_bytes = self.usage.total.bytes;
        status.feature_level = self.feature_level;
        status.purges = (self.purges.count > 0).then_some(self.purges);
        status.max_feature_level = features::MAX_LEVEL;
        status
    }

    /// The digest that members compare, and that the disk is checked against.
    pub(crate) fn full_digest(&self) -> u128 {
        if self.feature_level >= features::FULL_DIGEST {
            self.digest.wrapping_add(self.records_digest)
        } else {
            self.digest
        }
    }

    /// Updates `records_digest` for a record of some `kind` that has changed from `old` to `new`.
    fn replace_record<M: Message>(&mut self, kind: u8, name: &str, old: Option<&M>, new: Option<&M>) {
        let hash = |record: &M| hash_record(kind, name, record);
        self.records_digest = self
            .records_digest
            .wrapping_sub(old.map_or(0, hash))
            .wrapping_add(new.map_or(0, hash));
    }

    pub(crate) fn set_lease(&mut self, id: &LeaseId, lease: Option<Lease>) {
        let old = match &lease {
            Some(lease) => self.leases.insert(id.clone(), lease.clone()),
            None => self.leases.remove(id),
        };
        if let Some(lease) = &lease {
            self.usage.add(&lease.owner, Holding::LEASE);
        }
        if let Some(old) = &old {
            self.usage.subtract(&old.owner, Holding::LEASE);
        }
        self.replace_record(b'l', id.as_str(), old.as_ref(), lease.as_ref());
    }

    pub(crate) fn set_token(&mut self, name: &str, token: Option<Arc<Token>>) {
        let old = match &token {
            Some(token) => self.tokens.insert(name.into(), token.clone()),
            None => self.tokens.remove(name),
        };
        self.replace_record(b't', name, old.as_deref(), token.as_deref());
    }

    /// Returns the time of the last command by the group's own clock.
    pub(super) fn elapsed_ms(&self) -> u64 {
        self.clock.map_or(0, |clock| clock.now_ms())
    }

    pub(crate) fn section(&self, name: &str) -> Option<&Section> {
        self.sections.get(name).map(|stored| &stored.section)
    }

    pub(super) fn walk(&self, prefix: &str) -> Walk {
        Walk::new(&self.sections, &Prefix::from(Name::trusted(prefix)).into())
    }

    pub(super) fn extent(&self, prefix: &str) -> Extent {
        Extent::of(self.walk(prefix))
    }

    /// Returns the token `name`, if it takes the secret with this hash at the Unix time `time_ms`.
    pub(crate) fn token_with_secret(&self, name: &str, hash: &[u8], time_ms: u64) -> Result<&Arc<Token>, ApiError> {
        let token = self.tokens.get(name).ok_or_else(ApiError::unknown_token)?;
        token.check_secret(name, hash, time_ms).map(|()| token)
    }

    /// Puts a section, and returns the version that it replaced.
    pub(crate) fn insert(&mut self, stored: Arc<Stored>) -> Option<Arc<Stored>> {
        let section = &stored.section;
        let endpoint = Before::changing(section.name.as_str(), &self.sections);
        let old = self
            .sections
            .insert(section.name.clone(), stored.clone())
            .inspect(|old| self.subtract(old));
        if let Some(endpoint) = endpoint {
            self.services.recount(endpoint, &self.sections);
        }
        self.schemas.add(section);
        self.usage.add(&stored.origin.author, self.holding(&stored));
        self.digest = self.digest.wrapping_add(hash_section(section));
        if let Some(lease) = section.holder() {
            self.attached.insert((lease.clone(), section.name.clone()));
        }
        old
    }

    /// The names of a lease's sections, in order.
    pub(crate) fn sections_of(&self, lease: &LeaseId) -> impl Iterator<Item = &Name> {
        let from_first = self.attached.range((lease.clone(), Name::trusted(""))..);
        from_first.take_while(move |(of, _)| of == lease).map(|(_, name)| name)
    }

    /// Returns the term of the fence of `name`, if it has one.
    pub(super) fn fence_term(&self, name: &Name) -> Option<u64> {
        self.fences.get(name).map(|fence| fence.term)
    }

    pub(crate) fn set_fence(&mut self, name: &Name, fence: Option<Fence>) {
        let holding = Holding::of_fence(name, self.feature_level);
        let old = match &fence {
            Some(fence) => {
                self.usage.add(&fence.owner, holding);
                self.fences.insert(name.clone(), fence.clone())
            }
            None => self.fences.remove(name),
        };
        if let Some(old) = &old {
            self.usage.subtract(&old.owner, holding);
        }
        self.replace_record(b'f', name.as_str(), old.as_ref(), fence.as_ref());
    }

    pub(crate) fn remove(&mut self, name: &Name) -> Option<Arc<Stored>> {
        let endpoint = Before::changing(name.as_str(), &self.sections);
        let old = self.sections.remove(name).inspect(|old| self.subtract(old));
        if let Some(endpoint) = endpoint {
            self.services.recount(endpoint, &self.sections);
        }
        old
    }

    /// Returns what a section counts as.
    pub(super) fn holding(&self, stored: &Stored) -> Holding {
        Holding::of_section(&stored.section, stored.origin.note.as_deref(), self.feature_level)
    }

    /// Raises the feature level, and counts the usage again by its rules.
    pub(super) fn raise_level(&mut self, level: u32) {
        if level > self.feature_level {
            self.feature_level = level;
            self.recount();
        }
    }

    /// Returns a copy that has no sections.
    pub(super) fn without_sections(&self) -> Self {
        let mut copy = Self {
            sections: Sections::default(),
            schemas: Schemas::default(),
            services: self.services.without_endpoints(),
            marks: Marks::default(),
            attached: imbl::OrdSet::default(),
            digest: 0,
            ..self.clone()
        };
        copy.recount();
        copy
    }

    fn recount(&mut self) {
        let mut usage = Usage::default();
        for stored in self.sections.values() {
            usage.add(&stored.origin.author, self.holding(stored));
        }
        for (name, fence) in &self.fences {
            usage.add(&fence.owner, Holding::of_fence(name, self.feature_level));
        }
        for lease in self.leases.values() {
            usage.add(&lease.owner, Holding::LEASE);
        }
        self.usage = usage;
    }

    fn subtract(&mut self, stored: &Stored) {
        let section = &stored.section;
        if let Some(lease) = section.holder() {
            self.attached.remove(&(lease.clone(), section.name.clone()));
        }
        self.schemas.remove(section);
        self.usage.subtract(&stored.origin.author, self.holding(stored));
        self.digest = self.digest.wrapping_sub(hash_section(section));
    }
}
