//! Finds the line of a file at which each part of its value starts.

use std::{collections::HashMap, path::Path};

use granit_parser::{Event, Parser, StrInput};
use serde_json::value::RawValue;
use toml::de::{DeTable, DeValue};

use super::{
    format::Format,
    text::{decode, read_file},
};

/// Where a value starts, and where each of its fields or items does.
#[derive(Clone, Default)]
pub(super) struct Outline {
    /// The line, counted from 0.
    line: usize,
    /// The fields by their keys, or the items by their indexes.
    parts: HashMap<String, Outline>,
}

impl Outline {
    /// Reads the outline of a file that has been parsed before, which bounds its depth. A text file has only its first line.
    pub(super) fn of_file(path: &Path) -> Self {
        let read = || {
            let text = decode(&read_file(path).ok()?).ok()?;
            let breaks: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
            let line_at = |offset: usize| breaks.partition_point(|at| *at < offset);
            match Format::of(path)? {
                Format::Json => Some(of_json(&text, text.trim(), &line_at)),
                Format::Yaml => of_yaml(&mut Parser::new_from_str(&text)),
                Format::Toml => Some(of_toml(
                    &DeValue::Table(DeTable::parse(&text).ok()?.into_inner()),
                    0,
                    &line_at,
                )),
                Format::Text => None,
            }
        };
        read().unwrap_or_default()
    }

    /// Returns the line, counted from 1, of the value at a JSON Pointer. If that is absent, it is the line of the nearest
    /// value around it.
    pub(super) fn line_of(&self, pointer: &str) -> usize {
        let mut outline = self;
        for key in keys_of(pointer) {
            match outline.parts.get(&key) {
                Some(part) => outline = part,
                None => break,
            }
        }
        outline.line + 1
    }
}

/// Splits a JSON Pointer into its keys.
pub(super) fn keys_of(pointer: &str) -> impl Iterator<Item = String> {
    let segments = pointer.split('/').skip(1);
    segments.map(|segment| segment.replace("~1", "/").replace("~0", "~"))
}

fn numbered<T>(items: impl IntoIterator<Item = T>) -> impl Iterator<Item = (String, T)> {
    items
        .into_iter()
        .enumerate()
        .map(|(index, item)| (index.to_string(), item))
}

/// Outlines `value`, which is a slice of `text`.
fn of_json(text: &str, value: &str, line_at: &impl Fn(usize) -> usize) -> Outline {
    let parts: HashMap<String, &RawValue> = match serde_json::from_str::<Vec<&RawValue>>(value) {
        Ok(items) => numbered(items).collect(),
        Err(_) => serde_json::from_str(value).unwrap_or_default(),
    };
    let outline = |(key, part): (String, &RawValue)| (key, of_json(text, part.get(), line_at));
    Outline {
        line: line_at(value.as_ptr().addr() - text.as_ptr().addr()),
        parts: parts.into_iter().map(outline).collect(),
    }
}

fn of_toml(value: &DeValue<'_>, offset: usize, line_at: &impl Fn(usize) -> usize) -> Outline {
    let parts = match value {
        DeValue::Table(table) => table
            .iter()
            .map(|(key, part)| {
                (
                    key.get_ref().to_string(),
                    of_toml(part.get_ref(), key.span().start, line_at),
                )
            })
            .collect(),
        DeValue::Array(items) => numbered(
            items
                .iter()
                .map(|item| of_toml(item.get_ref(), item.span().start, line_at)),
        )
        .collect(),
        _ => HashMap::new(),
    };
    Outline {
        line: line_at(offset),
        parts,
    }
}

fn of_yaml<'a>(events: &mut Parser<'a, StrInput<'a>>) -> Option<Outline> {
    next_yaml_node(events).map(|(_, outline)| outline)
}

/// Outlines the next node, and returns it with its text if it is a scalar. Returns `None` at the end of a sequence or a
/// mapping. What an alias stands for counts as being on the alias's line.
fn next_yaml_node<'a>(events: &mut Parser<'a, StrInput<'a>>) -> Option<(String, Outline)> {
    loop {
        let (event, span) = events.next()?.ok()?;
        let mut text = String::new();
        let mut outline = Outline {
            line: span.start.line().saturating_sub(1),
            parts: HashMap::new(),
        };
        match event {
            Event::Scalar { value, .. } => text = value.to_string(),
            Event::Alias { .. } => {}
            Event::SequenceStart { .. } => outline.parts.extend(numbered(std::iter::from_fn(|| of_yaml(events)))),
            Event::MappingStart { .. } => {
                while let Some((key, Outline { line, .. })) = next_yaml_node(events) {
                    outline.parts.insert(
                        key,
                        Outline {
                            line,
                            ..of_yaml(events)?
                        },
                    );
                }
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => return None,
            _ => continue,
        }
        return Some((text, outline));
    }
}
