//! This member: who it is, and what it knows without asking anybody.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::SetOnce};
use waypost_api::{Epoch, Member, Members, PeerStatus, Role, Status};

use super::config::MemberConfig;
use crate::{
    apply::{AppliedState, Applier, DiskCommitLog, Progress},
    error::ApiError,
    feed::{Condition, Feed},
    limits::MAX_RING_BYTES,
    raft::{Membership, RaftNode},
    runtime::{blocking, unix_time_ms},
    state::features::MAX_LEVEL,
    storage::{
        Archive, OrStop, RaftLog, Store,
        records::{Bootstrap, Identity, LogEntry},
    },
    transport::{
        Dialer,
        messages::{Peer, Profile},
    },
};

/// The parts of this member that the rest of this folder works with.
///
/// A member goes through three stages, and never back: it enters a group ([`Self::enter_group`]), starts Raft
/// ([`Self::start_raft`]), and becomes a voter ([`Self::mark_joined`]). It answers probes and clients from the start.
pub(crate) struct LocalMember {
    pub(crate) id: u64,
    pub(crate) config: MemberConfig,
    pub(crate) store: Arc<Store>,
    pub(crate) feed: Arc<Feed>,
    pub(crate) applied: Arc<AppliedState>,
    pub(crate) dialer: Arc<Dialer>,
    /// How its group began. This is set only once it is on disk, and `dialer` then names the same group.
    bootstrap: Mutex<Option<Bootstrap>>,
    /// This is set only after `bootstrap`.
    raft: SetOnce<RaftNode>,
    /// This is set once the member has been a voter, and so has held a current copy.
    joined: SetOnce<()>,
    /// How long each member that answered the last comparison of digests took, by its Raft id.
    pub(super) round_trips: Mutex<BTreeMap<u64, Duration>>,
}

impl LocalMember {
    pub(crate) fn new(config: MemberConfig, identity: Identity, store: Arc<Store>, dialer: Dialer) -> Self {
        assert!(
            config.peers.contains_key(&config.name),
            "a member is one of its own peers"
        );
        if let Some(bootstrap) = &identity.bootstrap {
            dialer.set_group(bootstrap.group);
        }
        let commit_log = Arc::new(DiskCommitLog(Archive::new(store.clone())));
        Self {
            id: identity.id,
            config,
            store,
            feed: Arc::new(Feed::new(commit_log, MAX_RING_BYTES)),
            applied: Arc::default(),
            dialer: Arc::new(dialer),
            bootstrap: Mutex::new(identity.bootstrap),
            raft: SetOnce::new(),
            joined: SetOnce::new(),
            round_trips: Mutex::default(),
        }
    }

    /// Returns how this member's group began, or `None` if it has not entered one.
    pub(super) fn bootstrap(&self) -> Option<Bootstrap> {
        self.bootstrap.lock().clone()
    }

    /// Durably binds this member to a group. A founder also gives the first entry of its log.
    pub(super) fn enter_group(&self, bootstrap: Bootstrap, first_entry: Option<LogEntry>) {
        let group = bootstrap.group;
        let identity = Identity {
            id: self.id,
            name: self.config.name.clone(),
            bootstrap: Some(bootstrap),
        };
        RaftLog::new(self.store.clone())
            .enter_group(&identity, first_entry)
            .or_stop();
        self.dialer.set_group(group);
        *self.bootstrap.lock() = identity.bootstrap;
    }

    /// Loads the state from disk, and starts Raft on the current runtime.
    pub(super) async fn start_raft(self: &Arc<Self>, client_runtime: Handle) -> anyhow::Result<()> {
        let first_epoch = Epoch::from_bits(self.bootstrap().expect("the member has entered a group").epoch);
        let member = self.clone();
        let applier = blocking(move || {
            let retention = member.config.raft.retention;
            Applier::load(
                member.store.clone(),
                retention,
                first_epoch,
                member.feed.clone(),
                member.applied.clone(),
            )
        })
        .await;
        let raft = RaftNode::start(
            self.id,
            &self.config.raft,
            self.store.clone(),
            applier,
            self.dialer.clone(),
            client_runtime,
        )
        .await?;
        assert!(self.raft.set(raft).is_ok(), "Raft is started once");
        Ok(())
    }

    /// Returns Raft, once it has started.
    pub(crate) async fn raft(&self) -> &RaftNode {
        match self.raft.get() {
            Some(raft) => raft,
            None => Box::pin(self.raft.wait()).await,
        }
    }

    pub(crate) fn raft_if_started(&self) -> Option<&RaftNode> {
        self.raft.get()
    }

    pub(super) fn mark_joined(&self) {
        let _ = self.joined.set(());
    }

    pub(super) fn has_joined(&self) -> bool {
        self.joined.initialized()
    }

    /// Returns once the member has been a voter, and so has loaded its copy.
    pub(crate) async fn wait_until_joined(&self) {
        self.joined.wait().await;
    }

    /// Describes what slows this member down, or has stopped it.
    pub(crate) fn warnings(&self) -> Vec<String> {
        let watchdog = &self.applied.watchdog;
        let disk = watchdog
            .stall()
            .map(|stall| stall.to_string())
            .or_else(|| watchdog.slow_syncs());
        disk.into_iter().chain(self.dialer.warnings()).collect()
    }

