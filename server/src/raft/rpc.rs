//! Answers the Raft requests of other members. `network.rs` sends them.

use std::{io, sync::Arc};

use anyhow::{bail, ensure};
use openraft::{
    async_runtime::WatchReceiver,
    raft::{AppendEntriesRequest, AppendError, TransferLeaderRequest, VoteRequest, VoteResponse},
};
use parking_lot::Mutex;

use super::{
    machine::{Snapshot, SnapshotData},
    node::RaftNode,
    types::{Entry, Types},
};
use crate::{
    runtime::{blocking, fatal},
    storage::{MAX_FORMAT, OrStop, Staging},
    transport::messages::{self, Append, Response, SnapshotEnd, SnapshotPiece, TransferLeader},
};

const MISSING_PIECE: &str = "a piece of the snapshot is missing";

/// The snapshot that is arriving on one connection. It is discarded if the connection ends first.
#[derive(Default)]
pub(crate) struct IncomingSnapshot(Arc<Mutex<Option<PartialSnapshot>>>);

struct PartialSnapshot {
    staging: Staging,
    /// How many pieces `staging` holds, which is also the number of the next piece.
    pieces: u64,
}

/// The handlers of Raft's requests, one method for each kind.
pub(crate) struct RaftRpc<'a>(pub(crate) &'a RaftNode);

impl RaftRpc<'_> {
    /// Fails while this member is stalled, so that requests which need its disk do not pile up in memory.
    fn check_not_stalled(&self) -> anyhow::Result<()> {
        match self.0.applied().watchdog.stall() {
            Some(stall) => bail!("on that member, {stall}"),
            None => Ok(()),
        }
    }

    pub(crate) async fn append(&self, append: Append, has_watchers: bool) -> anyhow::Result<Response> {
        if !append.entries.is_empty() {
            self.check_not_stalled()?;
        }
        let request = AppendEntriesRequest {
            vote: append.vote.into(),
            prev_log_id: append.previous.map(Into::into),
            entries: append
                .entries
                .into_iter()
                .map(Entry::try_from)
                .collect::<io::Result<_>>()?,
            leader_commit: append.committed.map(Into::into),
        };
        match self.0.raft.append_entries(request).await? {
            Ok(_) if append.takes_unwatched && !has_watchers => Ok(Response::DoneUnwatched(())),
            Ok(_) => Ok(Response::Done(())),
            Err(AppendError::Conflict { .. }) if append.was_acknowledged => self.stop_for_lost_entries(),
            Err(AppendError::Conflict { .. }) => Ok(Response::Conflict(())),
            Err(AppendError::HigherVote(vote)) => Ok(Response::Vote(vote.into())),
        }
    }

    /// Stops this member, because it has lost entries that it acknowledged, so its votes can no longer be trusted. It
    /// does not report the conflict, because that report would stop Raft on the leader.
    fn stop_for_lost_entries(&self) -> ! {
        let why = "the data directory has lost entries that this member acknowledged, as an old copy of it would have; \
            the leader has them, so start with an empty one, or with --rejoin";
        let _ = self.0.store.mark_removed(why);
        fatal(why)
    }

    pub(crate) async fn pre_vote(&self, request: messages::VoteRequest) -> anyhow::Result<Response> {
        ensure!(!self.0.elections.is_held(), "that member is waiting for its disk");
        Ok(vote_result(self.0.raft.pre_vote(self.vote_request(request)).await?))
    }

    pub(crate) async fn vote(&self, request: messages::VoteRequest) -> anyhow::Result<Response> {
        self.check_not_stalled()?;
        // The hold starts before Raft sees the request, since a pre-vote may be right behind it.
        let _no_elections = self.0.elections.hold();
        Ok(vote_result(self.0.raft.vote(self.vote_request(request)).await?))
    }

    fn vote_request(&self, request: messages::VoteRequest) -> VoteRequest<Types> {
        // openraft wants to know which leader asked for a transfer, and the message does not say. Only the leader of
        // the term before the candidate's can have asked. If this member is in that earlier term, its own vote is
        // passed as that leader's.
        let own_vote = self.0.raft.server_metrics().borrow_watched().vote;
        let is_from_own_leader = request.is_transfer && own_vote.leader_id.term + 1 == request.vote.term;
        VoteRequest {
            vote: request.vote.into(),
            last_log_id: request.last.map(Into::into),
            leadership_transfer_from: is_from_own_leader.then_some(own_vote),
        }
    }

    pub(crate) async fn transfer_leader(&self, transfer: TransferLeader) -> anyhow::Result<Response> {
        let request = TransferLeaderRequest::new(transfer.vote.into(), transfer.to, transfer.last.map(Into::into));
        self.0.raft.handle_transfer_leader(request).await??;
        Ok(Response::Done(()))
    }

    pub(crate) async fn is_leader_dead(&self, id: u64) -> Response {
        if self.0.dead_leader_watch.confirm(id).await {
            Response::Done(())
        } else {
            Response::Pending(())
        }
    }

    pub(crate) async fn read_index(&self) -> anyhow::Result<Response> {
        self.0.read_barrier.serve_read_index().await
    }

    /// Writes one piece of a snapshot to disk, beside the state that is in use.
    pub(crate) async fn snapshot_piece(
        &self,
        piece: SnapshotPiece,
        incoming: &IncomingSnapshot,
    ) -> anyhow::Result<Response> {
        let format = piece.format;
        ensure!(
            format <= MAX_FORMAT,
            "the snapshot has format {format}, and that member reads up to {MAX_FORMAT}"
        );
        let store = self.0.store.clone();
        let incoming = incoming.0.clone();
        blocking(move || {
            let earlier = incoming.lock().take();
            let staging = match earlier {
                _ if piece.number == 0 => Staging::new(store),
                Some(partial) if partial.pieces == piece.number => partial.staging,
                _ => bail!(MISSING_PIECE),
            };
            staging.add(&piece.rows).or_stop();
            *incoming.lock() = Some(PartialSnapshot {
                staging,
                pieces: piece.number + 1,
            });
            Ok(Response::Done(()))
        })
        .await
    }

    /// Replaces the state with the snapshot whose pieces have arrived.
    pub(crate) async fn snapshot_end(&self, end: SnapshotEnd, incoming: &IncomingSnapshot) -> anyhow::Result<Response> {
        let arrived = incoming.0.lock().take();
        let staging = match arrived {
            Some(partial) if partial.pieces == end.pieces => partial.staging,
            _ => bail!(MISSING_PIECE),
        };
        let snapshot = Snapshot {
            meta: end.applied.try_into()?,
            snapshot: SnapshotData::Arrived(staging),
        };
        let response = self.0.raft.install_full_snapshot(end.vote.into(), snapshot).await?;
        Ok(Response::Vote(response.vote.into()))
    }
}

fn vote_result(response: VoteResponse<Types>) -> Response {
    Response::VoteResult(messages::VoteResponse {
        vote: response.vote.into(),
        last: response.last_log_id.map(Into::into),
        granted: response.vote_granted,
    })
}
