//! Puts the leader's commands into log entries.
//!
//! A lone command is appended at once. Commands that arrive while earlier entries await their commit share the next
//! entry, and so its round trip and its fsync. While commands wait, tokens take turns, so one token's backlog holds up no other.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use openraft::{
    ServerState, async_runtime::WatchReceiver, errors::ClientWriteError, impls::ProgressResponder,
    vote::leader_id_std::CommittedLeaderId,
};
use prost::Message;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, mpsc, oneshot},
    time::{Instant, timeout},
};

use super::{
    fair_queue::{FairQueue, Route},
    machine::Raft,
    types::EncodedBatch,
};
use crate::{
    limits::{COMMIT_TIMEOUT, MAX_ENTRIES_IN_FLIGHT, MAX_ENTRY_BYTES, SMALL_BODY_BYTES, TRANSFER_TIMEOUT},
    runtime::unix_time_ms,
    state::{Action, Batch, Command, Context, Outcome},
    workers::key_of,
};

/// How many proposals may wait for an entry. When the queue is full, callers wait for room in it.
const QUEUE_LENGTH: usize = 4096;

/// What became of a proposed command.
#[derive(Clone)]
pub(crate) enum Proposed {
    /// It was committed and applied.
    Applied(Outcome),
    /// It was committed but changed nothing, because a guard failed. A guard is a condition that the leader adds to a
    /// command, to check that the state from which it prepared the command has not changed since.
    GuardFailed,
    /// It was not appended, because this member no longer leads in the proposal's term, or is stopping.
    NotAppended,
    /// It was not appended, because its deadline passed while it waited for an entry.
    Late,
    /// It may have been committed, or may yet be.
    Unknown,
}

/// When a proposal reached each stage, if it did.
#[derive(Clone, Copy, Default)]
pub(crate) struct Milestones {
    pub(crate) appended: Option<Instant>,
    pub(crate) committed: Option<Instant>,
}

type Reply = oneshot::Sender<(Proposed, Milestones)>;

/// A command with its encoding, which goes into the log as it is.
#[derive(Clone)]
pub(crate) struct EncodedCommand<'a> {
    pub(crate) command: &'a Command,
    pub(crate) bytes: Bytes,
}

impl<'a> From<&'a Command> for EncodedCommand<'a> {
    fn from(command: &'a Command) -> Self {
        let bytes = command.encode_to_vec().into();
        Self { command, bytes }
    }
}

/// A command that has its place in the queue. If this is dropped before the command is appended, it is not appended.
pub(crate) struct Submitted(oneshot::Receiver<(Proposed, Milestones)>);

impl Submitted {
    pub(crate) async fn result(self) -> (Proposed, Milestones) {
        self.0.await.unwrap_or((Proposed::Unknown, Milestones::default()))
    }
}

struct Proposal {
    command: Bytes,
    route: Route,
    /// The command is appended in this term, or not at all.
    term: u64,
    /// The command is appended before this time, or not at all.
    deadline: Option<Instant>,
    reply: Reply,
}

pub(super) struct Proposer {
    proposals: mpsc::Sender<Proposal>,
    /// Each entry that awaits its commit holds one of these [`MAX_ENTRIES_IN_FLIGHT`] permits.
    in_flight: Arc<Semaphore>,
}

impl Proposer {
    pub(super) fn start(raft: Raft, quota_bytes: u64) -> Self {
        let (proposals, queue) = mpsc::channel(QUEUE_LENGTH);
        let in_flight = Arc::new(Semaphore::new(MAX_ENTRIES_IN_FLIGHT as usize));
        tokio::spawn(run(raft, quota_bytes, queue, in_flight.clone()));
        Self { proposals, in_flight }
    }

    pub(super) async fn submit(
        &self,
        EncodedCommand { command, bytes }: EncodedCommand<'_>,
        chain: Option<u64>,
        term: u64,
        deadline: Option<Instant>,
    ) -> Submitted {
        let (reply, result) = oneshot::channel();
        let proposal = Proposal {
            route: Route {
                lane: lane_of(command, bytes.len()),
                chain,
            },
            command: bytes,
            term,
            deadline,
            reply,
        };
        if let Err(unsent) = self.proposals.send(proposal).await {
            let _ = unsent.0.reply.send((Proposed::NotAppended, Milestones::default()));
        }
        Submitted(result)
    }

