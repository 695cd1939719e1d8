//! A relay's commit log is upstream's, so a watcher can come to it with a cursor from before its start.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::{runtime::Handle, time::timeout};
use waypost_api::{Changes, Commit, Cursor, Prefixes};
use waypost_client::Client;

use super::copy::LocalCopy;
use crate::{feed::CommitLog, limits::LEADER_WAIT};

pub(super) struct Backfill {
    upstream: Client,
    held: Prefixes,
    copy: Weak<LocalCopy>,
    /// The last answer, and the cursor that it follows. Watchers come in crowds, with like cursors.
    last: Mutex<Option<(Cursor, Arc<Changes>)>>,
}

impl Backfill {
    pub(super) fn new(upstream: Client, held: Prefixes, copy: Weak<LocalCopy>) -> Self {
        Self { upstream, held, copy, last: Mutex::default() }
    }

    /// Changes that start at `cursor` or before it.
    fn covering(&self, cursor: Cursor) -> Option<Arc<Changes>> {
        let last = self.last.lock().clone();
        if let Some((_, changes)) = last.filter(|(after, changes)| *after <= cursor && cursor < changes.cursor) {
            return Some(changes);
        }
        self.copy.upgrade().filter(|copy| *copy.is_following.borrow())?;
        let asked = self.upstream.changes(self.held.iter(), cursor).local();
        let changes = Arc::new(Handle::current().block_on(async { timeout(LEADER_WAIT, asked).await }).ok()?.ok()?);
        *self.last.lock() = Some((cursor, changes.clone()));
        Some(changes)
    }
}

impl CommitLog for Backfill {
    fn read(&self, cursor: Cursor, last: u64, visit: &mut dyn FnMut(Commit) -> bool) -> u64 {
        let Some(changes) = self.covering(cursor) else { return cursor.commit() };
        let mut wanted =
            changes.commits.iter().filter(|commit| cursor < commit.cursor && commit.cursor.commit() <= last);
        let stopped_at = wanted.find(|commit| !visit(Commit::clone(commit)));
        stopped_at.map_or(changes.cursor.commit().min(last), |commit| commit.cursor.commit())
    }
}
