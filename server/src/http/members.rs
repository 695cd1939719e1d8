//! `/v1/members` and `/v1/recover`

use axum::{body::Body, extract::State, http::request::Parts};
use futures_util::StreamExt;
use waypost_api::{ByeReason, Members, Written};

use super::{
    app::{AppState, HttpResult},
    body::receive_nothing,
    events,
    headers::request_key,
    notices,
    query::{Query, path_id},
    read::ReadParams,
    respond,
};
use crate::service::{Chunks, Principal};

/// List the members
///
/// With `Accept: text/event-stream` the answer is a `members` event each second, in which each member
/// that answers has its `status`.
#[utoipa::path(get, path = "/v1/members", tag = "operations", operation_id = "list_members",
    params(("status" = Option<bool>, Query, description = "Adds the status of each member that answers."), ReadParams),
    responses((status = 200, description = "The members and their leader.", body = Members)))]
pub(super) async fn list(State(app): AppState, who: Principal, request: Parts) -> HttpResult {
    let mut query = Query::parse(&request.uri)?;
    let with_status = query.flag("status")?.unwrap_or(false);
    let read = ReadParams::finish(query)?;
    let api = app.service.members(&who)?;
    let (cursor, members) = api.list(read, with_status).await?;
    if events::is_wanted(&request.headers) {
        Ok(events::response(cursor, api.watch(read.consistency).map(encode_event)))
    } else {
        Ok(respond::json(cursor, &members))
    }
}

fn encode_event(event: Result<Members, ByeReason>) -> Chunks {
    let members = match event {
        Ok(members) => members,
        Err(reason) => return notices::bye(reason),
    };
    let mut out = Chunks::default();
    out.text("event: members\ndata: ");
    out.json(&members);
    out.text("\n\n");
    out
}

/// Remove a member
///
/// It is refused if the rest would have no quorum. A leader first hands over, and the member exits.
#[utoipa::path(delete, path = "/v1/members/{name}", tag = "operations", operation_id = "remove_member",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It is no longer a member.", body = Written)))]
pub(super) async fn remove(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let body = receive_nothing(&app, &who, &request, body).await?;
    let key = request_key(&request, &body.bytes)?;
    let written = app.service.members(&who)?.remove(path_id(&request.uri), key).await?;
    Ok(respond::json(written.cursor, &written))
}

/// Make a member the leader
///
/// It is refused unless that member votes, answers and has caught up.
#[utoipa::path(post, path = "/v1/members/{name}/lead", operation_id = "make_leader", tag = "operations",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It leads.", body = Written)))]
pub(super) async fn lead(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let body = receive_nothing(&app, &who, &request, body).await?;
    let key = request_key(&request, &body.bytes)?;
    let written = app
        .service
        .members(&who)?
        .make_leader(path_id(&request.uri), key)
        .await?;
    Ok(respond::json(written.cursor, &written))
}

/// Make this member the only voter of a new group
///
/// For when most members are lost for good. Writes that this one never got are lost too. With a
/// quorum it is refused.
#[utoipa::path(post, path = "/v1/recover", operation_id = "recover_group", tag = "operations",
    params(("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It leads a new epoch, and empty members can join it.", body = Written)))]
pub(super) async fn recover(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let body = receive_nothing(&app, &who, &request, body).await?;
    let key = request_key(&request, &body.bytes)?;
    let written = app.service.members(&who)?.recover(key).await?;
    Ok(respond::json(written.cursor, &written))
}
