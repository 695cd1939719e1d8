//! What a contender of a standby holds, emits and lets go. It is handed the time, and does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use bytes::Bytes;
use tokio::time::Instant;

/// The keys that are known to be on the output, by when each was last sighted.
struct Seen {
    ttl: Duration,
    most: usize,
    by_key: HashMap<Bytes, (u64, Instant)>,
    by_age: BTreeMap<u64, Bytes>,
    sightings: u64,
    /// Keys that were forgotten early, for want of room.
    evicted: u64,
}

impl Seen {
    fn has(&self, key: &Bytes, now: Instant) -> bool {
        self.by_key.get(key).is_some_and(|(_, at)| now.saturating_duration_since(*at) < self.ttl)
    }

    fn sight(&mut self, key: &Bytes, now: Instant) {
        self.sightings += 1;
        if let Some((earlier, _)) = self.by_key.insert(key.clone(), (self.sightings, now)) {
            self.by_age.remove(&earlier);
        }
        self.by_age.insert(self.sightings, key.clone());
        while let Some(oldest) = self
            .by_age
            .values()
            .next()
            .filter(|oldest| self.by_key.len() > self.most || !self.has(oldest, now))
            .cloned()
        {
            self.evicted += u64::from(self.has(&oldest, now));
            self.by_age.pop_first();
            self.by_key.remove(&oldest);
        }
    }
}

/// What the holder is to send next.
#[derive(Debug, PartialEq)]
pub(super) enum Work<M> {
    /// A first sighting.
    Emit(Bytes, M),
    /// Tells the others that a duplicate was suppressed. One that restarted cold may not know the key.
    Confirm(Bytes),
}

pub(super) struct Winnow<M> {
    seen: Seen,
    /// The inputs that wait for their keys to be on the output, by key.
    held: HashMap<Bytes, (u64, Vec<M>)>,
    /// Those keys in the order of arrival, less the ones that are in flight.
    unsent: BTreeMap<u64, Bytes>,
    /// The held keys that need only confirming.
    suppressed: BTreeSet<u64>,
    arrivals: u64,
    /// What `arrivals` was at the last tick but one, and at the last.
    ticks: [u64; 2],
    /// The last arrival that has been asked about in this pass.
    asked_up_to: u64,
    is_holder: bool,
    /// Inputs that may now be acknowledged to their source.
    pub(super) released: Vec<M>,
}

impl<M: Clone> Winnow<M> {
    pub(super) fn new(ttl: Duration, most_keys: usize) -> Self {
        let seen =
            Seen { ttl, most: most_keys, by_key: HashMap::new(), by_age: BTreeMap::new(), sightings: 0, evicted: 0 };
        Self {
            seen,
            held: HashMap::new(),
            unsent: BTreeMap::new(),
            suppressed: BTreeSet::new(),
            arrivals: 0,
            ticks: [0; 2],
            asked_up_to: 0,
            is_holder: false,
            released: Vec::new(),
        }
    }

    pub(super) fn evicted(&self) -> u64 {
        self.seen.evicted
    }

    pub(super) fn input(&mut self, key: Bytes, input: M, now: Instant) {
        let is_duplicate = self.seen.has(&key, now);
        if is_duplicate {
            self.seen.sight(&key, now);
            if !self.is_holder {
                return self.released.push(input);
            }
        }
        if let Some((_, inputs)) = self.held.get_mut(&key) {
            return inputs.push(input);
        }
        self.hold(key, vec![input], is_duplicate);
    }

    fn hold(&mut self, key: Bytes, inputs: Vec<M>, is_duplicate: bool) {
        self.arrivals += 1;
        self.suppressed.extend(is_duplicate.then_some(self.arrivals));
        self.unsent.insert(self.arrivals, key.clone());
        self.held.insert(key, (self.arrivals, inputs));
    }

    /// Keys that have been held from one tick to the next are overdue.
    pub(super) fn tick(&mut self) {
        self.ticks = [self.ticks[1], self.arrivals];
    }

    /// The next of a standby's overdue keys, and none at the end of each pass over them. Their output
    /// may have gone by before it restarted, so it asks the holder.
    pub(super) fn overdue(&mut self, most: usize) -> Vec<Bytes> {
        let rest = self.unsent.range(self.asked_up_to + 1..).take_while(|(arrival, _)| **arrival <= self.ticks[0]);
        let page: Vec<_> = rest.take(if self.is_holder { 0 } else { most }).collect();
        self.asked_up_to = page.last().map_or(0, |(arrival, _)| **arrival);
        page.into_iter().map(|(_, key)| key.clone()).collect()
    }

    pub(super) fn holds(&self, key: &Bytes) -> bool {
        self.held.contains_key(key)
    }

    /// A standby asks whether `key` is on the output.
    pub(super) fn asked(&mut self, key: Bytes, now: Instant) {
        if self.is_holder && self.seen.has(&key, now) && !self.held.contains_key(&key) {
            self.hold(key, Vec::new(), true);
        }
    }

    /// Some holder has emitted or confirmed `key`.
    pub(super) fn output(&mut self, key: &Bytes, now: Instant) {
        // A holder hears its own output, and a duplicate that came since still needs confirming.
        if !self.held.get(key).is_some_and(|(arrival, _)| self.suppressed.contains(arrival)) {
            self.settle(key, now);
        }
    }

    /// What this contender sent for `key` has been confirmed.
    pub(super) fn settle(&mut self, key: &Bytes, now: Instant) {
        if !self.seen.has(key, now) {
            self.seen.sight(key, now);
        }
        if let Some((arrival, inputs)) = self.held.remove(key) {
            self.unsent.remove(&arrival);
            self.suppressed.remove(&arrival);
            self.released.extend(inputs);
        }
    }

