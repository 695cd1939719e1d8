//! Renews and expires leases on the leader.
//!
//! A renewal changes only the [`LeaseClock`] in memory. The leader logs an entry when leases expire. It also logs a
//! *checkpoint*, which is the time that a lease has left, when the lease has gone long without a renewal. The next
//! leader then counts down from the checkpoint, and not from the whole TTL.
//!
//! Renewals wait for a quorum, but not for the apply loop or the disk, so no large commit or slow disk holds them up.

use std::time::Instant;

use anyhow::{bail, ensure};
use parking_lot::Mutex;
use tokio::{sync::RwLock, task::yield_now, time::sleep};
use waypost_api::LeaseId;

use super::lease_clock::{LeaseClock, LeaseStatus};
use crate::{
    limits::{LEADER_TIMEOUT, LEASE_TICK},
    raft::{Leadership, NOT_LEADER, Proposed, RaftNode},
    state::{Action, Command, LeaseCheckpoint, LeaseTime},
    transport::messages::{LeaseRequest, LeaseResponse, Response},
};

#[derive(Default)]
pub(crate) struct Lessor {
    /// The timers of the latest term that this member has led in. It is `None` while there is nothing to time.
    clock: Mutex<Option<LeaseClock>>,
    /// Orders the writes to the log. This lock is held exclusively to log a checkpoint, and shared to log a renewal, so
    /// a checkpoint can never reach the log after the renewal that should cancel it.
    log_order: RwLock<()>,
}

impl Lessor {
    /// Says how long a lease has left, after renewing it if `request` asks for that. After an error, the caller should
    /// send the request again.
    ///
    /// It first confirms the leadership. So any later leader starts its clock after the renewal was sent, and gives the
    /// lease at least its TTL from then.
    pub(crate) async fn serve(&self, leadership: Leadership<'_>, request: &LeaseRequest) -> anyhow::Result<Response> {
        let id = LeaseId::from(&*request.id);
        self.confirm(leadership).await?;
        let status = self.with_clock(leadership, |clock, now| {
            // The lease may be one that the clock has not loaded yet.
            clock.track(&id, leadership.applied().peek().leases.get(&id), now);
            if request.renew {
                clock.renew(&id, now);
            }
            clock.status(&id, now)
        })?;
        match status {
            LeaseStatus::Gone => Ok(Response::Lease(LeaseResponse {
                ttl_ms: 0,
                remaining_ms: 0,
            })),
            LeaseStatus::Expiring => bail!("the lease's expiry is being logged"),
            LeaseStatus::Live {
                ttl,
                remaining,
                has_checkpoint,
            } => {
                if request.renew && has_checkpoint {
                    self.cancel_checkpoint(leadership, &id).await?;
                }
                let response = LeaseResponse {
                    ttl_ms: ttl.as_millis() as u64,
                    remaining_ms: remaining.as_millis() as u64,
                };
                Ok(Response::Lease(response))
            }
        }
    }

    /// Expires and checkpoints leases whenever this member leads. It never returns.
    pub(crate) async fn run(&self, raft: &RaftNode) {
        loop {
            sleep(LEASE_TICK).await;
            match Leadership::of(raft) {
                // If this fails, the same leases are still due at the next tick.
                Ok(leadership) if !raft.applied().peek().leases.is_empty() => drop(self.log_due(leadership).await),
                _ => {
                    // There is nothing to time, so the clock and the list of changed leases are discarded. The next
                    // clock starts from the applied state, and does not need that list. The lock keeps a clock from
                    // starting between the two steps, because it could then miss a change.
                    let mut clock = self.clock.lock();
                    raft.applied().take_changed_leases();
                    let old = clock.take();
                    // Freeing a million timers takes a while, and renewals must not wait for the lock meanwhile.
                    drop(clock);
                    drop(old);
                }
            }
        }
    }

