//! Decides what one sidecar reports and does next. It is handed the view, the database's state and the time, and does
//! no I/O.

use std::time::Duration;

use waypost_api::{InstanceState, Json, Report};

use super::{
    action::{Action, abort_switchover, begin_election, detach_if_attached, first_claim, take_over, take_over_at},
    clocks::{Age, LinkClock},
    election::{self, Outlook},
    progress::Progress,
    replicaset::{Change, ManagedClaim, Peer, Replicaset, Status},
    reporter::Reporter,
};
use crate::tools::drivers::{Command, Link, Observation, Probe};

/// How long after a replica's last acknowledgement its master has certainly stopped counting it. Redis takes longest:
/// up to 3 s until the silence shows in whole seconds, and 1 s more until it next counts its replicas.
pub(super) const FENCE_TIME: Duration = Duration::from_millis(4500);
/// A replica that has had no link for this long says so. Redis waits 5 s before it starts a full copy.
const LINK_WARNING_DELAY: Duration = Duration::from_secs(10);
const START_GRACE: Duration = Duration::from_secs(2);

/// What one step goes by.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    /// The time since the sidecar started.
    pub(super) now: Duration,
    /// The replicaset, if it is managed. It must have been read before the probe began.
    pub(super) set: Option<&'a Replicaset>,
    pub(super) probe: &'a Probe,
    /// Whether the sidecar's lease certainly lasts until well after the next step.
    pub(super) has_lease: bool,
}

pub(super) struct Step {
    pub(super) report: Option<Report>,
    pub(super) action: Option<Action>,
}

pub(super) struct Controller {
    name: String,
    /// Says how to make the database start read-only.
    read_only_advice: &'static str,
    reporter: Reporter,
    progress: Progress,
    link: LinkClock,
    term_age: Age<u64>,
    round_age: Age<u64>,
    /// The age of the upstream that the database is set to, and of whether it is linked.
    upstream_age: Age<(Option<String>, bool)>,
    /// A run of the database that started writable and had to be demoted. It is never trusted.
    untrusted_run: Option<String>,
    /// A run of the database that has writes which the master lacks, and the message that says so.
    divergence: Option<(String, String)>,
    /// When a link that stayed down was last tried afresh.
    retried_at: Duration,
    was_managed: bool,
}

/// Returns why a database cannot follow `master`, if it has writes that the master lacks and cannot drop them. Only
/// Tarantool, which has a vector clock, cannot. Redis copies the master afresh.
fn divergence(database: &Observation, master: &Peer) -> Option<String> {
    let (ours, theirs) = database.position.as_ref().zip(master.position())?;
    let name = &master.name;
    if ours.vclock.is_empty() {
        return None;
    }
    if ours.lineage != theirs.lineage {
        return Some(format!(
            "it belongs to another replicaset than {name}; wipe it, and let it join again"
        ));
    }
    // The master's own entry has risen since its report, and the others stand still.
    let masters_entry = master.status.as_ref()?.vclock_id.as_ref();
    let entries = ours.vclock.iter().filter(|(id, _)| Some(*id) != masters_entry);
    let extra: u64 = entries
        .map(|(id, count)| count.saturating_sub(theirs.vclock.get(id).copied().unwrap_or(0)))
        .sum();
    (extra > 0).then(|| {
        format!("it has writes that {name} lacks ({extra}); save what you need, wipe it, and let it join again")
    })
}

impl Controller {
    /// `blank` is a report with what the flags say of the instance.
    pub(super) fn new(name: &str, blank: Report, read_only_advice: &'static str) -> Self {
        Self {
            name: name.into(),
            read_only_advice,
            reporter: Reporter::new(blank),
            progress: Progress::default(),
            link: LinkClock::default(),
            term_age: Age::default(),
            round_age: Age::default(),
            upstream_age: Age::default(),
            untrusted_run: None,
            divergence: None,
            retried_at: Duration::ZERO,
            was_managed: false,
        }
    }

    /// Decides the report to publish, and at most one action. After an action, the caller probes again.
    pub(super) fn step(&mut self, input: Input<'_>) -> Step {
        let Input { now, set, probe, .. } = input;
        let database = probe.observation();
        self.link.record(probe, now);
        if let Some(database) = database {
            self.progress.record(database, set, now);
        }
        let Some(mut report) = self.reporter.describe(probe, &self.progress, now) else {
            return Step {
                report: None,
                action: None,
            };
        };
        if let Some(database) = database {
            self.explain_link(database, now, &mut report);
        }
        let action = match set {
            Some(set) => match set.peer(&self.name).map(|us| &us.address) {
                // The sidecar may be talking to another instance's database.
                Some(declared) if *declared != report.address => {
                    report.detail = Some(format!(
                        "it is not managed, since --address is not {declared} as in the topology"
                    ));
                    None
                }
                _ => self.manage(set, input, &mut report),
            },
            None => database.and_then(|database| self.release(database)),
        };
        let is_moving = database.is_some_and(|database| database.is_master || database.link == Link::Up);
        Step {
            report: Some(self.reporter.throttle(report, is_moving, now)),
            action,
        }
    }

