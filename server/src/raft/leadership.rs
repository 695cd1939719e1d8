//! What a member may do while it leads.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use openraft::{ChangeMembers, Instant as _, TokioInstant, async_runtime::WatchReceiver};
use tokio::time::{Instant, sleep, timeout};

use super::{
    leader_client::NOT_LEADER,
    members::MembershipChange,
    node::RaftNode,
    proposer::{EncodedCommand, Proposed, Submitted, leading_term},
};
use crate::{apply::AppliedState, limits::TRANSFER_TIMEOUT, state::Command, transport::messages::Peer};

/// A member has caught up if it lacks at most this many entries. It can then become a voter without slowing commits.
const MAX_LAG_ENTRIES: u64 = 64;
/// How long a stopping leader keeps running after it has transferred the leadership, so that its last responses reach
/// the other members.
const STEP_DOWN_DELAY: Duration = Duration::from_millis(50);
/// How long a stalled leader waits for the other members to show that their own disks work.
const PROOF_TIMEOUT: Duration = Duration::from_millis(700);

/// This member's leadership in one Raft term.
///
/// A proposal made through it is never forwarded to another member, and is appended only in this term. So work that was
/// prepared under one leadership cannot take effect under the next, even if this member is elected again.
#[derive(Clone, Copy)]
pub(crate) struct Leadership<'a> {
    node: &'a RaftNode,
    term: u64,
}

impl<'a> Leadership<'a> {
    /// Returns the leadership of `node`, or fails unless `node` believes that it leads. Only [`Self::confirm`] proves
    /// that it still does.
    pub(crate) fn of(node: &'a RaftNode) -> anyhow::Result<Self> {
        let term = leading_term(&node.raft).context(NOT_LEADER)?;
        Ok(Self { node, term })
    }

    pub(crate) fn term(self) -> u64 {
        self.term
    }

