//! Applies one command to the state.

use waypost_api::{Code, DeleteReason, LeaseId, MasterTracker};

use super::{
    admin,
    clock::ElapsedClock,
    command::{Action, Command, Context},
    data::Data,
    decide::{Rejection, decide},
    event_log::EventLog,
    features,
    history::History,
    idempotency::IdempotencyCache,
    leases,
    outcome::Outcome,
    output::Output,
    restore,
    restore_pieces::PendingRestore,
    restored::ReadPiece,
    sections::{Origin, Walk},
    tokens,
    txn::{Extent, Txn, TxnOp},
    update::Update,
};
use crate::error::ApiError;

/// All that members replicate.
#[derive(Default)]
pub(crate) struct State {
    pub(crate) data: Data,
    pub(crate) history: History,
    pub(crate) events: EventLog,
    /// This follows from the sections, so it is not stored.
    masters: MasterTracker,
    pub(crate) outcomes: IdempotencyCache,
    pub(crate) restore: PendingRestore,
}

/// A purge rewrites up to the whole commit log. A commit there takes about a tenth of the time of a record.
const RECORDS_IN_A_PURGE: u64 = 100_000;

impl State {
    /// Builds what follows from the sections and from history together. Call it once both have been loaded.
    pub(crate) fn finish_loading(&mut self) {
        self.history.rank_all(|name| self.data.sections.contains_key(name));
        for stored in self.data.walk("clusters").all() {
            self.masters.update(stored.section.name.as_str(), Some(&stored.section));
        }
        self.masters.settle();
    }

    /// Estimates how many records `command` would change, so that a large one is not taken for a stall.
    pub(crate) fn records_changed_by(&self, command: &Command) -> u64 {
        let data = &self.data;
        let of_leases = |ids: &[String]| -> u64 {
            ids.iter()
                .map(|id| 1 + data.sections_of(&id.as_str().into()).count() as u64)
                .sum()
        };
        let of_op = |op: &TxnOp| {
            if op.is_recursive() {
                Extent::of(Walk::over(&data.sections, op.ranges())).sections
            } else {
                1
            }
        };
        let whole_state = (data.sections.len() + data.fences.len() + data.leases.len()) as u64;
        match &command.action {
            Some(Action::Txn(txn)) => txn.ops.iter().map(of_op).sum(),
            Some(Action::Revoke(id)) => of_leases(std::slice::from_ref(id)),
            Some(Action::RevokeLeases(leases)) => of_leases(&leases.ids),
            Some(Action::LeaseCheckpoint(checkpoint)) => of_leases(&checkpoint.expire),
            Some(Action::RestoreEnd(_)) => {
                whole_state
                    + (self.history.len() + self.outcomes.len() + self.events.kept().by_serial.len()) as u64
                    + self.restore.records()
            }
            Some(Action::RaiseLevel(_)) => whole_state,
            Some(Action::Purge(_)) => RECORDS_IN_A_PURGE,
            _ => 1,
        }
    }

