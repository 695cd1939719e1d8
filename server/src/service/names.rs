//! Lists one level of the tree of names. It skips over what is below that level, so its cost follows the answer.

use std::ops::Bound;

use waypost_api::{NameList, Prefix, Prefixes};

use crate::feed::Snapshot;

/// Which page of which level to list.
pub(crate) struct NameQuery {
    pub(crate) prefix: Prefix,
    /// The page starts after this name, or after all that is under it if it ends with a slash.
    pub(crate) after: Option<String>,
    pub(crate) limit: usize,
}

/// Returns the lowest name that can follow `item`, which is a name, or a prefix with its slash.
fn successor(item: &str) -> String {
    match item.strip_suffix('/') {
        // '0' is the byte after '/'.
        Some(prefix) => format!("{prefix}0"),
        None => format!("{item}\0"),
    }
}

/// Lists the page, from the sections under `readable` alone.
pub(super) fn page(snapshot: &Snapshot, readable: &Prefixes, query: &NameQuery) -> NameList {
    let mut list = NameList::default();
    list.cursor = snapshot.cursor;
    let parent = match query.prefix.as_str() {
        "" => String::new(),
        prefix => format!("{prefix}/"),
    };
    let mut from = query
        .after
        .as_deref()
        .map(successor)
        .unwrap_or_default()
        .max(parent.clone());
    for (start, end) in readable.ranges() {
        if let Bound::Included(start) = start {
            from = from.max(start);
        }
        let is_in_range = |name: &str| match &end {
            Bound::Included(last) => name <= last.as_str(),
            Bound::Excluded(end) => name < end.as_str(),
            Bound::Unbounded => true,
        };
        while let Some((name, _)) = snapshot.sections.get_next(from.as_str())
            && is_in_range(name.as_str())
            && let Some(rest) = name.as_str().strip_prefix(&parent)
        {
            if list.names.len() + list.prefixes.len() == query.limit {
                list.more = true;
                return list;
            }
            match rest.split_once('/') {
                Some((segment, _)) => list.prefixes.push(format!("{parent}{segment}/")),
                None => list.names.push(name.clone()),
            }
            from = successor(list.last().expect("an item has just been added"));
        }
    }
    list
}
