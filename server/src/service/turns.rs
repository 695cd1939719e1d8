//! Makes the watchers of different tokens take turns.
//!
//! A commit can wake thousands of watchers at once. Only a few of each token then enter the scheduler's queue, and the
//! rest wait in a queue of their own. So no watcher waits behind the crowd of another token.

use super::principal::Principal;
use crate::{
    limits::MAX_READY_WATCHERS_PER_TOKEN,
    workers::{KeyedSemaphores, key_of},
};

pub(super) struct Turns(KeyedSemaphores);

impl Turns {
    pub(super) fn new() -> Self {
        Self(KeyedSemaphores::new(MAX_READY_WATCHERS_PER_TOKEN))
    }

    /// Waits for a turn of `who`. Hold no shared lock meanwhile, or other tokens wait in this token's queue.
    pub(super) async fn take(&self, who: &Principal) {
        if !who.is_anonymous() {
            // The box keeps an idle watcher small.
            Box::pin(async {
                let _place = self.0.acquire(key_of(who.name()), 1).await;
                tokio::task::yield_now().await;
            })
            .await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[tokio::test]
    async fn a_watcher_does_not_wait_behind_the_crowd_of_another_token() {
        let turns = Arc::new(Turns::new());
        let (served, mut order) = tokio::sync::mpsc::unbounded_channel();
        for token in std::iter::repeat_n("crowd", 5000).chain(["modest"]) {
            let (turns, served) = (turns.clone(), served.clone());
            tokio::spawn(async move {
                turns.take(&Principal::for_test(token)).await;
                served.send(token)
            });
        }
        let mut ahead = 0;
        while order.recv().await == Some("crowd") {
            ahead += 1;
        }
        assert!(ahead < 200, "{ahead}");
    }
}
