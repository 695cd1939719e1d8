//! Decides from the members' statuses whether a group needs attention.

use waypost_api::{Member, Role, Status};

/// A member that lacks more log entries than this is seconds behind, even under the heaviest load.
const MAX_LAG_ENTRIES: u64 = 1000;
/// A longer round trip is a third of the default election timeout, and makes every write slow.
const MAX_ROUND_TRIP_US: u64 = 100_000;
/// The alert rules use the same part of the quota.
const MAX_QUOTA_PERCENT: u64 = 85;

fn statuses(members: &[Member]) -> impl Iterator<Item = &Status> {
    members.iter().filter_map(|member| member.status.as_ref())
}

/// Returns the status of the member that leads in the latest term.
pub(crate) fn leader(members: &[Member]) -> Option<&Status> {
    statuses(members)
        .filter(|status| status.role == Role::Leader)
        .max_by_key(|status| status.term)
}

/// Returns the members' own warnings, each after its member's name.
pub(crate) fn warnings(members: &[Member]) -> impl Iterator<Item = String> {
    statuses(members).flat_map(|status| {
        status
            .warnings
            .iter()
            .map(|warning| format!("{}: {warning}", status.name))
    })
}

/// Returns each reason why the group needs attention. A member with no status counts as down.
pub(crate) fn problems(members: &[Member]) -> Vec<String> {
    let mut problems = Vec::new();
    let leader = leader(members);
    if leader.is_none() {
        problems.push("the group has no leader, so only local reads work".into());
    }
    for Member {
        name, voter, status, ..
    } in members
    {
        match status {
            None => problems.push(format!("{name} does not answer")),
            Some(_) if !voter => problems.push(format!("{name} does not vote yet")),
            Some(status) if leader.is_some() && status.leader.is_none() => {
                problems.push(format!("{name} is not in touch with the leader"));
            }
            Some(_) => {}
        }
    }
    problems.extend(warnings(members));
    let Some(leader) = leader else { return problems };
    for peer in &leader.peers {
        if let Some(lag @ MAX_LAG_ENTRIES..) = peer.lag_entries {
            problems.push(format!("{} is {lag} log entries behind the leader", peer.name));
        }
        if let Some(micros @ MAX_ROUND_TRIP_US..) = peer.round_trip_us {
            problems.push(format!(
                "a round trip from the leader to {} takes {} ms",
                peer.name,
                micros / 1000
            ));
        }
    }
    let percent = leader.used_bytes.saturating_mul(100) / leader.quota_bytes.max(1);
    if percent >= MAX_QUOTA_PERCENT {
        problems.push(format!("the sections take {percent}% of the quota"));
    }
    problems
}

#[cfg(test)]
mod tests {
    use waypost_api::PeerStatus;

    use super::*;

    /// Returns the problems of a healthy group, after `damage` has been done to the statuses of its leader and a follower.
    fn problems_after(damage: impl FnOnce(&mut Status, &mut Status)) -> Vec<String> {
        let [mut leader, mut follower] = [("n1", Role::Leader), ("n2", Role::Follower)].map(|(name, role)| {
            let mut status = Status::default();
            (status.name, status.role) = (name.into(), role);
            (status.leader, status.quota_bytes) = (Some("n1".into()), 100);
            status
        });
        leader.peers = vec![PeerStatus::default()];
        leader.peers[0].name = "n2".into();
        damage(&mut leader, &mut follower);
        problems(&[leader, follower].map(|status| {
            let mut member = Member::new(status.name.clone(), String::new(), String::new(), true);
            member.status = Some(status);
            member
        }))
    }

    #[test]
    fn each_kind_of_damage_is_named_and_a_healthy_group_has_none() {
        assert!(problems_after(|leader, _| leader.used_bytes = 84).is_empty());
        assert_eq!(
            problems_after(|leader, _| leader.used_bytes = 85),
            ["the sections take 85% of the quota"]
        );
        assert_eq!(
            problems_after(|_, follower| follower.leader = None),
            ["n2 is not in touch with the leader"]
        );
        assert_eq!(
            problems_after(|_, follower| follower.warnings.push("slow".into())),
            ["n2: slow"]
        );
        assert_eq!(
            problems_after(|leader, _| leader.peers[0].lag_entries = Some(5000)),
            ["n2 is 5000 log entries behind the leader"]
        );
        assert_eq!(
            problems_after(|leader, _| leader.peers[0].round_trip_us = Some(120_000)),
            ["a round trip from the leader to n2 takes 120 ms"]
        );
        assert_eq!(
            problems_after(|leader, _| leader.role = Role::Candidate),
            ["the group has no leader, so only local reads work"]
        );
    }
}
