//! Checks writes against fences. A fence is the lowest term with which a name may still be written.

use waypost_api::{Code, Name};

use super::{data::Data, stem::bounds, txn::TxnOp};
use crate::error::ApiError;

/// A name's new fence, or `None` to drop it.
pub(crate) type FenceChange = (Name, Option<u64>);

pub(super) fn stale_term(name: &Name, fence: u64, why: &str) -> ApiError {
    ApiError::new(Code::StaleTerm, format!("{name:?} is fenced at term {fence}; {why}"))
        .about(name)
        .with(|problem| problem.term = Some(fence))
}

/// Refuses `op` if it may not write `name`, and otherwise says what it does to the fence.
pub(super) fn check(data: &Data, name: &Name, op: &TxnOp) -> Result<Option<FenceChange>, ApiError> {
    let fence = data.fence_term(name);
    match fence {
        Some(fence) if !op.clear_fence && op.term < Some(fence) => {
            Err(stale_term(name, fence, "write with that term or a higher one"))
        }
        _ => Ok((op.term != fence).then(|| (name.clone(), op.term))),
    }
}

/// Checks a recursive delete against every fence under its prefix. It can raise or clear those, but adds none.
pub(super) fn check_recursive(data: &Data, op: &TxnOp) -> Result<Vec<FenceChange>, ApiError> {
    let mut changes = Vec::new();
    for range in op.ranges() {
        for (name, _) in data.fences.range::<_, str>(bounds(&range)) {
            match check(data, name, op) {
                Ok(change) => changes.extend(change),
                Err(refusal) if data.sections.contains_key(name) => return Err(refusal),
                // The fence of a section that is gone has nothing to protect from a delete.
                Err(_) => {}
            }
        }
    }
    Ok(changes)
}
