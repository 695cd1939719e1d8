//! Decides which events are kept, so that no service can push out the events of the others.
//!
//! Each [source](Event::source) may take a sixteenth of the room. Once all of it is taken, a source that holds more than
//! a small floor makes room by dropping its own oldest events. Only a source under the floor displaces others: the largest
//! while that is over the floor, and otherwise the one with the oldest event. The admins' events have room of their own.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
};

use super::{
    command::Context,
    event::{ADMINS, Event},
    output::Effect,
};
use crate::limits::MAX_SWEPT_RECORDS;

/// The room of one source, of the admins, and the floor, each as a divisor of the whole room.
const SOURCE_DIVISOR: u64 = 16;
const ADMINS_DIVISOR: u64 = 4;
const FLOOR_DIVISOR: u64 = 1024;

/// The events that are kept. Cloning copies a pointer.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Events {
    /// Serials rise in the order that the events happened.
    pub(crate) by_serial: imbl::OrdMap<u64, Arc<Event>>,
    /// Up to this time, there may have been events of which no trace is left: they came before events were recorded, or
    /// all of their source's have been dropped.
    pub(crate) forgotten_ms: Option<u64>,
}

#[derive(Default)]
struct Source {
    /// The serials of its events, oldest first.
    serials: VecDeque<u64>,
    bytes: u64,
}

#[derive(Default)]
pub(crate) struct EventLog {
    kept: Events,
    /// Every source in here has an event.
    sources: HashMap<Arc<str>, Source>,
    /// The sources other than [`ADMINS`], by their size and by the serial of their oldest event.
    by_size: BTreeSet<(u64, Arc<str>)>,
    by_age: BTreeSet<(u64, Arc<str>)>,
    /// The sum of the sizes in `by_size`.
    bytes: u64,
}

impl EventLog {
    pub(crate) fn kept(&self) -> &Events {
        &self.kept
    }

    /// Notes that events up to `time_ms` may be missing.
    pub(crate) fn forget_through(&mut self, time_ms: Option<u64>) {
        self.kept.forgotten_ms = self.kept.forgotten_ms.max(time_ms);
    }

    /// Indexes an event that is already on disk. They must come oldest first.
    pub(crate) fn index(&mut self, serial: u64, event: Arc<Event>) {
        self.edit_source(event.source(), |source| {
            source.serials.push_back(serial);
            source.bytes += event.bytes();
        });
        self.kept.by_serial.insert(serial, event);
    }

    /// Changes one source, and keeps the orders and the total right.
    fn edit_source(&mut self, name: &str, edit: impl FnOnce(&mut Source)) {
        let (name, mut source) = self
            .sources
            .remove_entry(name)
            .unwrap_or_else(|| (name.into(), Source::default()));
        let is_shared = &*name != ADMINS;
        if is_shared && let Some(oldest) = source.serials.front() {
            self.by_age.remove(&(*oldest, name.clone()));
            self.by_size.remove(&(source.bytes, name.clone()));
            self.bytes -= source.bytes;
        }
        edit(&mut source);
        let Some(oldest) = source.serials.front() else { return };
        if is_shared {
            self.by_age.insert((*oldest, name.clone()));
            self.by_size.insert((source.bytes, name.clone()));
            self.bytes += source.bytes;
        }
        self.sources.insert(name, source);
    }

    fn bytes_of(&self, source: &str) -> u64 {
        self.sources.get(source).map_or(0, |source| source.bytes)
    }

    /// Adds `event`, and drops others until it fits.
    pub(super) fn record(&mut self, mut event: Event, context: &Context, effects: &mut Vec<Effect>) {
        let previous = self
            .sources
            .get(event.source())
            .and_then(|source| source.serials.back());
        event.previous_ms = event
            .previous_ms
            .max(previous.map(|serial| self.kept.by_serial[serial].time_ms));
        let event = Arc::new(event);
        let serial = self.kept.by_serial.get_max().map_or(0, |(last, _)| last + 1);
        self.index(serial, event.clone());
        effects.push(Effect::SetEvent(serial, Some(event.clone())));

        let room = context.event_bytes;
        let own = event.source();
        let divisor = if own == ADMINS { ADMINS_DIVISOR } else { SOURCE_DIVISOR };
        while self.bytes_of(own) > room / divisor {
            self.drop_oldest_of(own, effects);
        }
        let floor = room / FLOOR_DIVISOR;
        while self.bytes > room
            && let Some(((largest_bytes, largest), (_, oldest))) = self.by_size.last().zip(self.by_age.first())
        {
            let victim = if own != ADMINS && self.bytes_of(own) > floor {
                own.into()
            } else if *largest_bytes > floor {
                largest.clone()
            } else {
                oldest.clone()
            };
            self.drop_oldest_of(&victim, effects);
        }
    }

    fn drop_oldest_of(&mut self, source: &str, effects: &mut Vec<Effect>) {
        let serial = self.sources[source].serials[0];
        let event = self
            .kept
            .by_serial
            .remove(&serial)
            .expect("an indexed serial has an event");
        self.edit_source(source, |source| {
            source.serials.pop_front();
            source.bytes -= event.bytes();
        });
        if !self.sources.contains_key(source) {
            self.forget_through(Some(event.time_ms));
        }
        effects.push(Effect::SetEvent(serial, None));
    }

