//! Carries out an operator's command to remove a member, or to make it the leader. Neither may lose the quorum.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, bail, ensure};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};
use waypost_api::Code;

use super::{
    changes::{ChangeGuard, ChangeLock},
    roster,
};
use crate::{
    error::ApiError,
    limits::{COMMIT_TIMEOUT, LEADER_TIMEOUT},
    raft::{CallError, CallKind, Membership, MembershipChange, RaftNode},
    state::Outcome,
    transport::messages::{MemberCommand, Peer, Request, Response},
};

/// A member that takes longer to answer a probe does not count as available.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);

/// Takes `command` to the leader, and returns what became of it.
pub(super) async fn send(raft: &RaftNode, changes: &ChangeLock, command: &MemberCommand) -> Result<(), ApiError> {
    let mut call = raft.call_leader(CallKind::Admin);
    let deadline = Instant::now() + LEADER_TIMEOUT;
    match call
        .send(
            deadline,
            || Request::Member(command.clone()),
            || serve(changes, command),
        )
        .await
    {
        Ok(Response::Outcome(outcome)) => match outcome.into_result() {
            // An earlier attempt has removed the member.
            Err(error) if error.code() == Code::NotFound && call.may_have_applied() => Ok(()),
            result => result.map(drop),
        },
        Err(error @ (CallError::NotDone(_) | CallError::Busy)) => Err(ApiError::unavailable(&error.to_string())),
        Err(CallError::OutcomeUnknown) | Ok(_) => Err(ApiError::new(
            Code::OutcomeUnknown,
            "the leader was lost while the change was under way; list the members to find out",
        )),
    }
}

/// Carries out `command` on the leader. An error means that nothing was done, and that another try may succeed.
pub(super) async fn serve(changes: &ChangeLock, command: &MemberCommand) -> anyhow::Result<Response> {
    let guard = changes.acquire().await?;
    let name = &command.name;
    // A voter and the learner that is to replace it have the same name.
    let named: BTreeSet<u64> = guard
        .membership
        .peers()
        .filter(|peer| peer.node.name == *name)
        .map(|peer| peer.id)
        .collect();
    if named.is_empty() {
        return Ok(refusal(
            Code::NotFound,
            format!("the group has no member {name:?}; check the name"),
        ));
    }
    if command.is_removal {
        let response = remove(&guard, name, &named).await?;
        if matches!(response, Response::Outcome(_)) {
            roster::record(&guard, &command.author).await;
        }
        Ok(response)
    } else {
        make_leader(&guard, name, &named).await
    }
}

async fn make_leader(guard: &ChangeGuard<'_>, name: &str, named: &BTreeSet<u64>) -> anyhow::Result<Response> {
    let available = available_members(guard).await;
    let Some(&id) = named
        .intersection(&available)
        .find(|id| guard.membership.is_voter(**id))
    else {
        let detail = format!("{name} cannot lead: it is not a voter that answers and has caught up");
        return Ok(refusal(Code::Conflict, detail));
    };
    if id != guard.member.id {
        let new_leader = guard.leadership.transfer([id].into()).await;
        ensure!(new_leader == Some(id), "{name} did not take the lead");
    }
    Ok(Response::Outcome(Outcome::default()))
}

async fn remove(guard: &ChangeGuard<'_>, name: &str, named: &BTreeSet<u64>) -> anyhow::Result<Response> {
    let available = available_members(guard).await;
    let remaining = match voters_without(&guard.membership, named, &available) {
        Ok(remaining) => remaining,
        Err(why) => return Ok(refusal(Code::Conflict, format!("{name} cannot be removed: {why}"))),
    };
    if named.contains(&guard.member.id) {
        // The leader does not remove itself. It hands over, and the caller then asks the new leader.
        let successors = &remaining & &available;
        guard
            .leadership
            .transfer(successors)
            .await
            .context("no member took the lead from the one that is to go")?;
        bail!("the lead has moved");
    }
    let mut changes = Vec::new();
    let voters = guard.membership.voters();
    let learners = named - &voters;
    if !learners.is_empty() {
        changes.push(MembershipChange::RemoveLearners(learners));
    }
    if remaining != voters {
        changes.push(MembershipChange::SetVoters(remaining));
    }
    for change in changes {
        if !matches!(
            timeout(COMMIT_TIMEOUT, guard.leadership.change_membership(change)).await,
            Ok(Ok(()))
        ) {
            return Ok(Response::OutcomeUnknown(()));
        }
    }
    tracing::info!(member = name, "removed a member");
    Ok(Response::Outcome(Outcome::default()))
}

fn refusal(code: Code, detail: String) -> Response {
    Response::Outcome(Outcome::from(&ApiError::new(code, detail)))
}

/// Returns the members that could be part of a quorum now: those that answer, and have caught up.
async fn available_members(guard: &ChangeGuard<'_>) -> BTreeSet<u64> {
    let dialer = &guard.member.dialer;
    let check = |peer: Peer| async move {
        let answers =
            timeout(PROBE_TIMEOUT, dialer.answers_as(dialer.address_of(&peer.node), peer.id)).await == Ok(true);
        (answers && guard.leadership.has_caught_up(peer.id)).then_some(peer.id)
    };
    let others = join_all(guard.member.others().into_iter().map(check)).await;
    others.into_iter().flatten().chain([guard.member.id]).collect()
}

/// Returns the voters that remain after `leaving` have left, or says why those would have no quorum.
fn voters_without(
    membership: &Membership,
    leaving: &BTreeSet<u64>,
    available: &BTreeSet<u64>,
) -> Result<BTreeSet<u64>, String> {
    let remaining = &membership.voters() - leaving;
    if remaining.is_empty() {
        return Err("it is the only voter".into());
    }
    let silent: Vec<&str> = remaining
        .difference(available)
        .filter_map(|id| Some(&*membership.node(*id)?.name))
        .collect();
    if 2 * silent.len() >= remaining.len() {
        return Err(format!(
            "the {} voters that are left would have no quorum, since {} would not answer; start or remove those first",
            remaining.len(),
            silent.join(" and ")
        ));
    }
    Ok(remaining)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_needs_a_majority_of_the_rest_to_answer() {
        for (size, answering, is_safe) in [
            (1, 1, false),
            (2, 1, true),
            (3, 1, false),
            (3, 2, true),
            (5, 2, false),
            (5, 3, true),
        ] {
            let membership = Membership::new(
                (1..=size).collect(),
                (1..=size).map(|id| (id, Default::default())).collect(),
            );
            assert_eq!(
                voters_without(&membership, &[size].into(), &(1..=answering).collect()).is_ok(),
                is_safe,
                "{answering} of {size}"
            );
        }
    }
}
