//! Decides who is in each stage of a rollout, and when a stage has passed or failed. It does no I/O, and is handed its time.

use std::{
    cmp::Reverse,
    collections::BTreeMap,
    time::{Duration, Instant},
};

use waypost_api::{LeaseId, Name};

use super::{
    census::{AckState, Census},
    schedule::{Schedule, Size},
};

/// How long a subscriber that has the new values may be gone, so that it can restart.
pub(super) const RESTART_GRACE: Duration = Duration::from_secs(10);
/// A subscriber that restarts this often with the new values is taken to be crashing on them.
pub(super) const MAX_RESTARTS: usize = 3;

pub(super) struct Stager {
    schedule: Schedule,
    /// How many stages have been opened or skipped.
    opened: usize,
    /// The subscribers that have been let in. None is ever taken out.
    admitted: BTreeMap<String, Admitted>,
    /// Since when the open stage has been healthy.
    baking_since: Option<Instant>,
}

/// What is known of a subscriber that has been let in.
struct Admitted {
    lease: Option<LeaseId>,
    restarts: usize,
    /// Since when it has had no acks.
    gone_since: Option<Instant>,
    /// Since when it has owed an answer.
    pending_since: Option<Instant>,
}

/// The state of the open stage.
#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// Some subscriber has yet to answer, or the stage is still baking.
    Wait,
    Passed,
    /// The rollout must be aborted, for these reasons.
    Failed(Vec<String>),
}

impl Stager {
    pub(super) fn new(schedule: Schedule) -> Self {
        Self {
            schedule,
            opened: 0,
            admitted: BTreeMap::new(),
            baking_since: None,
        }
    }

    /// Returns the number of the open stage, counted from 1.
    pub(super) fn stage(&self) -> usize {
        self.opened
    }

    /// Whether the open stage is the last, which also lets in those that join during it.
    pub(super) fn admits_everyone(&self) -> bool {
        self.opened == self.schedule.stages.0.len()
    }

    /// Returns the names of the subscribers that have been let in, sorted.
    pub(super) fn admitted(&self) -> Vec<String> {
        self.admitted.keys().cloned().collect()
    }

    /// Opens the next stage that adds a subscriber. Returns false if there is none, and the values can be promoted.
    pub(super) fn open_next(&mut self, census: &Census) -> bool {
        let before = self.admitted.len();
        while let Some(&size) = self.schedule.stages.0.get(self.opened) {
            self.opened += 1;
            self.admit(census, size);
            if self.admitted.len() > before {
                self.baking_since = None;
                return true;
            }
        }
        false
    }

    /// Lets subscribers in until each section has `size` of its own, so that no section skips the early stages.
    ///
    /// Those that follow the most sections go first, which keeps the stage small. Among them, the order is by name.
    fn admit(&mut self, census: &Census, size: Size) {
        let mut takers: Vec<_> = census.iter().filter(|(_, subscriber)| subscriber.takes_part).collect();
        takers.sort_by_key(|(_, subscriber)| Reverse(subscriber.sections.len()));
        let mut by_section = BTreeMap::<&Name, Vec<&String>>::new();
        for (name, subscriber) in takers {
            for section in &subscriber.sections {
                by_section.entry(section).or_default().push(name);
            }
        }
        for names in by_section.into_values() {
            let wanted = size.of(names.len());
            let (inside, outside): (Vec<_>, Vec<_>) =
                names.into_iter().partition(|name| self.admitted.contains_key(*name));
            for name in outside.into_iter().take(wanted.saturating_sub(inside.len())) {
                let admitted = Admitted {
                    lease: census[name].lease.clone(),
                    restarts: 0,
                    gone_since: None,
                    pending_since: None,
                };
                self.admitted.insert(name.clone(), admitted);
            }
        }
    }

    /// Evaluates the open stage by a census that was taken at `now`.
    pub(super) fn evaluate(&mut self, now: Instant, census: &Census) -> Verdict {
        if self.admits_everyone() {
            self.admit(census, Size::ALL);
        }
        let timeout = self.schedule.timeout;
        let mut failures = Vec::new();
        let mut is_settled = true;
        for (name, admitted) in &mut self.admitted {
            let Some(subscriber) = census.get(name) else {
                if now - *admitted.gone_since.get_or_insert(now) >= RESTART_GRACE.min(timeout) {
                    failures.push(format!("{name} disappeared after it was given the new values"));
                }
                is_settled = false;
                self.baking_since = None;
                continue;
            };
            if admitted.gone_since.take().is_some() || admitted.lease != subscriber.lease {
                admitted.lease.clone_from(&subscriber.lease);
                admitted.restarts += 1;
                self.baking_since = None;
            }
            match &subscriber.answer {
                AckState::Refused(what) => failures.push(format!("{name} refused {what}")),
                _ if admitted.restarts >= MAX_RESTARTS => {
                    failures.push(format!("{name} restarted {MAX_RESTARTS} times with the new values"));
                }
                AckState::Applied => admitted.pending_since = None,
                AckState::Pending => {
                    if now - *admitted.pending_since.get_or_insert(now) >= timeout {
                        let timeout = humantime::format_duration(timeout);
                        failures.push(format!("{name} has not applied the new values after {timeout}"));
                    }
                    is_settled = false;
                }
            }
        }
        if !failures.is_empty() {
            Verdict::Failed(failures)
        } else if is_settled && now - *self.baking_since.get_or_insert(now) >= self.schedule.bake {
            Verdict::Passed
        } else {
            Verdict::Wait
        }
    }

    /// Starts the bake again, because time in which the subscribers could not be watched proves nothing.
    pub(super) fn lose_sight(&mut self) {
        self.baking_since = None;
        for admitted in self.admitted.values_mut() {
            admitted.gone_since = None;
        }
    }
}
