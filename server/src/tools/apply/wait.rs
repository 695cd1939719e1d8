//! Waits until the subscribers of some sections have applied a commit.
//!
//! The subscribers are listed before the write, because one that the new version kills leaves no trace afterwards.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, timeout_at};
use waypost_api::{AckMarks, Cursor, Name, Rollout, Standard};
use waypost_client::{Client, Error};

use crate::tools::{
    acks::{self, covered_by},
    edits::Present,
    report::Faults,
};

/// The subscribers that some sections had before a write.
#[derive(Default)]
pub(crate) struct Subscribers {
    by_section: BTreeMap<Name, SectionSubscribers>,
    /// The names of each subscriber's acks. Every subscriber in `by_section` has an entry.
    acks: BTreeMap<String, BTreeSet<Name>>,
}

/// The subscribers of one section, each with whether it had an ack of that section. A subscriber that follows a prefix
/// has no ack of a section that is new.
type SectionSubscribers = BTreeMap<String, bool>;

/// How far the rollout of one section has got.
enum Progress {
    Applied,
    /// These subscribers have yet to answer.
    Waiting(Vec<String>),
    /// The acks of these subscribers have gone.
    Withdrawn(Vec<String>),
    /// The rollout has failed, for these reasons.
    Failed(Vec<String>),
}

fn progress_of(rollout: &Rollout, version: u64, noted: &SectionSubscribers) -> Progress {
    let name = &rollout.name;
    if rollout.version != version {
        return Progress::Failed(vec![format!(
            "{name:?} was changed again before this change was applied"
        )]);
    }
    if !rollout.failed.is_empty() {
        let refusals = rollout
            .failed
            .iter()
            .map(|ack| format!("{} refused {name:?}: {}", ack.subscriber, ack.error));
        return Progress::Failed(refusals.collect());
    }
    let (gone, waiting): (Vec<String>, Vec<String>) = noted
        .keys()
        .filter(|subscriber| rollout.applied.binary_search(subscriber).is_err())
        .cloned()
        .partition(|subscriber| noted[subscriber] && rollout.behind.binary_search(subscriber).is_err());
    if !gone.is_empty() {
        Progress::Withdrawn(gone)
    } else if !waiting.is_empty() {
        Progress::Waiting(waiting)
    } else {
        Progress::Applied
    }
}

impl Subscribers {
    /// Finds the present subscribers of `names`, which must be sorted.
    pub(super) async fn find(client: &Client, names: &[&Name]) -> Result<Self, Error> {
        debug_assert!(names.is_sorted());
        let mut noted = Self::default();
        for ack in acks::read_around(client, names).await?.1 {
            let Some(Standard::Ack { section, subscriber }) = Standard::of(ack.name.as_str()) else {
                continue;
            };
            noted
                .acks
                .entry(subscriber.into())
                .or_default()
                .insert(ack.name.clone());
            let marks = ack.value.decode().map(|ack| AckMarks::of(&ack)).unwrap_or_default();
            for name in covered_by(names, section, marks) {
                let subscribers = noted.by_section.entry(name.clone()).or_default();
                *subscribers.entry(subscriber.into()).or_default() |= name.as_str() == section;
            }
        }
        Ok(noted)
    }

    /// Returns the number of distinct subscribers.
    pub(crate) fn count(&self) -> usize {
        self.by_section
            .values()
            .flat_map(SectionSubscribers::keys)
            .collect::<BTreeSet<_>>()
            .len()
    }

    /// Whether the section `name` has a subscriber.
    pub(crate) fn follow(&self, name: &Name) -> bool {
        self.by_section.contains_key(name)
    }

    /// Whether `subscriber` still has any of its acks. A subscriber that no longer reads a section takes that one ack
    /// back, and keeps its others.
    async fn is_alive(&self, client: &Client, subscriber: &str) -> Result<bool, Error> {
        let acks = &self.acks[subscriber];
        let sections = acks.iter().filter_map(|ack| Some(ack.as_str().rsplit_once('/')?.0));
        Ok(Present::read(client, sections)
            .await?
            .sections
            .keys()
            .any(|name| acks.contains(name)))
    }

    /// Waits until every subscriber has applied the commit at `written`, and fails if one refuses, vanishes or is late.
    /// `version_of` gives the version that each section has after that commit.
    pub(crate) async fn wait(
        &self,
        client: &Client,
        written: Cursor,
        version_of: impl Fn(&Name) -> u64,
        timeout: Duration,
    ) -> Result<(), Faults> {
        let deadline = Instant::now() + timeout;
        let follow = async |(name, noted): (&Name, &SectionSubscribers)| -> Result<Progress, Error> {
            let version = version_of(name);
            let mut live = client.rollout(name).await?;
            let mut noted = noted.clone();
            live.mirror().wait_for(written).await?;
            loop {
                match progress_of(&live.get(), version, &noted) {
                    Progress::Waiting(_) if timeout_at(deadline, live.changed()).await.is_ok() => {}
                    Progress::Withdrawn(gone) => {
                        for subscriber in gone {
                            if !self.is_alive(client, &subscriber).await? {
                                return Ok(Progress::Failed(vec![format!(
                                    "{subscriber} vanished while it followed {name:?}"
                                )]));
                            }
                            noted.remove(&subscriber);
                        }
                    }
                    progress => return Ok(progress),
                }
            }
        };
        let mut outcomes: FuturesUnordered<_> = self
            .by_section
            .iter()
            .map(async |one| (one.0, follow(one).await))
            .collect();
        let mut faults = Vec::new();
        let timeout = humantime::format_duration(timeout);
        while let Some((name, progress)) = outcomes.next().await {
            match progress.unwrap_or_else(|error| Progress::Failed(vec![format!("cannot follow {name:?}: {error}")])) {
                Progress::Applied | Progress::Withdrawn(_) => {}
                Progress::Waiting(late) => faults.extend(
                    late.iter()
                        .map(|subscriber| format!("{subscriber} has not applied {name:?} after {timeout}")),
                ),
                Progress::Failed(why) => {
                    faults.extend(why);
                    break;
                }
            }
        }
        Faults::check(faults, "the sections stay as they were written")
    }
}
