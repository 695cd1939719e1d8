//! A pool's decisions: whom to connect to, and when. It is handed the time and what has happened,
//! and does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;
use waypost_api::Address;

use super::Event;
use crate::{
    Backoff,
    servers::{Candidate, ConnectError, Health, Origin, Pick, Roster, Selector, Server, Shuffled},
};

/// How long a connection must last to count as stable. One that is lost sooner is a flap, and
/// lengthens the backoff. Otherwise a server that accepts and closes would make the pool spin.
const MIN_STABLE_LIFETIME: Duration = Duration::from_secs(1);

/// How long a pool with no connection goes on trying.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retry {
    /// It never gives up.
    #[default]
    ForEver,
    /// Until this many attempts have failed.
    Attempts(u32),
    /// It makes no attempt later than this.
    For(Duration),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) max_servers: usize,
    pub(super) per_server: usize,
    pub(super) backoff: Backoff,
    pub(super) retry: Retry,
    pub(super) discover: bool,
}

/// A planned attempt to connect. If it succeeds, its id becomes the connection's.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Attempt {
    pub(super) id: u64,
    pub(super) server: Server,
    pub(super) at: Instant,
}

/// Why the pool makes no attempts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Halt {
    /// Every server has failed fatally. A new server lifts this.
    AllFatal,
    /// The user has disconnected the pool, or its [`Retry`] has run out.
    Stopped,
    /// The user has closed the pool, which is final.
    Closed,
}

/// A time during which the pool has no connection.
#[derive(Clone, Copy)]
struct Outage {
    since: Instant,
    failed_attempts: u32,
}

/// The state of a pool. Each method records one thing that has happened, and [`Plan::settle`] then
/// plans the next attempt.
pub(super) struct Plan {
    policy: Policy,
    pub(super) roster: Roster,
    selector: Box<dyn Selector>,
    rng: fastrand::Rng,
    /// Each connection's server, and when it was made.
    pub(super) connections: BTreeMap<u64, (Address, Instant)>,
    /// The attempt that is planned or under way. There is at most one, and none while the pool is
    /// halted.
    pub(super) attempt: Option<Attempt>,
    pub(super) halt: Option<Halt>,
    pub(super) has_connected: bool,
    /// The events that the listeners have not been told yet.
    pub(super) events: Vec<Event>,
    /// The health of each listed server that the pool has had a connection to.
    health: BTreeMap<Address, Arc<Health>>,
    /// What each server last advertised.
    advertised: BTreeMap<Address, Vec<Server>>,
    /// The server that the user has asked for, which the next attempt goes to.
    requested_server: Option<Address>,
    last_id: u64,
    /// How many attempts have failed in a row.
    failures: u32,
    /// How many connections in a row were lost before they were stable.
    flaps: u32,
    /// The current outage, while the pool is trying and has no connection.
    outage: Option<Outage>,
}

impl Plan {
    pub(super) fn new(policy: Policy, selector: Box<dyn Selector>, rng: fastrand::Rng) -> Self {
        Self {
            policy,
            roster: Roster::default(),
            selector,
            rng,
            connections: BTreeMap::new(),
            attempt: None,
            halt: None,
            has_connected: false,
            events: Vec::new(),
            health: BTreeMap::new(),
            advertised: BTreeMap::new(),
            requested_server: None,
            last_id: 0,
            failures: 0,
            flaps: 0,
            outage: None,
        }
    }

    /// Replaces the given servers.
    pub(super) fn replace(&mut self, servers: Vec<Server>) {
        let is_news = servers.iter().any(|server| {
            !server.draining
                && self
                    .roster
                    .get(&server.address)
                    .is_none_or(|known| known.server.draining)
        });
        // A server that is taken off the list must not stay by having advertised itself.
        let is_removed = |address: &Address| servers.iter().all(|server| server.address != *address);
        self.advertised.retain(|from, _| {
            !(is_removed(from) && self.roster.get(from).is_some_and(|known| known.origin == Origin::Given))
        });
        self.roster
            .discover(self.advertised.values().flatten().cloned().collect());
        self.roster.replace(servers);
        if is_news && self.halt == Some(Halt::AllFatal) {
            self.halt = None;
        }
    }

