//! One reader's position in the feed.

use std::sync::{Arc, Weak, atomic::Ordering};

use waypost_api::{Cursor, Prefix, Prefixes};

use super::{
    Condition, Courier, Entry, Feed, Snapshot,
    index::{Registration, Signal},
};
use crate::{
    limits::{
        ALL_BATCHES_BYTES, MAX_BATCH_BYTES, MAX_BATCH_COMMITS, MAX_BATCH_DISK_BYTES, MAX_COURIER_BYTES, MIN_BATCH_BYTES,
    },
    state::Stem,
};

/// The commits after the watcher's cursor are gone. It needs a snapshot.
#[derive(Debug, PartialEq)]
pub(crate) struct Expired;

/// A position in the feed. It holds no commits, so a slow reader costs no memory.
pub(crate) struct Watcher {
    feed: Arc<Feed>,
    prefixes: Arc<Prefixes>,
    /// If this is set, only a commit under this stem wakes the watcher.
    stem: Option<Box<str>>,
    signal: Arc<Signal>,
    /// Every matching commit up to here has been handed out.
    cursor: Cursor,
    /// There may be matching commits right after the cursor, whatever the signal says.
    is_behind: bool,
}

/// The matching commits among those looked at, and the number of the last one looked at.
struct Batch {
    entries: Vec<Arc<Entry>>,
    bytes: usize,
    max_bytes: usize,
    through: u64,
}

impl Batch {
    /// Starts a batch. It is smaller the more watchers there are, since each one that stalls holds a batch in memory.
    fn after(cursor: Cursor, feed: &Feed) -> Self {
        let watchers = feed.watchers().max(1);
        Self {
            entries: Vec::new(),
            bytes: 0,
            max_bytes: (ALL_BATCHES_BYTES / watchers).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES),
            through: cursor.commit(),
        }
    }

    /// Takes the commit if it matches. Returns whether there is room for more.
    fn offer(&mut self, entry: &Arc<Entry>, prefixes: &Prefixes) -> bool {
        self.through = entry.number();
        if entry.concerns(prefixes) {
            self.bytes += entry.bytes;
            self.entries.push(entry.clone());
        }
        self.bytes < self.max_bytes
    }
}

impl Watcher {
    /// Starts watching after `cursor`, which must not be ahead of the feed.
    pub(crate) fn new(feed: Arc<Feed>, prefixes: Prefixes, cursor: Cursor) -> Self {
        Self::register(feed, prefixes, None, cursor)
    }

    /// Starts a watcher that only the commits under `stem` wake. It may also be handed others of the stem's parent.
    pub(crate) fn of_stem(feed: Arc<Feed>, stem: Stem<'_>, cursor: Cursor) -> Self {
        let parent: Prefix = stem.parent().parse().unwrap_or_default();
        Self::register(feed, parent.into(), Some(stem.0.into()), cursor)
    }

    fn register(feed: Arc<Feed>, prefixes: Prefixes, stem: Option<Box<str>>, cursor: Cursor) -> Self {
        let signal = Arc::new(Signal::new());
        let mut index = feed.index.lock();
        index.add(&prefixes, stem.as_deref(), &signal);
        feed.watchers.fetch_add(1, Ordering::Relaxed);
        drop(index);
        Self {
            feed,
            prefixes: Arc::new(prefixes),
            stem,
            signal,
            cursor,
            is_behind: true,
        }
    }

    pub(crate) fn feed(&self) -> &Arc<Feed> {
        &self.feed
    }

    /// Says how far the watcher has read, and whether the copy may be stale.
    pub(crate) fn progress(&self) -> waypost_api::Progress {
        waypost_api::Progress::new(self.cursor, self.feed.condition() == Condition::NoQuorum)
    }

