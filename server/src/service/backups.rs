//! Takes a backup, and restores one.
//!
//! A restore goes through the log in pieces, which every member keeps on its disk. A last command then applies them all at once.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use prost::Message;
use tokio::time::timeout;
use waypost_api::{Code, Cursor, RestoredTokens, Written};

use super::{
    member::MemberBackend,
    principal::Principal,
    reads::ReadOptions,
    request_key::{RequestKey, hash},
    session::Session,
};
use crate::{
    error::ApiError,
    limits::{MAX_BACKUPS, MAX_ENTRY_BYTES, MAX_TOKENS, QUEUE_TIMEOUT, RESTORE_APPLY_TIMEOUT},
    net::random_id,
    runtime::blocking,
    state::{
        Action, BackupItem, IdempotencyKey, RestoreEnd, RestorePiece, Saved, check_restorable, max_history_bytes,
        over_quota,
    },
    storage::backup,
};

pub(crate) struct BackupApi<'a>(pub(super) Session<'a>);

impl BackupApi<'_> {
    /// Returns the cursor of a backup, and its bytes. They are read from disk as the stream is polled.
    pub(crate) async fn take(
        &self,
        read: ReadOptions,
    ) -> Result<(Cursor, impl Stream<Item = Bytes> + Send + use<>), ApiError> {
        self.0.who.check_admin()?;
        self.0.snapshot(read).await?;
        let permit = timeout(QUEUE_TIMEOUT, self.0.member.backups.clone().acquire_owned())
            .await
            .map_err(|_| {
                let detail = format!("this member is sending {MAX_BACKUPS} backups, which is its limit; retry shortly");
                ApiError::new(Code::Overloaded, detail).with_limit(MAX_BACKUPS as u64)
            })?;
        let applier = self.0.member.applier()?.clone();
        let (export, permit) = blocking(move || (applier.export_for_backup(), permit)).await;
        let export = export?;
        let cursor = export.cursor;
        let next = |mut pieces: Box<dyn Iterator<Item = Vec<u8>> + Send>| {
            blocking(move || Some((Bytes::from(pieces.next()?), pieces)))
        };
        // The iterator owns the permit, so that a read which outlives its caller keeps it.
        let pieces = backup::pieces(export).inspect(move |_| {
            let _held = &permit;
        });
        Ok((cursor, stream::unfold(Box::new(pieces) as _, next)))
    }

    /// Loads the backup in `file` into the group, whole or not at all. With `force`, it replaces the sections there.
    ///
    /// The body of `key` is ignored, and the file's checksum takes its place.
    pub(crate) async fn restore(
        &self,
        file: impl Stream<Item = Result<Bytes, ApiError>>,
        force: bool,
        key: Option<RequestKey<'_>>,
    ) -> Result<Written, ApiError> {
        self.0.who.check_admin()?;
        let is_repeat = self.has_been_used(key.as_ref()).await?;
        self.0.member.confirm(self.0.who).await?;
        // This check only saves a needless upload. The last command checks again.
        check_restorable(&self.0.member.applied().peek(), force || is_repeat)?;

        let id = random_id().map_err(ApiError::no_randomness)?;
        let mut upload = Upload {
            member: self.0.member,
            who: self.0.who,
            id,
            pieces: 0,
            is_repeat,
            tokens: BTreeMap::new(),
        };
        let (saved_at, checksum) = match upload.send_file(file).await {
            Ok(summary) => summary,
            Err(error) => {
                upload.abort().await;
                return Err(error);
            }
        };
        let key = key.map_or(upload.step_key(0), |key| key.with_body(self.0.who, &checksum));
        let cursor = upload.finish(key, saved_at, force).await?;
        let mut written = Written::new(cursor, true);
        written.tokens = upload.token_report(cursor).await;
        Ok(written)
    }

    /// Whether the group remembers `key`. The file's checksum is not known yet, so a key that was used is a mismatch.
    async fn has_been_used(&self, key: Option<&RequestKey<'_>>) -> Result<bool, ApiError> {
        match self
            .0
            .member
            .recall(self.0.who, key.map(|key| key.with_body(self.0.who, &[])))
            .await
        {
            Ok(outcome) => Ok(outcome.is_some()),
            Err(error) if error.code() == Code::IdempotencyMismatch => Ok(true),
            Err(error) => Err(nothing_restored(error)),
        }
    }
}

/// A backup on its way into the log.
struct Upload<'a> {
    member: &'a MemberBackend,
    who: &'a Principal,
    /// A random number that tells this restore's pieces from those of any other.
    id: u64,
    /// How many pieces have been sent.
    pieces: u64,
    /// Whether the request's key has been used. If so, the file is only read for its checksum.
    is_repeat: bool,
    /// The backup's tokens, each with the hash of its secret.
    tokens: BTreeMap<String, Vec<u8>>,
}

