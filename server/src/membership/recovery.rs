//! Makes a surviving member the only voter of a new group, after most members were lost for good.

use futures_util::future::join_all;
use tokio::time::Instant;
use waypost_api::Code;

use super::{health::QuorumHealth, local::LocalMember};
use crate::{
    error::ApiError,
    limits::LEADER_TIMEOUT,
    net::random_id,
    state::{Action, Command, IdempotencyKey},
    storage::records::Bootstrap,
    transport::messages::Peer,
};

#[derive(PartialEq)]
pub(crate) enum Recovery {
    /// This member now leads a new group.
    Done,
    /// The group has a quorum, so nothing was done.
    NotNeeded,
}

/// Recovers the group for the token `author`, and records that under `key`. Only one call may run at a time.
pub(super) async fn recover(
    member: &LocalMember,
    health: &QuorumHealth,
    author: &str,
    key: Option<IdempotencyKey>,
) -> Result<Recovery, ApiError> {
    if health.read_barrier().await.is_ok() {
        return Ok(Recovery::NotNeeded);
    }
    let old = match member.bootstrap() {
        Some(old) if member.has_joined() => old,
        _ => {
            let detail = "this member never had the group's data; recover another, or restore a backup";
            return Err(ApiError::new(Code::Conflict, detail));
        }
    };
    check_that_most_are_gone(member).await?;
    if let Err(error) = force_new_group(member, old, author, key).await {
        return Err(ApiError::new(Code::OutcomeUnknown, format!("{error}; ask again")));
    }
    if health.read_barrier_by(Instant::now() + LEADER_TIMEOUT).await.is_err() {
        let detail = "this member has recovered, and does not lead yet; look at its status";
        return Err(ApiError::new(Code::OutcomeUnknown, detail));
    }
    Ok(Recovery::Done)
}

/// Fails if a majority of the voters is running. A member that is merely misconfigured has no quorum either, while the
/// rest go on taking writes.
async fn check_that_most_are_gone(member: &LocalMember) -> Result<(), ApiError> {
    let voters = member.membership().voters();
    let dialer = &member.dialer;
    let name_if_running = |Peer { id, node }| async move {
        let address = dialer.address_of(&node);
        let (answers, is_misconfigured) =
            tokio::join!(dialer.answers_as(address, id), dialer.fails_on_credentials(address));
        (answers || is_misconfigured).then_some(node.name)
    };
    let other_voters = member.others().into_iter().filter(|peer| voters.contains(&peer.id));
    let running: Vec<String> = join_all(other_voters.map(name_if_running))
        .await
        .into_iter()
        .flatten()
        .collect();
    if !running.is_empty() && 2 * (running.len() + 1) > voters.len() {
        let detail = format!(
            "with {}, most members are running; mend the secret, certificate or network between them, or stop those first",
            running.join(" and ")
        );
        return Err(ApiError::new(Code::Conflict, detail));
    }
    Ok(())
}

/// Takes a new group id, which shuts the old members out, and then makes this member the only voter in a new epoch.
/// After a crash between the two steps, the recovery can be asked for again.
async fn force_new_group(
    member: &LocalMember,
    old: Bootstrap,
    author: &str,
    key: Option<IdempotencyKey>,
) -> anyhow::Result<()> {
    let node = member.config.node();
    let mut succeeds = old.succeeds;
    succeeds.push(old.group);
    let members = [(member.id, node.clone())].into();
    member.enter_group(
        Bootstrap {
            group: random_id()?,
            epoch: old.epoch,
            members,
            succeeds,
        },
        None,
    );
    tracing::warn!("recovering: this member becomes the only voter of a new group");

    // The key is on a command of its own, so that a key that was used before cannot turn the recovery into a repeat.
    let new_epoch = Command {
        author: author.into(),
        ..Command::internal(Action::Recover(random_id()?))
    };
    let record = Command {
        key,
        ..Command::internal(Action::Mark(true))
    };
    member.raft().await.force_single_voter(node, &[new_epoch, record]).await
}
