//! The client, and the loop that takes a call from member to member.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};
use waypost_api::{Cursor, Members, Role, Status};

use crate::{
    Error,
    attempts::Attempts,
    backoff::Backoff,
    endpoints::{Endpoint, Endpoints, await_answer},
    leader::{LEADER_TIMEOUT, LeaderRoute, LeaveUnlessAnswered},
    secret::{Secret, TokenSource},
    transport::{Call, Failure, Reply, Transport},
};

/// How long a member gets to answer in the first round of attempts. It is long enough to cover an
/// election.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(2);
/// How often the list of members is read again, while the client is in use.
const DISCOVERY_INTERVAL: Duration = Duration::from_secs(30);

/// The reason that a call gives if it ended before its first attempt.
const NO_ATTEMPT: &str = "the timeout is zero";

/// Reads and writes through any member of a group. Clones share their connections.
///
/// A call goes to one member, and on to the next if that is dead, silent or without a quorum.
/// A busy writer sends its writes to the leader first.
/// Every write carries an idempotency key, so it applies at most once however often it is sent.
/// No read answers from before a cursor that this client has seen.
///
/// Each method returns a request. Add options to it, and await it:
///
/// ```no_run
/// # async fn run() -> Result<(), waypost_client::Error> {
/// let client = waypost_client::Client::builder(["http://127.0.0.1:7400"]).build()?;
/// let version = client.get("counter").await?.map_or(0, |section| section.version);
/// client.put("counter", &7).if_version(version).note("reset").await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Client(Arc<Inner>);

struct Inner {
    options: ClientBuilder,
    transport: Transport,
    endpoints: Mutex<Endpoints>,
    leader: Mutex<LeaderRoute>,
    /// When the client last asked for the list of members.
    discovered_at: Mutex<Option<Instant>>,
    /// The latest cursor that any answer has carried. No local read may answer from before it.
    highest_cursor: Mutex<Option<Cursor>>,
}

/// The options of a [`Client`].
#[derive(Clone, Debug)]
#[must_use]
pub struct ClientBuilder {
    endpoints: Vec<String>,
    timeout: Duration,
    rounds: u32,
    shuffle: bool,
    discover: bool,
    cache_dir: Option<PathBuf>,
    token: Option<TokenSource>,
    authorities: Option<PathBuf>,
    /// The id of the relay that this is the client of, if it is a relay's.
    pub(crate) relay: Option<http::HeaderValue>,
}

impl ClientBuilder {
    /// How long a call may take over all its attempts. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self {
            timeout: timeout.min(crate::MAX_DURATION),
            ..self
        }
    }

    /// Gives a call up once every member has failed it this many times. By default only the timeout
    /// ends a call.
    pub fn rounds(self, rounds: u32) -> Self {
        Self { rounds, ..self }
    }

    /// Whether to try the endpoints in a random order, which spreads clients over the members.
    /// On by default.
    pub fn shuffle(self, shuffle: bool) -> Self {
        Self { shuffle, ..self }
    }

    /// Whether to learn the other members from the group. On by default. Turn it off where the
    /// members' own URLs cannot be reached, as behind a proxy. Nothing is learned through a relay,
    /// which is there to keep clients off the members.
    pub fn discover(self, discover: bool) -> Self {
        Self { discover, ..self }
    }

    /// Sets the directory where mirrors keep their copies, to start from when no member answers.
    pub fn cache_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self {
            cache_dir: Some(dir.into()),
            ..self
        }
    }

    /// Sets the secret of the token that the client sends.
    pub fn token(self, secret: impl Into<String>) -> Self {
        Self {
            token: Some(TokenSource::Text(secret.into())),
            ..self
        }
    }

    /// Reads the token's secret from the first line of a file. A change to the file takes effect
    /// within a second.
    pub fn token_file(self, path: impl Into<PathBuf>) -> Self {
        Self {
            token: Some(TokenSource::File(path.into())),
            ..self
        }
    }

    /// Trusts the authorities in this PEM file for `https`, in the place of the system's. A change
    /// to the file takes effect within a second, for new connections.
    #[cfg(feature = "tls")]
    pub fn tls_ca(self, path: impl Into<PathBuf>) -> Self {
        Self {
            authorities: Some(path.into()),
            ..self
        }
    }

    /// Checks the endpoints, and reads the files. Nothing is sent until the first call.
    pub fn build(self) -> Result<Client, Error> {
        let given = self
            .endpoints
            .iter()
            .map(|text| Endpoint::parse(text))
            .collect::<Result<Vec<_>, _>>()?;
        if given.is_empty() {
            return Err(Error::Invalid("a client needs at least one endpoint".into()));
        }
        Ok(Client(Arc::new(Inner {
            transport: Transport::new(
                self.attempt_timeout(given.len()) * 3 / 4,
                self.token.clone().map(Secret::new).transpose()?,
                self.authorities.clone(),
                self.relay.clone(),
            )?,
            endpoints: Mutex::new(Endpoints::new(&given, self.shuffle)),
            leader: Mutex::default(),
            options: self,
            discovered_at: Mutex::new(None),
            highest_cursor: Mutex::new(None),
        })))
    }

    /// Returns how long a member gets to answer in the first round. It is short enough that every
    /// member gets its turn within the call's timeout.
    fn attempt_timeout(&self, members: usize) -> Duration {
        ATTEMPT_TIMEOUT.min(self.timeout / members.clamp(1, 64) as u32)
    }
}

