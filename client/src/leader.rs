//! Decides when writes go straight to the leader, which saves a member forwarding them.
//!
//! Only a busy writer does that, so the leader does not get a connection from every client in a fleet. It also tries the
//! way first, since a member's own URL may be out of the client's reach.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{endpoints::Endpoint, transport::Call};

/// A client is busy once members have forwarded this many of its writes within [`BUSY_WINDOW`].
const BUSY_WRITES: u32 = 32;
const BUSY_WINDOW: Duration = Duration::from_secs(1);
/// The least time between two tries of the way to a leader.
const TRIAL_INTERVAL: Duration = Duration::from_secs(5);
/// How long the leader gets to answer. It is less than an election, so a leader that is lost delays no write further.
pub(crate) const LEADER_TIMEOUT: Duration = Duration::from_millis(400);
/// A larger write takes the usual way, where it has time to upload.
const MAX_BODY_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct LeaderRoute {
    leader: Option<Endpoint>,
    /// When the count of forwarded writes began, and that count.
    forwarded: Option<(Instant, u32)>,
    tried_at: Option<Instant>,
}

impl LeaderRoute {
    /// Returns the leader, if `call` should go there first.
    pub(crate) fn leader_for(&self, call: &Call) -> Option<Endpoint> {
        let writes_sections =
            call.idempotency_key.is_some() && (call.path.starts_with("/v1/sections/") || call.path == "/v1/txn");
        self.leader
            .clone()
            .filter(|_| writes_sections && call.body.len() <= MAX_BODY_BYTES)
    }

    /// Notes that `member` has forwarded a write. Returns whether to try the way to the leader now.
    pub(crate) fn note_forwarded_by(&mut self, member: &Endpoint) -> bool {
        self.leave(member);
        let now = Instant::now();
        self.forwarded.take_if(|(since, _)| now - *since > BUSY_WINDOW);
        let (_, count) = self.forwarded.get_or_insert((now, 0));
        *count += 1;
        let is_due = *count >= BUSY_WRITES && self.tried_at.is_none_or(|at| now - at >= TRIAL_INTERVAL);
        if is_due {
            self.tried_at = Some(now);
        }
        is_due
    }

    pub(crate) fn follow(&mut self, leader: Endpoint) {
        self.leader = Some(leader);
    }

    /// Stops sending writes to `member` first, if they went there.
    fn leave(&mut self, member: &Endpoint) {
        self.leader.take_if(|leader| leader == member);
    }
}

/// Leaves the leader when it is dropped, unless the leader has answered. So callers that cancel their calls leave too.
pub(crate) struct LeaveUnlessAnswered<'a> {
    pub(crate) route: &'a Mutex<LeaderRoute>,
    pub(crate) leader: &'a Endpoint,
    pub(crate) has_answered: bool,
}

impl Drop for LeaveUnlessAnswered<'_> {
    fn drop(&mut self) {
        if !self.has_answered {
            self.route.lock().leave(self.leader);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_busy_writer_tries_the_leader_and_not_too_often() {
        let member = Endpoint::parse("a").unwrap();
        let trials_in_10_s = async |gap_ms| {
            let mut route = LeaderRoute::default();
            let mut trials = 0;
            for _ in 0..10_000 / gap_ms {
                trials += u32::from(route.note_forwarded_by(&member));
                advance(Duration::from_millis(gap_ms)).await;
            }
            trials
        };
        assert_eq!([trials_in_10_s(100).await, trials_in_10_s(5).await], [0, 2]);
    }
}
