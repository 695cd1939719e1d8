//! The records of the commit log. Add fields, and never reuse a tag.
//!
//! A row is a [segment](super::segment) of consecutive commits, under the number of its last.

use std::ops::{ControlFlow, RangeInclusive};

use bytes::Bytes;
use prost::Message;
use waypost_api::{Change, Commit, Cursor, DeleteReason, Epoch, Json, LeaseId, Name, Section};

use super::{
    database::Family,
    error::{Result, StorageError},
    keys::{Generation, Table, number_of},
    scan::{GO_ON, Order, go_on_if},
    segment,
    store::Store,
    versions::VersionRecord,
};
use crate::{
    limits::ROWLESS_CHANGE_BYTES,
    state::{Committed, ConsulRecord, Origin, Succession},
};

/// Visits the encoded record of each of the numbered commits that is kept, until the visitor breaks off.
pub(super) fn scan(
    store: &Store,
    generation: Generation,
    numbers: RangeInclusive<u64>,
    order: Order,
    mut visit: impl FnMut(u64, &[u8]) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let key = |number| generation.numbered(Table::Commits, number);
    let mut end = generation.table(Table::Commits).1;
    if matches!(order, Order::Descending) {
        // The range's last commit may be in a row that goes on beyond it.
        store.scan(
            Family::Commits,
            (key(*numbers.end()), end.clone()),
            Order::Ascending,
            |found, _| {
                end = key(number_of(found)? + 1);
                go_on_if(false)
            },
        )?;
    }
    store.scan(Family::Commits, (key(*numbers.start()), end), order, |key, row| {
        let last = number_of(key)?;
        let records = segment::records(row)?;
        let first = (last + 1)
            .checked_sub(records.len() as u64)
            .ok_or(StorageError::Damaged("a segment is too long".into()))?;
        let mut wanted: Vec<_> = (first..)
            .zip(records)
            .filter(|(number, _)| numbers.contains(number))
            .collect();
        if matches!(order, Order::Descending) {
            wanted.reverse();
        }
        for (number, record) in wanted {
            if visit(number, record)?.is_break() {
                return go_on_if(false);
            }
        }
        match order {
            Order::Ascending => go_on_if(last < *numbers.end()),
            Order::Descending => GO_ON,
        }
    })
}

/// The unleased commits of one trim of the commit log, without their values.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Excerpt {
    /// The commits' numbers, in order. It is as long as `commits`.
    #[prost(uint64, repeated, tag = 1)]
    pub(super) numbers: Vec<u64>,
    /// Each item is an encoded [`CommitRecord`].
    #[prost(bytes = "bytes", repeated, tag = 2)]
    pub(super) commits: Vec<Bytes>,
    /// The latest time of any of them.
    #[prost(uint64, tag = 3)]
    pub(super) last_time_ms: u64,
    /// A [filter](super::filter) of their names. A short excerpt has none.
    #[prost(bytes = "vec", tag = 4)]
    pub(super) filter: Vec<u8>,
}

/// The filter of an [`Excerpt`], which is far quicker to decode alone.
#[derive(Clone, PartialEq, Message)]
pub(super) struct ExcerptFilter {
    #[prost(bytes = "vec", tag = 4)]
    pub(super) filter: Vec<u8>,
}

/// A commit, whose number follows from its place in its row.
#[derive(Clone, PartialEq, Message)]
pub(super) struct CommitRecord {
    #[prost(uint64, tag = 1)]
    epoch: u64,
    #[prost(message, required, tag = 2)]
    origin: Origin,
    #[prost(message, repeated, tag = 3)]
    changes: Vec<ChangeRecord>,
}

/// A [`CommitRecord`] whose changes are still encoded.
#[derive(Clone, PartialEq, Message)]
struct Undecoded {
    #[prost(message, required, tag = 2)]
    origin: Origin,
    #[prost(bytes = "bytes", repeated, tag = 3)]
    changes: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
struct ChangeRecord {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(uint64, tag = 2)]
    previous: u64,
    /// `None` for a delete.
    #[prost(string, optional, tag = 3)]
    value: Option<String>,
    #[prost(string, optional, tag = 4)]
    lease: Option<String>,
    #[prost(uint64, optional, tag = 5)]
    term: Option<u64>,
    /// For a delete: whether the section had a lease.
    #[prost(bool, tag = 6)]
    was_leased: bool,
    /// For a delete that no write made: whether the lease expired, and was not revoked.
    #[prost(bool, optional, tag = 7)]
    lease_expired: Option<bool>,
    /// This field and the next two are those of a [`Succession`]. They are set only if the change has no row yet.
    #[prost(uint64, optional, tag = 8)]
    old_serial: Option<u64>,
    #[prost(uint64, optional, tag = 9)]
    deletion_serial: Option<u64>,
    #[prost(bool, tag = 10)]
    continues_history: bool,
    #[prost(message, optional, boxed, tag = 11)]
    consul: Option<Box<ConsulRecord>>,
}

