//! Decides which instance of one replicaset gets the writes. The code here is handed the time, and
//! does no I/O.
//!
//! The evidence comes from views, from redirects and from role checks, and any of it may be late.
//! These rules weigh it, the strongest first:
//!
//! 1. A higher term wins. The master of an earlier term is deposed, whatever it says of itself.
//! 2. If two instances both appear to be master, neither gets writes.
//! 3. What the storages say outranks the view, until the view has news about the master.
//!
//! A storage such as Redis has no terms of its own. Its terms come from the *claims* that a failover tool
//! writes to Waypost, each of which names the next master. An old Redis master goes on answering "master"
//! until it is demoted, so that answer proves little. [`Standing`] and [`Tenure`] record the history by
//! which the router tells a promoted replica from an old master that has not been demoted.

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod viewed;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;
use waypost_api::{Alert, Cursor, InstanceRole, MasterSource, Replicaset};

use self::viewed::{ViewedMaster, is_stale, reporting};

/// How long the tracker waits for the answer to a role check before it chooses a master without
/// that answer. It waits because the answer might reveal a second master.
pub(super) const ANSWER_GRACE: Duration = Duration::from_millis(20);

/// Whether both cursors are known, and the first is earlier than the second. A cursor is a position
/// in Waypost's history, and cursors of different epochs have no order.
pub(super) fn is_before(first: Option<Cursor>, second: Option<Cursor>) -> bool {
    first.zip(second).is_some_and(|(first, second)| first < second)
}

/// What is known of an instance in the current term.
#[derive(Clone, Copy, PartialEq)]
enum Standing {
    /// It is meant to be this term's master: the view names it as the master, as a rival master or
    /// in a claim, or it has answered as master with this term.
    Elected,
    /// It has been a replica in this term. If it says "master" now, it has been promoted since.
    Replica,
    /// It was master before this term, and has not answered as a replica since.
    Deposed,
}

/// Whether the elected instance has yet to serve as master in the current term, is serving, or has
/// stepped down.
#[derive(Clone, Copy, Default, PartialEq)]
enum Tenure {
    /// It has not been seen as master yet. If it says "replica", it is waiting for its promotion, and
    /// no other instance may take the writes.
    #[default]
    AwaitingPromotion,
    /// It has been seen as master.
    Serving,
    /// It has served, and has then said that it is not master. A promoted replica may succeed it
    /// without a new claim.
    SteppedDown,
}

/// Where the choice of the current master came from.
#[derive(Clone, Copy, Default, PartialEq)]
enum Source {
    #[default]
    View,
    /// A redirect or a role check.
    Storage,
}

/// An instance's answer to a role check.
#[derive(Clone, Copy)]
struct RoleResponse {
    is_master: bool,
    /// The instance's term, if the storage has terms.
    term: Option<u64>,
}

/// A role check that is in flight.
struct PendingCheck {
    started_at: Instant,
    /// Whether a view or a redirect has set the master, or a view has brought a higher term, since
    /// the check started. If so, the answer may predate that change, and only its term is used.
    is_outdated: bool,
}

/// Tracks the master of one replicaset.
///
/// [`apply_view`](Self::apply_view) and [`apply_redirect`](Self::apply_redirect) can set the master
/// at once. Role checks pass through [`start_check`](Self::start_check) and
/// [`finish_check`](Self::finish_check), and [`choose_master`](Self::choose_master) weighs their answers.
#[derive(Default)]
pub(super) struct MasterTracker {
    /// The instance that gets the writes. It is never one that [is deposed](Self::is_deposed).
    master: Option<String>,
    source: Source,
    /// The cursor in the last redirect. A view from before that cursor may not replace the master.
    min_view_cursor: Option<Cursor>,
    /// Whether several instances appear to be master.
    has_rival_masters: bool,

    /// The highest term that has been seen, or 0 if there has been none. It goes down only when
    /// [claims start again](Self::have_terms_restarted).
    term: u64,
    /// What is known of each instance in this term. An instance of which nothing is known has no entry.
    standings: BTreeMap<String, Standing>,
    tenure: Tenure,

    /// What the last view said about the master.
    viewed: ViewedMaster,
    /// The cursor of the view that last changed `viewed`.
    viewed_at: Option<Cursor>,
    /// The instances that the view calls stale masters. They stay deposed even if they answer "replica".
    stale_masters: BTreeSet<String>,

    /// Each instance's latest answer since a view or a redirect last set the master.
    answers: BTreeMap<String, RoleResponse>,
    /// The role checks in flight, by instance.
    pending_checks: BTreeMap<String, PendingCheck>,
}

