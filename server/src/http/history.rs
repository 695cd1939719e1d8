//! `/v1/history/{name}` and `/v1/log`

use std::time::{Duration, SystemTime};

use axum::{extract::State, http::Uri};
use waypost_api::{History, Log, Name};

use super::{
    app::{AppState, HttpResult},
    query::{self, Query, path_tail},
    read::ReadParams,
    respond,
};
use crate::{
    limits::MAX_LOG_COMMITS,
    service::{LogQuery, Principal},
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

/// List recent commits
///
/// It reaches back as far as commits are kept for resuming.
#[utoipa::path(get, path = "/v1/log", operation_id = "get_log", tag = "sections",
    params(
        ("prefix" = Option<Vec<String>>, Query, description = "Only changes under these prefixes."),
        ("since" = Option<String>, Query, description = "Only commits younger than this, such as `1h`."),
        ("limit" = Option<u64>, Query, description = "The most commits; 100 if not given.", minimum = 1, maximum = 10_000),
        ReadParams,
    ),
    responses((status = 200, description = "The commits without their values, newest first.", body = Log)))]
pub(super) async fn log(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let mut query = Query::parse(&uri)?;
    let prefixes = query.prefixes()?;
    let age = query.duration("since", Duration::ZERO..=Duration::MAX)?;
    let max_commits = query.number("limit", 1..=MAX_LOG_COMMITS)?.unwrap_or(100) as usize;
    let read = ReadParams::finish(query)?;

    let since = age.and_then(|age| SystemTime::now().checked_sub(age));
    let log = app
        .service
        .history(&who)?
        .log(
            LogQuery {
                prefixes,
                since,
                max_commits,
            },
            read,
            respond::json_line,
        )
        .await?;
    Ok(respond::encoded(log))
}
