//! What applying commands leaves for the disk and the feed to do.

use std::sync::Arc;

use waypost_api::{Commit, Cursor, LeaseId, Name};

use super::{
    command::RestorePiece,
    event::Event,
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
    /// The start of a new epoch, if one began. `commits` then holds only what came after that.
    pub(crate) new_epoch: Option<EpochStart>,
    pub(crate) leases_expired: u64,
}

#[derive(Clone, Copy)]
pub(crate) struct EpochStart {
    /// The number of the epoch's first cursor.
    pub(crate) commit: u64,
    pub(crate) time_ms: u64,
}

impl Output {
    /// Drops the commits so far, since no cursor of the old epoch can be continued.
    pub(super) fn start_epoch(&mut self, cursor: Cursor, time_ms: u64) {
        self.commits.clear();
        self.new_epoch = Some(EpochStart {
            commit: cursor.commit(),
            time_ms,
        });
    }
}

/// What came before a section's new version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Predecessor {
    None,
    /// The version that it replaces has this serial in history. The new row records that, so the old one needs no write.
    Replaced(u64),
    /// History has versions from before a deletion or a lease.
    InHistory,
}

/// One change to what the disk holds. In each `Set` variant, `None` deletes the record.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// Writes a section's new version.
    PutSection(Arc<Stored>, Predecessor),
    KeepVersion(HistorySerials, HistoricalVersion),
    /// Deletes a version, which may be the current one.
    DropVersion(Name, u64),
    KeepOutcome(u64, IdempotencyRecord),
    DropOutcome(u64),
    SetFence(Name, Option<Fence>),
    SetLease(LeaseId, Option<Lease>),
    SetToken(String, Option<Arc<Token>>),
    SetEvent(u64, Option<Arc<Event>>),
    /// Sets when a service lost its last endpoint.
    SetEmptied(String, Option<u64>),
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
