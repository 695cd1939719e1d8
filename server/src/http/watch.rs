//! `/v1/watch`

use std::{pin::Pin, sync::Arc, time::Duration};

use axum::{extract::State, http::request::Parts};
use futures_util::stream;
use tokio::time::{Instant, Sleep, sleep_until};
use waypost_api::{Cursor, SnapshotReason};

use super::{
    Answer, App, Shared,
    caller::Caller,
    events::{self, StreamOptions, bye_reason},
    query::Query,
    read::ReadOptions,
    snapshot::SectionWriter,
};
use crate::{
    feed::{Chunks, Expired, Framing, Watcher},
    limits::PAGE_BYTES,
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
        ReadOptions,
    ),
    responses((status = 200, description = "The stream.")))]
pub(super) async fn watch(State(app): Shared, caller: Caller, request: Parts) -> Answer {
    let mut query = Query::parse(&request.uri)?;
    let options = StreamOptions::parse(&mut query, &request.headers)?;
    let (prefixes, deltas) = (query.prefixes()?, query.flag("delta")?.unwrap_or(false));
    let read = ReadOptions::parse(&mut query)?;
    query.finish()?;
    let prefixes = caller.prefixes(prefixes)?;
    app.source.need_all_held(&prefixes)?;

    let view = match read.view_from(&app, &caller, options.cursor).await {
        Ok(view) => view,
        Err(refusal) => return options.turn_away(&app.feed, refusal),
    };
    let resume_at = options.cursor.filter(|cursor| view.can_continue(*cursor));
    let watcher = Watcher::new(app.feed.clone(), prefixes, resume_at.unwrap_or(view.cursor));
    let mut watch = Watch {
        app,
        caller,
        watcher,
        read,
        deltas,
        heartbeat: options.heartbeat,
        silence: None,
        phase: Phase::Commits,
    };
    if resume_at.is_none() {
        watch.start_snapshot(if options.cursor.is_some() {
            SnapshotReason::CursorExpired
        } else {
            SnapshotReason::Initial
        });
    }
    let cursor = watch.watcher.cursor();
    Ok(events::response(cursor, stream::unfold(watch, async |mut watch| Some((watch.next().await?, watch)))))
}

struct Watch {
    app: Arc<App>,
    caller: Caller,
    watcher: Watcher,
    read: ReadOptions,
    deltas: bool,
    heartbeat: Duration,
    /// It is kept, since moving a timer on costs far less than setting one.
    silence: Option<Pin<Box<Sleep>>>,
    phase: Phase,
}

enum Phase {
    Snapshot(Box<Pages>),
    Commits,
    /// It has looked for commits, and is woken when it should look again.
    Waiting,
    Ended,
}

impl Watch {
    fn start_snapshot(&mut self, reason: SnapshotReason) {
        let view = self.watcher.resync();
        let sections = SectionWriter::new(&view, self.watcher.prefixes(), true);
        self.phase = Phase::Snapshot(Box::new(Pages { sections, cursor: view.cursor, reason, page: 0 }));
    }

    /// All that can be sent now, within the size of a batch.
    async fn next(&mut self) -> Option<Chunks> {
        let heartbeat_at = Instant::now() + self.heartbeat;
        let mut out = Chunks::default();
        loop {
            match &mut self.phase {
                Phase::Ended => return None,
                // Part of a page may have gone, so there is no place for a `bye`.
                Phase::Snapshot(_) if !self.caller.is_current(&self.app) => return None,
                Phase::Snapshot(pages) => {
                    if !pages.write_some(&mut out) {
                        self.phase = Phase::Commits;
                    }
                    return Some(out);
                }
                Phase::Commits => {}
                Phase::Waiting => {
                    let silence = self.silence.get_or_insert_with(|| Box::pin(sleep_until(heartbeat_at)));
                    silence.as_mut().reset(heartbeat_at);
                    tokio::select! {
                        biased;
                        () = self.watcher.woken() => {}
                        () = silence => {}
                    }
                }
            }
            self.phase = Phase::Waiting;
            // In this order, so that no commit from after a revocation goes out.
            let advanced = self.watcher.advance().await;
            if let Some(reason) = bye_reason(&self.app, &self.caller, self.read) {
                self.phase = Phase::Ended;
                return Some(events::bye(reason));
            }
            match advanced {
                Err(Expired) => self.start_snapshot(SnapshotReason::CursorExpired),
                Ok(entries) if !entries.is_empty() => {
                    entries
                        .iter()
                        .for_each(|entry| entry.write(self.watcher.prefixes(), self.deltas, Framing::Event, &mut out));
                    return Some(out);
                }
                Ok(_) if Instant::now() >= heartbeat_at => return Some(events::progress(&self.watcher)),
                Ok(_) => {}
            }
        }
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
    /// Returns whether there is more.
    fn write_some(&mut self, out: &mut Chunks) -> bool {
        if self.sections.array_bytes == 0 {
            out.text(&format!("event: snapshot\ndata: {{\"cursor\":\"{}\",\"reason\":", self.cursor));
            out.json(&self.reason);
            out.text(&format!(r#","page":{},"sections":["#, self.page));
        }
        let more = self.sections.write_some(out);
        if !more {
            out.text(&format!("],\"more\":false}}\nid: {}\n\n", self.cursor));
        } else if self.sections.array_bytes >= PAGE_BYTES {
            out.text("],\"more\":true}\n\n");
            (self.page, self.sections.array_bytes) = (self.page + 1, 0);
        }
        more
    }
}
