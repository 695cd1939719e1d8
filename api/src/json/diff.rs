//! Finds a JSON Patch between two values, in time linear in their size for each level.

use std::collections::HashMap;

use super::tree::{child_path, items, members, quote, unquote};
use crate::limits::TXN_OPS;

/// Returns the text of a patch from `old` to `new`, if it finds one of at most `max_bytes`.
pub(super) fn diff(old: &str, new: &str, max_bytes: usize) -> Option<String> {
    let mut diff = Diff::new(max_bytes);
    diff.values("", old, new)?;
    Some(diff.into_text())
}

/// A patch under construction. Its methods return `None` to give up, as when the patch is over its
/// budget.
pub(crate) struct Diff {
    steps: Vec<String>,
    bytes: usize,
    max_bytes: usize,
}

impl Diff {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self {
            steps: Vec::new(),
            bytes: 2,
            max_bytes,
        }
    }

    pub(crate) fn into_text(self) -> String {
        format!("[{}]", self.steps.join(","))
    }

    pub(crate) fn step(&mut self, op: &str, path: &str, value: Option<&str>) -> Option<()> {
        if self.steps.len() == TXN_OPS || self.bytes + value.map_or(0, str::len) > self.max_bytes {
            return None;
        }
        let value = value.map(|value| format!(r#","value":{value}"#)).unwrap_or_default();
        let step = format!(r#"{{"op":"{op}","path":{}{value}}}"#, quote(path));
        self.bytes += step.len() + 1;
        self.steps.push(step);
        if self.bytes <= self.max_bytes { Some(()) } else { None }
    }

    /// Adds the steps for one value: those for its parts, or one replacement if that is shorter.
    pub(crate) fn values(&mut self, path: &str, old: &str, new: &str) -> Option<()> {
        if old == new {
            return Some(());
        }
        let steps_before = self.steps.len();
        let bytes_before = self.bytes;
        let by_parts = match (old.as_bytes().first(), new.as_bytes().first()) {
            (Some(b'{'), Some(b'{')) => self.objects(path, old, new),
            (Some(b'['), Some(b'[')) => self.arrays(path, old, new),
            _ => None,
        };
        let replacement_bytes = new.len() + path.len() + r#"{"op":"replace","path":"","value":},"#.len();
        if by_parts.is_some() && self.bytes - bytes_before <= replacement_bytes {
            return Some(());
        }
        self.steps.truncate(steps_before);
        self.bytes = bytes_before;
        self.step("replace", path, Some(new))
    }

    /// Adds the steps for the members of an object. It gives up where steps cannot produce the new
    /// object's exact text: a step cannot reorder keys, can add a key only at the end, and spells
    /// an added key with the fewest escapes.
    fn objects(&mut self, path: &str, old: &str, new: &str) -> Option<()> {
        let child = |quoted_key: &str| child_path(path, quoted_key);
        let old: Vec<(&str, &str)> = members(old).collect();
        let mut unmatched: HashMap<&str, usize> = old.iter().enumerate().map(|(at, (key, _))| (*key, at)).collect();
        let mut added = Vec::new();
        let mut previous = None;
        for (key, value) in members(new) {
            match unmatched.remove(key) {
                Some(at) if Some(at) < previous || !added.is_empty() => return None,
                Some(at) => {
                    previous = Some(at);
                    if old[at].1 != value {
                        self.values(&child(key), old[at].1, value)?;
                    }
                }
                None if quote(&unquote(key)) != key => return None,
                None => added.push((key, value)),
            }
        }
        // Removals go first, because a key that changed its spelling is both removed and added.
        for (key, _) in old.iter().filter(|(key, _)| unmatched.contains_key(key)) {
            self.step("remove", &child(key), None)?;
        }
        added
            .into_iter()
            .try_for_each(|(key, value)| self.step("add", &child(key), Some(value)))
    }

    /// Adds the steps for the items of an array. It skips the items that the two arrays share at
    /// each end, and pairs up the rest by position.
    fn arrays(&mut self, path: &str, old: &str, new: &str) -> Option<()> {
        let old: Vec<&str> = items(old).collect();
        let new: Vec<&str> = items(new).collect();
        let tail = old
            .iter()
            .rev()
            .zip(new.iter().rev())
            .take_while(|(a, b)| a == b)
            .count();
        let old = &old[..old.len() - tail];
        let new = &new[..new.len() - tail];
        let head = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        for at in head..old.len().max(new.len()) {
            match (old.get(at), new.get(at)) {
                (Some(old), Some(new)) if old == new => {}
                (Some(old), Some(new)) => self.values(&format!("{path}/{at}"), old, new)?,
                (None, Some(new)) => self.step("add", &format!("{path}/{at}"), Some(new))?,
                (_, None) => self.step("remove", &format!("{path}/{}", new.len()), None)?,
            }
        }
        Some(())
    }
}