impl MasterTracker {
    pub(super) fn master(&self) -> Option<&str> {
        self.master.as_deref()
    }

    pub(super) fn has_rival_masters(&self) -> bool {
        self.has_rival_masters
    }

    /// Whether the instance is known to be the master of an earlier term.
    pub(super) fn is_deposed(&self, instance: &str) -> bool {
        self.term > 0 && self.standings.get(instance) == Some(&Standing::Deposed)
    }

    fn is_elected(&self, instance: &str) -> bool {
        self.standings.get(instance) == Some(&Standing::Elected)
    }

    /// Whether to believe an answer or a redirect that calls `instance` master, and gives no term.
    fn may_be_master(&self, instance: &str) -> bool {
        if self.term == 0 {
            // Until there is a term, nobody has been elected or deposed.
            return true;
        }
        match self.standings.get(instance) {
            Some(Standing::Elected) => true,
            Some(Standing::Replica) => self.tenure == Tenure::SteppedDown,
            Some(Standing::Deposed) | None => false,
        }
    }

    /// Whether an answer says "master", and is to be believed in the current term.
    fn is_credible_master(&self, instance: &str, answer: RoleResponse) -> bool {
        let is_credible = match answer.term {
            Some(term) => term == self.term && !self.is_deposed(instance),
            None => self.may_be_master(instance),
        };
        answer.is_master && is_credible
    }

    /// Forgets all that terms have said, so that the next view starts afresh. The answers to role
    /// checks that are in flight are not used.
    pub(super) fn forget_terms(&mut self) {
        self.outdate_pending_checks();
        *self = Self {
            pending_checks: std::mem::take(&mut self.pending_checks),
            ..Self::default()
        };
    }

    /// Applies a view of the replicaset, with the alerts about it.
    pub(super) fn apply_view(&mut self, replicaset: &Replicaset, alerts: &[&Alert], cursor: Option<Cursor>) {
        let viewed = ViewedMaster::new(replicaset, alerts);
        if self.have_terms_restarted(&viewed, replicaset, cursor) {
            // The term is set to just below the claim's, so that `raise_term` treats the claim as a
            // new term.
            self.term = viewed.term - 1;
        }
        self.raise_term(viewed.term);
        self.update_standings(&viewed, replicaset, alerts);
        self.forget_unlisted(replicaset);
        self.drop_deposed_master();

        // A view that says the same about the master as the last view must not undo a redirect or a
        // role check.
        if viewed == self.viewed {
            return;
        }
        let is_outdated = viewed.term < self.term || is_before(cursor, self.min_view_cursor);
        // A view that names no master does not remove one that a redirect or a role check has found.
        let knows_less = viewed.master.is_none() && viewed.rivals.is_empty() && self.source == Source::Storage;
        if !is_outdated && !knows_less {
            self.set_master(viewed.master.clone(), Source::View, None);
            // Each rival counts as having answered "master", until a role check says otherwise.
            self.has_rival_masters = !viewed.rivals.is_empty();
            for rival in &viewed.rivals {
                self.answers.insert(
                    rival.clone(),
                    RoleResponse {
                        is_master: true,
                        term: None,
                    },
                );
            }
        } else if viewed.term > self.viewed.term {
            self.outdate_pending_checks();
        }
        self.viewed = viewed;
        self.viewed_at = cursor;
    }

    /// Whether the view has a new claim at a lower term than has been seen. Claims count from 1
    /// again after Waypost's group was wiped, or after their fence (the highest term that Waypost
    /// has accepted for them) was cleared. Such a claim still deposes the master.
    fn have_terms_restarted(&self, viewed: &ViewedMaster, replicaset: &Replicaset, cursor: Option<Cursor>) -> bool {
        let is_lower = (1..self.term).contains(&viewed.term);
        let is_claim = viewed.claimed.is_some() || replicaset.master_source == Some(MasterSource::Claimed);
        let is_new_epoch = cursor
            .zip(self.viewed_at)
            .is_some_and(|(now, before)| now.epoch() != before.epoch());
        let is_new = viewed.term > self.viewed.term || is_new_epoch;
        // A claim for a deposed master may be an old one, which a recovery of the group has brought back.
        let names_deposed_master = viewed.elected().iter().any(|name| self.is_deposed(name));
        // A storage's own terms outrank any claim.
        let storage_has_terms = self.answers.values().any(|answer| answer.term.is_some());
        is_lower && is_claim && is_new && !names_deposed_master && !storage_has_terms
    }

