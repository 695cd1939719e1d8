//! The replicated state machine: `apply(state, command)` gives an outcome and perhaps a commit.
//!
//! It is synchronous, and has no clock, disk or randomness, so every member reaches the same state.
//! `machine.rs` is the place to start reading.

mod admin;
mod backup_item;
mod claims;
mod clock;
mod command;
mod data;
mod decide;
mod digest;
mod event;
mod event_log;
pub(crate) mod features;
mod fences;
mod history;
mod holds;
mod idempotency;
mod json_schema;
mod key_values;
mod leases;
mod lock_delays;
mod machine;
mod marks;
mod offline;
mod outcome;
mod output;
mod quota;
mod records;
mod resolve;
mod restore;
mod restore_pieces;
mod restored;
mod schemas;
mod section_events;
mod sections;
mod services;
mod stem;
#[cfg(test)]
mod tests;
mod tokens;
mod txn;
mod update;
mod usage;
mod validate;

pub(crate) use self::{
    backup_item::{BackupItem, Saved, SavedVersion},
    clock::ElapsedClock,
    command::{
        Action, Batch, Command, Context, Grant, Grants, LeaseCheckpoint, LeaseIds, LeaseTime, LimitChange, RestoreEnd,
        RestorePiece, Roster, TokenChange, TokenCommand, TokenEdit,
    },
    data::Data,
    decide::{Rejection, decide, is_bound_to_fail},
    event::Event,
    event_log::Events,
    history::{History, max_history_bytes},
    idempotency::IdempotencyCache,
    key_values::{bytes_of_value, value_of_bytes},
    machine::State,
    marks::Marks,
    offline::faults_of_sections,
    outcome::Outcome,
    output::{Committed, Effect, Output, Predecessor, Succession},
    quota::over_quota,
    records::{
        ConsulRecord, ConsulSession, Fence, Hash128, HistoricalVersion, HistorySerials, IdempotencyKey,
        IdempotencyRecord, Lease, Mark, Token, TokenLimits,
    },
    resolve::{is_quick_to_resolve, needs_resolving, resolve, resolve_for_reader, resolve_pipelined},
    restore::check_restorable,
    restored::Restored,
    sections::{BackBuffer, Origin, Sections, Stored, Walk, compute, has_any_under, names_under},
    services::Services,
    stem::{NameRange, Stem},
    txn::{IfMatch, KeyWrite, Txn, TxnOp, Verb},
};
