//! Registers the usual metrics of a process. Those that come from `/proc` are left out on a system without it.

use std::{
    fs,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use prometheus_client::metrics::MetricType::{Counter, Gauge};
use rustix::{
    process::{Resource, getrlimit},
    time::{ClockId, clock_gettime},
};

use crate::{metrics::of_process, runtime::unix_time_ms};

/// Open files are counted at most this often. There may be 100,000, and anybody may ask for the metrics.
const FILE_COUNT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) fn register() {
    let started = unix_time_ms() as f64 / 1e3;
    of_process("start_time_seconds", "When the process started", Gauge, move || {
        Some(started)
    });
    of_process(
        "cpu_seconds",
        "CPU time, in the process and in the kernel",
        Counter,
        || {
            Some(
                Duration::try_from(clock_gettime(ClockId::ProcessCPUTime))
                    .ok()?
                    .as_secs_f64(),
            )
        },
    );
    of_process("resident_memory_bytes", "Resident memory", Gauge, || {
        Some(status_field("VmRSS:")? * 1024.0)
    });
    of_process("virtual_memory_bytes", "Virtual memory", Gauge, || {
        Some(status_field("VmSize:")? * 1024.0)
    });
    of_process("threads", "Threads", Gauge, || status_field("Threads:"));
    of_process("max_fds", "The limit on open files", Gauge, || {
        Some(getrlimit(Resource::Nofile).current? as f64)
    });
    let counted = Mutex::new(None::<(Instant, usize)>);
    of_process("open_fds", "Open files", Gauge, move || {
        let mut counted = counted.lock();
        if counted.is_none_or(|(time, _)| time.elapsed() >= FILE_COUNT_INTERVAL) {
            *counted = Some((Instant::now(), fs::read_dir("/proc/self/fd").ok()?.count()));
        }
        counted.map(|(_, count)| count as f64)
    });
}

fn status_field(field: &str) -> Option<f64> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field))?;
    value.split_whitespace().next()?.parse().ok()
}
