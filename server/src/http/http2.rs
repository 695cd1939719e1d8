//! Counts the requests on HTTP/2 connections, each of which may carry thousands.

use std::{
    pin::Pin,
    sync::{Arc, Weak},
    task::{Context, Poll},
    time::Duration,
};

use axum::body::{Body, Bytes, HttpBody};
use hyper::body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep},
};

use crate::{limits::READER_STALL_TIMEOUT, service::Permit};

/// The open requests of one connection.
pub(super) struct Activity(Mutex<Requests>);

struct Requests {
    open: Vec<Weak<Mutex<Progress>>>,
    /// When the connection was last known to have an open request.
    busy_at: Instant,
}

struct Progress {
    /// Its share of `--max-requests`. It is `None` if the request was refused, or its reader has stalled.
    permit: Option<OwnedSemaphorePermit>,
    /// Its part of its token's share. It goes when `permit` does.
    token_permit: Option<Permit>,
    /// When hyper last took data that it has not sent yet. It does not poll a body while the client takes nothing.
    offered_at: Option<Instant>,
}

/// A request under way, until its last byte.
#[derive(Clone)]
pub(super) struct OpenRequest(Arc<Mutex<Progress>>);

impl Activity {
    pub(super) fn new() -> Self {
        Self(Mutex::new(Requests {
            open: Vec::new(),
            busy_at: Instant::now(),
        }))
    }

    pub(super) fn begin(&self, permit: Option<OwnedSemaphorePermit>) -> OpenRequest {
        let request = OpenRequest(Arc::new(Mutex::new(Progress {
            permit,
            token_permit: None,
            offered_at: None,
        })));
        let mut requests = self.0.lock();
        // Finished requests are dropped from the list when it is full, which keeps the cost for each constant.
        if requests.open.len() == requests.open.capacity() {
            requests.open.retain(|request| request.strong_count() > 0);
            let room = requests.open.len();
            requests.open.reserve(room);
        }
        requests.open.push(Arc::downgrade(&request.0));
        requests.busy_at = Instant::now();
        request
    }

    /// Returns once there has been no request for `limit`. Meanwhile it takes back the permits of stalled
    /// readers, and no longer counts those as open.
    pub(super) async fn idle(&self, limit: Duration) {
        loop {
            sleep(limit.min(READER_STALL_TIMEOUT) / 4).await;
            let mut requests = self.0.lock();
            requests.open.retain(|request| {
                let Some(progress) = request.upgrade() else {
                    return false;
                };
                let mut progress = progress.lock();
                let has_stalled = progress
                    .offered_at
                    .is_some_and(|at| at.elapsed() >= READER_STALL_TIMEOUT);
                if has_stalled {
                    progress.permit = None;
                    progress.token_permit = None;
                }
                !has_stalled
            });
            if !requests.open.is_empty() {
                requests.busy_at = Instant::now();
            } else if requests.busy_at.elapsed() >= limit {
                return;
            }
        }
    }
}

impl OpenRequest {
    pub(super) fn count_against(&self, token_permit: Permit) {
        self.0.lock().token_permit = Some(token_permit);
    }

    /// Keeps the request open for as long as `body` is being sent.
    pub(super) fn hold_for(self, body: Body) -> Body {
        self.0.lock().offered_at = Some(Instant::now());
        Body::new(Held(self, body))
    }
}

struct Held(OpenRequest, Body);

impl HttpBody for Held {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        let frame = Pin::new(&mut self.1).poll_frame(context);
        self.0.0.lock().offered_at = frame.is_ready().then(Instant::now);
        frame
    }

    fn is_end_stream(&self) -> bool {
        self.1.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.1.size_hint()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::{FutureExt, stream};
    use http_body_util::BodyExt;
    use tokio::{sync::Semaphore, time::timeout};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_stalled_reader_gives_its_place_back_and_a_quiet_stream_keeps_its_connection() {
        let activity = Activity::new();
        let places = Arc::new(Semaphore::new(2));
        let begin = |body| activity.begin(places.clone().try_acquire_owned().ok()).hold_for(body);
        let _stalled = begin("unread".into());
        let mut quiet = begin(Body::from_stream(stream::pending::<Result<Bytes, axum::Error>>()));
        assert!(quiet.frame().now_or_never().is_none());
        assert!(
            timeout(10 * READER_STALL_TIMEOUT, activity.idle(READER_STALL_TIMEOUT))
                .await
                .is_err()
        );
        assert_eq!(places.available_permits(), 1);
        drop(quiet);
        timeout(2 * READER_STALL_TIMEOUT, activity.idle(READER_STALL_TIMEOUT))
            .await
            .unwrap();
    }
}
