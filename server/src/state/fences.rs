//! Fences: the lowest term with which a name may still be written.

use waypost_api::{Code, Name, Prefixes};

use super::{Data, TxnOp};
use crate::{limits::SECTION_OVERHEAD_BYTES, refusal::Refusal};

/// A name's new fence, or `None` to drop it.
pub(crate) type FenceChange = (Name, Option<u64>);

pub(super) fn stale_term(name: &Name, fence: u64, why: &str) -> Refusal {
    Refusal::new(Code::StaleTerm, format!("{name:?} is fenced at term {fence}; {why}"))
        .about(name)
        .with(|problem| problem.term = Some(fence))
}

/// What a fence counts as against the quota.
pub(super) fn charge(name: &Name) -> u64 {
    name.as_str().len() as u64 + SECTION_OVERHEAD_BYTES
}

/// Refuses `op` if it may not write `name`, and otherwise says what it does to the fence.
pub(super) fn pass(data: &Data, name: &Name, op: &TxnOp) -> Result<Option<FenceChange>, Refusal> {
    let fence = data.fences.get(name).copied();
    match fence {
        Some(fence) if !op.clear_fence && op.term < Some(fence) => {
            Err(stale_term(name, fence, "write with that term or a higher one"))
        }
        _ => Ok((op.term != fence).then(|| (name.clone(), op.term))),
    }
}

/// The same for the fences that a recursive delete finds. It makes none below its own name.
pub(super) fn pass_under(data: &Data, prefixes: &Prefixes, op: &TxnOp) -> Result<Vec<FenceChange>, Refusal> {
    let mut changes = Vec::new();
    for (start, end) in prefixes.ranges() {
        for (name, _) in
            data.fences.range::<_, str>((start.as_ref().map(String::as_str), end.as_ref().map(String::as_str)))
        {
            match pass(data, name, op) {
                Ok(change) => changes.extend(change),
                Err(refusal) if data.sections.contains_key(name) => return Err(refusal),
                // The fence of a section that is gone has nothing to protect from a delete.
                Err(_) => {}
            }
        }
    }
    Ok(changes)
}
