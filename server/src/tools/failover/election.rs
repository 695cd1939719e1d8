//! Decides from a replicaset's sections whether its master is gone, and who may replace it. Every sidecar, and the
//! command line, comes to the same answer.

use std::cmp::Reverse;

use waypost_api::{FailoverMode, InstanceState};

use super::replicaset::{Change, Election, ManagedClaim, Peer, Replicaset};

/// What has to happen for the replicaset to have a master.
pub(super) enum Outlook<'a> {
    /// Nothing: it has one, or gets one without an election.
    Steady,
    /// An election should begin, for this reason.
    Begin(String),
    /// The election waits for votes, or for the fence.
    Waiting,
    Won(&'a Peer),
    /// A person has to decide, for this reason.
    Blocked(String),
}

/// `is_cooling_down` says that the last automatic failover is too recent for another.
pub(super) fn outlook<'a>(set: &'a Replicaset, claim: &ManagedClaim, is_cooling_down: bool) -> Outlook<'a> {
    if let Some(Change::Election(election)) = &claim.change {
        return match predict(set, claim, election) {
            Err(why) => Outlook::Blocked(why),
            Ok(winner) if is_complete(set, claim, election) => Outlook::Won(winner),
            Ok(_) => Outlook::Waiting,
        };
    }
    let Some(evidence) = why_master_is_gone(set, claim) else {
        return Outlook::Steady;
    };
    // An election takes the replicas from a master that may be alive, so none begins unless it can be won.
    match predict(set, claim, &Election::default()) {
        Err(why) => Outlook::Blocked(why),
        Ok(winner) if is_cooling_down && winner.name != claim.master => {
            Outlook::Blocked("the last automatic failover is within the cool-down".into())
        }
        Ok(_) => Outlook::Begin(evidence),
    }
}

/// Whether the master's process is known to have ended since it was chosen.
pub(super) fn has_lost_its_run(master: &Peer, claim: &ManagedClaim) -> bool {
    master.is_stopped() || master.run().is_some_and(|run| Some(run) != claim.run.as_ref())
}

/// Returns the evidence that the claimed master cannot go on, if there is any.
pub(super) fn why_master_is_gone(set: &Replicaset, claim: &ManagedClaim) -> Option<String> {
    let name = &claim.master;
    let Some(master) = set.peer(name) else {
        return Some(format!("{name} has left the topology"));
    };
    // An address that is no replica's may be another spelling of the master's.
    let mut upstreams = set.others(name).filter_map(Peer::upstream);
    let is_heard = upstreams.any(|upstream| set.others(name).all(|replica| replica.address != *upstream));
    match master.state() {
        _ if !master.is_stopped() && has_lost_its_run(master, claim) => Some(format!("{name} has restarted")),
        InstanceState::Down if !is_heard => Some(format!("{name} is down")),
        InstanceState::Unknown if !is_heard => Some(format!("{name} does not report, and no replica hears it")),
        _ => None,
    }
}

/// Returns the instance that wins `election` if the reports stay as they are, or why none can.
pub(super) fn predict<'a>(set: &'a Replicaset, claim: &ManagedClaim, election: &Election) -> Result<&'a Peer, String> {
    let master = &claim.master;
    if election.is_forced {
        return choose_by_force(set, claim, election);
    }
    let winner = choose(set, claim, election.to.as_deref())?;
    let can_leave = |peer: &Peer| {
        let is_controlled = peer.run().is_some() && (peer.name == *master || peer.position().is_some());
        peer.is_stopped() || is_controlled
    };
    if !is_fenced(set, claim, can_leave) {
        return Err(format!(
            "{master} may still take writes, and too few of its replicas report to stop that"
        ));
    }
    if winner.name != *master && !election.is_manual && set.failover.mode != FailoverMode::Auto {
        return Err(format!(
            "its mode is manual; 'waypost failover' would promote {}",
            winner.name
        ));
    }
    Ok(winner)
}

/// Whether the master can take no write, given the instances that `has_left`. Either it has stopped by itself, or the
/// replicas that may still follow it are fewer than it needs.
fn is_fenced(set: &Replicaset, claim: &ManagedClaim, has_left: impl Fn(&Peer) -> bool) -> bool {
    let may_follow = set.others(&claim.master).filter(|replica| !has_left(replica)).count();
    set.peer(&claim.master).is_some_and(&has_left) || may_follow < claim.min_replicas
}