    pub(crate) fn prefixes(&self) -> &Prefixes {
        &self.prefixes
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Whether [`Self::advance`] stopped short of the present.
    pub(crate) fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Jumps to the present, and returns the snapshot that the reader must be given in the place of
    /// the commits that it skips.
    pub(crate) fn resync(&mut self) -> Arc<Snapshot> {
        let snapshot = self.feed.snapshot();
        self.skip_to(snapshot.cursor);
        snapshot
    }

    /// Skips to `cursor`, if that is ahead. The reader must have been given the state at that cursor.
    pub(crate) fn skip_to(&mut self, cursor: Cursor) {
        if cursor > self.cursor || cursor.epoch() != self.cursor.epoch() {
            self.cursor = cursor;
            self.is_behind = true;
        }
    }

    /// Waits until there may be something to do: a matching commit, or a change of condition.
    pub(crate) async fn woken(&self) {
        if self.is_behind {
            tokio::task::yield_now().await
        } else {
            self.signal.wake.notified().await
        }
    }

    /// Returns a future that ends when the watcher is next woken. It does not borrow the watcher, so a courier can use that.
    pub(crate) fn next_wake(&self) -> impl Future<Output = ()> + use<> {
        let signal = self.signal.clone();
        async move { signal.wake.notified().await }
    }

    /// Has `courier` called for new commits, before the watcher is woken. `token` stands for the caller.
    pub(crate) fn set_courier(&self, courier: Weak<dyn Courier>, token: u64) {
        let _ = self.signal.courier.set(Registration { courier, token });
    }

    /// Does what [`Self::advance`] does, if the commits are small and in memory, and `may_send` holds after they are read. Otherwise
    /// it passes no matching commit, and returns `None`.
    pub(crate) fn try_advance(&mut self, may_send: impl FnOnce(&Feed) -> bool) -> Option<Vec<Arc<Entry>>> {
        let (head, batch) = self.read_ring().ok()?;
        let is_small =
            |batch: &Batch| batch.entries.iter().map(|entry| entry.footprint()).sum::<usize>() <= MAX_COURIER_BYTES;
        let batch = batch.filter(|batch| is_small(batch) && may_send(&self.feed))?;
        Some(self.pass(batch, head))
    }

    /// Moves the cursor on by a bounded amount, and returns the matching commits that it passed.
    pub(crate) async fn advance(&mut self) -> Result<Vec<Arc<Entry>>, Expired> {
        let (head, from_ring) = self.read_ring()?;
        let batch = match from_ring {
            Some(batch) => batch,
            None => Box::pin(self.read_disk(head)).await?,
        };
        Ok(self.pass(batch, head))
    }

    /// Moves the cursor past `batch`. `head` is the number of the commit to catch up to.
    fn pass(&mut self, batch: Batch, head: u64) -> Vec<Arc<Entry>> {
        self.cursor = self.cursor.at(batch.through);
        self.is_behind = batch.through < head;
        batch.entries
    }

    /// Returns the number of the commit to catch up to, and the next batch. The batch is `None` if it has left the ring.
    fn read_ring(&mut self) -> Result<(u64, Option<Batch>), Expired> {
        // No commit is published while this lock is held, so `dispatched` cannot pass `head`.
        let recent = self.feed.recent.read();
        let head = recent.snapshot.cursor;
        if head.epoch() != self.cursor.epoch() {
            return Err(Expired);
        }
        // A commit counts as dispatched only after it has raised its signals, so `dispatched` must be read first.
        let dispatched = self.feed.dispatched.load(Ordering::Acquire);
        let due = self.signal.take_due();
        if !self.is_behind {
            // The cursor can skip the commits that do not match, without reading them.
            let unconcerned_through = match due {
                Some(first_match) => first_match.saturating_sub(1),
                None => dispatched,
            };
            self.cursor = self.cursor.at(self.cursor.commit().max(unconcerned_through));
            self.is_behind = due.is_some();
        }
        let mut batch = Batch::after(self.cursor, &self.feed);
        if !self.is_behind {
            return Ok((batch.through, Some(batch)));
        }
        let Some(mut entries) = recent.after(self.cursor.commit()) else {
            return Ok((head.commit(), None));
        };
        for entry in entries.by_ref().take(MAX_BATCH_COMMITS) {
            if !batch.offer(entry, &self.prefixes) {
                break;
            }
        }
        if entries.len() == 0 {
            batch.through = head.commit();
        }
        Ok((head.commit(), Some(batch)))
    }

    async fn read_disk(&self, head: u64) -> Result<Batch, Expired> {
        let permit = self.feed.disk_permit().await;
        if self.cursor.commit() < self.feed.snapshot().purges.through {
            return Err(Expired);
        }
        // The cache is checked after the wait, since another watcher may have read this commit meanwhile.
        if let Some(entry) = self.feed.disk_cache.get(self.cursor.at(self.cursor.commit() + 1)) {
            let mut batch = Batch::after(self.cursor, &self.feed);
            batch.offer(&entry, &self.prefixes);
            return Ok(batch);
        }
        let feed = self.feed.clone();
        let prefixes = self.prefixes.clone();
        let cursor = self.cursor;
        let batch = crate::runtime::blocking(move || {
            let _permit = permit;
            let mut batch = Batch::after(cursor, &feed);
            let mut read_bytes = 0;
            batch.through = feed.log.read(cursor, head, &prefixes, &mut |commit| {
                let entry = feed.disk_cache.share(Entry::new(commit, Vec::new()), &prefixes);
                read_bytes += entry.bytes;
                batch.offer(&entry, &prefixes) && read_bytes < MAX_BATCH_DISK_BYTES
            });
            batch
        });
        let batch = batch.await;
        if batch.through > cursor.commit() {
            Ok(batch)
        } else {
            Err(Expired)
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let mut index = self.feed.index.lock();
        index.remove(&self.prefixes, self.stem.as_deref(), &self.signal);
        self.feed.watchers.fetch_sub(1, Ordering::Relaxed);
    }
}
