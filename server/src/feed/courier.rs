//! Sends commits to idle watchers without waking their tasks.
//!
//! Waking a task, and polling its timer and its socket, costs half as much as the write itself. So a stream can leave a
//! [`Courier`](super::Courier) with its watcher, and a few tasks then make the rounds for thousands of streams.

use std::{collections::HashMap, sync::Arc, time::Duration};

use tokio::{runtime::Handle, task::yield_now, time::sleep};

use super::index::Signal;
use crate::limits::MAX_READY_WATCHERS_PER_TOKEN;

/// With fewer deliveries than this for each task, another task is not worth its start.
const MIN_DELIVERIES_PER_TASK: usize = 256;

/// This many deliveries keep the cores busy for milliseconds. They wait for [`HEAD_START`], so that the write's own
/// acknowledgement gets out first.
const CROWD: usize = 1024;
const HEAD_START: Duration = Duration::from_millis(1);

/// Calls the couriers of `signals`, on as many threads as that is worth. Tokens take turns, so that no watcher waits behind
/// the crowd of another.
pub(super) fn deliver_all(mut signals: Vec<Arc<Signal>>) {
    if signals.len() <= MAX_READY_WATCHERS_PER_TOKEN {
        return signals.iter().for_each(|signal| deliver(signal));
    }
    let token_of = |signal: &Arc<Signal>| signal.courier.get().map(|registration| registration.token);
    if signals.iter().any(|signal| token_of(signal) != token_of(&signals[0])) {
        let mut counts = HashMap::new();
        signals.sort_by_cached_key(|signal| {
            *counts
                .entry(token_of(signal))
                .and_modify(|count| *count += 1)
                .or_insert(0_u32)
        });
    }
    let threads = Handle::current().metrics().num_workers();
    let tasks = (signals.len() / MIN_DELIVERIES_PER_TASK).clamp(1, threads);
    let signals = Arc::new(signals);
    for task in 0..tasks {
        let signals = signals.clone();
        tokio::spawn(async move {
            if signals.len() >= CROWD {
                sleep(HEAD_START).await;
            }
            for turn in signals.chunks(MAX_READY_WATCHERS_PER_TOKEN).skip(task).step_by(tasks) {
                turn.iter().for_each(|signal| deliver(signal));
                yield_now().await;
            }
        });
    }
}

fn deliver(signal: &Signal) {
    let courier = signal
        .courier
        .get()
        .and_then(|registration| registration.courier.upgrade());
    if !courier.is_some_and(|courier| courier.deliver()) {
        signal.wake.notify_one();
    }
}
