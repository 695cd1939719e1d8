//! When each lease ends. One leader keeps one of these for its term, in memory.
//!
//! It is handed the time, and says what to log.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant},
};

use waypost_api::LeaseId;

use crate::{
    limits::{LEASE_BATCH, LEASE_GRACE, LEASE_IDLE, LEASE_OUTAGE},
    state::{ClockOrder, Lease, LeaseTime},
};

struct Timer {
    ttl: Duration,
    deadline: Instant,
    /// When its time is next logged, unless it is renewed first.
    log_at: Instant,
    /// The log has, or may come to have, a time for it. The next leader would go by that, so a
    /// renewal does not count until it is logged too.
    is_logged: bool,
    /// Its expiry may be in the log, so it can no longer be renewed.
    is_expiring: bool,
    /// It has had its grace since it was last renewed.
    had_grace: bool,
}

impl Timer {
    fn next_event(&self) -> Instant {
        self.deadline.min(self.log_at)
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Reading {
    Live {
        ttl: Duration,
        remaining: Duration,
        is_logged: bool,
    },
    /// Ask again: it is about to be gone.
    Expiring,
    Gone,
}

pub(super) struct Clock {
    pub(super) term: u64,
    timers: HashMap<LeaseId, Timer>,
    /// Each timer, at its next event. One that is expiring stays due until its lease is gone.
    queue: BTreeSet<(Instant, LeaseId)>,
    /// When a quorum last confirmed that this member leads.
    confirmed_at: Instant,
}

impl Clock {
    /// A new leader cannot know when a lease was last renewed, so it assumes just now.
    pub(super) fn new<'a>(term: u64, leases: impl Iterator<Item = (&'a LeaseId, &'a Lease)>, now: Instant) -> Self {
        let mut clock = Self { term, timers: HashMap::new(), queue: BTreeSet::new(), confirmed_at: now };
        leases.for_each(|(id, lease)| clock.track(id, Some(lease), now));
        clock
    }

    /// Follows the replicated state, in which `id` is now `lease`.
    pub(super) fn track(&mut self, id: &LeaseId, lease: Option<&Lease>, now: Instant) {
        match (lease, self.timers.get(id)) {
            (Some(lease), None) => {
                let ttl = Duration::from_millis(lease.ttl_ms);
                let left = lease.remaining_ms.map_or(ttl, Duration::from_millis).max(ttl.min(LEASE_GRACE));
                let timer = Timer {
                    ttl,
                    deadline: now + left,
                    log_at: now + LEASE_IDLE,
                    is_logged: lease.remaining_ms.is_some(),
                    is_expiring: false,
                    had_grace: false,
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
    }

    fn update(&mut self, id: &LeaseId, change: impl FnOnce(&mut Timer)) {
        if let Some(timer) = self.timers.get_mut(id).filter(|timer| !timer.is_expiring) {
            self.queue.remove(&(timer.next_event(), id.clone()));
            change(timer);
            self.queue.insert((timer.next_event(), id.clone()));
        }
    }

    /// A quorum has just answered. If that follows a gap, holders could not renew in it.
    pub(super) fn confirm(&mut self, now: Instant) {
        let gap = now.saturating_duration_since(self.confirmed_at);
        if gap > LEASE_OUTAGE {
            let endangered: Vec<LeaseId> =
                self.queue.iter().take_while(|(at, _)| *at < now + LEASE_GRACE).map(|(_, id)| id.clone()).collect();
            for id in endangered {
                self.update(&id, |timer| {
                    // Short stalls that keep coming only stop the clock, or an abandoned lease would never end.
                    let graced = timer.deadline.max(now + timer.ttl.min(LEASE_GRACE));
                    timer.deadline = if timer.had_grace && gap < 2 * LEASE_OUTAGE {
                        graced.min(timer.deadline + gap)
                    } else {
                        graced
                    };
                    timer.had_grace = true;
                });
            }
        }
        self.confirmed_at = self.confirmed_at.max(now);
    }

    pub(super) fn renew(&mut self, id: &LeaseId, now: Instant) {
        self.update(id, |timer| {
            (timer.deadline, timer.log_at, timer.had_grace) = (now + timer.ttl, now + LEASE_IDLE, false)
        });
    }

    pub(super) fn renewal_was_logged(&mut self, id: &LeaseId) {
        self.update(id, |timer| timer.is_logged = false);
    }

    pub(super) fn read(&self, id: &LeaseId, now: Instant) -> Reading {
        match self.timers.get(id) {
            None => Reading::Gone,
            Some(timer) if timer.is_expiring => Reading::Expiring,
            Some(timer) => Reading::Live {
                ttl: timer.ttl,
                remaining: timer.deadline.saturating_duration_since(now),
                is_logged: timer.is_logged,
            },
        }
    }

    /// The next batch to log. Only time that a quorum has vouched for counts against a lease.
    pub(super) fn due(&mut self) -> Option<ClockOrder> {
        let now = self.confirmed_at;
        let due: Vec<LeaseId> =
            self.queue.iter().take_while(|(at, _)| *at <= now).take(LEASE_BATCH).map(|(_, id)| id.clone()).collect();
        let mut order = ClockOrder { term: self.term, ..ClockOrder::default() };
        for id in &due {
            self.update(id, |timer| {
                timer.is_expiring = timer.deadline <= now;
                if !timer.is_expiring {
                    (timer.is_logged, timer.log_at) = (true, now + LEASE_IDLE);
                }
            });
            match self.read(id, now) {
                // Rounded up, so that the next leader never ends it early.
                Reading::Live { remaining, .. } => order
                    .times
                    .push(LeaseTime { id: id.to_string(), remaining_ms: Some(remaining.as_millis() as u64 + 1) }),
                _ => order.expire.push(id.to_string()),
            }
        }
        (!due.is_empty()).then_some(order)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::limits::LEASE_TICK;

    const SECOND: Duration = Duration::from_secs(1);

    /// One lease under a succession of leaders, with fake time.
    struct World {
        now: Instant,
        id: LeaseId,
        /// The replicated state.
        lease: Option<Lease>,
        clock: Clock,
        writes: usize,
    }

    impl World {
        fn new(ttl: Duration) -> Self {
            let (now, id, lease) =
                (Instant::now(), LeaseId::from("a"), Lease { ttl_ms: ttl.as_millis() as u64, ..Lease::default() });
            Self { now, clock: Clock::new(1, [(&id, &lease)].into_iter(), now), id, lease: Some(lease), writes: 0 }
        }

        /// Runs under a steady leader, until the lease ends or `duration` is over.
        fn run(&mut self, duration: Duration) {
            let end = self.now + duration;
            while self.now < end && self.lease.is_some() {
                self.now += LEASE_TICK;
                self.clock.confirm(self.now);
                if let Some(order) = self.clock.due() {
                    self.writes += 1;
                    self.lease = order
                        .times
                        .first()
                        .and_then(|time| Some(Lease { remaining_ms: time.remaining_ms, ..self.lease.clone()? }));
                    self.clock.track(&self.id, self.lease.as_ref(), self.now);
                }
            }
        }

        fn renew(&mut self) {
            self.clock.renew(&self.id, self.now);
            if let (Reading::Live { is_logged: true, .. }, Some(lease)) =
                (self.clock.read(&self.id, self.now), &mut self.lease)
            {
                (lease.remaining_ms, self.writes) = (None, self.writes + 1);
                self.clock.renewal_was_logged(&self.id);
            }
        }

        fn elect(&mut self) {
            self.clock = Clock::new(self.clock.term + 1, self.lease.iter().map(|lease| (&self.id, lease)), self.now);
        }

        fn remaining(&self) -> Duration {
            match self.clock.read(&self.id, self.now) {
                Reading::Live { remaining, .. } => remaining,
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
        assert_eq!(world.clock.due().unwrap().expire, ["a"]);
        world.renew();
        world.clock.confirm(world.now + 100 * SECOND);
        assert_eq!(world.clock.read(&world.id, world.now), Reading::Expiring);
        assert_eq!(world.clock.due().unwrap().expire, ["a"]);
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
        let (now, lease) = (Instant::now(), Lease { ttl_ms: 100, ..Lease::default() });
        let ids: Vec<LeaseId> = (0..=LEASE_BATCH).map(|n| LeaseId::from(&*n.to_string())).collect();
        let mut clock = Clock::new(1, ids.iter().map(|id| (id, &lease)), now);
        clock.confirm(now + Duration::from_millis(100));
        for expected in [LEASE_BATCH, 1] {
            let expired = clock.due().unwrap().expire;
            assert_eq!(expired.len(), expected);
            expired.iter().for_each(|id| clock.track(&LeaseId::from(&**id), None, now));
        }
        assert_eq!(clock.due(), None);
    }

    #[test]
    fn no_lease_ends_early_and_elections_and_outages_add_only_what_they_may() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let ttl = rng.choice([1, 5, 30, 100, 600]).unwrap() * SECOND;
            let mut world = World::new(ttl);
            let (mut earliest, mut latest) = (world.now + ttl, world.now + ttl);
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
            assert!(world.lease.is_none() && (earliest..=latest + LEASE_TICK).contains(&world.now), "seed {seed}");
        }
    }
}
