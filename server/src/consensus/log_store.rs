//! openraft's log, over the store.
//!
//! One thread does every write, so appends that queue up behind an fsync share the next one.

use std::{
    collections::VecDeque,
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    sync::{Arc, mpsc},
};

use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;

use super::types::{Entry, LogId, Types, Vote};
use crate::{
    limits::{ENTRY_BYTES, LOG_CACHE_BYTES},
    storage::{LogWrite, OrStop, Store, records::LogEntry},
};

/// The end of the log. Entries are readable here from the moment that they are appended.
#[derive(Default)]
struct Tail {
    /// Consecutive. Whatever comes before them is on disk.
    entries: VecDeque<LogEntry>,
    bytes: usize,
    /// How many at the back are not on disk yet.
    unwritten: usize,
    appended_bytes: u64,
}

impl Tail {
    fn footprint(entry: &LogEntry) -> usize {
        entry.encoded_len() + 1024
    }

    fn push(&mut self, entry: LogEntry) {
        self.bytes += Self::footprint(&entry);
        self.appended_bytes += entry.encoded_len() as u64;
        self.unwritten += 1;
        self.entries.push_back(entry);
    }

    fn written(&mut self, count: usize) {
        self.unwritten -= count;
        while self.bytes > LOG_CACHE_BYTES && self.entries.len() > self.unwritten {
            self.bytes -= self.entries.pop_front().as_ref().map_or(0, Self::footprint);
        }
    }

    fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.entries.retain(|entry| keep(entry.id.index));
        self.bytes = self.entries.iter().map(Self::footprint).sum();
    }

    /// Returns the part of `indexes` that comes before the tail, and the entries of the rest.
    fn read(&self, indexes: Range<u64>, max_bytes: usize) -> (Range<u64>, Vec<LogEntry>) {
        let position = |index| self.entries.partition_point(|entry| entry.id.index < index);
        let mut bytes = 0;
        let within_limit = |entry: &&LogEntry| {
            let had_room = bytes < max_bytes;
            bytes += entry.encoded_len();
            had_room
        };
        let held = self.entries.range(position(indexes.start)..position(indexes.end.max(indexes.start)));
        let first = self.entries.front().map_or(u64::MAX, |entry| entry.id.index);
        (indexes.start..indexes.end.min(first), held.take_while(within_limit).cloned().collect())
    }
}

type Job = (LogWrite, Box<dyn FnOnce() + Send>);

#[derive(Clone)]
pub(super) struct LogStore {
    store: Arc<Store>,
    tail: Arc<Mutex<Tail>>,
    jobs: mpsc::Sender<Job>,
}

impl LogStore {
    pub(super) fn new(store: Arc<Store>) -> io::Result<Self> {
        // Unbounded, since `append` must not block. The limits on entries in flight bound it.
        let (jobs, queue) = mpsc::channel::<Job>();
        let tail = Arc::new(Mutex::new(Tail::default()));
        let this = Self { store: store.clone(), tail: tail.clone(), jobs };
        std::thread::Builder::new().name("log".into()).spawn(move || {
            while let Ok(first) = queue.recv() {
                let jobs: Vec<Job> = std::iter::once(first).chain(queue.try_iter()).collect();
                store.write_log(jobs.iter().map(|(write, _)| write)).or_stop();
                for (write, done) in jobs {
                    if let LogWrite::Append(entries) = write {
                        tail.lock().written(entries.len());
                    }
                    done();
                }
            }
        })?;
        Ok(this)
    }

    /// How much has been appended since the member started.
    pub(super) fn appended_bytes(&self) -> u64 {
        self.tail.lock().appended_bytes
    }

    fn submit(&self, write: LogWrite, done: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.jobs.send((write, Box::new(done))).map_err(|_| io::Error::other("the log thread has ended"))
    }

