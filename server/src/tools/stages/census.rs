//! Works out from the acks what each subscriber has made of some versions.

use std::collections::{BTreeMap, BTreeSet};

use waypost_api::{Ack, AckMarks, LeaseId, Name, Section, Standard};

use crate::tools::acks::covered_by;

/// The subscribers that some sections have at one moment, by name.
pub(super) type Census = BTreeMap<String, Subscriber>;

/// The version that each section should be acknowledged at. It is 0 for a section that should be absent.
pub(super) type Targets = BTreeMap<Name, u64>;

#[derive(Clone, Debug, Default)]
pub(super) struct Subscriber {
    /// Those of the sections that it follows.
    pub(super) sections: BTreeSet<Name>,
    /// Whether it follows candidates. Any other subscriber sees a new value only once that is promoted.
    pub(super) takes_part: bool,
    /// The lease of its acks, which changes when it restarts.
    pub(super) lease: Option<LeaseId>,
    pub(super) answer: AckState,
}

/// A subscriber's answer for all of its sections. A later variant outweighs an earlier one.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum AckState {
    #[default]
    Applied,
    Pending,
    /// It refused a section. The text names the section and the reason.
    Refused(String),
}

pub(super) fn take<'a>(acks: impl IntoIterator<Item = &'a Section>, targets: &Targets) -> Census {
    let names: Vec<&Name> = targets.keys().collect();
    let mut census = Census::new();
    let mut answers = BTreeMap::new();
    for stored in acks {
        let (Some(Standard::Ack { section, subscriber }), Ok(ack)) =
            (Standard::of(stored.name.as_str()), stored.value.decode::<Ack>())
        else {
            continue;
        };
        let marks = AckMarks::of(&ack);
        for name in covered_by(&names, section, marks) {
            let found = census.entry(subscriber.into()).or_default();
            found.sections.insert(name.clone());
            found.takes_part |= marks.stages;
            found.lease.clone_from(&stored.lease);
        }
        answers.insert((subscriber, section), ack);
    }
    for (subscriber, found) in &mut census {
        let answer = |name: &Name| match answers.get(&(subscriber.as_str(), name.as_str())) {
            Some(ack) if ack.version != targets[name] => AckState::Pending,
            Some(Ack { error: Some(why), .. }) => AckState::Refused(format!("{name:?}: {why}")),
            // A subscriber of a prefix has no ack of a section that is absent.
            None if targets[name] != 0 => AckState::Pending,
            _ => AckState::Applied,
        };
        found.answer = found.sections.iter().map(answer).max().unwrap_or_default();
    }
    census
}
