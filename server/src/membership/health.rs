//! Knows whether this member is in touch with a quorum.
//!
//! The proof is a read barrier, which needs a leader, a quorum behind it, and a copy that keeps up. Raft's own state
//! proves less, because a leader that is cut off still calls itself leader. While a large commit is being applied, the
//! quorum alone is enough: every member is behind by that commit, so a client would gain nothing by moving.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::time::{Duration, Instant, sleep, sleep_until, timeout_at};

use super::local::LocalMember;
use crate::{
    apply::Progress,
    error::ApiError,
    feed::Condition,
    limits::{LEADER_TIMEOUT, LEADER_TIMEOUT_IN_OUTAGE, QUORUM_CHECK_INTERVAL, QUORUM_LOST},
};

pub(crate) struct QuorumHealth {
    member: Arc<LocalMember>,
    started: Instant,
    /// When a quorum last confirmed a read, in microseconds since `started`. Zero means never, and it only rises.
    confirmed_us: AtomicU64,
}

impl QuorumHealth {
    pub(super) fn new(member: Arc<LocalMember>) -> Self {
        Self {
            member,
            started: Instant::now(),
            confirmed_us: AtomicU64::new(0),
        }
    }

    fn confirmed_at(&self) -> Instant {
        self.started + Duration::from_micros(self.confirmed_us.load(Ordering::Relaxed))
    }

    /// Whether a quorum has confirmed a read as recently as the routine checks would have it.
    pub(crate) fn is_fresh(&self) -> bool {
        let confirmed_at = self.confirmed_at();
        confirmed_at > self.started && confirmed_at.elapsed() < 2 * QUORUM_CHECK_INTERVAL
    }

    /// Returns the time until which a request that arrives now should wait for a leader.
    pub(crate) fn leader_deadline(&self) -> Instant {
        let now = Instant::now();
        let silence = now - self.confirmed_at();
        // A stalled member sends its clients on at once, since the others may well have a leader.
        if silence > LEADER_TIMEOUT_IN_OUTAGE && self.member.applied.watchdog.stall().is_some() {
            return now;
        }
        let is_long_outage = silence > LEADER_TIMEOUT;
        now + if is_long_outage {
            LEADER_TIMEOUT_IN_OUTAGE
        } else {
            LEADER_TIMEOUT
        }
    }

    /// Returns once the feed holds every write that was acknowledged before the call. It fails without a quorum.
    pub(crate) async fn read_barrier(&self) -> Result<(), ApiError> {
        self.read_barrier_by(self.leader_deadline()).await
    }

    pub(crate) async fn read_barrier_by(&self, deadline: Instant) -> Result<(), ApiError> {
        self.member.check_in_service()?;
        let barrier = async { self.member.raft().await.read_barrier().await };
        let Ok(Some(confirmed_at)) = timeout_at(deadline, barrier).await else {
            return Err(self.member.not_current());
        };
        self.record_confirmation(confirmed_at);
        let feed = &self.member.feed;
        if feed.set_condition(Condition::Live) {
            tracing::info!(cursor = %feed.snapshot().cursor, "in touch with a quorum");
        }
        Ok(())
    }

    fn record_confirmation(&self, at: Instant) {
        self.confirmed_us
            .fetch_max((at - self.started).as_micros() as u64, Ordering::Relaxed);
    }

    /// Returns once a quorum has answered while this member, which was in touch before, applies a large commit.
    async fn confirm_during_long_batch(&self) {
        let member = &self.member;
        loop {
            sleep(QUORUM_CHECK_INTERVAL / 2).await;
            if member.applied.watchdog.progress() == Progress::LongBatch
                && member.feed.condition() == Condition::Live
                && member.raft().await.confirm_quorum().await
            {
                return self.record_confirmation(Instant::now());
            }
        }
    }

    /// Runs a read barrier whenever no client has, and tells the feed when they stop succeeding. It never returns.
    pub(super) async fn run(self: Arc<Self>) {
        let feed = &self.member.feed;
        loop {
            if feed.is_withdrawn() {
                feed.set_condition(Condition::NoQuorum);
                sleep(QUORUM_CHECK_INTERVAL).await;
                continue;
            }
            let confirmed_at = self.confirmed_at();
            if confirmed_at.elapsed() < QUORUM_CHECK_INTERVAL {
                sleep_until(confirmed_at + QUORUM_CHECK_INTERVAL).await;
                continue;
            }
            let silent_since = if feed.condition() == Condition::Live {
                confirmed_at
            } else {
                Instant::now()
            };
            let has_failed = tokio::select! {
                barrier = self.read_barrier_by(silent_since + QUORUM_LOST) => barrier.is_err(),
                () = self.confirm_during_long_batch() => false,
            };
            let has_another_succeeded = self.confirmed_at() != confirmed_at;
            if has_failed && !has_another_succeeded && feed.set_condition(Condition::NoQuorum) {
                let warnings = self.member.warnings();
                tracing::warn!(
                    ?warnings,
                    "out of touch with a quorum; watchers are told to resume elsewhere"
                );
            }
        }
    }
}
