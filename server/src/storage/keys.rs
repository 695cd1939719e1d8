//! Where the records of the state live: `generation (8 bytes), table (1 byte), key`.
//!
//! A snapshot from the leader, or a restore, is written as a new generation beside the present one, and one
//! small write then switches to it. So an interrupted transfer leaves the old state whole.

use waypost_api::Name;

use super::error::{Result, StorageError};

pub(super) const GENERATION_BYTES: usize = 8;

#[derive(Clone, Copy, PartialEq)]
#[repr(u8)]
pub(super) enum Table {
    /// The one [`Head`](super::records::Head) record.
    Head = b'H',
    /// The sections and their history. A key is the name, a zero byte, and the version.
    Versions = b'v',
    /// By name.
    Fences = b'f',
    /// By id.
    Leases = b'l',
    /// By the serial number of each row's first outcome.
    Outcomes = b'o',
    /// By name.
    Tokens = b't',
    /// What has arrived of a restore, by the number of the piece.
    RestorePieces = b'r',
    /// By the number of each row's last commit.
    Commits = b'c',
    /// What `/v1/log` shows of the commits that have been trimmed, by the number of each excerpt's last commit.
    Excerpts = b'b',
    /// By the number of each block's last commit.
    Filters = b'a',
    /// The lists of [dropped versions](super::rowless::Dropped).
    Dropped = b'D',
    /// By serial number.
    Events = b'e',
    /// When a service lost its last endpoint, by the service's name.
    Emptied = b'd',
    /// The marks of deletions, by name or folder.
    Marks = b'm',
    /// When a key may be locked again, by name.
    LockDelays = b'k',
}

/// The tables of the commit log. They are in a column family of their own, because they are written in order.
pub(super) const COMMIT_TABLES: [Table; 4] = [Table::Commits, Table::Excerpts, Table::Filters, Table::Dropped];

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Generation(pub(super) u64);

/// A range of keys that includes its start and excludes its end.
pub(super) type KeyRange = (Vec<u8>, Vec<u8>);

impl Generation {
    pub(super) fn start(self) -> Vec<u8> {
        self.0.to_be_bytes().into()
    }

    pub(super) fn range(self) -> KeyRange {
        (self.start(), Self(self.0 + 1).start())
    }

    pub(super) fn key(self, table: Table, rest: &[u8]) -> Vec<u8> {
        [&self.0.to_be_bytes()[..], &[table as u8], rest].concat()
    }

    pub(super) fn numbered(self, table: Table, number: u64) -> Vec<u8> {
        self.key(table, &number.to_be_bytes())
    }

    /// Returns the range of one table. No name or number in use starts with the byte 0xff, so that ends it.
    pub(super) fn table(self, table: Table) -> KeyRange {
        (self.key(table, &[]), self.key(table, &[0xff]))
    }

    pub(super) fn version(self, name: &Name, version: u64) -> Vec<u8> {
        [
            &self.0.to_be_bytes()[..],
            &[Table::Versions as u8],
            name.as_str().as_bytes(),
            &[0],
            &version.to_be_bytes(),
        ]
        .concat()
    }
}

/// Returns the number that a key ends with.
pub(super) fn number_of(key: &[u8]) -> Result<u64> {
    key.last_chunk()
        .map(|bytes| u64::from_be_bytes(*bytes))
        .ok_or(StorageError::Damaged("a key is too short".into()))
}

/// Returns the name in the key of a version, a fence or a token, or the id in the key of a lease.
pub(super) fn name_of(key: &[u8]) -> Result<Name> {
    name_after(GENERATION_BYTES + 1, key)
}

pub(super) fn name_after(skipped_bytes: usize, key: &[u8]) -> Result<Name> {
    let name = key
        .get(skipped_bytes..)
        .and_then(|rest| rest.split(|byte| *byte == 0).next());
    name.and_then(|name| str::from_utf8(name).ok())
        .map(Name::trusted)
        .ok_or(StorageError::Damaged("a name is not text".into()))
}
