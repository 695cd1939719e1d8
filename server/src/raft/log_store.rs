//! Implements openraft's log with the [`RaftLog`] on disk, and a cache of its latest entries.
//!
//! One thread does every write, so appends that queue up behind an fsync share the next one.

use std::{
    collections::VecDeque,
    fmt::Debug,
    io,
    ops::{Bound, Range, RangeBounds},
    sync::{Arc, mpsc},
    time::Instant,
};

use openraft::{
    LogState, RaftLogReader,
    storage::{IOFlushed, RaftLogStorage},
};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::oneshot;

use super::{
    elections::ElectionGate,
    types::{Entry, LogId, Types, Vote},
};
use crate::{
    apply::Watchdog,
    limits::{LOG_CACHE_BYTES, MAX_ENTRY_BYTES, SLOW_DISK_PROBE_INTERVAL},
    metrics,
    runtime::blocking,
    storage::{
        LogWrite, OrStop, RaftLog,
        records::{self, LogEntry},
    },
};

/// The cache of the log's latest entries. An entry can be read here as soon as it is appended, before it is on disk.
#[derive(Default)]
struct Tail {
    /// These have consecutive indexes. Every entry before them is on disk.
    entries: VecDeque<LogEntry>,
    /// The sum of the footprints of `entries`.
    bytes: usize,
    /// How many entries at the back are not on disk yet. Those are never evicted.
    unwritten: usize,
    /// How many bytes have been appended since the member started.
    appended_bytes: u64,
    /// The last entry that has been purged since the member started. The disk may still have it.
    purged: Option<records::LogId>,
}

impl Tail {
    /// Estimates the memory that an entry takes.
    fn footprint(entry: &LogEntry) -> usize {
        entry.encoded_len() + 1024
    }

    fn push(&mut self, entry: LogEntry) {
        debug_assert!(self.entries.back().is_none_or(|last| last.id.index < entry.id.index));
        self.bytes += Self::footprint(&entry);
        self.appended_bytes += entry.encoded_len() as u64;
        self.unwritten += 1;
        self.entries.push_back(entry);
    }

    /// Notes that `count` more entries are on disk, and evicts old ones until the tail is within its limit.
    fn mark_written(&mut self, count: usize) {
        assert!(count <= self.unwritten, "only appended entries are written");
        self.unwritten -= count;
        while self.bytes > LOG_CACHE_BYTES && self.entries.len() > self.unwritten {
            self.bytes -= self.entries.pop_front().as_ref().map_or(0, Self::footprint);
        }
    }

    /// Evicts the entries up to and including `index`, unless they have yet to be written.
    fn drop_written_through(&mut self, index: u64) {
        while self.entries.len() > self.unwritten
            && let Some(entry) = self.entries.pop_front_if(|entry| entry.id.index <= index)
        {
            self.bytes -= Self::footprint(&entry);
        }
    }

    fn retain(&mut self, keep: impl Fn(u64) -> bool) {
        self.entries.retain(|entry| keep(entry.id.index));
        self.bytes = self.entries.iter().map(Self::footprint).sum();
    }

    /// Returns the part of `indexes` that must be read from disk, and the cached entries that follow it. The cached
    /// entries end with the one that brings their total size to `max_bytes` or more.
    fn read(&self, indexes: Range<u64>, max_bytes: usize) -> (Range<u64>, Vec<LogEntry>) {
        let first_kept = self.purged.map_or(0, |id| id.index + 1);
        let indexes = indexes.start.max(first_kept)..indexes.end;
        let first_cached = self.entries.front().map_or(u64::MAX, |entry| entry.id.index);
        let on_disk = indexes.start..indexes.end.min(first_cached);

        let start = self.entries.partition_point(|entry| entry.id.index < indexes.start);
        let mut cached = Vec::new();
        let mut bytes = 0;
        for entry in self.entries.range(start..) {
            if entry.id.index >= indexes.end || bytes >= max_bytes {
                break;
            }
            bytes += entry.encoded_len();
            cached.push(entry.clone());
        }
        (on_disk, cached)
    }
}

/// A write, and what to call once it is durable.
type Job = (LogWrite, Box<dyn FnOnce() + Send>);

/// Waits for the next job, and returns `None` once there can be no more. While the disk is known to be slow, a pause in the
/// jobs gives a probe.
fn next_job(queue: &mpsc::Receiver<Job>, watchdog: &Watchdog) -> Option<Job> {
    if watchdog.slow_syncs().is_none() {
        return queue.recv().ok();
    }
    match queue.recv_timeout(SLOW_DISK_PROBE_INTERVAL) {
        Err(mpsc::RecvTimeoutError::Timeout) => Some((LogWrite::Probe, Box::new(|| {}))),
        job => job.ok(),
    }
}

#[derive(Clone)]
pub(super) struct LogStore {
    disk: RaftLog,
    tail: Arc<Mutex<Tail>>,
    jobs: mpsc::Sender<Job>,
    elections: Arc<ElectionGate>,
    /// The term and the candidate of the last vote that this handle has synced.
    synced_vote: Option<(u64, u64)>,
}

