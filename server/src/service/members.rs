//! Lists and changes the group's members.

use futures_util::{Stream, stream};
use tokio::time::{Instant, sleep_until};
use waypost_api::{ByeReason, Code, Cursor, Members, Written};

use super::{
    reads::{Consistency, ReadOptions, bye_reason},
    request_key::RequestKey,
    session::Session,
};
use crate::{
    error::ApiError, limits::STATUS_INTERVAL, membership::Recovery, state::Action, transport::messages::MemberCommand,
};

pub(crate) struct MemberApi<'a>(pub(super) Session<'a>);

impl MemberApi<'_> {
    /// Lists the members. `with_status` adds the status of each that answers.
    pub(crate) async fn list(&self, read: ReadOptions, with_status: bool) -> Result<(Cursor, Members), ApiError> {
        let cursor = self.0.snapshot(read).await?.cursor;
        let group = &self.0.member.group;
        Ok((
            cursor,
            if with_status {
                group.members_with_status().await
            } else {
                group.member.members()
            },
        ))
    }

    /// Returns the members with their statuses, at each [`STATUS_INTERVAL`]. An error is the stream's last item.
    pub(crate) fn watch(
        &self,
        consistency: Consistency,
    ) -> impl Stream<Item = Result<Members, ByeReason>> + Send + use<> {
        let group = self.0.member.group.clone();
        let who = self.0.who.clone();
        let next = move |due: Option<Instant>| {
            let group = group.clone();
            let who = who.clone();
            async move {
                sleep_until(due?).await;
                let next_due = Instant::now() + STATUS_INTERVAL;
                match bye_reason(&group.member.feed, &who, consistency) {
                    Some(reason) => Some((Err(reason), None)),
                    None => Some((Ok(group.members_with_status().await), Some(next_due))),
                }
            }
        };
        stream::unfold(Some(Instant::now()), next)
    }

    pub(crate) async fn remove(&self, name: &str, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        self.run(self.command(name, true), key).await
    }

    pub(crate) async fn make_leader(&self, name: &str, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        self.run(self.command(name, false), key).await
    }

    fn command(&self, name: &str, is_removal: bool) -> MemberCommand {
        MemberCommand {
            name: name.into(),
            is_removal,
            author: self.0.who.name().into(),
        }
    }

    async fn run(&self, command: MemberCommand, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        self.0.who.check_admin()?;
        let key = key.map(|key| key.for_caller(self.0.who));
        let member = self.0.member.clone();
        let who = self.0.who.clone();
        run_to_the_end(async move {
            if let Some(first) = member.recall(&who, key).await? {
                return Ok(first.cursor());
            }
            member.group.run_command(&command).await?;
            match member.write(&who, key, Action::Mark(true)).await {
                Ok(recorded) => Ok(recorded.cursor()),
                // The change stands, even if it cannot be recorded under its key.
                Err(_) => Ok(member.cursor()),
            }
        })
        .await
    }

    /// Makes this member the only voter of a new group. It is refused while the group has a quorum.
    pub(crate) async fn recover(&self, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        self.0.who.check_admin()?;
        let key = key.map(|key| key.for_caller(self.0.who));
        let member = self.0.member.clone();
        let who = self.0.who.clone();
        run_to_the_end(async move {
            if member.group.recover(who.name(), key).await? == Recovery::Done {
                return Ok(member.cursor());
            }
            // The quorum may be the work of this request's first attempt.
            match member.recall(&who, key).await? {
                Some(first) => Ok(first.cursor()),
                None => Err(ApiError::new(
                    Code::Conflict,
                    "the group has a quorum, so there is nothing to recover; a lost member can simply start on an empty disk",
                )),
            }
        })
        .await
    }
}

/// Runs a change of members in a task of its own, so that a caller who leaves cannot stop it halfway.
async fn run_to_the_end(
    change: impl Future<Output = Result<Cursor, ApiError>> + Send + 'static,
) -> Result<Written, ApiError> {
    match tokio::spawn(change).await {
        Ok(cursor) => Ok(Written::new(cursor?, true)),
        Err(_) => Err(ApiError::new(Code::OutcomeUnknown, "this member is stopping")),
    }
}