    pub(super) fn take_office(&mut self) {
        self.is_holder = true;
    }

    /// What was in flight is held again, until it is seen on the output.
    pub(super) fn stand_down(&mut self) {
        self.is_holder = false;
        let suppressed = std::mem::take(&mut self.suppressed);
        self.released.extend(
            self.held.extract_if(|_, (arrival, _)| suppressed.contains(arrival)).flat_map(|(_, (_, inputs))| inputs),
        );
        self.unsent = self.held.iter().map(|(key, (arrival, _))| (*arrival, key.clone())).collect();
    }

    pub(super) fn has_work(&self) -> bool {
        self.is_holder && !self.unsent.is_empty()
    }

    /// The oldest work, which is in flight from now on.
    pub(super) fn next(&mut self) -> Option<Work<M>> {
        let (arrival, key) = self.is_holder.then(|| self.unsent.pop_first())??;
        if self.suppressed.contains(&arrival) {
            return Some(Work::Confirm(key));
        }
        let first = self.held.get(&key)?.1.first()?.clone();
        Some(Work::Emit(key, first))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn contender() -> Winnow<u32> {
        Winnow::new(300 * SECOND, 1000)
    }

    fn work(contender: &mut Winnow<u32>) -> Vec<Work<u32>> {
        std::iter::from_fn(|| contender.next()).collect()
    }

    #[test]
    fn the_holder_emits_a_first_sighting_and_each_sighting_renews_the_ttl() {
        let (mut holder, start) = (contender(), Instant::now());
        holder.take_office();
        for (input, seconds, is_first) in [(1, 0, true), (2, 299, false), (3, 598, false), (4, 898, true)] {
            let now = start + seconds * SECOND;
            holder.input("k".into(), input, now);
            assert_eq!(
                work(&mut holder),
                [if is_first { Work::Emit("k".into(), input) } else { Work::Confirm("k".into()) }]
            );
            assert_eq!(holder.released.len() as u32, input - 1, "acknowledged before it was confirmed");
            holder.settle(&"k".into(), now);
        }
    }

    #[test]
    fn a_standby_lets_go_in_either_order_and_on_takeover_emits_the_rest_in_order() {
        let (mut standby, now) = (contender(), Instant::now());
        standby.output(&"early".into(), now);
        for (key, input) in [("z", 1), ("early", 2), ("late", 3), ("a", 4), ("z", 5)] {
            standby.input(key.into(), input, now);
        }
        standby.output(&"late".into(), now);
        assert_eq!((work(&mut standby), &standby.released), (vec![], &vec![2, 3]));
        standby.take_office();
        standby.input("new".into(), 6, now);
        assert_eq!(
            work(&mut standby),
            [Work::Emit("z".into(), 1), Work::Emit("a".into(), 4), Work::Emit("new".into(), 6)]
        );
    }

    #[test]
    fn a_holder_that_regains_office_replays_nothing_stale() {
        let (mut holder, now) = (contender(), Instant::now());
        holder.take_office();
        holder.input("a".into(), 1, now);
        holder.input("b".into(), 2, now);
        assert_eq!(work(&mut holder).len(), 2);
        holder.stand_down();
        holder.output(&"a".into(), now);
        holder.take_office();
        assert_eq!(work(&mut holder), [Work::Emit("b".into(), 2)]);
    }

    #[test]
    fn a_standby_that_waits_longer_than_the_ttl_is_as_warm_as_the_holder() {
        let (mut standby, start) = (contender(), Instant::now());
        standby.output(&"k".into(), start);
        (1..=5).for_each(|input| standby.input("k".into(), input, start + 200 * input * SECOND));
        standby.take_office();
        standby.input("k".into(), 6, start + 1200 * SECOND);
        assert_eq!(work(&mut standby), [Work::Confirm("k".into())]);
    }

    #[test]
    fn a_cold_member_is_let_go_by_the_holders_confirmation() {
        let (mut holder, mut cold, now) = (contender(), contender(), Instant::now());
        holder.output(&"k".into(), now);
        holder.take_office();
        holder.input("k".into(), 1, now);
        holder.output(&"k".into(), now);
        cold.input("k".into(), 1, now);
        let Some(Work::Confirm(key)) = holder.next() else { panic!("the holder confirms nothing") };
        cold.output(&key, now);
        assert_eq!(cold.released, [1]);
    }

    #[test]
    fn a_member_that_restarted_after_the_output_went_by_asks_the_holder() {
        let (mut holder, mut cold, now) = (contender(), contender(), Instant::now());
        holder.output(&"done".into(), now);
        holder.take_office();
        cold.input("unknown to the holder".into(), 1, now);
        cold.input("done".into(), 2, now);
        cold.tick();
        assert!(cold.overdue(9).is_empty());
        cold.tick();
        [cold.overdue(1), cold.overdue(1)].concat().into_iter().for_each(|key| holder.asked(key, now));
        assert_eq!(work(&mut holder), [Work::Confirm("done".into())]);
    }

    #[test]
    fn a_full_cache_forgets_the_oldest_and_counts_it() {
        let (mut contender, now) = (Winnow::<u32>::new(SECOND, 2), Instant::now());
        ["a", "b", "c"].into_iter().for_each(|key| contender.output(&key.into(), now));
        contender.input("a".into(), 1, now);
        contender.output(&"d".into(), now + SECOND);
        assert_eq!((contender.evicted(), contender.released.len(), contender.seen.by_key.len()), (1, 0, 1));
    }
}
