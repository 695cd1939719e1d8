//! Decides where a watch starts, and whether its reader can go on from what it has.

use std::sync::Arc;

use waypost_api::{Cursor, Prefixes, SnapshotReason};

use super::{backend::Backend, principal::Principal, reads::ReadOptions};
use crate::{
    error::ApiError,
    feed::{Snapshot, Watcher},
};

pub(super) struct Start {
    /// The state when the watch began.
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) watcher: Watcher,
    /// Why the reader needs everything first, or `None` if it can resume at the watcher's cursor.
    pub(super) needs_snapshot: Option<SnapshotReason>,
    /// Whether the reader may have got to its cursor with other grants than it has now. An edit of grants is no commit, so
    /// one cursor holds both before and after it.
    pub(super) may_predate_grants: bool,
}

impl Start {
    /// `follows_grants` says that `prefixes` come from the caller's grants. A cursor from before their last edit is then of
    /// other prefixes, and cannot be continued.
    pub(super) async fn find(
        backend: &Backend,
        who: &Principal,
        prefixes: Prefixes,
        from: Option<Cursor>,
        read: ReadOptions,
        follows_grants: bool,
    ) -> Result<Self, ApiError> {
        backend.check_holds_all(&prefixes)?;
        let snapshot = read.snapshot_for_resume(backend, who, from).await?;
        let last_with_old_grants = follows_grants
            .then(|| who.last_commit_with_old_grants(snapshot.cursor.commit()))
            .flatten();
        let resumed = from.filter(|from| snapshot.can_continue(*from) && Some(from.commit()) >= last_with_old_grants);
        Ok(Self {
            watcher: Watcher::new(backend.feed().clone(), prefixes, resumed.unwrap_or(snapshot.cursor)),
            needs_snapshot: match (from, resumed) {
                (None, _) => Some(SnapshotReason::Initial),
                (Some(_), None) => Some(SnapshotReason::CursorExpired),
                (Some(_), Some(_)) => None,
            },
            may_predate_grants: resumed.is_some_and(|from| Some(from.commit()) == last_with_old_grants),
            snapshot,
        })
    }
}
