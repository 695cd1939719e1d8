//! What an operator asks of a member: to leave the group, or to lead it. Neither may lose the quorum.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, bail};
use futures_util::future::join_all;
use openraft::ChangeMembers;
use tokio::time::{Instant, timeout};
use waypost_api::Code;

use super::{
    Group,
    peer::{
        LinkError,
        messages::{Answer, Ask, MemberOrder},
    },
    probe::answers_as,
    replica::Replica,
    retry::Retry,
    types::Membership,
};
use crate::{
    limits::{COMMIT_WAIT, LEADER_WAIT},
    refusal::Refusal,
    state::Outcome,
};

/// A member that takes longer to say who it is does not count as answering.
const ANSWER_WAIT: Duration = Duration::from_secs(1);

impl Group {
    pub(crate) async fn remove_member(&self, name: &str) -> Result<(), Refusal> {
        self.order(MemberOrder { name: name.into(), is_removal: true }).await
    }

    pub(crate) async fn make_leader(&self, name: &str) -> Result<(), Refusal> {
        self.order(MemberOrder { name: name.into(), is_removal: false }).await
    }

    async fn order(&self, order: MemberOrder) -> Result<(), Refusal> {
        self.catch_up().await?;
        let (replica, deadline) = (self.replica().await, Instant::now() + LEADER_WAIT);
        let (mut retry, mut may_apply, mut why) = (Retry::new(replica), false, "there is no leader".to_owned());
        while Instant::now() < deadline {
            if let Some(leader) = retry.leader() {
                let answer = if leader.id == self.id {
                    replica.obey(&order).await.map_err(|why| LinkError::NotDone(why.to_string()))
                } else {
                    replica.link_to(&leader).ask(Ask::Member(order.clone())).await
                };
                match answer {
                    Ok(Answer::Outcome(outcome)) => {
                        return match outcome.into_result() {
                            Err(refusal) if may_apply && refusal.0.code == Code::NotFound => Ok(()),
                            result => result.map(drop),
                        };
                    }
                    Err(LinkError::NotDone(reason)) => why = reason,
                    _ => may_apply = true,
                }
            }
            retry.pause().await;
        }
        let doubt = "the leader was lost while the change was under way; list the members to find out";
        Err(if may_apply { Refusal::new(Code::OutcomeUnknown, doubt) } else { Refusal::unavailable(&why) })
    }
}

/// The voters after `gone` have left.
fn voters_without(
    membership: &Membership,
    gone: &BTreeSet<u64>,
    answering: &BTreeSet<u64>,
) -> Result<BTreeSet<u64>, String> {
    let left: BTreeSet<u64> = membership.voter_ids().filter(|id| !gone.contains(id)).collect();
    let silent: Vec<&str> = left.difference(answering).filter_map(|id| Some(&*membership.get_node(id)?.name)).collect();
    match left.len() {
        0 => Err("it is the only voter".into()),
        count if 2 * silent.len() >= count => Err(format!(
            "the {count} voters that are left would have no quorum, since {} would not answer; start or remove those first",
            silent.join(" and ")
        )),
        _ => Ok(left),
    }
}

impl Replica {
    /// The leader's side. An error means that nothing was done, and that another try may succeed.
    pub(super) async fn obey(&self, order: &MemberOrder) -> anyhow::Result<Answer> {
        let (_one_at_a_time, membership) = self.begin_change().await?;
        let name = &order.name;
        let refuse = |code, detail: String| Ok(Answer::Outcome(Outcome::from(&Refusal::new(code, detail))));
        let named: BTreeSet<u64> =
            membership.nodes().filter(|(_, node)| node.name == *name).map(|(id, _)| *id).collect();
        if named.is_empty() {
            return refuse(Code::NotFound, format!("the group has no member {name:?}; check the name"));
        }
        let answering = self.answering(&membership).await;

        if !order.is_removal {
            match membership.voter_ids().find(|id| named.contains(id) && answering.contains(id)) {
                Some(id) if id == self.id || self.hand_over_to([id]).await == Some(id) => {}
                Some(_) => bail!("{name} did not take the lead"),
                None => {
                    return refuse(
                        Code::Conflict,
                        format!("{name} cannot lead: it is not a voter that answers and has caught up"),
                    );
                }
            }
            return Ok(Answer::Outcome(Outcome::default()));
        }
        let left = match voters_without(&membership, &named, &answering) {
            Ok(left) => left,
            Err(why) => return refuse(Code::Conflict, format!("{name} cannot be removed: {why}")),
        };
        if named.contains(&self.id) {
            self.hand_over_to(&left & &answering)
                .await
                .context("no member took the lead from the one that is to go")?;
            bail!("the lead has moved");
        }
        let learners = &named - &membership.voter_ids().collect();
        let (has_voter, has_learner) = (learners != named, !learners.is_empty());
        let changes = [
            has_learner.then_some(ChangeMembers::RemoveNodes(learners)),
            has_voter.then_some(ChangeMembers::ReplaceAllVoters(left)),
        ];
        for change in changes.into_iter().flatten() {
            if !matches!(timeout(COMMIT_WAIT, self.raft.change_membership(change, false)).await, Ok(Ok(_))) {
                return Ok(Answer::OutcomeUnknown(()));
            }
        }
        tracing::info!(member = name, "removed a member");
        Ok(Answer::Outcome(Outcome::default()))
    }

    /// The members that could be part of a quorum now.
    async fn answering(&self, membership: &Membership) -> BTreeSet<u64> {
        let answers = membership.nodes().map(|(id, node)| async move {
            let answers = timeout(ANSWER_WAIT, answers_as(&self.settings, self.settings.address_of(node), *id));
            let is_up = *id == self.id || (answers.await == Ok(true) && self.has_caught_up(*id));
            is_up.then_some(*id)
        });
        join_all(answers).await.into_iter().flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removal_needs_a_majority_of_the_rest_to_answer() {
        for (size, answering, is_safe) in
            [(1, 1, false), (2, 1, true), (3, 1, false), (3, 2, true), (5, 2, false), (5, 3, true)]
        {
            let membership = Membership::new_with_defaults(vec![(1..=size).collect()], []);
            assert_eq!(
                voters_without(&membership, &[size].into(), &(1..=answering).collect()).is_ok(),
                is_safe,
                "{answering} of {size}"
            );
        }
    }
}
