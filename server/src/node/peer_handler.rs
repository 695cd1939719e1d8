//! Sends each request from another member to the layer that answers it.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::{Context, bail, ensure};
use prost::Message;

use crate::{
    leader::{Lessor, Writer},
    membership::Group,
    raft::{EncodedCommand, IncomingSnapshot, Leadership, RaftNode, RaftRpc},
    state::Command,
    transport::{
        Handler,
        messages::{Request, RequestFrame, Response},
    },
};

pub(super) struct PeerHandler {
    pub(super) group: Arc<Group>,
    pub(super) writer: Arc<Writer>,
    pub(super) lessor: Arc<Lessor>,
}

/// What the requests of one connection share.
#[derive(Default)]
pub(super) struct Session {
    snapshot: IncomingSnapshot,
    /// Whether the connection has carried an append, and so comes from a leader.
    is_from_leader: AtomicBool,
}

impl PeerHandler {
    /// Returns Raft, unless `frame` is meant for another group or another member.
    fn addressed_by(&self, frame: &RequestFrame) -> anyhow::Result<&RaftNode> {
        let member = &self.group.member;
        let raft = member.raft_if_started().context("that member is not in a group yet")?;
        ensure!(
            frame.group == member.dialer.group(),
            "that member belongs to another group"
        );
        ensure!(frame.recipient == member.id, "another member has taken that address");
        Ok(raft)
    }
}

impl Handler for PeerHandler {
    type Session = Session;

    fn closed(&self, session: &Session) {
        if session.is_from_leader.load(Ordering::Relaxed)
            && let Some(raft) = self.group.member.raft_if_started()
        {
            raft.suspect_leader();
        }
    }

    async fn handle(&self, frame: RequestFrame, session: &Session) -> anyhow::Result<Response> {
        let group = &self.group;
        if let Some(Request::Probe(())) = frame.request {
            return Ok(Response::Profile(group.member.profile().into()));
        }
        let rpc = RaftRpc(self.addressed_by(&frame)?);
        match frame.request.context("this release does not know the request")? {
            Request::Append(append) => {
                let sent = append.entries.iter().map(|entry| entry.id);
                let leaders_entries = sent
                    .chain(append.previous)
                    .chain(append.committed)
                    .chain(append.term_start);
                group.check_leaders_log(append.vote.term, leaders_entries).await;
                session.is_from_leader.store(true, Ordering::Relaxed);
                rpc.append(append, group.member.feed.watchers() > 0).await
            }
            Request::PreVote(request) => rpc.pre_vote(request).await,
            Request::Vote(request) => rpc.vote(request).await,
            Request::TransferLeader(request) => rpc.transfer_leader(request).await,
            Request::IsLeaderDead(id) => Ok(rpc.is_leader_dead(id).await),
            Request::ReadIndex(()) => rpc.read_index().await,
            Request::SnapshotPiece(piece) => rpc.snapshot_piece(piece, &session.snapshot).await,
            Request::SnapshotEnd(end) => {
                let leaders_entries = end.applied.term_starts.iter().copied().chain(end.applied.last);
                group.check_leaders_log(end.vote.term, leaders_entries).await;
                rpc.snapshot_end(end, &session.snapshot).await
            }
            Request::Join(join) => group.serve_join(&join).await,
            Request::Member(command) => group.serve_command(&command).await,
            Request::Digest(theirs) => Ok(group.serve_digest(&theirs)),
            Request::Status(()) => Ok(Response::Status(serde_json::to_string(&group.status())?)),
            Request::Probe(()) | Request::Write(_) | Request::Lease(_) => bail!("that request is handled elsewhere"),
        }
    }

    async fn handle_forwarded(&self, frame: RequestFrame) -> anyhow::Result<Response> {
        let leadership = Leadership::of(self.addressed_by(&frame)?)?;
        match frame.request {
            Some(Request::Write(bytes)) => {
                let command = &Command::decode(&bytes[..])?;
                self.writer.write(leadership, &EncodedCommand { command, bytes }).await
            }
            Some(Request::Lease(request)) => Box::pin(self.lessor.serve(leadership, &request)).await,
            _ => bail!("that request is handled elsewhere"),
        }
    }
}
