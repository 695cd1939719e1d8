//! The changes that a command can make to the state. Each also records what the disk must do.

use std::sync::Arc;

use waypost_api::{Change, Commit, LeaseId, Name};

use super::{
    command::Context,
    data::Data,
    features,
    history::History,
    outcome::Outcome,
    output::{Committed, Effect, Output},
    records::{Fence, HistoricalVersion, Lease, Token},
    sections::{Origin, Stored},
};

/// The state while one command applies to it.
pub(super) struct Update<'a> {
    pub(super) context: &'a Context,
    pub(super) data: &'a mut Data,
    pub(super) history: &'a mut History,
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

    pub(super) fn set_token(&mut self, name: String, token: Option<Arc<Token>>) {
        self.data.set_token(&name, token.clone());
        self.output.effects.push(Effect::SetToken(name, token));
    }

    /// Makes the next commit, unless there are no changes.
    pub(super) fn commit(&mut self, changes: Vec<Change>, origin: Origin) -> Outcome {
        if changes.is_empty() {
            return self.outcome(false);
        }
        let origin = Arc::new(origin);
        let cursor = self.data.cursor.at(self.data.cursor.commit() + 1);
        debug_assert!(changes.iter().all(|change| change.version == cursor.commit()));
        self.data.cursor = cursor;
        let replaced = changes
            .iter()
            .map(|change| self.apply_change(change, &origin))
            .collect();
        let mut commit = Commit::new(cursor, origin.time(), origin.author.clone(), changes);
        commit.note = origin.note.clone();
        self.output.commits.push(Committed {
            commit,
            origin,
            replaced,
        });
        self.outcome(true)
    }

    /// Puts or deletes one section, and returns the version that was there.
    fn apply_change(&mut self, change: &Change, origin: &Arc<Origin>) -> Option<Arc<Stored>> {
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
        self.output.changed.push((change.name.clone(), new.clone()));
        let previous_serial = old.as_deref().and_then(|old| self.retire(old, change, origin));
        let is_present = new.is_some();
        if let Some(new) = new {
            self.output.effects.push(Effect::PutSection(new, previous_serial));
        }
        self.limit_history(&change.name, is_present);
        old
    }

    /// Moves `old` into history, unless it had a lease. Returns its serial if the new version's row is to record that.
    fn retire(&mut self, old: &Stored, change: &Change, origin: &Arc<Origin>) -> Option<u64> {
        let effects = &mut self.output.effects;
        if old.section.lease.is_some() {
            effects.push(Effect::DropVersion(change.name.clone(), old.section.version));
        } else if change.lease.is_some() {
            // The row of a leased section is deleted with it, so that row cannot record the old version's serial.
            self.history.keep(old.into(), effects);
        } else if change.value.is_some() {
            return Some(self.history.enter(&old.into()).own);
        } else {
            self.history.enter(&old.into());
            let deletion = HistoricalVersion {
                name: change.name.clone(),
                version: change.version,
                origin: origin.clone(),
                value: None,
                term: None,
            };
            self.history.keep(deletion, effects);
        }
        None
    }

    /// Drops the oldest versions of `name` that are over the limit. A section that is present counts as one.
    pub(super) fn limit_history(&mut self, name: &Name, is_present: bool) {
        let room = (self.context.history_versions as usize).saturating_sub(is_present.into());
        self.history.limit(name, room, &mut self.output.effects);
    }
}
