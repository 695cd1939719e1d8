//! Measures how long writes pause while a fault leaves a majority healthy.

use std::{sync::Arc, time::Duration};

use tokio::{
    task::JoinSet,
    time::{Instant, interval},
};

use crate::{history::Pause, load::Load};

/// Writes are watched for at least this long. A stall takes 2 s to be noticed, and the handover pauses writes too.
const MIN_WATCH: Duration = Duration::from_millis(3500);
const PROBE_INTERVAL: Duration = Duration::from_millis(60);

/// Writes to each member in turn, and records the longest time in which none was acknowledged. It gives up once that
/// is over `allowed`.
pub(crate) async fn watch_writes(load: &Arc<Load>, fault: String, allowed: Duration) {
    let started = Instant::now();
    let mut members = load.members().into_iter().cycle();
    let mut probes = JoinSet::new();
    let mut ticks = interval(PROBE_INTERVAL);
    let mut acknowledged_at = started;
    let mut longest = Duration::ZERO;
    while longest <= allowed && acknowledged_at < started + MIN_WATCH {
        let is_acknowledged = tokio::select! {
            Some(probe) = probes.join_next() => probe.unwrap_or(false),
            _ = ticks.tick() => {
                probes.spawn(probe(load.clone(), members.next().unwrap_or(0), allowed));
                false
            }
        };
        longest = longest.max(acknowledged_at.elapsed());
        if is_acknowledged {
            acknowledged_at = Instant::now();
        }
    }
    let pause = Pause {
        fault,
        longest: longest.as_micros() as i64,
        allowed: allowed.as_micros() as i64,
    };
    load.history.lock().pauses.push(pause);
}

async fn probe(load: Arc<Load>, host: usize, time_limit: Duration) -> bool {
    let request = load.request(host, "PUT", "/v1/sections/probe");
    matches!(
        load.send(request, load.next_id().to_string(), time_limit).await,
        Ok((200, _))
    )
}