    /// Records whom the view shows as elected, as a replica, or as deposed.
    fn update_standings(&mut self, viewed: &ViewedMaster, replicaset: &Replicaset, alerts: &[&Alert]) {
        let elected = viewed.elected();
        if viewed.term < self.term {
            // The view is of an earlier term, so its masters are deposed unless more is known of them.
            for name in elected.into_iter().chain(reporting(replicaset, InstanceRole::Master)) {
                self.standings.entry(name).or_insert(Standing::Deposed);
            }
            return;
        }
        if !elected.is_empty() && elected != self.viewed.elected() {
            self.depose_elected();
        }
        for name in reporting(replicaset, InstanceRole::Replica) {
            self.standings.entry(name).or_insert(Standing::Replica);
        }
        self.stale_masters.clear();
        for name in replicaset.instances.keys() {
            if is_stale(name, alerts) && !elected.contains(name) {
                self.stale_masters.insert(name.clone());
                self.standings.insert(name.clone(), Standing::Deposed);
            }
        }
        for name in elected {
            self.standings.insert(name, Standing::Elected);
        }
        if replicaset.master_source == Some(MasterSource::Reported) || !viewed.rivals.is_empty() {
            self.note_elected_is_master();
        }
    }

    /// Forgets the instances that the view no longer lists. An elected or deposed instance keeps its
    /// standing, because its report to Waypost may only have expired, and the instance may come back.
    fn forget_unlisted(&mut self, replicaset: &Replicaset) {
        let is_listed = |name: &String| replicaset.instances.contains_key(name);
        self.answers.retain(|name, _| is_listed(name));
        self.standings
            .retain(|name, standing| is_listed(name) || *standing != Standing::Replica);
        if self.master.as_ref().is_some_and(|master| !is_listed(master)) {
            self.master = None;
            self.source = Source::View;
        }
    }

    /// Applies a redirect: `from` has refused a write, and may say that `named` is master. `cursor`
    /// is the position of the view that the storage itself uses. If `named` is not credible, there
    /// is no master until a role check or a view finds one.
    pub(super) fn apply_redirect(&mut self, from: &str, named: Option<&str>, cursor: Option<Cursor>) {
        if self.master() != Some(from) {
            // The router has already moved on from that instance.
            return;
        }
        if self.is_elected(from) {
            self.note_elected_is_replica();
        }
        let mut master = None;
        if let Some(named) = named
            && named != from
            && !is_before(cursor, self.viewed_at)
        {
            if self.tenure == Tenure::SteppedDown {
                // A master that has stepped down is trusted to name its successor, even one that was
                // never seen as a replica.
                self.standings.entry(named.into()).or_insert(Standing::Replica);
            }
            if self.may_be_master(named) {
                master = Some(named.into());
            }
        }
        self.set_master(master, Source::Storage, cursor);
    }

    /// Starts a role check. Returns false, and does nothing, if the instance already has one in flight.
    pub(super) fn start_check(&mut self, instance: &str, now: Instant) -> bool {
        if self.pending_checks.contains_key(instance) {
            return false;
        }
        // While several instances appear to be master, each keeps its last answer. Otherwise the
        // first to answer again would get the writes while the other still says "master".
        if !self.has_rival_masters {
            self.answers.remove(instance);
        }
        self.pending_checks.insert(
            instance.into(),
            PendingCheck {
                started_at: now,
                is_outdated: false,
            },
        );
        true
    }

    /// Ends a role check, with the instance's role and term, or with `None` if it did not answer.
    pub(super) fn finish_check(&mut self, instance: &str, answer: Option<(InstanceRole, Option<u64>)>, now: Instant) {
        let is_current = self
            .pending_checks
            .remove(instance)
            .is_some_and(|check| !check.is_outdated);
        if let Some((role, term)) = answer {
            let answer = RoleResponse {
                is_master: role == InstanceRole::Master,
                term,
            };
            // Terms only rise, so even an outdated answer tells the truth about them.
            self.raise_term(term.unwrap_or(0));
            if answer.is_master && self.term > 0 && term == Some(self.term) {
                self.standings.insert(instance.into(), Standing::Elected);
            }
            if is_current {
                self.record_answer(instance, answer);
            }
            self.drop_deposed_master();
        } else if is_current && !self.viewed.rivals.contains(instance) {
            // A silent instance loses its last answer, unless the view lists it as a rival. Waypost still
            // hears from a rival, so the rival may be running and only cut off from this router.
            self.answers.remove(instance);
        }
        self.choose_master(now);
    }

