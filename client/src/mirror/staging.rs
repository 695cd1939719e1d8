//! Shows a subscriber the candidates of a staged rollout in the place of their sections.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::{Candidate, Commit, Name, Prefix, Section};

use super::{Sections, Update};

/// Turns the sections that the group stores into those that one subscriber should use.
pub(super) struct Staging {
    subscriber: String,
    /// The sections as the group has them, with the candidates.
    pub(super) stored: Sections,
    /// What the subscriber uses in the place of each section that is staged for it. `None` is a staged deletion.
    taken: BTreeMap<Name, Option<Section>>,
}

fn is_candidate(name: &Name) -> bool {
    Candidate::section_of(name.as_str()).is_some()
}

impl Staging {
    pub(super) fn new(subscriber: String) -> Self {
        Self {
            subscriber,
            stored: Sections::default(),
            taken: BTreeMap::new(),
        }
    }

    /// Takes the group's sections after `update`, and returns the subscriber's sections and its update.
    ///
    /// Taking or dropping a candidate is a reset, because a version may then go back, which no commit does.
    pub(super) fn show(&mut self, stored: Sections, update: Option<Update>) -> (Sections, Option<Update>) {
        let may_restage = match &update {
            Some(Update::Commit(commit)) => self.is_concerned_by(commit),
            other => other.is_some(),
        };
        self.stored = stored;
        let mut has_restaged = false;
        if may_restage {
            let taken = self.choose();
            has_restaged = taken != self.taken;
            self.taken = taken;
        }
        let hidden = self.candidates().map(|stored| (&stored.name, None));
        let taken = self.taken.iter().map(|(name, section)| (name, section.as_ref()));
        let shown = self.stored.with(hidden.chain(taken));
        let update = match update {
            Some(Update::Commit(mut commit)) if !has_restaged => {
                commit.changes.retain(|change| !is_candidate(&change.name));
                (!commit.changes.is_empty()).then_some(Update::Commit(commit))
            }
            Some(_) => Some(Update::Reset(shown.clone())),
            None => None,
        };
        (shown, update)
    }

    fn candidates(&self) -> impl Iterator<Item = &Section> {
        let root = Prefix::from(Name::trusted(Candidate::ROOT));
        self.stored.below(&root).filter(|stored| is_candidate(&stored.name))
    }

    /// Whether `commit` changes a candidate, or a section that has one.
    fn is_concerned_by(&self, commit: &Commit) -> bool {
        let is_staged =
            |name: &Name| Candidate::name_for(name.as_str()).is_some_and(|it| self.stored.get(it).is_some());
        let mut names = commit.changes.iter().map(|change| &change.name);
        names.any(|name| is_candidate(name) || is_staged(name))
    }

    /// Returns the candidates that the subscriber should use. A write to one section voids all that were staged with it.
    fn choose(&self) -> BTreeMap<Name, Option<Section>> {
        let candidates: Vec<_> = self.candidates().filter_map(Candidate::read).collect();
        let mut overtaken = BTreeSet::new();
        for (name, candidate) in &candidates {
            if self.stored.get(name).map_or(0, |section| section.version) != candidate.base {
                overtaken.insert(candidate.version);
            }
        }
        let mut taken = BTreeMap::new();
        for (name, candidate) in candidates {
            if candidate.admits(&self.subscriber) && !overtaken.contains(&candidate.version) {
                let as_section = |value| Section::new(name.clone(), candidate.version, value);
                taken.insert(name.clone(), candidate.value.map(as_section));
            }
        }
        taken
    }
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use waypost_api::{Change, Cursor, Json};

    use super::*;

    /// Commits some puts and deletes. Returns what the subscriber then sees, and the kind of its update.
    fn commit(staging: &mut Staging, writes: &[(&str, Option<String>)]) -> String {
        let version = staging.stored.cursor().commit() + 1;
        let change = |(name, value): &(&str, Option<String>)| {
            let previous = staging.stored.get(name).map_or(0, |old| old.version);
            let name = name.parse().unwrap();
            match value {
                Some(value) => Change::put(Section::new(name, version, value.parse::<Json>().unwrap()), previous),
                None => Change::delete(name, version, previous),
            }
        };
        let changes = writes.iter().map(change).collect();
        let mut commit = Commit::new(
            Cursor::default().at(version),
            SystemTime::UNIX_EPOCH,
            String::new(),
            changes,
        );
        let stored = staging.stored.after(&mut commit).unwrap();
        let (shown, update) = staging.show(stored, Some(Update::Commit(commit)));
        let sections = shown
            .iter()
            .map(|it| format!("{}={}@{} ", it.name, it.value, it.version));
        let kind = match update {
            Some(Update::Commit(_)) => "commit",
            Some(_) => "reset",
            None => "nothing",
        };
        sections.collect::<String>() + kind
    }

    fn candidate(version: u64, base: u64, subscriber: &str, value: Option<&str>) -> Option<String> {
        let mut candidate = Candidate::default();
        candidate.version = version;
        candidate.base = base;
        candidate.subscribers = vec![subscriber.into()];
        candidate.value = value.map(|value| value.parse().unwrap());
        Some(Json::encode(&candidate).unwrap().to_string())
    }

    #[test]
    fn candidates_are_taken_together_and_dropped_together() {
        let staging = &mut Staging::new("me".into());
        let value = |text: &str| Some(text.to_owned());
        assert_eq!(
            commit(staging, &[("a", value("1")), ("b", value("1"))]),
            "a=1@1 b=1@1 commit"
        );
        let stage = |version, subscriber| {
            [
                ("@candidates/a", candidate(version, 1, subscriber, Some("null"))),
                ("@candidates/b", candidate(version, 1, subscriber, None)),
                ("@candidates/c", candidate(version, 0, subscriber, Some("1.10"))),
            ]
        };
        assert_eq!(commit(staging, &stage(0, "other")), "a=1@1 b=1@1 nothing");
        assert_eq!(commit(staging, &stage(2, "me")), "a=null@2 c=1.10@2 reset");
        assert_eq!(commit(staging, &[("d", value("4"))]), "a=null@2 c=1.10@2 d=4@4 commit");
        assert_eq!(commit(staging, &[("b", value("5"))]), "a=1@1 b=5@5 d=4@4 reset");
    }
}