    /// Records the servers that the server `from` advertises.
    pub(super) fn advertise(&mut self, from: &Address, mut servers: Vec<Address>) {
        if !self.policy.discover {
            return;
        }
        let Some(advertiser) = self.roster.get(from).cloned() else {
            return;
        };
        self.advertised
            .retain(|server, _| self.connections.values().any(|(connected, _)| connected == server));
        // A discovered server need not name itself to stay.
        if advertiser.origin == Origin::Discovered {
            servers.push(from.clone());
        }
        let Server { priority, tls, .. } = advertiser.server;
        let servers = servers.into_iter().map(|address| Server {
            priority,
            tls,
            ..Server::new(address)
        });
        self.advertised.insert(from.clone(), servers.collect());
        self.roster
            .discover(self.advertised.values().flatten().cloned().collect());
    }

    pub(super) fn succeeded(&mut self, id: u64, now: Instant) {
        let Some(Attempt { server, at, .. }) = self.attempt.take_if(|attempt| attempt.id == id) else {
            return;
        };
        self.roster
            .succeeded(&server.address, now.saturating_duration_since(at));
        self.selector.succeeded(&server.address);
        self.events.push(Event::Connected {
            server: server.address.clone(),
            reconnect: self.has_connected,
        });
        self.health.entry(server.address.clone()).or_default();
        self.connections.insert(id, (server.address, now));
        self.has_connected = true;
        self.failures = 0;
        self.outage = None;
    }

    pub(super) fn failed(&mut self, id: u64, error: ConnectError) {
        let Some(Attempt { server, .. }) = self.attempt.take_if(|attempt| attempt.id == id) else {
            return;
        };
        self.roster.failed(&server.address, Some(error.clone()));
        self.selector.failed(&server.address, &error);
        self.events.push(Event::AttemptFailed {
            server: server.address,
            error,
        });
        self.failures = self.failures.saturating_add(1);
        if let Some(outage) = &mut self.outage {
            outage.failed_attempts = outage.failed_attempts.saturating_add(1);
        }
    }

    /// Records that a connection has closed or broken. It counts once, however many callers report
    /// it.
    pub(super) fn lost(&mut self, id: u64, now: Instant) {
        let Some((server, since)) = self.connections.remove(&id) else {
            return;
        };
        self.roster.lost(&server);
        self.events.push(Event::Lost { server: server.clone() });
        if now.saturating_duration_since(since) < MIN_STABLE_LIFETIME {
            self.selector
                .failed(&server, &ConnectError::new("the connection closed at once"));
            // Connections that are lost during one attempt to reconnect count as one flap.
            if self.attempt.is_none() || self.connections.is_empty() {
                self.flaps = self.flaps.saturating_add(1);
            }
        } else {
            self.hurry(now);
        }
    }

    /// Plans afresh, because a connection that worked is lost or its server has gone silent. An
    /// attempt on a server that has failed before gives way, since it may hang until its timeout.
    pub(super) fn hurry(&mut self, now: Instant) {
        self.reset_backoff();
        if let Some(Attempt { server, .. }) = self.attempt.clone()
            && self.is_doubtful(&server.address)
            && self.roster.all.iter().any(|known| {
                known.is_usable() && self.is_wanted(&known.server.address) && !self.is_doubtful(&known.server.address)
            })
            && let Some(known) = self.roster.get(&server.address)
        {
            known.is_tried = true;
            self.attempt = None;
        }
        self.cut_wait(now);
    }

    pub(super) fn health_of_connection(&self, id: u64) -> Option<Arc<Health>> {
        let (server, _) = self.connections.get(&id)?;
        self.health.get(server).cloned()
    }

    fn is_suspected(&self, server: &Address) -> bool {
        self.health.get(server).is_some_and(|health| health.is_suspected())
    }

