//! A mirror's copy at one cursor, and how commits move it on.

use std::fmt;

use imbl::ordmap::DiffItem;
use waypost_api::{Change, Commit, Cursor, Name, Op, Prefix, Section};

/// The mirrored sections at one cursor. It never changes, and cloning it is cheap.
#[derive(Clone, Default)]
pub struct Sections {
    cursor: Cursor,
    sections: imbl::OrdMap<Name, Section>,
}

/// A commit does not follow from the copy, so the copy is wrong and needs a snapshot.
#[derive(Debug, PartialEq)]
pub(super) struct Diverged;

impl Sections {
    /// The state that this is a copy of.
    pub fn cursor(&self) -> Cursor {
        self.cursor
    }

    /// The section of this name.
    pub fn get(&self, name: impl AsRef<str>) -> Option<&Section> {
        self.sections.get(name.as_ref())
    }

    /// The sections, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = &Section> {
        self.sections.values()
    }

    /// How many sections there are.
    pub fn len(&self) -> usize {
        self.sections.len()
    }

    /// Whether there are no sections.
    pub fn is_empty(&self) -> bool {
        self.sections.is_empty()
    }

    /// Makes a copy from sections that were saved at `cursor`.
    #[doc(hidden)]
    pub fn new(cursor: Cursor, sections: Vec<Section>) -> Self {
        Self {
            cursor,
            sections: sections
                .into_iter()
                .map(|section| (section.name.clone(), section))
                .collect(),
        }
    }

    /// Returns the sections whose names continue `prefix` with a slash.
    #[doc(hidden)]
    pub fn below(&self, prefix: &Prefix) -> impl Iterator<Item = &Section> + use<'_> {
        // '0' is the byte after '/'.
        let names = Name::trusted(&format!("{prefix}/"))..Name::trusted(&format!("{prefix}0"));
        self.sections.range(names).map(|(_, section)| section)
    }

    /// Returns a copy in which each of these names has the given section, or none.
    pub(super) fn with<'a>(&self, edits: impl Iterator<Item = (&'a Name, Option<&'a Section>)>) -> Self {
        let mut edited = self.clone();
        for (name, section) in edits {
            match section {
                Some(section) => edited.sections.insert(name.clone(), section.clone()),
                None => edited.sections.remove(name),
            };
        }
        edited
    }

    pub(crate) fn has_same_sections(&self, other: &Self) -> bool {
        self.sections.ptr_eq(&other.sections)
    }

    /// Returns each section that differs from that in `old`, with `None` for one that is gone. It
    /// skips the parts that the two copies share, so its cost follows the changes.
    pub(crate) fn changes_since<'a>(&'a self, old: &'a Self) -> impl Iterator<Item = (&'a Name, Option<&'a Section>)> {
        old.sections.diff(&self.sections).map(|item| match item {
            DiffItem::Add(name, section)
            | DiffItem::Update {
                new: (name, section), ..
            } => (name, Some(section)),
            DiffItem::Remove(name, _) => (name, None),
        })
    }

    /// The same sections, known to be current up to a later cursor.
    pub(super) fn at(&self, cursor: Cursor) -> Self {
        Self {
            cursor,
            sections: self.sections.clone(),
        }
    }

    /// The sections after `commit`, whose deltas are turned into puts.
    pub(super) fn after(&self, commit: &mut Commit) -> Result<Self, Diverged> {
        let mut next = self.at(commit.cursor);
        for change in &mut commit.changes {
            let old = self.get(&change.name);
            if old.map_or(0, |old| old.version) != change.previous {
                return Err(Diverged);
            }
            if let Some(patch) = change.patch.take() {
                change.value = Some(old.ok_or(Diverged)?.value.patched(&patch).map_err(|_| Diverged)?);
                change.op = Op::Put;
            }
            match (change.op, Change::section(change)) {
                (Op::Put, Some(section)) => next.sections.insert(section.name.clone(), section),
                (Op::Delete, _) => next.sections.remove(&change.name),
                _ => return Err(Diverged),
            };
        }
        Ok(next)
    }
}

impl fmt::Debug for Sections {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sections")
            .field("cursor", &self.cursor)
            .field("sections", &self.sections.len())
            .finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use waypost_api::Json;

    use super::*;

    #[test]
    fn the_changes_between_two_copies_are_exactly_the_sections_that_differ() {
        let mut rng = fastrand::Rng::with_seed(18);
        let mut new = Sections::default();
        for version in 1..1500 {
            let old = new.clone();
            let mut expected = BTreeMap::new();
            let deletes_in_ten = if version / 250 % 2 == 0 { 2 } else { 9 };
            for _ in 0..rng.choice([1, 2, 40]).unwrap() {
                let name: Name = format!("n{}", rng.u32(..2000)).parse().unwrap();
                if rng.u8(..10) < deletes_in_ten {
                    new.sections.remove(&name);
                } else {
                    new.sections
                        .insert(name.clone(), Section::new(name.clone(), version, Json::string("")));
                }
                expected.insert(name.clone(), new.get(&name).cloned());
            }
            expected.retain(|name, section| old.get(name) != section.as_ref());
            let changes = new
                .changes_since(&old)
                .map(|(name, section)| (name.clone(), section.cloned()));
            assert_eq!(BTreeMap::from_iter(changes), expected);
        }
    }
}
