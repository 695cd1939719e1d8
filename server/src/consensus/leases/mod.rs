//! The leader's lease clock at work: renewals, which touch no disk, and expiry, which is logged.

mod clock;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    sync::RwLock,
    time::{sleep, timeout, timeout_at},
};
use waypost_api::{Lease, LeaseId};

use self::clock::{Clock, Reading};
use super::{
    Group,
    peer::messages::{Answer, Ask, LeaseAnswer, LeaseQuestion},
    proposer::Proposed,
    replica::Replica,
    retry::Retry,
};
use crate::{
    limits::{LEADER_WAIT, LEASE_TICK},
    refusal::Refusal,
    state::{Action, ClockOrder, Command, LeaseTime},
};

#[derive(Default)]
pub(super) struct Keeper {
    clock: Mutex<Option<Clock>>,
    /// Held alone to log what is due, and shared to log renewals. So a lease's logged time never
    /// lands after the renewal that is meant to erase it.
    logging: RwLock<()>,
}

impl Group {
    /// The lease and the time that it has left, by the leader's clock.
    pub(crate) async fn lease(&self, id: &LeaseId, renew: bool) -> Result<(Lease, u64), Refusal> {
        let question = LeaseQuestion { id: id.to_string(), renew };
        let ask = async {
            let replica = self.replica().await;
            let mut retry = Retry::new(replica);
            loop {
                if let Some(answer) = replica.ask_lease(&question, &mut retry).await {
                    return answer;
                }
                retry.pause().await;
            }
        };
        match timeout_at(self.leader_deadline(), ask).await.map_err(|_| Refusal::no_quorum())? {
            LeaseAnswer { ttl_ms: 0, .. } => Err(Refusal::no_lease(id.as_str())),
            LeaseAnswer { ttl_ms, remaining_ms } => Ok((Lease::new(id.clone(), ttl_ms), remaining_ms)),
        }
    }
}

impl Replica {
    async fn ask_lease(&self, question: &LeaseQuestion, retry: &mut Retry) -> Option<LeaseAnswer> {
        let leader = retry.leader()?;
        let ask = async {
            if leader.id == self.id {
                return self.answer_lease(question).await;
            }
            match self.upstream(&leader).reads.ask(Ask::Lease(question.clone())).await {
                Ok(Answer::Lease(answer)) => Some(answer),
                _ => None,
            }
        };
        retry.unless_leader_changes(ask).await
    }

    /// The leader's side. `None` means ask again, perhaps of another.
    ///
    /// The quorum round began after the renewal was sent. So any later leader starts its clock
    /// later still, and gives the lease at least as long as this one does.
    pub(super) async fn answer_lease(&self, question: &LeaseQuestion) -> Option<LeaseAnswer> {
        let id = LeaseId::from(&*question.id);
        let term = self.confirm_lead().await?;
        let look = |clock: &mut Clock, now: Instant| {
            if question.renew {
                clock.renew(&id, now);
            }
            clock.read(&id, now)
        };
        let (ttl, remaining) = match self.with_clock(term, look)? {
            Reading::Gone => (Duration::ZERO, Duration::ZERO),
            Reading::Expiring => return None,
            Reading::Live { ttl, remaining, is_logged } => {
                if is_logged && question.renew {
                    let _logging = self.leases.logging.read().await;
                    self.log(ClockOrder {
                        term,
                        expire: Vec::new(),
                        times: vec![LeaseTime { id: id.to_string(), remaining_ms: None }],
                    })
                    .await?;
                    self.with_clock(term, |clock, _| clock.renewal_was_logged(&id))?;
                }
                (ttl, remaining)
            }
        };
        Some(LeaseAnswer { ttl_ms: ttl.as_millis() as u64, remaining_ms: remaining.as_millis() as u64 })
    }

    /// Has a quorum confirm this member's lead, applies all that was committed, and tells the
    /// clock. That includes any expiry that an earlier leader left in the log. Returns the term.
    async fn confirm_lead(&self) -> Option<u64> {
        let term = self.leading_term()?;
        timeout(LEADER_WAIT, self.catch_up()).await.ok()??;
        let mut clock = self.leases.clock.lock();
        let now = Instant::now();
        match &mut *clock {
            _ if self.leading_term() != Some(term) => return None,
            Some(clock) if clock.term == term => clock.confirm(now),
            stale => *stale = Some(Clock::new(term, self.published.data.load().leases.iter(), now)),
        }
        Some(term)
    }

    fn with_clock<T>(&self, term: u64, work: impl FnOnce(&mut Clock, Instant) -> T) -> Option<T> {
        let mut clock = self.leases.clock.lock();
        let clock = clock.as_mut().filter(|clock| clock.term == term)?;
        let changed = std::mem::take(&mut *self.published.changed_leases.lock());
        let (data, now) = (self.published.data.load(), Instant::now());
        changed.iter().for_each(|id| clock.track(id, data.leases.get(id), now));
        Some(work(clock, now))
    }

    /// `None` unless the order is known to have applied.
    async fn log(&self, order: ClockOrder) -> Option<()> {
        match self.proposer.propose(&Command { action: Some(Action::Clock(order)), ..Command::default() }, None).await {
            Proposed::Applied(Some(outcome)) => outcome.into_result().ok().map(drop),
            _ => None,
        }
    }

    pub(super) async fn keep_leases(self: Arc<Self>) {
        loop {
            sleep(LEASE_TICK).await;
            if self.leads() && !self.published.data.load().leases.is_empty() {
                while self.log_due().await.is_some() {}
            } else {
                // The next clock starts from the state itself. It is dropped under its lock, so
                // that none can start in between and miss a change.
                let mut clock = self.leases.clock.lock();
                self.published.changed_leases.lock().clear();
                *clock = None;
            }
        }
    }

    /// Logs one batch, if one is due.
    async fn log_due(&self) -> Option<()> {
        let term = self.confirm_lead().await?;
        let _logging = self.leases.logging.write().await;
        self.log(self.with_clock(term, |clock, _| clock.due())??).await
    }
}
