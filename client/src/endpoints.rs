//! Which members the client knows, and the order in which it tries them.

use std::{collections::BTreeMap, fmt, sync::Arc};

use http::Uri;
use parking_lot::Mutex;
use waypost_api::Address;

use crate::{
    Error,
    servers::{Health, InOrder, MIN_SILENCE_TIMEOUT, Roster, Selector, Server, Shuffled},
};

/// A member's base URL, with no slash at its end.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint(Arc<str>);

impl Endpoint {
    pub(crate) fn parse(text: &str) -> Result<Self, Error> {
        if text.contains('@') {
            // The text is left out, since it may hold a password.
            return Err(Error::Invalid(
                "an endpoint cannot hold a user or a password; give a token instead".into(),
            ));
        }
        let invalid = |why: &str| {
            Error::Invalid(format!(
                "{text:?} is not an endpoint such as http://127.0.0.1:7400: {why}"
            ))
        };
        let url = if text.contains("://") {
            text.trim().to_owned()
        } else {
            format!("http://{}", text.trim())
        };
        let uri: Uri = url
            .parse()
            .map_err(|error: http::uri::InvalidUri| invalid(&error.to_string()))?;
        let authority = uri
            .authority()
            .filter(|authority| !authority.host().is_empty())
            .ok_or_else(|| invalid("it has no host"))?;
        match uri.scheme_str() {
            Some("https") if !cfg!(feature = "tls") => return Err(invalid("https needs the client's tls feature")),
            Some("http" | "https") => {}
            _ => return Err(invalid("its scheme is not http or https")),
        }
        if url.contains(['?', '#']) {
            return Err(invalid("it has a query or a fragment"));
        }
        if authority.as_str() != authority.host() && authority.port_u16().is_none() {
            return Err(invalid("its port is not valid"));
        }
        Ok(Self(url.trim_end_matches('/').into()))
    }

    /// Returns the member's key in the roster. That is its whole URL, since a proxy may put several
    /// members on one port.
    fn key(&self) -> Address {
        Address::trusted(&self.0)
    }