    pub(crate) fn applied(self) -> &'a AppliedState {
        self.node.applied()
    }

    /// Whether this member still believes that it leads in this term.
    pub(crate) fn is_current(self) -> bool {
        leading_term(&self.node.raft) == Some(self.term)
    }

    /// Confirms the leadership with a quorum, and waits until every committed entry is applied, those of earlier
    /// leaders included. It fails if that takes longer than `limit`.
    pub(crate) async fn confirm(self, limit: Duration) -> anyhow::Result<()> {
        let is_confirmed = matches!(timeout(limit, self.node.read_barrier()).await, Ok(Some(_)));
        ensure!(is_confirmed && self.is_current(), NOT_LEADER);
        Ok(())
    }

    /// Confirms the leadership with a quorum, however far behind the apply loop is. It fails if that takes longer than
    /// `limit`.
    pub(crate) async fn confirm_quorum(self, limit: Duration) -> anyhow::Result<()> {
        let is_confirmed = timeout(limit, self.node.confirm_quorum()).await == Ok(true);
        ensure!(is_confirmed && self.is_current(), NOT_LEADER);
        Ok(())
    }

    /// Appends `command` to the log, and waits for its outcome. If `deadline` passes first, it is not appended.
    pub(crate) async fn propose(self, command: &Command, deadline: Option<Instant>) -> Proposed {
        self.submit(command.into(), None, deadline).await.result().await.0
    }

    /// Queues `command` for the log, until `deadline`. Commands with the same `chain` are appended in the order of the calls.
    pub(crate) async fn submit(
        self,
        command: EncodedCommand<'_>,
        chain: Option<u64>,
        deadline: Option<Instant>,
    ) -> Submitted {
        self.node.proposer.submit(command, chain, self.term, deadline).await
    }

    /// Makes `change`, and waits until it is committed.
    pub(crate) async fn change_membership(self, change: MembershipChange) -> anyhow::Result<()> {
        ensure!(self.is_current(), NOT_LEADER);
        let keep_removed_as_learners = false;
        self.node
            .raft
            .change_membership(ChangeMembers::from(change), keep_removed_as_learners)
            .await?;
        Ok(())
    }

    /// Whether the member `id` holds nearly all of this leader's log.
    pub(crate) fn has_caught_up(self, id: u64) -> bool {
        let metrics = self.node.raft.data_metrics().borrow_watched().clone();
        let matched = metrics.replication.unwrap_or_default().get(&id).copied().flatten();
        match (matched, metrics.last_log) {
            (Some(matched), Some(last)) => matched.index + MAX_LAG_ENTRIES >= last.index,
            _ => false,
        }
    }

    /// Transfers the leadership to the most up-to-date of `candidates`. Returns the id of the new leader, which may not
    /// be the chosen candidate, or `None` if no other member took over in time.
    pub(crate) async fn transfer(self, candidates: BTreeSet<u64>) -> Option<u64> {
        let _paused = self.node.proposer.pause().await;
        let successor = self.best_successor(candidates)?;
        let _ = self.node.raft.trigger().transfer_leader(successor).await;

        let mut leader = self.node.leader.clone();
        let is_another = |leader: &Option<Arc<Peer>>| leader.as_ref().is_some_and(|leader| leader.id != self.node.id());
        if let Ok(Ok(leader)) = timeout(TRANSFER_TIMEOUT, leader.wait_for(is_another)).await {
            tracing::info!("handed the lead over");
            return leader.as_ref().map(|leader| leader.id);
        }
        tracing::warn!("no member took the lead over");
        None
    }

    /// Gives up the lead at once, without waiting for the writes in flight, and returns whether it has.
    ///
    /// A stalled member cannot vote. So it keeps the lead unless the members that answer, and have synced all of its log,
    /// are a majority without it. If every disk has stalled, reads and renewals then go on.
    pub(super) async fn abandon(self) -> bool {
        let voters = self.node.membership().voters();
        let mut metrics = self.node.raft.data_metrics();
        let last_entry = metrics.borrow_watched().last_log;
        let asked_at = TokioInstant::now();
        let able_majority = async {
            loop {
                let now = metrics.borrow_and_update().clone();
                let matched = now.replication.unwrap_or_default();
                let heartbeats = now.heartbeat.unwrap_or_default();
                let is_able = |id: &u64| {
                    let answered_at = heartbeats.get(id).copied().flatten();
                    *id != self.node.id()
                        && matched.get(id).copied().flatten() >= last_entry
                        && answered_at.is_some_and(|time| time.into_inner() >= asked_at)
                };
                let able: BTreeSet<u64> = voters.iter().copied().filter(is_able).collect();
                if 2 * able.len() > voters.len() {
                    return Some(able);
                }
                metrics.changed().await.ok()?;
            }
        };
        let Ok(Some(able)) = timeout(PROOF_TIMEOUT, able_majority).await else {
            return false;
        };
        match self.best_successor(able) {
            Some(successor) => self.node.raft.trigger().transfer_leader(successor).await.is_ok(),
            None => false,
        }
    }

    /// Picks the candidate with the longest log. Among equals, it picks the one that answered most recently.
    fn best_successor(self, candidates: BTreeSet<u64>) -> Option<u64> {
        let metrics = self.node.raft.data_metrics().borrow_watched().clone();
        let matched = metrics.replication.unwrap_or_default();
        let heartbeats = metrics.heartbeat.unwrap_or_default();
        candidates.into_iter().max_by_key(|id| {
            let last_entry = matched.get(id).copied().flatten();
            let last_answer = heartbeats.get(id).copied().flatten().map(|time| time.into_inner());
            (last_entry, last_answer)
        })
    }

    /// Stops taking proposals and hands over to another voter, if there is one. A stopping leader calls this, so that
    /// the group need not wait for an election timeout.
    pub(crate) async fn step_down(self) {
        let mut others = self.node.membership().voters();
        others.remove(&self.node.id());
        if others.is_empty() {
            return;
        }
        self.node.proposer.close().await;
        if self.transfer(others).await.is_some() {
            sleep(STEP_DOWN_DELAY).await;
        }
    }
}
