//! Keeps slow disks from restarting an election for ever.
//!
//! A candidate and then its voters each sync their vote. If those syncs take longer than the election timeout, somebody's
//! timer runs out first, and starts the next election before this one can end. So while a member waits for its disk, it
//! neither starts an election nor grants a pre-vote. With a fast disk the wait is too short to matter.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::machine::Raft;

/// Says whether this member may take part in starting an election.
pub(super) struct ElectionGate {
    /// How many [`ElectionHold`]s exist or linger. Raft's election timer runs only while this is zero.
    holds: Mutex<usize>,
    raft: OnceLock<Raft>,
    election_timeout: Duration,
}

/// Holds elections off until shortly after it is dropped.
pub(super) struct ElectionHold {
    gate: Arc<ElectionGate>,
    since: Instant,
}

impl ElectionGate {
    pub(super) fn new(election_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            holds: Mutex::new(0),
            raft: OnceLock::new(),
            election_timeout,
        })
    }

    /// Gives the gate the Raft whose timer it controls.
    pub(super) fn attach(&self, raft: Raft) {
        let _ = self.raft.set(raft);
    }

    pub(super) fn is_held(&self) -> bool {
        *self.holds.lock() > 0
    }

    pub(super) fn hold(self: &Arc<Self>) -> ElectionHold {
        self.change_holds(|holds| holds + 1);
        ElectionHold {
            gate: self.clone(),
            since: Instant::now(),
        }
    }

    fn change_holds(&self, change: fn(usize) -> usize) {
        let mut holds = self.holds.lock();
        *holds = change(*holds);
        if let Some(raft) = self.raft.get() {
            raft.runtime_config().elect(*holds == 0);
        }
    }
}

impl Drop for ElectionHold {
    /// Lets the hold linger for about as long as it lasted, up to one election timeout. That gives the winner time to be
    /// heard from. The time is random, so that two members that split a vote do not split the next one too.
    fn drop(&mut self) {
        let gate = self.gate.clone();
        let linger = self
            .since
            .elapsed()
            .min(gate.election_timeout)
            .mul_f64(0.5 + fastrand::f64() / 2.0);
        tokio::spawn(async move {
            sleep(linger).await;
            gate.change_holds(|holds| holds - 1);
        });
    }
}