/// Whether every instance that reports has voted, and the master is fenced.
fn is_complete(set: &Replicaset, claim: &ManagedClaim, election: &Election) -> bool {
    let all_have_voted = set.peers.iter().all(|peer| {
        // A sidecar with no driver cannot vote, which matters only if its database is writable.
        peer.has_voted(set.version) || (peer.status.is_none() && !peer.is_master())
    });
    let has_left = |peer: &Peer| peer.has_voted(set.version) && peer.status.as_ref().is_some_and(|it| it.is_fenced);
    // A forced election cannot prove the fence. It still gives a master that is alive the time to notice.
    let has_waited = election.is_forced
        && set
            .others(&claim.master)
            .filter(|peer| peer.is_candidate())
            .all(has_left);
    all_have_voted && (has_waited || is_fenced(set, claim, has_left))
}

/// Whether `peer` is known to have the master's writes up to the bound on lag: the claim lists this very run of it.
fn is_witness(peer: &Peer, claim: &ManagedClaim) -> bool {
    let listed = if peer.name == claim.master {
        claim.run.as_ref()
    } else {
        claim.in_sync.get(&peer.name)
    };
    peer.is_candidate() && listed.is_some() && peer.run() == listed
}

/// Chooses the furthest instance among those that have all the writes that must survive.
fn choose<'a>(set: &'a Replicaset, claim: &ManagedClaim, to: Option<&str>) -> Result<&'a Peer, String> {
    let master = set.peer(&claim.master).filter(|master| master.is_candidate());
    let witnesses: Vec<&Peer> = set.peers.iter().filter(|peer| is_witness(peer, claim)).collect();
    let are_all_back = set.peers.iter().all(|peer| peer.position().is_some());
    let required = match master {
        Some(master) if is_witness(master, claim) => vec![master],
        _ if !witnesses.is_empty() => witnesses,
        // The master has restarted from what it had saved, which may be old. So the winner must also have all that the
        // others have. A Redis that has loaded its append-only file is at offset 0, and cannot be compared at all.
        Some(master) if !master.is_empty() && are_all_back => {
            let has_history =
                |peer: &Peer| !peer.is_empty() && peer.position().is_some_and(|position| position.offset > 0);
            let others = set
                .others(&master.name)
                .filter(|peer| peer.is_candidate() && has_history(peer));
            others.chain([master]).collect()
        }
        Some(_) if set.peers.iter().all(|peer| peer.is_candidate() && peer.is_empty()) => Vec::new(),
        _ => {
            let bound = humantime::format_duration(set.failover.max_lag());
            return Err(format!(
                "no replica that reports is known to be within {bound} of {}",
                claim.master
            ));
        }
    };
    let pool = containing(set, &required)?;
    furthest(&pool, to, set.peer(&claim.master)).ok_or_else(|| "no instance can be promoted".into())
}

/// Returns the instances that a forced election may promote: `to`, or else those that have data.
pub(super) fn forcible<'a>(set: &'a Replicaset, to: Option<&str>) -> Vec<&'a Peer> {
    let is_offered = |peer: &&Peer| peer.is_candidate() && to.is_none_or(|to| to == peer.name);
    let mut pool: Vec<&Peer> = set.peers.iter().filter(is_offered).collect();
    if pool.iter().any(|peer| !peer.is_empty()) {
        pool.retain(|peer| !peer.is_empty());
    }
    pool
}

fn choose_by_force<'a>(set: &'a Replicaset, claim: &ManagedClaim, election: &Election) -> Result<&'a Peer, String> {
    let mut pool = forcible(set, election.to.as_deref());
    pool.retain(|peer| peer.run().is_some_and(|run| election.accepted_runs.contains(run)));
    let safest = choose(set, claim, None).ok().map(|peer| &*peer.name);
    let winner = pool.iter().copied().find(|peer| Some(&*peer.name) == safest);
    winner
        .or_else(|| furthest(&pool, None, set.peer(&claim.master)))
        .ok_or_else(|| {
            let who = election.to.as_deref().unwrap_or("every instance");
            format!("{who} is down, loading or not managed, or has restarted since the failover was forced")
        })
}

