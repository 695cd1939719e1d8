//! Makes a read wait until its answer has changed, as Consul's blocking queries do.

use std::sync::Arc;

use tokio::time::{Instant, timeout_at};

use super::{
    principal::Principal,
    reads::{Consistency, ReadOptions, bye_reason},
    turns::Turns,
};
use crate::{
    error::ApiError,
    feed::{Snapshot, Watcher},
};

/// How current a read must be, and what it waits for.
#[derive(Clone, Copy)]
pub(crate) struct Wait {
    /// The read waits for a change after this commit.
    pub(crate) after: Option<u64>,
    /// The read ends at this time, with or without a change.
    pub(crate) deadline: Instant,
    pub(crate) consistency: Consistency,
}

impl Wait {
    pub(crate) fn read_options(&self) -> ReadOptions {
        ReadOptions {
            consistency: self.consistency,
            min_cursor: None,
        }
    }

    /// Whether a read must wait, if its answer has been the same since the commit `changed_at`.
    ///
    /// Once it does, any change ends the wait, because `after` may be from another store, or from before a restore.
    pub(super) fn is_needed(&self, changed_at: u64) -> bool {
        self.after.is_some_and(|after| changed_at <= after)
    }

    pub(super) fn is_over(&self) -> bool {
        Instant::now() >= self.deadline
    }

    /// Returns the latest snapshot once `watcher` has found a commit, or the time is up.
    pub(super) async fn next(
        &self,
        watcher: &mut Watcher,
        who: &Principal,
        turns: &Turns,
    ) -> Result<Arc<Snapshot>, ApiError> {
        loop {
            let is_quiet = watcher.advance().await.is_ok_and(|entries| entries.is_empty());
            if let Some(reason) = bye_reason(watcher.feed(), who, self.consistency) {
                return Err(reason.into());
            }
            if !is_quiet || self.is_over() {
                return Ok(watcher.resync());
            }
            let _ = timeout_at(self.deadline, watcher.woken()).await;
            turns.take(who).await;
        }
    }
}
