//! What every layer needs from the process: the time of day, threads that may block, a pace for the log, and a way to stop.

use std::{
    fmt::Display,
    time::{Duration, Instant, SystemTime},
};

use parking_lot::Mutex;

/// Logs `cause` and ends the process. It is for a fault after which the server cannot safely go on.
pub(crate) fn fatal(cause: impl Display) -> ! {
    tracing::error!("stopping: {cause}");
    exit_now(1)
}

/// Exits without running static destructors. RocksDB's can crash while its threads still run.
pub(crate) fn exit_now(code: i32) -> ! {
    signal_hook::low_level::exit(code)
}

pub(crate) fn unix_time_ms() -> u64 {
    unix_ms_of(SystemTime::now())
}

/// Runs `work` on a thread that may block, so that it holds up no async task.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}

pub(crate) fn time_of(unix_time_ms: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(unix_time_ms)
}

pub(crate) fn unix_ms_of(time: SystemTime) -> u64 {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_millis() as u64
}

/// Formats a Unix time for people. A time after the year 9999, which the formatter refuses, is shown as that year's end.
pub(crate) fn rfc3339(unix_time_ms: u64) -> String {
    humantime::format_rfc3339_seconds(time_of(unix_time_ms.min(253_402_300_799_000))).to_string()
}

/// Lets one kind of log line through at most once in an interval.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<(Option<Instant>, u64)>);

impl Throttle {
    /// Returns `None` if the line must be skipped, and otherwise how many have been since the last that was let through.
    pub(crate) fn pass(&self, interval: Duration) -> Option<u64> {
        let (passed_at, skipped) = &mut *self.0.lock();
        if passed_at.is_some_and(|at| at.elapsed() < interval) {
            *skipped += 1;
            return None;
        }
        *passed_at = Some(Instant::now());
        Some(std::mem::take(skipped))
    }
}
