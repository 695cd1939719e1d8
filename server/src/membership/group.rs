//! Runs a member's life in its group, and is the way into this folder for the layers above.

use std::{convert::Infallible, sync::Arc};

use tokio::{runtime::Handle, sync::Mutex};
use waypost_api::{Members, PeerStatus, Status};

use super::{
    bootstrap,
    changes::ChangeLock,
    commands,
    digests::DigestChecker,
    divergence, features,
    health::QuorumHealth,
    identity_check, join,
    local::LocalMember,
    recovery::{self, Recovery},
    roster,
    skew::ClockSkew,
    status::GroupStatus,
};
use crate::{
    error::ApiError,
    limits::MAX_CLOCK_SKEW_MS,
    metrics,
    raft::watch_for_stalls,
    state::IdempotencyKey,
    storage::records::LogId,
    transport::messages::{Digest, Join, MemberCommand, Response},
};

/// The group, as seen from one member.
///
/// [`Self::run`] does the background work. The methods named `serve_…` answer other members, and the rest serve clients.
pub(crate) struct Group {
    pub(crate) member: Arc<LocalMember>,
    pub(crate) health: Arc<QuorumHealth>,
    changes: Arc<ChangeLock>,
    digests: Arc<DigestChecker>,
    skew: ClockSkew,
    status: GroupStatus,
    /// This is held during a recovery.
    recovering: Mutex<()>,
}

impl Group {
    pub(crate) fn new(member: LocalMember) -> Arc<Self> {
        let member = Arc::new(member);
        let group = Arc::new(Self {
            health: Arc::new(QuorumHealth::new(member.clone())),
            changes: Arc::new(ChangeLock::new(member.clone())),
            digests: Arc::new(DigestChecker::new(member.clone())),
            skew: ClockSkew::default(),
            status: GroupStatus::default(),
            recovering: Mutex::new(()),
            member,
        });
        group.register_metrics();
        group
    }

    fn register_metrics(self: &Arc<Self>) {
        let gauge = |name, help, read: fn(&Self) -> u64| {
            let group = self.clone();
            metrics::gauge(name, help, move || read(&group));
        };
        gauge("voters", "Voting members, as far as this one knows", |group| {
            group.member.membership().voters().len() as u64
        });
        gauge(
            "digest_mismatch",
            "Whether this member's sections have lately differed from another's",
            |group| group.digests.has_mismatch().into(),
        );
        gauge(
            "clock_skew_seconds",
            "The most that a peer's clock differs from this member's",
            |group| group.skew.largest_seconds(),
        );
        gauge(
            "feature_level",
            "The feature level that all members have reached",
            |group| group.member.applied.peek().feature_level.into(),
        );
        gauge("leases", "Leases", |group| {
            group.member.applied.peek().leases.len() as u64
        });
        let by_peer = |name, help, read: fn(&PeerStatus) -> Option<f64>| {
            let member = self.member.clone();
            let sample = move |peer: &PeerStatus| Some((vec![("peer", peer.name.clone())], read(peer)?));
            metrics::gauges(name, help, move || member.peers().iter().filter_map(sample).collect());
        };
        by_peer(
            "peer_round_trip_seconds",
            "How long the last small request to a peer took",
            |peer| Some(peer.round_trip_us? as f64 / 1e6),
        );
        by_peer(
            "peer_lag_entries",
            "On the leader, how many log entries a peer lacks",
            |peer| Some(peer.lag_entries? as f64),
        );
    }

    /// Enters a group if need be, starts Raft on the current runtime, and joins. It returns only if the member must stop.
    pub(crate) async fn run(&self, client_runtime: Handle) -> anyhow::Result<Infallible> {
        let member = &self.member;
        match member.bootstrap() {
            None => bootstrap::enter_group(member).await?,
            // A group that began smaller than `--peers` could elect a leader and take writes before the first routine check.
            Some(group) if group.members.len() < member.config.peers.len() => {
                identity_check::check(member, &self.skew).await?
            }
            Some(_) => {}
        }
        member.start_raft(client_runtime).await?;
        if member.membership().is_voter(member.id) {
            member.mark_joined();
        }
        let watched = member.clone();
        tokio::spawn(async move { watch_for_stalls(watched.raft().await).await });
        tokio::spawn(self.health.clone().run());
        tokio::spawn(self.digests.clone().run());
        tokio::spawn(self.changes.clone().finish_joint_changes());
        tokio::spawn(features::raise_level(member.clone(), self.changes.clone()));
        tokio::spawn(roster::record_missed_changes(member.clone(), self.changes.clone()));
        let join = async {
            join::join(member, &self.changes).await;
            member.mark_joined();
            Ok(())
        };
        let ((), never) = tokio::try_join!(join, identity_check::run(member, &self.skew))?;
        Ok(never)
    }

    /// Returns this member's status, with what it has found by comparing itself with the others among the warnings.
    pub(crate) fn status(&self) -> Status {
        let mut status = self.member.status();
        if self.digests.has_mismatch() {
            status.warnings.push("its sections differ from another member's".into());
        }
        let skew_seconds = self.skew.largest_seconds();
        if skew_seconds * 1000 > MAX_CLOCK_SKEW_MS {
            status
                .warnings
                .push(format!("its clock differs from another member's by {skew_seconds} s"));
        }
        status
    }

    /// Returns the members, with the status of each that answers.
    pub(crate) async fn members_with_status(&self) -> Members {
        self.status.get(&self.member, || self.status()).await
    }

    /// Returns once the group is at feature level `level`. Otherwise the error names the members to upgrade.
    pub(crate) async fn require_level(&self, level: u32) -> Result<(), ApiError> {
        features::require_level(&self.member, &self.health, level).await
    }

    /// Has the leader remove a member, or transfer the leadership to it.
    pub(crate) async fn run_command(&self, command: &MemberCommand) -> Result<(), ApiError> {
        self.health.read_barrier().await?;
        commands::send(self.member.raft().await, &self.changes, command).await
    }

    /// Makes this member the only voter of a new group, unless the group has a quorum. It records that under `key`.
    pub(crate) async fn recover(&self, author: &str, key: Option<IdempotencyKey>) -> Result<Recovery, ApiError> {
        let _one_at_a_time = self.recovering.lock().await;
        recovery::recover(&self.member, &self.health, author, key).await
    }

    /// Stops this member if `entries`, from the log of the leader of `term`, contradict what it has applied. Call this
    /// before Raft sees an append or a snapshot.
    pub(crate) async fn check_leaders_log(&self, term: u64, entries: impl Iterator<Item = LogId>) {
        divergence::check_leaders_log(&self.member, term, entries).await;
    }

    pub(crate) async fn serve_join(&self, join: &Join) -> anyhow::Result<Response> {
        join::admit(&self.changes, join).await
    }

    pub(crate) async fn serve_command(&self, command: &MemberCommand) -> anyhow::Result<Response> {
        commands::serve(&self.changes, command).await
    }

    pub(crate) fn serve_digest(&self, theirs: &Digest) -> Response {
        self.digests.serve(theirs)
    }
}
