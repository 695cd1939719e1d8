//! The immutable map of sections that the state writes and the feed reads.

use std::{
    collections::{BTreeSet, VecDeque},
    ops::Bound,
    sync::Arc,
    time::SystemTime,
};

use waypost_api::{Name, Prefixes, Section, ViewQuery};

use super::stem::NameRange;
use crate::runtime::time_of;

/// The sections by name. Cloning copies a pointer, so a reader can hold all of them and block no write.
pub(crate) type Sections = imbl::OrdMap<Name, Arc<Stored>>;

/// A section, and where its version came from.
#[derive(Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) section: Section,
    pub(crate) origin: Arc<Origin>,
}

/// Who made a commit, when and why.
#[derive(Clone, PartialEq, prost::Message)]
pub(crate) struct Origin {
    /// Unix time by the leader's clock.
    #[prost(uint64, tag = 1)]
    pub(crate) time_ms: u64,
    #[prost(string, tag = 2)]
    pub(crate) author: String,
    #[prost(string, optional, tag = 3)]
    pub(crate) note: Option<String>,
}

impl Origin {
    pub(crate) fn time(&self) -> SystemTime {
        time_of(self.time_ms)
    }
}

/// Returns each `x` for which there is a section under `root/x/`, such as the names of the services. It skips over
/// the sections of each, so its cost follows the number of names.
pub(crate) fn names_under(sections: &Sections, root: &str) -> BTreeSet<String> {
    let root = format!("{root}/");
    let mut names = BTreeSet::new();
    let mut from = root.clone();
    let first_from = |from: &str| {
        sections
            .range::<_, str>((Bound::Excluded(from), Bound::Unbounded))
            .next()
            .map(|(name, _)| name.as_str())
    };
    while let Some(rest) = first_from(&from).and_then(|name| name.strip_prefix(&root)) {
        match rest.split_once('/') {
            Some((name, _)) => {
                // '0' is the byte after '/'.
                from = format!("{root}{name}0");
                names.insert(name.to_owned());
            }
            None => from = format!("{root}{rest}"),
        }
    }
    names
}

/// Whether [`names_under`] would list `name`.
pub(crate) fn has_any_under(sections: &Sections, root: &str, name: &str) -> bool {
    let start = format!("{root}/{name}/");
    let next = sections
        .range::<_, str>((Bound::Excluded(start.as_str()), Bound::Unbounded))
        .next();
    !name.contains('/') && next.is_some_and(|(next, _)| next.as_str().starts_with(&start))
}

/// Computes a view, such as a service, from the sections under its prefixes.
pub(crate) fn compute<Q: ViewQuery>(sections: &Sections, query: &Q) -> Q::View {
    query.compute(
        Walk::new(sections, &query.prefixes())
            .all()
            .iter()
            .map(|stored| &stored.section),
    )
}

/// Visits the sections under some prefixes in name order, and can pause between any two.
pub(crate) struct Walk {
    sections: Sections,
    ranges: VecDeque<NameRange>,
}

impl Walk {
    pub(crate) fn new(sections: &Sections, prefixes: &Prefixes) -> Self {
        Self::over(sections, prefixes.ranges())
    }

    /// `ranges` must be ascending and disjoint.
    pub(crate) fn over(sections: &Sections, ranges: Vec<NameRange>) -> Self {
        Self {
            sections: sections.clone(),
            ranges: ranges.into(),
        }
    }

    /// Offers sections to `take` until it declines one, which the next call offers again.
    /// Returns whether any are left.
    pub(crate) fn resume(&mut self, mut take: impl FnMut(&Arc<Stored>) -> bool) -> bool {
        while let Some((start, end)) = self.ranges.front_mut() {
            let bounds = (start.as_ref().map(String::as_str), end.as_ref().map(String::as_str));
            if let Some((name, _)) = self.sections.range::<_, str>(bounds).find(|(_, stored)| !take(stored)) {
                *start = Bound::Included(name.to_string());
                return true;
            }
            self.ranges.pop_front();
        }
        false
    }

    pub(crate) fn all(mut self) -> Vec<Arc<Stored>> {
        let mut all = Vec::new();
        self.resume(|stored| {
            all.push(stored.clone());
            true
        });
        all
    }
}

/// A second tree of the same sections, for double buffering: readers get one while the other is written.
///
/// A write to a tree that readers can see must copy a path of nodes, and touch every name in them.
/// A write to one that they have let go of copies nothing, so making each change twice is cheaper.
#[derive(Default)]
pub(crate) struct BackBuffer(Sections);

impl BackBuffer {
    pub(crate) fn new(sections: &Sections) -> Self {
        Self(sections.clone())
    }

    /// Takes `sections`, which readers have just been given, and leaves an equal tree in their place.
    /// `changes` are all that was done to them since the last time.
    pub(crate) fn swap(
        &mut self,
        sections: &mut Sections,
        changes: impl IntoIterator<Item = (Name, Option<Arc<Stored>>)>,
    ) {
        std::mem::swap(&mut self.0, sections);
        for (name, stored) in changes {
            match stored {
                Some(stored) => sections.insert(name, stored),
                None => sections.remove(&name),
            };
        }
    }
}
