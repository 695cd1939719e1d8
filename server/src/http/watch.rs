//! `/v1/watch`

use axum::{extract::State, http::request::Parts};
use waypost_api::Cursor;

use super::{
    app::{AppState, HttpResult},
    events::{self, Events, StreamOptions},
    query::Query,
    read::ReadParams,
    watch_encoder::Encoder,
};
use crate::service::Principal;

/// Follow commits as server-sent events
///
/// | Event | Has an `id` | Data |
/// |---|---|---|
/// | `snapshot` | on the last page | `SnapshotPage`: sent first with no cursor, and whenever the cursor cannot be continued |
/// | `commit` | yes | `Commit`, cut down to the matching changes |
/// | `progress` | yes | `Progress`, after `heartbeat` of silence |
/// | `bye` | no | `Bye`. The stream ends; resume on another member |
#[utoipa::path(get, path = "/v1/watch", operation_id = "watch", tag = "following",
    params(
        ("cursor" = Option<Cursor>, Query, description = "Where to resume. With none, the stream starts with a snapshot."),
        ("Last-Event-ID" = Option<String>, Header, description = "Wins over `cursor`."),
        ("prefix" = Option<Vec<String>>, Query, description = "Whole leading segments of names. None means everything."),
        ("heartbeat" = Option<String>, Query, description = "From `1s` to `60s`; `10s` if not given."),
        ("delta" = Option<bool>, Query, description = "Sends a patch in the place of a value, where that is clearly smaller."),
        ReadParams,
    ),
    responses((status = 200, description = "The stream.")))]
pub(super) async fn watch(State(app): AppState, who: Principal, request: Parts) -> HttpResult {
    let mut query = Query::parse(&request.uri)?;
    let options = StreamOptions::parse(&mut query, &request.headers)?;
    let prefixes = query.prefixes()?;
    let deltas = query.flag("delta")?.unwrap_or(false);
    let read = ReadParams::finish(query)?;

    let watch = match app.service.watch(&who, prefixes, options.cursor, read).await {
        Ok(watch) => watch,
        Err(error) => return options.refuse(&app.service, error),
    };
    let cursor = watch.cursor();
    let encoder = Encoder::new(watch, deltas, options.heartbeat);
    Ok(events::attach(cursor, Events::Watch(Box::new(encoder))))
}
