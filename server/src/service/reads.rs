//! Makes the copy as current as a reader asks for.

use std::sync::Arc;

use tokio::time::timeout;
use waypost_api::{ByeReason, Cursor};

use super::{backend::Backend, principal::Principal};
use crate::{
    error::ApiError,
    feed::{Condition, Feed, Snapshot},
    limits::LEADER_TIMEOUT,
};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Consistency {
    /// The read sees every write that was acknowledged before it began. It needs a quorum.
    Linearizable,
    /// The read sees this server's copy as it is.
    Local,
}

#[derive(Clone, Copy)]
pub(crate) struct ReadOptions {
    pub(crate) consistency: Consistency,
    /// The read waits until the copy has reached this cursor.
    pub(crate) min_cursor: Option<Cursor>,
}

impl ReadOptions {
    /// Reads this server's copy as it is now.
    pub(crate) const LOCAL: Self = Self {
        consistency: Consistency::Local,
        min_cursor: None,
    };

    /// Returns a snapshot that is as current as these options ask for.
    pub(super) async fn snapshot(self, backend: &Backend, who: &Principal) -> Result<Arc<Snapshot>, ApiError> {
        let feed = backend.feed();
        let mut needs_barrier = self.consistency == Consistency::Linearizable;
        if !needs_barrier && !backend.has_copy() {
            // A server that is starting has a copy once it has loaded its own, or has caught up with a quorum.
            Box::pin(async {
                tokio::select! {
                    confirmed = backend.read_barrier(who) => confirmed,
                    () = backend.wait_for_copy() => Ok(()),
                }
            })
            .await?;
        }
        // Cursors of different epochs cannot be compared, so only a barrier shows that the copy is recent enough.
        needs_barrier |= self
            .min_cursor
            .is_some_and(|cursor| cursor.epoch() != feed.snapshot().cursor.epoch());
        if needs_barrier {
            backend.read_barrier(who).await?;
        }
        if let Some(cursor) = self.min_cursor {
            let is_behind = || feed.snapshot().cursor < cursor;
            if Box::pin(timeout(LEADER_TIMEOUT, backend.wait_until(|| !is_behind())))
                .await
                .is_err()
            {
                return Err(ApiError::unavailable(&format!("this server has not reached {cursor}")));
            }
        }
        Ok(feed.snapshot())
    }

    /// Returns a snapshot that shows whether a watch can resume at `cursor`.
    ///
    /// If the cursor is ahead of the copy, even a local read waits. Only a quorum can tell a cursor that is wrong from one
    /// that this server has yet to reach.
    pub(super) async fn snapshot_for_resume(
        self,
        backend: &Backend,
        who: &Principal,
        cursor: Option<Cursor>,
    ) -> Result<Arc<Snapshot>, ApiError> {
        self.snapshot(backend, who).await?;
        let is_reached = || cursor.is_none_or(|cursor| cursor <= backend.feed().snapshot().cursor);
        if self.consistency == Consistency::Local && !is_reached() {
            tokio::select! {
                confirmed = backend.read_barrier(who) => confirmed?,
                () = backend.wait_until(is_reached) => {}
            }
        }
        Ok(backend.feed().snapshot())
    }
}

/// Says why a stream must end now, if it must.
pub(super) fn bye_reason(feed: &Feed, who: &Principal, consistency: Consistency) -> Option<ByeReason> {
    if let Err(reason) = who.check_current() {
        return Some(reason);
    }
    match feed.condition() {
        Condition::Live => None,
        Condition::Stopping => Some(ByeReason::ShuttingDown),
        Condition::NoQuorum if consistency == Consistency::Local && !feed.is_withdrawn() => None,
        Condition::NoQuorum => Some(ByeReason::NoQuorum),
    }
}
