//! Estimates the memory and the stack that a schema takes, without compiling it.

use std::collections::HashSet;

use regex_automata::meta::Regex;
use serde_json::{Map, Value};

/// The most that one pattern keeps of the automaton that it builds as it matches.
pub(super) const PATTERN_CACHE_BYTES: usize = 64 << 10;
/// What any schema takes.
const BASE_BYTES: usize = 16 << 10;
/// What an object takes, as parsed and as compiled.
const OBJECT_BYTES: usize = 2 << 10;
/// What any other value takes beyond its text.
const VALUE_BYTES: usize = 96;
/// The keywords that apply another schema to the same value.
const LINKS: [&str; 11] = [
    "$ref",
    "$dynamicRef",
    "$recursiveRef",
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "dependentSchemas",
    "dependencies",
    "contentSchema",
];

/// Returns every value in `root`, itself included.
fn values(root: &Value) -> impl Iterator<Item = &Value> {
    let mut unvisited = vec![root];
    std::iter::from_fn(move || {
        let value = unvisited.pop()?;
        unvisited.extend(value.as_array().into_iter().flatten());
        unvisited.extend(value.as_object().into_iter().flat_map(Map::values));
        Some(value)
    })
}

/// Counts the objects that apply another schema to the same value. No longer chain can apply to one value.
pub(super) fn links(schema: &Value) -> usize {
    let objects = values(schema).filter_map(Value::as_object);
    objects
        .filter(|object| LINKS.iter().any(|keyword| object.contains_key(*keyword)))
        .count()
}

/// Returns about how many bytes `schema` takes once it is compiled. It stops counting once that is over `enough`.
pub(super) fn compiled_bytes(schema: &Value, enough: usize) -> usize {
    let mut bytes = BASE_BYTES;
    let mut patterns = HashSet::new();
    for value in values(schema) {
        bytes += match value {
            Value::Object(object) => OBJECT_BYTES + object.keys().map(|key| 2 * key.len()).sum::<usize>(),
            other => VALUE_BYTES + other.as_str().map_or(0, |text| 2 * text.len()),
        };
        let of_properties = value["patternProperties"].as_object().into_iter().flat_map(Map::keys);
        for pattern in of_properties.map(String::as_str).chain(value["pattern"].as_str()) {
            if bytes <= enough && patterns.insert(pattern) {
                bytes += pattern_bytes(pattern);
            }
        }
    }
    bytes
}

/// Compiles `pattern` as the validator would, to measure it. Matching takes as much again, up to its cache's limit.
fn pattern_bytes(pattern: &str) -> usize {
    let regex = jsonschema_regex::to_rust_regex(pattern)
        .ok()
        .and_then(|pattern| Regex::new(&pattern).ok());
    regex.map_or(0, |regex| {
        regex.memory_usage() + regex.memory_usage().min(PATTERN_CACHE_BYTES) + VALUE_BYTES
    })
}
