//! What applying commands leaves for the disk and the feed to do.

use std::sync::Arc;

use waypost_api::{Commit, Cursor, LeaseId, Name};

use super::{
    command::RestorePiece,
    event::Event,
    records::{Fence, HistoricalVersion, HistorySerials, Lease, Mark, Token},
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
    /// Makes room for the results of this many small commands.
    pub(crate) fn with_capacity(commands: usize) -> Self {
        Self {
            effects: Vec::with_capacity(2 * commands),
            commits: Vec::with_capacity(commands),
            changed: Vec::with_capacity(commands),
            ..Self::default()
        }
    }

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

/// One change to what the disk holds, other than to the remembered outcomes. In each `Set` variant, `None` deletes the record.
#[derive(Debug, PartialEq)]
pub(crate) enum Effect {
    /// Writes a section's new version.
    PutSection(Arc<Stored>, Predecessor),
    KeepVersion(HistorySerials, HistoricalVersion),
    /// Deletes a version, which may be the current one.
    DropVersion(Name, u64),
    SetFence(Name, Option<Fence>),
    SetLease(LeaseId, Option<Lease>),
    SetToken(String, Option<Arc<Token>>),
    SetEvent(u64, Option<Arc<Event>>),
    /// Sets when a service lost its last endpoint.
    SetEmptied(String, Option<u64>),
    SetMark(String, Option<Mark>),
    /// Sets when a key may be locked again.
    SetLockDelay(Name, Option<u64>),
    SetRestorePiece(u64, Option<Arc<RestorePiece>>),
    /// Replaces the sections and their history with those of a backup.
    Restore(Box<Restored>),
}

/// A commit, with what storage and the feed need to know about it.
pub(crate) struct Committed {
    pub(crate) commit: Commit,
    pub(crate) origin: Arc<Origin>,
    /// It is as long as `commit.changes`.
    pub(crate) successions: Vec<Succession>,
}

/// What one change did to its section's versions.
#[derive(Default)]
pub(crate) struct Succession {
    /// The version that the change replaced or deleted.
    pub(crate) old: Option<Arc<Stored>>,
    /// The serial that this version got in history. A leased version gets none.
    pub(crate) old_serial: Option<u64>,
    /// The serial of the change itself, if it is a deletion that history keeps.
    pub(crate) deletion_serial: Option<u64>,
    /// Whether the change put an unleased version after older ones in history.
    pub(crate) continues_history: bool,
}
