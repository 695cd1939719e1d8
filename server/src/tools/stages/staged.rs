//! The writes that start, advance and end a staged rollout. Each is one guarded commit.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, bail, ensure};
use waypost_api::{Candidate, Code, HistoryEntry, Name, Section, Written};
use waypost_client::{Client, Error, Txn};

use super::census::{self, AckState, Targets};
use crate::tools::{
    acks,
    edits::{Edit, Present},
};

/// The most bytes of a reason that go into a commit's note.
const MAX_REASON_BYTES: usize = 400;

/// The candidates that were staged together. There is at least one.
pub(crate) struct Staged {
    entries: BTreeMap<Name, Entry>,
}

struct Entry {
    /// The name and the version of the section that holds the candidate.
    place: Name,
    stored_version: u64,
    candidate: Candidate,
}

impl Staged {
    /// Stores the value of each edit as a candidate like `first`. It fails if a section has changed, or is staged already.
    pub(super) async fn start(client: &Client, edits: &[Edit], first: &Candidate) -> anyhow::Result<Self> {
        let mut txn = client.txn().note(format!("stage {} of a rollout", first.stage));
        let mut entries = BTreeMap::new();
        for edit in edits {
            let place = Candidate::name_for(edit.name.as_str()).context("a section cannot be staged")?;
            let mut candidate = first.clone();
            candidate.base = edit.previous();
            candidate.value.clone_from(&edit.new);
            txn = txn
                .check(&edit.name, candidate.base)
                .put(&place, &candidate)
                .if_version(0);
            let entry = Entry {
                place,
                stored_version: 0,
                candidate,
            };
            entries.insert(edit.name.clone(), entry);
        }
        let version = match txn.await {
            Err(Error::Refused(problem)) if problem.code == Code::VersionMismatch => match problem.name {
                Some(place) if Candidate::section_of(place.as_str()).is_some() => {
                    bail!("{place:?} exists; abort its rollout, or delete it if it is no candidate")
                }
                _ => bail!("a section was changed just now, so nothing was written; look again"),
            },
            written => written?.cursor.commit(),
        };
        for entry in entries.values_mut() {
            entry.stored_version = version;
            entry.candidate.version = version;
        }
        Ok(Self { entries })
    }

    /// Sorts stored sections into the rollouts that they are the candidates of.
    fn group(sections: impl IntoIterator<Item = Section>) -> Vec<Self> {
        let mut rollouts = BTreeMap::<u64, BTreeMap<Name, Entry>>::new();
        for stored in sections {
            if let Some((name, candidate)) = Candidate::read(&stored) {
                let entry = Entry {
                    place: stored.name,
                    stored_version: stored.version,
                    candidate,
                };
                rollouts.entry(entry.candidate.version).or_default().insert(name, entry);
            }
        }
        rollouts.into_values().map(|entries| Self { entries }).collect()
    }

    /// Reads the candidates at or below `names`. A server that does not grant them is of a release that stages nothing.
    pub(crate) async fn around(client: &Client, names: impl Iterator<Item = &Name>) -> Result<Vec<Self>, Error> {
        let places: BTreeSet<Name> = names.filter_map(|name| Candidate::name_for(name.as_str())).collect();
        if places.is_empty() {
            return Ok(Vec::new());
        }
        match Present::read(client, places).await {
            Err(error) if error.code() == Some(Code::Forbidden) => Ok(Vec::new()),
            present => Ok(Self::group(present?.sections.into_values())),
        }
    }

    /// Reads the rollout that the section `name` is staged in, as far as the token may read it.
    pub(crate) async fn of(client: &Client, name: &Name) -> Result<Option<Self>, Error> {
        let has_name = |staged: &Self| staged.entries.contains_key(name);
        let own = Self::around(client, [name].into_iter())
            .await?
            .into_iter()
            .find(has_name);
        match own {
            Some(own) if own.entries.len() < own.first().sections => {
                let all = client.snapshot([Candidate::ROOT]).await?.sections;
                Ok(Self::group(all).into_iter().find(has_name))
            }
            own => Ok(own),
        }
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        self.entries.keys()
    }

    /// Returns one of the candidates, for the fields that they share.
    pub(super) fn first(&self) -> &Candidate {
        let entry = self.entries.values().next().expect("a rollout has a candidate");
        &entry.candidate
    }

    /// Returns the versions that a subscriber acknowledges once it has taken the candidates.
    pub(super) fn targets(&self) -> Targets {
        let entries = self.entries.iter();
        entries
            .map(|(name, entry)| (name.clone(), entry.candidate.acknowledged_as()))
            .collect()
    }

    /// Returns a line for each subscriber that refuses a candidate.
    pub(crate) async fn refusals(&self, client: &Client) -> Result<Vec<String>, Error> {
        let (_, acks) = acks::read_around(client, &Vec::from_iter(self.names())).await?;
        let mut lines = Vec::new();
        for (name, subscriber) in census::take(&acks, &self.targets()) {
            if let AckState::Refused(what) = subscriber.answer {
                lines.push(format!("{name} refused {what}"));
            }
        }
        Ok(lines)
    }

