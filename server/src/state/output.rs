//! What applying commands leaves for the disk and the feed to do.

use std::sync::Arc;

use waypost_api::{Commit, Cursor, LeaseId, Name};

use super::{
    command::RestorePiece,
    records::{Fence, HistoricalVersion, HistorySerials, IdempotencyRecord, Lease, Token},
    restored::Restored,
    sections::{Origin, Stored},
};

/// The results of applying some commands, in order.
#[derive(Default)]
pub(crate) struct Output {
    pub(crate) effects: Vec<Effect>,
    pub(crate) commits: Vec<Committed>,
    /// Each section that the commits put, or with `None` deleted.
    pub(crate) changed: Vec<(Name, Option<Arc<Stored>>)>,
    /// The first commit number of a new epoch, if one began. `commits` then holds only what came after that.
    pub(crate) epoch_starts_at: Option<u64>,
}

impl Output {
    /// Drops the commits so far, since no cursor of the old epoch can be continued.
    pub(super) fn start_epoch(&mut self, cursor: Cursor) {
        self.commits.clear();
        self.epoch_starts_at = Some(cursor.commit());
    }
}

/// One change to what the disk holds. In each `Set` variant, `None` deletes the record.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// Writes a section's new version. The number is the history serial of the version that it replaces, which
    /// therefore needs no write of its own.
    PutSection(Arc<Stored>, Option<u64>),
    KeepVersion(HistorySerials, HistoricalVersion),
    /// Deletes a version, which may be the current one.
    DropVersion(Name, u64),
    KeepOutcome(u64, IdempotencyRecord),
    DropOutcome(u64),
    SetFence(Name, Option<Fence>),
    SetLease(LeaseId, Option<Lease>),
    SetToken(String, Option<Arc<Token>>),
    SetRestorePiece(u64, Option<Arc<RestorePiece>>),
    /// Replaces the sections and their history with those of a backup.
    Restore(Box<Restored>),
}

/// A commit, with what storage and the feed need to know about it.
pub(crate) struct Committed {
    pub(crate) commit: Commit,
    pub(crate) origin: Arc<Origin>,
    /// The version that each change replaced or deleted. It is as long as `commit.changes`.
    pub(crate) replaced: Vec<Option<Arc<Stored>>>,
}