    /// Whether the server is suspected, or the last attempt on it has failed.
    fn is_doubtful(&self, server: &Address) -> bool {
        let has_failed = |known: &Candidate| known.server.address == *server && known.failures > 0;
        self.is_suspected(server) || self.roster.all.iter().any(has_failed)
    }

    /// Whether the pool is connecting to a server that it has no reason to doubt.
    pub(super) fn expects_a_server(&self) -> bool {
        let attempt = self.attempt.as_ref();
        self.flaps == 0 && attempt.is_some_and(|attempt| !self.is_doubtful(&attempt.server.address))
    }

    fn reset_backoff(&mut self) {
        self.failures = 0;
        self.flaps = 0;
    }

    /// Drops an attempt that is still waiting for its time, so that the next is planned afresh.
    fn cut_wait(&mut self, now: Instant) {
        self.attempt.take_if(|attempt| attempt.at > now);
    }

    pub(super) fn reconnect_now(&mut self, now: Instant) {
        if self.halt != Some(Halt::Closed) {
            self.halt = None;
            self.outage = None;
            self.reset_backoff();
            for known in &mut self.roster.all {
                known.last_error.take_if(|error| error.is_fatal);
            }
            self.cut_wait(now);
        }
    }

    /// Makes the next attempt go to `server`, unless the pool is already using it. Returns whether
    /// the pool may use that server.
    pub(super) fn reconnect_to(&mut self, server: &Address, now: Instant) -> bool {
        if self.roster.get(server).is_none_or(|known| known.server.draining) {
            return false;
        }
        self.reconnect_now(now);
        if let Some(health) = self.health.get(server) {
            health.clear();
        }
        let is_there = self.connections.values().any(|(to, _)| to == server)
            || self
                .attempt
                .as_ref()
                .is_some_and(|attempt| attempt.server.address == *server);
        if !is_there {
            let answering = self.answering();
            if answering.len() >= self.policy.max_servers
                && let Some(left) = answering.first()
            {
                self.connections.retain(|_, (to, _)| to != left);
            }
            self.attempt = None;
            self.requested_server = Some(server.clone());
        }
        true
    }

    pub(super) fn stop(&mut self, halt: Halt) {
        if self.halt != Some(Halt::Closed) {
            self.halt = Some(halt);
            self.attempt = None;
            self.requested_server = None;
            self.outage = None;
            self.connections.clear();
        }
    }

    /// The servers that count towards `max_servers`, which are those that are connected and not
    /// suspected. The one with the oldest connection comes first.
    fn answering(&self) -> Vec<Address> {
        let mut seen = BTreeSet::new();
        let servers = self.connections.values().map(|(server, _)| server);
        servers
            .filter(|server| !self.is_suspected(server) && seen.insert(*server))
            .cloned()
            .collect()
    }

    /// Whether the pool wants another connection to `server`.
    fn is_wanted(&self, server: &Address) -> bool {
        let count = self.connections.values().filter(|(to, _)| to == server).count();
        let is_in_use = count > 0 && !self.is_suspected(server);
        count < self.policy.per_server && (is_in_use || self.answering().len() < self.policy.max_servers)
    }

    /// Brings the connections and the next attempt in line with whatever has changed. It must be
    /// called after each change.
    pub(super) fn settle(&mut self, now: Instant) {
        self.drop_unlisted(now);
        self.drop_surplus();
        if self.halt.is_none() && self.attempt.is_none() {
            self.plan_attempt(now);
        }
        debug_assert!(self.halt.is_none() || self.attempt.is_none());
    }

    /// Lets go of the connections and the attempt whose servers have left the list, or are draining.
    fn drop_unlisted(&mut self, now: Instant) {
        let roster = &mut self.roster;
        let mut is_listed = |address: &Address| roster.get(address).is_some_and(|known| !known.server.draining);
        let mut was_stable = false;
        for (_, (_, since)) in self.connections.extract_if(.., |_, (server, _)| !is_listed(server)) {
            was_stable |= now.saturating_duration_since(since) >= MIN_STABLE_LIFETIME;
        }
        self.attempt.take_if(|attempt| !is_listed(&attempt.server.address));
        self.health.retain(|server, _| is_listed(server));
        if was_stable {
            self.reset_backoff();
            self.cut_wait(now);
        }
    }

