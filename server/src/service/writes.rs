//! Writes sections, or tries a write out.

use std::collections::HashSet;

use waypost_api::{Cursor, Written};

use super::{
    answers::{Answer, Answers, Source},
    budget::Permit,
    member::MemberBackend,
    principal::{Intent, Principal},
    request_key::RequestKey,
};
use crate::{
    error::ApiError,
    limits::{MAX_NOTE_BYTES, TXN_OPS, VALUE_BYTES},
    runtime::unix_time_ms,
    state::{Action, Context, Data, Rejection, Txn, TxnOp, Verb, decide, resolve, resolve_for_reader},
};

/// Ops that apply as one commit, or not at all.
pub(crate) struct WriteRequest<'a> {
    pub(crate) ops: Vec<TxnOp>,
    pub(crate) note: Option<String>,
    pub(crate) key: Option<RequestKey<'a>>,
    /// The write's admission. It covers at least the bytes that the caller sent.
    pub(crate) permit: &'a Permit,
}

pub(crate) fn check_op_count(count: usize) -> Result<(), ApiError> {
    if count > TXN_OPS {
        Err(ApiError::too_large("the txn", TXN_OPS, "ops"))
    } else {
        Ok(())
    }
}

/// Checks the rules that do not depend on the state, and returns the ops to propose.
fn check_ops(ops: Vec<TxnOp>) -> Result<Vec<TxnOp>, ApiError> {
    check_op_count(ops.len())?;
    let mut written = HashSet::new();
    for (index, op) in ops.iter().enumerate() {
        check_options(op).map_err(|error| error.at_op(index))?;
        if ops.len() > 1 && op.verb() != Verb::Check && !written.insert(&op.name) {
            let detail = format!("the txn writes {:?} twice; join the two ops", op.name);
            return Err(ApiError::invalid(detail).at_op(index));
        }
    }
    // A value that is too large is refused through the log, so that an earlier op's failure is reported first.
    let check_size = |op: TxnOp| {
        if op.value.len() > VALUE_BYTES {
            op.refused(&ApiError::too_large("the value", VALUE_BYTES, "bytes"))
        } else {
            op
        }
    };
    Ok(ops.into_iter().map(check_size).collect())
}

/// Refuses options that the op's verb has no use for.
fn check_options(op: &TxnOp) -> Result<(), ApiError> {
    let fault = if op.term == Some(0) {
        "a term is 1 or more"
    } else if op.verb() == Verb::Check && (op.lease.is_some() || op.term.is_some() || op.clear_fence || op.force) {
        "a check takes only if_version"
    } else if op.is_delete() && (op.lease.is_some() || op.force) {
        "a delete takes no lease and no force"
    } else if op.is_recursive() && (op.if_version.is_some() || op.if_match.is_some()) {
        "a recursive delete takes no if_version or If-Match; use a txn for conditions"
    } else {
        return Ok(());
    };
    Err(ApiError::invalid(fault))
}

/// Checks all that does not depend on the sections, and returns the txn.
async fn checked_txn(
    member: &MemberBackend,
    who: &Principal,
    ops: Vec<TxnOp>,
    note: Option<String>,
    intent: Intent,
) -> Result<Txn, ApiError> {
    let ops = check_ops(ops)?;
    if note.as_ref().is_some_and(|note| note.len() > MAX_NOTE_BYTES) {
        return Err(ApiError::invalid(format!(
            "a note is at most {MAX_NOTE_BYTES} bytes; shorten it"
        )));
    }
    for (index, op) in ops.iter().enumerate() {
        who.check_op(op, intent).map_err(|error| error.at_op(index))?;
        if let Some(id) = op.named_lease() {
            Box::pin(member.check_lease_owner(who, &id.into()))
                .await
                .map_err(|error| error.at_op(index))?;
        }
    }
    Ok(Txn { ops, note, schemas: 0 })
}

pub(super) async fn write(
    member: &MemberBackend,
    who: &Principal,
    request: WriteRequest<'_>,
) -> Result<Written, ApiError> {
    let WriteRequest {
        ops,
        note,
        key,
        permit: _admitted,
    } = request;
    let txn = checked_txn(member, who, ops, note, Intent::Write).await?;
    let outcome = member
        .write(who, key.map(|key| key.for_caller(who)), Action::Txn(txn))
        .await?;
    let mut written = Written::new(outcome.cursor(), outcome.changed);
    written.version = Some(outcome.version);
    Ok(written)
}

/// Checks everything and changes nothing. Returns the cursor that the write was tried at, and its encoded result.
pub(super) async fn dry_run(
    member: &MemberBackend,
    answers: &Answers,
    who: &Principal,
    request: WriteRequest<'_>,
    encode: impl Fn(Written) -> Vec<u8> + Send + Sync + 'static,
) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
    let txn = checked_txn(member, who, request.ops, request.note, Intent::DryRun).await?;
    member.confirm(who).await?;
    let data = member.applied().data();
    let cursor = data.cursor;
    let is_writer = txn.ops.iter().all(|op| who.check_op(op, Intent::Write).is_ok());
    let caller = who.clone();
    let quota_bytes = member.group.member.config.raft.quota_bytes;
    let work = move |_: &_| {
        let mut txn = txn.clone();
        let result = if is_writer {
            resolve(&data, &mut txn);
            try_out(&data, &txn, caller.name(), quota_bytes)
        } else {
            // Another token will make this write, and a refusal for the quota would tell what other tokens hold.
            resolve_for_reader(&data, &mut txn, &|schema| caller.may_read(schema));
            try_out(&data, &txn, "", u64::MAX)
        };
        result.map(&encode)
    };
    Ok((cursor, answers.build(who, Source::Memory, None, work).await?))
}

/// Decides the resolved `txn` against `data`, as the state machine would.
fn try_out(data: &Data, txn: &Txn, author: &str, quota_bytes: u64) -> Result<Written, ApiError> {
    let changes = match decide(data, txn, author, &Context::new(unix_time_ms(), quota_bytes)) {
        Ok(plan) => plan.changes,
        Err(Rejection::Refused(error)) => return Err(error),
        Err(Rejection::Stale) => unreachable!("a txn is judged by the state that it was resolved against"),
    };
    let mut written = Written::new(data.cursor, !changes.is_empty());
    written.version = match changes.first() {
        Some(change) => Some(change.version),
        None => txn
            .ops
            .first()
            .and_then(|op| data.section(&op.name))
            .map(|section| section.version),
    };
    written.changes = Some(changes);
    Ok(written)
}
