//! What all blocking reads share: the fallback to an agent's own copy, and the headers that say how current they are.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use axum::{http::HeaderValue, response::Response};
use tokio::time::Instant;
use waypost_api::Code;

use super::{call::Call, params::index_of};
use crate::{
    error::ApiError,
    service::{Consistency, Wait},
};

pub(super) struct Reads {
    started: Instant,
    /// When an answer last found this server in touch with a quorum, in milliseconds since `started`. The true time is no
    /// earlier.
    last_contact_ms: AtomicU64,
}

impl Reads {
    pub(super) fn new() -> Self {
        Self {
            started: Instant::now(),
            last_contact_ms: AtomicU64::new(0),
        }
    }

    /// Answers with `read`, which returns a commit since which its response has been the same.
    ///
    /// While the group is out of reach, an agent reads its own copy, unless the request says `consistent`.
    pub(super) async fn answer<F>(&self, call: &Call<'_>, read: impl Fn(Wait) -> F) -> Result<Response, ApiError>
    where
        F: Future<Output = Result<(u64, Response), ApiError>>,
    {
        let wait = call.params.wait();
        let may_fall_back =
            call.config.agent.is_some() && !call.params.has("consistent") && wait.consistency != Consistency::Local;
        let is_unavailable =
            |result: &Result<_, ApiError>| matches!(result, Err(error) if error.code() == Code::Unavailable);
        let mut result = read(wait).await;
        let has_fallen_back = may_fall_back && is_unavailable(&result);
        if has_fallen_back {
            result = read(Wait {
                consistency: Consistency::Local,
                ..wait
            })
            .await;
            // The copy may have refused to show a lock that was taken after the group came back.
            if is_unavailable(&result) && wait.after.is_some() {
                result = read(Wait { after: None, ..wait }).await;
            }
        }
        let (changed_at, mut response) = result?;
        // A query that has blocked since it fell back may have seen the group return.
        let is_in_touch = call.service.check_ready().is_ok() && !(has_fallen_back && wait.after.is_none());
        self.add_headers(&mut response, changed_at, is_in_touch);
        Ok(response)
    }

    pub(super) fn add_headers(&self, response: &mut Response, changed_at: u64, is_in_touch: bool) {
        let now_ms = self.started.elapsed().as_millis() as u64;
        let (knows_leader, silent_ms) = if is_in_touch {
            self.last_contact_ms.store(now_ms, Relaxed);
            ("true", 0)
        } else {
            (
                "false",
                now_ms.saturating_sub(self.last_contact_ms.load(Relaxed)).max(1),
            )
        };
        let headers = response.headers_mut();
        headers.insert("x-consul-index", index_of(changed_at).into());
        headers.insert("x-consul-knownleader", HeaderValue::from_static(knows_leader));
        headers.insert("x-consul-lastcontact", silent_ms.into());
    }
}
