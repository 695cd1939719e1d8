//! Checks a txn's conditions, fences, guards and quota against a state, and says what the txn would change.

use waypost_api::{Change, Json, LeaseId, Name, Section};

use super::{
    command::Context,
    data::Data,
    digest::hash_value,
    fences::{self, FenceChange},
    holds,
    outcome::decode_refusal,
    quota::{self, Growth},
    sections::{Stored, Walk},
    txn::{Txn, TxnOp, Verb},
    usage::Holding,
};
use crate::error::ApiError;

/// Why a txn does not apply.
#[derive(Debug, PartialEq)]
pub(crate) enum Rejection {
    Refused(ApiError),
    /// A guard failed: something that the leader read has changed since. It must resolve the txn again.
    Stale,
}

impl From<ApiError> for Rejection {
    fn from(refusal: ApiError) -> Self {
        Self::Refused(refusal)
    }
}

/// What a txn does if it applies.
#[derive(Default)]
pub(crate) struct Plan {
    /// The changes of the next commit.
    pub(crate) changes: Vec<Change>,
    pub(super) fences: Vec<FenceChange>,
    /// The version that the first op's section has afterwards, or 0 if it is absent.
    pub(super) first_version: u64,
    /// Whether it adds anything that may not use the quota's reserve.
    adds_ordinary: bool,
}

/// Plans `txn` for the token `author`, and changes nothing. Every op sees the state before the txn.
pub(crate) fn decide(data: &Data, txn: &Txn, author: &str, context: &Context) -> Result<Plan, Rejection> {
    if txn.schemas != data.schemas.digest {
        return Err(Rejection::Stale);
    }
    let mut plan = Plan::default();
    plan.changes.reserve_exact(txn.ops.len());
    let mut replaced = Vec::new();
    for (index, op) in txn.ops.iter().enumerate() {
        let present = data.sections.get(&*op.name).map(|stored| &**stored);
        let earlier_changes = plan.changes.len();
        decide_op(data, op, present.map(|stored| &stored.section), &mut plan).map_err(|rejection| match rejection {
            Rejection::Refused(refusal) => refusal.at_op(index).into(),
            Rejection::Stale => Rejection::Stale,
        })?;
        let changes = &plan.changes[earlier_changes..];
        if op.is_recursive() {
            let deleted = changes.iter().filter_map(|change| data.sections.get(&change.name));
            replaced.extend(deleted.map(|stored| &**stored));
        } else if !changes.is_empty() {
            replaced.extend(present);
        }
        if let Some(change) = changes.first().filter(|change| change.name.as_str() == txn.ops[0].name) {
            plan.first_version = if change.value.is_some() { change.version } else { 0 };
        } else if index == 0 {
            plan.first_version = present.map_or(0, |stored| stored.section.version);
        }
    }
    if let Some(growth) = growth(data, &plan, &replaced, author, txn.note.as_deref()) {
        quota::check_bytes(data, context, author, &growth)?;
    }
    Ok(plan)
}

