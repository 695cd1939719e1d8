//! `/v1/changes`

use std::time::Duration;

use axum::{extract::State, http::Uri};
use tokio::time::{Instant, timeout_at};
use waypost_api::{Changes, Code, Cursor};

use super::{Answer, Shared, caller::Caller, events::bye_reason, query::Query, read::ReadOptions, respond};
use crate::{
    feed::{Chunks, Expired, Framing, Watcher},
    limits::POLL_WAIT,
    refusal::Refusal,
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
        ReadOptions,
    ),
    responses((status = 200, description = "The commits, and the cursor to poll from next.", body = Changes)))]
pub(super) async fn changes(State(app): Shared, caller: Caller, uri: Uri) -> Answer {
    let mut query = Query::parse(&uri)?;
    let cursor: Option<Cursor> = query.parsed("cursor", str::parse)?;
    let (prefixes, deltas) = (query.prefixes()?, query.flag("delta")?.unwrap_or(false));
    let deadline = Instant::now() + query.duration("wait", Duration::ZERO..=POLL_WAIT)?.unwrap_or_default();
    let read = ReadOptions::parse(&mut query)?;
    query.finish()?;
    let cursor =
        cursor.ok_or_else(|| Refusal::invalid("the parameter cursor is missing; take one from /v1/snapshot"))?;
    let prefixes = caller.prefixes(prefixes)?;
    app.source.need_all_held(&prefixes)?;

    let expired =
        |Expired| Refusal::new(Code::CursorExpired, format!("{cursor} cannot be continued; take a new snapshot"));
    if !read.view_from(&app, &caller, Some(cursor)).await?.can_continue(cursor) {
        return Err(expired(Expired));
    }
    let mut watcher = Watcher::new(app.feed.clone(), prefixes, cursor);
    let entries = loop {
        let entries = watcher.advance().await.map_err(expired)?;
        if !entries.is_empty() || (Instant::now() >= deadline && !watcher.is_behind()) {
            break entries;
        }
        if let Some(reason) = bye_reason(&app, &caller, read) {
            return Err(reason.into());
        }
        let _ = timeout_at(deadline, watcher.woken()).await;
    };

    let mut out = Chunks::default();
    out.text(&format!(r#"{{"cursor":"{}","commits":["#, watcher.cursor()));
    for (position, entry) in entries.iter().enumerate() {
        out.text(if position > 0 { "," } else { "" });
        entry.write(watcher.prefixes(), deltas, Framing::Json, &mut out);
    }
    out.text(&format!("],\"more\":{}}}\n", watcher.is_behind()));
    Ok(respond::ok(watcher.cursor(), respond::JSON, respond::whole(out)))
}
