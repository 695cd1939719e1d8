//! The router's own requests to instances, for their roles and their buckets.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use futures_util::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout};

use super::{
    InstanceStatus, Mode, Storage,
    master::ANSWER_GRACE,
    owners::ReplicasetId,
    shared::{MIN_SEARCH_INTERVAL, Shared},
    table::{Node, Route},
};
use crate::{
    Pool,
    pool::{Fault, Wait},
};

/// The most buckets to ask for in one request. A larger answer would hold the storage up.
const MAX_BUCKETS_PER_REQUEST: usize = 1000;

/// Searches for a replicaset's master. It asks all the instances for their roles at once, and hands
/// each answer to the tracker as it arrives.
pub(super) async fn search_master<S: Storage>(shared: &Shared<S>, id: ReplicasetId) {
    let Some(route) = shared.state.lock().replicasets[id].route.clone() else {
        return;
    };
    let mut checks = FuturesUnordered::new();
    shared.update_tracker(id, |tracker| {
        for node in &route.nodes {
            if tracker.start_check(&node.name, Instant::now()) {
                checks.push(check_role(shared, id, node));
            }
        }
    });
    let all_finished = async { while checks.next().await.is_some() {} };
    if timeout(ANSWER_GRACE, all_finished).await.is_err() {
        // Some instance is slow, so the tracker chooses from the answers that it has.
        shared.update_tracker(id, |tracker| tracker.choose_master(Instant::now()));
        while checks.next().await.is_some() {}
    }
}

/// Carries out a role check that the tracker has started.
async fn check_role<S: Storage>(shared: &Shared<S>, id: ReplicasetId, node: &Node<S>) {
    let status = match shared.check_pool(node) {
        Some(pool) => fetch_status(shared, pool).await,
        None => None,
    };
    shared.set_down(node, status.is_none());
    let answer = status.map(|status| (status.role, status.term));
    shared.update_tracker(id, |tracker| tracker.finish_check(&node.name, answer, Instant::now()));
}

/// Looks for the owner of one bucket, by asking every replicaset at once.
pub(super) async fn look_up_bucket<S: Storage>(shared: &Shared<S>, bucket: u32) {
    let table = shared.table.load_full();
    let asked = table.owners.stamp();
    let mut requests = FuturesUnordered::new();
    for (id, route) in table.all() {
        requests.push(async move { (id, fetch_buckets(shared, route, bucket, 1).await) });
    }
    let apply_answers = async {
        while let Some((id, held)) = requests.next().await {
            if held.is_some_and(|held| held.first() == Some(&bucket)) {
                table.owners.set_as_of(bucket, Some(id), asked);
                shared.wake_calls();
            }
        }
    };
    // The next lookup is allowed after a fixed time, so that a frozen replicaset cannot delay it.
    let allow_next_lookup = async {
        sleep(MIN_SEARCH_INTERVAL).await;
        shared.state.lock().recent_lookups.remove(&bucket);
    };
    tokio::join!(apply_answers, allow_next_lookup);
}

/// Asks one replicaset for all of its buckets, a batch at a time, and records it as their owner.
pub(super) async fn discover_buckets<S: Storage>(shared: &Shared<S>, id: ReplicasetId, route: &Route<S>) {
    let mut from = 1;
    loop {
        let owners = shared.table.load().owners.clone();
        let asked = owners.stamp();
        let Some(batch) = fetch_buckets(shared, route, from, MAX_BUCKETS_PER_REQUEST).await else {
            break;
        };
        for bucket in &batch {
            owners.set_as_of(*bucket, Some(id), asked);
        }
        shared.wake_calls();
        let is_full = batch.len() >= MAX_BUCKETS_PER_REQUEST;
        match batch.last() {
            // The range check makes `from` rise, so that a storage's wrong answers cannot cause an
            // endless loop.
            Some(last) if is_full && (from..owners.bucket_count()).contains(last) => from = last + 1,
            _ => break,
        }
    }
}

/// Asks an instance for its status. Returns `None` if it does not answer.
pub(super) async fn fetch_status<S: Storage>(shared: &Shared<S>, pool: &Pool<S>) -> Option<InstanceStatus> {
    send(shared, pool, |connection| async move {
        shared.storage.status(&connection).await
    })
    .await
}

/// Asks a replicaset for its first `limit` buckets from `from` on. The master knows best, so another
/// instance is asked only if the master is down or unknown. Returns `None` if there is no answer.
async fn fetch_buckets<S: Storage>(shared: &Shared<S>, route: &Route<S>, from: u32, limit: usize) -> Option<Vec<u32>> {
    let node = match route.master() {
        Some(master) if !master.is_down.load(Relaxed) => master,
        _ => route.pick(Mode::Read)?,
    };
    let pool = shared.check_pool(node)?;
    send(shared, pool, |connection| async move {
        shared.storage.buckets(&connection, from, limit).await
    })
    .await
}

/// Runs one request on a connection of `pool`. Returns `None` if it fails or outlasts the check timeout.
async fn send<S: Storage, T, F>(
    shared: &Shared<S>,
    pool: &Pool<S>,
    request: impl FnOnce(Arc<S::Connection>) -> F,
) -> Option<T>
where
    F: Future<Output = Result<T, Fault>>,
{
    let answer = async {
        let in_use = pool.acquire(Wait::UntilAnAttemptFails).await.ok()?;
        in_use.run(request(in_use.connection.clone())).await.ok()
    };
    timeout(shared.options.check_timeout, answer).await.ok()?
}
