//! How far back a reader of the log or of the events looks, and whether that much is kept.

use std::time::SystemTime;

use crate::runtime::time_of;

/// The range that a reader asks for.
pub(crate) struct Lookback {
    /// The Unix time of the oldest record that is wanted.
    pub(crate) since_ms: Option<u64>,
    /// The most records.
    pub(crate) limit: usize,
}

impl Lookback {
    pub(super) fn includes(&self, time_ms: u64) -> bool {
        Some(time_ms) >= self.since_ms
    }

    /// Returns the time from which all records are kept, if the range reaches further back than that.
    ///
    /// Records up to `cut_ms` may have been dropped. A range with no `since_ms` ends at `oldest_listed_ms` if the limit
    /// has left `more` out, and otherwise has no end.
    pub(super) fn kept_since(
        &self,
        cut_ms: Option<u64>,
        more: bool,
        oldest_listed_ms: Option<u64>,
    ) -> Option<SystemTime> {
        let cut_ms = cut_ms?;
        let reaches_cut = match self.since_ms {
            Some(since_ms) => since_ms <= cut_ms,
            None => !more || oldest_listed_ms < Some(cut_ms),
        };
        reaches_cut.then(|| time_of(cut_ms))
    }
}
