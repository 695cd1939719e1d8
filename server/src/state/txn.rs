//! The command that writes sections. Add fields, and never reuse a tag.
//!
//! The leader resolves a txn before it proposes it, and records what it read in guards. If a guard no longer
//! holds when the txn applies, the leader resolves it again.

use prost::{Enumeration, Message};
use waypost_api::{Cursor, Name, Prefix, Prefixes, Standard};

use super::{
    outcome::encode_refusal,
    records::Hash128,
    sections::Walk,
    stem::{NameRange, Stem},
};
use crate::error::ApiError;

/// The schema of the prefix `a/b` is the section `schemas/a/b`.
pub(super) const SCHEMA_ROOT: &str = "schemas/";

/// Ops that apply as one commit or not at all. Every write of sections is a txn, a lone put too.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Txn {
    #[prost(message, repeated, tag = 1)]
    pub(crate) ops: Vec<TxnOp>,
    #[prost(string, optional, tag = 2)]
    pub(crate) note: Option<String>,
    /// A guard: the digest of the schemas that the leader validated the txn against.
    #[prost(fixed64, tag = 3)]
    pub(crate) schemas: u64,
}

impl Txn {
    /// Returns the txn's one op, if that is a patch whose result depends only on the section's value. The next such patch
    /// can be resolved against that result, without waiting for its commit.
    pub(crate) fn pipelinable_patch(&self) -> Option<&TxnOp> {
        let [op] = &self.ops[..] else { return None };
        let is_conditional = op.if_version.is_some() || op.if_match.is_some();
        let reads_more = op.schema_prefix().is_some() || matches!(op.standard(), Some(Standard::Claim { .. }));
        (op.is_patch() && !is_conditional && !reads_more).then_some(op)
    }
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct TxnOp {
    #[prost(enumeration = "Verb", tag = 1)]
    pub(crate) verb: i32,
    #[prost(string, tag = 2)]
    pub(crate) name: String,
    /// Compact JSON: the value to put, or the patch until it is resolved and then its result.
    #[prost(string, tag = 3)]
    pub(crate) value: String,
    #[prost(uint64, optional, tag = 4)]
    pub(crate) if_version: Option<u64>,
    #[prost(message, optional, tag = 5)]
    pub(crate) if_match: Option<IfMatch>,
    /// A guard: the section's version when the leader resolved the op, or 0 if it was absent.
    #[prost(uint64, optional, tag = 6)]
    pub(crate) guard: Option<u64>,
    /// Why the op was refused before it was proposed, as a problem in JSON. The refusal counts only if the guards hold.
    #[prost(string, optional, tag = 7)]
    pub(crate) refusal: Option<String>,
    #[prost(string, optional, tag = 8)]
    pub(crate) lease: Option<String>,
    #[prost(uint64, optional, tag = 9)]
    pub(crate) term: Option<u64>,
    #[prost(bool, tag = 10)]
    pub(crate) clear_fence: bool,
    /// Lets a topology change its bucket count.
    #[prost(bool, tag = 11)]
    pub(crate) force: bool,
    /// Whether the section may use the quota's reserve, as a leased one may. The leader sets this for a claim or a drain.
    #[prost(bool, tag = 12)]
    pub(crate) has_reserve: bool,
    /// A guard for an op that writes a schema: the sections that the leader validated against it.
    #[prost(message, optional, tag = 13)]
    pub(crate) validated: Option<Extent>,
    /// The guard of a pipelined patch, in the place of `guard`: the hash of the value that the leader patched. That value
    /// may still have been on its way through the log, and so had no version.
    #[prost(message, optional, tag = 14)]
    pub(crate) value_guard: Option<Hash128>,
    /// This is set if the op is a put of Consul's API.
    #[prost(message, optional, boxed, tag = 15)]
    pub(crate) key: Option<Box<KeyWrite>>,
}

/// What a put of Consul's API does beside setting the value. It has at most one session.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct KeyWrite {
    #[prost(uint64, tag = 1)]
    pub(crate) flags: u64,
    /// The session that locks the key.
    #[prost(string, optional, tag = 2)]
    pub(crate) acquire: Option<String>,
    /// The session that unlocks the key.
    #[prost(string, optional, tag = 3)]
    pub(crate) release: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enumeration)]
