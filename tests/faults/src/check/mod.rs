//! Checks a history. Each check returns its first violation.

mod leases;
mod linearizability;
mod progress;
mod watches;
mod writes;

use std::collections::BTreeMap;

use crate::history::{Commit, History, Sections};

type Verdict = Result<(), String>;
type Check = fn(&History) -> Verdict;

const CHECKS: [(&str, Check); 11] = [
    ("recovery", recovery),
    ("durability", writes::none_is_lost),
    ("refusals", writes::none_applies_that_was_refused),
    ("idempotency", writes::none_applies_twice),
    ("linearizability", linearizability::check),
    ("watches", watches::check),
    ("leases", leases::none_ends_early),
    ("fencing", leases::no_deposed_holder_writes),
    ("digests", digests),
    ("progress", progress::check),
    ("restores", restores),
];

/// Returns the name of each check that fails, with its reason.
pub fn violations(history: &History) -> Vec<(&'static str, String)> {
    CHECKS
        .iter()
        .filter_map(|(name, check)| Some((*name, check(history).err()?)))
        .collect()
}

fn require(claim: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if claim { Ok(()) } else { Err(otherwise()) }
}

fn apply(sections: &mut Sections, commit: &Commit) {
    for (name, value) in &commit.changes {
        match value {
            Some(value) => sections.insert(name.clone(), (commit.number, value.clone())),
            None => sections.remove(name),
        };
    }
}

/// Checks that the group served again once the faults stopped, and held exactly what its commits add up to.
fn recovery(history: &History) -> Verdict {
    require(history.incidents.is_empty(), || history.incidents.join("; "))?;
    let (last, at_the_end) = history.end.as_ref().ok_or("the group did not recover")?;
    let mut sections = Sections::new();
    for number in 1..=*last {
        let (commit, _) = history
            .commits
            .get(&number)
            .ok_or(format!("no member gave commit {number}"))?;
        for (name, details) in &commit.details {
            let previous = sections.get(name).map_or(0, |(version, _)| *version);
            require((details.version, details.previous) == (number, previous), || {
                format!("commit {number} found {name} at version {previous}, and says {details:?}")
            })?;
        }
        apply(&mut sections, commit);
    }
    let differs = sections
        .keys()
        .chain(at_the_end.keys())
        .find(|name| sections.get(*name) != at_the_end.get(*name));
    require(differs.is_none(), || {
        format!("at the end, {differs:?} is not what the commits add up to")
    })
}

/// Checks that all digests at one cursor are equal.
fn digests(history: &History) -> Verdict {
    let mut first = BTreeMap::new();
    for (member, cursor, digest) in &history.digests {
        let (other, theirs) = first.entry(cursor).or_insert((member, digest));
        require(digest == *theirs, || {
            format!("{member} and {other} have different digests at {cursor}")
        })?;
    }
    Ok(())
}

/// Checks that each restore applied whole or not at all, and that its answer was true.
fn restores(history: &History) -> Verdict {
    for restore in &history.restores {
        let is_right = match restore.status {
            Some(200) => restore.is_restored,
            Some(504) | None => restore.is_restored || restore.is_untouched,
            Some(_) => restore.is_untouched,
        };
        require(is_right, || {
            format!("a restore was partial, or its answer was wrong: {restore:?}")
        })?;
    }
    Ok(())
}
