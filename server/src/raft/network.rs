//! Implements openraft's network: sends Raft's requests to other members. `rpc.rs` answers them.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures_util::{FutureExt, Stream, StreamExt, future::BoxFuture, stream::BoxStream};
use openraft::{
    RaftNetworkFactory,
    errors::{RPCError, ReplicationClosed, StreamingError, Unreachable},
    network::{RPCOption, v2::RaftNetworkV2},
    raft::{
        AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, TransferLeaderRequest,
        TransferLeaderResponse, VoteRequest, VoteResponse,
    },
};
use parking_lot::Mutex;
use tokio::{runtime::Handle, time::timeout};

use super::{
    hold_back::hold_back,
    machine::{Snapshot, SnapshotData},
    types::{Types, Vote},
};
use crate::{
    apply::AppliedState,
    limits::MAX_APPENDS_IN_FLIGHT,
    runtime::blocking,
    storage::{Export, records::Node},
    transport::{
        Dialer, PeerClient, PeerError,
        messages::{self, Append, Peer, Request, Response, SnapshotEnd, SnapshotPiece},
    },
};

// These replace openraft's own timeouts, which are sized for a heartbeat and are too short to send a large entry.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);
const APPEND_TIMEOUT: Duration = Duration::from_secs(5);
const SNAPSHOT_PIECE_TIMEOUT: Duration = Duration::from_secs(30);
/// This is long because the receiver loads the whole state before it answers.
const SNAPSHOT_INSTALL_TIMEOUT: Duration = Duration::from_secs(600);

/// How much of the log a follower has acknowledged. Values compare by term first.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Acknowledged {
    /// The term in which this member sent the entries.
    term: u64,
    entries: u64,
}

pub(super) struct Network {
    dialer: Arc<Dialer>,
    applied: Arc<AppliedState>,
    /// What each follower has acknowledged, by its id. All connections to one follower share the value.
    acknowledged: HashMap<u64, Arc<Mutex<Acknowledged>>>,
}

impl Network {
    pub(super) fn new(dialer: Arc<Dialer>, applied: Arc<AppliedState>) -> Self {
        Self {
            dialer,
            applied,
            acknowledged: HashMap::new(),
        }
    }

    fn connection(&mut self, id: u64, node: &Node, timeout: Duration) -> Connection {
        let peer = Peer { id, node: node.clone() };
        Connection {
            client: self.dialer.client_on(&Handle::current(), &peer, timeout),
            election_client: self.dialer.lasting_client(&peer),
            applied: self.applied.clone(),
            acknowledged: self.acknowledged.entry(id).or_default().clone(),
            reachability: None,
            is_unwatched: AtomicBool::new(false),
        }
    }
}

/// Heartbeats, entries and snapshots each get a connection, so that none waits behind another.
impl RaftNetworkFactory<Types> for Network {
    type Network = Connection;

    async fn new_client(&mut self, id: u64, node: &Node) -> Connection {
        self.connection(id, node, APPEND_TIMEOUT)
    }

    async fn new_heartbeat_client(&mut self, id: u64, node: &Node) -> Connection {
        let reachability = ReachabilityLog {
            member: node.name.clone(),
            is_unreachable: AtomicBool::new(false),
        };
        Connection {
            reachability: Some(reachability),
            ..self.connection(id, node, HEARTBEAT_TIMEOUT)
        }
    }

    async fn new_snapshot_client(&mut self, id: u64, node: &Node) -> Connection {
        self.connection(id, node, SNAPSHOT_INSTALL_TIMEOUT)
    }
}

/// Logs once when a member stops answering, and once when it answers again.
struct ReachabilityLog {
    member: String,
    is_unreachable: AtomicBool,
}

impl ReachabilityLog {
    fn record(&self, result: &Result<Response, PeerError>) {
        let was_unreachable = self.is_unreachable.swap(result.is_err(), Ordering::Relaxed);
        match result {
            Ok(_) if was_unreachable => tracing::info!(member = self.member, "a member answers again"),
            Err(error) if !was_unreachable => {
                tracing::warn!(
                    member = self.member,
                    reason = error.to_string(),
                    "a member does not take heartbeats"
                );
            }
            _ => {}
        }
    }
}

pub(super) struct Connection {
    client: PeerClient,
    /// Carries votes and transfers of the leadership. openraft makes a new [`Connection`] for each of those, but this
    /// client stays connected, so an election needs no lookup and no handshake.
    election_client: PeerClient,
    applied: Arc<AppliedState>,
    acknowledged: Arc<Mutex<Acknowledged>>,
    /// Logs whether the member answers. It is `None` except on the connection for heartbeats.
    reachability: Option<ReachabilityLog>,
    /// Whether the member had no watchers when it last answered an append.
    is_unwatched: AtomicBool,
}

type RpcResult<T> = Result<T, RPCError<Types>>;

