//! How an empty member finds its group, or founds one.
//!
//! It asks every listed peer who it is, again and again, until the answers settle the matter.

use std::time::Duration;

use tokio::time::Instant;

use super::{
    Group,
    peer::messages::{Peer, Profile},
    probe::{confirm_quorum, probe_peers},
};
use crate::storage::records::{Founding, LogEntry, LogId, Membership, Node, Payload, Voters};

/// Paces a loop that waits for other members, and says now and then what it waits for.
pub(super) struct Patience {
    since: Instant,
    report_at: Instant,
}

impl Patience {
    pub(super) fn new() -> Self {
        Self { since: Instant::now(), report_at: Instant::now() + Duration::from_secs(2) }
    }

    pub(super) async fn wait(&mut self, what: &str, why: &str) {
        if Instant::now() >= self.report_at {
            tracing::warn!(reason = why, "waiting to {what}");
            self.report_at = Instant::now() + Duration::from_secs(15);
        }
        tokio::time::sleep((self.since.elapsed() / 10).clamp(Duration::from_millis(25), Duration::from_millis(500)))
            .await;
    }
}

pub(super) fn name_is_taken(name: &str) -> String {
    format!("the group has a member named {name:?} that still answers; stop it, or pass another --name")
}

#[derive(Debug, PartialEq)]
enum Decision {
    /// Found a group of these members.
    Found(Vec<(u64, Node)>),
    /// Enter this group, which lists this member as a founder.
    Enter(Founding),
    /// Join this group, which has this leader.
    Join(Founding, Peer),
    Wait(String),
}

fn decide(me: &Profile, join_only: bool, others: &[(String, anyhow::Result<Profile>)]) -> Decision {
    let profiles = || others.iter().filter_map(|(_, answer)| answer.as_ref().ok());
    let groups = || profiles().filter_map(|profile| Some((profile, profile.founding.as_ref()?)));
    if let Some((_, founding)) = groups().find(|(_, founding)| founding.members.contains_key(&me.id)) {
        return Decision::Enter(founding.clone());
    }
    let led = groups().filter_map(|(profile, founding)| Some((founding, profile.leader.as_ref()?)));
    if let Some((founding, leader)) = led.max_by_key(|(founding, _)| founding.succeeds.len()) {
        if leader.node.name == me.node.name {
            return Decision::Wait(name_is_taken(&me.node.name));
        }
        return Decision::Join(founding.clone(), leader.clone());
    }
    if let Some((profile, _)) = groups().next() {
        return Decision::Wait(format!("the group of {} has no leader", profile.node.name));
    }
    for (name, answer) in others {
        match answer {
            Err(error) => return Decision::Wait(format!("{name} does not answer: {error}")),
            Ok(peer) if peer.node.name != *name => {
                return Decision::Wait(format!("the address of {name} in --peers is answered by {}", peer.node.name));
            }
            Ok(peer) if peer.peers != me.peers => {
                return Decision::Wait(format!("{name} has other names in its --peers: {}", peer.peers.join(",")));
            }
            Ok(_) => {}
        }
    }
    match me.peers.first() {
        _ if join_only => Decision::Wait("no peer is in a group, and --join-only is set".into()),
        Some(lowest) if *lowest != me.node.name => {
            Decision::Wait(format!("{lowest} founds the group, and has not yet"))
        }
        _ => Decision::Found(profiles().chain([me]).map(|profile| (profile.id, profile.node.clone())).collect()),
    }
}

/// Returns the group that this member is to enter.
pub(super) async fn find_group(group: &Group) -> anyhow::Result<Founding> {
    let mut patience = Patience::new();
    loop {
        match decide(&group.profile(), group.settings.join_only, &probe_peers(&group.settings).await) {
            Decision::Found(members) => {
                tracing::info!(members = members.len(), "founding a new group");
                return Ok(Founding {
                    group: super::random_id()?,
                    epoch: super::random_id()?,
                    members: members.into_iter().collect(),
                    succeeds: Vec::new(),
                });
            }
            Decision::Enter(founding) => return Ok(founding),
            // Entering is for good, and a group that has lost its quorum may yet be recovered as another.
            Decision::Join(founding, leader) => {
                match confirm_quorum(group.settings.target(founding.group, leader.id, &leader.node)).await {
                    Ok(()) => return Ok(founding),
                    Err(error) => patience.wait("enter a group", &format!("its leader has no quorum: {error}")).await,
                }
            }
            Decision::Wait(why) => patience.wait("enter a group", &why).await,
        }
    }
}

/// Every founder writes this same entry for itself. So a group lives once a majority has accepted
/// it, whatever becomes of the member that proposed it, and a latecomer disturbs no leader.
pub(super) fn first_entry(founding: &Founding) -> LogEntry {
    let voters = vec![Voters { ids: founding.members.keys().copied().collect() }];
    LogEntry {
        id: LogId { term: 0, index: 0 },
        payload: Some(Payload::Membership(Membership { voters, nodes: founding.members.clone() })),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn empty(id: u64) -> Profile {
        let node = Node { name: format!("n{id}"), ..Node::default() };
        Profile { id, node, peers: vec!["n1".into(), "n2".into(), "n3".into()], ..Profile::default() }
    }

    fn founding(ids: [u64; 3]) -> Founding {
        Founding {
            group: 5,
            epoch: 5,
            members: ids.into_iter().map(|id| (id, Node::default())).collect(),
            succeeds: Vec::new(),
        }
    }

    fn n1_decides(n2: Profile, n3: anyhow::Result<Profile>) -> Decision {
        decide(&empty(1), false, &[("n2".into(), Ok(n2)), ("n3".into(), n3)])
    }

    #[test]
    fn only_the_lowest_name_founds_and_only_when_every_peer_is_empty() {
        assert!(matches!(n1_decides(empty(2), Ok(empty(3))), Decision::Found(members) if members.len() == 3));
        let waits = [
            decide(&empty(2), false, &[("n1".into(), Ok(empty(1))), ("n3".into(), Ok(empty(3)))]),
            decide(&empty(1), true, &[("n2".into(), Ok(empty(2))), ("n3".into(), Ok(empty(3)))]),
            n1_decides(empty(2), Err(anyhow::anyhow!("down"))),
            n1_decides(empty(2), Ok(empty(2))),
            n1_decides(empty(2), Ok(Profile { peers: vec!["n3".into()], ..empty(3) })),
            n1_decides(empty(2), Ok(Profile { founding: Some(founding([9, 8, 3])), ..empty(3) })),
        ];
        for decision in waits {
            assert!(matches!(decision, Decision::Wait(_)), "{decision:?}");
        }
    }

    #[test]
    fn an_empty_member_enters_a_group_that_lists_it_or_has_a_leader() {
        let listed = Profile { founding: Some(founding([1, 2, 3])), ..empty(2) };
        assert_eq!(n1_decides(listed, Err(anyhow::anyhow!("down"))), Decision::Enter(founding([1, 2, 3])));
        let running = Profile { founding: Some(founding([9, 2, 3])), leader: Some(Peer::default()), ..empty(2) };
        assert_eq!(n1_decides(running, Ok(empty(3))), Decision::Join(founding([9, 2, 3]), Peer::default()));
        let led_by_a_namesake = Profile {
            founding: Some(founding([9, 2, 3])),
            leader: Some(Peer { id: 9, node: empty(1).node }),
            ..empty(2)
        };
        assert_eq!(n1_decides(led_by_a_namesake, Ok(empty(3))), Decision::Wait(name_is_taken("n1")));
    }
}
