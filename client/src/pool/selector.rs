//! Which server to try next.

use std::time::Duration;

use waypost_api::Address;

use super::{Candidate, ConnectError};

/// Chooses the server for each attempt, the first included. Its methods must not block, or call
/// the pool.
pub trait Selector: Send + 'static {
    /// `candidates` is never empty. A pick that is not among them is reported, and the default
    /// selector chooses in its place.
    fn pick(&mut self, candidates: &[Candidate]) -> Pick;

    /// An attempt has succeeded.
    fn succeeded(&mut self, _server: &Address) {}

    /// An attempt has failed, or one that succeeded has lost its connection within a second.
    fn failed(&mut self, _server: &Address, _error: &ConnectError) {}
}

/// A selector's choice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Pick {
    pub(crate) address: Address,
    pub(super) delay: Option<Duration>,
    pub(super) resets_backoff: bool,
}

impl Pick {
    /// This server, after the usual backoff.
    pub fn new(address: Address) -> Self {
        Self { address, delay: None, resets_backoff: false }
    }

    /// Waits this long in the place of the backoff.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay: Some(delay.min(crate::FOR_EVER)), ..self }
    }

    /// Starts the backoff afresh, so this attempt is at once.
    pub fn reset_backoff(self) -> Self {
        Self { resets_backoff: true, ..self }
    }
}

impl From<&Candidate> for Pick {
    fn from(candidate: &Candidate) -> Self {
        Self::new(candidate.server.address.clone())
    }
}

/// The candidates that share the lowest key. It is empty only if there are none.
fn best<K: Ord>(candidates: &[Candidate], key: impl Fn(&Candidate) -> K) -> Vec<&Candidate> {
    let lowest = candidates.iter().map(&key).min();
    candidates.iter().filter(|candidate| Some(key(candidate)) == lowest).collect()
}

/// Each server once a round, at random, with the one just lost last. This is the default, since it
/// spreads the clients of a lost server over the rest.
#[derive(Debug, Default)]
pub struct Shuffled(pub(super) fastrand::Rng);

impl Selector for Shuffled {
    fn pick(&mut self, candidates: &[Candidate]) -> Pick {
        let best = best(candidates, |candidate| (candidate.is_tried, candidate.was_lost));
        best[self.0.usize(..best.len())].into()
    }
}

/// Each server once a round, in the order of the list, with the one just lost last.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct InOrder {}

impl Selector for InOrder {
    fn pick(&mut self, candidates: &[Candidate]) -> Pick {
        best(candidates, |candidate| (candidate.is_tried, candidate.was_lost))[0].into()
    }
}

/// As DNS SRV has it: by priority, and at random by weight within one. Weight 0 goes last.
#[derive(Debug, Default)]
pub struct Weighted(pub(super) fastrand::Rng);

impl Selector for Weighted {
    fn pick(&mut self, candidates: &[Candidate]) -> Pick {
        let best = best(candidates, |candidate| {
            (candidate.is_tried, candidate.server.priority, candidate.was_lost, candidate.server.weight == 0)
        });
        let weight = |candidate: &Candidate| u64::from(candidate.server.weight.max(1));
        let mut ticket = self.0.u64(..best.iter().copied().map(weight).sum::<u64>());
        let winner =
            best.iter().find(|candidate| ticket.checked_sub(weight(candidate)).map(|left| ticket = left).is_none());
        (*winner.unwrap_or(&best[0])).into()
    }
}

/// Stays with the servers of the lowest priority, the primary group, until each has failed some
/// number of times, and then switches to the next priority. The switch resets the backoff.
///
/// If every group fails it goes round again, and then without resets. A repair always starts with
/// the primary group, but a working connection to a backup is not given up for it.
#[derive(Debug)]
pub struct PrimaryThenBackup {
    tries: u32,
    /// The priority in use, and the attempts that have failed in it.
    group: Option<(u16, u32)>,
    has_gone_round: bool,
    /// The last attempt succeeded, so the count starts afresh unless that turns out not to last.
    has_succeeded: bool,
    rng: fastrand::Rng,
}

impl PrimaryThenBackup {
    /// Switches after `tries` failures for each server of the group.
    pub fn after(tries: u32) -> Self {
        Self {
            tries: tries.max(1),
            group: None,
            has_gone_round: false,
            has_succeeded: false,
            rng: fastrand::Rng::new(),
        }
    }
}

impl Selector for PrimaryThenBackup {
    fn pick(&mut self, candidates: &[Candidate]) -> Pick {
        if std::mem::take(&mut self.has_succeeded) {
            (self.group, self.has_gone_round) = (None, false);
        }
        let priorities = || candidates.iter().map(|candidate| candidate.server.priority);
        let primary = priorities().min().unwrap_or(0);
        let (mut priority, mut failures) = self.group.unwrap_or((primary, 0));
        let size = priorities().filter(|other| *other == priority).count() as u32;
        let is_switch = failures >= self.tries.saturating_mul(size);
        if is_switch {
            let next = priorities().filter(|other| *other > priority).min();
            self.has_gone_round |= next.is_none();
            (priority, failures) = (next.unwrap_or(primary), 0);
        }
        self.group = Some((priority, failures));

        let mut group = best(candidates, |candidate| candidate.server.priority != priority);
        let start = self.rng.clone().usize(..group.len());
        group.rotate_left(start);
        group.sort_by_key(|candidate| candidate.was_lost);
        let pick = Pick::from(group[failures as usize % group.len()]);
        if is_switch && !self.has_gone_round { pick.reset_backoff() } else { pick }
    }

    fn succeeded(&mut self, _: &Address) {
        self.has_succeeded = true;
    }

    fn failed(&mut self, _: &Address, _: &ConnectError) {
        self.has_succeeded = false;
        if let Some((_, failures)) = &mut self.group {
            *failures = failures.saturating_add(1);
        }
    }
}