    /// Waits for the entries in flight to finish, and appends no more while the permit is held. Returns `None` if they
    /// take longer than [`TRANSFER_TIMEOUT`], or if the proposer is closed.
    ///
    /// A leader pauses before it transfers the leadership, so that no write's outcome is left unknown.
    pub(super) async fn pause(&self) -> Option<SemaphorePermit<'_>> {
        timeout(TRANSFER_TIMEOUT, self.in_flight.acquire_many(MAX_ENTRIES_IN_FLIGHT))
            .await
            .ok()?
            .ok()
    }

    /// Waits for the entries in flight to finish, and refuses all later proposals.
    pub(super) async fn close(&self) {
        let _paused = self.pause().await;
        self.in_flight.close();
    }
}

/// Returns the lane in which a command of `bytes` waits. Each token has one for small writes, one for large ones, and one
/// for what else it asks, such as a revocation. The server's own commands have no author, and so have their own.
fn lane_of(command: &Command, bytes: usize) -> u64 {
    let kind = match command.action {
        _ if bytes > SMALL_BODY_BYTES => 0,
        Some(Action::Txn(_) | Action::Grant(_) | Action::Revoke(_)) => 1,
        _ => 2,
    };
    key_of(&command.author) ^ kind
}

/// Returns the term in which this member leads, or `None` if it does not lead.
pub(super) fn leading_term(raft: &Raft) -> Option<u64> {
    let metrics = raft.server_metrics();
    let metrics = metrics.borrow_watched();
    (metrics.state == ServerState::Leader).then_some(metrics.vote.leader_id.term)
}

/// Encodes `commands` as the payload of one entry, with this member's time and quota.
pub(super) fn encode_batch(commands: Vec<Bytes>, quota_bytes: u64) -> EncodedBatch {
    static STARTED: LazyLock<Instant> = LazyLock::new(Instant::now);
    let uptime_ms = STARTED.elapsed().as_millis() as u64;
    let context = Context {
        uptime_ms,
        ..Context::new(unix_time_ms(), quota_bytes)
    };
    EncodedBatch(Batch { context, commands }.encode_to_vec().into())
}

async fn run(raft: Raft, quota_bytes: u64, mut arrivals: mpsc::Receiver<Proposal>, in_flight: Arc<Semaphore>) {
    let mut queue = FairQueue::new();
    loop {
        if queue.is_empty() {
            let Some(first) = arrivals.recv().await else { return };
            enqueue(&mut queue, first);
        }
        let Ok(permit) = in_flight.clone().acquire_owned().await else {
            // The proposer is closed. With no term, every proposal is refused.
            next_entry(&mut queue, None);
            continue;
        };
        while let Ok(proposal) = arrivals.try_recv() {
            enqueue(&mut queue, proposal);
        }
        let term = leading_term(&raft);
        let NextEntry { commands, replies } = next_entry(&mut queue, term);
        if let Some(term) = term
            && !commands.is_empty()
        {
            tokio::spawn(commit(
                raft.clone(),
                term,
                encode_batch(commands, quota_bytes),
                replies,
                permit,
            ));
        }
    }
}

fn enqueue(queue: &mut FairQueue<Proposal>, proposal: Proposal) {
    queue.push(proposal.route, proposal.command.len(), proposal);
}

/// The commands of one entry. `replies` has one sender for each command, in the same order.
#[derive(Default)]
struct NextEntry {
    commands: Vec<Bytes>,
    replies: Vec<Reply>,
}

