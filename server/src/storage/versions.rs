//! The rows of the sections and their history.
//!
//! A row is written at a time that [`rowless`](super::rowless) decides. Its version enters history with no further
//! write, because the next version records that. Add fields, and never reuse a tag.

use std::sync::Arc;

use prost::Message;
use waypost_api::{Json, LeaseId, Name, Section};

use crate::state::{ConsulRecord, HistoricalVersion, HistorySerials, Origin, Predecessor, SavedVersion, Stored};

/// One version of a section, whose name is in the key.
#[derive(Clone, PartialEq, Message)]
pub(super) struct VersionRecord {
    #[prost(uint64, tag = 1)]
    pub(super) version: u64,
    #[prost(message, required, tag = 2)]
    pub(super) origin: Origin,
    /// `None` for a deletion in history.
    #[prost(string, optional, tag = 3)]
    pub(super) value: Option<String>,
    #[prost(string, optional, tag = 4)]
    pub(super) lease: Option<String>,
    #[prost(uint64, optional, tag = 5)]
    pub(super) term: Option<u64>,
    /// The version's serial in history. The version is current if neither this nor the next row gives it one.
    #[prost(uint64, optional, tag = 6)]
    pub(super) serial: Option<u64>,
    /// The serial that the previous version got when this one replaced it.
    #[prost(uint64, optional, tag = 7)]
    pub(super) previous_serial: Option<u64>,
    /// Whether the section had a version before this one. A row with a `previous_serial` needs no such mark.
    #[prost(bool, tag = 8)]
    pub(super) is_successor: bool,
    #[prost(message, optional, boxed, tag = 9)]
    pub(super) consul: Option<Box<ConsulRecord>>,
}

impl VersionRecord {
    pub(super) fn from_stored(stored: &Stored, predecessor: Predecessor) -> Self {
        Self {
            lease: stored.section.lease.as_ref().map(LeaseId::to_string),
            previous_serial: match predecessor {
                Predecessor::Replaced(serial) => Some(serial),
                Predecessor::None | Predecessor::InHistory => None,
            },
            is_successor: predecessor == Predecessor::InHistory,
            ..Self::from(&HistoricalVersion::from(stored))
        }
    }

    /// Returns the row of a section that a restore has written. The backup's version of it comes before that.
    pub(super) fn from_restored(stored: &Stored) -> Self {
        Self::from_stored(stored, Predecessor::InHistory)
    }

    /// Whether the section had a version before this one, which may no longer be kept.
    pub(super) fn has_predecessor(&self) -> bool {
        self.previous_serial.is_some() || self.is_successor
    }

    pub(super) fn from_past(serials: &HistorySerials, past: &HistoricalVersion) -> Self {
        Self {
            serial: Some(serials.own),
            previous_serial: serials.previous,
            ..past.into()
        }
    }

    /// Returns the row of a backup's version, which has the history serial `serial`.
    pub(super) fn from_saved(
        serial: u64,
        SavedVersion {
            version,
            origin,
            value,
            term,
            has_predecessor,
            consul,
        }: SavedVersion,
    ) -> Self {
        Self {
            version,
            origin,
            value,
            term,
            serial: Some(serial),
            is_successor: has_predecessor,
            consul,
            ..Self::default()
        }
    }

    pub(super) fn into_stored(self, name: Name) -> Option<Stored> {
        let mut section = Section::new(name, self.version, Json::trusted(&self.value?));
        section.lease = self.lease.as_deref().map(LeaseId::from);
        section.term = self.term;
        section.consul = self.consul.as_deref().map(ConsulRecord::to_key);
        Some(Stored {
            section,
            origin: Arc::new(self.origin),
        })
    }

    /// Returns `None` for a leased section, which backups leave out.
    pub(super) fn into_saved(self) -> Option<SavedVersion> {
        let has_predecessor = self.has_predecessor();
        let Self {
            version,
            origin,
            value,
            lease,
            term,
            consul,
            ..
        } = self;
        lease.is_none().then_some(SavedVersion {
            version,
            origin,
            value,
            term,
            has_predecessor,
            consul: consul.as_deref().map(ConsulRecord::unlocked),
        })
    }

    pub(super) fn into_past(self, name: Name) -> HistoricalVersion {
        let value = self.value.as_deref().map(Json::trusted);
        HistoricalVersion {
            name,
            version: self.version,
            origin: Arc::new(self.origin),
            value,
            term: self.term,
            consul: self.consul.as_deref().map(ConsulRecord::to_key),
        }
    }
}

impl From<&HistoricalVersion> for VersionRecord {
    fn from(past: &HistoricalVersion) -> Self {
        let value = past.value.as_ref().map(|value| value.as_str().to_owned());
        Self {
            version: past.version,
            origin: Origin::clone(&past.origin),
            value,
            term: past.term,
            consul: past.consul.as_deref().map(ConsulRecord::of),
            ..Self::default()
        }
    }
}

/// Delays rows by one, so that each can get its serial from the row after it.
#[derive(Default)]
pub(super) struct Lookahead(Option<(Name, VersionRecord)>);

impl Lookahead {
    /// Takes the next row, or `None` after the last, and returns the row before it.
    pub(super) fn push(&mut self, mut next: Option<(Name, VersionRecord)>) -> Option<(Name, VersionRecord)> {
        if let (Some((name, record)), Some((next_name, successor))) = (&mut self.0, &mut next)
            && name == next_name
        {
            record.serial = record.serial.or(successor.previous_serial);
            // This lets all versions of a section share one string for their name.
            *next_name = name.clone();
        }
        std::mem::replace(&mut self.0, next)
    }
}
