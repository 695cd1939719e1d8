//! A managed replicaset as its sections describe it, with what the sidecars keep in its claim and its reports.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use waypost_api::{
    Address, Claim, DeclaredInstance, DeclaredReplicaset, Failover, InstanceRole, InstanceState, Json, Position,
    Report, Section,
};

/// What the sidecars keep in a claim.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ManagedClaim {
    /// Repeats the claim's instance. If somebody edits that, the rest no longer applies.
    pub(super) master: String,
    /// The run of the master's process that was chosen. A later run may have lost writes, and must be chosen again.
    pub(super) run: Option<String>,
    /// The master refuses writes while it has fewer followers than this. Its own setting is never lower.
    pub(super) min_replicas: usize,
    /// The run of each replica that is within the bound on lag.
    pub(super) in_sync: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) change: Option<Change>,
    /// Whether an automatic failover chose this master.
    pub(super) failed_over: bool,
    /// Why the last switchover was given up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) aborted: Option<String>,
    /// Rises with each write. So each makes a new version, which voids any earlier write that is still on its way.
    pub(super) serial: u64,
}

/// A change of master that is under way.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Change {
    /// The master stops its writes, and `to` takes over once it has them all.
    Switchover { to: String, timeout_ms: u64 },
    /// Every instance detaches, and the furthest takes over.
    Election(Election),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Election {
    /// The instance that wins a tie, or with `is_forced` wins outright.
    pub(super) to: Option<String>,
    /// Whether a person asked for it.
    pub(super) is_manual: bool,
    /// Whether that person accepts lost writes, and vouches that the old master is gone.
    pub(super) is_forced: bool,
    /// The runs that may win by force. One that starts later may be empty, which that person has not accepted.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) accepted_runs: Vec<String>,
}

/// What a sidecar tells the others in its report.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Status {
    /// The run of the database's process, if it answers.
    pub(super) run: Option<String>,
    pub(super) is_stopped: bool,
    pub(super) is_empty: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) vclock_id: Option<String>,
    /// Why the sidecar does not manage the database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) refusal: Option<String>,
    /// The round in which it has voted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) round: Option<u64>,
    /// With a vote: on the master, that it takes no writes; on a replica, that the master has noticed it leave.
    pub(super) is_fenced: bool,
}

/// One instance.
#[derive(Clone, Debug)]
pub(super) struct Peer {
    pub(super) name: String,
    /// Its address in the topology, which stays the same whether or not it reports.
    pub(super) address: Address,
    pub(super) zone: Option<String>,
    pub(super) uuid: Option<String>,
    /// The version of its report, or 0 if it has none.
    pub(super) version: u64,
    pub(super) report: Option<Report>,
    /// It is `None` unless a sidecar with a driver reports.
    pub(super) status: Option<Status>,
}

impl Peer {
    fn new(name: &str, declared: Option<&DeclaredInstance>, section: Option<&Section>) -> Option<Self> {
        let report: Option<Report> = section.and_then(|section| section.value.decode().ok());
        let reported = report.as_ref();
        Some(Self {
            name: name.into(),
            address: declared
                .map(|it| &it.address)
                .or(reported.map(|it| &it.address))?
                .clone(),
            zone: reported
                .and_then(|it| it.zone.clone())
                .or_else(|| declared?.zone.clone()),
            uuid: reported
                .and_then(|it| it.uuid.clone())
                .or_else(|| declared?.uuid.clone()),
            version: section.map_or(0, |section| section.version),
            status: reported.and_then(|it| it.sidecar.as_ref()?.decode().ok()),
            report,
        })
    }

    pub(super) fn run(&self) -> Option<&String> {
        self.status.as_ref()?.run.as_ref()
    }

    pub(super) fn position(&self) -> Option<&Position> {
        self.report.as_ref()?.position.as_ref()
    }

    pub(super) fn state(&self) -> InstanceState {
        match &self.report {
            Some(report) => report.state.unwrap_or(InstanceState::Up),
            None => InstanceState::Unknown,
        }
    }

