//! Reads and edits compact JSON that has already been checked.

use std::{borrow::Cow, collections::HashMap};

/// A value that is opened only as far as an edit reaches. The rest stays the original text.
pub(super) enum Node<'a> {
    Text(&'a str),
    Array(Vec<Node<'a>>),
    Object(Box<Object<'a>>),
}

#[derive(Default)]
pub(super) struct Object<'a> {
    /// Each key as it was spelt, with its value. A removal leaves `None`, so that the indexes in
    /// `positions` stay right.
    members: Vec<Option<(Cow<'a, str>, Node<'a>)>>,
    /// The index in `members` of each key that is present, by its unquoted text.
    positions: HashMap<Cow<'a, str>, usize>,
}

impl<'a> Object<'a> {
    pub(super) fn get(&mut self, key: &str) -> Option<&mut Node<'a>> {
        self.members[*self.positions.get(key)?].as_mut().map(|(_, value)| value)
    }

    /// Replaces the value of a key in place, or appends the key.
    pub(super) fn set(&mut self, quoted_key: Cow<'a, str>, value: Node<'a>) {
        let key = match &quoted_key {
            Cow::Borrowed(quoted) => unquote(quoted),
            Cow::Owned(quoted) => Cow::Owned(unquote(quoted).into_owned()),
        };
        if let Some(present) = self.get(&key) {
            *present = value;
        } else {
            self.positions.insert(key, self.members.len());
            self.members.push(Some((quoted_key, value)));
        }
    }

    pub(super) fn remove(&mut self, key: &str) -> Option<Node<'a>> {
        self.members[self.positions.remove(key)?].take().map(|(_, value)| value)
    }
}

impl<'a> Node<'a> {
    /// Turns the text of an array or object into its parts.
    pub(super) fn open(&mut self) -> &mut Self {
        match *self {
            Self::Text(text) if text.starts_with('[') => *self = Self::Array(items(text).map(Self::Text).collect()),
            Self::Text(text) if text.starts_with('{') => {
                let mut object = Object::default();
                members(text).for_each(|(key, value)| object.set(key.into(), Self::Text(value)));
                *self = Self::Object(Box::new(object));
            }
            _ => {}
        }
        self
    }

    pub(super) fn duplicate(&self) -> Self {
        match self {
            Self::Text(text) => Self::Text(text),
            Self::Array(items) => Self::Array(items.iter().map(Self::duplicate).collect()),
            Self::Object(object) => {
                let mut copy = Object::default();
                object
                    .members
                    .iter()
                    .flatten()
                    .for_each(|(key, value)| copy.set(key.clone(), value.duplicate()));
                Self::Object(Box::new(copy))
            }
        }
    }

    pub(super) fn write(&self, out: &mut String) {
        match self {
            Self::Text(text) => out.push_str(text),
            Self::Array(items) => {
                out.push('[');
                for (position, item) in items.iter().enumerate() {
                    if position > 0 {
                        out.push(',');
                    }
                    item.write(out);
                }
                out.push(']');
            }
            Self::Object(object) => {
                out.push('{');
                for (position, (key, value)) in object.members.iter().flatten().enumerate() {
                    if position > 0 {
                        out.push(',');
                    }
                    out.push_str(key);
                    out.push(':');
                    value.write(out);
                }
                out.push('}');
            }
        }
    }
}

/// The size of one value.
pub(super) struct Extent {
    pub(super) bytes: usize,
    /// How many arrays and objects it nests.
    pub(super) depth: usize,
}

/// Measures the value that `text` starts with.
pub(super) fn measure(text: &str) -> Extent {
    let bytes = text.as_bytes();
    let mut at = 0;
    let mut depth = 0;
    let mut deepest = 0;
    while let Some(byte) = bytes.get(at) {
        match byte {
            b',' | b':' | b']' | b'}' if depth == 0 => break,
            b']' | b'}' => depth -= 1,
            b'[' | b'{' => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            b'"' => {
                at += 1;
                while let Some(byte) = bytes.get(at).filter(|byte| **byte != b'"') {
                    at += if *byte == b'\\' { 2 } else { 1 };
                }
            }
            _ => {}
        }
        at += 1;
    }
    Extent {
        bytes: at.min(bytes.len()),
        depth: deepest,
    }
}

/// The items of an array. Given an object, it yields keys and values in turn.
pub(crate) fn items(container: &str) -> impl Iterator<Item = &str> {
    let mut rest = container.get(1..).unwrap_or_default();
    std::iter::from_fn(move || {
        let (item, after) = rest.split_at_checked(measure(rest).bytes)?;
        rest = after.get(1..)?;
        if item.is_empty() { None } else { Some(item) }
    })
}

/// The quoted keys of an object, with their values.
pub(crate) fn members(object: &str) -> impl Iterator<Item = (&str, &str)> {
    let mut parts = items(object);
    std::iter::from_fn(move || Some((parts.next()?, parts.next()?)))
}

/// The JSON Pointer of the member `quoted_key` of the object at `path`.
pub(crate) fn child_path(path: &str, quoted_key: &str) -> String {
    format!("{path}/{}", unquote(quoted_key).replace('~', "~0").replace('/', "~1"))
}

pub(crate) fn unquote(quoted: &str) -> Cow<'_, str> {
    if quoted.contains('\\') {
        Cow::Owned(serde_json::from_str(quoted).unwrap_or_default())
    } else {
        Cow::Borrowed(quoted.get(1..quoted.len().saturating_sub(1)).unwrap_or_default())
    }
}

pub(crate) fn quote(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

/// Cuts a user's text to the length that an error message should repeat.
pub(super) fn abridged(text: &str) -> &str {
    &text[..text.floor_char_boundary(200)]
}

pub(super) fn write_pretty(text: &str, level: usize, out: &mut String) {
    let is_object = text.starts_with('{');
    if text.len() == 2 || !(is_object || text.starts_with('[')) {
        return out.push_str(text);
    }
    let new_line = |out: &mut String, level: usize| out.extend(["\n", &"  ".repeat(level)]);
    out.push(if is_object { '{' } else { '[' });
    for (position, part) in items(text).enumerate() {
        if is_object && position % 2 == 1 {
            out.push_str(": ");
        } else {
            if position > 0 {
                out.push(',');
            }
            new_line(out, level + 1);
        }
        write_pretty(part, level + 1, out);
    }
    new_line(out, level);
    out.push(if is_object { '}' } else { ']' });
}
