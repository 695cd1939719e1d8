//! Probes and `/v1/status`

use axum::{extract::State, http::Uri};
use waypost_api::Status;

use super::{
    app::{AppState, HttpResult},
    query::Query,
    respond,
};
use crate::error::ApiError;

/// Is the process alive?
#[utoipa::path(get, path = "/livez", operation_id = "check_liveness", tag = "operations",
    responses((status = 200, description = "The process answers, whatever the state of its disk and its group.", body = String)))]
pub(super) async fn livez() -> &'static str {
    "ok\n"
}

/// Does this member work?
///
/// It answers 503 while its disk or its apply loop is stalled.
#[utoipa::path(get, path = "/healthz", operation_id = "check_health", tag = "operations",
    responses((status = 200, description = "It works, with or without a quorum. Each line after `ok` is a warning.", body = String)))]
pub(super) async fn healthz(State(app): AppState) -> Result<String, ApiError> {
    let warnings = app
        .service
        .check_health()?
        .into_iter()
        .map(|warning| format!("warning: {warning}\n"));
    Ok(std::iter::once("ok\n".into()).chain(warnings).collect())
}

/// Can this member serve?
#[utoipa::path(get, path = "/readyz", operation_id = "check_readiness", tag = "operations",
    responses((status = 200, description = "It has joined, has caught up, and is in touch with a quorum.", body = String)))]
pub(super) async fn readyz(State(app): AppState) -> Result<&'static str, ApiError> {
    app.service.check_ready()?;
    Ok("ok\n")
}

/// Describe this member
///
/// The answer is always local.
#[utoipa::path(get, path = "/v1/status", operation_id = "get_status", tag = "operations",
    responses((status = 200, description = "The member's own view of itself.", body = Status)))]
pub(super) async fn status(State(app): AppState, uri: Uri) -> HttpResult {
    Query::parse(&uri)?.finish()?;
    let status = app.service.status();
    Ok(respond::json(status.cursor, &status))
}
