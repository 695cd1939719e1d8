//! A pool's decisions: whom to connect to, and when. It is handed the time and what has happened,
//! and does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;
use waypost_api::Address;

use super::{ConnectError, Event, Retry, Selector, Server, Shuffled, roster::Roster};
use crate::Backoff;

/// A connection that is lost sooner counts against the backoff, or a server that accepts and
/// closes would make the pool spin.
const STEADY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug)]
pub(super) struct Policy {
    pub(super) servers: usize,
    pub(super) per_server: usize,
    pub(super) backoff: Backoff,
    pub(super) retry: Retry,
    pub(super) discover: bool,
}

/// The one repair. Its id becomes the connection's.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Attempt {
    pub(super) id: u64,
    pub(super) server: Server,
    pub(super) at: Instant,
}

/// Why the pool makes no attempts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Halt {
    /// A new server lifts this.
    AllFatal,
    Stopped,
    Closed,
}

pub(super) struct Plan {
    policy: Policy,
    pub(super) roster: Roster,
    selector: Box<dyn Selector>,
    rng: fastrand::Rng,
    /// Each connection's server, and when it was made.
    pub(super) connections: BTreeMap<u64, (Address, Instant)>,
    pub(super) attempt: Option<Attempt>,
    pub(super) halt: Option<Halt>,
    pub(super) has_connected: bool,
    pub(super) events: Vec<Event>,
    /// What each server last advertised.
    advertised: BTreeMap<Address, Vec<Server>>,
    /// A server that the user has asked for.
    wish: Option<Address>,
    last_id: u64,
    /// Attempts that have failed in a row, and connections in a row that did not last.
    failures: u32,
    flaps: u32,
    /// While there is no connection: since when, and how many attempts have failed.
    pub(super) outage: Option<(Instant, u32)>,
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
            advertised: BTreeMap::new(),
            wish: None,
            last_id: 0,
            failures: 0,
            flaps: 0,
            outage: None,
        }
    }

    pub(super) fn replace(&mut self, servers: Vec<Server>) {
        let is_news = servers.iter().any(|server| {
            !server.draining && self.roster.get(&server.address).is_none_or(|known| known.server.draining)
        });
        // A server that is taken off the list must not stay by having advertised itself.
        let is_removed = |address: &Address| servers.iter().all(|server| server.address != *address);
        self.advertised.retain(|from, _| {
            !(is_removed(from) && self.roster.get(from).is_some_and(|known| known.origin == super::Origin::Given))
        });
        self.roster.discover(self.advertised.values().flatten().cloned().collect());
        self.roster.replace(servers);
        if is_news && self.halt == Some(Halt::AllFatal) {
            self.halt = None;
        }
    }

    pub(super) fn advertise(&mut self, from: &Address, servers: Vec<Address>) {
        if let Some(advertiser) = self.roster.get(from).filter(|_| self.policy.discover).cloned() {
            self.advertised.retain(|server, _| self.connections.values().any(|(connected, _)| connected == server));
            let Server { priority, tls, .. } = advertiser.server;
            // A discovered server need not name itself to stay.
            let itself = (advertiser.origin == super::Origin::Discovered).then(|| from.clone());
            self.advertised.insert(
                from.clone(),
                servers
                    .into_iter()
                    .chain(itself)
                    .map(|address| Server { priority, tls, ..Server::new(address) })
                    .collect(),
            );
            self.roster.discover(self.advertised.values().flatten().cloned().collect());
        }
    }

    pub(super) fn succeeded(&mut self, id: u64, now: Instant) {
        let Some(Attempt { server, at, .. }) = self.attempt.take_if(|attempt| attempt.id == id) else { return };
        self.roster.succeeded(&server.address, now.saturating_duration_since(at));
        self.selector.succeeded(&server.address);
        self.events.push(Event::Connected { server: server.address.clone(), reconnect: self.has_connected });
        self.connections.insert(id, (server.address, now));
        (self.has_connected, self.failures, self.outage) = (true, 0, None);
    }

    pub(super) fn failed(&mut self, id: u64, error: ConnectError) {
        let Some(Attempt { server, .. }) = self.attempt.take_if(|attempt| attempt.id == id) else { return };
        self.roster.failed(&server.address, Some(error.clone()));
        self.selector.failed(&server.address, &error);
        self.events.push(Event::AttemptFailed { server: server.address, error });
        self.failures = self.failures.saturating_add(1);
        if let Some((_, failures)) = &mut self.outage {
            *failures = failures.saturating_add(1);
        }
    }

    /// However many callers report one connection, it is lost once.
    pub(super) fn lost(&mut self, id: u64, now: Instant) {
        let Some((server, since)) = self.connections.remove(&id) else { return };
        self.roster.lost(&server);
        self.events.push(Event::Lost { server: server.clone() });
        if now.saturating_duration_since(since) < STEADY {
            self.selector.failed(&server, &ConnectError::new("the connection closed at once"));
            // Connections that are lost during one repair are one flap.
            self.flaps = self.flaps.saturating_add(u32::from(self.attempt.is_none() || self.connections.is_empty()));
        } else {
            (self.flaps, self.failures) = (0, 0);
            self.cut_wait(now);
        }
    }

    fn cut_wait(&mut self, now: Instant) {
        self.attempt.take_if(|attempt| attempt.at > now);
    }

    pub(super) fn reconnect_now(&mut self, now: Instant) {
        if self.halt != Some(Halt::Closed) {
            (self.halt, self.failures, self.flaps, self.outage) = (None, 0, 0, None);
            self.roster.all.iter_mut().for_each(|known| drop(known.last_error.take_if(|error| error.is_fatal)));
            self.cut_wait(now);
        }
    }

    /// Returns whether the server is one that the pool may use.
    pub(super) fn reconnect_to(&mut self, server: &Address, now: Instant) -> bool {
        if self.roster.get(server).is_none_or(|known| known.server.draining) {
            return false;
        }
        self.reconnect_now(now);
        let is_there = self.connections.values().any(|(to, _)| to == server)
            || self.attempt.as_ref().is_some_and(|attempt| attempt.server.address == *server);
        if !is_there {
            let connected = self.connected();
            if let Some(left) = connected.first().filter(|_| connected.len() >= self.policy.servers) {
                self.connections.retain(|_, (to, _)| to != left);
            }
            (self.attempt, self.wish) = (None, Some(server.clone()));
        }
        true
    }

    pub(super) fn stop(&mut self, halt: Halt) {
        if self.halt != Some(Halt::Closed) {
            (self.halt, self.attempt, self.wish, self.outage) = (Some(halt), None, None, None);
            self.connections.clear();
        }
    }

    fn connected(&self) -> BTreeSet<Address> {
        self.connections.values().map(|(server, _)| server.clone()).collect()
    }

    /// Draws the consequences of whatever has changed. Call it after each change.
    pub(super) fn settle(&mut self, now: Instant) {
        let roster = &mut self.roster;
        let mut is_listed = |address: &Address| roster.get(address).is_some_and(|known| !known.server.draining);
        for (_, (_, since)) in self.connections.extract_if(.., |_, (server, _)| !is_listed(server)) {
            if now.saturating_duration_since(since) >= STEADY {
                (self.flaps, self.failures) = (0, 0);
                self.attempt.take_if(|attempt| attempt.at > now);
            }
        }
        self.attempt.take_if(|attempt| !is_listed(&attempt.server.address));
        if self.halt.is_some() || self.attempt.is_some() {
            return;
        }
        let has_room_for_a_server = self.connected().len() < self.policy.servers;
        let is_wanted =
            |address: &Address| match self.connections.values().filter(|(server, _)| server == address).count() {
                0 => has_room_for_a_server,
                count => count < self.policy.per_server,
            };
        let candidates = self.roster.candidates(is_wanted);
        if self.connections.is_empty() {
            self.outage.get_or_insert((now, 0));
        }
        if candidates.is_empty() {
            if self.connections.is_empty() && self.roster.all.iter().any(|known| !known.server.draining) {
                self.give_up(Halt::AllFatal);
            }
            return;
        }

        let mut pick = self.wish.take().map_or_else(|| self.selector.pick(&candidates), super::Pick::new);
        let find = |address: &Address| candidates.iter().find(|candidate| candidate.server.address == *address);
        if find(&pick.address).is_none() {
            self.events.push(Event::BadPick { server: pick.address });
            pick = Shuffled(self.rng.fork()).pick(&candidates);
        }
        if pick.resets_backoff {
            (self.failures, self.flaps) = (0, 0);
        }
        let strikes = self.failures.saturating_add(self.flaps);
        let at = now + pick.delay.unwrap_or_else(|| self.policy.backoff.delay(strikes, &mut self.rng));
        match (self.policy.retry, self.outage) {
            (Retry::Attempts(most), Some((_, failures))) if failures >= most.max(1) => self.give_up(Halt::Stopped),
            (Retry::For(limit), Some((since, 1..))) if at.saturating_duration_since(since) > limit => {
                self.give_up(Halt::Stopped)
            }
            _ => {
                self.last_id += 1;
                self.attempt =
                    find(&pick.address).map(|chosen| Attempt { id: self.last_id, server: chosen.server.clone(), at });
            }
        }
    }

    fn give_up(&mut self, halt: Halt) {
        self.stop(halt);
        self.events.push(Event::GaveUp);
    }
}
