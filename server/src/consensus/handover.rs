//! Gives up the lead before the member stops, so that the group need not wait for a timeout.

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Duration, sleep, timeout};

use super::Group;
use crate::limits::HANDOVER_WAIT;

/// Long enough for the other members to hear of the new leader, and for answers to reach them.
const SETTLE: Duration = Duration::from_millis(50);

impl Group {
    /// Does nothing unless this member leads and another could. Membership never changes.
    pub(crate) async fn hand_over(&self) {
        let Some(replica) = self.replica.get().filter(|replica| replica.leads()) else { return };
        let others: Vec<u64> = replica.membership().voter_ids().filter(|id| *id != self.id).collect();
        if others.is_empty() {
            return;
        }
        // With nothing under way, every write has a certain outcome: applied, or not appended.
        replica.proposer.close(HANDOVER_WAIT).await;

        let metrics = replica.raft.data_metrics().borrow_watched().clone();
        let (matched, heard) = (metrics.replication.unwrap_or_default(), metrics.heartbeat.unwrap_or_default());
        let fitness =
            |id: &u64| (matched.get(id).copied().flatten(), heard.get(id).copied().flatten().map(|at| at.into_inner()));
        let Some(successor) = others.into_iter().max_by_key(fitness) else { return };

        let mut route = replica.route.subscribe();
        let _ = replica.raft.trigger().transfer_leader(successor).await;
        let succeeded = route.wait_for(|leader| leader.as_ref().is_some_and(|leader| leader.id != self.id));
        if timeout(HANDOVER_WAIT, succeeded).await.is_ok() {
            tracing::info!("handed the lead over");
            sleep(SETTLE).await;
        } else {
            tracing::warn!("no member took the lead over");
        }
    }
}
