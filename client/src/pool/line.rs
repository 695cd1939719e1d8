//! The calls that are running on one connection, in the order that they began.

use std::{
    collections::BTreeSet,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::sync::watch;

/// Orders the calls on a connection. In a protocol that matches answers to requests by their order,
/// the calls behind one that is cut off could take its answer for their own.
#[derive(Default)]
pub(super) struct Line {
    next_number: AtomicU64,
    running: watch::Sender<BTreeSet<u64>>,
    /// The first call that has left without its answer. No call behind it may finish.
    abandoned: watch::Sender<Option<u64>>,
}

impl Line {
    pub(super) fn join(&self) -> Place<'_> {
        let number = self.next_number.fetch_add(1, Relaxed);
        self.running.send_modify(|running| _ = running.insert(number));
        Place { line: self, number }
    }
}

/// One call's place in a [`Line`], which it leaves when this is dropped.
pub(super) struct Place<'a> {
    line: &'a Line,
    number: u64,
}

impl Place<'_> {
    /// Waits until no call is behind this one.
    pub(super) async fn last(&self) {
        let mut running = self.line.running.subscribe();
        let _ = running.wait_for(|running| running.last() == Some(&self.number)).await;
    }

    /// Records that this call leaves without its answer.
    pub(super) fn abandon(&self) {
        self.line
            .abandoned
            .send_modify(|first| *first = Some(first.unwrap_or(u64::MAX).min(self.number)));
    }

    /// Whether a call ahead of this one has left without its answer.
    pub(super) fn is_behind_abandoned(&self) -> bool {
        self.line.abandoned.borrow().is_some_and(|first| first < self.number)
    }

    /// Waits until [`Place::is_behind_abandoned`] holds.
    pub(super) async fn behind_abandoned(&self) {
        let mut abandoned = self.line.abandoned.subscribe();
        let _ = abandoned
            .wait_for(|first| first.is_some_and(|first| first < self.number))
            .await;
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.line
            .running
            .send_modify(|running| _ = running.remove(&self.number));
    }
}
