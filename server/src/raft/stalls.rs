//! Acts on a stalled disk or apply loop: the member says so, stays out of elections, and gives up the lead.
//!
//! Raft cannot notice a stall by itself, because heartbeats touch neither the disk nor the state.

use std::time::Duration;

use tokio::{
    sync::Notify,
    time::{Instant, MissedTickBehavior, interval, sleep},
};

use super::{leadership::Leadership, node::RaftNode};
use crate::{apply::Observer, metrics};

const CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// The least time between two warnings of a slow disk.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);

/// Watches `node` for ever.
pub(crate) async fn watch_for_stalls(node: &RaftNode) {
    let watchdog = node.applied().watchdog.clone();
    metrics::gauge("stalled", "Whether the disk or the apply loop has stalled", move || {
        watchdog.stall().is_some().into()
    });
    let stalled = Notify::new();
    tokio::join!(observe(node, &stalled), react(node, &stalled));
}

async fn observe(node: &RaftNode, stalled: &Notify) {
    let watchdog = &node.applied().watchdog;
    let mut observer = Observer::default();
    let mut ticks = interval(CHECK_INTERVAL);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut next_warning = Instant::now();
    loop {
        let now = ticks.tick().await;
        observer.observe(watchdog, CHECK_INTERVAL, node.stall_timeout);
        if watchdog.stall().is_some() {
            stalled.notify_one();
        } else if now >= next_warning
            && let Some(warning) = watchdog.slow_syncs()
        {
            tracing::warn!("{warning}");
            next_warning = now + WARNING_INTERVAL;
        }
    }
}

async fn react(node: &RaftNode, stalled: &Notify) {
    let watchdog = &node.applied().watchdog;
    loop {
        stalled.notified().await;
        let Some(stall) = watchdog.stall() else { continue };
        let _no_elections = node.elections.hold();
        tracing::error!("{stall}");
        let mut abandoned_term = None;
        while watchdog.stall().is_some() {
            if let Ok(leadership) = Leadership::of(node)
                && abandoned_term != Some(leadership.term())
                && leadership.abandon().await
            {
                tracing::warn!("gave up the lead, because {stall}");
                abandoned_term = Some(leadership.term());
            }
            sleep(CHECK_INTERVAL).await;
        }
        tracing::info!("the stall has ended");
    }
}