    /// Returns once this write, and so every earlier one, is durable.
    async fn write(&self, write: LogWrite) -> io::Result<()> {
        let (done, durable) = oneshot::channel();
        self.submit(write, move || done.send(()).unwrap_or(()))?;
        durable.await.map_err(io::Error::other)
    }

    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (on_disk, mut entries) = self.tail.lock().read(indexes, max_bytes);
        if !on_disk.is_empty() {
            let (store, end) = (self.store.clone(), on_disk.end);
            let mut older = crate::blocking(move || store.entries(on_disk, max_bytes).or_stop()).await;
            if older.last().is_none_or(|last| last.id.index + 1 == end) {
                older.append(&mut entries);
            }
            entries = older;
        }
        entries.into_iter().map(Entry::try_from).collect()
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<Entry>> {
        let start = match range.start_bound() {
            Bound::Included(index) => *index,
            Bound::Excluded(index) => index.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(index) => index.saturating_add(1),
            Bound::Excluded(index) => *index,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX).await
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end, ENTRY_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.store.vote().or_stop().map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged = self.store.last_purged().or_stop();
        let in_tail = self.tail.lock().entries.back().map(|entry| entry.id);
        let last = in_tail.or_else(|| self.store.last_entry().or_stop()).or(purged);
        Ok(LogState { last_purged_log_id: purged.map(Into::into), last_log_id: last.map(Into::into) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        self.write(LogWrite::Vote((*vote).into())).await
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<LogEntry> = entries.into_iter().map(Into::into).collect();
        let mut tail = self.tail.lock();
        entries.iter().for_each(|entry| tail.push(entry.clone()));
        drop(tail);
        self.submit(LogWrite::Append(entries), move || callback.io_completed(Ok(())))
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        let from = last.map_or(0, |id| id.index + 1);
        self.write(LogWrite::Truncate(from)).await?;
        self.tail.lock().retain(|index| index < from);
        Ok(())
    }

    /// The fsync of the purge also covers the state that made the entries needless.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.write(LogWrite::Purge(last.into())).await?;
        self.tail.lock().retain(|index| index > last.index);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use openraft::{
        StorageError,
        testing::log::{StoreBuilder, Suite},
    };
    use tempfile::TempDir;

    use super::*;
    use crate::{consensus::machine::Machine, feed::Feed, storage::Retention};

    struct Builder;

    /// Closes the store on the test's own thread. RocksDB aborts if that races with the exit.
    struct Guard(Arc<Store>, #[allow(dead_code)] TempDir);

    impl Drop for Guard {
        fn drop(&mut self) {
            while Arc::strong_count(&self.0) > 1 && !std::thread::panicking() {
                std::thread::yield_now();
            }
        }
    }

    impl StoreBuilder<Types, LogStore, Machine, Guard> for Builder {
        async fn build(&self) -> Result<(Guard, LogStore, Machine), StorageError<Types>> {
            let dir = TempDir::new().unwrap();
            let store = Arc::new(Store::open(dir.path(), "n1", 1, false).unwrap().0);
            let feed = Arc::new(Feed::new(store.clone(), 0));
            let machine = Machine::load(store.clone(), feed, Retention { commits: 1, bytes: 1 }, Default::default());
            Ok((Guard(store.clone(), dir), LogStore::new(store).unwrap(), machine))
        }
    }

    #[tokio::test]
    async fn the_store_passes_openrafts_suite() {
        Suite::test_all(Builder).await.unwrap();
    }

    #[tokio::test]
    async fn a_read_that_spans_the_disk_and_the_tail_has_no_hole() {
        let (_dir, mut log, _) = Builder.build().await.unwrap();
        let entry = |index| {
            let id = crate::storage::records::LogId { term: 1, index };
            let payload = Some(crate::storage::records::Payload::Batch(vec![0; 600_000].into()));
            Entry::try_from(LogEntry { id, payload }).unwrap()
        };
        log.append((0..40).map(entry), IOFlushed::noop()).await.unwrap();
        log.truncate_after(Some(entry(35).log_id)).await.unwrap();
        let indexes = |entries: Vec<Entry>| entries.iter().map(|entry| entry.log_id.index).collect::<Vec<_>>();

        assert_eq!(indexes(log.try_get_log_entries(3..).await.unwrap()), (3..=35).collect::<Vec<_>>());
        for start in 0..35 {
            let read = indexes(log.limited_get_log_entries(start, 36).await.unwrap());
            assert!((2..=4).contains(&read.len()), "{read:?}");
            assert_eq!(read, (start..start + read.len() as u64).collect::<Vec<_>>());
        }
    }
}
