//! Runs an idempotent call on another server while it still waits for a silent one.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Health;
use crate::Error;

/// The most servers that one call waits for at a time. It bounds the load that a long call adds.
const MAX_BRANCHES: usize = 3;

/// How one branch of a call has ended.
pub(crate) enum Ended<T> {
    /// A server has given the call's result.
    Answered(Result<T, Error>),
    /// The branch can make no more attempts. Another may still get an answer.
    GaveUp(Error),
}

/// The branches of one call. A *branch* makes attempts one after another, on servers that no other
/// branch is waiting for.
///
/// An attempt on a silent server is not cancelled, because the call may only be a long one. Another
/// branch starts beside it, and the first answer wins.
#[derive(Default)]
pub(crate) struct Hedge {
    /// The servers that the branches are waiting for.
    awaited: Mutex<Vec<Arc<Health>>>,
    branch_wanted: Notify,
    is_answered: AtomicBool,
    answer_came: Notify,
}

impl Hedge {
    /// Runs `branch()`, and runs it again beside that after each [`Hedge::add_branch`]. A branch
    /// must enforce the call's deadline, and must make no attempt once the call is answered.
    pub(crate) async fn run<T, F>(&self, branch: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Ended<T>>,
    {
        let mut branches = FuturesUnordered::new();
        branches.push(branch());
        let result = loop {
            tokio::select! {
                biased;
                Some(ended) = branches.next() => match ended {
                    Ended::Answered(result) => break result,
                    Ended::GaveUp(error) if !self.awaits_any() => return Err(error),
                    Ended::GaveUp(_) => {}
                },
                () = self.branch_wanted.notified() => {
                    if branches.len() < MAX_BRANCHES {
                        branches.push(branch());
                    }
                }
            }
        };
        self.is_answered.store(true, Relaxed);
        self.answer_came.notify_waiters();
        // The other attempts end themselves, since they may share their connections with other calls.
        while self.awaits_any() && branches.next().await.is_some() {}
        result
    }

    pub(crate) fn is_answered(&self) -> bool {
        self.is_answered.load(Relaxed)
    }

    /// Waits until some branch has the call's answer.
    pub(crate) async fn answered(&self) {
        let answer_came = self.answer_came.notified();
        if !self.is_answered() {
            answer_came.await;
        }
    }

    pub(crate) fn add_branch(&self) {
        self.branch_wanted.notify_one();
    }

    /// Keeps the other branches off `server`, until the result is dropped.
    pub(crate) fn reserve(&self, server: &Arc<Health>) -> Reservation<'_> {
        self.awaited.lock().push(server.clone());
        Reservation {
            hedge: self,
            server: server.clone(),
        }
    }

    pub(crate) fn awaits(&self, server: &Arc<Health>) -> bool {
        self.awaited.lock().iter().any(|other| Arc::ptr_eq(other, server))
    }

    pub(crate) fn awaits_any(&self) -> bool {
        !self.awaited.lock().is_empty()
    }
}

/// A server that one branch is waiting for.
pub(crate) struct Reservation<'a> {
    hedge: &'a Hedge,
    server: Arc<Health>,
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        let mut awaited = self.hedge.awaited.lock();
        awaited.retain(|other| !Arc::ptr_eq(other, &self.server));
    }
}