    /// Starts the timers that are missing, and logs the expiries and checkpoints that are due, one batch at a time.
    async fn log_due(&self, leadership: Leadership<'_>) -> anyhow::Result<()> {
        loop {
            self.confirm(leadership).await?;
            let has_more_to_load = self.with_clock(leadership, |clock, now| {
                clock.load_more(&leadership.applied().peek().leases, now)
            })?;
            let _exclusive = self.log_order.write().await;
            match self.with_clock(leadership, |clock, _| clock.next_due())? {
                Some(checkpoint) if !checkpoint.is_empty() => tokio::select! {
                    logged = log(leadership, checkpoint) => logged?,
                    () = self.keep_confirming(leadership) => {}
                },
                None if !has_more_to_load => return Ok(()),
                _ => yield_now().await,
            }
        }
    }

    /// Confirms the leadership at every tick, so that a slow commit does not look like an outage. It never returns.
    async fn keep_confirming(&self, leadership: Leadership<'_>) {
        loop {
            sleep(LEASE_TICK).await;
            let _ = self.confirm(leadership).await;
        }
    }

    /// Logs that a lease has been renewed, so that the next leader does not go by its old checkpoint.
    async fn cancel_checkpoint(&self, leadership: Leadership<'_>, id: &LeaseId) -> anyhow::Result<()> {
        let _shared = self.log_order.read().await;
        let renewed = LeaseTime {
            id: id.to_string(),
            remaining_ms: None,
        };
        log(
            leadership,
            LeaseCheckpoint {
                term: leadership.term(),
                expire: Vec::new(),
                times: vec![renewed],
            },
        )
        .await?;
        self.with_clock(leadership, |clock, _| clock.clear_checkpoint(id))
    }

    /// Confirms the leadership with a quorum, and tells the clock. The first confirmation in a term starts the clock.
    ///
    /// That first one also waits for the apply loop, so any expiry that an earlier leader left in the log has been applied.
    async fn confirm(&self, leadership: Leadership<'_>) -> anyhow::Result<()> {
        let has_clock = self
            .clock
            .lock()
            .as_ref()
            .is_some_and(|clock| clock.term() == leadership.term());
        if has_clock {
            leadership.confirm_quorum(LEADER_TIMEOUT).await?;
        } else {
            leadership.confirm(LEADER_TIMEOUT).await?;
        }
        let mut clock = self.clock.lock();
        let now = Instant::now();
        // This is checked again under the lock, so that a slow task cannot replace the clock of a later term.
        ensure!(leadership.is_current(), NOT_LEADER);
        match &mut *clock {
            Some(clock) if clock.term() == leadership.term() => clock.confirm(now),
            _ => *clock = Some(LeaseClock::new(leadership.term(), now)),
        }
        Ok(())
    }

    /// Updates the clock with the leases that have been granted or have ended, and then runs `work` on the clock. It
    /// fails if there is no clock for this term.
    fn with_clock<T>(
        &self,
        leadership: Leadership<'_>,
        work: impl FnOnce(&mut LeaseClock, Instant) -> T,
    ) -> anyhow::Result<T> {
        let mut clock = self.clock.lock();
        let clock = match &mut *clock {
            Some(clock) if clock.term() == leadership.term() => clock,
            _ => bail!("that member does not time leases in this term"),
        };
        let changed = leadership.applied().take_changed_leases();
        let data = leadership.applied().peek();
        let now = Instant::now();
        for id in &changed {
            clock.track(id, data.leases.get(id), now);
        }
        Ok(work(clock, now))
    }
}

/// Proposes `checkpoint`, and fails unless it is known to have applied.
async fn log(leadership: Leadership<'_>, checkpoint: LeaseCheckpoint) -> anyhow::Result<()> {
    let command = Command::internal(Action::LeaseCheckpoint(checkpoint));
    let has_applied = match leadership.propose(&command, None).await {
        Proposed::Applied(outcome) => outcome.into_result().is_ok(),
        _ => false,
    };
    ensure!(has_applied, "the leases' times were not logged");
    Ok(())
}
