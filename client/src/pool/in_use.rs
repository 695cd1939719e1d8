//! A connection that a call has taken from its pool.

use std::{pin::pin, sync::Arc, time::Duration};

use super::{
    Connector, Fault,
    driver::Shared,
    line::{Line, Place},
    link::Link,
    plan::Plan,
};
use crate::servers::{Health, Hedge, Latency, Request};

const GIVEN_UP: &str = "the server was silent, and its connection was given up";

/// A connection that is in use. The pool does not finish closing until this is dropped.
pub(crate) struct InUse<C: Connector> {
    /// It is declared before `lent`, so that the pool sees it ended when `lent` is dropped.
    request: Request,
    lent: Lent<C>,
    id: u64,
    line: Arc<Line>,
    pub(crate) connection: Arc<C::Connection>,
}

/// Counts a call as in flight, and tells the pool when it has ended.
struct Lent<C: Connector> {
    pool: Arc<Shared<C>>,
    health: Arc<Health>,
}

impl<C: Connector> InUse<C> {
    /// Takes the connection of `link`, and counts one more call in flight until this is dropped.
    pub(super) fn new(pool: Arc<Shared<C>>, link: &Link<C::Connection>, request: Request) -> Self {
        pool.calls_in_flight.send_if_modified(|calls| {
            *calls += 1;
            false
        });
        Self {
            request,
            lent: Lent {
                pool,
                health: link.health.clone(),
            },
            id: link.id,
            line: link.line.clone(),
            connection: link.connection.clone(),
        }
    }

    /// The health of the connection's server.
    pub(crate) fn health(&self) -> &Arc<Health> {
        self.request.health()
    }

    /// Runs the user's work. If that is cut off, the connection is replaced: the answer may yet
    /// come, and the next call would take it for its own.
    pub(crate) async fn run<T>(&self, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
        self.run_in(&Hedge::default(), work).await
    }

    /// Like [`InUse::run`], for one branch of a call. Once another branch has the answer, this one
    /// stays only for the sake of the calls behind it. If it has to leave before them, they fail.
    pub(crate) async fn run_in<T>(
        &self,
        hedge: &Hedge,
        work: impl Future<Output = Result<T, Fault>>,
    ) -> Result<T, Fault> {
        struct CutOff<'a, C: Connector>(&'a InUse<C>, &'a Place<'a>, &'a Hedge);
        impl<C: Connector> Drop for CutOff<'_, C> {
            fn drop(&mut self) {
                if self.2.is_answered() {
                    self.1.abandon();
                }
                self.0.discard();
            }
        }
        let place = self.line.join();
        if place.is_behind_abandoned() {
            return Err(Fault::NotSent(GIVEN_UP.into()));
        }
        let may_leave = async {
            hedge.answered().await;
            tokio::select! {
                () = place.last() => {}
                () = self.silence(|latency| 2 * latency.silence_timeout()) => {}
            }
        };
        // The guard is dropped before the work, and so before the work lets the next call in.
        let work = pin!(work);
        let cut_off = CutOff(self, &place, hedge);
        let result = tokio::select! {
            biased;
            () = place.behind_abandoned() => None,
            result = work => Some(result),
            () = may_leave => None,
        };
        match result {
            Some(result) if !place.is_behind_abandoned() => {
                std::mem::forget(cut_off);
                self.record(&result, self.request.elapsed());
                result
            }
            _ => Err(Fault::Broken(GIVEN_UP.into())),
        }
    }

    /// Records a result that took `time`. An answer ends any suspicion of the server, even if it is
    /// a refusal. A broken connection is replaced.
    pub(crate) fn record<T>(&self, result: &Result<T, Fault>, time: Duration) {
        if result.as_ref().is_err_and(Fault::breaks_connection) {
            return self.discard();
        }
        self.lent.pool.latency.record(time);
        if self.health().clear() {
            self.lent.pool.settle();
        }
    }

    /// Waits until the server has answered nobody for `timeout`, and has the pool go around it.
    pub(crate) async fn silence(&self, timeout: impl Fn(&Latency) -> Duration) {
        let pool = &self.lent.pool;
        if self.request.silence(|| timeout(&pool.latency)).await {
            pool.update(Plan::hurry);
        }
    }

    /// Has the pool replace this connection.
    pub(crate) fn discard(&self) {
        self.lent.pool.update(|plan, now| plan.lost(self.id, now));
    }

    /// Whether the pool still holds this connection.
    #[cfg(feature = "outbox")]
    pub(crate) fn is_current(&self) -> bool {
        let snapshot = self.lent.pool.snapshot.borrow();
        snapshot.links.iter().any(|link| link.id == self.id)
    }

    /// Waits until the pool is connected to another server that `is_fit` accepts, or this one is no
    /// longer suspected.
    #[cfg(feature = "outbox")]
    pub(crate) async fn alternative(&self, is_fit: impl Fn(&Health) -> bool) {
        let is_alternative = |link: &Link<_>| !Arc::ptr_eq(&link.health, self.health()) && is_fit(&link.health);
        let mut snapshots = self.lent.pool.snapshot.subscribe();
        let _ = snapshots
            .wait_for(|now| !self.health().is_suspected() || now.links.iter().any(is_alternative))
            .await;
    }
}

impl<C: Connector> Drop for Lent<C> {
    fn drop(&mut self) {
        if self.health.is_suspected() {
            self.pool.settle();
        }
        self.pool.calls_in_flight.send_if_modified(|calls| {
            *calls -= 1;
            *calls == 0
        });
    }
}