fn decide_op(data: &Data, op: &TxnOp, present: Option<&Section>, plan: &mut Plan) -> Result<(), Rejection> {
    let name = present.map_or_else(|| Name::trusted(&op.name), |section| section.name.clone());
    let previous = present.map_or(0, |section| section.version);
    let version = data.cursor.commit() + 1;

    if let Some(id) = &op.lease
        && !data.leases.contains_key(&LeaseId::from(&**id))
    {
        return Err(ApiError::no_lease(id).into());
    }
    let written = present.map(|section| data.cursor.at(section.version));
    if op.if_version.is_some_and(|wanted| wanted != previous)
        || op.if_match.as_ref().is_some_and(|tags| !tags.holds(written))
    {
        return Err(ApiError::version_mismatch(&name, previous).into());
    }
    match op.verb() {
        Verb::Check => return Ok(()),
        Verb::DeletePrefix | Verb::DeleteStem => return Ok(decide_recursive(data, op, name, plan)?),
        _ => plan.fences.extend(fences::check(data, &name, op)?),
    }
    if !guards_hold(data, op, present) {
        return Err(Rejection::Stale);
    }
    if let Some(refusal) = &op.refusal {
        return Err(decode_refusal(refusal).into());
    }

    if op.verb() == Verb::Delete {
        plan.adds_ordinary |= op.term.is_some();
        if present.is_some() {
            plan.changes.push(Change::delete(name, version, previous));
        }
        return Ok(());
    }
    let mut section = Section::new(name, version, Json::trusted(&op.value));
    section.term = op.term;
    holds::settle(data, op, present, &mut section)?;
    if present
        .is_none_or(|old| old.value.as_str() != op.value || old.term != op.term || !holds::are_same(old, &section))
    {
        plan.adds_ordinary |= section.lease.is_none() && !op.has_reserve;
        plan.changes.push(Change::put(section, previous));
    }
    Ok(())
}

/// Whether `op` names a lease that is gone, or is behind its section's fence.
pub(crate) fn is_bound_to_fail(data: &Data, op: &TxnOp) -> bool {
    op.lease
        .as_deref()
        .is_some_and(|id| !data.leases.contains_key(&LeaseId::from(id)))
        || fences::check(data, &Name::trusted(&op.name), op).is_err()
}

/// Whether all that the leader read to resolve `op` is unchanged. `present` is the op's section.
fn guards_hold(data: &Data, op: &TxnOp, present: Option<&Section>) -> bool {
    if op
        .guard
        .is_some_and(|read| read != present.map_or(0, |section| section.version))
        || (op.value_guard.is_some() && op.value_guard != present.map(|section| hash_value(&section.value)))
    {
        return false;
    }
    match (op.validated, op.schema_prefix()) {
        (Some(extent), Some(prefix)) => extent == data.extent(prefix),
        _ => true,
    }
}

fn decide_recursive(data: &Data, op: &TxnOp, name: Name, plan: &mut Plan) -> Result<(), ApiError> {
    if op.term.is_some() && !data.fences.contains_key(&name) {
        plan.fences.push((name.clone(), op.term));
        plan.adds_ordinary = true;
    }
    plan.fences.extend(fences::check_recursive(data, op)?);
    for stored in Walk::over(&data.sections, op.ranges()).all() {
        let Section { name, version, .. } = &stored.section;
        plan.changes
            .push(Change::delete(name.clone(), data.cursor.commit() + 1, *version));
    }
    Ok(())
}

/// Returns what would be held after `plan`, or `None` if the plan does not grow the data. Such a plan always has room.
/// `replaced` are the versions that its changes replace or delete.
fn growth(data: &Data, plan: &Plan, replaced: &[&Stored], author: &str, note: Option<&str>) -> Option<Growth> {
    let level = data.feature_level;
    let new_sections = plan.changes.iter().filter_map(Change::section);
    let new_fences = plan.fences.iter().filter(|(_, term)| term.is_some());
    let added = new_sections
        .map(|section| Holding::of_section(&section, note, level))
        .chain(new_fences.map(|(name, _)| Holding::of_fence(name, level)))
        .reduce(|sum, next| sum + next)?;

    let old_fences = plan
        .fences
        .iter()
        .filter_map(|(name, _)| data.fences.get_key_value(name));
    let freed = replaced
        .iter()
        .map(|stored| (&stored.origin.author, data.holding(stored)))
        .chain(old_fences.map(|(name, fence)| (&fence.owner, Holding::of_fence(name, level))));
    let mut growth = Growth {
        total: data.usage.total + added,
        own: data.usage.of(author) + added,
        has_reserve: !plan.adds_ordinary,
    };
    for (holder, holding) in freed {
        growth.total = growth.total - holding;
        if holder == author {
            growth.own = growth.own - holding;
        }
    }
    (growth.total.bytes > data.usage.total.bytes).then_some(growth)
}