    /// Returns the error for a request that got no confirmation in time. It names the cause, if that is known.
    pub(crate) fn not_current(&self) -> ApiError {
        match self.applied.watchdog.progress() {
            Progress::Stalled(stall) => ApiError::unavailable(&format!("on this member, {stall}")),
            Progress::LongBatch => ApiError::unavailable("this member is applying a large commit"),
            Progress::Normal => match self.warnings().first() {
                Some(warning) => {
                    ApiError::unavailable(&format!("this server is not in touch with a quorum, and {warning}"))
                }
                None => ApiError::no_quorum(),
            },
        }
    }

    /// Whether the copy may be read without a quorum. It may not before the member has joined, or while it is withdrawn.
    pub(crate) fn has_copy(&self) -> bool {
        self.has_joined() && !self.feed.is_withdrawn()
    }

    /// Fails while the copy is withdrawn, because it differs from the leader's.
    pub(crate) fn check_in_service(&self) -> Result<(), ApiError> {
        if self.feed.is_withdrawn() {
            return Err(ApiError::unavailable("this member's sections differ from the leader's"));
        }
        Ok(())
    }

    pub(super) fn membership(&self) -> Membership {
        self.raft.get().map(RaftNode::membership).unwrap_or_default()
    }

    /// Returns the other members, by the latest membership in the log.
    pub(super) fn others(&self) -> Vec<Peer> {
        self.membership().peers().filter(|peer| peer.id != self.id).collect()
    }

    /// Probes every other address in `--peers`. Returns each result with the name that it is listed under.
    pub(super) async fn probe_peers(&self) -> Vec<(String, anyhow::Result<Profile>)> {
        let others = self.config.peers.iter().filter(|(name, _)| **name != self.config.name);
        join_all(others.map(|(name, address)| async { (name.clone(), self.dialer.probe(address).await) })).await
    }

    /// Returns the profiles of those peers that answer a probe.
    pub(super) async fn peer_profiles(&self) -> Vec<Profile> {
        self.probe_peers()
            .await
            .into_iter()
            .filter_map(|(_, profile)| profile.ok())
            .collect()
    }

    /// Returns the leader, unless this member is out of touch with a quorum. Raft itself remembers a leader until
    /// another is elected, however long it has been gone.
    fn live_leader(&self) -> Option<Peer> {
        if self.feed.condition() == Condition::NoQuorum {
            None
        } else {
            self.raft.get()?.leader()
        }
    }

    /// Returns this member's answer to a probe.
    pub(crate) fn profile(&self) -> Profile {
        let is_stopping = self.feed.condition() == Condition::Stopping;
        Profile {
            id: self.id,
            node: self.config.node(),
            peers: self.config.peers.keys().cloned().collect(),
            bootstrap: self.bootstrap(),
            leader: if is_stopping { None } else { self.live_leader() },
            committed_members: self.raft.get().and_then(RaftNode::committed_members),
            time_ms: Some(unix_time_ms()),
            feature_level: MAX_LEVEL,
        }
    }

    /// Returns what this member knows of the others, sorted by name.
    pub(super) fn peers(&self) -> Vec<PeerStatus> {
        let describe = |Peer { id, node }| {
            let mut peer = PeerStatus::default();
            peer.name = node.name;
            peer.round_trip_us = self.round_trips.lock().get(&id).copied().map(micros);
            peer.lag_entries = self.raft.get().and_then(|raft| raft.lag_of(id));
            peer
        };
        let mut peers: Vec<PeerStatus> = self.others().into_iter().map(describe).collect();
        // A member and the learner that is to replace it have one name. The one that answers stands for both.
        peers.sort_by_key(|peer| (peer.name.clone(), peer.round_trip_us.is_none()));
        peers.dedup_by(|a, b| a.name == b.name);
        peers
    }

    pub(super) fn status(&self) -> Status {
        let oldest = self.feed.snapshot().oldest;
        let mut status = self.applied.peek().status();
        status.name = self.config.name.clone();
        status.oldest_cursor = status.cursor.at(oldest);
        status.watchers = self.feed.watchers() as u64;
        status.warnings = self.warnings();
        status.sync_us = self.applied.watchdog.last_sync().map(micros);
        status.apply_us = self.applied.watchdog.last_batch().map(micros);
        status.peers = self.peers();
        status.quota_bytes = self.config.raft.quota_bytes;
        status.leader = self.live_leader().map(|leader| leader.node.name);
        if let Some(raft) = self.raft.get() {
            status.term = raft.term();
            status.role = match raft.role() {
                Role::Leader if self.feed.condition() == Condition::NoQuorum => Role::Candidate,
                role => role,
            };
        }
        status
    }

    pub(crate) fn members(&self) -> Members {
        let membership = self.membership();
        let describe = |Peer { id, node }| Member::new(node.name, node.url, node.peer_address, membership.is_voter(id));
        let mut members: Vec<Member> = membership.peers().map(describe).collect();
        members.sort_by(|a, b| a.name.cmp(&b.name));
        Members::new(self.live_leader().map(|leader| leader.node.name), members)
    }
}

fn micros(time: Duration) -> u64 {
    time.as_micros() as u64
}
