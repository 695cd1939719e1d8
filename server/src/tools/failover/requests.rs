//! Asks the sidecars for a switchover or a failover, and follows it to its end. The sidecars do the work, so a change
//! that has begun finishes or is undone even if this process dies.

use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use serde::Serialize;
use tokio::{sync::watch, time::timeout};
use waypost_api::InstanceState;

use super::{
    controller::FENCE_TIME,
    election::{self, Outlook},
    replicaset::{Change, Election, ManagedClaim, Peer, Replicaset},
    store::{OwnClaim, ReplicasetSnapshot, Store},
};
use crate::tools::report::Notify;

/// How long the sidecars may take, beyond the time that the change itself needs. It outlasts the default TTL, so the
/// report of a sidecar that has just died is gone by then.
const SIDECAR_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the command waits for the other instances to follow the new master.
const FOLLOW_TIMEOUT: Duration = Duration::from_secs(3);

/// The result of a request.
#[derive(Serialize)]
pub(crate) struct Outcome {
    replicaset: String,
    old: Option<String>,
    new: String,
    term: u64,
}

/// Hands the replicaset from its live master to `to`, or to the best replica. Writes stop for at most `limit`.
pub(crate) async fn switch_over(
    store: Store<'_>,
    to: Option<&str>,
    limit: Duration,
    say: Notify,
) -> anyhow::Result<Outcome> {
    with_session(store, say, async |session| session.switch_over(to, limit).await).await
}

/// Replaces a master that is gone with `to`, or with the furthest replica.
pub(crate) async fn fail_over(
    store: Store<'_>,
    to: Option<&str>,
    is_forced: bool,
    say: Notify,
) -> anyhow::Result<Outcome> {
    let election = Election {
        to: to.map(Into::into),
        is_manual: true,
        is_forced,
        accepted_runs: Vec::new(),
    };
    with_session(store, say, async |session| session.fail_over(&election).await).await
}

async fn with_session(
    store: Store<'_>,
    say: Notify,
    request: impl AsyncFnOnce(&mut Session<'_>) -> anyhow::Result<Outcome>,
) -> anyhow::Result<Outcome> {
    let views = watch::Sender::new(None);
    let mut session = Session {
        store: &store,
        views: views.subscribe(),
        own_claim: None,
        say,
    };
    tokio::select! {
        Err(error) = store.follow(&views) => Err(error.into()),
        outcome = request(&mut session) => outcome,
    }
}

/// Returns the instance that `--to` names.
fn named<'a>(set: &'a Replicaset, name: &str) -> anyhow::Result<&'a Peer> {
    let names = || Vec::from_iter(set.peers.iter().map(|peer| &*peer.name)).join(", ");
    set.peer(name)
        .with_context(|| format!("there is no instance {name:?}; the replicaset has {}", names()))
}

/// Returns why `peer` cannot be promoted at all, if it cannot.
fn unfitness(peer: &Peer) -> Option<String> {
    let problem = match peer.state() {
        _ if peer.is_candidate() => return None,
        InstanceState::Unknown => "does not report",
        InstanceState::Down => "is down",
        InstanceState::Syncing => "is still loading",
        _ => "is not managed by a sidecar with --driver",
    };
    Some(format!("{} {problem}", peer.name))
}

/// Returns why `peer` cannot take over from the live `master`, if it cannot.
fn objection(peer: &Peer, master: &Peer, claim: &ManagedClaim) -> Option<String> {
    let problem = match peer.state() {
        _ if !peer.is_candidate() => return unfitness(peer),
        InstanceState::Syncing => "is still syncing",
        _ if !peer.hears(master) => "does not follow the master",
        _ if claim.in_sync.get(&peer.name) != peer.run() => "has not caught up with the master",
        _ => return None,
    };
    Some(format!("{} {problem}", peer.name))
}

/// Chooses the target of a switchover.
fn target<'a>(set: &'a Replicaset, claim: &ManagedClaim, master: &Peer, to: Option<&str>) -> anyhow::Result<&'a Peer> {
    let offered: Vec<&Peer> = match to {
        Some(name) => vec![named(set, name)?],
        None => set.others(&master.name).collect(),
    };
    ensure!(!offered.is_empty(), "{} has no replica", master.name);
    let able = offered
        .iter()
        .copied()
        .filter(|peer| objection(peer, master, claim).is_none());
    // Positions are reported at different times, so the lags that the master measures say more.
    let lag = |peer: &Peer| {
        master
            .report
            .as_ref()?
            .replica_lags
            .get(peer.report.as_ref()?.replica_id())
            .copied()
    };
    able.min_by_key(|peer| (lag(peer).unwrap_or(0).max(1), peer.zone != master.zone))
        .with_context(|| {
            let objections = offered.iter().filter_map(|peer| objection(peer, master, claim));
            format!("no switchover: {}", Vec::from_iter(objections).join(", and "))
        })
}

