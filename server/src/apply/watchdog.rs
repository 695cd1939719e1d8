//! Notices when the disk or the apply loop has stalled.
//!
//! The threads that do the work only count their jobs. An [`Observer`] on another thread looks at those counts at
//! intervals, and adds up how long each has stood still. So a process that was paused does not take the pause for a stall.

use std::{
    fmt,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;

use crate::limits::{LARGE_BATCH_RECORDS, SLOW_SYNC, TIME_PER_RECORD};

/// A large batch counts as long once it has run for this long.
const LONG_BATCH: Duration = Duration::from_millis(500);

/// Counts the starts and the ends of one thread's jobs, so the count is odd while a job runs.
#[derive(Default)]
pub(crate) struct Activity(AtomicU64);

impl Activity {
    pub(crate) fn track<T>(&self, job: impl FnOnce() -> T) -> T {
        self.0.fetch_add(1, Relaxed);
        let result = job();
        self.0.fetch_add(1, Relaxed);
        result
    }
}

/// What has stalled, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stall {
    Disk(Duration),
    Apply(Duration),
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Disk(time) => write!(
                f,
                "the disk is stalled: a write to it has not finished in {} s",
                time.as_secs()
            ),
            Self::Apply(time) => write!(
                f,
                "the apply loop is stalled: a batch has not finished in {} s",
                time.as_secs()
            ),
        }
    }
}

/// What the [`Observer`] last found.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Progress {
    #[default]
    Normal,
    /// A large command, such as a restore, is being applied within the time that its size allows.
    LongBatch,
    Stalled(Stall),
}

#[derive(Default)]
pub(crate) struct Watchdog {
    /// The writes and syncs of the Raft log.
    pub(crate) log_writes: Activity,
    pub(super) batches: Activity,
    /// The writes of the state, each of which is part of a batch.
    pub(super) state_writes: Activity,
    /// About how many records the running batch changes, as far as it has got. It is zero between batches.
    pub(super) batch_records: AtomicU64,
    /// How long the last two syncs took.
    last_syncs: Mutex<[Duration; 2]>,
    last_batch: Mutex<Option<Duration>>,
    progress: Mutex<Progress>,
}

impl Watchdog {
    pub(crate) fn progress(&self) -> Progress {
        *self.progress.lock()
    }

    pub(crate) fn stall(&self) -> Option<Stall> {
        if let Progress::Stalled(stall) = self.progress() {
            Some(stall)
        } else {
            None
        }
    }

    pub(crate) fn record_sync(&self, took: Duration) {
        let mut last_syncs = self.last_syncs.lock();
        *last_syncs = [last_syncs[1], took];
    }

    /// Returns how long the last sync took, if there has been one.
    pub(crate) fn last_sync(&self) -> Option<Duration> {
        let [_, last] = *self.last_syncs.lock();
        (!last.is_zero()).then_some(last)
    }

    pub(super) fn record_batch(&self, took: Duration) {
        *self.last_batch.lock() = Some(took);
    }

    /// Returns how long the last batch took to apply, if there has been one.
    pub(crate) fn last_batch(&self) -> Option<Duration> {
        *self.last_batch.lock()
    }

    /// Returns a warning if the last syncs were slow.
    pub(crate) fn slow_syncs(&self) -> Option<String> {
        let [before, last] = *self.last_syncs.lock();
        (before.min(last) >= SLOW_SYNC).then(|| format!("the disk is slow: its last sync took {} ms", last.as_millis()))
    }
}

/// How long one job has been seen to run.
#[derive(Default)]
struct Stopwatch {
    count: u64,
    elapsed: Duration,
    /// The most time that the job has been allowed so far. A write may have waited for a large batch that has just ended.
    allowed: Duration,
}

impl Stopwatch {
    /// Returns how long the job has run, if that is longer than it may.
    fn advance(&mut self, activity: &Activity, interval: Duration, allowed: Duration) -> Option<Duration> {
        let count = activity.0.load(Relaxed);
        if count != self.count || count.is_multiple_of(2) {
            *self = Self {
                count,
                ..Self::default()
            };
        } else {
            self.elapsed += interval;
        }
        self.allowed = self.allowed.max(allowed);
        (self.elapsed >= self.allowed).then_some(self.elapsed)
    }
}

/// Times the jobs of a [`Watchdog`].
#[derive(Default)]
pub(crate) struct Observer {
    log_write: Stopwatch,
    batch: Stopwatch,
}

impl Observer {
    /// Updates the watchdog's [`Progress`]. Call it every `interval`. A small job has stalled after `timeout`.
    pub(crate) fn observe(&mut self, watchdog: &Watchdog, interval: Duration, timeout: Duration) {
        let extra_records = watchdog.batch_records.load(Relaxed).saturating_sub(LARGE_BATCH_RECORDS);
        let allowed = timeout + TIME_PER_RECORD * u32::try_from(extra_records).unwrap_or(u32::MAX);
        let log_write = self.log_write.advance(&watchdog.log_writes, interval, allowed);
        let batch = self.batch.advance(&watchdog.batches, interval, allowed);
        let is_writing_state = !watchdog.state_writes.0.load(Relaxed).is_multiple_of(2);
        *watchdog.progress.lock() = match (log_write, batch) {
            (Some(time), _) => Progress::Stalled(Stall::Disk(time)),
            (None, Some(time)) if is_writing_state => Progress::Stalled(Stall::Disk(time)),
            (None, Some(time)) => Progress::Stalled(Stall::Apply(time)),
            (None, None) if extra_records > 0 && self.batch.elapsed >= LONG_BATCH => Progress::LongBatch,
            (None, None) => Progress::Normal,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn after(seconds: u32, observer: &mut Observer, watchdog: &Watchdog) -> Progress {
        for _ in 0..seconds {
            observer.observe(watchdog, SECOND, 2 * SECOND);
        }
        watchdog.progress()
    }

    #[test]
    fn one_long_job_is_a_stall_and_many_short_ones_are_not() {
        let watchdog = Watchdog::default();
        let observer = &mut Observer::default();
        for _ in 0..10 {
            assert_eq!(
                watchdog.log_writes.track(|| after(2, observer, &watchdog)),
                Progress::Normal
            );
        }
        assert_eq!(after(10, observer, &watchdog), Progress::Normal);
        let disk = Progress::Stalled(Stall::Disk(2 * SECOND));
        assert_eq!(watchdog.log_writes.track(|| after(3, observer, &watchdog)), disk);
        let in_batch = watchdog.batches.track(|| after(3, observer, &watchdog));
        assert_eq!(in_batch, Progress::Stalled(Stall::Apply(2 * SECOND)));
        let in_write = watchdog
            .batches
            .track(|| watchdog.state_writes.track(|| after(3, observer, &watchdog)));
        assert_eq!(in_write, disk);
        assert_eq!(after(1, observer, &watchdog), Progress::Normal);
    }

    #[test]
    fn a_large_batch_gets_time_by_its_size_and_so_does_a_write_that_waits_for_it() {
        let watchdog = Watchdog::default();
        let observer = &mut Observer::default();
        watchdog.log_writes.track(|| {
            watchdog.batch_records.store(500_000, Relaxed);
            assert_eq!(
                watchdog.batches.track(|| after(60, observer, &watchdog)),
                Progress::LongBatch
            );
            watchdog.batch_records.store(0, Relaxed);
            assert_eq!(after(1, observer, &watchdog), Progress::Normal);
            assert!(matches!(
                after(60, observer, &watchdog),
                Progress::Stalled(Stall::Disk(_))
            ));
        });
    }
}
