//! Judges a txn against a state, and says what it would change.

use waypost_api::{Change, Code, Json, Name, Prefix, Section};

use super::{Data, Txn, TxnOp, Verb, command::decode_refusal, data::charge};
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

/// The changes of the next commit, if `txn` made it. Every op sees the state before the txn.
pub(crate) fn decide(data: &Data, txn: &Txn, quota_bytes: u64) -> Result<Vec<Change>, Rejection> {
    let mut changes = Vec::with_capacity(txn.ops.len());
    for (index, op) in txn.ops.iter().enumerate() {
        decide_op(data, op, &mut changes).map_err(|rejection| match rejection {
            Rejection::Refused(refusal) => refusal.at_op(index).into(),
            Rejection::Stale => Rejection::Stale,
        })?;
    }
    check_quota(data, &changes, quota_bytes)?;
    Ok(changes)
}

fn decide_op(data: &Data, op: &TxnOp, changes: &mut Vec<Change>) -> Result<(), Rejection> {
    let present = data.section(&op.name);
    let name = present.map_or_else(|| Name::trusted(&op.name), |section| section.name.clone());
    let previous = present.map_or(0, |section| section.version);
    let version = data.cursor.commit() + 1;

    let written = present.map(|_| data.cursor.at(previous));
    if op.if_version.is_some_and(|wanted| wanted != previous)
        || op.if_match.as_ref().is_some_and(|tags| !tags.holds(written))
    {
        return Err(Refusal::version_mismatch(&name, previous).into());
    }
    if op.guard.is_some_and(|read| read != previous) {
        return Err(Rejection::Stale);
    }
    if let Some(refusal) = &op.refusal {
        return Err(decode_refusal(refusal).into());
    }

    let delete = |section: &Section| Change::delete(section.name.clone(), version, section.version);
    match op.verb() {
        Verb::Check => {}
        Verb::Put | Verb::Merge | Verb::Patch => {
            if present.is_none_or(|section| section.value.as_str() != op.value) {
                changes.push(Change::put(Section::new(name, version, Json::trusted(&op.value)), previous));
            }
        }
        Verb::Delete => changes.extend(present.map(delete)),
        Verb::DeletePrefix => {
            let doomed = Walk::new(&data.sections, &Prefix::from(name).into()).all();
            changes.extend(doomed.iter().map(|stored| delete(&stored.section)));
        }
    }
    Ok(())
}

fn check_quota(data: &Data, changes: &[Change], quota_bytes: u64) -> Result<(), Refusal> {
    let added: u64 = changes.iter().filter_map(Change::section).map(|section| charge(&section)).sum();
    if data.used_bytes + added <= quota_bytes {
        return Ok(());
    }
    let freed: u64 = changes.iter().filter_map(|change| data.section(change.name.as_str())).map(charge).sum();
    let after = data.used_bytes + added - freed;
    if added > freed && after > quota_bytes {
        let detail = format!(
            "the sections would take {after} bytes, and the quota is {quota_bytes}; delete some, or raise --quota"
        );
        return Err(Refusal::new(Code::QuotaExceeded, detail).with(|problem| problem.limit = Some(quota_bytes)));
    }
    Ok(())
}
