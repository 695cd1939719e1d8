//! `/v1/history/{name}`, `/v1/log` and `/v1/events`

use std::time::Duration;

use axum::{
    body::Body,
    extract::State,
    http::{Uri, request::Parts},
};
use waypost_api::{EventList, History, Log, Name, Prefix, Written};

use super::{
    app::{AppState, HttpResult},
    body::receive_nothing,
    headers::request_key,
    query::{self, Query, path_tail},
    read::ReadParams,
    respond,
};
use crate::{
    error::ApiError,
    limits::{MAX_LISTED_EVENTS, MAX_LOG_COMMITS},
    runtime::unix_time_ms,
    service::{Lookback, Principal, ReadOptions},
};

/// List a section's versions
#[utoipa::path(get, path = "/v1/history/{name}", operation_id = "get_history", tag = "sections",
    params(("name" = String, Path, description = "The section's name. It may have slashes."), ReadParams),
    responses((status = 200, description = "The versions that are kept, newest first. There may be none.", body = History)))]
pub(super) async fn history(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let name: Name = query::name(&path_tail(&uri)?)?;
    let history = app
        .service
        .history(&who)?
        .versions(name, ReadParams::alone(&uri)?, respond::json_line)
        .await?;
    Ok(respond::encoded(history))
}

/// Purge a section's old values
///
/// It needs an admin. The current value stays. A watcher whose cursor is older than that value gets a new snapshot.
#[utoipa::path(delete, path = "/v1/history/{name}", operation_id = "purge_history", tag = "sections",
    params(("name" = String, Path, description = "The section's name. It may have slashes."), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "No read, stream or new backup holds them. `purged` counts the versions.", body = Written)))]
pub(super) async fn purge(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let name: Name = query::name(&path_tail(&request.uri)?)?;
    let body = receive_nothing(&app, &who, &request, body).await?;
    let written = app
        .service
        .history(&who)?
        .purge(&name, request_key(&request, &body.bytes)?)
        .await?;
    Ok(respond::json(written.cursor, &written))
}

/// Parses the parameters that the log and the events share.
fn parse_lookback(uri: &Uri, max_limit: u64) -> Result<(Vec<Prefix>, Lookback, ReadOptions), ApiError> {
    let mut query = Query::parse(uri)?;
    let prefixes = query.prefixes()?;
    let age = query.duration("since", Duration::ZERO..=Duration::MAX)?;
    let lookback = Lookback {
        since_ms: age.map(|age| unix_time_ms().saturating_sub(age.as_millis() as u64)),
        limit: query.number("limit", 1..=max_limit)?.unwrap_or(100) as usize,
    };
    Ok((prefixes, lookback, ReadParams::finish(query)?))
}

/// List recent commits
///
/// It leaves out leased sections, whose writes also evict nothing from it.
#[utoipa::path(get, path = "/v1/log", operation_id = "get_log", tag = "sections",
    params(
        ("prefix" = Option<Vec<String>>, Query, description = "Only changes under these prefixes."),
        ("since" = Option<String>, Query, description = "Only commits younger than this, such as `1h`."),
        ("limit" = Option<u64>, Query, description = "The most commits; 100 if not given.", minimum = 1, maximum = 10_000),
        ReadParams,
    ),
    responses((status = 200, description = "The commits without their values, newest first.", body = Log)))]
pub(super) async fn log(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let (prefixes, lookback, read) = parse_lookback(&uri, MAX_LOG_COMMITS)?;
    let api = app.service.history(&who)?;
    Ok(respond::encoded(
        api.log(prefixes, lookback, read, respond::json_line).await?,
    ))
}

/// List recent events
///
/// They say what has happened to endpoints and masters, and for an admin also to tokens and members.
#[utoipa::path(get, path = "/v1/events", operation_id = "list_events", tag = "views",
    params(
        ("prefix" = Option<Vec<String>>, Query, description = "Only events whose names are under these prefixes."),
        ("since" = Option<String>, Query, description = "Only events younger than this, such as `1h`."),
        ("limit" = Option<u64>, Query, description = "The most events; 100 if not given.", minimum = 1, maximum = 10_000),
        ReadParams,
    ),
    responses((status = 200, description = "The events, newest first.", body = EventList)))]
pub(super) async fn events(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let (prefixes, lookback, read) = parse_lookback(&uri, MAX_LISTED_EVENTS)?;
    let api = app.service.history(&who)?;
    Ok(respond::encoded(
        api.events(prefixes, lookback, read, respond::json_line).await?,
    ))
}
