//! The times that a sidecar measures by its own clock. No two machines' clocks are ever compared.

use std::time::Duration;

use waypost_api::Position;

use crate::tools::drivers::{Link, Probe};

/// After a longer gap between two probes, a link may have come up and gone down unseen.
const MAX_PROBE_GAP: Duration = Duration::from_millis(1500);

/// Measures how long a replica has certainly sent its master no acknowledgement.
#[derive(Default)]
pub(super) struct LinkClock {
    down_since: Option<Duration>,
    /// The time of the last probe and the position that it found, if the database then had an upstream.
    last_attached: Option<(Duration, Option<Position>)>,
}

impl LinkClock {
    pub(super) fn record(&mut self, probe: &Probe, now: Duration) {
        let database = probe.observation();
        let position = database.and_then(|database| database.position.clone());
        let may_have_linked = |(at, earlier): (Duration, _)| now - at > MAX_PROBE_GAP || earlier != position;
        if self.last_attached.take().is_some_and(may_have_linked) {
            self.down_since = None;
        }
        if matches!(probe, Probe::Stopped(_)) || database.is_some_and(|database| database.link == Link::Down) {
            self.down_since.get_or_insert(now);
        } else {
            self.down_since = None;
        }
        if database.is_some_and(|database| database.upstream.is_some()) {
            self.last_attached = Some((now, position));
        }
    }

    pub(super) fn time_down(&self, now: Duration) -> Duration {
        self.down_since.map_or(Duration::ZERO, |since| now - since)
    }
}

/// Measures how long a value has stayed the same.
#[derive(Default)]
pub(super) struct Age<T>(Option<(T, Duration)>);

impl<T: PartialEq> Age<T> {
    pub(super) fn of(&mut self, value: T, now: Duration) -> Duration {
        match &self.0 {
            Some((known, since)) if *known == value => now - *since,
            _ => {
                self.0 = Some((value, now));
                Duration::ZERO
            }
        }
    }
}
