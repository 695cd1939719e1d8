//! Raises the group's [feature level](crate::state::features) once every member has been upgraded.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::time::{timeout, timeout_at};
use waypost_api::Code;

use super::{changes::ChangeLock, health::QuorumHealth, local::LocalMember, roster};
use crate::{
    error::ApiError,
    raft::Leadership,
    state::{Action, Command, features::MAX_LEVEL},
    transport::messages::Peer,
};

/// How often the leader asks the members for their levels, and how long each may take to answer.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Returns once the group is at `level`. Otherwise the error names the members that keep it lower.
pub(super) async fn require_level(member: &LocalMember, health: &QuorumHealth, level: u32) -> Result<(), ApiError> {
    let is_reached = || member.applied.peek().feature_level >= level;
    if is_reached() {
        return Ok(());
    }
    health.read_barrier().await?;
    let obstacles = obstacles_to(member, level).await;
    if obstacles.is_empty() || is_reached() {
        return timeout_at(health.leader_deadline(), member.applied.wait_until(is_reached))
            .await
            .map_err(|_| ApiError::unavailable("the leader has yet to raise the group's feature level"));
    }
    let detail = format!(
        "this needs feature level {level} on every member, but {}",
        obstacles.join(", and ")
    );
    Err(ApiError::new(Code::UpgradeNeeded, detail))
}

/// Says what to do about each other member that does not announce `level`.
async fn obstacles_to(member: &LocalMember, level: u32) -> Vec<String> {
    let check = |Peer { id, node }| async move {
        match timeout(CHECK_INTERVAL, member.dialer.probe(member.dialer.address_of(&node))).await {
            Ok(Ok(profile)) if profile.id == id && profile.feature_level >= level => None,
            Ok(Ok(profile)) if profile.id == id => Some(format!("{} runs an older release; upgrade it", node.name)),
            _ => Some(format!(
                "{} does not answer; start it with this release, or remove it",
                node.name
            )),
        }
    };
    join_all(member.others().into_iter().map(check))
        .await
        .into_iter()
        .flatten()
        .collect()
}

/// Tries to raise the level whenever this member leads. It returns once the group is at this release's level.
pub(super) async fn raise_level(member: Arc<LocalMember>, changes: Arc<ChangeLock>) {
    let raft = member.raft().await;
    while member.applied.peek().feature_level < MAX_LEVEL {
        let leader_changed = raft.leader_changed();
        if Leadership::of(raft).is_ok() {
            try_raising_level(&member, &changes).await;
        }
        let _ = timeout(CHECK_INTERVAL, leader_changed).await;
    }
    tracing::info!(level = MAX_LEVEL, "the group is at this release's feature level");
}

async fn try_raising_level(member: &LocalMember, changes: &ChangeLock) {
    let asked = member.membership();
    if !obstacles_to(member, MAX_LEVEL).await.is_empty() {
        return;
    }
    // The guard keeps an older member from joining before the level applies.
    if let Ok(guard) = changes.acquire().await
        && guard.membership == asked
    {
        guard
            .leadership
            .propose(&Command::internal(Action::RaiseLevel(MAX_LEVEL)), None)
            .await;
        roster::record(&guard, "").await;
    }
}
