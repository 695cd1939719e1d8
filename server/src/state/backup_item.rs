//! The records of a backup. Old backups must stay readable for ever: add fields, and never reuse a tag.

use prost::{Message, Oneof};

use super::{
    event::Event,
    records::{ConsulRecord, Token},
    sections::Origin,
};

/// One version of a section, one fence, one token or one event.
#[derive(Clone, PartialEq, Message)]
pub(crate) struct BackupItem {
    /// The name of the section, the fence or the token. It is empty for the other kinds.
    #[prost(string, tag = 1)]
    pub(crate) name: String,
    #[prost(oneof = "Saved", tags = "2, 3, 4, 5, 6, 7")]
    pub(crate) saved: Option<Saved>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(crate) enum Saved {
    #[prost(message, tag = 2)]
    Section(SavedVersion),
    #[prost(message, tag = 3)]
    Historical(SavedVersion),
    #[prost(uint64, tag = 4)]
    Fence(u64),
    #[prost(message, tag = 5)]
    Token(Token),
    #[prost(message, tag = 6)]
    Event(Event),
    /// The time up to which events may be missing.
    #[prost(uint64, tag = 7)]
    EventsForgotten(u64),
}

#[derive(Clone, PartialEq, Message)]
pub(crate) struct SavedVersion {
    #[prost(uint64, tag = 1)]
    pub(crate) version: u64,
    #[prost(message, required, tag = 2)]
    pub(crate) origin: Origin,
    /// `None` for a deletion in history.
    #[prost(string, optional, tag = 3)]
    pub(crate) value: Option<String>,
    #[prost(uint64, optional, tag = 4)]
    pub(crate) term: Option<u64>,
    /// Whether the section had a version before this one, which may no longer be kept.
    #[prost(bool, tag = 5)]
    pub(crate) has_predecessor: bool,
    #[prost(message, optional, boxed, tag = 6)]
    pub(crate) consul: Option<Box<ConsulRecord>>,
}