impl Client {
    /// Starts a client of the members at `endpoints`, such as `http://127.0.0.1:7400`. One is
    /// enough to learn the rest from.
    pub fn builder(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> ClientBuilder {
        let endpoints = endpoints.into_iter().map(|text| text.as_ref().to_owned()).collect();
        ClientBuilder {
            endpoints,
            timeout: Duration::from_secs(10),
            rounds: u32::MAX,
            shuffle: true,
            discover: true,
            cache_dir: None,
            token: None,
            authorities: None,
            relay: None,
        }
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.0.options.timeout
    }

    pub(crate) fn transport(&self) -> &Transport {
        &self.0.transport
    }

    pub(crate) fn cache_dir(&self) -> Option<&PathBuf> {
        self.0.options.cache_dir.as_ref()
    }

    /// The members, in the order to try them.
    pub(crate) fn endpoints(&self) -> Vec<Endpoint> {
        self.0.endpoints.lock().in_order()
    }

    /// Records that a member has failed, so that the others are tried before it.
    pub(crate) fn failed(&self, endpoint: &Endpoint) {
        self.0.endpoints.lock().failed(endpoint);
    }

    pub(crate) fn highest_cursor(&self) -> Option<Cursor> {
        *self.0.highest_cursor.lock()
    }

    /// Records a cursor from an answer. `is_current` says that a quorum vouches for it, and only
    /// such a cursor can take the client into another epoch.
    pub(crate) fn observe_cursor(&self, cursor: Cursor, is_current: bool) {
        let mut highest_cursor = self.0.highest_cursor.lock();
        if highest_cursor.is_none_or(|seen| seen < cursor || (is_current && seen.epoch() != cursor.epoch())) {
            *highest_cursor = Some(cursor);
        }
    }

    /// Makes one attempt on one member. Each `round` that has failed doubles the wait for its
    /// answer, up to four times the first.
    pub(crate) async fn open(&self, endpoint: &Endpoint, call: &Call, round: u32) -> Result<Reply, Failure> {
        self.open_within(endpoint, call, round, Duration::MAX).await
    }

    async fn open_within(
        &self,
        endpoint: &Endpoint,
        call: &Call,
        round: u32,
        limit: Duration,
    ) -> Result<Reply, Failure> {
        let attempt_timeout = self.attempt_timeout(round).min(call.max_attempt_timeout);
        let reply = self.0.transport.open(endpoint, call, attempt_timeout, limit);
        if call.wait.is_zero() {
            await_answer(&self.0.endpoints, endpoint, reply).await
        } else {
            // A member holds a long poll on purpose, so its silence means nothing.
            reply.await
        }
    }

    fn attempt_timeout(&self, round: u32) -> Duration {
        self.0.options.attempt_timeout(self.0.endpoints.lock().len()) * (1 << round.min(2))
    }

    /// Asks a member that has just answered for the list of members, in the background, unless that
    /// was done lately.
    pub(crate) fn discover(&self, endpoint: &Endpoint) {
        let mut last = self.0.discovered_at.lock();
        if !self.0.options.discover || last.is_some_and(|last| last.elapsed() < DISCOVERY_INTERVAL) {
            return;
        }
        *last = Some(Instant::now());
        let client = self.clone();
        let endpoint = endpoint.clone();
        tokio::spawn(async move {
            let asked = async {
                // The status is asked for first, because a relay answers that itself, but would
                // forward a request for the members.
                let status: Status = client
                    .open(&endpoint, &Call::get("/v1/status"), 0)
                    .await?
                    .json(ATTEMPT_TIMEOUT)
                    .await?;
                if status.role == Role::Relay {
                    return Ok(None);
                }
                let reply = client.open(&endpoint, &Call::get("/v1/members").local(), 0).await?;
                reply.json::<Members>(ATTEMPT_TIMEOUT).await.map(Some)
            };
            if let Ok(Some(answer)) = asked.await {
                let members = answer
                    .members
                    .iter()
                    .filter_map(|member| Endpoint::parse(&member.url).ok());
                // Behind a proxy that ends TLS, the members' own URLs would expose the token.
                let members: Vec<_> = members
                    .filter(|member| member.has_tls() || !endpoint.has_tls())
                    .collect();
                client.0.endpoints.lock().learn(&members);
            }
        });
    }

    /// Notes that the member of `reply` has forwarded a write, and tries the way to the leader if that is due.
    ///
    /// It goes only to a member that the client knows, so a header cannot send the token anywhere else.
    fn note_forwarded(&self, reply: &Reply) {
        let Some(url) = &reply.leader else { return };
        if !self.0.leader.lock().note_forwarded_by(&reply.endpoint) {
            return;
        }
        let leader = url.to_str().ok().and_then(|url| Endpoint::parse(url).ok());
        let Some(leader) = leader.filter(|leader| self.endpoints().contains(leader)) else {
            return;
        };
        let client = self.clone();
        tokio::spawn(async move {
            let asked = async {
                let call = Call::get("/v1/status");
                let reply = client
                    .0
                    .transport
                    .open(&leader, &call, LEADER_TIMEOUT, LEADER_TIMEOUT)
                    .await?;
                reply.json::<Status>(LEADER_TIMEOUT).await
            };
            if asked.await.is_ok_and(|status| status.role == Role::Leader) {
                client.0.leader.lock().follow(leader);
            }
        });
    }

    /// Sends `call` until a member serves it, and decodes the answer.
    pub(crate) async fn call<T: DeserializeOwned>(&self, call: &Call) -> Result<T, Error> {
        self.call_with(call, |reply, attempt_timeout| reply.json(attempt_timeout))
            .await
    }

    /// Sends `call` to one member after another, until one answers and `finish` can read that
    /// answer. `finish` is given the reply, and how long to wait for each piece of its body.
    pub(crate) async fn call_with<T, F>(&self, call: &Call, finish: impl Fn(Reply, Duration) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let started = Instant::now();
        let time_left = || {
            self.timeout()
                .saturating_add(call.wait)
                .saturating_sub(started.elapsed())
        };
        let (time_left, finish) = (&time_left, &finish);
        let attempt = |endpoint: Endpoint, round: u32, limit: Duration| async move {
            let reply = self.open_within(&endpoint, call, round, limit).await?;
            // A member that is still joining reports a cursor of zeros.
            if let Some(cursor) = reply.cursor.filter(|cursor| *cursor != Cursor::default()) {
                self.observe_cursor(cursor, call.is_linearizable);
            }
            self.note_forwarded(&reply);
            let late = |_| Failure::Uncertain(format!("{endpoint}: no answer within the timeout"));
            let answer = timeout(time_left(), finish(reply, self.attempt_timeout(round)))
                .await
                .map_err(late)??;
            self.discover(&endpoint);
            Ok(answer)
        };
        let mut attempts = Attempts::default();
        let is_write = call.idempotency_key.is_some();
        let leader = self.0.leader.lock().leader_for(call);
        if let Some(leader) = leader {
            let mut trial = LeaveUnlessAnswered {
                route: &self.0.leader,
                leader: &leader,
                has_answered: false,
            };
            let result = Box::pin(attempt(leader.clone(), 0, LEADER_TIMEOUT.min(time_left() / 2))).await;
            trial.has_answered = matches!(result, Ok(_) | Err(Failure::Final(_)));
            drop(trial);
            match result {
                Ok(answer) => return Ok(answer),
                Err(failure) => record_failure(&mut attempts, failure, is_write)?,
            }
        }
        for round in 0..self.0.options.rounds.max(1) {
            if round > 0 {
                sleep(Backoff::QUICK.delay(round, &mut fastrand::Rng::new()).min(time_left())).await;
            }
            let endpoints = self.endpoints();
            let mut might_hold_it = endpoints.len();
            for endpoint in endpoints {
                if time_left().is_zero() {
                    return Err(attempts.give_up(NO_ATTEMPT));
                }
                match attempt(endpoint.clone(), round, time_left()).await {
                    Ok(answer) => return Ok(answer),
                    // A relay refuses names that it does not hold, and another endpoint may hold
                    // them.
                    Err(Failure::Final(Error::Refused(problem))) if problem.relay.is_some() && might_hold_it > 1 => {
                        might_hold_it -= 1;
                        continue;
                    }
                    Err(failure) => record_failure(&mut attempts, failure, is_write)?,
                }
                self.failed(&endpoint);
            }
        }
        Err(attempts.give_up(NO_ATTEMPT))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client")
            .field("endpoints", &self.endpoints())
            .finish_non_exhaustive()
    }
}

/// Whether the group records an answer with this status under the write's idempotency key. Such an
/// answer holds for every attempt, even one whose outcome was unknown.
pub(crate) fn is_recorded_outcome(status: u16) -> bool {
    matches!(status, 200 | 404 | 409 | 412 | 422)
}

/// Adds a failed attempt to the record of its call. Returns an error if there is no point in trying again.
fn record_failure(attempts: &mut Attempts, failure: Failure, is_write: bool) -> Result<(), Error> {
    match failure {
        Failure::Final(Error::Refused(problem)) if is_recorded_outcome(problem.status) => {
            return Err(Error::Refused(problem));
        }
        Failure::Final(error) => return Err(attempts.fail_with(error)),
        Failure::Uncertain(why) if is_write => {
            attempts.may_have_applied.get_or_insert(why);
        }
        Failure::Uncertain(why) | Failure::NotDone(why) => attempts.last_failure = Some(why),
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use waypost_api::{Code, Problem};

    use super::*;

    fn outcome(failures: Vec<Failure>) -> Error {
        let mut attempts = Attempts::default();
        for failure in failures {
            if let Err(error) = record_failure(&mut attempts, failure, true) {
                return error;
            }
        }
        attempts.give_up(NO_ATTEMPT)
    }

    #[test]
    fn only_an_answer_under_the_writes_key_settles_a_doubt() {
        let lost = || Failure::Uncertain("lost".into());
        let busy = || Failure::NotDone("busy".into());
        let refused = |code| Failure::Final(Error::Refused(Box::new(Problem::new(code, ""))));
        assert_eq!(outcome(vec![busy(), busy()]), Error::Unavailable("busy".into()));
        assert_eq!(
            outcome(vec![busy(), lost(), busy()]),
            Error::OutcomeUnknown("lost".into())
        );
        assert!(outcome(vec![lost(), refused(Code::QuotaExceeded)]).may_have_applied());
        assert_eq!(
            outcome(vec![lost(), refused(Code::VersionMismatch)]).code(),
            Some(Code::VersionMismatch)
        );
    }
}
