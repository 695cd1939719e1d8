//! What a restore leaves for the disk to do.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use waypost_api::Name;

use super::{backup_item::BackupItem, command::RestorePiece, sections::Sections};

/// Returns the piece with this number from the disk.
pub(crate) type ReadPiece<'a> = &'a dyn Fn(u64) -> RestorePiece;

/// A whole backup, as pieces that are read one at a time.
#[derive(Debug, PartialEq)]
pub(crate) struct Pieces {
    pub(super) count: u64,
    /// The pieces that came in the same batch as the restore's end, and so are not on disk.
    pub(super) unsaved: BTreeMap<u64, Arc<RestorePiece>>,
}

impl Pieces {
    pub(crate) fn items<'a>(&'a self, read_piece: ReadPiece<'a>) -> impl Iterator<Item = BackupItem> + 'a {
        (0..self.count).flat_map(move |number| match self.unsaved.get(&number) {
            Some(piece) => piece.items.clone(),
            None => read_piece(number).items,
        })
    }
}

/// The result of a restore. The values of past versions are only in `pieces`, from which the disk copies them.
#[derive(Debug, PartialEq)]
pub(crate) struct Restored {
    /// The names whose sections and history stay as they were.
    pub(crate) kept: HashSet<Name>,
    /// All sections after the restore.
    pub(crate) sections: Sections,
    pub(crate) pieces: Pieces,
}