    /// Returns a txn that holds only if no section and no candidate has changed.
    fn guard(&self, client: &Client) -> Txn {
        self.entries.iter().fold(client.txn(), |txn, (name, entry)| {
            txn.check(name, entry.candidate.base)
                .check(&entry.place, entry.stored_version)
        })
    }

    /// Fails with `version_mismatch` if somebody has written a section or ended the rollout.
    pub(super) async fn check(&self, client: &Client) -> Result<(), Error> {
        self.guard(client).dry_run().await.map(drop)
    }

    /// Opens a stage, which lets in `subscribers`, or everyone if that is `None`.
    pub(super) async fn open(
        &mut self,
        client: &Client,
        stage: usize,
        subscribers: Option<Vec<String>>,
    ) -> Result<(), Error> {
        let patch = serde_json::json!({
            "version": self.first().version,
            "stage": stage,
            "everyone": subscribers.is_none(),
            "subscribers": subscribers.unwrap_or_default(),
        });
        let mut txn = client.txn().note(format!("stage {stage} of a rollout"));
        for (name, entry) in &self.entries {
            txn = txn.check(name, entry.candidate.base);
            txn = txn.merge(&entry.place, &patch).if_version(entry.stored_version);
        }
        let version = txn.await?.cursor.commit();
        self.entries
            .values_mut()
            .for_each(|entry| entry.stored_version = version);
        Ok(())
    }

    /// Fails unless these are all the candidates that were staged together. Ending only some would mix old and new values.
    pub(crate) fn check_whole(&self) -> anyhow::Result<()> {
        let sections = self.first().sections;
        ensure!(
            self.entries.len() >= sections,
            "{sections} sections were staged together, and only {} are left or readable; use a token that covers them all, or --abort --force",
            self.entries.len()
        );
        Ok(())
    }

    /// Makes the candidates current, and removes them. It fails if a section has been written since it was staged.
    pub(crate) async fn promote(&self, client: &Client) -> Result<Written, Error> {
        let mut txn = client.txn();
        for (name, entry) in &self.entries {
            txn = match &entry.candidate.value {
                Some(value) => txn.put(name, value),
                None => txn.delete(name),
            };
            txn = txn.if_version(entry.candidate.base);
            txn = txn.delete(&entry.place).if_version(entry.stored_version);
        }
        if let Some(note) = &self.first().note {
            txn = txn.note(note);
        }
        txn.await
    }

    /// Removes the candidates, so that every subscriber returns to the current values. Returns `None` if the rollout has
    /// ended already.
    pub(crate) async fn abort(&self, client: &Client, reason: &str) -> Result<Option<Written>, Error> {
        let note = format!(
            "rollout aborted: {}",
            &reason[..reason.floor_char_boundary(MAX_REASON_BYTES)]
        );
        loop {
            // The candidates are read again, because a stage may have been opened, or another rollout started.
            let rollouts = Self::around(client, self.names()).await?;
            let Some(left) = rollouts.iter().find(|it| it.first().version == self.first().version) else {
                return Ok(None);
            };
            let delete = |txn: Txn, entry: &Entry| txn.delete(&entry.place).if_version(entry.stored_version);
            match left.entries.values().fold(client.txn().note(&note), delete).await {
                Err(error) if error.code() == Some(Code::VersionMismatch) => {}
                result => return result.map(Some),
            }
        }
    }

    /// Returns the commit that opened the present stage.
    pub(crate) async fn last_step(&self, client: &Client) -> Result<Option<HistoryEntry>, Error> {
        let entry = self.entries.values().next().expect("a rollout has a candidate");
        Ok(client.history(&entry.place).await?.history.into_iter().next())
    }

    /// Reads the sections as they are now.
    pub(crate) async fn current(&self, client: &Client) -> Result<Present, Error> {
        Present::read(client, self.names()).await
    }

    /// Whether the sections in `present` have the staged values.
    pub(super) fn is_promoted(&self, present: &Present) -> bool {
        let value_of = |name| present.sections.get(name).map(|section: &Section| &section.value);
        self.entries
            .iter()
            .all(|(name, entry)| value_of(name) == entry.candidate.value.as_ref())
    }

    /// Returns a line for each section in `present` that has been written since it was staged.
    pub(crate) fn overtaken(&self, present: &Present) -> Vec<String> {
        let describe = |(name, entry): (&Name, &Entry)| match present.sections.get(name) {
            None if entry.candidate.base != 0 => {
                Some(format!("{name:?} was deleted during the rollout, and stays deleted"))
            }
            Some(Section { version, .. }) if *version != entry.candidate.base => Some(format!(
                "{name:?} was written during the rollout, in commit {version}, and that value stays"
            )),
            _ => None,
        };
        self.entries.iter().filter_map(describe).collect()
    }
}