    /// Drops events that are too old. Those of admins stay for as long as there is room.
    pub(super) fn sweep(&mut self, context: &Context, effects: &mut Vec<Effect>) {
        for _ in 0..MAX_SWEPT_RECORDS {
            let Some((serial, source)) = self.by_age.first() else {
                return;
            };
            if context.time_ms.saturating_sub(self.kept.by_serial[serial].time_ms) < context.event_retention_ms {
                return;
            }
            self.drop_oldest_of(&source.clone(), effects);
        }
    }

    /// Removes the details from the events about the section `name`, since those quote its values.
    pub(super) fn erase_details(&mut self, name: &str, effects: &mut Vec<Effect>) {
        for (serial, old) in self.kept.by_serial.clone() {
            if old.name != name || old.is_for_admins() || old.detail.is_empty() {
                continue;
            }
            let mut new = Event::clone(&old);
            new.detail = String::new();
            self.edit_source(old.source(), |source| source.bytes -= old.bytes() - new.bytes());
            let new = Arc::new(new);
            self.kept.by_serial.insert(serial, new.clone());
            effects.push(Effect::SetEvent(serial, Some(new)));
        }
    }

    /// Adds those of a backup's events that are missing here, each at its place in time.
    pub(super) fn merge(&mut self, backups: &Events, context: &Context, effects: &mut Vec<Effect>) {
        let own = std::mem::take(self).kept;
        self.forget_through(own.forgotten_ms.max(backups.forgotten_ms));
        effects.extend(own.by_serial.keys().map(|serial| Effect::SetEvent(*serial, None)));

        let known: HashSet<_> = own.by_serial.values().map(|event| event.identity()).collect();
        let missing = backups
            .by_serial
            .values()
            .filter(|event| !known.contains(&event.identity()));
        let mut all: Vec<&Arc<Event>> = missing.chain(own.by_serial.values()).collect();
        all.sort_by_key(|event| event.time_ms);
        for event in all {
            self.record(Event::clone(event), context, effects);
        }
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::EventKind;

    use super::*;
    use crate::state::Origin;

    const ROOM: u64 = 1 << 20;

    fn context(time_ms: u64) -> Context {
        Context {
            event_bytes: ROOM,
            ..Context::new(time_ms, 0)
        }
    }

    fn record(log: &mut EventLog, time_ms: u64, kind: EventKind, name: &str) {
        let origin = Origin {
            time_ms,
            ..Origin::default()
        };
        log.record(Event::new(kind, name, &origin, ""), &context(time_ms), &mut Vec::new());
    }

    fn times(log: &EventLog) -> Vec<u64> {
        log.kept.by_serial.values().map(|event| event.time_ms).collect()
    }

    #[test]
    fn a_flapping_service_takes_at_most_its_floor_from_a_full_log_and_nothing_from_admins() {
        for services in [10, 10_000] {
            let mut log = EventLog::default();
            record(&mut log, 0, EventKind::TokenCreated, "shop");
            for service in 0..services {
                record(&mut log, 1, EventKind::Registered, &format!("services/s{service}/1"));
            }
            let before = log.bytes;
            for time_ms in 2..50_000 {
                record(
                    &mut log,
                    time_ms,
                    EventKind::Unhealthy,
                    &format!("services/flaps/{time_ms}"),
                );
            }
            let own = log.bytes_of("services/flaps");
            let lost = before - (log.bytes - own);
            assert!(lost <= if services == 10 { 0 } else { ROOM / FLOOR_DIVISOR }, "{lost}");
            assert!(log.bytes <= ROOM && (1..=ROOM / SOURCE_DIVISOR).contains(&own));
            assert_eq!((times(&log)[0], times(&log).pop()), (0, Some(49_999)));
        }
    }

    #[test]
    fn old_events_go_and_leave_a_trace_but_those_of_admins_stay() {
        let mut log = EventLog::default();
        record(&mut log, 1, EventKind::Purged, "services/a/1");
        record(&mut log, 2, EventKind::Expired, "services/gone/1");
        record(&mut log, 3, EventKind::Expired, "services/a/1");
        record(&mut log, 4, EventKind::Expired, "services/a/2");
        log.sweep(&context(3 + context(0).event_retention_ms), &mut Vec::new());
        assert_eq!((times(&log), log.kept.forgotten_ms), (vec![1, 4], Some(2)));
        assert_eq!(log.kept.by_serial.get_max().unwrap().1.previous_ms, Some(3));
    }

    #[test]
    fn a_merge_adds_only_what_is_missing_in_the_order_of_time() {
        let [mut own, mut backups] = [[2, 2, 5], [1, 2, 3]].map(|times| {
            let mut log = EventLog::default();
            times
                .into_iter()
                .for_each(|time_ms| record(&mut log, time_ms, EventKind::Healthy, "services/a/1"));
            log
        });
        backups.forget_through(Some(1));
        own.merge(backups.kept(), &context(9), &mut Vec::new());
        assert_eq!((times(&own), own.kept.forgotten_ms), (vec![1, 2, 2, 3, 5], Some(1)));
    }
}
