//! One reader's position in the feed.

use std::sync::{Arc, atomic::Ordering};

use waypost_api::{Cursor, Prefixes};

use super::{Entry, Feed, View, index::Signal};
use crate::limits::{BATCH_BYTES, BATCH_COMMITS, BATCH_DISK_BYTES};

/// The commits after the watcher's cursor are gone. It needs a snapshot.
#[derive(Debug, PartialEq)]
pub(crate) struct Expired;

pub(crate) struct Watcher {
    feed: Arc<Feed>,
    prefixes: Arc<Prefixes>,
    signal: Arc<Signal>,
    /// Every matching commit up to here has been handed out.
    cursor: Cursor,
    /// There may be matching commits right after the cursor, whatever the signal says.
    behind: bool,
}

/// The matching commits among those looked at, and the number of the last one looked at.
struct Batch {
    entries: Vec<Arc<Entry>>,
    bytes: usize,
    through: u64,
}

impl Batch {
    fn after(cursor: Cursor) -> Self {
        Self { entries: Vec::new(), bytes: 0, through: cursor.commit() }
    }

    /// Returns whether there is room for more.
    fn look_at(&mut self, entry: &Arc<Entry>, prefixes: &Prefixes) -> bool {
        self.through = entry.number();
        if entry.concerns(prefixes) {
            self.bytes += entry.bytes;
            self.entries.push(entry.clone());
        }
        self.bytes < BATCH_BYTES
    }
}

impl Watcher {
    /// `cursor` must not be ahead of the feed.
    pub(crate) fn new(feed: Arc<Feed>, prefixes: Prefixes, cursor: Cursor) -> Self {
        let signal = Arc::new(Signal::new());
        feed.index.lock().add(&prefixes, &signal);
        Self { feed, prefixes: Arc::new(prefixes), signal, cursor, behind: true }
    }

    pub(crate) fn feed(&self) -> &Feed {
        &self.feed
    }

    pub(crate) fn prefixes(&self) -> &Prefixes {
        &self.prefixes
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// Whether [`Self::advance`] stopped short of the present.
    pub(crate) fn is_behind(&self) -> bool {
        self.behind
    }

    /// Jumps to the present, and returns the view that the reader must be given in the place of
    /// the commits that it skips.
    pub(crate) fn resync(&mut self) -> Arc<View> {
        let view = self.feed.view();
        self.skip_to(view.cursor);
        view
    }

    /// Skips to `cursor`, if that is ahead: the reader has been given the state there.
    pub(crate) fn skip_to(&mut self, cursor: Cursor) {
        if cursor > self.cursor || cursor.epoch() != self.cursor.epoch() {
            (self.cursor, self.behind) = (cursor, true);
        }
    }

    /// Waits until there may be something to do: a matching commit, or a change of condition.
    pub(crate) async fn woken(&self) {
        if self.behind { tokio::task::yield_now().await } else { self.signal.wake.notified().await }
    }

    /// Moves the cursor on by a bounded amount, and returns the matching commits that it passed.
    pub(crate) async fn advance(&mut self) -> Result<Vec<Arc<Entry>>, Expired> {
        let (head, from_ring) = self.read_ring()?;
        let batch = match from_ring {
            Some(batch) => batch,
            None => Box::pin(self.read_disk(head)).await?,
        };
        self.cursor = self.cursor.at(batch.through);
        self.behind = batch.through < head;
        Ok(batch.entries)
    }

    /// Returns the commit to catch up to, and a batch unless the ring no longer has it.
    fn read_ring(&mut self) -> Result<(u64, Option<Batch>), Expired> {
        // While this is held no commit is published, so none that is dispatched is past `head`.
        let recent = self.feed.recent.read();
        let head = recent.view.cursor;
        if head.epoch() != self.cursor.epoch() {
            return Err(Expired);
        }
        // In this order: a commit is counted as dispatched only after it has raised its signals.
        let dispatched = self.feed.dispatched.load(Ordering::Acquire);
        let due = self.signal.take_due();
        if !self.behind {
            let unconcerned_through = due.map_or(dispatched, |due| due.saturating_sub(1));
            self.cursor = self.cursor.at(self.cursor.commit().max(unconcerned_through));
            self.behind = due.is_some();
        }
        let mut batch = Batch::after(self.cursor);
        if !self.behind {
            return Ok((batch.through, Some(batch)));
        }
        let batch = recent.after(self.cursor.commit()).map(|mut entries| {
            entries.by_ref().take(BATCH_COMMITS).all(|entry| batch.look_at(entry, &self.prefixes));
            if entries.len() == 0 {
                batch.through = head.commit();
            }
            batch
        });
        Ok((head.commit(), batch))
    }

    async fn read_disk(&self, head: u64) -> Result<Batch, Expired> {
        let _turn = self.feed.turn_at_the_disk().await;
        // After the wait, since those ahead in a crowd have read it meanwhile.
        if let Some(entry) = self.feed.reread.get(self.cursor.at(self.cursor.commit() + 1)) {
            let mut batch = Batch::after(self.cursor);
            batch.look_at(&entry, &self.prefixes);
            return Ok(batch);
        }
        let (feed, prefixes, cursor) = (self.feed.clone(), self.prefixes.clone(), self.cursor);
        let batch = crate::blocking(move || {
            let (mut batch, mut read_bytes) = (Batch::after(cursor), 0);
            batch.through = feed.log.read(cursor, head, &mut |commit| {
                let entry = feed.reread.share(Entry::new(commit, Vec::new()), &prefixes);
                read_bytes += entry.bytes;
                batch.look_at(&entry, &prefixes) && read_bytes < BATCH_DISK_BYTES
            });
            batch
        });
        Some(batch.await).filter(|batch| batch.through > cursor.commit()).ok_or(Expired)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.feed.index.lock().remove(&self.prefixes, &self.signal);
    }
}
