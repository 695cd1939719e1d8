//! Encodes the two events that every kind of stream has.

use waypost_api::{Bye, ByeReason, Progress};

use crate::service::Chunks;

pub(super) fn progress(progress: &Progress) -> Chunks {
    let mut out = Chunks::default();
    out.text(&format!("event: progress\nid: {}\ndata: ", progress.cursor));
    out.json(progress);
    out.text("\n\n");
    out
}

/// Encodes the last event of a stream. Its random `retry` keeps browsers from all coming back at once.
pub(super) fn bye(reason: ByeReason) -> Chunks {
    let mut out = Chunks::default();
    out.text(&format!("retry: {}\nevent: bye\ndata: ", fastrand::u32(250..2000)));
    out.json(&Bye::from(reason));
    out.text("\n\n");
    out
}
