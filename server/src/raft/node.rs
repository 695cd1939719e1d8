//! This member's running Raft.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use openraft::{EntryPayload, ServerState, async_runtime::WatchReceiver, raft::AppendEntriesRequest};
use prost::Message;
use tokio::{
    runtime::Handle,
    sync::{Notify, watch},
    time::Instant,
};
use waypost_api::Role;

use super::{
    config::RaftConfig,
    dead_leader::DeadLeaderWatch,
    elections::ElectionGate,
    leader_client::{CallKind, KnownLeader, LeaderCall, LeaderClient},
    log_store::LogStore,
    machine::{Machine, Raft},
    members::Membership,
    network::Network,
    proposer::{Proposer, encode_batch},
    purge,
    read_barrier::ReadBarrier,
    scrub,
    types::{self, Entry, NOBODY},
};
use crate::{
    apply::{AppliedState, Applier, SharedApplier},
    runtime::fatal,
    state::Command,
    storage::{
        RaftLog, Store,
        records::{LogId, Node, Vote},
    },
    transport::{
        Dialer,
        messages::{CommittedMembers, Peer},
    },
};

/// This member's Raft, and the tasks around it.
///
/// - **What Raft knows:** [`Self::leader`], [`Self::role`], [`Self::term`] and [`Self::membership`] answer at once from
///   local state, which may be out of date.
/// - **Reads:** [`Self::read_barrier`] brings the applied state up to date.
/// - **Requests to the leader:** [`Self::call_leader`].
/// - **Recovery:** [`Self::force_single_voter`].
///
/// Only a leader may propose, so the method for proposing is on [`Leadership`](super::Leadership).
pub(crate) struct RaftNode {
    id: u64,
    quota_bytes: u64,
    applied: Arc<AppliedState>,
    applier: SharedApplier,
    leader_client: Arc<LeaderClient>,
    pub(super) dead_leader_watch: Arc<DeadLeaderWatch>,
    pub(super) raft: Raft,
    pub(super) store: Arc<Store>,
    pub(super) leader: KnownLeader,
    pub(super) proposer: Proposer,
    pub(super) read_barrier: Arc<ReadBarrier>,
    pub(super) elections: Arc<ElectionGate>,
    pub(super) stall_timeout: Duration,
}

impl RaftNode {
    /// Starts Raft on the current runtime, for the member with the Raft id `id`. Forwarded writes are sent from
    /// `client_runtime`.
    pub(crate) async fn start(
        id: u64,
        config: &RaftConfig,
        store: Arc<Store>,
        applier: Applier,
        dialer: Arc<Dialer>,
        client_runtime: Handle,
    ) -> anyhow::Result<Self> {
        let applied = applier.published().clone();
        let elections = ElectionGate::new(config.election_timeout);
        let log = LogStore::new(RaftLog::new(store.clone()), applied.watchdog.clone(), elections.clone())?;
        let network = Network::new(dialer.clone(), applied.clone());
        let applier = SharedApplier::new(applier);
        let machine = Machine::new(store.clone(), applier.clone());
        let raft = Raft::new(id, Arc::new(config.for_openraft()?), network, log.clone(), machine).await?;
        elections.attach(raft.clone());
        // Raft's metrics are blank until its loop has run once, and this call waits for that.
        raft.with_raft_state(|_| ()).await?;

        let (leader_sender, leader) = watch::channel(None);
        tokio::spawn(track_leader(raft.clone(), leader_sender));
        tokio::spawn(purge::run(raft.clone(), log, applied.clone(), config.log_entries));
        tokio::spawn(scrub::run(raft.clone(), store.clone(), applied.clone()));
        let dead_leader_watch = Arc::new(DeadLeaderWatch {
            own_id: id,
            raft: raft.clone(),
            leader: leader.clone(),
            dialer: dialer.clone(),
            elections: elections.clone(),
            suspicion: Notify::new(),
        });
        tokio::spawn(dead_leader_watch.clone().run());
        let leader_client = Arc::new(LeaderClient::new(id, leader.clone(), dialer, client_runtime));
        Ok(Self {
            id,
            quota_bytes: config.quota_bytes,
            proposer: Proposer::start(raft.clone(), config.quota_bytes),
            read_barrier: ReadBarrier::start(raft.clone(), applied.clone(), leader.clone(), leader_client.clone()),
            applied,
            applier,
            leader_client,
            dead_leader_watch,
            raft,
            store,
            leader,
            elections,
            stall_timeout: config.stall_timeout(),
        })
    }

    pub(crate) fn id(&self) -> u64 {
        self.id
    }

    pub(crate) fn applied(&self) -> &AppliedState {
        &self.applied
    }

    pub(crate) fn applier(&self) -> &SharedApplier {
        &self.applier
    }

    /// Returns the leader as far as this member knows, however long ago it last heard from that leader. Returns `None`
    /// while it knows no leader.
    pub(crate) fn leader(&self) -> Option<Peer> {
        self.leader.borrow().as_deref().cloned()
    }

    /// Returns the URL of the leader, if that is another member.
    pub(crate) fn other_leader_url(&self) -> Option<String> {
        let leader = self.leader.borrow();
        Some(leader.as_ref().filter(|leader| leader.id != self.id)?.node.url.clone())
    }

    /// Checks whether the leader's process has died, and if so starts an election. Call it when a leader's connection ends.
    pub(crate) fn suspect_leader(&self) {
        self.dead_leader_watch.suspicion.notify_one();
    }

    /// Returns a future that ends at the next change of leader after this call.
    pub(crate) fn leader_changed(&self) -> impl Future<Output = ()> + use<> {
        let mut leader = self.leader.clone();
        leader.mark_unchanged();
        async move { leader.changed().await.unwrap_or(()) }
    }

