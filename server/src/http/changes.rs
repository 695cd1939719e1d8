//! `/v1/changes`

use axum::{extract::State, http::Uri};
use tokio::time::Instant;
use waypost_api::{Changes, Cursor};

use super::{
    app::{AppState, HttpResult},
    query::Query,
    read::ReadParams,
    respond,
};
use crate::{
    error::ApiError,
    service::{Chunks, Framing, Principal},
};

/// Poll for commits
///
/// It answers as soon as a commit after the cursor matches, or at `wait` with none.
#[utoipa::path(get, path = "/v1/changes", operation_id = "poll_changes", tag = "following",
    params(
        ("cursor" = Cursor, Query, description = "From a snapshot or an earlier poll of the same prefixes."),
        ("prefix" = Option<Vec<String>>, Query, description = "Whole leading segments of names. None means everything."),
        ("wait" = Option<String>, Query, description = "From `0`, the default, to `5m`."),
        ("delta" = Option<bool>, Query, description = "Sends a patch in the place of a value, where that is clearly smaller."),
        ReadParams,
    ),
    responses((status = 200, description = "The commits, and the cursor to poll from next.", body = Changes)))]
pub(super) async fn changes(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let mut query = Query::parse(&uri)?;
    let cursor: Option<Cursor> = query.parsed("cursor", str::parse)?;
    let prefixes = query.prefixes()?;
    let deltas = query.flag("delta")?.unwrap_or(false);
    let deadline = Instant::now() + query.wait()?;
    let read = ReadParams::finish(query)?;
    let cursor =
        cursor.ok_or_else(|| ApiError::invalid("the parameter cursor is missing; take one from /v1/snapshot"))?;

    let mut watch = app.service.watch(&who, prefixes, Some(cursor), read).await?;
    let entries = watch.poll(cursor, deadline).await?;

    let mut out = Chunks::default();
    out.text(&format!(r#"{{"cursor":"{}","commits":["#, watch.cursor()));
    for (position, entry) in entries.iter().enumerate() {
        if position > 0 {
            out.text(",");
        }
        entry.write(watch.prefixes(), deltas, Framing::Json, &mut out);
    }
    out.text(&format!("],\"more\":{}}}\n", watch.is_behind()));
    Ok(respond::chunks(watch.cursor(), out))
}
