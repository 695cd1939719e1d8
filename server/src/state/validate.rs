//! Validates a txn against the schemas, on the leader.

use std::collections::{BTreeSet, HashSet};

use waypost_api::{Code, FieldError, Json, Name, Section, Standard};

use super::{
    data::Data,
    json_schema::JsonSchema,
    schemas::Schemas,
    sections::Walk,
    txn::{SCHEMA_ROOT, Txn, TxnOp, Verb},
};
use crate::{
    error::ApiError,
    limits::{MAX_FAILING_SECTIONS, MAX_FAULT_BYTES, MAX_SCHEMA_ERRORS},
};

pub(super) const NO_SCHEMA_FOR_STANDARD: &str =
    "a schema judges free-form sections, and that prefix has only standard ones";

/// Marks as refused the first op that would leave a section invalid, by writing either the section or a schema.
///
/// It looks only at the ops before any that is refused already. Their patches must be resolved. `may_read` says
/// whether the caller may learn the rules of the schema with a given name.
pub(super) fn validate(data: &Data, txn: &mut Txn, may_read: &dyn Fn(&str) -> bool) {
    let resolved = txn.ops.iter().take_while(|op| op.refusal.is_none()).count();
    if txn.ops[resolved..].iter().any(|op| op.name.starts_with(SCHEMA_ROOT)) {
        // The txn fails anyway, and which schemas it would have left is not known.
        return;
    }
    let schemas = data.schemas.after(&txn.ops[..resolved]);
    let written: HashSet<&str> = txn
        .ops
        .iter()
        .filter(|op| op.verb() != Verb::Check)
        .map(|op| &*op.name)
        .collect();
    let mut guards = Vec::new();
    let mut refused = None;
    for (index, op) in txn.ops[..resolved].iter().enumerate().filter(|(_, op)| op.sets_value()) {
        let errors = match op.schema_prefix() {
            Some(prefix) if Standard::of(prefix).is_some() => vec![FieldError::new("", NO_SCHEMA_FOR_STANDARD)],
            Some(prefix) => {
                guards.push((index, data.extent(prefix)));
                let schema = schemas.get(prefix);
                schema
                    .map(|schema| errors_of_schema(schema, data.walk(prefix), &written))
                    .unwrap_or_default()
            }
            None => errors_of_section(&schemas, op, &written, may_read),
        };
        if !errors.is_empty() {
            refused = Some((index, invalid_section(&Name::trusted(&op.name), errors)));
            break;
        }
    }
    for (index, extent) in guards {
        txn.ops[index].validated = Some(extent);
    }
    if let Some((index, error)) = refused {
        txn.ops[index] = std::mem::take(&mut txn.ops[index]).refused(&error);
    }
}

/// Returns the faults of the value that `op` writes. `written` has the names that the txn writes.
pub(super) fn errors_of_section(
    schemas: &Schemas,
    op: &TxnOp,
    written: &HashSet<&str>,
    may_read: &dyn Fn(&str) -> bool,
) -> Vec<FieldError> {
    let mut errors = Vec::new();
    for (prefix, schema) in schemas.applying_to(&op.name) {
        // A broken schema that this txn writes is skipped, because its own op is refused for that.
        let name = format!("{SCHEMA_ROOT}{prefix}");
        if written.contains(&*name) && !schema.errors_as_new().is_empty() {
            continue;
        }
        let found = schema.errors_in(&Json::trusted(&op.value));
        if may_read(&name) {
            let credited = |error: FieldError| FieldError::new(error.path, format!("{}, by {name}", error.message));
            errors.extend(found.into_iter().map(credited));
        } else {
            let paths: BTreeSet<String> = found.into_iter().map(|error| error.path).collect();
            let message = "it fails a schema that this token may not read";
            errors.extend(paths.into_iter().map(|path| FieldError::new(path, message)));
        }
        if errors.len() >= MAX_SCHEMA_ERRORS {
            break;
        }
    }
    errors.truncate(MAX_SCHEMA_ERRORS);
    errors
}

/// Returns the faults of a new schema, or else those of the existing `sections` under it. It skips the sections that
/// the txn writes, since their new values are validated by their own ops.
fn errors_of_schema(schema: &JsonSchema, mut sections: Walk, written: &HashSet<&str>) -> Vec<FieldError> {
    let mut errors = schema.errors_as_new();
    if !errors.is_empty() {
        return errors;
    }
    let mut failing = 0;
    sections.resume(|stored| {
        let Section { name, value, .. } = &stored.section;
        if !written.contains(name.as_str()) {
            let found = schema.errors_in(value);
            failing += usize::from(!found.is_empty());
            for error in found {
                errors.push(FieldError::new(
                    error.path,
                    format!("{}, in the section {name:?}", error.message),
                ));
            }
        }
        failing < MAX_FAILING_SECTIONS
    });
    errors.truncate(MAX_SCHEMA_ERRORS);
    errors
}

/// Returns the refusal of a section with these faults, of which there must be at least one.
/// It lists as many as fit into [`MAX_FAULT_BYTES`].
pub(super) fn invalid_section(name: &Name, mut errors: Vec<FieldError>) -> ApiError {
    let first = format!("{}: {}", errors[0].path, errors[0].message);
    let others = if errors.len() > 1 {
        format!(" (the first of {} errors)", errors.len())
    } else {
        String::new()
    };
    let detail = format!("{name:?} is not valid: {}{others}", first.trim_start_matches(": "));
    let mut bytes = 0;
    errors.retain(|error| {
        bytes += serde_json::to_string(error).map_or(0, |json| json.len() + 1);
        bytes <= MAX_FAULT_BYTES
    });
    ApiError::new(Code::InvalidSection, detail)
        .about(name)
        .with(|problem| problem.errors = errors)
}