    pub(crate) fn role(&self) -> Role {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        match metrics.state {
            ServerState::Leader => Role::Leader,
            ServerState::Follower => Role::Follower,
            ServerState::Candidate => Role::Candidate,
            _ if metrics.membership_config.get_node(&self.id).is_some() => Role::Learner,
            _ => Role::Joining,
        }
    }

    pub(crate) fn term(&self) -> u64 {
        self.raft.server_metrics().borrow_watched().vote.leader_id.term
    }

    /// Waits until Raft has handled every message that it has been given, and returns the term. [`Self::term`] does not
    /// wait, so it may return an older one.
    pub(crate) async fn settled_term(&self) -> anyhow::Result<u64> {
        Ok(self
            .raft
            .with_raft_state(|state| state.vote_ref().leader_id.term)
            .await?)
    }

    /// Returns the latest membership in this member's log, which may not be committed yet.
    pub(crate) fn membership(&self) -> Membership {
        Membership(
            self.raft
                .server_metrics()
                .borrow_watched()
                .membership_config
                .membership()
                .clone(),
        )
    }

    /// Returns how many entries of this member's log the member `id` lacks, or `None` unless this member leads.
    pub(crate) fn lag_of(&self, id: u64) -> Option<u64> {
        let metrics = self.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        let matched = *metrics.replication.as_ref()?.get(&id)?;
        let length = |last: Option<types::LogId>| last.map_or(0, |id| id.index + 1);
        Some(length(metrics.last_log).saturating_sub(length(matched)))
    }

    /// Returns the last membership that this member knows to be committed, if there is one.
    pub(crate) fn committed_members(&self) -> Option<CommittedMembers> {
        let committed = self
            .raft
            .server_metrics()
            .borrow_watched()
            .committed_membership_config
            .clone();
        Some(CommittedMembers {
            index: committed.log_id().as_ref()?.index,
            ids: committed.voter_ids().collect(),
            removed: self.applied.removed_members(),
        })
    }

    /// Waits until this member has applied every write that was acknowledged before the call. It has no timeout.
    ///
    /// Returns the time at which a quorum's confirmation arrived, or `None` if the process is stopping.
    pub(crate) async fn read_barrier(&self) -> Option<Instant> {
        self.read_barrier.wait().await
    }

    /// Waits until a quorum has confirmed a leader after the call, without waiting for any entry to be applied. It has no
    /// timeout, and returns false only if the process is stopping.
    pub(crate) async fn confirm_quorum(&self) -> bool {
        self.read_barrier.read_index().await.is_some()
    }

    /// Notes that the log of the leader of `term` agrees with what this member has applied. On a follower,
    /// [`Self::read_barrier`] waits until this has been called for the current term, so that a member whose log has
    /// forked answers no reads.
    pub(crate) fn mark_log_compared(&self, term: u64) {
        self.read_barrier.mark_log_compared(term);
    }

    /// Starts a request to the leader.
    pub(crate) fn call_leader(&self, kind: CallKind) -> LeaderCall<'_> {
        self.leader_client.call(kind)
    }

    /// Makes this member the only voter, without a quorum's consent, and logs `commands` after that change.
    ///
    /// The member gives its own Raft two entries, the membership and the commands, as one append from an imaginary
    /// leader of the next term. They reach the disk in one write, so a crash leaves both or neither. The caller must
    /// first shut the old members out.
    pub(crate) async fn force_single_voter(&self, node: Node, commands: &[Command]) -> anyhow::Result<()> {
        let membership = types::Membership::new(vec![[self.id].into()], BTreeMap::from([(self.id, node)]))?;
        let commands = commands.iter().map(|command| command.encode_to_vec().into()).collect();
        let batch = encode_batch(commands, self.quota_bytes);

        let term = self.settled_term().await? + 1;
        let previous = self.raft.data_metrics().borrow_watched().last_log;
        let index = previous.map_or(0, |id| id.index + 1);
        let append = AppendEntriesRequest {
            vote: Vote {
                term,
                member: NOBODY,
                committed: true,
            }
            .into(),
            prev_log_id: previous,
            entries: vec![
                Entry {
                    log_id: LogId { term, index }.into(),
                    payload: EntryPayload::Membership(membership),
                },
                Entry {
                    log_id: LogId { term, index: index + 1 }.into(),
                    payload: EntryPayload::Normal(batch),
                },
            ],
            leader_commit: None,
        };
        let appended = self.raft.append_entries(append).await?;
        anyhow::ensure!(appended.is_ok(), "the log changed meanwhile");
        Ok(self.raft.trigger().elect(false).await?)
    }
}

/// Publishes each change of leader, and ends the process if Raft stops.
async fn track_leader(raft: Raft, known: watch::Sender<Option<Arc<Peer>>>) {
    let mut metrics = raft.server_metrics();
    loop {
        let now = metrics.borrow_and_update().clone();
        let peer = |id| {
            Some(Peer {
                id,
                node: now.membership_config.get_node(&id)?.clone(),
            })
        };
        let leader = now.current_leader.and_then(peer);
        if leader.as_ref() != known.borrow().as_deref() {
            match &leader {
                Some(leader) => {
                    tracing::info!(
                        leader = leader.node.name,
                        term = now.vote.leader_id.term,
                        "the group has a leader"
                    );
                }
                None => tracing::info!("this member knows no leader"),
            }
            known.send_replace(leader.map(Arc::new));
        }
        if metrics.changed().await.is_err() {
            match raft.metrics().borrow_watched().running_state.clone() {
                Err(cause) => fatal(format_args!("Raft has stopped: {cause}")),
                Ok(()) => fatal("Raft has stopped: no cause is known"),
            }
        }
    }
}