    pub(super) fn is_master(&self) -> bool {
        self.report
            .as_ref()
            .is_some_and(|report| report.role == InstanceRole::Master)
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_stopped)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.is_empty)
    }

    /// Returns the address that it replicates from, if it has heard from there lately.
    pub(super) fn upstream(&self) -> Option<&Address> {
        self.report.as_ref()?.upstream.as_ref()
    }

    /// Whether it replicates from `master`, and has heard from it lately.
    pub(super) fn hears(&self, master: &Self) -> bool {
        self.upstream() == Some(&master.address)
    }

    /// Whether it certainly has every write of `other`.
    pub(super) fn contains(&self, other: &Self) -> bool {
        self.position()
            .zip(other.position())
            .is_some_and(|(ours, theirs)| ours.contains(theirs))
    }

    pub(super) fn has_voted(&self, round: u64) -> bool {
        self.status.as_ref().is_some_and(|status| status.round == Some(round))
    }

    /// Whether its database could be made master.
    pub(super) fn is_candidate(&self) -> bool {
        let is_managed = self.status.as_ref().is_some_and(|status| status.refusal.is_none());
        is_managed && self.position().is_some() && self.state() != InstanceState::Down
    }
}

/// A replicaset that has `failover` in its topology.
#[derive(Clone, Debug)]
pub(super) struct Replicaset {
    pub(super) failover: Failover,
    /// The declared instances and the claimed one, sorted by name.
    pub(super) peers: Vec<Peer>,
    /// The instance that the topology would like as the first master.
    pub(super) preferred: Option<String>,
    /// The version of the claim, or 0 if there is none.
    pub(super) version: u64,
    pub(super) term: u64,
    /// The instance that the claim names, whoever wrote it.
    pub(super) claimed: Option<String>,
    /// It is `None` if there is no claim, or one that no sidecar wrote.
    pub(super) claim: Option<ManagedClaim>,
    claim_meta: Option<Json>,
}

impl Replicaset {
    /// Returns `None` if the replicaset is not managed. `report_of` finds an instance's report.
    pub(super) fn new<'a>(
        declared: &DeclaredReplicaset,
        claim_section: Option<&Section>,
        report_of: impl Fn(&str) -> Option<&'a Section>,
    ) -> Option<Self> {
        let claim: Option<Claim> = claim_section.and_then(|section| section.value.decode().ok());
        let claimed = claim.as_ref().map(|claim| claim.instance.clone());
        let managed = claim
            .as_ref()
            .and_then(|claim| claim.sidecar.as_ref()?.decode::<ManagedClaim>().ok());
        let mut names: Vec<&String> = declared.instances.keys().chain(&claimed).collect();
        names.sort();
        names.dedup();
        let peer = |name: &String| Peer::new(name, declared.instances.get(name), report_of(name));
        Some(Self {
            failover: declared.failover.clone()?,
            peers: names.into_iter().filter_map(peer).collect(),
            preferred: declared.master.clone(),
            version: claim_section.map_or(0, |section| section.version),
            term: claim_section.and_then(|section| section.term).unwrap_or(0),
            claim: managed.filter(|managed| Some(&managed.master) == claimed.as_ref()),
            claim_meta: claim.and_then(|claim| claim.meta),
            claimed,
        })
    }

    pub(super) fn peer(&self, name: &str) -> Option<&Peer> {
        self.peers.iter().find(|peer| peer.name == name)
    }

    /// Returns the instances other than `master`.
    pub(super) fn others(&self, master: &str) -> impl Iterator<Item = &Peer> {
        self.peers.iter().filter(move |peer| peer.name != master)
    }

    /// Returns the value and the term with which to replace the claim by `next`.
    pub(super) fn encode(&self, next: &ManagedClaim) -> (Claim, u64) {
        let serial = self.claim.as_ref().map_or(0, |claim| claim.serial).wrapping_add(1);
        let mut value = Claim::new(&next.master);
        value.sidecar = Json::encode(&ManagedClaim { serial, ..next.clone() }).ok();
        value.meta = self.claim_meta.clone();
        let is_new_master = self.claimed.as_ref() != Some(&next.master);
        (value, self.term.saturating_add(is_new_master.into()))
    }
}