/// Turns a failed call, or a response that does not fit the request, into openraft's error.
fn unreachable_because(result: Result<Response, PeerError>) -> Unreachable<Types> {
    match result {
        Err(error) => Unreachable::new(&error),
        Ok(_) => Unreachable::new(&PeerError::NotDone("the answer is of the wrong kind".into())),
    }
}

impl Connection {
    async fn append(&self, request: AppendEntriesRequest<Types>) -> RpcResult<AppendResult<Types>> {
        let term = request.vote.leader_id.term;
        let previous = request.prev_log_id;
        let last = request.entries.last().map(|entry| entry.log_id).or(previous);
        let through = |index: u64| Acknowledged {
            term,
            entries: index + 1,
        };

        let append = Append {
            vote: request.vote.into(),
            previous: previous.map(Into::into),
            entries: request.entries.into_iter().map(Into::into).collect(),
            committed: request.leader_commit.map(Into::into),
            was_acknowledged: previous.is_some_and(|previous| through(previous.index) <= *self.acknowledged.lock()),
            term_start: self.applied.terms().last_term_start(),
            takes_unwatched: self.reachability.is_none(),
        };
        let result = self.client.call(Request::Append(append)).await;
        if let Some(reachability) = &self.reachability {
            reachability.record(&result);
        }
        match result {
            Ok(done @ (Response::Done(()) | Response::DoneUnwatched(()))) => {
                let is_unwatched = matches!(done, Response::DoneUnwatched(()));
                self.is_unwatched.store(is_unwatched, Ordering::Relaxed);
                if let Some(last) = last {
                    let mut acknowledged = self.acknowledged.lock();
                    *acknowledged = through(last.index).max(*acknowledged);
                }
                Ok(Ok(last))
            }
            Ok(Response::Conflict(())) if let Some(log_id) = previous => {
                Ok(Err(AppendError::Conflict { log_id, hint: None }))
            }
            Ok(Response::Vote(higher)) => Ok(Err(AppendError::HigherVote(higher.into()))),
            other => Err(unreachable_because(other).into()),
        }
    }

    /// Asks for a vote or a pre-vote. `kind` is `Request::Vote` or `Request::PreVote`.
    async fn request_vote(
        &self,
        request: VoteRequest<Types>,
        kind: fn(messages::VoteRequest) -> Request,
    ) -> RpcResult<VoteResponse<Types>> {
        let request = messages::VoteRequest {
            vote: request.vote.into(),
            last: request.last_log_id.map(Into::into),
            is_transfer: request.leadership_transfer_from.is_some(),
        };
        match self.election_client.call(kind(request)).await {
            Ok(Response::VoteResult(response)) => Ok(VoteResponse {
                vote: response.vote.into(),
                vote_granted: response.granted,
                last_log_id: response.last.map(Into::into),
            }),
            other => Err(unreachable_because(other).into()),
        }
    }

    /// Sends the state a piece at a time, and then tells the follower to install it.
    async fn send_snapshot(
        &self,
        vote: Vote,
        mut export: Export,
    ) -> Result<SnapshotResponse<Types>, Unreachable<Types>> {
        let mut pieces = 0;
        loop {
            // Reading the next rows blocks on the disk, so `export` is moved to a blocking thread and back.
            let rows;
            (rows, export) = blocking(move || (export.next(), export)).await;
            let Some(rows) = rows else { break };
            let piece = SnapshotPiece {
                format: export.format,
                number: pieces,
                rows,
            };
            let sent = timeout(SNAPSHOT_PIECE_TIMEOUT, self.client.call(Request::SnapshotPiece(piece))).await;
            match sent.unwrap_or(Err(PeerError::Lost)) {
                Ok(Response::Done(())) => pieces += 1,
                other => return Err(unreachable_because(other)),
            }
        }
        let end = SnapshotEnd {
            vote: vote.into(),
            applied: export.applied,
            pieces,
        };
        match self.client.call(Request::SnapshotEnd(end)).await {
            Ok(Response::Vote(theirs)) => Ok(SnapshotResponse::new(theirs.into())),
            other => Err(unreachable_because(other)),
        }
    }
}

impl RaftNetworkV2<Types> for Connection {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<AppendResult<Types>> {
        self.append(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let this = &*self;
        let can_wait = move |request: &AppendEntriesRequest<Types>| {
            request.entries.is_empty() && this.is_unwatched.load(Ordering::Relaxed)
        };
        let results = hold_back(requests, can_wait)
            .map(move |request| this.append(request))
            .buffered(MAX_APPENDS_IN_FLIGHT);
        std::future::ready(Ok(results.boxed())).boxed()
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, Request::Vote).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, Request::PreVote).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let SnapshotData::Outgoing(export) = snapshot.snapshot else {
            return Err(ReplicationClosed::new("there is no state to send").into());
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            result = self.send_snapshot(vote, export) => Ok(result?),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let transfer = messages::TransferLeader {
            vote: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().map(|id| (*id).into()),
        };
        match self.election_client.call(Request::TransferLeader(transfer)).await {
            Ok(Response::Done(())) => Ok(Ok(())),
            other => Err(unreachable_because(other).into()),
        }
    }
}
