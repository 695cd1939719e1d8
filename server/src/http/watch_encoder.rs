//! Encodes a watch as server-sent events.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;
use waypost_api::{Cursor, SnapshotReason};

use super::{notices, snapshot::SectionWriter};
use crate::{
    limits::PAGE_BYTES,
    service::{Chunks, Entry, Framing, Watch, WatchEvent},
};

pub(super) struct Encoder {
    pub(super) watch: Watch,
    deltas: bool,
    pub(super) heartbeat: Duration,
    /// The rest of a snapshot that is being sent. No other event is read until it has gone.
    pages: Option<Box<Pages>>,
    pub(super) has_ended: bool,
}

impl Encoder {
    pub(super) fn new(watch: Watch, deltas: bool, heartbeat: Duration) -> Self {
        Self {
            watch,
            deltas,
            heartbeat,
            pages: None,
            has_ended: false,
        }
    }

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
        self.watch.yield_to_others().await;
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
            WatchEvent::Progress(progress) => Some(notices::progress(&progress)),
            WatchEvent::Bye(reason) => {
                self.has_ended = true;
                Some(notices::bye(reason))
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
