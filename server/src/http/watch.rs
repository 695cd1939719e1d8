//! `/v1/watch`

use std::{sync::Arc, time::Duration};

use axum::{extract::State, http::request::Parts};
use tokio::time::Instant;
use waypost_api::{Cursor, SnapshotReason};

use super::{
    app::{AppState, HttpResult},
    events::{self, Events, StreamOptions},
    query::Query,
    read::ReadParams,
    snapshot::SectionWriter,
};
use crate::{
    limits::PAGE_BYTES,
    service::{Chunks, Entry, Framing, Principal, Watch, WatchEvent},
};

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
    let encoder = Encoder {
        watch,
        deltas,
        heartbeat: options.heartbeat,
        pages: None,
        has_ended: false,
    };
    Ok(events::attach(cursor, Events::Watch(Box::new(encoder))))
}

/// Encodes a watch as server-sent events.
pub(super) struct Encoder {
    pub(super) watch: Watch,
    deltas: bool,
    pub(super) heartbeat: Duration,
    /// The rest of a snapshot that is being sent. No other event is read until it has gone.
    pages: Option<Box<Pages>>,
    pub(super) has_ended: bool,
}

impl Encoder {
    /// Returns the next bytes to send, or `None` at the end of the stream.
    pub(super) async fn next(&mut self) -> Option<Chunks> {
        while !self.has_ended {
            let out = if self.pages.is_some() {
                self.next_piece().await
            } else {
                let event = self.watch.next(self.heartbeat).await;
                self.encode(event)
            };
            if out.is_some() {
                return out;
            }
        }
        None
    }

    /// Whether there is nothing to do until the watch is woken, or its heartbeat is due.
    pub(super) fn is_idle(&self) -> bool {
        !self.has_ended && self.pages.is_none() && self.watch.is_idle()
    }

    /// Returns the next bytes to send if there are any, without waiting for a commit.
    pub(super) async fn step(&mut self, heartbeat_at: Instant) -> Option<Chunks> {
        if self.pages.is_some() {
            return self.next_piece().await;
        }
        let event = self.watch.step(heartbeat_at).await?;
        self.encode(event)
    }

    /// Returns the next piece of the snapshot.
    async fn next_piece(&mut self) -> Option<Chunks> {
        self.watch.take_turn().await;
        // Part of a page may have gone, so a revoked token ends the stream with no `bye`.
        if self.watch.principal().check_current().is_err() {
            self.has_ended = true;
            return None;
        }
        let mut out = Chunks::default();
        self.pages.take_if(|pages| !pages.write_some(&mut out));
        Some(out)
    }

    /// Returns the bytes of an event. A snapshot has none yet, since it follows in pieces.
    fn encode(&mut self, event: WatchEvent) -> Option<Chunks> {
        match event {
            WatchEvent::Snapshot(snapshot, reason) => {
                self.pages = Some(Box::new(Pages {
                    sections: SectionWriter::new(&snapshot, self.watch.prefixes(), true),
                    cursor: snapshot.cursor,
                    reason,
                    page: 0,
                }));
                None
            }
            WatchEvent::Commits(entries) => Some(self.commits(&entries)),
            WatchEvent::Progress(progress) => Some(events::progress(&progress)),
            WatchEvent::Bye(reason) => {
                self.has_ended = true;
                Some(events::bye(reason))
            }
        }
    }

    pub(super) fn commits(&self, entries: &[Arc<Entry>]) -> Chunks {
        let mut out = Chunks::default();
        for entry in entries {
            entry.write(self.watch.prefixes(), self.deltas, Framing::Event, &mut out);
        }
        out
    }
}

/// A snapshot as events. A page is written in pieces, so a stalled reader never holds a whole one.
struct Pages {
    sections: SectionWriter,
    cursor: Cursor,
    reason: SnapshotReason,
    page: u64,
}

impl Pages {
    /// Writes the next piece, and returns whether there is more.
    fn write_some(&mut self, out: &mut Chunks) -> bool {
        if self.sections.array_bytes == 0 {
            out.text(&format!(
                "event: snapshot\ndata: {{\"cursor\":\"{}\",\"reason\":",
                self.cursor
            ));
            out.json(&self.reason);
            out.text(&format!(r#","page":{},"sections":["#, self.page));
        }
        let more = self.sections.write_some(out);
        if !more {
            out.text(&format!("],\"more\":false}}\nid: {}\n\n", self.cursor));
        } else if self.sections.array_bytes >= PAGE_BYTES {
            out.text("],\"more\":true}\n\n");
            self.page += 1;
            self.sections.array_bytes = 0;
        }
        more
    }
}
