//! The back end of a member: takes writes and lease requests to the leader.

use std::sync::Arc;

use prometheus_client::metrics::histogram::Histogram;
use tokio::{
    sync::Semaphore,
    time::{Instant, sleep, timeout_at},
};
use waypost_api::{Code, Cursor, LeaseId};

use super::principal::Principal;
use crate::{
    apply::{AppliedState, SharedApplier},
    error::ApiError,
    feed::Condition,
    leader::{Lessor, Writer},
    limits::{
        LEADER_TIMEOUT, LONG_COMMAND_TIMEOUT, MAX_BACKUPS, QUORUM_CHECK_INTERVAL, SLOW_WRITE, SLOW_WRITE_LOG_INTERVAL,
        STALLED_RENEWAL_TIMEOUT,
    },
    membership::Group,
    metrics,
    net::random_bytes,
    raft::{CallError, CallKind, EncodedCommand, LeaderCall, Leadership},
    runtime::Throttle,
    state::{Action, Command, IdempotencyKey, Outcome, features},
    storage::Archive,
    transport::messages::{LeaseRequest, LeaseResponse, Request, Response},
};

pub(crate) struct MemberBackend {
    pub(super) group: Arc<Group>,
    /// These two do the leader's part while this member leads.
    writer: Arc<Writer>,
    lessor: Arc<Lessor>,
    write_seconds: Histogram,
    slow_lines: Throttle,
    /// Each backup that is being sent holds one permit.
    pub(super) backups: Arc<Semaphore>,
}

impl MemberBackend {
    pub(crate) fn new(group: Arc<Group>, writer: Arc<Writer>, lessor: Arc<Lessor>) -> Self {
        let write_seconds = metrics::register(
            "write_seconds",
            "From taking a write to knowing its outcome",
            metrics::seconds_histogram(),
        );
        Self {
            group,
            writer,
            lessor,
            write_seconds,
            slow_lines: Throttle::default(),
            backups: Arc::new(Semaphore::new(MAX_BACKUPS)),
        }
    }

    pub(super) fn applied(&self) -> &Arc<AppliedState> {
        &self.group.member.applied
    }

    pub(super) fn archive(&self) -> Archive {
        Archive::new(self.group.member.store.clone())
    }

    /// Returns the applier, once this member has loaded its copy.
    pub(super) fn applier(&self) -> Result<&SharedApplier, ApiError> {
        let raft = self.group.member.raft_if_started();
        Ok(raft.ok_or_else(|| self.group.member.not_current())?.applier())
    }

    /// Returns the URL of the leader, if that is another member.
    pub(super) fn other_leader_url(&self) -> Option<String> {
        self.group.member.raft_if_started()?.other_leader_url()
    }

    /// Returns the cursor of this member's copy.
    pub(super) fn cursor(&self) -> Cursor {
        self.group.member.feed.snapshot().cursor
    }

    /// Brings this member up to date, and fails if the caller's secret then no longer works.
    pub(super) async fn confirm(&self, who: &Principal) -> Result<(), ApiError> {
        self.group.health.read_barrier().await?;
        Ok(who.check_current()?)
    }

    /// Fails if the lease `id` belongs to another token. A lease that does not exist passes, and is refused later.
    pub(super) async fn check_lease_owner(&self, who: &Principal, id: &LeaseId) -> Result<(), ApiError> {
        if who.is_admin() {
            return Ok(());
        }
        // A lease's owner never changes, so only a lease that this member has not seen yet needs a barrier.
        if !self.applied().peek().leases.contains_key(id) {
            self.group.health.read_barrier().await?;
        }
        match self.applied().peek().leases.get(id) {
            Some(lease) if lease.owner != who.name() => Err(who.forbidden("use another token's lease")),
            _ => Ok(()),
        }
    }

    /// Commits `action` in the caller's name, and returns its outcome. It waits for as long as a large action takes.
    pub(super) async fn write(
        &self,
        who: &Principal,
        key: Option<IdempotencyKey>,
        action: Action,
    ) -> Result<Outcome, ApiError> {
        let may_take_long = action.may_take_long();
        let command = Command {
            author: who.name().into(),
            // Only a key makes it safe to ask again for the outcome of a long command.
            key: if may_take_long && key.is_none() {
                Some(random_key()?)
            } else {
                key
            },
            action: Some(action),
            secret_hash: who.token_hash(),
            grant_edits: who.token().map_or(0, |token| token.grant_edits),
        };
        let started = Instant::now();
        let mut outcome = self.send_to_leader(&command).await;
        if may_take_long
            && let Err(unknown) = &outcome
            && unknown.code() == Code::OutcomeUnknown
        {
            outcome = Box::pin(self.learn_outcome(&command)).await.unwrap_or(outcome);
        }
        self.write_seconds.observe(started.elapsed().as_secs_f64());
        outcome
    }

