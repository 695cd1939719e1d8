//! Counts the requests on HTTP/2 connections, each of which may carry thousands.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep},
};

/// What one connection is doing.
pub(super) struct Activity {
    /// When a request last ended.
    ended_at: Mutex<Instant>,
}

/// A request under way, until its last byte: one of the member's places, and a sign of life.
pub(super) struct Place {
    activity: Arc<Activity>,
    _permit: OwnedSemaphorePermit,
}

impl Activity {
    pub(super) fn new() -> Arc<Self> {
        Arc::new(Self { ended_at: Mutex::new(Instant::now()) })
    }

    /// `None` if the member has no room.
    pub(super) fn begin(self: &Arc<Self>, places: &Arc<Semaphore>) -> Option<Place> {
        Some(Place { _permit: places.clone().try_acquire_owned().ok()?, activity: self.clone() })
    }

    /// Returns once there has been no request for `limit`.
    pub(super) async fn idle(self: &Arc<Self>, limit: Duration) {
        while Arc::strong_count(self) > 1 || self.ended_at.lock().elapsed() < limit {
            sleep(limit / 4).await;
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        *self.activity.ended_at.lock() = Instant::now();
    }
}