/// Returns the candidates that have every write of each of `required`. It fails if there is none.
fn containing<'a>(set: &'a Replicaset, required: &[&Peer]) -> Result<Vec<&'a Peer>, String> {
    let has_all = |peer: &&Peer| peer.is_candidate() && required.iter().all(|other| peer.contains(other));
    let pool: Vec<&Peer> = set.peers.iter().filter(has_all).collect();
    if pool.is_empty() {
        let names: Vec<&str> = required.iter().map(|peer| &*peer.name).collect();
        return Err(format!(
            "the positions of {} do not compare, so each may have writes of its own",
            names.join(" and ")
        ));
    }
    Ok(pool)
}

/// Returns the instance that contains the most others. A tie goes to `preferred`, then to the old `master`, then to
/// its zone, and then to the first name.
fn furthest<'a>(pool: &[&'a Peer], preferred: Option<&str>, master: Option<&Peer>) -> Option<&'a Peer> {
    pool.iter().copied().max_by_key(|peer| {
        (
            pool.iter().filter(|other| peer.contains(other)).count(),
            preferred == Some(&peer.name),
            master.is_some_and(|master| master.name == peer.name),
            master.is_some_and(|master| master.zone == peer.zone),
            Reverse(&peer.name),
        )
    })
}

/// Chooses the master of a replicaset that has no managed claim. Every instance must report, because a silent one may
/// be writable, or hold the only copy of the data.
pub(super) fn first_master(set: &Replicaset) -> Result<&Peer, String> {
    if let Some((peer, why)) = set
        .peers
        .iter()
        .find_map(|peer| Some((peer, peer.status.as_ref()?.refusal.as_ref()?)))
    {
        return Err(format!("{} is not managed: {why}", peer.name));
    }
    for peer in &set.peers {
        let name = &peer.name;
        if !peer.is_candidate() {
            let lack = match (&peer.report, &peer.status) {
                (None, _) => "does not yet",
                (_, None) => "is not managed by a sidecar with --driver",
                _ => "is down or loading",
            };
            return Err(format!(
                "its first master is chosen once all instances report, and {name} {lack}"
            ));
        }
        if let Some(upstream) = peer.upstream()
            && !set.peers.iter().any(|other| other.address == *upstream)
        {
            return Err(format!(
                "{name} replicates from {upstream}, which is not the address of any of its instances"
            ));
        }
    }
    let holders: Vec<&Peer> = set.peers.iter().filter(|peer| !peer.is_empty()).collect();
    let masters: Vec<&Peer> = set.peers.iter().filter(|peer| peer.is_master()).collect();
    match (&masters[..], holders.first()) {
        ([master], Some(holder)) if master.is_empty() => Err(format!(
            "{} is writable and empty, while {} has data",
            master.name, holder.name
        )),
        ([master], _) => match holders
            .iter()
            .find(|peer| !peer.hears(master) && !master.contains(peer))
        {
            Some(peer) => Err(format!(
                "{} is writable, and its position does not compare with that of {}",
                master.name, peer.name
            )),
            None => Ok(master),
        },
        ([first, second, ..], _) => Err(format!("{} and {} are both writable", first.name, second.name)),
        ([], _) => {
            let preferred = set.claimed.as_deref().or(set.preferred.as_deref());
            furthest(&containing(set, &holders)?, preferred, None).ok_or_else(|| "it has no instances".into())
        }
    }
}

/// Returns the claim with which `winner` takes over from `claim`.
pub(super) fn claim_of(winner: &Peer, set: &Replicaset, claim: &ManagedClaim) -> ManagedClaim {
    let stays_in_sync = |peer: &&Peer| is_witness(peer, claim) && winner.contains(peer);
    let in_sync = set.others(&winner.name).filter(stays_in_sync);
    let failed_over = match &claim.change {
        _ if winner.name == claim.master => claim.failed_over,
        Some(Change::Election(election)) => !election.is_manual,
        _ => false,
    };
    ManagedClaim {
        master: winner.name.clone(),
        run: winner.run().cloned(),
        in_sync: in_sync
            .filter_map(|peer| Some((peer.name.clone(), peer.run()?.clone())))
            .collect(),
        failed_over,
        ..ManagedClaim::default()
    }
}
