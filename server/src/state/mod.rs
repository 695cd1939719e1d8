//! The replicated state machine: `apply(state, command)` gives an outcome and perhaps a commit.
//!
//! It is synchronous, and has no clock, disk or randomness, so every member reaches the same state.

mod command;
mod data;
mod decide;
mod history;
mod idempotency;
mod resolve;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use waypost_api::{Change, Commit, Json, Name};

pub(crate) use self::{
    command::{Action, Batch, Command, Context, Hash128, IdempotencyKey, IfMatch, Outcome, Txn, TxnOp, Verb},
    data::Data,
    decide::{Rejection, decide},
    history::{History, Past},
    idempotency::{Outcomes, Remembered},
    resolve::resolve,
};
use crate::sections::{Origin, Stored};

#[derive(Default)]
pub(crate) struct State {
    pub(crate) data: Data,
    pub(crate) history: History,
    pub(crate) outcomes: Outcomes,
}

/// What applying some commands leaves for the disk and the feed to do.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) effects: Vec<Effect>,
    pub(crate) commits: Vec<Committed>,
}

/// One change to what the disk holds.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    PutSection(Arc<Stored>),
    DeleteSection(Name),
    KeepVersion(u64, Past),
    DropVersion(Name, u64),
    KeepOutcome(u64, Remembered),
    DropOutcome(u64),
}

pub(crate) struct Committed {
    pub(crate) commit: Commit,
    pub(crate) origin: Arc<Origin>,
    /// For each change that overwrote a value, that value. Deltas are made from it.
    pub(crate) replaced: Vec<Option<Json>>,
}

impl Command {
    /// Whether this release knows all that the command asks for. Applying only the part that it
    /// knows would make this member diverge.
    pub(crate) fn is_understood(&self) -> bool {
        match &self.action {
            Some(Action::Txn(txn)) => txn.ops.iter().all(|op| Verb::is_valid(op.verb)),
            None => false,
        }
    }
}

impl State {
    /// Returns `None` if a guard failed, in which case the command must be resolved again.
    pub(crate) fn apply(&mut self, context: &Context, command: Command, output: &mut Output) -> Option<Outcome> {
        let Command { author, key, action } = command;
        if let Some(first) = key.and_then(|key| self.outcomes.recall(&key, context)) {
            return Some(first);
        }
        let origin = Origin { time_ms: context.time_ms, author, note: None };
        let result = match action? {
            Action::Txn(txn) => self.txn(context, txn, origin, output),
        };
        let (outcome, is_final) = match result {
            Ok(outcome) => (outcome, true),
            Err(Rejection::Refused(refusal)) => {
                (Outcome::from(&refusal), matches!(refusal.0.status, 404 | 409 | 412 | 422))
            }
            Err(Rejection::Stale) => return None,
        };
        if let Some(key) = key.filter(|_| is_final) {
            self.outcomes.keep(key, outcome.clone(), context, &mut output.effects);
        }
        self.outcomes.sweep(context, &mut output.effects);
        self.history.sweep(context, &mut output.effects);
        Some(outcome)
    }

    fn txn(&mut self, context: &Context, txn: Txn, origin: Origin, output: &mut Output) -> Result<Outcome, Rejection> {
        let changes = decide(&self.data, &txn, context.quota_bytes)?;
        let mut outcome = self.commit(context, changes, Origin { note: txn.note, ..origin }, output);
        outcome.version =
            txn.ops.first().and_then(|op| self.data.section(&op.name)).map_or(0, |section| section.version);
        Ok(outcome)
    }

    /// Makes the next commit, unless there are no changes.
    fn commit(&mut self, context: &Context, changes: Vec<Change>, origin: Origin, output: &mut Output) -> Outcome {
        if changes.is_empty() {
            return Outcome::new(self.data.cursor, false);
        }
        let origin = Arc::new(origin);
        self.data.cursor = self.data.cursor.at(self.data.cursor.commit() + 1);
        let replaced =
            changes.iter().map(|change| self.change(context, change, &origin, &mut output.effects)).collect();
        let mut commit = Commit::new(self.data.cursor, origin.time(), origin.author.clone(), changes);
        commit.note = origin.note.clone();
        output.commits.push(Committed { commit, origin, replaced });
        Outcome::new(self.data.cursor, true)
    }

    /// Returns the value that the change overwrote.
    fn change(
        &mut self,
        context: &Context,
        change: &Change,
        origin: &Arc<Origin>,
        effects: &mut Vec<Effect>,
    ) -> Option<Json> {
        let name = &change.name;
        let old = if let Some(section) = change.section() {
            let stored = Arc::new(Stored { section, origin: origin.clone() });
            effects.push(Effect::PutSection(stored.clone()));
            self.data.insert(stored)
        } else {
            effects.push(Effect::DeleteSection(name.clone()));
            self.data.remove(name)
        };
        let is_put = change.value.is_some();
        if let Some(old) = old.as_deref().filter(|old| old.section.lease.is_none()) {
            self.history.keep(old.into(), effects);
            if !is_put {
                self.history.keep(
                    Past {
                        name: name.clone(),
                        version: change.version,
                        origin: origin.clone(),
                        value: None,
                        term: None,
                    },
                    effects,
                );
            }
        }
        self.history.limit(name, (context.history_versions as usize).saturating_sub(is_put.into()), effects);
        old.filter(|_| is_put).map(|old| old.section.value.clone())
    }
}