/// Returns the claim that asks for `election`, or why the election is refused.
fn plan_failover(set: &Replicaset, election: &Election) -> anyhow::Result<ManagedClaim> {
    let to = election.to.as_deref().map(|name| named(set, name)).transpose()?;
    if let Some(why) = to.and_then(unfitness) {
        bail!("no failover: {why}");
    }
    let mut election = election.clone();
    if election.is_forced {
        let accepted = election::forcible(set, election.to.as_deref());
        election.accepted_runs = accepted.iter().filter_map(|peer| peer.run().cloned()).collect();
    }
    let mut next = match &set.claim {
        Some(claim) => claim.clone(),
        None if election.is_forced => ManagedClaim::default(),
        None => {
            let why = election::first_master(set)
                .err()
                .unwrap_or_else(|| "it is being chosen now".into());
            bail!("the replicaset has had no master yet: {why}. To choose one anyway, add --to and --force");
        }
    };
    let mut is_gone = next.change.is_some() || election::why_master_is_gone(set, &next).is_some();
    if let Some(master) = set.peer(&next.master) {
        ensure!(
            !master.is_master() || is_gone,
            "{} is up; to move a live master, use 'waypost switchover'",
            master.name
        );
        is_gone |= master.run().is_some();
    }
    ensure!(
        is_gone || election.is_forced,
        "a replica still hears {}, so it is probably alive; restart its sidecar, or add --force",
        next.master
    );
    let winner = election::predict(set, &next, &election).map_err(|why| match election.is_forced {
        true => anyhow!("no failover: {why}"),
        false => anyhow!("no failover: {why}. If the master is gone and writes may be lost, add --force"),
    })?;
    if let Some(to) = to.filter(|to| to.name != winner.name) {
        bail!(
            "{} is not known to have all the writes of {}; to lose them, add --force",
            to.name,
            winner.name
        );
    }
    if set.claim.is_none() {
        // A claim has to name somebody. With no run in it, that instance is not trusted until it has won.
        next.master.clone_from(&winner.name);
    }
    next.change = Some(Change::Election(election));
    Ok(next)
}

struct Session<'a> {
    store: &'a Store<'a>,
    views: watch::Receiver<Option<ReplicasetSnapshot>>,
    own_claim: Option<OwnClaim>,
    say: Notify,
}