/// One change of a commit, as the version that it made.
pub(super) struct Written {
    pub(super) name: Name,
    pub(super) record: VersionRecord,
    /// The serial in history of the version that it replaced or deleted.
    pub(super) old_serial: Option<u64>,
}

impl CommitRecord {
    /// Returns the record of a commit. Unless its versions `have_rows`, it holds all that those rows would.
    pub(super) fn new(committed: &Committed, have_rows: bool) -> Self {
        let record = |(change, succession): (&Change, &Succession)| ChangeRecord {
            name: change.name.as_str().to_owned(),
            previous: change.previous,
            value: change.value.as_ref().map(|value| value.as_str().to_owned()),
            lease: change.lease.as_ref().map(LeaseId::to_string),
            term: change.term,
            consul: change.consul.as_deref().map(ConsulRecord::of),
            was_leased: change.value.is_none()
                && succession.old.as_ref().is_some_and(|old| old.section.lease.is_some()),
            lease_expired: change.reason.map(|reason| reason == DeleteReason::LeaseExpired),
            old_serial: succession.old_serial.filter(|_| !have_rows),
            deletion_serial: succession.deletion_serial.filter(|_| !have_rows),
            continues_history: succession.continues_history && !have_rows,
        };
        let Committed {
            commit,
            origin,
            successions,
        } = committed;
        Self {
            epoch: commit.cursor.epoch().to_bits(),
            origin: Origin::clone(origin),
            changes: commit.changes.iter().zip(successions).map(record).collect(),
        }
    }

    /// Decodes a record with only its change to `name`. That is quick even if the commit is large.
    pub(super) fn decode_only(encoded: &[u8], name: &Name) -> Result<Self> {
        let Undecoded { origin, changes } = Undecoded::decode(Bytes::copy_from_slice(encoded))?;
        // The name is a change's first field.
        let start = ChangeRecord {
            name: name.to_string(),
            ..ChangeRecord::default()
        };
        let start = start.encode_to_vec();
        let change = changes.into_iter().find(|change| change.starts_with(&start));
        Ok(Self {
            origin,
            changes: Vec::from_iter(change.map(ChangeRecord::decode).transpose()?),
            ..Self::default()
        })
    }

    /// Returns what the commit counts as while its versions have no rows.
    pub(super) fn weight(&self) -> u64 {
        self.encoded_len() as u64 + ROWLESS_CHANGE_BYTES * self.changes.len() as u64
    }

    pub(super) fn time_ms(&self) -> u64 {
        self.origin.time_ms
    }

    /// Returns what the log shows of the commit: its unleased changes, with empty values.
    pub(super) fn for_log(mut self) -> Self {
        self.changes
            .retain(|change| change.lease.is_none() && !change.was_leased);
        for change in &mut self.changes {
            change.value.iter_mut().for_each(String::clear);
            change.consul = None;
            change.old_serial = None;
            change.deletion_serial = None;
            change.continues_history = false;
        }
        self
    }

    pub(super) fn names(&self) -> impl Iterator<Item = &str> {
        self.changes.iter().map(|change| &*change.name)
    }

    /// Returns what the commit, whose number is `number`, did to each section whose name `is_wanted`.
    pub(super) fn written(&self, number: u64, is_wanted: impl Fn(&str) -> bool) -> impl Iterator<Item = Written> {
        let wanted = self.changes.iter().filter(move |change| is_wanted(&change.name));
        wanted.map(move |change| Written {
            name: Name::trusted(&change.name),
            record: VersionRecord {
                version: number,
                origin: self.origin.clone(),
                value: change.value.clone(),
                lease: change.lease.clone(),
                term: change.term.filter(|_| change.value.is_some()),
                consul: change.consul.clone(),
                serial: change.deletion_serial,
                // The row of a leased section is deleted with it, so the row before it records its own serial.
                previous_serial: change.old_serial.filter(|_| change.lease.is_none()),
                is_successor: change.continues_history && change.old_serial.is_none(),
            },
            old_serial: change.old_serial,
        })
    }

    pub(super) fn into_commit(self, number: u64) -> Commit {
        let change = |record: ChangeRecord| {
            let name = Name::trusted(&record.name);
            let mut change = match record.value {
                Some(value) => Change::put(Section::new(name, number, Json::trusted(&value)), record.previous),
                None => Change::delete(name, number, record.previous),
            };
            change.lease = record.lease.as_deref().map(LeaseId::from);
            change.term = record.term;
            change.consul = record.consul.as_deref().map(ConsulRecord::to_key);
            change.reason = record.lease_expired.map(|expired| {
                if expired {
                    DeleteReason::LeaseExpired
                } else {
                    DeleteReason::LeaseRevoked
                }
            });
            change
        };
        let cursor = Cursor::new(Epoch::from_bits(self.epoch), number);
        let mut commit = Commit::new(
            cursor,
            self.origin.time(),
            self.origin.author,
            self.changes.into_iter().map(change).collect(),
        );
        commit.note = self.origin.note;
        commit
    }
}
