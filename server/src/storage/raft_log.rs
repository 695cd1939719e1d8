//! The Raft log and the vote.

use std::ops::Range;

use prost::Message;
use rocksdb::WriteBatch;

use super::{
    Family, Order, Result, Store, go_on_if,
    keys::KeyRange,
    records::{LogEntry, LogId, Vote},
};

const VOTE: &[u8] = b"vote";
const PURGED: &[u8] = b"purged";

pub(crate) enum LogWrite {
    Vote(Vote),
    Append(Vec<LogEntry>),
    /// Deletes the entries from this index on.
    Truncate(u64),
    /// Deletes the entries up to and including this one.
    Purge(LogId),
}

fn keys(indexes: Range<u64>) -> KeyRange {
    (indexes.start.to_be_bytes().into(), indexes.end.to_be_bytes().into())
}

impl Store {
    /// Makes the writes durable, in order, with one fsync.
    pub(crate) fn write_log<'a>(&self, writes: impl IntoIterator<Item = &'a LogWrite>) -> Result<()> {
        let mut batch = WriteBatch::default();
        writes.into_iter().for_each(|write| self.add_log_write(&mut batch, write));
        self.db.write(batch)?;
        self.sync()
    }

    pub(super) fn add_log_write(&self, batch: &mut WriteBatch, write: &LogWrite) {
        let log = self.family(Family::RaftLog);
        match write {
            LogWrite::Vote(vote) => batch.put(VOTE, vote.encode_to_vec()),
            LogWrite::Append(entries) => {
                entries.iter().for_each(|entry| batch.put_cf(log, entry.id.index.to_be_bytes(), entry.encode_to_vec()));
            }
            LogWrite::Truncate(from) => batch.delete_range_cf(log, from.to_be_bytes(), u64::MAX.to_be_bytes()),
            LogWrite::Purge(last) => {
                batch.put(PURGED, last.encode_to_vec());
                batch.delete_range_cf(log, 0u64.to_be_bytes(), (last.index + 1).to_be_bytes());
            }
        }
    }

    pub(crate) fn vote(&self) -> Result<Option<Vote>> {
        self.get(VOTE)
    }

    pub(crate) fn last_purged(&self) -> Result<Option<LogId>> {
        self.get(PURGED)
    }

    pub(crate) fn last_entry(&self) -> Result<Option<LogId>> {
        let mut last = None;
        self.scan(Family::RaftLog, keys(0..u64::MAX), Order::Descending, |_, record| {
            last = Some(LogEntry::decode(record)?.id);
            go_on_if(false)
        })?;
        Ok(last)
    }

    /// The entries at `indexes`, up to the first that takes them past `max_bytes`.
    pub(crate) fn entries(&self, indexes: Range<u64>, max_bytes: usize) -> Result<Vec<LogEntry>> {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        self.scan(Family::RaftLog, keys(indexes), Order::Ascending, |_, record| {
            entries.push(LogEntry::decode(record)?);
            bytes += record.len();
            go_on_if(bytes < max_bytes)
        })?;
        Ok(entries)
    }
}
