//! How long answers usually take, and so how long a silence must be to mean something.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

/// The shortest silence after which a server is suspected, unless a call's timeout needs a shorter
/// one. It is long enough for a lost packet to be sent again, and for a pause of a garbage collector.
pub(crate) const MIN_SILENCE_TIMEOUT: Duration = Duration::from_secs(1);

/// A moving average of the time to an answer. It covers all the servers of a pool or a router, so
/// that servers which are all slow are not suspected.
#[derive(Default)]
pub(crate) struct Latency {
    average_micros: AtomicU64,
}

impl Latency {
    /// Adds an answer's time to the average. Of two that are added at once, one may be lost.
    pub(crate) fn record(&self, time: Duration) {
        let micros = time.min(crate::MAX_DURATION).as_micros() as u64;
        let average = self.average_micros.load(Relaxed);
        self.average_micros.store((3 * average + micros) / 4, Relaxed);
    }

    /// Returns how long a server may answer nothing before it is suspected.
    pub(crate) fn silence_timeout(&self) -> Duration {
        Duration::from_micros(3 * self.average_micros.load(Relaxed)).max(MIN_SILENCE_TIMEOUT)
    }

    /// Like [`Latency::silence_timeout`], but keeps half of a call's timeout for another server.
    pub(crate) fn silence_timeout_within(&self, call_timeout: Duration) -> Duration {
        self.silence_timeout().min(call_timeout / 2)
    }
}