    /// Adds to the report why a replica has had no link for a while.
    fn explain_link(&mut self, database: &Observation, now: Duration, report: &mut Report) {
        let is_down = database.link == Link::Down && !database.is_master && database.link_error.is_some();
        if self.upstream_age.of((database.upstream.clone(), is_down), now) >= LINK_WARNING_DELAY
            && let (true, Some(upstream), Some(why)) = (is_down, &database.upstream, &database.link_error)
        {
            report.detail = Some(format!("it has no link to {upstream}: {why}"));
        }
    }

    /// Lifts the fence once `failover` is taken out of the topology, since nobody would adjust it any more.
    fn release(&mut self, database: &Observation) -> Option<Action> {
        let was_managed = std::mem::take(&mut self.was_managed);
        (was_managed && database.is_master).then_some(Action::Run(Command::RequireReplicas(0)))
    }

    fn manage(&mut self, set: &Replicaset, input: Input<'_>, report: &mut Report) -> Option<Action> {
        let database = input.probe.observation();
        let mut status = Status {
            run: database.map(|database| database.run.clone()),
            is_stopped: matches!(input.probe, Probe::Stopped(_)),
            is_empty: database.is_some_and(|database| database.is_empty),
            vclock_id: database.and_then(|database| database.vclock_id.clone()),
            refusal: database.and_then(|database| self.refusal(database, set)),
            ..Status::default()
        };
        // Only a database that is as its report says may be promoted on the strength of that report.
        let is_us = |winner: &Peer| winner.name == self.name && winner.run() == status.run.as_ref();
        let action = match &set.claim {
            None => match election::first_master(set) {
                Ok(winner) if is_us(winner) && input.has_lease => Some(first_claim(winner, set)),
                Ok(_) => None,
                // Sidecars that start together miss each other at first, which is no cause for an alert.
                Err(_) if input.now < START_GRACE => None,
                Err(why) => {
                    report.blocked = Some(why);
                    None
                }
            },
            Some(claim) => {
                let is_cooling_down = self.term_age.of(set.term, input.now) < set.failover.cooldown();
                let shared = match election::outlook(set, claim, is_cooling_down && claim.failed_over) {
                    Outlook::Begin(evidence) => Some(begin_election(claim, &evidence)),
                    Outlook::Won(winner) if is_us(winner) && input.has_lease => Some(take_over(winner, set, claim)),
                    Outlook::Blocked(why) => {
                        report.blocked = Some(why);
                        None
                    }
                    _ => None,
                };
                self.vote(set, claim, input, &mut status);
                let own = database.and_then(|database| self.align(database, set, claim, input, &status));
                own.or(shared)
            }
        };
        if let Some(database) = database {
            self.explain_state(database, &status, report);
        }
        report.sidecar = Json::encode(&status).ok();
        action
    }

    /// Returns why the database is not managed, if it is not.
    fn refusal(&mut self, database: &Observation, set: &Replicaset) -> Option<String> {
        let is_chosen = set
            .claim
            .as_ref()
            .is_some_and(|claim| claim.run.as_ref() == Some(&database.run));
        let started_writable = database.is_master && !database.was_promoted && !is_chosen;
        if started_writable && set.claim.is_some() {
            self.untrusted_run = Some(database.run.clone());
        }
        if database.obstacle.is_none() && (started_writable || self.untrusted_run.as_ref() == Some(&database.run)) {
            return Some(format!("it starts writable; {}", self.read_only_advice));
        }
        database.obstacle.clone()
    }

    /// Takes a database out of use if its data cannot be trusted, and says why one is not managed.
    fn explain_state(&self, database: &Observation, status: &Status, report: &mut Report) {
        if let Some(refusal) = &status.refusal {
            report.detail = Some(refusal.clone());
            if self.untrusted_run.as_ref() == Some(&database.run) {
                report.set_not_up(InstanceState::Down);
            }
        } else if let Some((_, why)) = self.divergence.as_ref().filter(|(run, _)| *run == database.run) {
            report.detail = Some(why.clone());
            report.set_not_up(InstanceState::Down);
        }
    }

    /// Votes in the round that is under way, once the database has stopped changing or is out of the sidecar's hands.
    fn vote(&self, set: &Replicaset, claim: &ManagedClaim, input: Input<'_>, status: &mut Status) {
        let database = input.probe.observation();
        if claim.change.is_none() || database.is_some_and(|database| detach_if_attached(database).is_some()) {
            return;
        }
        status.round = Some(set.version);
        status.is_fenced = if claim.master == self.name {
            status.is_stopped || database.is_some()
        } else {
            let is_detached = status.is_stopped || database.is_some_and(|database| database.position.is_some());
            is_detached && self.link.time_down(input.now) >= FENCE_TIME
        };
    }

