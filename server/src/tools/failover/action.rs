//! What a sidecar can do in one step, and the claims that it writes.

use super::{
    election,
    replicaset::{Change, Election, ManagedClaim, Peer, Replicaset},
};
use crate::tools::drivers::{Command, Observation};

#[derive(Clone, Debug, PartialEq)]
#[expect(clippy::large_enum_variant, reason = "a sidecar holds one action at a time")]
pub(super) enum Action {
    Run(Command),
    /// Replaces the claim if it is unchanged, and only after that runs `then`.
    Claim {
        next: ManagedClaim,
        /// Whether the reports must be unchanged too, because they were the evidence.
        checks_reports: bool,
        note: String,
        then: Option<Command>,
    },
}

/// Detaches a database that is writable or has an upstream. One that is loading takes no such command.
pub(super) fn detach_if_attached(database: &Observation) -> Option<Action> {
    let is_attached = database.upstream.is_some() && database.position.is_some();
    (database.is_master || is_attached).then_some(Action::Run(Command::Detach))
}

pub(super) fn begin_election(claim: &ManagedClaim, evidence: &str) -> Action {
    Action::Claim {
        next: ManagedClaim {
            change: Some(Change::Election(Election::default())),
            ..claim.clone()
        },
        checks_reports: true,
        note: format!("an election begins: {evidence}"),
        then: None,
    }
}

/// Claims a replicaset that has no managed claim. If a person's claim names another instance than the one that is
/// writable, that becomes a switchover, which loses nothing.
pub(super) fn first_claim(winner: &Peer, set: &Replicaset) -> Action {
    const SWITCHOVER_TIMEOUT_MS: u64 = 5000;
    let mut next = election::claim_of(winner, set, &ManagedClaim::default());
    if winner.is_master()
        && let Some(to) = set.claimed.clone().filter(|claimed| *claimed != winner.name)
    {
        next.change = Some(Change::Switchover {
            to,
            timeout_ms: SWITCHOVER_TIMEOUT_MS,
        });
    }
    Action::Claim {
        next,
        checks_reports: true,
        note: format!("{} is the first master", winner.name),
        then: (!winner.is_master()).then_some(Command::Promote),
    }
}

pub(super) fn take_over(winner: &Peer, set: &Replicaset, claim: &ManagedClaim) -> Action {
    Action::Claim {
        next: election::claim_of(winner, set, claim),
        checks_reports: true,
        note: format!("{} has won the election", winner.name),
        then: Some(Command::Promote),
    }
}

/// Ends a switchover on its target, whose report is behind its database.
pub(super) fn take_over_at(database: &Observation, us: &Peer, set: &Replicaset, claim: &ManagedClaim) -> Action {
    let mut us = us.clone();
    if let Some(report) = &mut us.report {
        report.position.clone_from(&database.position);
    }
    Action::Claim {
        next: election::claim_of(&us, set, claim),
        checks_reports: false,
        note: format!("switchover from {} to {}", claim.master, us.name),
        then: Some(Command::Promote),
    }
}

pub(super) fn abort_switchover(claim: &ManagedClaim, why: String) -> Action {
    Action::Claim {
        note: format!("the switchover is given up: {why}"),
        next: ManagedClaim {
            change: None,
            aborted: Some(why),
            ..claim.clone()
        },
        checks_reports: false,
        then: None,
    }
}
