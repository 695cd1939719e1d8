//! The values of a staged rollout, which some subscribers use before everybody does.

use serde::{Deserialize, Deserializer, Serialize};

use crate::{Ack, Json, Name, Prefix, Prefixes, Section, Standard};

/// `@candidates/{section}`: the value that a staged rollout proposes for a section, and who may use it so far.
///
/// A token has the same rights to a candidate as to its section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidate {
    /// The commit that staged it, which is the version to acknowledge. Candidates that were staged together share it.
    ///
    /// The first write cannot know that number, and stores 0. [`Candidate::read`] fills it in.
    pub version: u64,
    /// The section's version when the candidate was staged, or 0 if the section was absent.
    pub base: u64,
    /// How many sections were staged together.
    pub sections: usize,
    /// The size of each stage, such as `1` or `25%`.
    pub stages: Vec<String>,
    /// The stage that is open, counted from 1.
    pub stage: usize,
    /// The subscribers that have been let in by name, sorted.
    pub subscribers: Vec<String>,
    /// Whether every subscriber has been let in.
    pub everyone: bool,
    /// The note for the commit that promotes it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// The new value, or `None` if the section is to be deleted.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
}

/// Reads a field that is there, so that a value of `null` is not taken for a deletion.
fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Json>, D::Error> {
    Json::deserialize(deserializer).map(Some)
}

impl Candidate {
    /// The first segment of every candidate's name.
    pub const ROOT: &'static str = "@candidates";

    /// Returns where the candidate of the section `name` is stored, or `None` if that section cannot be staged. For a
    /// prefix, it returns the prefix of the candidates.
    ///
    /// Services and clusters cannot be staged, because all routers must agree on them.
    pub fn name_for(name: &str) -> Option<Name> {
        let is_routing = Standard::of(name).is_some() && !Prefix::text_matches("schemas", name);
        if is_routing || Prefix::text_matches(Self::ROOT, name) {
            return None;
        }
        format!("{}/{name}", Self::ROOT).parse().ok()
    }

    /// Returns `prefixes` together with the prefixes of their candidates.
    #[doc(hidden)]
    pub fn add_to(prefixes: &Prefixes) -> Prefixes {
        let candidates = prefixes.iter().filter_map(|prefix| Self::name_for(prefix.as_str()));
        prefixes.iter().cloned().chain(candidates.map(Prefix::from)).collect()
    }

    /// Returns the name of the section whose candidate is stored at `name`, if `name` is that of a candidate.
    pub fn section_of(name: &str) -> Option<&str> {
        let section = name.strip_prefix(Self::ROOT)?.strip_prefix('/')?;
        Self::name_for(section).map(|_| section)
    }

    /// Reads a stored candidate, with the name of its section. Returns `None` for any other section.
    pub fn read(stored: &Section) -> Option<(Name, Self)> {
        let name = Self::section_of(stored.name.as_str())?.parse().ok()?;
        let mut candidate: Self = stored.value.decode().ok()?;
        if candidate.version == 0 {
            candidate.version = stored.version;
        }
        Some((name, candidate))
    }

    /// Whether `subscriber` is in a stage that has been opened.
    pub fn admits(&self, subscriber: &str) -> bool {
        self.everyone || self.subscribers.iter().any(|name| name == subscriber)
    }

    /// Returns the version that a subscriber acknowledges once it has taken the candidate. That is 0 for a deletion.
    pub fn acknowledged_as(&self) -> u64 {
        if self.value.is_some() { self.version } else { 0 }
    }
}

/// What a subscriber says about itself in the `meta` of its acks.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AckMarks {
    /// The subscriber reads everything below the name, and so will also answer for a new section there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub prefix: bool,
    /// The subscriber follows candidates, and so can take part in a staged rollout.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub stages: bool,
    /// The subscriber has run once and exited, so nobody should wait for it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub once: bool,
}

impl AckMarks {
    /// Reads the marks of `ack`.
    pub fn of(ack: &Ack) -> Self {
        let marks = ack.meta.as_ref().and_then(|meta| meta.decode().ok());
        marks.unwrap_or_default()
    }

    /// Returns an ack with these marks.
    pub fn ack(self, version: u64, error: Option<String>) -> Ack {
        let mut ack = Ack::new(version, error);
        if self != Self::default() {
            ack.meta = Json::encode(&self).ok();
        }
        ack
    }
}
