//! Keeps the time at which each lease expires. A leader has one clock for its term, in memory.
//!
//! The clock does no I/O and never reads the time. It is handed the time, and says what to log. No call does work that
//! grows with the number of leases, so a million of them hold up no renewal.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Bound,
    time::{Duration, Instant},
};

use waypost_api::LeaseId;

use crate::{
    limits::{LEASE_CHECKPOINT_INTERVAL, LEASE_GRACE, LEASE_OUTAGE_GAP, MAX_LEASES_PER_ENTRY},
    state::{Lease, LeaseCheckpoint, LeaseTime},
};

#[derive(Clone)]
struct Timer {
    ttl: Duration,
    /// When the lease expires, unless it is renewed first.
    deadline: Instant,
    /// When its remaining time is next logged, unless it is renewed first.
    checkpoint_at: Instant,
    /// Whether the log has, or may soon have, a checkpoint for it. The next leader would count down from that
    /// checkpoint, so a renewal is not acknowledged until it is logged too.
    has_checkpoint: bool,
    /// Whether its expiry may be in the log. Once this is set, the timer never changes again.
    is_expiring: bool,
    /// Whether the deadline has been extended after an outage, since the lease was last renewed.
    was_extended: bool,
    /// How many of the clock's outages the deadline takes into account.
    outages_seen: usize,
}

/// The times in which no holder could renew. A timer is extended for them only when it is next looked at.
#[derive(Default)]
struct Outages {
    /// The end and the length of each recent outage, oldest first.
    recent: VecDeque<(Instant, Duration)>,
    /// How many came before those. None of them ended within [`LEASE_GRACE`] of a timer that has not seen it.
    forgotten: usize,
}

impl Outages {
    fn count(&self) -> usize {
        self.forgotten + self.recent.len()
    }

    fn apply_to(&self, timer: &mut Timer) {
        for &(end, length) in self.recent.range(timer.outages_seen.saturating_sub(self.forgotten)..) {
            if timer.next_event() <= end + LEASE_GRACE {
                timer.extend_after_outage(length, end);
            }
        }
        timer.outages_seen = self.count();
    }

    /// Forgets the outages that cannot affect a timer whose next event is at `earliest` or later.
    fn forget_before(&mut self, earliest: Instant) {
        while self
            .recent
            .pop_front_if(|(end, _)| *end + LEASE_GRACE < earliest)
            .is_some()
        {
            self.forgotten += 1;
        }
    }
}

impl Timer {
    fn next_event(&self) -> Instant {
        self.deadline.min(self.checkpoint_at)
    }

