//! The Raft log and the vote, on disk.

use std::{ops::Range, sync::Arc};

use prost::Message;
use rocksdb::WriteBatch;

use super::{
    database::Family,
    error::Result,
    keys::KeyRange,
    records::{Identity, LogEntry, LogId, Vote},
    scan::{Order, go_on_if},
    store::{IDENTITY, Store},
};

const VOTE: &[u8] = b"vote";
const PURGED: &[u8] = b"purged";
const PROBE: &[u8] = b"probe";

pub(crate) enum LogWrite {
    Vote(Vote),
    /// Notes that a quorum has granted the vote that is on disk already. It needs no sync of its own, because a member
    /// that loses this note still keeps its vote. That saves a new leader and its followers one sync each.
    VoteCommitted(Vote),
    Append(Vec<LogEntry>),
    /// Deletes the entries from this index on.
    Truncate(u64),
    /// Deletes the entries up to and including this one.
    Purge(LogId),
    /// Writes a record that nothing reads, in order to time the disk.
    Probe,
}

impl LogWrite {
    pub(crate) fn needs_sync(&self) -> bool {
        !matches!(self, Self::VoteCommitted(_))
    }
}

fn keys(indexes: Range<u64>) -> KeyRange {
    (indexes.start.to_be_bytes().into(), indexes.end.to_be_bytes().into())
}

#[derive(Clone)]
pub(crate) struct RaftLog(Arc<Store>);

impl RaftLog {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self(store)
    }

    /// Durably binds this member to the group that `identity` names. A founder's log starts with `first_entry`, which is
    /// part of the same write.
    pub(crate) fn enter_group(&self, identity: &Identity, first_entry: Option<LogEntry>) -> Result<()> {
        assert!(identity.bootstrap.is_some(), "an identity that enters a group names it");
        let mut batch = WriteBatch::default();
        batch.put(IDENTITY, identity.encode_to_vec());
        self.add(&mut batch, &LogWrite::Append(first_entry.into_iter().collect()));
        self.0.db.write(batch)?;
        self.0.sync()
    }

    /// Makes the writes in order, with one fsync if any of them needs that.
    pub(crate) fn write<'a>(&self, writes: impl IntoIterator<Item = &'a LogWrite>) -> Result<()> {
        let mut batch = WriteBatch::default();
        let mut needs_sync = false;
        for write in writes {
            self.add(&mut batch, write);
            needs_sync |= write.needs_sync();
        }
        self.0.db.write(batch)?;
        if needs_sync { self.0.sync() } else { Ok(()) }
    }

    fn add(&self, batch: &mut WriteBatch, write: &LogWrite) {
        let log = self.0.family(Family::RaftLog);
        match write {
            LogWrite::Vote(vote) | LogWrite::VoteCommitted(vote) => batch.put(VOTE, vote.encode_to_vec()),
            LogWrite::Append(entries) => {
                entries
                    .iter()
                    .for_each(|entry| batch.put_cf(log, entry.id.index.to_be_bytes(), entry.encode_to_vec()));
            }
            LogWrite::Probe => batch.put(PROBE, []),
            LogWrite::Truncate(from) => batch.delete_range_cf(log, from.to_be_bytes(), u64::MAX.to_be_bytes()),
            LogWrite::Purge(last) => {
                batch.put(PURGED, last.encode_to_vec());
                batch.delete_range_cf(log, 0u64.to_be_bytes(), (last.index + 1).to_be_bytes());
            }
        }
    }

    pub(crate) fn vote(&self) -> Result<Option<Vote>> {
        self.0.get(VOTE)
    }

    pub(crate) fn last_purged(&self) -> Result<Option<LogId>> {
        self.0.get(PURGED)
    }

    pub(crate) fn last_entry(&self) -> Result<Option<LogId>> {
        let mut last = None;
        self.0
            .scan(Family::RaftLog, keys(0..u64::MAX), Order::Descending, |_, record| {
                last = Some(LogEntry::decode(record)?.id);
                go_on_if(false)
            })?;
        Ok(last)
    }

    /// Returns the entries at `indexes`. It stops after the entry that takes their size past `max_bytes`.
    pub(crate) fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<LogEntry>> {
        let mut entries = Vec::new();
        let mut bytes = 0;
        self.0
            .scan(Family::RaftLog, keys(indexes), Order::Ascending, |_, record| {
                entries.push(LogEntry::decode(record)?);
                bytes += record.len();
                go_on_if(bytes < max_bytes)
            })?;
        Ok(entries)
    }
}
