//! Reads old commits from upstream, so that a watcher can resume on a relay from a cursor that the relay never held.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::{runtime::Handle, time::timeout};
use waypost_api::{Changes, Commit, Cursor, Prefixes};
use waypost_client::Client;

use super::copy::LocalCopy;
use crate::{feed::CommitLog, limits::LEADER_TIMEOUT};

pub(super) struct Backfill {
    upstream: Client,
    held: Prefixes,
    copy: Weak<LocalCopy>,
    /// The last answer, and the cursor that it follows. It is kept because watchers come in crowds, with similar cursors.
    last: Mutex<Option<(Cursor, Arc<Changes>)>>,
}

impl Backfill {
    pub(super) fn new(upstream: Client, held: Prefixes, copy: Weak<LocalCopy>) -> Self {
        Self {
            upstream,
            held,
            copy,
            last: Mutex::default(),
        }
    }

    /// Returns changes that start at `cursor` or before it. It blocks while it asks upstream.
    fn covering(&self, cursor: Cursor) -> Option<Arc<Changes>> {
        let last = self.last.lock().clone();
        if let Some((after, changes)) = last
            && after <= cursor
            && cursor < changes.cursor
        {
            return Some(changes);
        }
        if !*self.copy.upgrade()?.is_following.borrow() {
            return None;
        }
        let asked = self.upstream.changes(self.held.iter(), cursor).local();
        let changes = Arc::new(
            Handle::current()
                .block_on(async { timeout(LEADER_TIMEOUT, asked).await })
                .ok()?
                .ok()?,
        );
        *self.last.lock() = Some((cursor, changes.clone()));
        Some(changes)
    }
}

impl CommitLog for Backfill {
    fn read(&self, cursor: Cursor, last: u64, _: &Prefixes, visit: &mut dyn FnMut(Commit) -> bool) -> u64 {
        let Some(changes) = self.covering(cursor) else {
            return cursor.commit();
        };
        let mut wanted = changes
            .commits
            .iter()
            .filter(|commit| cursor < commit.cursor && commit.cursor.commit() <= last);
        let stopped_at = wanted.find(|commit| !visit(Commit::clone(commit)));
        stopped_at.map_or(changes.cursor.commit().min(last), |commit| commit.cursor.commit())
    }
}
