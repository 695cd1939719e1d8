//! Judges a txn against a state, and says what it would change.

use waypost_api::{Change, Code, Json, LeaseId, Name, Prefix, Section};

use super::{
    Data, Txn, TxnOp, Verb,
    command::decode_refusal,
    data::charge,
    fences::{self, FenceChange},
    schemas::Extent,
};
use crate::{refusal::Refusal, sections::Walk};

/// Why a command does not apply.
#[derive(Debug, PartialEq)]
pub(crate) enum Rejection {
    Refused(Refusal),
    /// Something that was read to resolve the command has changed since. Resolve it again.
    Stale,
}

impl From<Refusal> for Rejection {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

#[derive(Default)]
pub(crate) struct Plan {
    /// The changes of the next commit.
    pub(crate) changes: Vec<Change>,
    pub(super) fences: Vec<FenceChange>,
    /// Whether it adds anything that may not use the quota's reserve.
    adds_ordinary: bool,
}

/// Every op sees the state before the txn.
pub(crate) fn decide(data: &Data, txn: &Txn, quota_bytes: u64) -> Result<Plan, Rejection> {
    if txn.schemas != data.schemas.digest {
        return Err(Rejection::Stale);
    }
    let mut plan = Plan::default();
    for (index, op) in txn.ops.iter().enumerate() {
        decide_op(data, op, &mut plan).map_err(|rejection| match rejection {
            Rejection::Refused(refusal) => refusal.at_op(index).into(),
            Rejection::Stale => Rejection::Stale,
        })?;
    }
    check_quota(data, &plan, quota_bytes)?;
    Ok(plan)
}

fn decide_op(data: &Data, op: &TxnOp, plan: &mut Plan) -> Result<(), Rejection> {
    let present = data.section(&op.name);
    let name = present.map_or_else(|| Name::trusted(&op.name), |section| section.name.clone());
    let previous = present.map_or(0, |section| section.version);
    let version = data.cursor.commit() + 1;

    let lease = op.lease.as_deref().map(LeaseId::from);
    if let Some(unknown) = lease.as_ref().filter(|id| !data.leases.contains_key(*id)) {
        return Err(Refusal::no_lease(unknown.as_str()).into());
    }
    let written = present.map(|_| data.cursor.at(previous));
    if op.if_version.is_some_and(|wanted| wanted != previous)
        || op.if_match.as_ref().is_some_and(|tags| !tags.holds(written))
    {
        return Err(Refusal::version_mismatch(&name, previous).into());
    }
    let delete = |section: &Section| Change::delete(section.name.clone(), version, section.version);
    match op.verb() {
        Verb::Check => return Ok(()),
        Verb::DeletePrefix => {
            if op.term.is_some() && !data.fences.contains_key(&name) {
                plan.fences.push((name.clone(), op.term));
                plan.adds_ordinary = true;
            }
            let prefixes = Prefix::from(name).into();
            plan.fences.extend(fences::pass_under(data, &prefixes, op)?);
            plan.changes
                .extend(Walk::new(&data.sections, &prefixes).all().iter().map(|stored| delete(&stored.section)));
            return Ok(());
        }
        _ => plan.fences.extend(fences::pass(data, &name, op)?),
    }
    let are_judged_sections_changed = |(extent, prefix)| extent != Extent::of(data, prefix);
    if op.guard.is_some_and(|read| read != previous)
        || op.judged.and_then(|extent| Some((extent, op.schema_prefix()?))).is_some_and(are_judged_sections_changed)
    {
        return Err(Rejection::Stale);
    }
    if let Some(refusal) = &op.refusal {
        return Err(decode_refusal(refusal).into());
    }

    if op.verb() == Verb::Delete {
        plan.adds_ordinary |= op.term.is_some();
        plan.changes.extend(present.map(delete));
        return Ok(());
    }
    let lease = lease.or_else(|| present.filter(|_| op.is_patch())?.lease.clone());
    if present.is_none_or(|old| old.value.as_str() != op.value || old.lease != lease || old.term != op.term) {
        plan.adds_ordinary |= lease.is_none() && !op.has_reserve;
        let mut section = Section::new(name, version, Json::trusted(&op.value));
        (section.lease, section.term) = (lease, op.term);
        plan.changes.push(Change::put(section, previous));
    }
    Ok(())
}

fn check_quota(data: &Data, plan: &Plan, quota_bytes: u64) -> Result<(), Refusal> {
    let fence_bytes = |is_counted: &dyn Fn(&FenceChange) -> bool| -> u64 {
        plan.fences.iter().filter(|change| is_counted(change)).map(|(name, _)| fences::charge(name)).sum()
    };
    let sections = plan.changes.iter().filter_map(Change::section);
    let added = sections.map(|section| charge(&section)).sum::<u64>() + fence_bytes(&|(_, term)| term.is_some());
    // Registrations and failovers go on when somebody's configuration has filled the quota.
    let limit = quota_bytes.saturating_add(if plan.adds_ordinary { 0 } else { quota_bytes / 10 });
    if data.used_bytes + added <= limit {
        return Ok(());
    }
    let replaced = plan.changes.iter().filter_map(|change| data.section(change.name.as_str()));
    let freed = replaced.map(charge).sum::<u64>() + fence_bytes(&|(name, _)| data.fences.contains_key(name));
    let after = data.used_bytes + added - freed;
    if added > freed && after > limit {
        return Err(over_quota(after, quota_bytes));
    }
    Ok(())
}

pub(crate) fn over_quota(bytes: u64, quota_bytes: u64) -> Refusal {
    let detail =
        format!("the sections would take {bytes} bytes, and the quota is {quota_bytes}; delete some, or raise --quota");
    Refusal::new(Code::QuotaExceeded, detail).with(|problem| problem.limit = Some(quota_bytes))
}