    /// Returns the next thing that makes the database agree with the claim.
    fn align(
        &mut self,
        database: &Observation,
        set: &Replicaset,
        claim: &ManagedClaim,
        input: Input<'_>,
        status: &Status,
    ) -> Option<Action> {
        let is_chosen = claim.master == self.name && claim.run.as_ref() == Some(&database.run);
        let is_election = matches!(claim.change, Some(Change::Election(_)));
        if is_election || (!is_chosen && (database.is_master || claim.master == self.name)) {
            return detach_if_attached(database);
        }
        if status.refusal.is_some() || database.position.is_none() {
            return None;
        }
        self.was_managed = true;
        let action = if is_chosen {
            self.divergence = None;
            self.lead(database, set, claim, input)
        } else {
            self.follow(database, set, claim, input.now)
        };
        if !database.is_prepared && action != Some(Action::Run(Command::Detach)) {
            return Some(Action::Run(Command::Prepare));
        }
        action
    }

    /// Does the master's part.
    fn lead(
        &mut self,
        database: &Observation,
        set: &Replicaset,
        claim: &ManagedClaim,
        input: Input<'_>,
    ) -> Option<Action> {
        if let Some(Change::Switchover { to, timeout_ms }) = &claim.change {
            let is_following = set
                .peer(to)
                .is_some_and(|target| self.progress.is_following(target, database));
            let timeout = Duration::from_millis(*timeout_ms);
            let is_late = self.round_age.of(set.version, input.now) >= timeout;
            let why = match database.is_master {
                true if is_following => return Some(Action::Run(Command::Detach)),
                true => format!("{to} does not follow {}", self.name),
                false if is_late => format!("{to} did not catch up within {}", humantime::format_duration(timeout)),
                false => return None,
            };
            return Some(abort_switchover(claim, why));
        }
        if !database.is_master {
            return self.resume(database, set, claim).filter(|_| input.has_lease);
        }
        let followers = set
            .others(&self.name)
            .filter(|peer| self.progress.is_following(peer, database))
            .count();
        if !input.has_lease {
            // No election can be won while every replica follows, so an outage of Waypost alone demotes nobody.
            return (followers + 1 < set.peers.len()).then_some(Action::Run(Command::Detach));
        }
        // The master and this many replicas are a majority. With fewer left, it goes on with those that it has.
        let min_replicas = followers.min(set.peers.len() / 2);
        if database.min_replicas < min_replicas {
            return Some(Action::Run(Command::RequireReplicas(min_replicas)));
        }
        let next = ManagedClaim {
            min_replicas,
            in_sync: self
                .progress
                .in_sync(set, set.peer(&self.name)?, &claim.in_sync, database, input.now),
            ..claim.clone()
        };
        // Elections rely on the claim's figure, so the database's falls only after the claim's has.
        let then = (database.min_replicas > min_replicas).then_some(Command::RequireReplicas(min_replicas));
        (next != *claim || then.is_some()).then(|| Action::Claim {
            note: format!(
                "{} has {} in sync, and needs {min_replicas} to write",
                self.name,
                next.in_sync.len()
            ),
            next,
            checks_reports: false,
            then,
        })
    }

    /// Makes the chosen master writable again, as after an outage or a switchover that was given up.
    fn resume(&self, database: &Observation, set: &Replicaset, claim: &ManagedClaim) -> Option<Action> {
        if database.upstream.is_some() {
            return Some(begin_election(claim, &format!("{} is a replica", self.name)));
        }
        if set.others(&self.name).any(Peer::is_master) {
            return None;
        }
        Some(Action::Claim {
            next: ManagedClaim {
                min_replicas: 0,
                ..claim.clone()
            },
            checks_reports: true,
            note: format!("{} takes writes again", self.name),
            then: Some(Command::Promote),
        })
    }

    /// Does a replica's part.
    fn follow(
        &mut self,
        database: &Observation,
        set: &Replicaset,
        claim: &ManagedClaim,
        now: Duration,
    ) -> Option<Action> {
        let master = set.peer(&claim.master)?;
        // A replica that stayed would copy whatever comes back at that address, even an empty database.
        // A link that is still up shows that the master's sidecar is wrong.
        if election::has_lost_its_run(master, claim) && !(master.is_stopped() && database.link == Link::Up) {
            return detach_if_attached(database);
        }
        if let Some(Change::Switchover { to, .. }) = &claim.change
            && master.status.is_some()
        {
            let us = set
                .peer(&self.name)
                .filter(|us| us.name == *to && us.run() == Some(&database.run))?;
            let has_all = master.has_voted(set.version) && database.position.as_ref()?.contains(master.position()?);
            return has_all.then(|| take_over_at(database, us, set, claim));
        }
        if master.is_master() && master.run() == claim.run.as_ref() {
            self.divergence = divergence(database, master).map(|why| (database.run.clone(), why));
            if self.divergence.is_some() {
                return detach_if_attached(database);
            }
            if database.upstream.as_deref() != Some(master.address.as_str()) {
                return Some(Action::Run(Command::Follow(master.address.clone())));
            }
            // The database may have given up, or be trying an old password.
            if self.link.time_down(now).min(now - self.retried_at) >= LINK_WARNING_DELAY {
                self.retried_at = now;
                return Some(Action::Run(Command::Retry(master.address.clone())));
            }
        }
        (database.link == Link::Silent).then_some(Action::Run(Command::Reconnect))
    }
}
