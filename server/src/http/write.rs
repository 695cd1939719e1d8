//! What all writes share: idempotency keys, notes, dry runs, and the answer.

use axum::http::{HeaderMap, HeaderName, header, request::Parts};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use waypost_api::{IDEMPOTENCY_KEY_HEADER, Written};

use super::{MemberApp, body::Received, caller::Caller};
use crate::{
    limits::{IDEMPOTENCY_KEY_BYTES, NOTE_BYTES},
    refusal::Refusal,
    state::{Action, Command, Hash128, IdempotencyKey, Outcome, Rejection, Txn, TxnOp, Verb, decide, resolve},
};

/// A header's value, if it is given. Repeated lines are one list, as HTTP defines.
pub(super) fn header_text(headers: &HeaderMap, name: HeaderName) -> Option<String> {
    let lines: Vec<_> = headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes())).collect();
    (!lines.is_empty()).then(|| lines.join(","))
}

/// Cryptographic, so that no caller can make a key that collides with another's.
pub(super) fn hash(parts: &[&[u8]]) -> Hash128 {
    let digest = parts
        .iter()
        .fold(Sha256::new(), |hasher, part| hasher.chain_update((part.len() as u64).to_be_bytes()).chain_update(part))
        .finalize();
    u128::from_be_bytes(*digest.first_chunk().expect("a digest has 32 bytes")).into()
}

pub(super) fn idempotency_key(request: &Parts, body: &[u8]) -> Result<Option<IdempotencyKey>, Refusal> {
    let author = Caller::of(request)?.name();
    let mut keys = request.headers.get_all(IDEMPOTENCY_KEY_HEADER).iter();
    let Some(key) = keys.next() else { return Ok(None) };
    if key.is_empty() || key.len() > IDEMPOTENCY_KEY_BYTES || keys.next().is_some() {
        return Err(Refusal::invalid(format!("give one Idempotency-Key, of 1 to {IDEMPOTENCY_KEY_BYTES} bytes")));
    }
    let [if_match, if_none_match] =
        [header::IF_MATCH, header::IF_NONE_MATCH].map(|name| header_text(&request.headers, name).unwrap_or_default());
    let (method, path, query) = (request.method.as_str(), request.uri.path(), request.uri.query().unwrap_or_default());
    let request = hash(&[
        method.as_bytes(),
        path.as_bytes(),
        query.as_bytes(),
        if_match.as_bytes(),
        if_none_match.as_bytes(),
        body,
    ]);
    Ok(Some(IdempotencyKey { id: hash(&[author.as_bytes(), key.as_bytes()]), request }))
}

pub(super) async fn run(app: &MemberApp, request: &Parts, body: &Received, action: Action) -> Result<Outcome, Refusal> {
    run_keyed(app, Caller::of(request)?, idempotency_key(request, &body.bytes)?, action).await
}

/// The first outcome under `key`, if it has been used.
pub(super) async fn recall(
    app: &MemberApp,
    caller: &Caller,
    key: Option<IdempotencyKey>,
) -> Result<Option<Outcome>, Refusal> {
    Ok(Some(run_keyed(app, caller, key, Action::Mark(false)).await?).filter(|outcome| outcome.changed))
}

pub(super) async fn run_keyed(
    app: &MemberApp,
    caller: &Caller,
    key: Option<IdempotencyKey>,
    action: Action,
) -> Result<Outcome, Refusal> {
    let command = Command { author: caller.name().into(), key, action: Some(action), secret_hash: caller.token_hash() };
    let started = Instant::now();
    let outcome = app.group.write(command).await;
    app.metrics.wrote(started.elapsed());
    outcome
}

/// Refuses options that the op's kind has no use for.
pub(super) fn check_options(op: &TxnOp) -> Result<(), Refusal> {
    let is_delete = matches!(op.verb(), Verb::Delete | Verb::DeletePrefix);
    Err(Refusal::invalid(match op.verb() {
        _ if op.term == Some(0) => "a term is 1 or more",
        Verb::Check if op.lease.is_some() || op.term.is_some() || op.clear_fence || op.force => {
            "a check takes only if_version"
        }
        _ if is_delete && (op.lease.is_some() || op.force) => "a delete takes no lease and no force",
        Verb::DeletePrefix if op.if_version.is_some() || op.if_match.is_some() => {
            "a recursive delete takes no if_version or If-Match; use a txn for conditions"
        }
        _ => return Ok(()),
    }))
}

/// Runs or tries `txn`. The answer has the version of the first op's section.
pub(super) async fn submit(
    app: &MemberApp,
    request: &Parts,
    body: &Received,
    txn: Txn,
    dry_run: bool,
) -> Result<Written, Refusal> {
    if txn.note.as_ref().is_some_and(|note| note.len() > NOTE_BYTES) {
        return Err(Refusal::invalid(format!("a note is at most {NOTE_BYTES} bytes; shorten it")));
    }
    let caller = Caller::of(request)?;
    for (index, op) in txn.ops.iter().enumerate() {
        caller.need_op(app, op).await.map_err(|refusal| refusal.at_op(index))?;
    }
    if dry_run {
        return Box::pin(try_out(app, caller, txn)).await;
    }
    let outcome = run(app, request, body, Action::Txn(txn)).await?;
    let mut written = Written::new(outcome.cursor(), outcome.changed);
    written.version = Some(outcome.version);
    Ok(written)
}

async fn try_out(app: &MemberApp, caller: &Caller, mut txn: Txn) -> Result<Written, Refusal> {
    caller.confirm(app).await?;
    let (data, quota_bytes) = (app.group.data(), app.group.quota_bytes());
    crate::blocking(move || {
        resolve(&data, &mut txn);
        let plan = decide(&data, &txn, quota_bytes).map_err(|rejection| match rejection {
            Rejection::Refused(refusal) => refusal,
            Rejection::Stale => unreachable!("a txn is judged by the state that it was resolved against"),
        })?;
        let changes = plan.changes;
        let unchanged = || txn.ops.first().and_then(|op| data.section(&op.name)).map(|section| section.version);
        let mut written = Written::new(data.cursor, !changes.is_empty());
        written.version = changes.first().map(|change| change.version).or_else(unchanged);
        written.changes = Some(changes);
        Ok(written)
    })
    .await
}