    /// Gives the holder time to renew after an outage that lasted for `outage` and ended at `now`.
    fn extend_after_outage(&mut self, outage: Duration, now: Instant) {
        let with_grace = self.deadline.max(now + self.ttl.min(LEASE_GRACE));
        let is_repeated_stall = self.was_extended && outage < 2 * LEASE_OUTAGE_GAP;
        // If the lease has been extended already, a short outage (a stall) adds at most its own length. Otherwise
        // frequent stalls would keep an abandoned lease alive.
        self.deadline = if is_repeated_stall {
            with_grace.min(self.deadline + outage)
        } else {
            with_grace
        };
        self.was_extended = true;
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum LeaseStatus {
    Live {
        ttl: Duration,
        remaining: Duration,
        has_checkpoint: bool,
    },
    /// Its expiry has been proposed, and is not known to have applied.
    Expiring,
    Gone,
}

pub(super) struct LeaseClock {
    term: u64,
    timers: BTreeMap<LeaseId, Timer>,
    /// One item for each timer, under the time of its next event before any outage that it has not seen. An expiring timer stays due until its lease is gone.
    queue: BTreeSet<(Instant, LeaseId)>,
    /// When a quorum last confirmed that this member leads. It never goes back.
    confirmed_at: Instant,
    outages: Outages,
    /// Where [`Self::load_more`] goes on, or `None` once every lease has a timer.
    unloaded: Option<Bound<LeaseId>>,
}

impl LeaseClock {
    /// Starts the clock of a new leader, with no timers.
    pub(super) fn new(term: u64, now: Instant) -> Self {
        Self {
            term,
            timers: BTreeMap::new(),
            queue: BTreeSet::new(),
            confirmed_at: now,
            outages: Outages::default(),
            unloaded: Some(Bound::Unbounded),
        }
    }

    /// Starts the timers of the next few `leases` from before this term, and returns whether there are more.
    pub(super) fn load_more(&mut self, leases: &imbl::OrdMap<LeaseId, Lease>, now: Instant) -> bool {
        let Some(start) = self.unloaded.take() else {
            return false;
        };
        let mut unloaded = leases.range((start, Bound::Unbounded));
        for (id, lease) in unloaded.by_ref().take(MAX_LEASES_PER_ENTRY) {
            self.track(id, Some(lease), now);
        }
        self.unloaded = unloaded.next().map(|(id, _)| Bound::Included(id.clone()));
        self.unloaded.is_some()
    }

    pub(super) fn term(&self) -> u64 {
        self.term
    }

    /// Starts a timer for a lease that is new, or removes the timer of one that has ended. `lease` is what the
    /// replicated state now holds under `id`.
    ///
    /// A new leader cannot know when a lease was last renewed, so it gives each lease its whole TTL, or the time in its
    /// checkpoint if it has one.
    pub(super) fn track(&mut self, id: &LeaseId, lease: Option<&Lease>, now: Instant) {
        match (lease, self.timers.get(id)) {
            (Some(lease), None) => {
                let ttl = Duration::from_millis(lease.ttl_ms);
                let remaining = lease.remaining_ms.map_or(ttl, Duration::from_millis);
                let timer = Timer {
                    ttl,
                    deadline: now + remaining.max(ttl.min(LEASE_GRACE)),
                    checkpoint_at: now + LEASE_CHECKPOINT_INTERVAL,
                    has_checkpoint: lease.remaining_ms.is_some(),
                    is_expiring: false,
                    was_extended: false,
                    outages_seen: self.outages.count(),
                };
                self.queue.insert((timer.next_event(), id.clone()));
                self.timers.insert(id.clone(), timer);
            }
            (None, Some(timer)) => {
                self.queue.remove(&(timer.next_event(), id.clone()));
                self.timers.remove(id);
            }
            _ => {}
        }
        debug_assert_eq!(self.queue.len(), self.timers.len());
    }

    /// Changes a timer, and moves it to its new place in the queue. It does nothing to a timer that is expiring.
    fn update(&mut self, id: &LeaseId, change: impl FnOnce(&mut Timer)) {
        if let Some(timer) = self.timers.get_mut(id)
            && !timer.is_expiring
        {
            let was_queued = self.queue.remove(&(timer.next_event(), id.clone()));
            debug_assert!(was_queued);
            self.outages.apply_to(timer);
            change(timer);
            self.queue.insert((timer.next_event(), id.clone()));
        }
    }

    /// Returns up to `limit` of the leases whose next event is at `time` or earlier, earliest first.
    fn due_by(&self, time: Instant, limit: usize) -> Vec<LeaseId> {
        self.queue
            .iter()
            .take_while(|(at, _)| *at <= time)
            .take(limit)
            .map(|(_, id)| id.clone())
            .collect()
    }

    /// Notes that a quorum has confirmed the leadership at `now`.
    ///
    /// A long gap since the last confirmation was an outage, in which no holder could renew. The leases that are about
    /// to expire are then extended.
    pub(super) fn confirm(&mut self, now: Instant) {
        let gap = now.saturating_duration_since(self.confirmed_at);
        if gap > LEASE_OUTAGE_GAP {
            self.outages.recent.push_back((now, gap));
        }
        self.outages
            .forget_before(self.queue.first().map_or(now, |(earliest, _)| *earliest));
        self.confirmed_at = self.confirmed_at.max(now);
    }

    pub(super) fn renew(&mut self, id: &LeaseId, now: Instant) {
        self.update(id, |timer| {
            timer.deadline = now + timer.ttl;
            timer.checkpoint_at = now + LEASE_CHECKPOINT_INTERVAL;
            timer.was_extended = false;
        });
    }

    /// Notes that the log no longer has a checkpoint for the lease.
    pub(super) fn clear_checkpoint(&mut self, id: &LeaseId) {
        self.update(id, |timer| timer.has_checkpoint = false);
    }

    pub(super) fn status(&self, id: &LeaseId, now: Instant) -> LeaseStatus {
        match self.timers.get(id) {
            None => LeaseStatus::Gone,
            Some(timer) if timer.is_expiring => LeaseStatus::Expiring,
            Some(timer) => {
                let mut timer = timer.clone();
                self.outages.apply_to(&mut timer);
                LeaseStatus::Live {
                    ttl: timer.ttl,
                    remaining: timer.deadline.saturating_duration_since(now),
                    has_checkpoint: timer.has_checkpoint,
                }
            }
        }
    }

    /// Returns the next batch of expiries and checkpoints to log, or `None` if nothing is due. The batch is empty if
    /// an outage has put off all that it looked at.
    ///
    /// It takes the time of the last confirmation as the current time, so that a leader which is cut off from its
    /// quorum expires nothing.
    pub(super) fn next_due(&mut self) -> Option<LeaseCheckpoint> {
        let now = self.confirmed_at;
        let due = self.due_by(now, MAX_LEASES_PER_ENTRY);
        if due.is_empty() {
            return None;
        }
        let mut checkpoint = LeaseCheckpoint {
            term: self.term,
            ..LeaseCheckpoint::default()
        };
        for id in &due {
            self.update(id, |_| {});
            if self.timers[id].next_event() > now {
                continue;
            }
            self.update(id, |timer| {
                if timer.deadline <= now {
                    timer.is_expiring = true;
                } else {
                    timer.has_checkpoint = true;
                    timer.checkpoint_at = now + LEASE_CHECKPOINT_INTERVAL;
                }
            });
            if let LeaseStatus::Live { remaining, .. } = self.status(id, now) {
                // The time is rounded up, so that the next leader never ends the lease early.
                let remaining_ms = Some(remaining.as_millis() as u64 + 1);
                checkpoint.times.push(LeaseTime {
                    id: id.to_string(),
                    remaining_ms,
                });
            } else {
                checkpoint.expire.push(id.to_string());
            }
        }
        Some(checkpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::LEASE_TICK;

    const SECOND: Duration = Duration::from_secs(1);

    fn clock_of<'a>(term: u64, leases: impl Iterator<Item = (&'a LeaseId, &'a Lease)>, now: Instant) -> LeaseClock {
        let leases = leases.map(|(id, lease)| (id.clone(), lease.clone())).collect();
        let mut clock = LeaseClock::new(term, now);
        while clock.load_more(&leases, now) {}
        clock
    }

    /// One lease under a succession of leaders, with fake time.
    struct World {
        now: Instant,
        id: LeaseId,
        /// The replicated state.
        lease: Option<Lease>,
        clock: LeaseClock,
        writes: usize,
    }

    impl World {
        fn new(ttl: Duration) -> Self {
            let now = Instant::now();
            let id = LeaseId::from("a");
            let lease = Lease {
                ttl_ms: ttl.as_millis() as u64,
                ..Lease::default()
            };
            Self {
                now,
                clock: clock_of(1, [(&id, &lease)].into_iter(), now),
                id,
                lease: Some(lease),
                writes: 0,
            }
        }

        /// Runs under a steady leader, until the lease ends or `duration` is over.
        fn run(&mut self, duration: Duration) {
            let end = self.now + duration;
            while self.now < end && self.lease.is_some() {
                self.now += LEASE_TICK;
                self.clock.confirm(self.now);
                if let Some(checkpoint) = self.clock.next_due()
                    && !checkpoint.is_empty()
                {
                    self.writes += 1;
                    self.lease = checkpoint.times.first().and_then(|time| {
                        Some(Lease {
                            remaining_ms: time.remaining_ms,
                            ..self.lease.clone()?
                        })
                    });
                    self.clock.track(&self.id, self.lease.as_ref(), self.now);
                }
            }
        }

        fn renew(&mut self) {
            self.clock.renew(&self.id, self.now);
            if let (
                LeaseStatus::Live {
                    has_checkpoint: true, ..
                },
                Some(lease),
            ) = (self.clock.status(&self.id, self.now), &mut self.lease)
            {
                lease.remaining_ms = None;
                self.writes += 1;
                self.clock.clear_checkpoint(&self.id);
            }
        }

        fn elect(&mut self) {
            self.clock = clock_of(
                self.clock.term + 1,
                self.lease.iter().map(|lease| (&self.id, lease)),
                self.now,
            );
        }

        fn remaining(&self) -> Duration {
            match self.clock.status(&self.id, self.now) {
                LeaseStatus::Live { remaining, .. } => remaining,
                other => panic!("{other:?}"),
            }
        }
    }

    #[test]
    fn a_renewed_lease_writes_nothing_and_ends_within_a_tick_of_its_time() {
        let mut world = World::new(90 * SECOND);
        for _ in 0..100 {
            world.run(30 * SECOND);
            world.renew();
        }
        assert_eq!(world.writes, 0);
        let due = world.now + 90 * SECOND;
        world.run(1000 * SECOND);
        assert!(world.lease.is_none() && (due..=due + LEASE_TICK).contains(&world.now));
    }

    #[test]
    fn a_lease_whose_expiry_is_under_way_is_not_renewed_and_stays_due_until_it_is_gone() {
        let mut world = World::new(SECOND);
        world.run(SECOND - LEASE_TICK);
        world.clock.confirm(world.now + LEASE_TICK);
        assert_eq!(world.clock.next_due().unwrap().expire, ["a"]);
        world.renew();
        world.clock.confirm(world.now + 100 * SECOND);
        assert_eq!(world.clock.status(&world.id, world.now), LeaseStatus::Expiring);
        assert_eq!(world.clock.next_due().unwrap().expire, ["a"]);
    }

    #[test]
    fn short_stalls_that_keep_coming_do_not_keep_an_abandoned_lease_alive() {
        let mut world = World::new(3 * SECOND);
        for _ in 0..3 {
            world.run(2 * SECOND);
            world.now += Duration::from_millis(550);
        }
        assert!(world.lease.is_none());
    }

    #[test]
    fn leases_that_lapse_together_expire_in_batches() {
        let now = Instant::now();
        let lease = Lease {
            ttl_ms: 100,
            ..Lease::default()
        };
        let ids: Vec<LeaseId> = (0..=MAX_LEASES_PER_ENTRY)
            .map(|n| LeaseId::from(&*n.to_string()))
            .collect();
        let mut clock = clock_of(1, ids.iter().map(|id| (id, &lease)), now);
        clock.confirm(now + Duration::from_millis(100));
        for expected in [MAX_LEASES_PER_ENTRY, 1] {
            let expired = clock.next_due().unwrap().expire;
            assert_eq!(expired.len(), expected);
            expired
                .iter()
                .for_each(|id| clock.track(&LeaseId::from(&**id), None, now));
        }
        assert_eq!(clock.next_due(), None);
    }

    #[test]
    fn neither_a_new_term_nor_an_outage_touches_more_than_a_batch_of_leases_at_once() {
        let start = Instant::now();
        let lease = Lease {
            ttl_ms: 1000,
            ..Lease::default()
        };
        let count = 3 * MAX_LEASES_PER_ENTRY;
        let leases = (0..count)
            .map(|n| (LeaseId::from(&*n.to_string()), lease.clone()))
            .collect();
        let mut clock = LeaseClock::new(1, start);
        assert!(clock.load_more(&leases, start));
        assert_eq!(clock.timers.len(), MAX_LEASES_PER_ENTRY);
        while clock.load_more(&leases, start) {}
        assert_eq!(clock.timers.len(), count);

        let now = start + 5 * SECOND;
        clock.confirm(now);
        assert_eq!(clock.due_by(now, usize::MAX).len(), count);
        for _ in 0..3 {
            assert!(clock.next_due().unwrap().is_empty());
        }
        assert_eq!(clock.next_due(), None);
    }

    #[test]
    fn no_lease_ends_early_and_elections_and_outages_add_only_what_they_may() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let ttl = rng.choice([1, 5, 30, 100, 600]).unwrap() * SECOND;
            let mut world = World::new(ttl);
            let mut earliest = world.now + ttl;
            let mut latest = world.now + ttl;
            for _ in 0..30 {
                world.run(ttl.mul_f64(rng.f64() * 0.6));
                if world.lease.is_none() {
                    break;
                }
                match rng.u8(..3) {
                    0 => {
                        world.renew();
                        (earliest, latest) = (world.now + ttl, world.now + ttl);
                        continue;
                    }
                    1 => {
                        world.now += SECOND;
                        world.elect();
                        latest += 60 * SECOND;
                    }
                    _ => {
                        world.now += SECOND + ttl.mul_f64(rng.f64() * 2.0);
                        world.clock.confirm(world.now);
                        assert!(world.remaining() >= ttl.min(LEASE_GRACE), "seed {seed}");
                        (earliest, latest) = (
                            earliest.max(world.now + ttl.min(LEASE_GRACE)),
                            latest.max(world.now + ttl.min(LEASE_GRACE)),
                        );
                        world.run(LEASE_TICK);
                        continue;
                    }
                }
                assert!(world.remaining() >= ttl.min(LEASE_GRACE), "seed {seed}");
                earliest = earliest.max(world.now + ttl.min(LEASE_GRACE));
            }
            world.run(2 * ttl);
            assert!(
                world.lease.is_none() && (earliest..=latest + LEASE_TICK).contains(&world.now),
                "seed {seed}"
            );
        }
    }
}
