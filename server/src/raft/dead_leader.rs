//! Replaces a leader whose process has died, without waiting for the election timeout.
//!
//! The kernel closes a dead process's connections and refuses new ones, which is better evidence than silence. A follower
//! that sees both asks the others whether they are refused too, so a firewall that rejects one member changes nothing. If a
//! majority is, it stops backing that leader and stands for election. A machine that loses power gives no such sign.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use openraft::{async_runtime::WatchReceiver, raft::TransferLeaderRequest};
use tokio::{sync::Notify, time::sleep};

use super::{elections::ElectionGate, leader_client::KnownLeader, machine::Raft, members::Membership, types::NOBODY};
use crate::transport::{
    Dialer,
    messages::{Peer, Request, Response},
};

/// The pauses between the tries to connect. A dying process may close its listener a moment after its connections.
const PROBE_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(25)];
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
    pub(super) suspicion: Notify,
}

impl DeadLeaderWatch {
    /// Checks on the leader after each suspicion. It never returns.
    pub(super) async fn run(self: Arc<Self>) {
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
        if !self.is_dead(&leader).await {
            return;
        }
        tracing::info!(leader = leader.node.name, "the leader refuses connections");
        let membership = Membership(before.membership_config.membership().clone());
        if !self.majority_agrees(&membership, leader.id).await || !is_still_leader() {
            return;
        }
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

    /// Whether a majority of the voters, this one included, is refused by the leader `leader_id`.
    async fn majority_agrees(&self, membership: &Membership, leader_id: u64) -> bool {
        let ask = |peer: Peer| async move {
            if peer.id == self.own_id {
                return Ok(Response::Done(()));
            }
            self.dialer
                .lasting_client(&peer)
                .call(Request::IsLeaderDead(leader_id))
                .await
        };
        let followers = membership
            .peers()
            .filter(|peer| peer.id != leader_id && membership.is_voter(peer.id));
        let mut answers: FuturesUnordered<_> = followers.map(ask).collect();
        let mut missing = membership.voters().len() / 2 + 1;
        while missing > 0
            && let Some(answer) = answers.next().await
        {
            missing -= usize::from(matches!(answer, Ok(Response::Done(()))));
        }
        missing == 0
    }

    /// Whether this member follows the leader `id`, and is refused by it.
    pub(super) async fn confirm(&self, id: u64) -> bool {
        let leader = self.leader.borrow().clone();
        match leader.filter(|leader| leader.id == id) {
            Some(leader) => self.is_dead(&leader).await,
            None => false,
        }
    }

    async fn is_dead(&self, leader: &Peer) -> bool {
        for pause in PROBE_PAUSES {
            if self.dialer.is_refused_by(leader).await {
                return true;
            }
            sleep(pause).await;
        }
        self.dialer.is_refused_by(leader).await
    }
}
