//! Works out patches before they are proposed, so that `apply` never depends on how a release
//! patches. The result carries a guard for the version that it read.

use waypost_api::{Json, Name, Patch};

use super::{Data, Txn, TxnOp, Verb};
use crate::{
    limits::{TXN_BYTES, VALUE_BYTES},
    refusal::Refusal,
};

pub(crate) fn resolve(data: &Data, txn: &mut Txn) {
    let mut bytes = 0;
    let mut refused = false;
    for op in &mut txn.ops {
        refused |= op.refusal.is_some();
        if !op.is_patch() {
            bytes += op.value.len();
            continue;
        }
        op.guard = Some(data.section(&op.name).map_or(0, |section| section.version));
        let patch = Json::trusted(&std::mem::take(&mut op.value));
        // `apply` stops at the first refusal, so what follows one is never looked at.
        if refused {
            continue;
        }
        match patched(data, op, patch, TXN_BYTES.saturating_sub(bytes)) {
            Ok(value) => op.value = value.to_string(),
            Err(refusal) => *op = std::mem::take(op).refused(&refusal),
        }
        bytes += op.value.len();
        refused = op.refusal.is_some();
    }
}

fn patched(data: &Data, op: &TxnOp, patch: Json, room: usize) -> Result<Json, Refusal> {
    let old = &data.section(&op.name).ok_or_else(|| Refusal::no_section(&Name::trusted(&op.name)))?.value;
    let new = match op.verb() {
        Verb::Merge => old.merged(&patch),
        _ => old.patched(&Patch::try_from(patch)?)?,
    };
    match new.as_str().len() {
        bytes if bytes > VALUE_BYTES => Err(Refusal::too_large("the patched value", VALUE_BYTES, "bytes")),
        bytes if bytes > room => Err(Refusal::too_large("the txn, with its patches applied,", TXN_BYTES, "bytes")),
        _ => Ok(new),
    }
}
