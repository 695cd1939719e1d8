//! Reads and follows the sections of one replicaset, and writes its claim.

use std::{convert::Infallible, sync::Arc, time::Duration};

use tokio::{sync::watch, time::sleep};
use waypost_api::{Code, Cursor, DeclaredReplicaset, Json, Section, Topology};
use waypost_client::{Client, Error, MirrorBuilder, Sections};

use super::replicaset::{ManagedClaim, Replicaset};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// One replicaset in a group.
pub(crate) struct Store<'a> {
    pub(crate) client: &'a Client,
    pub(crate) cluster: &'a str,
    pub(crate) replicaset: &'a str,
}

/// The sections of a replicaset at one cursor.
#[derive(Clone)]
pub(super) struct ReplicasetSnapshot {
    sections: Sections,
    /// It is `None` if the topology does not have the replicaset.
    pub(super) declared: Option<Arc<DeclaredReplicaset>>,
}

/// A claim that this process has written, and that its view may not have yet.
pub(super) struct OwnClaim {
    cursor: Cursor,
    section: Section,
}

impl Store<'_> {
    fn topology_name(&self) -> String {
        format!("clusters/{}/topology", self.cluster)
    }

    fn claim_name(&self) -> String {
        format!("clusters/{}/leaders/{}", self.cluster, self.replicaset)
    }

    pub(super) fn report_name(&self, instance: &str) -> String {
        format!("clusters/{}/instances/{instance}", self.cluster)
    }

    pub(super) fn has_topology(&self, view: &ReplicasetSnapshot) -> bool {
        view.sections.get(self.topology_name()).is_some()
    }

    /// Returns the replicaset in `view`, if it is managed. `own` stands in for a claim that the view has yet to get.
    pub(super) fn managed(&self, view: &ReplicasetSnapshot, own: Option<&OwnClaim>) -> Option<Replicaset> {
        let claim = match own {
            Some(own) if view.sections.cursor() < own.cursor => Some(&own.section),
            _ => view.sections.get(self.claim_name()),
        };
        Replicaset::new(view.declared.as_ref()?, claim, |name| {
            view.sections.get(self.report_name(name))
        })
    }

    /// Returns the sections that matter, as far as `view` shows. The reports of other replicasets are left out, since a
    /// large cluster has thousands.
    fn names_for(&self, view: &ReplicasetSnapshot) -> Vec<String> {
        let mut names = vec![self.topology_name()];
        if let Some(declared) = view.declared.as_ref().filter(|declared| declared.failover.is_some()) {
            let claimed = self.managed(view, None).and_then(|set| set.claimed);
            let undeclared = claimed.filter(|claimed| !declared.instances.contains_key(claimed));
            names.push(self.claim_name());
            names.extend(
                declared
                    .instances
                    .keys()
                    .chain(&undeclared)
                    .map(|name| self.report_name(name)),
            );
        }
        names
    }

    /// Keeps `views` current. Returns only if the group refuses a read, or cannot be reached at the start.
    pub(super) async fn follow(&self, views: &watch::Sender<Option<ReplicasetSnapshot>>) -> Result<Infallible, Error> {
        let mut names = vec![self.topology_name()];
        loop {
            // A claim from a group that is gone could never be changed, so a new group is believed at once.
            let mirror = self.client.mirror(&names[0]).without_old_data();
            let mirror = match names[1..].iter().fold(mirror, MirrorBuilder::prefix).await {
                Err(Error::Unavailable(_)) if views.borrow().is_some() => {
                    sleep(RETRY_INTERVAL).await;
                    continue;
                }
                result => result?,
            };
            let mut updates = mirror.updates();
            let mut topology = None;
            let mut declared = None;
            loop {
                let sections = mirror.sections();
                let current = sections.get(self.topology_name()).map(|section| section.value.clone());
                if current != topology {
                    let decoded = current.as_ref().and_then(|value| value.decode::<Topology>().ok());
                    declared = decoded
                        .and_then(|mut all| all.replicasets.remove(self.replicaset))
                        .map(Arc::new);
                    topology = current;
                }
                let view = ReplicasetSnapshot {
                    sections,
                    declared: declared.clone(),
                };
                let needed = self.names_for(&view);
                if needed != names {
                    names = needed;
                    break;
                }
                views.send_replace(Some(view));
                updates.recv().await;
            }
        }
    }

    /// Whether the claim is still as it is in `set`, by a linearizable read.
    pub(super) async fn is_current(&self, set: &Replicaset) -> Result<bool, Error> {
        let claim = self.client.get(self.claim_name()).await?;
        Ok(claim.map_or(0, |claim| claim.version) == set.version)
    }

    /// Replaces the claim of `set` with `next`. Returns `None` if the claim has changed meanwhile, or with
    /// `checks_reports` if a report has.
    pub(super) async fn write_claim(
        &self,
        set: &Replicaset,
        next: &ManagedClaim,
        checks_reports: bool,
        note: &str,
    ) -> Result<Option<OwnClaim>, Error> {
        let name = self.claim_name();
        let (value, mut term) = set.encode(next);
        let note = &note[..note.floor_char_boundary(1000)];
        let written = loop {
            let mut txn = self
                .client
                .txn()
                .note(note)
                .put(&name, &value)
                .if_version(set.version)
                .term(term);
            if checks_reports {
                txn = set
                    .peers
                    .iter()
                    .fold(txn, |txn, peer| txn.check(self.report_name(&peer.name), peer.version));
            }
            match txn.await {
                Err(error) if error.code() == Some(Code::VersionMismatch) => return Ok(None),
                // A claim that was deleted has left its fence behind.
                Err(Error::Refused(problem)) if problem.code == Code::StaleTerm && problem.term > Some(term) => {
                    term = problem.term.unwrap_or(term).saturating_add(1);
                }
                result => break result?,
            }
        };
        let invalid = |error: &dyn std::error::Error| Error::Invalid(error.to_string());
        let value = Json::encode(&value).map_err(|error| invalid(&error))?;
        let mut section = Section::new(
            name.parse().map_err(|error| invalid(&error))?,
            written.cursor.commit(),
            value,
        );
        section.term = Some(term);
        Ok(Some(OwnClaim {
            cursor: written.cursor,
            section,
        }))
    }
}