    /// Repeats a command that may still be applying, until its key gives its outcome. Returns `None` if this member loses
    /// touch with a quorum first, or the time runs out.
    async fn learn_outcome(&self, command: &Command) -> Option<Result<Outcome, ApiError>> {
        let deadline = Instant::now() + LONG_COMMAND_TIMEOUT;
        while self.group.member.feed.condition() == Condition::Live && Instant::now() < deadline {
            match self.send_to_leader(command).await {
                Err(error)
                    if matches!(
                        error.code(),
                        Code::OutcomeUnknown | Code::Overloaded | Code::Unavailable
                    ) =>
                {
                    sleep(QUORUM_CHECK_INTERVAL).await;
                }
                outcome => return Some(outcome),
            }
        }
        None
    }

    /// Returns the outcome that is recorded under `key`, if the key has been used.
    pub(super) async fn recall(
        &self,
        who: &Principal,
        key: Option<IdempotencyKey>,
    ) -> Result<Option<Outcome>, ApiError> {
        let outcome = self.write(who, key, Action::Mark(false)).await?;
        Ok(outcome.changed.then_some(outcome))
    }

    async fn send_to_leader(&self, command: &Command) -> Result<Outcome, ApiError> {
        let started = Instant::now();
        let level = features::level_needed(command);
        if level > 0 {
            Box::pin(self.group.require_level(level)).await?;
        }
        let health = &self.group.health;
        let deadline = health.leader_deadline();
        // A write that is sent into a partition ends with an unknown outcome. Checking first gives a plain refusal.
        if !health.is_fresh() {
            Box::pin(health.read_barrier_by(deadline)).await?;
        }
        if self.is_newly_founded() {
            // The level rises a moment after the first election, and no event is recorded before that.
            let _ = Box::pin(self.group.require_level(features::EVENTS)).await;
        }
        let raft = self.group.member.raft().await;
        let encoded = EncodedCommand::from(command);
        let request = || Request::Write(encoded.bytes.clone());
        let serve_here = || async { self.writer.write(Leadership::of(raft)?, &encoded).await };
        let mut call = raft.call_leader(CallKind::Write {
            has_key: command.key.is_some(),
        });
        let response = call.send(deadline, request, serve_here).await;
        self.log_if_slow(&command.author, started, &call);
        match response {
            Ok(Response::Outcome(outcome)) => outcome.into_result(),
            Err(CallError::NotDone(_)) => Err(ApiError::unavailable("no leader took the write in time")),
            Err(CallError::Busy) => Err(ApiError::new(
                Code::Overloaded,
                format!(
                    "the write has waited {} s on the leader, behind other writes to its section or behind a slow disk; retry shortly",
                    LEADER_TIMEOUT.as_secs()
                ),
            )),
            Err(CallError::OutcomeUnknown) | Ok(_) => {
                let detail = "the leader was lost or too slow while the write was under way, so it may yet apply; \
                    read to find out, or retry with the same Idempotency-Key";
                Err(ApiError::new(Code::OutcomeUnknown, detail))
            }
        }
    }

    fn is_newly_founded(&self) -> bool {
        let data = self.applied().peek();
        data.feature_level == 0 && data.cursor.commit() == 0
    }

    /// Logs a write that was slow to find the leader, or slow on another member. The leader logs its own part in detail.
    fn log_if_slow(&self, token: &str, started: Instant, call: &LeaderCall<'_>) {
        let total = started.elapsed();
        let finding = call.attempted_at().map_or(total, |time| time - started);
        let unexplained = if call.was_served_here() { finding } else { total };
        if unexplained >= SLOW_WRITE
            && let Some(unlogged) = self.slow_lines.pass(SLOW_WRITE_LOG_INTERVAL)
        {
            let [total_ms, find_leader_ms, on_leader_ms] =
                [total, finding, total - finding].map(|time| time.as_millis() as u64);
            let leader = self.group.status().leader;
            tracing::warn!(
                token,
                total_ms,
                find_leader_ms,
                on_leader_ms,
                leader,
                unlogged,
                "a slow write"
            );
        }
    }

    /// Asks the leader how long the lease `id` has left, after renewing it if `renew` is set.
    pub(super) async fn lease_time(&self, id: &LeaseId, renew: bool) -> Result<LeaseResponse, ApiError> {
        let request = LeaseRequest {
            id: id.to_string(),
            renew,
        };
        // A stalled member waits too, since a renewal needs neither its disk nor its apply loop.
        let deadline = (Instant::now() + STALLED_RENEWAL_TIMEOUT).max(self.group.health.leader_deadline());
        let call = async {
            let raft = self.group.member.raft().await;
            let serve_here = || async { self.lessor.serve(Leadership::of(raft)?, &request).await };
            raft.call_leader(CallKind::Query)
                .send(deadline, || Request::Lease(request.clone()), serve_here)
                .await
        };
        match timeout_at(deadline, call).await {
            Ok(Ok(Response::Lease(LeaseResponse { ttl_ms: 0, .. }))) => Err(ApiError::no_lease(id.as_str())),
            Ok(Ok(Response::Lease(response))) => Ok(response),
            _ => Err(self.group.member.not_current()),
        }
    }
}

fn random_key() -> Result<IdempotencyKey, ApiError> {
    let id = u128::from_be_bytes(random_bytes().map_err(ApiError::no_randomness)?).into();
    Ok(IdempotencyKey { id, request: id })
}
