//! Replaces a leader whose process has died, without waiting for the election timeout.
//!
//! The kernel closes a dead process's connections and refuses new ones, which is better evidence than silence. A follower
//! that sees both stops backing that leader and asks for a pre-vote. The others grant that only if they have seen the
//! same, so a firewall that rejects one member deposes nobody. A machine that loses power gives no such sign.

use std::{sync::Arc, time::Duration};

use openraft::{async_runtime::WatchReceiver, raft::TransferLeaderRequest};
use tokio::{sync::Notify, time::sleep};

use super::{elections::ElectionGate, leader_client::KnownLeader, machine::Raft, types::NOBODY};
use crate::transport::{Dialer, messages::Peer};

/// The pauses before each try to connect. A dying process may close its listener a moment after its connections.
const PROBE_PAUSES: [Duration; 3] = [Duration::ZERO, Duration::from_millis(5), Duration::from_millis(25)];
/// How long the first follower waits, so that the others have seen the refusal too.
const FIRST_TURN: Duration = Duration::from_millis(3);
/// The followers stand for election in turn, this far apart, so that they do not split the vote.
const TURN: Duration = Duration::from_millis(25);
/// How many turns each follower gets. The election timeout takes over after that.
const ROUNDS: usize = 2;

pub(super) struct DeadLeaderWatch {
    pub(super) own_id: u64,
    pub(super) raft: Raft,
    pub(super) leader: KnownLeader,
    pub(super) dialer: Arc<Dialer>,
    pub(super) elections: Arc<ElectionGate>,
    /// This is notified when a connection from a leader has ended.
    pub(super) suspicion: Arc<Notify>,
}

impl DeadLeaderWatch {
    /// Checks on the leader after each suspicion. It never returns.
    pub(super) async fn run(self) {
        loop {
            self.suspicion.notified().await;
            self.replace_if_dead().await;
        }
    }

    async fn replace_if_dead(&self) {
        let metrics = self.raft.server_metrics();
        let before = metrics.borrow_watched().clone();
        let leader = self.leader.borrow().clone();
        let Some(leader) = leader.filter(|leader| leader.id != self.own_id && Some(leader.id) == before.current_leader)
        else {
            return;
        };
        let is_still_leader = || metrics.borrow_watched().vote == before.vote;
        if !self.is_dead(&leader).await || !is_still_leader() {
            return;
        }
        tracing::info!(leader = leader.node.name, "the leader refuses connections");
        // A transfer to nobody ends the time in which this member refuses its vote to others.
        let _ = self
            .raft
            .handle_transfer_leader(TransferLeaderRequest::new(before.vote, NOBODY, None))
            .await;

        let followers: Vec<u64> = before
            .membership_config
            .voter_ids()
            .filter(|id| *id != leader.id)
            .collect();
        sleep(FIRST_TURN).await;
        for turn in followers.repeat(ROUNDS) {
            if !is_still_leader() {
                return;
            }
            if turn == self.own_id && !self.elections.is_held() {
                let with_pre_vote = true;
                let _ = self.raft.trigger().elect(with_pre_vote).await;
            }
            sleep(TURN).await;
        }
    }

    async fn is_dead(&self, leader: &Peer) -> bool {
        for pause in PROBE_PAUSES {
            sleep(pause).await;
            if self.dialer.is_refused_by(leader).await {
                return true;
            }
        }
        false
    }
}
