//! `/v1/backup` and `/v1/restore`

use std::fmt::Display;

use axum::{
    body::{Body, Bytes},
    extract::State,
    http::{Uri, request::Parts},
};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use tokio::{runtime::Handle, time::timeout};
use waypost_api::Written;

use super::{
    app::{App, AppState, HttpResult},
    headers::request_key,
    query::Query,
    read::ReadParams,
    respond,
};
use crate::{
    error::ApiError,
    limits::{BACKUP_PART_BYTES, BODY_TIMEOUT, LINGER_TIMEOUT},
    service::{Chunks, Principal},
};

/// Take a backup
///
/// It is one checksummed file of sections, history, fences and tokens, without leased sections.
#[utoipa::path(get, path = "/v1/backup", operation_id = "take_backup", tag = "operations", params(ReadParams),
    responses((status = 200, description = "The file.", content_type = "application/octet-stream", body = String)))]
pub(super) async fn backup(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let (cursor, pieces) = app.service.backups(&who)?.take(ReadParams::alone(&uri)?).await?;
    // The connection and its queue each hold one part. With small parts, they share the buffer of one large value.
    let parts = pieces.flat_map(|piece| {
        let parts = piece.chunks(BACKUP_PART_BYTES).map(|part| piece.slice_ref(part));
        stream::iter(Vec::from_iter(parts))
    });
    let parts = parts.map(|bytes| {
        let mut chunks = Chunks::default();
        chunks.share(&bytes, &bytes);
        chunks
    });
    let body = respond::streamed(&Handle::current(), parts);
    Ok(respond::never_stored(respond::ok(
        cursor,
        "application/octet-stream",
        body,
    )))
}

/// Load a backup into the group
///
/// It applies whole or not at all, as the first commit of a new epoch. A group that has tokens keeps
/// them, and takes none from the backup. The answer's `tokens` says what became of each.
#[utoipa::path(post, path = "/v1/restore", operation_id = "restore_backup", tag = "operations",
    params(
        ("force" = Option<bool>, Query, description = "Replaces the sections that the group holds."),
        ("Idempotency-Key" = Option<String>, Header),
    ),
    request_body(content = String, content_type = "application/octet-stream", description = "The file."),
    responses((status = 200, description = "The group is at the new epoch's first cursor.", body = Written)))]
pub(super) async fn restore(State(app): AppState, who: Principal, request: Parts, mut body: Body) -> HttpResult {
    let answer = try_restore(&app, &who, &request, &mut body).await;
    // Some HTTP/2 clients lose an answer that comes while they are still sending.
    let _ = timeout(LINGER_TIMEOUT, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    answer
}

async fn try_restore(app: &App, who: &Principal, request: &Parts, body: &mut Body) -> HttpResult {
    let mut query = Query::parse(&request.uri)?;
    let force = query.flag("force")?.unwrap_or(false);
    query.finish()?;
    let file = stream::unfold(body, |body| async { Some((next_bytes(body).await.transpose()?, body)) });
    let written = app
        .service
        .backups(who)?
        .restore(file, force, request_key(request, &[])?)
        .await?;
    Ok(respond::json(written.cursor, &written))
}

/// Returns the next bytes of an upload, or `None` at its end.
async fn next_bytes(body: &mut Body) -> Result<Option<Bytes>, ApiError> {
    let broken =
        |why: &dyn Display| ApiError::invalid(format!("the backup did not arrive whole: {why}; nothing was restored"));
    match timeout(BODY_TIMEOUT, body.frame()).await {
        Ok(Some(Ok(frame))) => Ok(Some(frame.into_data().unwrap_or_default())),
        Ok(None) => Ok(None),
        Ok(Some(Err(error))) => Err(broken(&error)),
        Err(_) => Err(broken(&"it stalled")),
    }
}