    pub(crate) fn has_tls(&self) -> bool {
        self.0
            .get(..6)
            .is_some_and(|scheme| scheme.eq_ignore_ascii_case("https:"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The members, ordered by the same selectors that a pool uses. The client stays with one member
/// until that fails. Members that have lately been silent come last.
pub(crate) struct Endpoints {
    roster: Roster,
    selector: Box<dyn Selector>,
    /// The health of each member, by its key.
    health: BTreeMap<Address, Arc<Health>>,
    /// The order to try them in, until the next failure or change of members.
    order: Vec<Endpoint>,
}

impl Endpoints {
    pub(crate) fn new(given: &[Endpoint], shuffle: bool) -> Self {
        let selector: Box<dyn Selector> = if shuffle {
            Box::new(Shuffled::default())
        } else {
            Box::new(InOrder::default())
        };
        let mut endpoints = Self {
            roster: Roster::default(),
            selector,
            health: BTreeMap::new(),
            order: Vec::new(),
        };
        endpoints
            .roster
            .replace(given.iter().map(|endpoint| Server::new(endpoint.key())).collect());
        endpoints.reorder(None);
        endpoints
    }

    /// Computes the order again, and keeps `stay_with` first.
    fn reorder(&mut self, stay_with: Option<Endpoint>) {
        let mut left = self.roster.candidates(|_| true);
        self.order.clear();
        while !left.is_empty() {
            let picked = self.selector.pick(&left).address;
            let next = left.remove(
                left.iter()
                    .position(|candidate| candidate.server.address == picked)
                    .unwrap_or(0),
            );
            self.order.push(Endpoint(next.server.address.as_str().into()));
        }
        let mut known = std::mem::take(&mut self.health);
        for key in self.order.iter().map(Endpoint::key) {
            self.health.insert(key.clone(), known.remove(&key).unwrap_or_default());
        }
        self.order.sort_by_key(|endpoint| {
            let health = &self.health[&endpoint.key()];
            let is_silent = health.is_suspected() && !health.is_trial_due(false);
            (Some(endpoint) != stay_with.as_ref(), is_silent)
        });
    }

    pub(crate) fn len(&self) -> usize {
        self.order.len()
    }

    pub(crate) fn in_order(&self) -> Vec<Endpoint> {
        self.order.clone()
    }

    pub(crate) fn failed(&mut self, endpoint: &Endpoint) {
        self.roster.failed(&endpoint.key(), None);
        self.roster.lost(&endpoint.key());
        self.reorder(self.order.first().filter(|first| *first != endpoint).cloned());
    }

    /// Applies the group's own list of members. A member that is no longer on it is forgotten,
    /// unless the user gave it.
    pub(crate) fn learn(&mut self, members: &[Endpoint]) {
        self.roster
            .discover(members.iter().map(|member| member.key().into()).collect());
        self.reorder(self.order.first().cloned());
    }
}

/// Awaits one member's answer, and moves on from that member if it has gone silent. That happens
/// even if this future is dropped, or callers with short timeouts of their own would never leave it.
pub(crate) async fn await_answer<T, E>(
    endpoints: &Mutex<Endpoints>,
    endpoint: &Endpoint,
    answer: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    struct LeaveIfSilent<'a>(&'a Mutex<Endpoints>, &'a Endpoint, Arc<Health>);
    impl Drop for LeaveIfSilent<'_> {
        fn drop(&mut self) {
            if self.2.is_suspected() {
                self.0.lock().failed(self.1);
            }
        }
    }
    let health = endpoints
        .lock()
        .health
        .get(&endpoint.key())
        .cloned()
        .unwrap_or_default();
    // The request is declared last and so dropped first, which is when it counts against the member.
    let _leave_if_silent = LeaveIfSilent(endpoints, endpoint, health.clone());
    let request = health.begin();
    let result = answer.await;
    if result.is_ok() || request.elapsed() < MIN_SILENCE_TIMEOUT {
        health.clear();
    }
    result
}

#[cfg(test)]
mod tests {
    use std::{future::pending, time::Duration};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn callers_that_give_up_early_leave_a_silent_member_and_it_stays_behind_busy_ones() {
        let [a, b, c] = ["a", "b", "c"].map(|host| Endpoint::parse(host).unwrap());
        let endpoints = Mutex::new(Endpoints::new(&[a.clone(), b, c], false));
        for _ in 0..4 {
            assert_eq!(endpoints.lock().in_order()[0], a);
            let answer = await_answer(&endpoints, &a, pending::<Result<(), ()>>());
            assert!(tokio::time::timeout(Duration::from_millis(300), answer).await.is_err());
        }
        let mut endpoints = endpoints.lock();
        for _ in 0..10 {
            let order = endpoints.in_order();
            assert_eq!(order[2], a);
            endpoints.failed(&order[0]);
        }
    }

    #[test]
    fn endpoints_are_tidied_or_refused() {
        for (text, url) in [
            ("127.0.0.1:7400", "http://127.0.0.1:7400"),
            (" http://[::1]:1/wp/ ", "http://[::1]:1/wp"),
        ] {
            assert_eq!(Endpoint::parse(text).unwrap().to_string(), url);
        }
        for text in [
            "",
            "http://",
            "ftp://a",
            "a:99999",
            "a:b",
            "http://a?x",
            "http://u:p@a",
            "a b",
        ] {
            assert!(matches!(Endpoint::parse(text), Err(Error::Invalid(_))), "{text}");
        }
    }

    #[test]
    fn a_failed_member_goes_last_and_only_learned_ones_are_forgotten() {
        let list = |hosts: &str| {
            hosts
                .split(' ')
                .map(|host| Endpoint::parse(host).unwrap())
                .collect::<Vec<_>>()
        };
        let mut endpoints = Endpoints::new(&list("a"), false);
        endpoints.learn(&list("b c"));
        endpoints.failed(&list("a")[0]);
        assert_eq!(endpoints.in_order(), list("b c a"));
        endpoints.learn(&list("c d"));
        assert_eq!(endpoints.in_order(), list("c d a"));
    }
}
