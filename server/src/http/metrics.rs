//! `/metrics` and `/v1/metrics`

use axum::{
    extract::State,
    http::{Uri, header},
    response::IntoResponse,
};

use super::{
    app::{AppState, HttpResult},
    read::ReadParams,
    respond,
};
use crate::service::Principal;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Metrics for Prometheus
///
/// It needs no token, and so holds no user's names.
#[utoipa::path(get, path = "/metrics", operation_id = "get_metrics", tag = "operations",
    responses((status = 200, description = "This member's metrics.", body = String, content_type = "application/openmetrics-text")))]
pub(super) async fn metrics() -> impl IntoResponse {
    ([(header::CONTENT_TYPE, CONTENT_TYPE)], crate::metrics::encode())
}

/// Metrics of services, clusters and tokens
///
/// The caller's grants filter them. A token that may read everything sees every token's usage, and any other its own.
#[utoipa::path(get, path = "/v1/metrics", operation_id = "get_named_metrics", tag = "operations", params(ReadParams),
    responses((status = 200, description = "The metrics.", body = String, content_type = "application/openmetrics-text")))]
pub(super) async fn named_metrics(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let (cursor, text) = app.service.named_metrics(&who, ReadParams::alone(&uri)?).await?;
    Ok(respond::ok(cursor, CONTENT_TYPE, text.into_bytes()))
}
