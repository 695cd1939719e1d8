//! Estimates what it would cost to explain why a value fails a schema.
//!
//! For a verdict the library visits a `$ref`'s target once for each part of the value. For the errors
//! it follows every path to that target, and a schema of a few lines can have 2^60 of those. It also gives each error its
//! own copy of the path to its value, and a key in that path can have megabytes.

use jsonschema::{Draft, Registry, uri};
use serde_json::Value;

use crate::limits::MAX_SCHEMA_STEPS;

const BASE: &str = "waypost:///schema";
/// This many bytes of an error's path count as one more step.
const PATH_BYTES_PER_STEP: usize = 64;

/// Whether explaining the faults takes at most [`MAX_SCHEMA_STEPS`]. If that is in doubt, the answer is no.
pub(super) fn is_affordable(schema: &Value, value: &Value) -> bool {
    walk(schema, value).is_some()
}

fn walk(root: &Value, value: &Value) -> Option<()> {
    let draft = Draft::default().detect(root);
    let registry = Registry::new().draft(draft).add(BASE, root).ok()?.prepare().ok()?;
    let resolver = registry
        .resolver(uri::from_str(BASE).ok()?)
        .in_subresource(draft.create_resource_ref(root))
        .ok()?;
    let mut owed = vec![(root, resolver, value, 0)];
    let mut steps_left = MAX_SCHEMA_STEPS;
    while let Some((schema, resolver, value, path_bytes)) = owed.pop() {
        let step = 1 + path_bytes / PATH_BYTES_PER_STEP;
        for (keyword, argument) in schema.as_object().into_iter().flatten() {
            steps_left = steps_left.checked_sub(step)?;
            let target = match (keyword.as_str(), argument.as_str()) {
                ("$ref", Some(target)) => Some(resolver.lookup(target)),
                ("$dynamicRef", Some(target)) => Some(resolver.lookup_dynamic_ref(target)),
                ("$recursiveRef", _) => Some(resolver.lookup_recursive_ref()),
                _ => None,
            };
            if let Some(target) = target {
                let (schema, resolver, _) = target.ok()?.into_inner();
                owed.push((schema, resolver, value, path_bytes));
            }
            for (schema, (key_bytes, part)) in applications(keyword, argument, value) {
                steps_left = steps_left.checked_sub(step)?;
                owed.push((
                    schema,
                    resolver.in_subresource(draft.create_resource_ref(schema)).ok()?,
                    part,
                    path_bytes + key_bytes,
                ));
            }
        }
    }
    Some(())
}

/// A part of a value, with the length of the key that leads to it.
type Part<'v> = (usize, &'v Value);

fn children(value: &Value) -> impl Iterator<Item = Part<'_>> {
    let items = value.as_array().into_iter().flatten().map(|item| (0, item));
    items.chain(
        value
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, member)| (key.len(), member)),
    )
}

/// Returns each schema that a keyword may apply, with the part of the value that it gets.
fn applications<'s, 'v, 'i>(
    keyword: &str,
    argument: &'s Value,
    value: &'v Value,
) -> Box<dyn Iterator<Item = (&'s Value, Part<'v>)> + 'i>
where
    's: 'i,
    'v: 'i,
{
    let schemas = children(argument).map(|(_, schema)| schema);
    match keyword {
        "not" | "if" | "then" | "else" => Box::new([(argument, (0, value))].into_iter()),
        "allOf" | "anyOf" | "oneOf" | "dependentSchemas" | "dependencies" => {
            Box::new(schemas.map(move |schema| (schema, (0, value))))
        }
        "properties" => {
            let members = value.as_object().into_iter().flatten();
            Box::new(members.filter_map(|(key, part)| Some((argument.get(key)?, (key.len(), part)))))
        }
        "items" | "prefixItems" if argument.is_array() => Box::new(schemas.zip(children(value))),
        "patternProperties" => {
            Box::new(schemas.flat_map(move |schema| children(value).map(move |part| (schema, part))))
        }
        "items"
        | "additionalItems"
        | "unevaluatedItems"
        | "contains"
        | "additionalProperties"
        | "unevaluatedProperties" => Box::new(children(value).map(move |part| (argument, part))),
        "propertyNames" => Box::new(children(value).map(move |(key_bytes, _)| (argument, (key_bytes, &Value::Null)))),
        _ => Box::new(std::iter::empty()),
    }
}