impl Session<'_> {
    async fn current(&mut self) -> anyhow::Result<Replicaset> {
        let Store {
            cluster, replicaset, ..
        } = self.store;
        let view = self
            .views
            .wait_for(Option::is_some)
            .await?
            .clone()
            .context("there is no view")?;
        ensure!(
            self.store.has_topology(&view),
            "there is no topology of a cluster {cluster:?}"
        );
        ensure!(
            view.declared.is_some(),
            "the topology of {cluster:?} has no replicaset {replicaset:?}"
        );
        let managed = self.store.managed(&view, self.own_claim.as_ref());
        managed.with_context(|| {
            format!("{replicaset} has no \"failover\" in its topology, so its sidecars change no roles")
        })
    }

    /// Waits until `found` returns something for the replicaset. Returns `None` if `limit` passes first.
    async fn until<T>(
        &mut self,
        limit: Duration,
        mut found: impl FnMut(&Replicaset) -> Option<T>,
    ) -> anyhow::Result<Option<T>> {
        let search = async {
            loop {
                if let Some(result) = found(&self.current().await?) {
                    return Ok(result);
                }
                self.views.changed().await?;
            }
        };
        timeout(limit, search).await.ok().transpose()
    }

    /// Writes the claim that `plan` makes, and plans again if the replicaset changes meanwhile. Returns the replicaset
    /// as it was before.
    async fn request(
        &mut self,
        note: &str,
        plan: impl Fn(&Replicaset) -> anyhow::Result<ManagedClaim>,
    ) -> anyhow::Result<Replicaset> {
        loop {
            let set = self.current().await?;
            if let Some(written) = self.store.write_claim(&set, &plan(&set)?, false, note).await? {
                self.own_claim = Some(written);
                return Ok(set);
            }
            timeout(SIDECAR_TIMEOUT, self.views.changed())
                .await
                .context("the view of the replicaset is out of date")??;
        }
    }

    async fn switch_over(&mut self, to: Option<&str>, limit: Duration) -> anyhow::Result<Outcome> {
        let set = self.current().await?;
        if let Some(master) = to.and_then(|name| set.peer(name))
            && master.is_master()
            && set
                .claim
                .as_ref()
                .is_some_and(|claim| claim.master == master.name && claim.change.is_none())
        {
            (self.say)(&format!("{} is the master already", master.name));
            return Ok(self.outcome(&set, &set));
        }
        let plan = |set: &Replicaset| {
            let claim = set
                .claim
                .as_ref()
                .context("the replicaset has had no master yet; see 'waypost topology'")?;
            ensure!(claim.change.is_none(), "another change of master is under way");
            let master = set
                .peer(&claim.master)
                .filter(|master| master.is_master() && master.run() == claim.run.as_ref());
            let master = master.with_context(|| {
                format!(
                    "{} does not report as master; if it is gone, use 'waypost failover'",
                    claim.master
                )
            })?;
            let to = target(set, claim, master, to)?.name.clone();
            let timeout_ms = limit.as_millis() as u64;
            Ok(ManagedClaim {
                change: Some(Change::Switchover { to, timeout_ms }),
                aborted: None,
                ..claim.clone()
            })
        };
        let before = self.request("a switchover is requested", plan).await?;
        let asked = plan(&before)?;
        let (old, Some(Change::Switchover { to, .. })) = (&asked.master, &asked.change) else {
            unreachable!("the plan is a switchover");
        };
        (self.say)(&format!("asked {old} to stop its writes, and {to} to catch up"));
        let is_over = |set: &Replicaset| set.claim.as_ref().filter(|claim| claim.change != asked.change).cloned();
        let Some(after) = self.until(limit + SIDECAR_TIMEOUT, is_over).await? else {
            let withdraw = |set: &Replicaset| match &set.claim {
                Some(claim) if claim.change == asked.change => Ok(ManagedClaim {
                    change: None,
                    ..claim.clone()
                }),
                _ => bail!("the claim changed as the switchover was given up; see 'waypost topology'"),
            };
            self.request("the switchover is withdrawn", withdraw).await?;
            bail!(
                "the sidecar of {old} did not answer, so the switchover is withdrawn; {old} may be read-only until that sidecar runs again"
            );
        };
        match &after.aborted {
            Some(why) if after.master == *old => bail!("the switchover was given up, and {old} stays master: {why}"),
            _ => ensure!(
                after.master == *to,
                "a failover has interrupted the switchover; see 'waypost topology'"
            ),
        }
        (self.say)(&format!("{old} is read-only, and {to} has all of its writes"));
        self.finish(&before, to).await
    }

    async fn fail_over(&mut self, election: &Election) -> anyhow::Result<Outcome> {
        let before = self
            .request("a failover is requested", |set| plan_failover(set, election))
            .await?;
        let say = self.say;
        say("asked every instance to detach, and to report its position");
        let mut voters = Vec::new();
        let result = |set: &Replicaset| {
            let claim = set.claim.as_ref()?;
            if claim.change.is_none() {
                return Some(Ok(claim.master.clone()));
            }
            for peer in set.peers.iter().filter(|peer| peer.has_voted(set.version)) {
                if let (Some(position), false) = (peer.position(), voters.contains(&peer.name)) {
                    say(&format!("{} has detached at {position}", peer.name));
                    voters.push(peer.name.clone());
                }
            }
            match election::outlook(set, claim, false) {
                Outlook::Blocked(why) => Some(Err(anyhow!("the failover is blocked: {why}"))),
                _ => None,
            }
        };
        let winner = self.until(FENCE_TIME + SIDECAR_TIMEOUT, result).await?;
        let winner =
            winner.context("some sidecar has not answered, and the election goes on; see 'waypost topology'")??;
        say(&format!("{winner} has won the election"));
        self.finish(&before, &winner).await
    }

    /// Waits until the claimed instance `new` takes writes, and for a while until the others follow it.
    async fn finish(&mut self, before: &Replicaset, new: &str) -> anyhow::Result<Outcome> {
        let is_promoted = |set: &Replicaset| set.peer(new)?.is_master().then(|| set.clone());
        let after = self.until(SIDECAR_TIMEOUT, is_promoted).await?;
        let after =
            after.with_context(|| format!("{new} is claimed, and does not report master; see its sidecar's log"))?;
        (self.say)(&format!(
            "{new} is the master of {}, at term {}",
            self.store.replicaset, after.term
        ));

        let follows = |set: &Replicaset, peer: &Peer| set.peer(new).is_some_and(|master| peer.hears(master));
        let is_absent = |peer: &Peer| matches!(peer.state(), InstanceState::Down | InstanceState::Unknown);
        let is_settled = |set: &Replicaset| {
            set.others(new)
                .all(|peer| follows(set, peer) || is_absent(peer))
                .then_some(())
        };
        self.until(FOLLOW_TIMEOUT, is_settled).await?;
        let set = self.current().await?;
        for peer in set.others(new) {
            let progress = match (follows(&set, peer), is_absent(peer)) {
                (true, _) => "follows",
                (false, true) => "is down or silent; once it is back, it is told to follow",
                (false, false) => "does not yet follow",
            };
            (self.say)(&format!("{} {progress} {new}", peer.name));
        }
        Ok(self.outcome(before, &after))
    }

    fn outcome(&self, before: &Replicaset, after: &Replicaset) -> Outcome {
        Outcome {
            replicaset: self.store.replicaset.into(),
            old: before.claimed.clone(),
            new: after.claimed.clone().unwrap_or_default(),
            term: after.term,
        }
    }
}
