//! The messages that wait, within their limits.

use bytes::Bytes;

use super::{
    WhenFull,
    journal::{Journal, Messages},
};
use crate::Error;

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) messages: usize,
    pub(super) bytes: usize,
    pub(super) when_full: WhenFull,
}

/// Every change reaches the journal first, so one that fails there changes nothing.
pub(super) struct Queue {
    limits: Limits,
    /// By id, which rises in the order of sending.
    pub(super) messages: Messages,
    bytes: usize,
    next_id: u64,
    pub(super) journal: Option<Journal>,
}

impl Queue {
    /// What a journal holds is kept whole, even if it is over the limits.
    pub(super) fn new(limits: Limits, messages: Messages, journal: Option<Journal>) -> Self {
        let next_id = messages.last_key_value().map_or(0, |(id, _)| id + 1);
        Self { limits, bytes: messages.values().map(Bytes::len).sum(), messages, next_id, journal }
    }

    /// Returns the messages that were dropped to make room.
    pub(super) fn push(&mut self, message: Bytes) -> Result<Vec<Bytes>, Error> {
        if message.len() > self.limits.bytes.min(u32::MAX as usize) {
            return Err(Error::Invalid(format!(
                "the message is {} bytes, and the whole outbox holds {}",
                message.len(),
                self.limits.bytes
            )));
        }
        let (mut count, mut bytes, mut doomed) = (self.messages.len() + 1, self.bytes + message.len(), Vec::new());
        for (id, oldest) in &self.messages {
            if count <= self.limits.messages && bytes <= self.limits.bytes {
                break;
            }
            if self.limits.when_full == WhenFull::Refuse {
                return Err(Error::Full);
            }
            (count, bytes) = (count - 1, bytes - oldest.len());
            doomed.push(*id);
        }
        if let Some(journal) = &mut self.journal {
            journal.write(Some((self.next_id, &message)), &doomed)?;
        }
        self.messages.insert(self.next_id, message);
        (self.next_id, self.bytes) = (self.next_id + 1, bytes);
        let dropped = doomed.iter().filter_map(|id| self.messages.remove(id)).collect();
        self.compact();
        Ok(dropped)
    }

    pub(super) fn remove(&mut self, id: u64) -> Result<Option<Bytes>, Error> {
        if let Some(journal) = self.journal.as_mut().filter(|_| self.messages.contains_key(&id)) {
            journal.write(None, &[id])?;
        }
        Ok(self.forget(id))
    }

    /// It goes even if the disk is full. The journal then only repeats it after a restart.
    pub(super) fn confirm(&mut self, id: u64) {
        if let Err(error) = self.remove(id) {
            tracing::warn!("{error}");
            self.forget(id);
        }
    }

    fn forget(&mut self, id: u64) -> Option<Bytes> {
        let removed = self.messages.remove(&id).inspect(|message| self.bytes -= message.len());
        self.compact();
        removed
    }

    fn compact(&mut self) {
        if let Some(Err(error)) =
            self.journal.as_mut().map(|journal| journal.compact_if_due(&self.messages, self.bytes))
        {
            tracing::warn!("{error}");
        }
    }
}
