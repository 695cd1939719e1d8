//! Logs the voters after each change of members, so that the change becomes an event.

use std::sync::Arc;

use tokio::time::sleep;

use super::{
    changes::{ChangeGuard, ChangeLock},
    local::LocalMember,
};
use crate::{
    limits::STATUS_INTERVAL,
    raft::Leadership,
    state::{Action, Command, Roster, features},
};

/// Returns the voters, if they are settled and differ from those that the events know.
fn unrecorded(member: &LocalMember) -> Option<Roster> {
    let membership = member.membership();
    let voters = membership.peers().filter(|peer| membership.is_voter(peer.id));
    let roster = Roster {
        voters: voters.map(|peer| (peer.id, peer.node.name)).collect(),
    };
    let data = member.applied.peek();
    let is_due =
        data.feature_level >= features::EVENTS && membership.joint_target().is_none() && *data.roster != roster;
    is_due.then_some(roster)
}

/// Records a change that has just been committed. `author` is the token that asked for it, or is empty.
pub(super) async fn record(guard: &ChangeGuard<'_>, author: &str) {
    if let Some(roster) = unrecorded(guard.member) {
        let command = Command {
            author: author.into(),
            ..Command::internal(Action::Roster(roster))
        };
        guard.leadership.propose(&command, None).await;
    }
}

/// Records any change whose leader was lost before it could. It never returns.
pub(super) async fn record_missed_changes(member: Arc<LocalMember>, changes: Arc<ChangeLock>) {
    let raft = member.raft().await;
    loop {
        sleep(STATUS_INTERVAL).await;
        if Leadership::of(raft).is_ok()
            && unrecorded(&member).is_some()
            && let Ok(guard) = changes.acquire().await
        {
            record(&guard, "").await;
        }
    }
}
