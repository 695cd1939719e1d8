//! Removes purged values from this member's disk. The Raft log holds every value that was lately written, so that goes first.

use std::{sync::Arc, time::Duration};

use tokio::time::sleep;

use super::machine::Raft;
use crate::{
    apply::AppliedState,
    limits::SCRUB_DELAY,
    runtime::blocking,
    storage::{OrStop, RaftLog, Scrubber, Store},
};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Scrubs the disk after each purge, also one that a restart has interrupted. It never returns.
pub(super) async fn run(raft: Raft, store: Arc<Store>, applied: Arc<AppliedState>) {
    let scrubber = Scrubber(store.clone());
    let log = RaftLog::new(store);
    let mut scrubbed = on_disk(&scrubber, |scrubber| scrubber.purges_scrubbed().or_stop()).await;
    loop {
        sleep(CHECK_INTERVAL).await;
        let purges = applied.peek().purges.count;
        if purges == scrubbed {
            continue;
        }
        let index = applied.digests().last_index();
        sleep(SCRUB_DELAY).await;
        while on_disk(&log, |log| log.last_purged().or_stop())
            .await
            .is_none_or(|last| last.index < index)
        {
            // openraft purges only entries that a snapshot covers. These calls fail only once Raft has stopped.
            let _ = raft.trigger().snapshot().await;
            let _ = raft.trigger().purge_log(index).await;
            sleep(CHECK_INTERVAL).await;
        }
        while on_disk(&scrubber, |scrubber| scrubber.has_readers().or_stop()).await {
            sleep(CHECK_INTERVAL).await;
        }
        on_disk(&scrubber, move |scrubber| scrubber.scrub(purges).or_stop()).await;
        tracing::info!(purges, "the purged values have left this member's files");
        scrubbed = purges;
    }
}

async fn on_disk<D: Clone + Send + 'static, T: Send + 'static>(
    disk: &D,
    work: impl FnOnce(&D) -> T + Send + 'static,
) -> T {
    let disk = disk.clone();
    blocking(move || work(&disk)).await
}
