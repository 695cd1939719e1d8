//! Checks a set of sections by the group's own rules, with no group.

use std::collections::HashSet;

use waypost_api::{FieldError, Json, Name, Standard};

use super::{
    schemas::Schemas,
    txn::{TxnOp, Verb},
    validate::{NO_SCHEMA_FOR_STANDARD, errors_of_section},
};

/// Returns the faults that each of `sections` would have if they were put into an empty group, in the same order.
pub(crate) fn faults_of_sections(sections: &[(&Name, &Json)]) -> Vec<Vec<FieldError>> {
    let put = |(name, value): &(&Name, &Json)| TxnOp::new(Verb::Put, name.as_str(), value.as_str());
    let ops: Vec<TxnOp> = sections.iter().map(put).collect();
    let schemas = Schemas::default().after(&ops);
    let written: HashSet<&str> = ops.iter().map(|op| &*op.name).collect();
    let faults_of = |op: &TxnOp| {
        let Some(standard) = op.standard() else {
            return errors_of_section(&schemas, op, &written, &|_| true);
        };
        let mut faults = standard.check(&Json::trusted(&op.value));
        match standard {
            Standard::Schema { prefix } if Standard::of(prefix).is_some() => {
                faults.push(FieldError::new("", NO_SCHEMA_FOR_STANDARD));
            }
            Standard::Schema { prefix } => {
                faults.extend(schemas.get(prefix).into_iter().flat_map(|it| it.errors_as_new()))
            }
            Standard::Claim { .. } => {
                faults.push(FieldError::new("", "a claim needs a term, which a file cannot give"))
            }
            _ => {}
        }
        faults
    };
    ops.iter().map(faults_of).collect()
}
