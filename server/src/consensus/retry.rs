//! Paces the attempts of one request to reach a leader.

use std::{sync::Arc, time::Duration};

use tokio::sync::watch;

use super::{peer::messages::Peer, replica::Replica};

pub(super) struct Retry {
    route: watch::Receiver<Option<Arc<Peer>>>,
    pause: Duration,
}

impl Retry {
    pub(super) fn new(replica: &Replica) -> Self {
        Self { route: replica.route.subscribe(), pause: Duration::from_millis(1) }
    }

    /// Whom to try now.
    pub(super) fn leader(&mut self) -> Option<Arc<Peer>> {
        self.route.borrow_and_update().clone()
    }

    /// Returns when the leader is no longer the one that was tried.
    pub(super) async fn leader_changed(&mut self) {
        let _ = self.route.changed().await;
        self.route.mark_changed();
    }

    /// For a request that is safe to repeat.
    pub(super) async fn unless_leader_changes<T>(&mut self, request: impl Future<Output = Option<T>>) -> Option<T> {
        tokio::select! {
            answer = request => answer,
            () = self.leader_changed() => None,
        }
    }

    /// A new leader takes requests only after its first round, so the first pauses are short.
    pub(super) async fn pause(&mut self) {
        let changed = tokio::time::timeout(self.pause, self.route.changed()).await.is_ok();
        self.pause = if changed { Duration::from_millis(1) } else { (self.pause * 2).min(Duration::from_millis(50)) };
    }
}
