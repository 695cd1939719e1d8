//! Who has applied a section's current version.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    patch::ViewPatch,
    query::{Sealed, ViewQuery, prefixes, read, set},
};
use crate::{Ack, Candidate, Name, NameError, Prefixes, Section, Standard, Topology};

/// A section's subscribers by what they have made of it. Each list is sorted.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Rollout {
    /// The section.
    pub name: Name,
    /// Its current version, or 0 if it is absent.
    pub version: u64,
    /// Whether enough have applied it, none is behind, missing or failed, and nothing is staged.
    pub done: bool,
    /// Those that have applied the current version.
    pub applied: Vec<String>,
    /// Those whose last word was of another version.
    pub behind: Vec<String>,
    /// For a topology, the declared instances that have said nothing.
    pub missing: Vec<String>,
    /// Those that could not apply the current version.
    pub failed: Vec<FailedAck>,
    /// The staged rollout of a new value, while there is one.
    #[serde(default)]
    pub staged: Option<StagedRollout>,
    /// Those that have applied the staged value.
    #[serde(default)]
    pub staged_applied: Vec<String>,
    /// Those that could not apply the staged value.
    #[serde(default)]
    pub staged_failed: Vec<FailedAck>,
}

/// How far a staged rollout has been opened.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct StagedRollout {
    /// The commit that staged the value.
    pub version: u64,
    /// How many sections were staged together.
    pub sections: usize,
    /// The size of each stage, such as `1` or `25%`.
    pub stages: Vec<String>,
    /// The stage that is open, counted from 1.
    pub stage: usize,
    /// The subscribers that have been let in by name.
    pub subscribers: Vec<String>,
    /// Whether every subscriber has been let in.
    pub everyone: bool,
    /// Whether the section has been written since it was staged. The rollout can then only be aborted.
    pub overtaken: bool,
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
        *name == self.name || self.is_candidate(name) || self.subscriber(name).is_some()
    }

    fn is_candidate(&self, name: &Name) -> bool {
        Candidate::section_of(name.as_str()) == Some(self.name.as_str())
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
    candidate: Option<Candidate>,
    /// Whether the section or its candidate has changed since the view was last settled.
    has_restaged: bool,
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
    StagedApplied,
    StagedFailed(&'a str),
}

impl RolloutInputs {
    fn standing(&self, subscriber: &str) -> Option<Standing<'_>> {
        let Some(ack) = self.acks.get(subscriber) else {
            return self.declared.contains(subscriber).then_some(Standing::Missing);
        };
        let is_staged =
            |candidate: &Candidate| candidate.acknowledged_as() == ack.version && candidate.admits(subscriber);
        Some(match &ack.error {
            error if ack.version != self.version.unwrap_or(0) && self.candidate.as_ref().is_some_and(is_staged) => {
                error.as_deref().map_or(Standing::StagedApplied, Standing::StagedFailed)
            }
            _ if ack.version != self.version.unwrap_or(0) => Standing::Behind,
            Some(error) => Standing::Failed(error),
            None => Standing::Applied,
        })
    }

    fn staged(&self) -> Option<StagedRollout> {
        let candidate = self.candidate.as_ref()?;
        Some(StagedRollout {
            version: candidate.version,
            sections: candidate.sections,
            stages: candidate.stages.clone(),
            stage: candidate.stage,
            subscribers: candidate.subscribers.clone(),
            everyone: candidate.everyone,
            overtaken: candidate.base != self.version.unwrap_or(0),
        })
    }
}

impl Sealed for RolloutQuery {}

impl ViewQuery for RolloutQuery {
    type View = Rollout;
    type Inputs = RolloutInputs;

    fn prefixes(&self) -> Prefixes {
        let candidate = Candidate::name_for(self.name.as_str()).map(|name| name.to_string());
        prefixes(
            [self.name.to_string(), format!("acks/{}", self.name)]
                .into_iter()
                .chain(candidate),
        )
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
            staged: None,
            staged_applied: Vec::new(),
            staged_failed: Vec::new(),
        }
    }

    fn note(&self, inputs: &mut RolloutInputs, name: &Name, section: Option<&Section>) {
        if *name == self.name {
            inputs.version = section.map(|section| section.version);
            inputs.has_restaged = true;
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
        } else if self.is_candidate(name) {
            inputs.candidate = section.and_then(Candidate::read).map(|(_, candidate)| candidate);
            inputs.has_restaged = true;
            inputs.changed.extend(inputs.acks.keys().cloned());
        } else if let Some(subscriber) = self.subscriber(name) {
            set(&mut inputs.acks, subscriber, section.and_then(read));
            inputs.changed.insert(subscriber.into());
        }
    }

    fn settle(&self, inputs: &mut RolloutInputs, view: &mut Rollout, patch: &mut ViewPatch) {
        if std::mem::take(&mut inputs.has_restaged) {
            patch.set("/staged", &mut view.staged, inputs.staged());
        }
        let changed = std::mem::take(&mut inputs.changed);
        let standings: Vec<_> = changed
            .iter()
            .map(|name| (name.as_str(), inputs.standing(name)))
            .collect();
        for (path, list, wanted) in [
            ("/applied", &mut view.applied, Some(Standing::Applied)),
            ("/behind", &mut view.behind, Some(Standing::Behind)),
            ("/missing", &mut view.missing, Some(Standing::Missing)),
            (
                "/staged_applied",
                &mut view.staged_applied,
                Some(Standing::StagedApplied),
            ),
        ] {
            let edits = standings
                .iter()
                .map(|(name, standing)| (*name, (*standing == wanted).then(|| (*name).into())));
            patch.edit_sorted(path, list, String::as_str, edits);
        }
        for (path, list, is_staged) in [
            ("/failed", &mut view.failed, false),
            ("/staged_failed", &mut view.staged_failed, true),
        ] {
            let failures = standings.iter().map(|(name, standing)| match (standing, is_staged) {
                (Some(Standing::Failed(error)), false) | (Some(Standing::StagedFailed(error)), true) => {
                    let failure = FailedAck {
                        subscriber: (*name).into(),
                        error: (*error).into(),
                    };
                    (*name, Some(failure))
                }
                _ => (*name, None),
            });
            patch.edit_sorted(path, list, |failed| &failed.subscriber, failures);
        }

        let done = inputs.version.is_some()
            && view.staged.is_none()
            && view.behind.is_empty()
            && view.failed.is_empty()
            && view.missing.is_empty()
            && view.applied.len() as u64 >= self.expect;
        patch.set("/version", &mut view.version, inputs.version.unwrap_or(0));
        patch.set("/done", &mut view.done, done);
    }
}