    /// Stores an answer, and updates the instance's standing or the tenure from it.
    fn record_answer(&mut self, instance: &str, answer: RoleResponse) {
        self.answers.insert(instance.into(), answer);
        if self.is_elected(instance) {
            if !answer.is_master {
                self.note_elected_is_replica();
            } else if self.is_credible_master(instance, answer) {
                self.note_elected_is_master();
            }
        } else if !answer.is_master {
            if !self.stale_masters.contains(instance) {
                self.standings.insert(instance.into(), Standing::Replica);
            }
        } else if answer.term.is_some_and(|term| term < self.term) {
            self.standings.insert(instance.into(), Standing::Deposed);
        } else {
            // A master that was never seen as a replica in this term is left over from an earlier one.
            self.standings.entry(instance.into()).or_insert(Standing::Deposed);
        }
    }

    /// Chooses the master from the answers so far. It does nothing while some role check is still
    /// within its [`ANSWER_GRACE`].
    pub(super) fn choose_master(&mut self, now: Instant) {
        let is_awaited = |check: &PendingCheck| !check.is_outdated && now < check.started_at + ANSWER_GRACE;
        if self.pending_checks.values().any(is_awaited) {
            return;
        }
        let mut candidates: Vec<_> = self
            .answers
            .iter()
            .filter(|(name, answer)| self.is_credible_master(name, **answer))
            .collect();
        // An instance that answers "master" with the current term is preferred to those that give
        // no term.
        if self.term > 0 && candidates.iter().any(|(_, answer)| answer.term.is_some()) {
            candidates.retain(|(_, answer)| answer.term.is_some());
        }
        let master = match candidates[..] {
            [(only, _)] => {
                if self.is_elected(only) && self.tenure == Tenure::SteppedDown {
                    self.tenure = Tenure::Serving;
                }
                Some(only.clone())
            }
            // The current master is kept if it has not answered, because it may come back. If it
            // has answered and is not a candidate, it is no longer master.
            [] => self.master.clone().filter(|master| !self.answers.contains_key(master)),
            _ => None,
        };
        self.has_rival_masters = candidates.len() > 1;
        if master != self.master {
            self.master = master;
            self.source = Source::Storage;
        }
        self.debug_assert_master_is_not_deposed();
    }

    /// Sets the master, and discards the role checks so far, because their answers may predate this change.
    fn set_master(&mut self, master: Option<String>, source: Source, min_view_cursor: Option<Cursor>) {
        self.master = master;
        self.source = source;
        self.min_view_cursor = min_view_cursor;
        self.has_rival_masters = false;
        self.answers.clear();
        self.outdate_pending_checks();
        self.debug_assert_master_is_not_deposed();
    }

    fn outdate_pending_checks(&mut self) {
        for check in self.pending_checks.values_mut() {
            check.is_outdated = true;
        }
    }

    /// Starts the term `term`, if it is higher than the current one. Every instance that was master
    /// until now is deposed, and the other standings are forgotten.
    fn raise_term(&mut self, term: u64) {
        if term <= self.term {
            return;
        }
        self.term = term;
        self.depose_elected();
        self.standings.retain(|_, standing| *standing == Standing::Deposed);
        let answered_master = self
            .answers
            .iter()
            .filter(|(_, answer)| answer.is_master)
            .map(|(name, _)| name);
        for name in answered_master.chain(&self.master) {
            self.standings.insert(name.clone(), Standing::Deposed);
        }
        self.stale_masters.clear();
        self.source = Source::View;
        self.min_view_cursor = None;
    }

    fn depose_elected(&mut self) {
        for standing in self.standings.values_mut() {
            if *standing == Standing::Elected {
                *standing = Standing::Deposed;
            }
        }
        self.tenure = Tenure::AwaitingPromotion;
    }

    /// Records that an elected instance has been seen as master. This does not undo
    /// [`Tenure::SteppedDown`]. Only [`choose_master`](Self::choose_master) undoes it, once that
    /// instance is the sole master.
    fn note_elected_is_master(&mut self) {
        if self.tenure == Tenure::AwaitingPromotion {
            self.tenure = Tenure::Serving;
        }
    }

    /// Records that an elected instance has said that it is not master.
    fn note_elected_is_replica(&mut self) {
        if self.tenure == Tenure::Serving {
            self.tenure = Tenure::SteppedDown;
        }
    }

    fn drop_deposed_master(&mut self) {
        if self.master().is_some_and(|master| self.is_deposed(master)) {
            self.master = None;
        }
    }

    fn debug_assert_master_is_not_deposed(&self) {
        debug_assert!(self.master().is_none_or(|master| !self.is_deposed(master)));
    }
}
