//! Gives up the lead, so that the group need not wait for a timeout.

use openraft::async_runtime::WatchReceiver;
use tokio::time::{Duration, sleep, timeout};

use super::{Group, replica::Replica};
use crate::limits::HANDOVER_WAIT;

/// Long enough for the other members to hear of the new leader, and for answers to reach them.
const SETTLE: Duration = Duration::from_millis(50);

impl Group {
    /// For a member that stops. It does nothing unless it leads and another could. Membership never changes.
    pub(crate) async fn hand_over(&self) {
        let Some(replica) = self.replica.get().filter(|replica| replica.leads()) else { return };
        let others: Vec<u64> = replica.membership().voter_ids().filter(|id| *id != self.id).collect();
        if !others.is_empty() {
            replica.proposer.close().await;
            if replica.hand_over_to(others).await.is_some() {
                sleep(SETTLE).await;
            }
        }
    }
}

impl Replica {
    /// Picks the fittest of `candidates`, and returns who leads afterwards if that is another.
    pub(super) async fn hand_over_to(&self, candidates: impl IntoIterator<Item = u64>) -> Option<u64> {
        let _paused = self.proposer.pause().await;
        let metrics = self.raft.data_metrics().borrow_watched().clone();
        let (matched, heard) = (metrics.replication.unwrap_or_default(), metrics.heartbeat.unwrap_or_default());
        let fitness =
            |id: &u64| (matched.get(id).copied().flatten(), heard.get(id).copied().flatten().map(|at| at.into_inner()));
        let successor = candidates.into_iter().max_by_key(fitness)?;

        let mut route = self.route.subscribe();
        let _ = self.raft.trigger().transfer_leader(successor).await;
        let succeeded = route.wait_for(|leader| leader.as_ref().is_some_and(|leader| leader.id != self.id));
        let leader = timeout(HANDOVER_WAIT, succeeded).await.ok().and_then(|leader| Some(leader.ok()?.as_ref()?.id));
        match leader {
            Some(_) => tracing::info!("handed the lead over"),
            None => tracing::warn!("no member took the lead over"),
        }
        leader
    }
}
