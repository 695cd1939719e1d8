//! Probes, `/v1/status` and `/v1/members`

use axum::{extract::State, http::Uri};
use waypost_api::{Members, Status};

use super::{Answer, Shared, query::Query, read::ReadOptions, respond};
use crate::{feed::Condition, refusal::Refusal};

/// Is the process alive?
#[utoipa::path(get, path = "/healthz", tag = "operations",
    responses((status = 200, description = "The process works, with or without a quorum.", body = String)))]
pub(super) async fn healthz() -> &'static str {
    "ok\n"
}

/// Can this member serve?
#[utoipa::path(get, path = "/readyz", tag = "operations",
    responses((status = 200, description = "It has joined, has caught up, and is in touch with a quorum.", body = String)))]
pub(super) async fn readyz(State(app): Shared) -> Result<&'static str, Refusal> {
    match app.feed.condition() {
        Condition::Stopping => Err(Refusal::unavailable("this member is stopping")),
        _ if !app.group.has_joined() => Err(Refusal::unavailable("this member has not joined a group yet")),
        Condition::NoQuorum => Err(Refusal::no_quorum()),
        Condition::Live => Ok("ok\n"),
    }
}

/// Describe this member
///
/// The answer is always local.
#[utoipa::path(get, path = "/v1/status", tag = "operations",
    responses((status = 200, description = "The member's own view of itself.", body = Status)))]
pub(super) async fn status(State(app): Shared, uri: Uri) -> Answer {
    Query::parse(&uri)?.finish()?;
    let status = app.group.status();
    Ok(respond::json(status.cursor, &status))
}

/// List the members
#[utoipa::path(get, path = "/v1/members", tag = "operations", params(ReadOptions),
    responses((status = 200, description = "The members and their leader.", body = Members)))]
pub(super) async fn members(State(app): Shared, uri: Uri) -> Answer {
    let mut query = Query::parse(&uri)?;
    let read = ReadOptions::parse(&mut query)?;
    query.finish()?;
    Ok(respond::json(read.view(&app).await?.cursor, &app.group.members()))
}
