//! Who has applied a section's current version.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    patch::ViewPatch,
    query::{Sealed, ViewQuery, prefixes, read, set},
};
use crate::{Ack, Name, NameError, Prefixes, Section, Standard, Topology};

/// A section's subscribers by what they have made of it. Each list is sorted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Rollout {
    /// The section.
    pub name: Name,
    /// Its current version, or 0 if it is absent.
    pub version: u64,
    /// Whether enough have applied it, and none is behind, missing or failed.
    pub done: bool,
    /// Those that have applied the current version.
    pub applied: Vec<String>,
    /// Those whose last word was of another version.
    pub behind: Vec<String>,
    /// For a topology, the declared instances that have said nothing.
    pub missing: Vec<String>,
    /// Those that could not apply the current version.
    pub failed: Vec<FailedAck>,
}

/// A subscriber that could not apply a version.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct FailedAck {
    /// The subscriber.
    pub subscriber: String,
    /// Its reason.
    pub error: String,
}

/// Says which section's rollout to show, and when it counts as done.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct RolloutQuery {
    name: Name,
    /// How many subscribers must have applied the current version.
    pub expect: u64,
}

impl RolloutQuery {
    /// The rollout of the section `name` to at least one subscriber.
    pub fn new(name: &str) -> Result<Self, NameError> {
        Ok(Self {
            name: name.parse()?,
            expect: 1,
        })
    }

    /// The section's name.
    pub fn name(&self) -> &Name {
        &self.name
    }

    /// Whether the view depends on the section `name`. Its prefixes cover more than that.
    #[doc(hidden)]
    pub fn concerns(&self, name: &Name) -> bool {
        *name == self.name || self.subscriber(name).is_some()
    }

    fn subscriber<'a>(&self, name: &'a Name) -> Option<&'a str> {
        match Standard::of(name.as_str())? {
            Standard::Ack { section, subscriber } if section == self.name.as_str() => Some(subscriber),
            _ => None,
        }
    }
}

/// What is known of one section and its subscribers.
#[derive(Default)]
pub struct RolloutInputs {
    /// The section's version, or `None` if it is absent.
    version: Option<u64>,
    /// For a topology, its instances.
    declared: BTreeSet<String>,
    acks: BTreeMap<String, Ack>,
    changed: BTreeSet<String>,
}

/// Says in which list of a rollout a subscriber belongs.
#[derive(PartialEq)]
enum Standing<'a> {
    Applied,
    Behind,
    Missing,
    Failed(&'a str),
}

impl RolloutInputs {
    fn standing(&self, subscriber: &str) -> Option<Standing<'_>> {
        let Some(ack) = self.acks.get(subscriber) else {
            return self.declared.contains(subscriber).then_some(Standing::Missing);
        };
        Some(match &ack.error {
            _ if ack.version != self.version.unwrap_or(0) => Standing::Behind,
            Some(error) => Standing::Failed(error),
            None => Standing::Applied,
        })
    }
}

impl Sealed for RolloutQuery {}

impl ViewQuery for RolloutQuery {
    type View = Rollout;
    type Inputs = RolloutInputs;

    fn prefixes(&self) -> Prefixes {
        prefixes([self.name.to_string(), format!("acks/{}", self.name)])
    }

    fn empty(&self) -> Rollout {
        Rollout {
            name: self.name.clone(),
            version: 0,
            done: false,
            applied: Vec::new(),
            behind: Vec::new(),
            missing: Vec::new(),
            failed: Vec::new(),
        }
    }

    fn note(&self, inputs: &mut RolloutInputs, name: &Name, section: Option<&Section>) {
        if *name == self.name {
            inputs.version = section.map(|section| section.version);
            inputs.changed.extend(std::mem::take(&mut inputs.declared));
            if let Some(Standard::Topology { .. }) = Standard::of(name.as_str()) {
                let topology: Topology = section.and_then(read).unwrap_or_default();
                let replicasets = topology.replicasets.into_values();
                inputs.declared = replicasets
                    .flat_map(|replicaset| replicaset.instances.into_keys())
                    .collect();
            }
            inputs
                .changed
                .extend(inputs.declared.iter().chain(inputs.acks.keys()).cloned());
        } else if let Some(subscriber) = self.subscriber(name) {
            set(&mut inputs.acks, subscriber, section.and_then(read));
            inputs.changed.insert(subscriber.into());
        }
    }

    fn settle(&self, inputs: &mut RolloutInputs, view: &mut Rollout, patch: &mut ViewPatch) {
        let changed = std::mem::take(&mut inputs.changed);
        let standings: Vec<_> = changed
            .iter()
            .map(|name| (name.as_str(), inputs.standing(name)))
            .collect();
        for (path, list, wanted) in [
            ("/applied", &mut view.applied, Some(Standing::Applied)),
            ("/behind", &mut view.behind, Some(Standing::Behind)),
            ("/missing", &mut view.missing, Some(Standing::Missing)),
        ] {
            let edits = standings
                .iter()
                .map(|(name, standing)| (*name, (*standing == wanted).then(|| (*name).into())));
            patch.edit_sorted(path, list, String::as_str, edits);
        }
        let failures = standings.into_iter().map(|(name, standing)| match standing {
            Some(Standing::Failed(error)) => {
                let (subscriber, error) = (name.into(), error.into());
                (name, Some(FailedAck { subscriber, error }))
            }
            _ => (name, None),
        });
        patch.edit_sorted("/failed", &mut view.failed, |failed| &failed.subscriber, failures);

        let done = inputs.version.is_some()
            && view.behind.is_empty()
            && view.failed.is_empty()
            && view.missing.is_empty()
            && view.applied.len() as u64 >= self.expect;
        patch.set("/version", &mut view.version, inputs.version.unwrap_or(0));
        patch.set("/done", &mut view.done, done);
    }
}