#[repr(i32)]
pub(crate) enum Verb {
    Check = 0,
    Put = 1,
    Merge = 2,
    Patch = 3,
    Delete = 4,
    DeletePrefix = 5,
    /// Deletes all that the op's name selects as a [`Stem`].
    DeleteStem = 6,
}

impl TxnOp {
    pub(crate) fn new(verb: Verb, name: &str, value: &str) -> Self {
        Self {
            verb: verb.into(),
            name: name.into(),
            value: value.into(),
            ..Self::default()
        }
    }

    /// Marks the op as refused. `apply` returns the refusal only after it has checked the op's conditions.
    pub(crate) fn refused(self, refusal: &ApiError) -> Self {
        Self {
            value: String::new(),
            refusal: Some(encode_refusal(refusal)),
            ..self
        }
    }

    pub(crate) fn sets_value(&self) -> bool {
        self.is_patch() || self.verb() == Verb::Put
    }

    pub(crate) fn is_patch(&self) -> bool {
        matches!(self.verb(), Verb::Merge | Verb::Patch)
    }

    pub(crate) fn is_delete(&self) -> bool {
        self.verb() == Verb::Delete || self.is_recursive()
    }

    /// Whether the op deletes any number of sections.
    pub(crate) fn is_recursive(&self) -> bool {
        matches!(self.verb(), Verb::DeletePrefix | Verb::DeleteStem)
    }

    /// Returns the names that a recursive op deletes.
    pub(super) fn ranges(&self) -> Vec<NameRange> {
        if self.verb() == Verb::DeleteStem {
            Stem(&self.name).ranges()
        } else {
            Prefixes::from(Prefix::from(Name::trusted(&self.name))).ranges()
        }
    }

    /// Returns the lease or the session that the op names.
    pub(crate) fn named_lease(&self) -> Option<&str> {
        match &self.key {
            Some(write) => write.acquire.as_deref().or(write.release.as_deref()),
            None => self.lease.as_deref(),
        }
    }

    /// Whether resolving the op depends on the section's current value.
    pub(crate) fn reads_section(&self) -> bool {
        self.is_patch()
            || self.key.is_some()
            || matches!(
                self.standard(),
                Some(Standard::Topology { .. } | Standard::Claim { .. })
            )
    }

    /// The kind of standard section that the op writes, if it writes one.
    pub(super) fn standard(&self) -> Option<Standard<'_>> {
        if self.sets_value() {
            Standard::of(&self.name)
        } else {
            None
        }
    }

    /// The prefix that a schema is for, if the op writes a schema.
    pub(crate) fn schema_prefix(&self) -> Option<&str> {
        if self.sets_value() {
            self.name.strip_prefix(SCHEMA_ROOT)
        } else {
            None
        }
    }
}

/// The section must exist and, unless `any` is set, have one of these entity tags.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct IfMatch {
    #[prost(bool, tag = 1)]
    pub(crate) any: bool,
    /// Each tag is the cursor of the commit that wrote a version.
    #[prost(string, repeated, tag = 2)]
    pub(crate) tags: Vec<String>,
}

impl IfMatch {
    /// `written` is the cursor of the commit that wrote the section, or `None` if the section is absent.
    pub(crate) fn holds(&self, written: Option<Cursor>) -> bool {
        written.is_some_and(|written| self.any || self.tags.contains(&written.to_string()))
    }
}

/// How many sections are under a prefix, and their highest version.
///
/// Any put raises the version, and deletes alone lower the count, so equal extents mean equal sections.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Extent {
    #[prost(uint64, tag = 1)]
    pub(super) sections: u64,
    #[prost(uint64, tag = 2)]
    pub(super) newest: u64,
}

impl Extent {
    pub(super) fn of(mut walk: Walk) -> Self {
        let mut extent = Self::default();
        walk.resume(|stored| {
            extent.sections += 1;
            extent.newest = extent.newest.max(stored.section.version);
            true
        });
        extent
    }
}
