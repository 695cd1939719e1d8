//! Makes a member a voter of a running group, and keeps the group's record of its addresses current.
//!
//! The joiner asks again and again, and each time the leader takes the next step from the membership as it now is. So a
//! crash of either, at any step, only delays the join.

use std::collections::BTreeSet;

use anyhow::{Context, bail, ensure};

use super::{backoff::Backoff, bootstrap::name_is_taken, changes::ChangeLock, local::LocalMember, roster};
use crate::{
    raft::{CallError, CallKind, Membership, MembershipChange},
    state::features::MAX_LEVEL,
    transport::messages::{Join, Peer, Request, Response},
};

#[derive(Debug, PartialEq)]
enum Step {
    Change(MembershipChange),
    /// Make these the voters, once the joiner has caught up.
    Promote(BTreeSet<u64>),
    Done,
}

/// Returns the members with the joiner's name and another id. They are its earlier lives, whose disks were emptied.
fn predecessors(membership: &Membership, joiner: &Peer) -> impl Iterator<Item = Peer> {
    membership
        .peers()
        .filter(|peer| peer.id != joiner.id && peer.node.name == joiner.node.name)
}

fn next_step(membership: &Membership, joiner: &Peer) -> Step {
    let mut voters = membership.voters();
    let predecessors: BTreeSet<u64> = predecessors(membership, joiner).map(|peer| peer.id).collect();
    let stale_learners = &predecessors - &voters;
    if !stale_learners.is_empty() {
        return Step::Change(MembershipChange::RemoveLearners(stale_learners));
    }
    match membership.node(joiner.id) {
        None => Step::Change(MembershipChange::AddLearner(joiner.clone())),
        Some(known) if *known != joiner.node => Step::Change(MembershipChange::UpdateNode(joiner.clone())),
        Some(_) if voters.contains(&joiner.id) => Step::Done,
        Some(_) => {
            voters.insert(joiner.id);
            Step::Promote(&voters - &predecessors)
        }
    }
}

/// Returns once the group has this member as a voter, at its present addresses.
pub(super) async fn join(member: &LocalMember, changes: &ChangeLock) {
    let me = Peer {
        id: member.id,
        node: member.config.node(),
    };
    let request = Join {
        id: me.id,
        node: me.node.clone(),
        feature_level: MAX_LEVEL,
    };
    let mut backoff = Backoff::new("join the group");
    while next_step(&member.membership(), &me) != Step::Done {
        match ask_leader(member, changes, &request).await {
            Ok(()) => backoff.wait("this member is catching up").await,
            Err(error) => backoff.wait(&error.to_string()).await,
        }
    }
}

/// Asks the leader for the next step, once.
async fn ask_leader(member: &LocalMember, changes: &ChangeLock, join: &Join) -> anyhow::Result<()> {
    let raft = member.raft().await;
    let request = || Request::Join(join.clone());
    if raft.leader().is_some() {
        return match raft
            .call_leader(CallKind::Admin)
            .attempt(request, || admit(changes, join))
            .await
        {
            Ok(_) | Err(CallError::Busy) => Ok(()),
            Err(error) => Err(error.into()),
        };
    }
    // No leader talks to a member that is not in the group yet, so it must ask its peers who leads.
    let own_group = Some(member.dialer.group());
    let mut profiles = member.peer_profiles().await;
    profiles.retain(|profile| profile.bootstrap.as_ref().map(|bootstrap| bootstrap.group) == own_group);
    let leader = profiles
        .into_iter()
        .find_map(|profile| profile.leader)
        .context("no peer knows a leader")?;
    member.dialer.client(&leader).call(request()).await?;
    Ok(())
}

/// Takes one step, on the leader, towards making the sender of `join` a voter.
pub(super) async fn admit(changes: &ChangeLock, join: &Join) -> anyhow::Result<Response> {
    let guard = changes.acquire().await?;
    let member = guard.member;
    let joiner = Peer {
        id: join.id,
        node: join.node.clone(),
    };
    let level = member.applied.peek().feature_level;
    ensure!(
        join.feature_level >= level,
        "the group is at feature level {level}; upgrade this member to join it"
    );
    ensure!(
        !member.applied.removed_members().contains(&joiner.id),
        "this member has been removed"
    );
    for Peer { id, node } in predecessors(&guard.membership, &joiner) {
        for address in [&node.peer_address, member.dialer.address_of(&node)] {
            if id == member.id || member.dialer.answers_as(address, id).await {
                bail!(name_is_taken(&node.name));
            }
        }
    }
    match next_step(&guard.membership, &joiner) {
        Step::Done => return Ok(Response::Done(())),
        Step::Change(change) => guard.leadership.change_membership(change).await?,
        Step::Promote(voters) if guard.leadership.has_caught_up(joiner.id) => {
            tracing::info!(
                member = joiner.node.name,
                "a learner has caught up, and becomes a voter"
            );
            guard
                .leadership
                .change_membership(MembershipChange::SetVoters(voters))
                .await?;
            roster::record(&guard, "").await;
        }
        Step::Promote(_) => {}
    }
    Ok(Response::Pending(()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::records::Node;

    #[test]
    fn a_joiner_learns_first_and_then_takes_its_predecessors_place() {
        let node = |name: &str| Node {
            name: name.into(),
            ..Node::default()
        };
        let joiner = Peer { id: 9, node: node("c") };
        let step = |voters: [u64; 3], nodes: &[(u64, &str)]| {
            let nodes = nodes.iter().map(|(id, name)| (*id, node(name))).collect();
            next_step(&Membership::new(voters.into(), nodes), &joiner)
        };
        let [a, b, c, new_c] = [(1, "a"), (2, "b"), (3, "c"), (9, "c")];
        assert_eq!(
            step([1, 2, 3], &[a, b, c, (8, "c")]),
            Step::Change(MembershipChange::RemoveLearners([8].into()))
        );
        assert_eq!(
            step([1, 2, 3], &[a, b, c]),
            Step::Change(MembershipChange::AddLearner(joiner.clone()))
        );
        assert_eq!(step([1, 2, 3], &[a, b, c, new_c]), Step::Promote([1, 2, 9].into()));
        assert_eq!(step([1, 2, 9], &[a, b, new_c]), Step::Done);
    }
}
