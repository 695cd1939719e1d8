//! Makes reads linearizable, with Raft's ReadIndex.
//!
//! A member asks the leader for a read index. The leader confirms with a quorum that it still leads, and answers with
//! the number of entries that were committed. Once the member has applied that many, it may read.
//!
//! Reads share this work in two places. On each member, the reads that are waiting share one request to the leader. On
//! the leader, the requests that are waiting share one quorum round. A read that arrives after a request or a round has
//! begun must wait for the next one, because the answer to the current one may miss a write that was acknowledged
//! before the read arrived.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use anyhow::Context;
use openraft::{ReadPolicy, async_runtime::WatchReceiver};
use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::{
    leader_client::{CallKind, KnownLeader, LeaderCall, LeaderClient, NOT_LEADER},
    machine::Raft,
};
use crate::{
    apply::AppliedState,
    transport::messages::{Request, Response},
};

/// The capacity of each queue of waiters, and the most waiters that are taken from it to start a request or a round.
const QUEUE_LENGTH: usize = 1024;

/// Receives a read index: the number of entries that must be applied before the read.
type Waiter = oneshot::Sender<u64>;

pub(super) struct ReadBarrier {
    raft: Raft,
    applied: Arc<AppliedState>,
    /// This member's reads, which wait for the next request to the leader.
    reads: mpsc::Sender<Waiter>,
    /// The requests of all members, which wait for this leader's next quorum round.
    rounds: mpsc::Sender<Waiter>,
    /// The latest term whose leader's log has been found to agree with this member's. It never falls.
    compared_term: AtomicU64,
}

impl ReadBarrier {
    pub(super) fn start(
        raft: Raft,
        applied: Arc<AppliedState>,
        leader: KnownLeader,
        leader_client: Arc<LeaderClient>,
    ) -> Arc<Self> {
        let (reads, read_queue) = mpsc::channel(QUEUE_LENGTH);
        let (rounds, round_queue) = mpsc::channel(QUEUE_LENGTH);
        tokio::spawn(run_quorum_rounds(raft.clone(), leader, round_queue));
        let barrier = Arc::new(Self {
            raft,
            applied,
            reads,
            rounds,
            compared_term: AtomicU64::new(0),
        });
        tokio::spawn(barrier.clone().run_requests(leader_client, read_queue));
        barrier
    }

    /// Waits until this member has applied every write that was acknowledged before the call. It has no timeout.
    ///
    /// Returns the time at which the read index arrived, or `None` if the process is stopping.
    pub(super) async fn wait(&self) -> Option<Instant> {
        let read_index = self.read_index().await?;
        let confirmed_at = Instant::now();
        let has_applied = || self.applied.entries() >= read_index;
        if !has_applied() {
            Box::pin(self.applied.wait_until(has_applied)).await;
        }
        Some(confirmed_at)
    }

    /// Returns the number of entries that were committed at some time after the call.
    pub(super) async fn read_index(&self) -> Option<u64> {
        enqueue(&self.reads).await
    }

    /// Answers a request for a read index. It fails unless this member leads.
    pub(super) async fn serve_read_index(&self) -> anyhow::Result<Response> {
        enqueue(&self.rounds).await.map(Response::ReadIndex).context(NOT_LEADER)
    }

    /// Notes that the log of the leader of `term` agrees with what this member has applied.
    pub(super) fn mark_log_compared(&self, term: u64) {
        self.compared_term.fetch_max(term, Ordering::AcqRel);
    }

    /// Gets read indexes for this member's reads, one request at a time.
    async fn run_requests(self: Arc<Self>, leader_client: Arc<LeaderClient>, mut queue: mpsc::Receiver<Waiter>) {
        let mut waiters = Vec::new();
        while queue.recv_many(&mut waiters, QUEUE_LENGTH).await > 0 {
            let mut call = leader_client.call(CallKind::Query);
            while !waiters.is_empty() {
                if let Some(read_index) = self.request_read_index(&mut call).await {
                    answer_all(&mut waiters, read_index);
                } else {
                    call.pause().await;
                    // The next request has not begun, so reads that arrived meanwhile can share it.
                    waiters.extend(std::iter::from_fn(|| queue.try_recv().ok()));
                    waiters.retain(|waiter| !waiter.is_closed());
                }
            }
        }
    }

    async fn request_read_index(&self, call: &mut LeaderCall<'_>) -> Option<u64> {
        let applied_before = self.applied.entries();
        let response = call
            .attempt(|| Request::ReadIndex(()), || self.serve_read_index())
            .await;
        match response {
            Ok(Response::ReadIndex(index)) if call.was_served_here() || self.agrees_with(index, applied_before) => {
                Some(index)
            }
            _ => None,
        }
    }

    /// Whether the `read_index` from a leader on another member agrees with this member's log. This member had applied
    /// `applied_before` entries when it asked.
    ///
    /// They disagree if the two logs have forked, as can happen after a member starts from an old copy of its disk. The
    /// leader's next append then stops this member, and until then this check keeps it from answering reads.
    fn agrees_with(&self, read_index: u64, applied_before: u64) -> bool {
        let term = self.raft.server_metrics().borrow_watched().vote.leader_id.term;
        let is_compared = self.compared_term.load(Ordering::Acquire) >= term;
        let is_ahead_of_leader = applied_before > read_index;
        // The last entry that a read index covers is always from the leader's own term. If this member has applied that
        // far and its last entry is from an older term, the logs have forked.
        let last_applied = self.applied.terms().last();
        let has_older_entry_there = last_applied.is_some_and(|last| last.index + 1 >= read_index && last.term < term);
        is_compared && !is_ahead_of_leader && !has_older_entry_there
    }
}

/// Confirms this member's leadership with a quorum, one round at a time. If a round fails, its waiters are dropped,
/// which tells them that there is no read index.
async fn run_quorum_rounds(raft: Raft, mut leader: KnownLeader, mut queue: mpsc::Receiver<Waiter>) {
    let mut waiters = Vec::new();
    while queue.recv_many(&mut waiters, QUEUE_LENGTH).await > 0 {
        leader.mark_unchanged();
        let confirmed = tokio::select! {
            round = raft.get_read_linearizer(ReadPolicy::ReadIndex) => round.ok(),
            _ = leader.changed() => None,
        };
        match confirmed {
            Some(round) => answer_all(&mut waiters, round.read_log_id().index() + 1),
            None => waiters.clear(),
        }
    }
}

/// Joins `queue`, and waits for a read index.
async fn enqueue(queue: &mpsc::Sender<Waiter>) -> Option<u64> {
    let (waiter, read_index) = oneshot::channel();
    queue.send(waiter).await.ok()?;
    read_index.await.ok()
}

fn answer_all(waiters: &mut Vec<Waiter>, read_index: u64) {
    for waiter in waiters.drain(..) {
        let _ = waiter.send(read_index);
    }
}
