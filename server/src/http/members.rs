//! `/v1/members` and `/v1/recover`

use std::sync::Arc;

use axum::{body::Body, extract::State, http::request::Parts};
use futures_util::stream;
use tokio::time::{Instant, sleep_until};
use waypost_api::{Code, Members, Written};

use super::{
    Answer, MemberApp, OnMember,
    body::receive_nothing,
    caller::Caller,
    events,
    query::path_id,
    read::ReadOptions,
    respond,
    write::{idempotency_key, recall, run_keyed},
};
use crate::{feed::Chunks, limits::SURVEY_INTERVAL, refusal::Refusal, state::Action};

/// List the members
///
/// With `Accept: text/event-stream` the answer is a `members` event each second, in which each member
/// that answers has its `status`.
#[utoipa::path(get, path = "/v1/members", tag = "operations", operation_id = "list_members", params(ReadOptions),
    responses((status = 200, description = "The members and their leader.", body = Members)))]
pub(super) async fn list(State(app): OnMember, caller: Caller, request: Parts) -> Answer {
    let read = ReadOptions::alone(&request.uri)?;
    let cursor = read.view(&app, &caller).await?.cursor;
    if !events::is_wanted(&request.headers) {
        return Ok(respond::json(cursor, &app.group.members()));
    }
    let next = move |due: Option<Instant>| {
        let (app, caller) = (app.clone(), caller.clone());
        async move {
            sleep_until(due?).await;
            let due = Instant::now() + SURVEY_INTERVAL;
            if let Some(reason) = events::bye_reason(&app, &caller, read) {
                return Some((events::bye(reason), None));
            }
            let mut out = Chunks::default();
            out.text("event: members\ndata: ");
            out.json(&app.group.survey().await);
            out.text("\n\n");
            Some((out, Some(due)))
        }
    };
    Ok(events::response(cursor, stream::unfold(Some(Instant::now()), next)))
}

/// A caller who leaves must not cut these short.
async fn to_the_end(work: impl Future<Output = Answer> + Send + 'static) -> Answer {
    tokio::spawn(work).await.unwrap_or_else(|_| Err(Refusal::new(Code::OutcomeUnknown, "this member is stopping")))
}

async fn change(app: Arc<MemberApp>, request: Parts, body: Body, is_removal: bool) -> Answer {
    let body = receive_nothing(&app, &request, body).await?;
    let (caller, key) = (Caller::of(&request)?, idempotency_key(&request, &body.bytes)?);
    caller.need_admin()?;
    let name = path_id(&request.uri);
    let cursor = match recall(&app, caller, key).await? {
        Some(first) => first.cursor(),
        None => {
            if is_removal {
                app.group.remove_member(name).await?
            } else {
                app.group.make_leader(name).await?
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
#[utoipa::path(post, path = "/v1/members/{name}/lead", operation_id = "make_leader", tag = "operations",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It leads.", body = Written)))]
pub(super) async fn lead(State(app): OnMember, request: Parts, body: Body) -> Answer {
    to_the_end(change(app, request, body, false)).await
}

/// Make this member the only voter of a new group
///
/// For when most members are lost for good. Writes that this one never got are lost too. With a
/// quorum it is refused.
#[utoipa::path(post, path = "/v1/recover", operation_id = "recover_group", tag = "operations",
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
