//! Applies patches, and validates standard sections and schemas, before a txn is proposed.
//!
//! The leader alone does this, so that `apply` never depends on how a release patches or validates. An op that read the
//! state gets a guard for what it read.

use waypost_api::{FieldError, Json, Name, Patch, Section, Standard, Topology};

use super::{
    claims::{check_succession, refuse_unknown_instance},
    data::Data,
    digest::hash_value,
    key_values::as_structured,
    txn::{Txn, TxnOp, Verb},
    validate::{invalid_section, validate},
};
use crate::{
    error::ApiError,
    limits::{TXN_BYTES, VALUE_BYTES},
};

const QUICK_BYTES: usize = 2048;

/// Whether resolving `txn` takes real work. If not, it only sets the txn's guard for the schemas.
pub(crate) fn needs_resolving(data: &Data, txn: &Txn) -> bool {
    let has_schema = |op: &TxnOp| op.sets_value() && !data.schemas.applying_to(&op.name).is_empty();
    txn.ops
        .iter()
        .any(|op| op.reads_section() || op.standard().is_some() || has_schema(op))
}

/// Whether resolving `txn` takes only microseconds, as a registration does. It can then be done on any thread. `pending`
/// is as for [`resolve_pipelined`].
pub(crate) fn is_quick_to_resolve(data: &Data, txn: &Txn, pending: Option<&Json>) -> bool {
    let [op] = &txn.ops[..] else { return false };
    let present = pending.or_else(|| Some(&data.section(&op.name)?.value));
    let present_bytes = present.map_or(0, |value| value.as_str().len());
    // A small JSON Patch can copy megabytes, and a small schema can be slow on a small value.
    op.verb() != Verb::Patch
        && op.value.len() + present_bytes <= QUICK_BYTES
        && op.schema_prefix().is_none()
        // A claim is checked against the topology, which may be large.
        && !matches!(op.standard(), Some(Standard::Claim { .. }))
        && data.schemas.applying_to(&op.name).is_empty()
}

/// Replaces each patch with its result, sets the guards, and marks the first invalid op as refused.
pub(crate) fn resolve(data: &Data, txn: &mut Txn) {
    resolve_for_reader(data, txn, &|_| true);
}

/// Does what [`resolve`] does, but a refusal tells the rules of only those schemas whose names `may_read` accepts.
pub(crate) fn resolve_for_reader(data: &Data, txn: &mut Txn, may_read: &dyn Fn(&str) -> bool) {
    txn.schemas = data.schemas.digest;
    let mut room = TXN_BYTES;
    // `apply` stops at the first refusal, so what follows one is never looked at.
    for op in txn.ops.iter_mut().take_while(|op| op.refusal.is_none()) {
        let present = data.section(&op.name);
        op.guard = op.reads_section().then(|| present.map_or(0, |section| section.version));
        if op.key.is_some() {
            structure(data, op, present);
        }
        if let Err(refusal) = resolve_op(op, present, room) {
            *op = std::mem::take(op).refused(&refusal);
            break;
        }
        room = room.saturating_sub(op.value.len());
    }
    refuse_unknown_instance(data, txn);
    validate(data, txn, may_read);
}

/// Resolves a txn that is a [`Txn::pipelinable_patch`]. `pending` is the value that the patches before it will leave, if
/// some have yet to apply.
pub(crate) fn resolve_pipelined(data: &Data, txn: &mut Txn, pending: Option<&Json>) {
    let op = &mut txn.ops[0];
    let Some(value) = pending.or_else(|| Some(&data.section(&op.name)?.value)) else {
        return resolve(data, txn);
    };
    txn.schemas = data.schemas.digest;
    op.value_guard = Some(hash_value(value));
    let section = Section::new(Name::trusted(&op.name), 0, value.clone());
    if op.refusal.is_none()
        && let Err(refusal) = resolve_op(op, Some(&section), TXN_BYTES)
    {
        *op = std::mem::take(op).refused(&refusal);
    }
    validate(data, txn, &|_| true);
}

/// Replaces the text that Consul's API puts with the JSON that it holds, where the section should be JSON.
fn structure(data: &Data, op: &mut TxnOp, present: Option<&Section>) {
    let has_rules = op.standard().is_some() || !data.schemas.applying_to(&op.name).is_empty();
    if let Some(value) = as_structured(&Json::trusted(&op.value), present.map(|it| &it.value), has_rules) {
        op.value = value.to_string();
    }
}

/// `room` is how many more bytes of values the txn may hold.
fn resolve_op(op: &mut TxnOp, present: Option<&Section>, room: usize) -> Result<(), ApiError> {
    if !op.is_patch() && op.standard().is_none() {
        return Ok(());
    }
    let name = Name::trusted(&op.name);
    let mut value = Json::trusted(&op.value);
    if op.is_patch() {
        let old = &present.ok_or_else(|| ApiError::no_section(&name))?.value;
        value = if op.verb() == Verb::Merge {
            old.merged(&value)
        } else {
            old.patched(&Patch::try_from(value)?)?
        };
        match value.as_str().len() {
            bytes if bytes > VALUE_BYTES => return Err(ApiError::too_large("the patched value", VALUE_BYTES, "bytes")),
            bytes if bytes > room => {
                return Err(ApiError::too_large(
                    "the txn, with its patches applied,",
                    TXN_BYTES,
                    "bytes",
                ));
            }
            _ => op.value = value.to_string(),
        }
    }
    let Some(standard) = Standard::of(name.as_str()) else {
        return Ok(());
    };
    let mut errors = standard.check(&value);
    match standard {
        Standard::Claim { .. } => {
            check_succession(op, &name, present, &value)?;
            if op.term.is_none() {
                errors.push(FieldError::new("", "a claim needs a term"));
            }
            if op.lease.is_some() {
                errors.push(FieldError::new("", "a claim takes no lease"));
            }
            op.has_reserve = true;
        }
        Standard::Drain { .. } => op.has_reserve = true,
        Standard::Topology { .. } if !op.force => {
            errors.extend(present.and_then(|old| changed_bucket_count(&old.value, &value)))
        }
        _ => {}
    }
    if errors.is_empty() {
        Ok(())
    } else {
        Err(invalid_section(&name, errors))
    }
}

fn changed_bucket_count(old: &Json, new: &Json) -> Option<FieldError> {
    /// Reads the one field, so that a fault elsewhere does not hide this one.
    #[derive(serde::Deserialize)]
    struct Count {
        bucket_count: Option<u64>,
    }
    let count = old.decode::<Topology>().ok()?.bucket_count?;
    let message = "is set already, and changing it would move nearly every key; write with force=true, or --force, if you mean it";
    (new.decode::<Count>().ok()?.bucket_count != Some(count.into())).then(|| FieldError::new("/bucket_count", message))
}
