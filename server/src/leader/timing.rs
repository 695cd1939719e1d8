//! Adds up where a write's time goes on the leader, and logs that if the write was slow.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    apply::Watchdog,
    limits::{SLOW_WRITE, SLOW_WRITE_LOG_INTERVAL},
    raft::Milestones,
    runtime::Throttle,
};

#[derive(Clone, Copy)]
pub(super) enum Stage {
    /// Waiting behind other writes to the same section.
    Lock,
    /// Applying patches and checking schemas.
    Prepare,
    /// Waiting for earlier log entries to commit.
    Queue,
    /// Waiting for a majority to sync the entry.
    Commit,
    Apply,
}

pub(super) struct Timing {
    /// When the last stage ended.
    last: Instant,
    /// The time spent in each [`Stage`].
    spent: [Duration; 5],
}

impl Timing {
    pub(super) fn start() -> Self {
        Self {
            last: Instant::now(),
            spent: Default::default(),
        }
    }

    /// Counts the time since the last stage ended as spent in `stage`.
    pub(super) fn end(&mut self, stage: Stage) {
        self.end_at(stage, Instant::now());
    }

    fn end_at(&mut self, stage: Stage, time: Instant) {
        self.spent[stage as usize] += time.saturating_duration_since(self.last);
        self.last = time;
    }

    /// Ends the stages of a proposal. One that it never finished gets all the time that is left.
    pub(super) fn end_proposal(&mut self, Milestones { appended, committed }: Milestones) {
        let now = Instant::now();
        self.end_at(Stage::Queue, appended.unwrap_or(now));
        self.end_at(Stage::Commit, committed.unwrap_or(now));
        self.end_at(Stage::Apply, now);
    }

    pub(super) fn log_if_slow(&self, token: &str, watchdog: &Watchdog, throttle: &Throttle) {
        let total: Duration = self.spent.iter().sum();
        if total >= SLOW_WRITE
            && let Some(unlogged) = throttle.pass(SLOW_WRITE_LOG_INTERVAL)
        {
            let millis = |time: Duration| time.as_millis() as u64;
            let [lock_ms, prepare_ms, queue_ms, commit_ms, apply_ms] = self.spent.map(millis);
            let total_ms = millis(total);
            let own_sync_ms = watchdog.last_sync().map(millis);
            tracing::warn!(
                token,
                total_ms,
                lock_ms,
                prepare_ms,
                queue_ms,
                commit_ms,
                apply_ms,
                own_sync_ms,
                unlogged,
                "a slow write"
            );
        }
    }
}