impl Upload<'_> {
    /// Returns the key for one step. With a key, a step can be sent again after an election.
    fn step_key(&self, step: u64) -> IdempotencyKey {
        let id = hash(&[b"", &self.id.to_be_bytes(), &step.to_be_bytes()]);
        IdempotencyKey { id, request: id }
    }

    /// Parses `file` as it arrives, and logs its items in pieces. Returns the backup's cursor and its checksum.
    async fn send_file(
        &mut self,
        file: impl Stream<Item = Result<Bytes, ApiError>>,
    ) -> Result<(Cursor, [u8; 32]), ApiError> {
        let quota_bytes = self.member.group.member.config.raft.quota_bytes;
        // Every member holds the pieces on its disk. The limit has room for authors and notes, which are outside the quota.
        let max_bytes = quota_bytes
            .saturating_add(max_history_bytes(quota_bytes))
            .saturating_mul(2);
        let bad_file = |error| ApiError::invalid(format!("{error}; nothing was restored"));
        let mut file = std::pin::pin!(file);
        let mut reader = backup::Reader::default();
        let mut file_bytes = 0;
        let mut piece = Vec::new();
        let mut piece_bytes = 0;
        while let Some(bytes) = file.next().await.transpose()? {
            file_bytes += bytes.len() as u64;
            if file_bytes > max_bytes {
                return Err(over_quota(file_bytes, quota_bytes));
            }
            for item in reader.feed(&bytes).map_err(bad_file)? {
                self.note_token(&item)?;
                piece_bytes += item.encoded_len();
                piece.push(item);
            }
            if piece_bytes >= MAX_ENTRY_BYTES {
                piece_bytes = 0;
                self.send_piece(std::mem::take(&mut piece)).await?;
            }
        }
        let summary = reader.finish().map_err(bad_file)?;
        self.send_piece(piece).await?;
        Ok(summary)
    }

    fn note_token(&mut self, item: &BackupItem) -> Result<(), ApiError> {
        if let Some(Saved::Token(token)) = &item.saved {
            self.tokens.insert(item.name.clone(), token.hash.clone());
        }
        if self.tokens.len() > MAX_TOKENS as usize {
            return Err(ApiError::too_large("the backup", MAX_TOKENS as usize, "tokens"));
        }
        Ok(())
    }

    async fn send_piece(&mut self, items: Vec<BackupItem>) -> Result<(), ApiError> {
        if self.is_repeat || items.is_empty() {
            return Ok(());
        }
        let piece = RestorePiece {
            id: self.id,
            number: self.pieces,
            items,
            time_ms: 0,
        };
        self.pieces += 1;
        let key = Some(self.step_key(self.pieces));
        self.member
            .write(self.who, key, Action::RestorePiece(piece))
            .await
            .map(drop)
            .map_err(nothing_restored)
    }

    /// Tells the members to drop the pieces that they hold, by sending an empty one.
    async fn abort(&self) {
        if self.pieces > 0 {
            let empty = RestorePiece {
                id: self.id,
                ..RestorePiece::default()
            };
            let _ = self.member.write(self.who, None, Action::RestorePiece(empty)).await;
        }
    }

    /// Applies the pieces, and returns the first cursor of the new epoch. A repeat gets the first attempt's cursor.
    async fn finish(&self, key: IdempotencyKey, saved_at: Cursor, force: bool) -> Result<Cursor, ApiError> {
        if self.is_repeat {
            let first = self.member.recall(self.who, Some(key)).await?;
            return first
                .map(|first| first.cursor())
                .ok_or_else(|| ApiError::unavailable("the Idempotency-Key has just lapsed"));
        }
        let end = RestoreEnd {
            id: self.id,
            pieces: self.pieces,
            epoch: random_id().map_err(ApiError::no_randomness)?,
            saved_commit: saved_at.commit(),
            force,
            note: format!("restored from a backup at {saved_at}"),
        };
        Ok(self
            .member
            .write(self.who, Some(key), Action::RestoreEnd(end))
            .await?
            .cursor())
    }

    /// Says which of the backup's tokens the group has after the restore that ended at `cursor`. Returns `None` if this
    /// member does not apply the restore in time.
    async fn token_report(self, cursor: Cursor) -> Option<RestoredTokens> {
        let applied = self.member.applied();
        let has_applied = || applied.peek().cursor.commit() >= cursor.commit();
        timeout(RESTORE_APPLY_TIMEOUT, applied.wait_until(has_applied))
            .await
            .ok()?;
        let data = applied.data();
        let mut report = RestoredTokens::default();
        for (name, hash) in self.tokens {
            if data.tokens.get(&name).is_some_and(|token| token.hash == hash) {
                report.restored.push(name);
            } else {
                report.left_out.push(name);
            }
        }
        Some(report)
    }
}

/// Turns an unknown outcome into a plain refusal. Whatever became of a step before the last, nothing was restored.
fn nothing_restored(error: ApiError) -> ApiError {
    if error.code() == Code::OutcomeUnknown {
        ApiError::unavailable("the leader was lost, and nothing was restored")
    } else {
        error
    }
}
