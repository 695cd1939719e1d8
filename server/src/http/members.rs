//! `/v1/members` and `/v1/recover`

use std::sync::Arc;

use axum::{
    body::Body,
    extract::State,
    http::{Uri, request::Parts},
};
use waypost_api::{Code, Members, Written};

use super::{
    Answer, MemberApp, OnMember,
    body::receive_nothing,
    caller::Caller,
    read::ReadOptions,
    respond,
    write::{idempotency_key, recall, run_keyed},
};
use crate::{refusal::Refusal, state::Action};

/// List the members
#[utoipa::path(get, path = "/v1/members", tag = "operations", operation_id = "list_members", params(ReadOptions),
    responses((status = 200, description = "The members and their leader.", body = Members)))]
pub(super) async fn list(State(app): OnMember, caller: Caller, uri: Uri) -> Answer {
    Ok(respond::json(ReadOptions::alone(&uri)?.view(&app, &caller).await?.cursor, &app.group.members()))
}

/// A caller who leaves must not cut these short.
async fn to_the_end(work: impl Future<Output = Answer> + Send + 'static) -> Answer {
    tokio::spawn(work).await.unwrap_or_else(|_| Err(Refusal::new(Code::OutcomeUnknown, "this member is stopping")))
}

async fn change(app: Arc<MemberApp>, request: Parts, body: Body, is_removal: bool) -> Answer {
    let body = receive_nothing(&app, &request, body).await?;
    let (caller, key) = (Caller::of(&request)?, idempotency_key(&request, &body.bytes)?);
    caller.need_admin()?;
    // A name has nothing that needs escaping, so anything else is simply no member.
    let name: String = request.uri.path().split('/').nth(3).unwrap_or_default().chars().take(300).collect();
    let cursor = match recall(&app, caller, key).await? {
        Some(first) => first.cursor(),
        None => {
            if is_removal {
                app.group.remove_member(&name).await?
            } else {
                app.group.make_leader(&name).await?
            }
            // The change stands even if it cannot be recorded.
            run_keyed(&app, caller, key, Action::Mark(true))
                .await
                .map_or_else(|_| app.feed.view().cursor, |marked| marked.cursor())
        }
    };
    Ok(respond::json(cursor, &Written::new(cursor, true)))
}

/// Remove a member
///
/// It is refused if the rest would have no quorum. A leader first hands over, and the member exits.
#[utoipa::path(delete, path = "/v1/members/{name}", tag = "operations", operation_id = "remove_member",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It is no longer a member.", body = Written)))]
pub(super) async fn remove(State(app): OnMember, request: Parts, body: Body) -> Answer {
    to_the_end(change(app, request, body, true)).await
}

/// Make a member the leader
///
/// It is refused unless that member votes, answers and has caught up.
#[utoipa::path(post, path = "/v1/members/{name}/lead", tag = "operations",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It leads.", body = Written)))]
pub(super) async fn lead(State(app): OnMember, request: Parts, body: Body) -> Answer {
    to_the_end(change(app, request, body, false)).await
}

/// Make this member the only voter of a new group
///
/// For when most members are lost for good. Writes that this one never got are lost too. With a
/// quorum it is refused.
#[utoipa::path(post, path = "/v1/recover", tag = "operations",
    params(("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It leads a new epoch, and empty members can join it.", body = Written)))]
pub(super) async fn recover(State(app): OnMember, request: Parts, body: Body) -> Answer {
    let body = receive_nothing(&app, &request, body).await?;
    to_the_end(async move {
        let (caller, key) = (Caller::of(&request)?, idempotency_key(&request, &body.bytes)?);
        caller.need_admin()?;
        let cursor = if app.group.recover(key).await? {
            app.feed.view().cursor
        } else {
            let needless = || Refusal::new(Code::Conflict, "the group has a quorum, so there is nothing to recover; a lost member can simply start on an empty disk");
            recall(&app, caller, key).await?.ok_or_else(needless)?.cursor()
        };
        Ok(respond::json(cursor, &Written::new(cursor, true)))
    })
    .await
}