/// Fills an entry with the next proposals.
///
/// It refuses proposals that are for another term or past their deadline, and drops those whose callers have stopped
/// waiting. Late and abandoned proposals no longer count against any limit. If they were appended, a flood of them
/// could queue gigabytes for a slow disk, and then no write would be answered in time.
fn next_entry(queue: &mut FairQueue<Proposal>, leading_term: Option<u64>) -> NextEntry {
    let now = Instant::now();
    let mut entry = NextEntry::default();
    let mut bytes = 0;
    while let Some(Proposal {
        command,
        term,
        deadline,
        reply,
        ..
    }) = queue.pop()
    {
        if leading_term != Some(term) {
            let _ = reply.send((Proposed::NotAppended, Milestones::default()));
        } else if reply.is_closed() || deadline.is_some_and(|deadline| now >= deadline) {
            let _ = reply.send((Proposed::Late, Milestones::default()));
        } else {
            bytes += command.len();
            entry.commands.push(command);
            entry.replies.push(reply);
        }
        if bytes >= MAX_ENTRY_BYTES {
            break;
        }
    }
    entry
}

/// Appends one entry in `term`, and tells each caller what became of its command.
async fn commit(raft: Raft, term: u64, batch: EncodedBatch, replies: Vec<Reply>, _in_flight: OwnedSemaphorePermit) {
    let mut milestones = Milestones {
        appended: Some(Instant::now()),
        committed: None,
    };
    let write = async {
        let (responder, committed, result) = ProgressResponder::new();
        raft.write(batch)
            .with_leader(CommittedLeaderId::new(term))
            .responder(responder)
            .await
            .ok()?;
        milestones.committed = committed.await.ok().map(|_| Instant::now());
        result.await.ok()
    };
    let results: Vec<Proposed> = match timeout(COMMIT_TIMEOUT, write).await {
        Ok(Some(Ok(response))) => {
            assert_eq!(response.data.len(), replies.len(), "each command has an outcome");
            response
                .data
                .into_iter()
                .map(|outcome| outcome.map_or(Proposed::GuardFailed, Proposed::Applied))
                .collect()
        }
        Ok(Some(Err(ClientWriteError::ForwardToLeader(_)))) => vec![Proposed::NotAppended; replies.len()],
        // Even if this member has discarded the entry, another member may hold it and commit it.
        _ => vec![Proposed::Unknown; replies.len()],
    };
    for (reply, result) in replies.into_iter().zip(results) {
        let _ = reply.send((result, milestones));
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    fn proposal(
        command: impl Into<Bytes>,
        deadline: Option<Instant>,
    ) -> (Proposal, oneshot::Receiver<(Proposed, Milestones)>) {
        let (reply, proposed) = oneshot::channel();
        (
            Proposal {
                command: command.into(),
                route: Route::default(),
                term: 1,
                deadline,
                reply,
            },
            proposed,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn late_and_abandoned_commands_take_no_room_in_an_entry() {
        let large = vec![0; MAX_ENTRY_BYTES];
        let start = Instant::now();
        let (late, mut refusal) = proposal(large.clone(), Some(start + COMMIT_TIMEOUT));
        let (abandoned, _) = proposal(large, None);
        let (timely, _waits) = proposal("timely", Some(start + 2 * COMMIT_TIMEOUT));
        let (patient, _waits_too) = proposal("patient", None);
        let mut queue = FairQueue::new();
        for proposal in [late, timely, abandoned, patient] {
            enqueue(&mut queue, proposal);
        }
        advance(COMMIT_TIMEOUT).await;
        let NextEntry { commands, replies } = next_entry(&mut queue, Some(1));
        assert_eq!(commands, ["timely", "patient"]);
        assert_eq!(replies.len(), 2);
        assert!(matches!(refusal.try_recv(), Ok((Proposed::Late, _))));
    }

    #[tokio::test]
    async fn a_proposal_is_void_outside_its_term() {
        for leading_term in [None, Some(2)] {
            let (stale, mut result) = proposal("stale", None);
            let mut queue = FairQueue::new();
            enqueue(&mut queue, stale);
            assert!(next_entry(&mut queue, leading_term).commands.is_empty());
            assert!(matches!(result.try_recv(), Ok((Proposed::NotAppended, _))));
        }
    }
}
