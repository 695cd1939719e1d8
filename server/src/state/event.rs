//! One event, as it is stored and backed up. Add fields, and never reuse a tag.

use prost::Message;
use waypost_api::{EventKind, EventRecord, MasterChange};

use super::sections::Origin;
use crate::{
    limits::{EVENT_OVERHEAD_BYTES, MAX_EVENT_DETAIL_BYTES},
    runtime::time_of,
};

/// A kind is stored as its position here, so add new ones at the end. The flag says whether only admins see it.
const KINDS: [(EventKind, bool); 17] = [
    (EventKind::Registered, false),
    (EventKind::Deregistered, false),
    (EventKind::Expired, false),
    (EventKind::Healthy, false),
    (EventKind::Unhealthy, false),
    (EventKind::Drained, false),
    (EventKind::Undrained, false),
    (EventKind::MasterChanged, false),
    (EventKind::TokenCreated, true),
    (EventKind::TokenChanged, true),
    (EventKind::TokenRotated, true),
    (EventKind::TokenRevoked, true),
    (EventKind::MemberAdded, true),
    (EventKind::MemberRemoved, true),
    (EventKind::Restored, true),
    (EventKind::Recovered, true),
    (EventKind::Purged, true),
];

/// The [source](Event::source) of the events that only admins see. No section's name is empty.
pub(super) const ADMINS: &str = "";

#[derive(Clone, PartialEq, Message)]
pub(crate) struct Event {
    #[prost(uint64, tag = 1)]
    pub(crate) time_ms: u64,
    /// A position in [`KINDS`].
    #[prost(uint32, tag = 2)]
    kind: u32,
    #[prost(string, tag = 3)]
    pub(crate) name: String,
    /// This is empty if no token caused the event.
    #[prost(string, tag = 4)]
    author: String,
    #[prost(string, tag = 5)]
    pub(super) detail: String,
    /// The time of the event of the same source before this one. If that one is not kept, events have been dropped.
    #[prost(uint64, optional, tag = 6)]
    pub(crate) previous_ms: Option<u64>,
    #[prost(message, optional, boxed, tag = 7)]
    master: Option<Box<Succession>>,
}

#[derive(Clone, PartialEq, Message)]
struct Succession {
    #[prost(string, tag = 1)]
    replicaset: String,
    #[prost(string, optional, tag = 2)]
    old: Option<String>,
    #[prost(string, optional, tag = 3)]
    new: Option<String>,
}

impl Event {
    /// Returns an event with the time and the author of `origin`. A long `detail` is cut.
    pub(super) fn new(kind: EventKind, name: &str, origin: &Origin, detail: &str) -> Self {
        let position = KINDS.iter().position(|(known, _)| *known == kind);
        Self {
            time_ms: origin.time_ms,
            kind: position.expect("every kind that is recorded has a number") as u32,
            name: name.into(),
            author: origin.author.clone(),
            detail: detail[..detail.floor_char_boundary(MAX_EVENT_DETAIL_BYTES)].into(),
            previous_ms: None,
            master: None,
        }
    }

    pub(super) fn master_changed(cluster: &str, change: MasterChange, origin: &Origin) -> Self {
        let MasterChange {
            replicaset, old, new, ..
        } = change;
        let [from, to] = [&old, &new].map(|master| master.as_deref().unwrap_or("(none)"));
        let detail = format!("{replicaset}: from {from} to {to}");
        Self {
            master: Some(Box::new(Succession { replicaset, old, new })),
            ..Self::new(
                EventKind::MasterChanged,
                &format!("clusters/{cluster}"),
                origin,
                &detail,
            )
        }
    }

    /// Whether only admins may see it. That holds for a kind that this release does not know, too.
    pub(crate) fn is_for_admins(&self) -> bool {
        KINDS
            .get(self.kind as usize)
            .is_none_or(|(_, is_for_admins)| *is_for_admins)
    }

    /// Returns whose share of the room it takes: a service's, a cluster's, that of the first segment of any other name,
    /// or that of [`ADMINS`].
    pub(crate) fn source(&self) -> &str {
        if self.is_for_admins() {
            return ADMINS;
        }
        let name = &self.name;
        let is_standard = name.starts_with("services/") || name.starts_with("clusters/");
        let end = name.match_indices('/').nth(is_standard.into());
        end.map_or(name, |(end, _)| &name[..end])
    }

    /// Returns what tells it from other events. That leaves out the detail, which a purge may have erased.
    pub(super) fn identity(&self) -> (u64, u32, &str) {
        (self.time_ms, self.kind, &self.name)
    }

    /// Returns what it counts as.
    pub(super) fn bytes(&self) -> u64 {
        let master_bytes = self.master.as_ref().map_or(0, |master| master.encoded_len());
        (self.name.len() + self.author.len() + self.detail.len() + master_bytes) as u64 + EVENT_OVERHEAD_BYTES
    }

    pub(crate) fn describe(&self) -> EventRecord {
        let kind = KINDS
            .get(self.kind as usize)
            .map_or(EventKind::Unknown, |(kind, _)| *kind);
        let if_any = |text: &String| (!text.is_empty()).then(|| text.clone());
        let mut record = EventRecord::new(time_of(self.time_ms), kind, self.name.clone());
        record.author = if_any(&self.author);
        record.detail = if_any(&self.detail);
        record.master = self.master.as_deref().map(|Succession { replicaset, old, new }| {
            let mut change = MasterChange::default();
            change.replicaset = replicaset.clone();
            change.old = old.clone();
            change.new = new.clone();
            change
        });
        record
    }
}