    /// Applies `command`, which is in a log entry of the Raft term `log_term`.
    ///
    /// Returns `None` if a guard failed. The leader then resolves the command again.
    pub(crate) fn apply(
        &mut self,
        context: &Context,
        log_term: u64,
        command: Command,
        read_piece: ReadPiece<'_>,
        output: &mut Output,
    ) -> Option<Outcome> {
        let Command {
            author,
            key,
            action,
            secret_hash,
            grant_edits,
        } = command;
        let now_ms = match &mut self.data.clock {
            Some(clock) => clock.advance(log_term, context.uptime_ms),
            None => context.time_ms,
        };
        if let Some(first) = key.and_then(|key| self.outcomes.recall(&key, context, now_ms)) {
            return Some(first);
        }
        if let Some(hash) = secret_hash {
            match self.data.token_with_secret(&author, &hash, context.time_ms) {
                Ok(token) if token.grant_edits == grant_edits => {}
                Ok(_) => return Some(Outcome::from(&ApiError::grants_changed())),
                Err(refusal) => return Some(Outcome::from(&refusal)),
            }
        }

        let origin = Origin {
            time_ms: context.time_ms,
            author,
            note: None,
        };
        let update = &mut Update {
            context,
            data: &mut self.data,
            history: &mut self.history,
            events: &mut self.events,
            masters: &mut self.masters,
            output,
        };
        let result = match action? {
            Action::Txn(txn) => match apply_txn(update, txn, origin) {
                Ok(outcome) => Ok(outcome),
                Err(Rejection::Refused(error)) => Err(error),
                Err(Rejection::Stale) => return None,
            },
            Action::Grant(grant) => leases::grant(update, grant, origin.author),
            Action::Revoke(id) => leases::end(update, &LeaseId::from(&*id), DeleteReason::LeaseRevoked, origin),
            Action::RevokeLeases(ids) => Ok(leases::revoke_all(update, &ids, &origin)),
            Action::LeaseCheckpoint(checkpoint) => leases::apply_checkpoint(update, log_term, checkpoint),
            Action::Token(command) => tokens::apply(update, *command, &origin),
            Action::Purge(name) => Ok(admin::purge(update, &name, &origin)),
            Action::Roster(roster) => Ok(admin::set_roster(update, roster, &origin)),
            Action::RestorePiece(piece) => self
                .restore
                .add(piece, now_ms, &mut update.output.effects)
                .map(|()| update.outcome(false)),
            Action::RestoreEnd(end) => restore::finish(update, &mut self.restore, read_piece, end, origin),
            Action::Recover(epoch) => Ok(restore::recover(update, epoch, &origin)),
            Action::RaiseLevel(level) => Ok(raise_level(update, log_term, level)),
            Action::Mark(false) => return Some(update.outcome(false)),
            Action::Mark(true) => Ok(update.outcome(true)),
        };

        let is_final = result.as_ref().err().is_none_or(is_final);
        let outcome = result.unwrap_or_else(|error| Outcome::from(&error));
        if is_final && let Some(key) = key {
            let budget_bytes = (self.data.feature_level >= features::SHARES).then_some(context.refusal_bytes);
            self.outcomes.keep(key, outcome.clone(), budget_bytes, now_ms);
        }
        self.outcomes.sweep(context, now_ms);
        let is_protected = self.data.feature_level >= features::EVENTS && context.protects_history;
        self.history.sweep(context, is_protected, &mut output.effects);
        self.events.sweep(context, &mut output.effects);
        self.data.services.sweep(context, &mut output.effects);
        self.data.lock_delays.sweep(now_ms, &mut output.effects);
        self.restore.sweep(context, now_ms, &mut output.effects);
        Some(outcome)
    }
}

/// Whether an idempotency key remembers this refusal. It remembers what the state said about the request, and not a
/// passing lack of room. Members must agree on this list, so a change to it needs a feature level.
fn is_final(error: &ApiError) -> bool {
    matches!(
        error.code(),
        Code::NotFound
            | Code::LeaseNotFound
            | Code::StaleTerm
            | Code::PatchFailed
            | Code::Conflict
            | Code::VersionMismatch
            | Code::InvalidSection
    )
}

fn apply_txn(update: &mut Update<'_>, txn: Txn, origin: Origin) -> Result<Outcome, Rejection> {
    let plan = decide(update.data, &txn, &origin.author, update.context)?;
    for (name, term) in plan.fences {
        update.set_fence(name, term, &origin.author);
    }
    let mut outcome = update.commit(
        plan.changes,
        Origin {
            note: txn.note,
            ..origin
        },
        "",
    );
    outcome.version = plan.first_version;
    Ok(outcome)
}

fn raise_level(update: &mut Update<'_>, log_term: u64, level: u32) -> Outcome {
    let Update {
        context, data, events, ..
    } = update;
    let has_a_past = data.cursor.commit() > 0 || !data.tokens.is_empty();
    if has_a_past && (data.feature_level + 1..=level).contains(&features::EVENTS) {
        events.forget_through(Some(context.time_ms));
    }
    let had_marks = data.feature_level >= features::CONSUL;
    data.raise_level(level);
    if level >= features::ELAPSED_TIME && data.clock.is_none() {
        data.clock = Some(ElapsedClock::start(context.time_ms, log_term, context.uptime_ms));
    }
    if !had_marks {
        update.forget_deletions();
    }
    update.outcome(false)
}
