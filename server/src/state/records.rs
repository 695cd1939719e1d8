//! What the state holds beside its sections. Those with tags are stored: add fields, and never reuse a tag.

use std::sync::Arc;

use prost::Message;
use subtle::ConstantTimeEq;
use waypost_api::{ConsulKey, Json, LeaseId, Name, Prefix, Section};

use super::{
    outcome::Outcome,
    sections::{Origin, Stored},
};
use crate::{
    error::ApiError,
    runtime::{rfc3339, time_of, unix_ms_of},
};

/// The replicated part of a lease. Only the leader knows when it ends.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Lease {
    #[prost(uint64, tag = 1)]
    pub(crate) ttl_ms: u64,
    /// The name of the token that took the lease. It never changes.
    #[prost(string, tag = 2)]
    pub(crate) owner: String,
    /// The time that the lease had left at its last checkpoint. A renewal clears this.
    #[prost(uint64, optional, tag = 3)]
    pub(crate) remaining_ms: Option<u64>,
    /// This is set if the lease was taken through Consul's API.
    #[prost(message, optional, boxed, tag = 4)]
    pub(crate) session: Option<Box<ConsulSession>>,
}

/// What a session of Consul's API has beyond its lease.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct ConsulSession {
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(string, tag = 2)]
    pub(crate) node: String,
    /// The TTL as the client wrote it. The lease lasts twice as long.
    #[prost(string, tag = 3)]
    pub(crate) ttl: String,
    /// Whether its keys are deleted when it ends. Otherwise they are released.
    #[prost(bool, tag = 4)]
    pub(crate) deletes_keys: bool,
    /// For how long after it ends its keys cannot be locked.
    #[prost(uint64, tag = 5)]
    pub(crate) lock_delay_ms: u64,
    /// The number of the last commit before it was created. The state machine sets this.
    #[prost(uint64, tag = 6)]
    pub(crate) created: u64,
}

/// A [`ConsulKey`] as it is stored.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct ConsulRecord {
    #[prost(uint64, tag = 1)]
    created: u64,
    #[prost(uint64, tag = 2)]
    flags: u64,
    #[prost(uint64, tag = 3)]
    locks: u64,
    #[prost(string, optional, tag = 4)]
    session: Option<String>,
}

impl ConsulRecord {
    pub(crate) fn of(key: &ConsulKey) -> Box<Self> {
        Box::new(Self {
            created: key.created,
            flags: key.flags,
            locks: key.locks,
            session: key.session.as_ref().map(LeaseId::to_string),
        })
    }

    pub(crate) fn to_key(&self) -> Box<ConsulKey> {
        let mut key = ConsulKey::created_at(self.created);
        key.flags = self.flags;
        key.locks = self.locks;
        key.session = self.session.as_deref().map(LeaseId::from);
        Box::new(key)
    }

    /// Returns the record for a backup, which has no sessions.
    pub(crate) fn unlocked(&self) -> Box<Self> {
        Box::new(Self { session: None, ..*self })
    }
}

/// The lowest term with which a name may be written.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Fence {
    #[prost(uint64, tag = 1)]
    pub(crate) term: u64,
    /// The token whose share of the quota the fence counts against. It is empty if the fence is from feature level 0, or
    /// from a backup.
    #[prost(string, tag = 2)]
    pub(crate) owner: String,
}

/// How much a token may hold, where it does not get the usual share.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct TokenLimits {
    #[prost(uint64, optional, tag = 1)]
    pub(crate) quota_bytes: Option<u64>,
    #[prost(uint64, optional, tag = 2)]
    pub(crate) leases: Option<u64>,
    #[prost(uint64, optional, tag = 3)]
    pub(crate) connections: Option<u64>,
}

impl TokenLimits {
    /// Returns `None` if no limit is set, which is how a token stores that.
    pub(crate) fn if_any(self) -> Option<Self> {
        (self != Self::default()).then_some(self)
    }
}

impl From<waypost_api::TokenLimits> for TokenLimits {
    fn from(limits: waypost_api::TokenLimits) -> Self {
        Self {
            quota_bytes: limits.quota_bytes,
            leases: limits.leases,
            connections: limits.connections,
        }
    }
}

impl From<TokenLimits> for waypost_api::TokenLimits {
    fn from(stored: TokenLimits) -> Self {
        let mut limits = Self::default();
        limits.quota_bytes = stored.quota_bytes;
        limits.leases = stored.leases;
        limits.connections = stored.connections;
        limits
    }
}

/// A token's grants, and the hashes of its secrets.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct Token {
    #[prost(bool, tag = 1)]
    pub(crate) admin: bool,
    #[prost(string, repeated, tag = 2)]
    pub(crate) read: Vec<String>,
    #[prost(string, repeated, tag = 3)]
    pub(crate) write: Vec<String>,
    /// The SHA-256 of its secret.
    #[prost(bytes = "vec", tag = 4)]
    pub(crate) hash: Vec<u8>,
    /// The SHA-256 of the secret before the last rotation.
    #[prost(bytes = "vec", tag = 5)]
    pub(crate) old_hash: Vec<u8>,
    /// The Unix time at which that old secret stops working.
    #[prost(uint64, tag = 6)]
    pub(crate) old_until_ms: u64,
    /// Backups leave this token out, and a restore does not count it as one of the group's own.
    #[prost(bool, tag = 7)]
    pub(crate) no_backup: bool,
    #[prost(message, optional, tag = 8)]
    pub(crate) limits: Option<TokenLimits>,
    /// The Unix time of its creation. It is `None` for a token from feature level 0.
    #[prost(uint64, optional, tag = 9)]
    pub(crate) created_ms: Option<u64>,
    /// The Unix time at which it stops working.
    #[prost(uint64, optional, tag = 10)]
    pub(crate) expires_ms: Option<u64>,
    /// How often its grants have been edited.
    #[prost(uint64, tag = 11)]
    pub(crate) grant_edits: u64,
    /// The number of the group's last commit at the last of those edits.
    #[prost(uint64, optional, tag = 12)]
    pub(crate) grants_edited_after: Option<u64>,
}

