//! What a request to a member has at hand.

use std::sync::Arc;

use super::{answers::Answers, backend::Backend, member::MemberBackend, principal::Principal, reads::ReadOptions};
use crate::{error::ApiError, feed::Snapshot};

/// One caller on a member. Each API that only members have wraps this.
#[derive(Clone, Copy)]
pub(super) struct Session<'a> {
    pub(super) backend: &'a Backend,
    /// The member that `backend` is.
    pub(super) member: &'a Arc<MemberBackend>,
    pub(super) answers: &'a Answers,
    pub(super) who: &'a Principal,
}

impl Session<'_> {
    /// Returns a snapshot that is as current as `read` asks for.
    pub(super) async fn snapshot(self, read: ReadOptions) -> Result<Arc<Snapshot>, ApiError> {
        read.snapshot(self.backend, self.who).await
    }
}
