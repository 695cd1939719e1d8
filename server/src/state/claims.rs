//! Checks a claim against the claim before it, and against the instances of its replicaset. Only the leader does this.

use std::collections::HashMap;

use waypost_api::{Claim, FieldError, Json, Name, Report, Section, Standard, Topology};

use super::{
    data::Data,
    fences::stale_term,
    txn::{Txn, TxnOp, Verb},
    validate::invalid_section,
};
use crate::error::ApiError;

/// Refuses a claim that names another instance without raising the term, since routers could not tell two masters of
/// one term apart.
pub(super) fn check_succession(
    op: &TxnOp,
    name: &Name,
    present: Option<&Section>,
    value: &Json,
) -> Result<(), ApiError> {
    if !op.clear_fence
        && let Some(Section {
            term: Some(term),
            value: old_value,
            ..
        }) = present
        && let (Ok(old), Ok(new)) = (old_value.decode::<Claim>(), value.decode::<Claim>())
        && old.instance != new.instance
        && op.term <= Some(*term)
    {
        let advice = format!("to name another instance than {:?}, use a higher term", old.instance);
        return Err(stale_term(name, *term, &advice));
    }
    Ok(())
}

/// Marks as refused the first claim for an instance that its replicaset neither declares nor hears, since that would
/// stop all writes. A cluster with no topology takes any claim. The txn's patches must be resolved.
///
/// The check has no guard. It catches slips, and the alert `unknown_claim` covers an instance that leaves later.
pub(super) fn refuse_unknown_instance(data: &Data, txn: &mut Txn) {
    let is_claim = |op: &TxnOp| matches!(op.standard(), Some(Standard::Claim { .. }));
    // A txn with a refused op fails anyway, and its later patches are not resolved.
    if !txn.ops.iter().any(is_claim) || txn.ops.iter().any(|op| op.refusal.is_some()) {
        return;
    }
    let writes = txn.ops.iter().filter(|op| op.verb() != Verb::Check);
    let written: HashMap<&str, &TxnOp> = writes.map(|op| (&*op.name, op)).collect();
    let value_after = |name: String| match written.get(&*name) {
        Some(op) => op.sets_value().then(|| Json::trusted(&op.value)),
        None => Some(data.section(&name)?.value.clone()),
    };
    let mut topologies = HashMap::new();
    let refused = txn.ops.iter().enumerate().find_map(|(index, op)| {
        let Standard::Claim { cluster, replicaset } = op.standard()? else {
            return None;
        };
        let read = || {
            value_after(format!("clusters/{cluster}/topology"))?
                .decode::<Topology>()
                .ok()
        };
        let topology = topologies.entry(cluster).or_insert_with(read).as_ref()?;
        let instance = Json::trusted(&op.value).decode::<Claim>().ok()?.instance;
        let declared = topology.replicasets.get(replicaset);
        let report = value_after(format!("clusters/{cluster}/instances/{instance}"));
        let report = report.and_then(|report| report.decode::<Report>().ok());
        if declared.is_some_and(|declared| declared.instances.contains_key(&instance))
            || report.is_some_and(|report| report.replicaset == replicaset)
        {
            return None;
        }
        let message = format!("the topology does not declare {instance:?} in {replicaset:?}, and it does not report");
        let errors = vec![FieldError::new("/instance", message)];
        Some((index, invalid_section(&Name::trusted(&op.name), errors)))
    });
    if let Some((index, refusal)) = refused {
        txn.ops[index] = std::mem::take(&mut txn.ops[index]).refused(&refusal);
    }
}