impl From<&waypost_api::Token> for Token {
    /// Copies the grants. The result has no secret.
    fn from(token: &waypost_api::Token) -> Self {
        let texts = |prefixes: &[Prefix]| prefixes.iter().map(Prefix::to_string).collect();
        Self {
            admin: token.admin,
            read: texts(&token.read),
            write: texts(&token.write),
            no_backup: token.no_backup,
            limits: TokenLimits::from(token.limits).if_any(),
            created_ms: token.created_at.map(unix_ms_of),
            expires_ms: token.expires_at.map(unix_ms_of),
            grants_edited_after: token.grants_edited_after,
            ..Self::default()
        }
    }
}

impl Token {
    pub(crate) fn describe(&self, name: &str) -> waypost_api::Token {
        let prefixes = |grants: &[String]| grants.iter().filter_map(|grant| grant.parse().ok()).collect();
        let mut token = waypost_api::Token::new(name);
        token.admin = self.admin;
        token.read = prefixes(&self.read);
        token.write = prefixes(&self.write);
        token.no_backup = self.no_backup;
        token.limits = self.limits.unwrap_or_default().into();
        token.created_at = self.created_ms.map(time_of);
        token.expires_at = self.expires_ms.map(time_of);
        token.grants_edited_after = self.grants_edited_after;
        token
    }

    /// Fails unless the token, whose name is `name`, takes the secret with this hash at the Unix time `time_ms`.
    pub(crate) fn check_secret(&self, name: &str, hash: &[u8], time_ms: u64) -> Result<(), ApiError> {
        let is_its_own =
            self.hash.ct_eq(hash).into() || (time_ms < self.old_until_ms && self.old_hash.ct_eq(hash).into());
        match self.expires_ms {
            _ if !is_its_own => Err(ApiError::unknown_token()),
            Some(expires_ms) if expires_ms <= time_ms => Err(ApiError::expired_token(name, &rfc3339(expires_ms))),
            _ => Ok(()),
        }
    }
}

/// Identifies a write, so that a repeat of it gets the first outcome.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct IdempotencyKey {
    /// The hash of the author's name and the key.
    #[prost(message, required, tag = 1)]
    pub(crate) id: Hash128,
    /// The hash of the request, which tells a repeat from another use of the same key.
    #[prost(message, required, tag = 2)]
    pub(crate) request: Hash128,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub(crate) struct Hash128 {
    #[prost(fixed64, tag = 1)]
    high: u64,
    #[prost(fixed64, tag = 2)]
    low: u64,
}

impl From<u128> for Hash128 {
    fn from(hash: u128) -> Self {
        Self {
            high: (hash >> 64) as u64,
            low: hash as u64,
        }
    }
}

/// The outcome of a write that had an idempotency key.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct IdempotencyRecord {
    #[prost(message, required, tag = 1)]
    pub(super) key: IdempotencyKey,
    /// When the outcome was reached, by the group's [`ElapsedClock`](super::ElapsedClock) if it has one.
    #[prost(uint64, tag = 2)]
    pub(super) time_ms: u64,
    #[prost(message, required, tag = 3)]
    pub(super) outcome: Outcome,
}

/// A replaced version of a section, or its deletion.
#[derive(Debug, PartialEq)]
pub(crate) struct HistoricalVersion {
    pub(crate) name: Name,
    pub(crate) version: u64,
    pub(crate) origin: Arc<Origin>,
    /// `None` for a deletion.
    pub(crate) value: Option<Json>,
    pub(crate) term: Option<u64>,
    pub(crate) consul: Option<Box<ConsulKey>>,
}

impl From<&Stored> for HistoricalVersion {
    fn from(Stored { section, origin }: &Stored) -> Self {
        Self {
            name: section.name.clone(),
            version: section.version,
            origin: origin.clone(),
            value: Some(section.value.clone()),
            term: section.term,
            consul: section.consul.clone(),
        }
    }
}

impl HistoricalVersion {
    /// Returns `None` for a deletion.
    pub(crate) fn into_section(self) -> Option<Section> {
        let mut section = Section::new(self.name, self.version, self.value?);
        section.term = self.term;
        section.consul = self.consul;
        Some(section)
    }
}

/// A version's serial number in history, and that of the previous version of the same name.
#[derive(Debug, PartialEq)]
pub(crate) struct HistorySerials {
    pub(crate) own: u64,
    pub(crate) previous: Option<u64>,
}

/// When a name was deleted, or when something in a folder was.
#[derive(Clone, Copy, PartialEq, Message)]
pub(crate) struct Mark {
    /// The number of the commit that made the change.
    #[prost(uint64, tag = 1)]
    pub(super) commit: u64,
    /// The number of the commit that last wrote this mark. Folding goes in this order.
    #[prost(uint64, tag = 2)]
    pub(super) written: u64,
}
