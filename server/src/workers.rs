//! Shares out the threads that may block, so that their number is bounded and no token takes them all.

use std::{collections::HashMap, num::NonZero, sync::Arc, thread::available_parallelism};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use xxhash_rust::xxh3::xxh3_64;

use crate::limits::WORKERS_PER_TOKEN;

/// The semaphores that are in use, each with the number of tasks that hold it or wait for it.
type InUse = Arc<Mutex<HashMap<u64, (Arc<Semaphore>, usize)>>>;

/// One fair semaphore for each key. A semaphore exists only while somebody holds it or waits for it.
pub(crate) struct KeyedSemaphores {
    permits: usize,
    in_use: InUse,
}

/// Permits of one key's semaphore.
pub(crate) struct KeyedPermit {
    /// This is `None` only while the task waits.
    permit: Option<OwnedSemaphorePermit>,
    key: u64,
    in_use: InUse,
}

impl KeyedSemaphores {
    pub(crate) fn new(permits: usize) -> Self {
        Self {
            permits,
            in_use: InUse::default(),
        }
    }

    pub(crate) async fn acquire(&self, key: u64, permits: u32) -> KeyedPermit {
        let semaphore = {
            let mut in_use = self.in_use.lock();
            let (semaphore, users) = in_use
                .entry(key)
                .or_insert_with(|| (Arc::new(Semaphore::new(self.permits)), 0));
            *users += 1;
            semaphore.clone()
        };
        let mut held = KeyedPermit {
            permit: None,
            key,
            in_use: self.in_use.clone(),
        };
        held.permit = semaphore.acquire_many_owned(permits).await.ok();
        held
    }
}

impl Drop for KeyedPermit {
    fn drop(&mut self) {
        self.permit = None;
        let mut in_use = self.in_use.lock();
        match in_use.get_mut(&self.key) {
            Some((_, users)) if *users > 1 => *users -= 1,
            _ => drop(in_use.remove(&self.key)),
        }
    }
}

/// Returns the key for a name.
pub(crate) fn key_of(name: &str) -> u64 {
    xxh3_64(name.as_bytes())
}

/// A bounded number of blocking threads for one kind of work.
///
/// One token may use half of them. Its further jobs wait in a queue of their own, so another token's job never waits
/// behind that backlog.
pub(crate) struct Workers {
    by_token: KeyedSemaphores,
    all: Arc<Semaphore>,
}

impl Default for Workers {
    fn default() -> Self {
        let cores = available_parallelism().map_or(1, NonZero::get);
        let per_token = cores.clamp(*WORKERS_PER_TOKEN.start(), *WORKERS_PER_TOKEN.end());
        Self {
            by_token: KeyedSemaphores::new(per_token),
            all: Arc::new(Semaphore::new(2 * per_token)),
        }
    }
}

/// A token's right to one of the [`Workers`].
pub(crate) struct Turn {
    own: KeyedPermit,
    all: Arc<Semaphore>,
}

impl Workers {
    /// Waits in the queue of `token`. Do this before taking a lock that other tokens need, or they wait in that queue too.
    pub(crate) async fn turn(&self, token: &str) -> Turn {
        Turn {
            own: self.by_token.acquire(key_of(token), 1).await,
            all: self.all.clone(),
        }
    }

    /// Waits for the turn of `token`, and then calls [`Turn::run`].
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        token: &str,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> (T, KeyedPermit) {
        self.turn(token).await.run(work).await
    }
}

impl Turn {
    /// Runs `work` once a thread is free. The work keeps its permits even if the caller stops waiting.
    ///
    /// It also returns the token's permit. Hold that for as long as a large result takes up memory that nothing else
    /// accounts for.
    pub(crate) async fn run<T: Send + 'static>(self, work: impl FnOnce() -> T + Send + 'static) -> (T, KeyedPermit) {
        let Self { own, all } = self;
        let shared = all.acquire_owned().await;
        crate::runtime::blocking(move || {
            let _shared = shared;
            (work(), own)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn keys_are_independent_and_leave_nothing_behind() {
        let locks = KeyedSemaphores::new(1);
        let first = locks.acquire(1, 1).await;
        assert!(locks.acquire(1, 1).now_or_never().is_none());
        assert!(locks.acquire(2, 1).now_or_never().is_some());
        drop(first);
        assert!(locks.in_use.lock().is_empty());
    }

    #[tokio::test]
    async fn abandoned_work_keeps_its_thread_and_another_token_still_gets_one() {
        let workers = Workers::default();
        let mut releases = Vec::new();
        for _ in 0..workers.by_token.permits {
            let (release, released) = mpsc::channel::<()>();
            releases.push(release);
            assert!(workers.run("greedy", move || released.recv()).now_or_never().is_none());
        }
        assert!(workers.by_token.acquire(key_of("greedy"), 1).now_or_never().is_none());
        assert_eq!(workers.run("modest", || 1).await.0, 1);
        releases.clear();
        assert_eq!(workers.run("greedy", || 2).await.0, 2);
    }
}
