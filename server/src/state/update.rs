//! The changes that a command can make to the state. Each also records what the disk must do.

use std::sync::Arc;

use waypost_api::{Change, Commit, DeleteReason, LeaseId, MasterTracker, Name, Standard};

use super::{
    command::Context,
    data::Data,
    event::Event,
    event_log::EventLog,
    features,
    history::History,
    outcome::Outcome,
    output::{Committed, Effect, Output, Predecessor, Succession},
    records::{Fence, HistoricalVersion, Lease, Token},
    section_events,
    sections::{Origin, Stored},
};

/// The state while one command applies to it.
pub(super) struct Update<'a> {
    pub(super) context: &'a Context,
    pub(super) data: &'a mut Data,
    pub(super) history: &'a mut History,
    pub(super) events: &'a mut EventLog,
    pub(super) masters: &'a mut MasterTracker,
    pub(super) output: &'a mut Output,
}

impl Update<'_> {
    /// Returns a success at the current cursor.
    pub(super) fn outcome(&self, changed: bool) -> Outcome {
        Outcome::new(self.data.cursor, changed)
    }

    /// Sets or drops the fence of `name`, for the token `author`.
    pub(super) fn set_fence(&mut self, name: Name, term: Option<u64>, author: &str) {
        let owner = if self.data.feature_level >= features::SHARES {
            author
        } else {
            ""
        };
        let fence = term.map(|term| Fence {
            term,
            owner: owner.into(),
        });
        self.data.set_fence(&name, fence.clone());
        self.output.effects.push(Effect::SetFence(name, fence));
    }

    pub(super) fn set_lease(&mut self, id: LeaseId, lease: Option<Lease>) {
        self.data.set_lease(&id, lease.clone());
        self.output.effects.push(Effect::SetLease(id, lease));
    }

    /// Keeps `name` from being locked for `delay_ms` from now.
    pub(super) fn delay_lock(&mut self, name: &Name, delay_ms: u64) {
        let until_ms = Some(self.data.elapsed_ms().saturating_add(delay_ms));
        self.data.lock_delays.set(name, until_ms);
        self.output.effects.push(Effect::SetLockDelay(name.clone(), until_ms));
    }

    /// Notes that any section may have been deleted up to now.
    pub(super) fn forget_deletions(&mut self) {
        if self.data.feature_level >= features::CONSUL {
            let commit = self.data.cursor.commit();
            self.data.marks.forget_through(commit, &mut self.output.effects);
        }
    }

    fn mark_commit(&mut self, changes: &[Change], successions: &[Succession]) {
        if self.data.feature_level >= features::CONSUL {
            let old_values = successions.iter().map(|it| Some(&it.old.as_ref()?.section.value));
            let Data { marks, cursor, .. } = self.data;
            let changes = changes.iter().zip(old_values);
            marks.note_commit(cursor.commit(), changes, self.context.marks, &mut self.output.effects);
        }
    }

    pub(super) fn set_token(&mut self, name: String, token: Option<Arc<Token>>) {
        self.data.set_token(&name, token.clone());
        self.output.effects.push(Effect::SetToken(name, token));
    }

    fn records_events(&self) -> bool {
        self.data.feature_level >= features::EVENTS
    }

    /// Keeps `event`, if the group's feature level has events.
    pub(super) fn record(&mut self, event: Event) {
        if self.records_events() {
            self.events.record(event, self.context, &mut self.output.effects);
        }
    }

    /// Notes that events up to now may be missing.
    pub(super) fn forget_events(&mut self) {
        if self.records_events() {
            self.events.forget_through(Some(self.context.time_ms));
        }
    }

    /// Records an event for each master that has moved since the last call.
    pub(super) fn record_masters(&mut self, origin: &Origin) {
        for (cluster, change) in self.masters.settle() {
            self.record(Event::master_changed(&cluster, change, origin));
        }
    }

    /// Records what `changes` mean for endpoints and masters.
    fn record_commit(&mut self, changes: &[Change], successions: &[Succession], origin: &Origin, cause: &str) {
        let is_expiry = changes
            .iter()
            .any(|change| change.reason == Some(DeleteReason::LeaseExpired));
        // The commit of an expiry bears the name of the lease's owner, who did nothing.
        let nobody = Origin {
            time_ms: origin.time_ms,
            ..Origin::default()
        };
        let origin = if is_expiry { &nobody } else { origin };
        for (change, Succession { old, .. }) in changes.iter().zip(successions) {
            let old_value = old.as_ref().map(|old| &old.section.value);
            for event in section_events::of_change(change, old_value, origin, cause) {
                self.record(event);
            }
            if let Some(Standard::Registration { service, .. }) = Standard::of(change.name.as_str())
                && self.records_events()
            {
                let expired_ms = is_expiry.then_some(origin.time_ms);
                self.data
                    .services
                    .note_change(service, expired_ms, &mut self.output.effects);
            }
        }
        self.record_masters(origin);
    }

    /// Makes the next commit, unless there are no changes. `cause` says why a lease has ended, if the commit is for that.
    pub(super) fn commit(&mut self, changes: Vec<Change>, origin: Origin, cause: &str) -> Outcome {
        if changes.is_empty() {
            return self.outcome(false);
        }
        let origin = Arc::new(origin);
        let cursor = self.data.cursor.at(self.data.cursor.commit() + 1);
        debug_assert!(changes.iter().all(|change| change.version == cursor.commit()));
        self.data.cursor = cursor;
        let successions: Vec<_> = changes
            .iter()
            .map(|change| self.apply_change(change, &origin))
            .collect();
        self.record_commit(&changes, &successions, &origin, cause);
        self.mark_commit(&changes, &successions);
        let mut commit = Commit::new(cursor, origin.time(), origin.author.clone(), changes);
        commit.note = origin.note.clone();
        self.output.commits.push(Committed {
            commit,
            origin,
            successions,
        });
        self.outcome(true)
    }

    /// Puts or deletes one section.
    fn apply_change(&mut self, change: &Change, origin: &Arc<Origin>) -> Succession {
        let new = change.section().map(|section| {
            Arc::new(Stored {
                section,
                origin: origin.clone(),
            })
        });
        let old = match &new {
            Some(new) => self.data.insert(new.clone()),
            None => self.data.remove(&change.name),
        };
        self.masters
            .update(change.name.as_str(), new.as_ref().map(|new| &new.section));
        self.output.changed.push((change.name.clone(), new.clone()));
        let mut succession = old.map(|old| self.retire(old, change, origin)).unwrap_or_default();
        let is_present = new.is_some();
        if let Some(new) = new {
            let predecessor = match succession.old_serial {
                _ if change.lease.is_some() => Predecessor::None,
                Some(serial) => Predecessor::Replaced(serial),
                None if self.history.has(&change.name) => Predecessor::InHistory,
                None => Predecessor::None,
            };
            succession.continues_history = predecessor != Predecessor::None;
            self.output.effects.push(Effect::PutSection(new, predecessor));
        }
        self.limit_history(&change.name, is_present);
        succession
    }

    /// Moves `old` into history, unless it had a lease.
    fn retire(&mut self, old: Arc<Stored>, change: &Change, origin: &Arc<Origin>) -> Succession {
        let effects = &mut self.output.effects;
        let mut succession = Succession::default();
        if old.section.lease.is_some() {
            effects.push(Effect::DropVersion(change.name.clone(), old.section.version));
        } else if change.lease.is_some() {
            // The row of a leased section is deleted with it, so that row cannot record the old version's serial.
            succession.old_serial = Some(self.history.keep((&*old).into(), effects));
        } else {
            succession.old_serial = Some(self.history.enter((&*old).into()).own);
            if change.value.is_none() {
                let deletion = HistoricalVersion {
                    name: change.name.clone(),
                    version: change.version,
                    origin: origin.clone(),
                    value: None,
                    term: None,
                    consul: None,
                };
                succession.deletion_serial = Some(self.history.keep(deletion, effects));
            }
        }
        succession.old = Some(old);
        succession
    }

    /// Drops the oldest versions of `name` that are over the limit, and protects the newest.
    pub(super) fn limit_history(&mut self, name: &Name, is_present: bool) {
        self.history
            .limit(name, is_present, self.context, &mut self.output.effects);
    }
}