impl LogStore {
    pub(super) fn new(disk: RaftLog, watchdog: Arc<Watchdog>, elections: Arc<ElectionGate>) -> io::Result<Self> {
        // The channel is unbounded, because `append` must not block. The limits on entries in flight keep it short.
        let (jobs, queue) = mpsc::channel::<Job>();
        let tail = Arc::new(Mutex::new(Tail::default()));
        let this = Self {
            disk: disk.clone(),
            tail: tail.clone(),
            jobs,
            elections,
            synced_vote: None,
        };
        let fsync_seconds = metrics::register(
            "fsync_seconds",
            "Writing and syncing the Raft log",
            metrics::seconds_histogram(),
        );
        std::thread::Builder::new().name("log".into()).spawn(move || {
            while let Some(first) = next_job(&queue, &watchdog) {
                let jobs: Vec<Job> = std::iter::once(first).chain(queue.try_iter()).collect();
                let writes = jobs.iter().map(|(write, _)| write);
                let started = Instant::now();
                watchdog.log_writes.track(|| disk.write(writes.clone()).or_stop());
                if writes.clone().any(LogWrite::needs_sync) {
                    watchdog.record_sync(started.elapsed());
                    fsync_seconds.observe(started.elapsed().as_secs_f64());
                }
                for (write, done) in jobs {
                    if let LogWrite::Append(entries) = write {
                        tail.lock().mark_written(entries.len());
                    }
                    done();
                }
            }
        })?;
        Ok(this)
    }

    /// Returns how many bytes have been appended since the member started.
    pub(super) fn appended_bytes(&self) -> u64 {
        self.tail.lock().appended_bytes
    }

    fn submit(&self, write: LogWrite, done: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.jobs
            .send((write, Box::new(done)))
            .map_err(|_| io::Error::other("the log thread has ended"))
    }

    /// Returns once this write, and so every earlier one, is done. Raft's loop waits meanwhile, and hears no heartbeat.
    async fn write(&self, write: LogWrite) -> io::Result<()> {
        let _no_elections = self.elections.hold();
        let (done, durable) = oneshot::channel();
        self.submit(write, move || done.send(()).unwrap_or(()))?;
        durable.await.map_err(io::Error::other)
    }

    async fn read(&self, indexes: Range<u64>, max_bytes: usize) -> io::Result<Vec<Entry>> {
        let (on_disk, mut entries) = self.tail.lock().read(indexes, max_bytes);
        if !on_disk.is_empty() {
            let disk = self.disk.clone();
            let end = on_disk.end;
            let mut older = blocking(move || disk.entries(on_disk, max_bytes).or_stop()).await;
            // If the read stopped at `max_bytes`, adding the tail would leave a gap.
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
        self.read(start..end, MAX_ENTRY_BYTES).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.disk.vote().or_stop().map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let purged_now = self.tail.lock().purged;
        let purged = purged_now.or_else(|| self.disk.last_purged().or_stop());
        let in_tail = self.tail.lock().entries.back().map(|entry| entry.id);
        let last = in_tail.or_else(|| self.disk.last_entry().or_stop());
        let last = last.into_iter().chain(purged).max_by_key(|id| id.index);
        Ok(LogState {
            last_purged_log_id: purged.map(Into::into),
            last_log_id: last.map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        let vote = records::Vote::from(*vote);
        let choice = Some((vote.term, vote.member));
        if self.synced_vote == choice {
            return self.write(LogWrite::VoteCommitted(vote)).await;
        }
        self.write(LogWrite::Vote(vote)).await?;
        self.synced_vote = choice;
        Ok(())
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

    /// Deletes entries that have been applied. The fsync of this write also makes the applied state durable, so a crash
    /// cannot lose both an entry and its effect. It does not wait for that fsync, which would hold up the heartbeats.
    async fn purge(&mut self, last: LogId) -> io::Result<()> {
        self.tail.lock().purged = Some(last.into());
        let tail = self.tail.clone();
        self.submit(LogWrite::Purge(last.into()), move || {
            tail.lock().drop_written_through(last.index)
        })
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
    use crate::{
        apply::{Applier, DiskCommitLog, SharedApplier},
        feed::Feed,
        raft::machine::Machine,
        storage::{Archive, Retention, Store},
    };

    struct Builder;

    /// Closes the store on the test's own thread, because RocksDB aborts if it is closed while the process exits.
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
            let feed = Arc::new(Feed::new(Arc::new(DiskCommitLog(Archive::new(store.clone()))), 0));
            let retention = Retention { commits: 1, bytes: 1 };
            let applier = Applier::load(store.clone(), retention, Default::default(), feed, Default::default());
            let machine = Machine::new(store.clone(), SharedApplier::new(applier));
            Ok((
                Guard(store.clone(), dir),
                LogStore::new(
                    RaftLog::new(store),
                    Default::default(),
                    ElectionGate::new(Default::default()),
                )
                .unwrap(),
                machine,
            ))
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

        assert_eq!(
            indexes(log.try_get_log_entries(3..).await.unwrap()),
            (3..=35).collect::<Vec<_>>()
        );
        for start in 0..35 {
            let read = indexes(log.limited_get_log_entries(start, 36).await.unwrap());
            assert!((2..=4).contains(&read.len()), "{read:?}");
            assert_eq!(read, (start..start + read.len() as u64).collect::<Vec<_>>());
        }
    }
}