    /// Lets go of the servers beyond `max_servers`. A suspected server stays while a call waits for
    /// it. If it answers, the server that stood in for it goes, so a long call does not move the pool.
    fn drop_surplus(&mut self) {
        let mut answering = self.answering();
        if answering.len() >= self.policy.max_servers {
            answering.truncate(self.policy.max_servers);
            let is_awaited = |health: &Arc<Health>| health.is_suspected() && health.is_awaited();
            self.connections
                .retain(|_, (server, _)| answering.contains(server) || self.health.get(server).is_some_and(is_awaited));
        }
        if let Some(attempt) = &self.attempt
            && !self.is_wanted(&attempt.server.address)
        {
            self.attempt = None;
        }
    }

    /// Returns the servers that the next attempt may go to. Suspected ones are left out until the
    /// others have been tried, because connecting to a frozen server may well succeed.
    fn candidates(&mut self) -> Vec<Candidate> {
        let servers = self.roster.all.iter().map(|known| &known.server.address);
        let wanted: BTreeSet<Address> = servers.filter(|server| self.is_wanted(server)).cloned().collect();
        let all = self.roster.candidates(|server| wanted.contains(server));
        let mut unsuspected = all.clone();
        unsuspected.retain(|known| !self.is_suspected(&known.server.address));
        if unsuspected.iter().any(|known| !known.is_tried) {
            unsuspected
        } else {
            all
        }
    }

    /// Plans the next attempt if the pool wants another connection, or gives up.
    fn plan_attempt(&mut self, now: Instant) {
        let candidates = self.candidates();
        if self.connections.is_empty() {
            self.outage.get_or_insert(Outage {
                since: now,
                failed_attempts: 0,
            });
        }
        if candidates.is_empty() {
            if self.connections.is_empty() && self.roster.all.iter().any(|known| !known.server.draining) {
                self.give_up(Halt::AllFatal);
            }
            return;
        }

        let pick = self.pick(&candidates);
        if pick.resets_backoff {
            self.reset_backoff();
        }
        let setbacks = self.failures.saturating_add(self.flaps);
        let at = now
            + pick
                .delay
                .unwrap_or_else(|| self.policy.backoff.delay(setbacks, &mut self.rng));
        if self.is_past_retry_limit(at) {
            self.give_up(Halt::Stopped);
        } else if let Some(chosen) = candidates
            .into_iter()
            .find(|candidate| candidate.server.address == pick.address)
        {
            self.last_id += 1;
            self.attempt = Some(Attempt {
                id: self.last_id,
                server: chosen.server,
                at,
            });
        }
    }

    /// Picks the server that the user asked for, or else the selector's choice. A pick that is no
    /// candidate is reported, and replaced by a random one.
    fn pick(&mut self, candidates: &[Candidate]) -> Pick {
        let pick = match self.requested_server.take() {
            Some(address) => Pick::new(address),
            None => self.selector.pick(candidates),
        };
        if candidates
            .iter()
            .any(|candidate| candidate.server.address == pick.address)
        {
            return pick;
        }
        self.events.push(Event::BadPick { server: pick.address });
        Shuffled(self.rng.fork()).pick(candidates)
    }

    /// Whether the pool's [`Retry`] rules out an attempt at the time `at`.
    fn is_past_retry_limit(&self, at: Instant) -> bool {
        let Some(Outage { since, failed_attempts }) = self.outage else {
            return false;
        };
        match self.policy.retry {
            Retry::ForEver => false,
            Retry::Attempts(limit) => failed_attempts >= limit.max(1),
            Retry::For(limit) => failed_attempts > 0 && at.saturating_duration_since(since) > limit,
        }
    }

    fn give_up(&mut self, halt: Halt) {
        self.stop(halt);
        self.events.push(Event::GaveUp);
    }
}
