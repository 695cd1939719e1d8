//! The group's own clock, which counts elapsed time and ignores the time of day.

/// A clock that advances by the leader's monotonic time between two of its log entries.
///
/// It stands still from one leader's last entry to the next leader's first. So whatever lapses by it
/// lapses late, and never early, however the members' clocks differ.
#[derive(Clone, Copy, PartialEq, prost::Message)]
pub(crate) struct ElapsedClock {
    /// It starts at the time of day, so that older timestamps can be compared with it. It never goes back.
    #[prost(uint64, tag = 1)]
    now_ms: u64,
    /// The Raft term of the last entry. One process leads a term, so uptimes compare only within one.
    #[prost(uint64, tag = 2)]
    term: u64,
    /// The leader's highest uptime in that term.
    #[prost(uint64, tag = 3)]
    uptime_ms: u64,
}

impl ElapsedClock {
    pub(super) fn start(now_ms: u64, term: u64, uptime_ms: u64) -> Self {
        Self {
            now_ms,
            term,
            uptime_ms,
        }
    }

    pub(super) fn now_ms(&self) -> u64 {
        self.now_ms
    }

    /// Moves on to an entry that the leader of `term` made at `uptime_ms`, and returns the time.
    pub(super) fn advance(&mut self, term: u64, uptime_ms: u64) -> u64 {
        if term != self.term {
            self.term = term;
            self.uptime_ms = uptime_ms;
        } else if uptime_ms > self.uptime_ms {
            self.now_ms = self.now_ms.saturating_add(uptime_ms - self.uptime_ms);
            self.uptime_ms = uptime_ms;
        }
        self.now_ms
    }
}
