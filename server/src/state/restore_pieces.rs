//! Keeps track of a backup on its way through the log. The pieces themselves are only on disk.

use std::sync::Arc;

use prost::Message;
use waypost_api::Code;

use super::{
    command::{Context, RestorePiece},
    output::Effect,
    restored::Pieces,
};
use crate::error::ApiError;

/// Restoring this many bytes takes no longer than restoring one small record.
const BYTES_PER_RECORD: usize = 1024;

/// The restore that is under way. Its pieces all have one id, and their numbers count up from 0.
#[derive(Default)]
pub(crate) struct PendingRestore {
    id: u64,
    /// How many pieces have arrived. With none, no restore is under way, and the other fields mean nothing.
    pieces: u64,
    /// When the last piece arrived.
    time_ms: u64,
    /// How much work the pieces are, in small records.
    records: u64,
}

impl PendingRestore {
    pub(crate) fn pieces(&self) -> u64 {
        self.pieces
    }

    pub(super) fn records(&self) -> u64 {
        self.records
    }

    /// Counts the next piece, which is on disk already or has its effect recorded.
    pub(crate) fn push(&mut self, piece: &RestorePiece) {
        debug_assert_eq!(piece.number, self.pieces);
        *self = Self {
            id: piece.id,
            pieces: self.pieces + 1,
            time_ms: piece.time_ms,
            records: self.records + (piece.items.len() + piece.encoded_len() / BYTES_PER_RECORD) as u64,
        };
    }

    fn discard(&mut self, effects: &mut Vec<Effect>) {
        effects.extend((0..self.pieces).map(|number| Effect::SetRestorePiece(number, None)));
        (self.pieces, self.records) = (0, 0);
    }

    /// Fails unless exactly `count` pieces of the restore `id` have arrived.
    fn check_count(&self, id: u64, count: u64) -> Result<(), ApiError> {
        if count == 0 || (self.id == id && self.pieces == count) {
            return Ok(());
        }
        let detail = "another restore has begun, or this one stalled; nothing was restored, so try again";
        Err(ApiError::new(Code::Conflict, detail))
    }

    pub(super) fn add(&mut self, piece: RestorePiece, now_ms: u64, effects: &mut Vec<Effect>) -> Result<(), ApiError> {
        if piece.items.is_empty() {
            if self.id == piece.id {
                self.discard(effects);
            }
            return Ok(());
        }
        self.check_count(piece.id, piece.number)?;
        if piece.number == 0 {
            self.discard(effects);
        }
        let piece = RestorePiece {
            time_ms: now_ms,
            ..piece
        };
        self.push(&piece);
        effects.push(Effect::SetRestorePiece(piece.number, Some(Arc::new(piece))));
        Ok(())
    }

    /// Drops a restore that has stalled, as when the member that took it has died.
    pub(super) fn sweep(&mut self, context: &Context, now_ms: u64, effects: &mut Vec<Effect>) {
        if now_ms.saturating_sub(self.time_ms) > context.restore_idle_ms {
            self.discard(effects);
        }
    }

    /// Ends the restore `id`, and returns its `count` pieces. They can be read until `effects` have been saved.
    pub(super) fn take(&mut self, id: u64, count: u64, effects: &mut Vec<Effect>) -> Result<Pieces, ApiError> {
        self.check_count(id, count)?;
        let unsaved = effects.iter().filter_map(|effect| match effect {
            Effect::SetRestorePiece(number, Some(piece)) if piece.id == id => Some((*number, piece.clone())),
            _ => None,
        });
        let pieces = Pieces {
            count,
            unsaved: unsaved.collect(),
        };
        self.discard(effects);
        Ok(pieces)
    }
}
