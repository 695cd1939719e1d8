//! One HTTP request to one member.

use std::{convert::Infallible, fmt::Display, path::PathBuf, time::Duration};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Either, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Frame, Incoming};
use hyper_util::{
    client::legacy::{
        self,
        connect::{HttpConnector, capture_connection},
    },
    rt::{TokioExecutor, TokioTimer},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use tokio::{
    sync::mpsc,
    time::{Instant, timeout},
};
use waypost_api::{
    CURSOR_HEADER, Code, Cursor, IDEMPOTENCY_KEY_HEADER, LEADER_HEADER, Prefixes, Problem, RELAY_HEADER,
};

use crate::{Error, endpoints::Endpoint, secret::Secret};

/// How long an answer that has begun may be silent before it is given up.
pub(crate) const READ_TIMEOUT: Duration = Duration::from_millis(4500);
/// The slowest upload that is allowed for. An attempt gets extra time for its body to arrive at
/// this speed.
const MIN_UPLOAD_BYTES_PER_MS: u64 = 2000;
/// How long an idle connection is kept. It is shorter than the server's limit, so that the client
/// is the one to close it.
const IDLE_CONNECTION_TIMEOUT: Duration = Duration::from_secs(30);

/// The statuses with which a proxy, or the member's HTTP library, refuses a request for its size.
const TOO_LARGE: [StatusCode; 3] = [
    StatusCode::PAYLOAD_TOO_LARGE,
    StatusCode::URI_TOO_LONG,
    StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
];

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'/');

/// A request that any member could be sent.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub(crate) method: Method,
    pub(crate) path: String,
    pub(crate) query: Vec<(&'static str, String)>,
    pub(crate) body: Bytes,
    pub(crate) content_type: &'static str,
    /// Every write has a key, and no other call does.
    pub(crate) idempotency_key: Option<HeaderValue>,
    /// How long the member may hold the request on purpose.
    pub(crate) wait: Duration,
    /// Whether a quorum vouches for the answer.
    pub(crate) is_linearizable: bool,
    pub(crate) min_cursor: Option<Cursor>,
    /// A cap on how long a member gets to answer, for a call that cannot afford the usual time.
    pub(crate) max_attempt_timeout: Duration,
}

impl Call {
    pub(crate) fn new(method: Method, path: &str) -> Self {
        let path = utf8_percent_encode(path, ESCAPED).to_string();
        Self {
            method,
            path,
            query: Vec::new(),
            body: Bytes::new(),
            content_type: "application/json",
            idempotency_key: None,
            wait: Duration::ZERO,
            is_linearizable: true,
            min_cursor: None,
            max_attempt_timeout: Duration::MAX,
        }
    }

    pub(crate) fn get(path: &str) -> Self {
        Self::new(Method::GET, path)
    }

    /// Sets a parameter, in the place of any earlier value.
    pub(crate) fn with(mut self, key: &'static str, value: impl Display) -> Self {
        self.query.retain(|(earlier, _)| *earlier != key);
        self.query.push((key, value.to_string()));
        self
    }

    pub(crate) fn with_duration(self, key: &'static str, duration: Duration) -> Self {
        self.with(key, format_args!("{}ms", duration.as_millis()))
    }

    /// Makes the call a long poll.
    pub(crate) fn with_wait(self, wait: Duration) -> Self {
        Self {
            wait,
            ..self.with_duration("wait", wait)
        }
    }

    /// Adds a parameter for each prefix. The empty prefix is left out, and a request with no prefix
    /// asks for all that the token may read.
    pub(crate) fn with_prefixes(mut self, prefixes: &Prefixes) -> Self {
        self.query.extend(
            prefixes
                .iter()
                .filter(|prefix| !prefix.as_str().is_empty())
                .map(|prefix| ("prefix", prefix.to_string())),
        );
        self
    }

    pub(crate) fn local(self) -> Self {
        Self {
            is_linearizable: false,
            ..self.with("consistency", "local")
        }
    }

    fn request(&self, endpoint: &Endpoint, body: Body) -> Result<Request<Body>, http::Error> {
        let mut url = format!("{endpoint}{}", self.path);
        let min_cursor = self.min_cursor.map(|cursor| ("min_cursor", cursor.to_string()));
        for (position, (key, value)) in self.query.iter().chain(&min_cursor).enumerate() {
            url.extend([if position == 0 { "?" } else { "&" }, key, "="]);
            url.extend(utf8_percent_encode(value, ESCAPED));
        }
        let mut request = Request::builder().method(&self.method).uri(url);
        if let Some(key) = &self.idempotency_key {
            request = request.header(IDEMPOTENCY_KEY_HEADER, key);
        }
        if !self.body.is_empty() {
            request = request.header(header::CONTENT_TYPE, self.content_type);
        }
        request.body(body)
    }
}

/// Why one attempt failed.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Failure {
    /// Any member would answer the same, so there is no point in another attempt.
    Final(Error),
    /// The member certainly did nothing. Another may do better.
    NotDone(String),
    /// The member may have acted on the request.
    Uncertain(String),
}

impl Failure {
    /// Converts the failure of a write that gets only one attempt.
    pub(crate) fn into_write_error(self) -> Error {
        match self {
            Self::Uncertain(why) => Error::OutcomeUnknown(why),
            other => other.into(),
        }
    }
}

impl From<Failure> for Error {
    /// Converts the failure of a request that changes nothing, so that an uncertain outcome does
    /// not matter.
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Final(error) => error,
            Failure::NotDone(why) | Failure::Uncertain(why) => Self::Unavailable(why),
        }
    }
}

/// A successful answer whose body has yet to be read.
pub(crate) struct Reply {
    pub(crate) endpoint: Endpoint,
    pub(crate) cursor: Option<Cursor>,
    /// The leader's URL, if the member forwarded the request.
    pub(crate) leader: Option<HeaderValue>,
    body: Incoming,
}

impl Reply {
    /// Makes the failure for an answer that began, and then could not be read.
    pub(crate) fn broken(&self, why: impl Display) -> Failure {
        Failure::Uncertain(format!("{}: {why}", self.endpoint))
    }

    /// The next piece of the body, or `None` at its end.
    pub(crate) async fn piece(&mut self) -> Result<Option<Bytes>, Failure> {
        let frame = self
            .body
            .frame()
            .await
            .transpose()
            .map_err(|error| self.broken(root_cause(&error)))?;
        Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
    }

    pub(crate) async fn json<T: DeserializeOwned>(mut self, read_timeout: Duration) -> Result<T, Failure> {
        let mut bytes = Vec::new();
        while let Some(piece) = timeout(read_timeout, self.piece())
            .await
            .map_err(|_| self.broken("the answer stopped short"))??
        {
            bytes.extend_from_slice(&piece);
        }
        waypost_api::from_slice(&bytes)
            .map_err(|error| self.broken(format_args!("the answer is not Waypost's: {error}")))
    }
}

fn unsendable(error: impl Display) -> Failure {
    Failure::Final(Error::Invalid(format!("the request cannot be sent: {error}")))
}

/// Returns the message of the innermost error. It says "connection refused" where the outer ones
/// say only "client error".
fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .unwrap_or(error)
        .to_string()
}

#[cfg(feature = "tls")]
type Connector = crate::tls::Connector;
#[cfg(not(feature = "tls"))]
type Connector = HttpConnector;

type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, Infallible>>;

pub(crate) struct Transport {
    http: legacy::Client<Connector, Body>,
    secret: Option<Secret>,
    /// The id of the relay that this is the client of.
    relay: Option<HeaderValue>,
}

impl Transport {
    /// Makes a transport. `connect_timeout` must be shorter than any attempt's timeout, so that a
    /// member that cannot be reached is known to have done nothing.
    #[cfg_attr(not(feature = "tls"), allow(unused_variables))]
    pub(crate) fn new(
        connect_timeout: Duration,
        secret: Option<Secret>,
        authorities: Option<PathBuf>,
        relay: Option<HeaderValue>,
    ) -> Result<Self, Error> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(connect_timeout));
        #[cfg(feature = "tls")]
        let connector = Connector::new(connector, authorities)?;
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(IDLE_CONNECTION_TIMEOUT)
            .build(connector);
        Ok(Self { http, secret, relay })
    }

    pub(crate) fn authorization(&self) -> Option<HeaderValue> {
        self.secret.as_ref().map(Secret::header)
    }

    /// Sends `call` to one member. `attempt_timeout` is how long the member may take to begin its
    /// answer, on top of the call's own wait and the time to upload its body. The attempt ends
    /// after `time_left` in any case.
    pub(crate) async fn open(
        &self,
        endpoint: &Endpoint,
        call: &Call,
        attempt_timeout: Duration,
        time_left: Duration,
    ) -> Result<Reply, Failure> {
        let allowed = attempt_timeout
            .saturating_add(call.wait)
            .saturating_add(Duration::from_millis(call.body.len() as u64 / MIN_UPLOAD_BYTES_PER_MS));
        self.send(
            endpoint,
            call,
            Either::Left(Full::new(call.body.clone())),
            allowed.min(time_left),
        )
        .await
    }

    /// Sends `pieces` as the body. The caller decides how long that may take.
    pub(crate) async fn upload(
        &self,
        endpoint: &Endpoint,
        call: &Call,
        mut pieces: mpsc::Receiver<Bytes>,
    ) -> Result<Reply, Failure> {
        let frames = stream::poll_fn(move |context| {
            pieces
                .poll_recv(context)
                .map(|piece| piece.map(|piece| Ok(Frame::data(piece))))
        });
        self.send(
            endpoint,
            call,
            Either::Right(StreamBody::new(frames).boxed_unsync()),
            crate::MAX_DURATION,
        )
        .await
    }

    /// Sends a request as it is, with no token of this client's, and takes any answer.
    pub(crate) async fn pass_on(
        &self,
        endpoint: &Endpoint,
        given: &Request<Bytes>,
        attempt_timeout: Duration,
    ) -> Result<Response<Incoming>, Failure> {
        let mut request = given.clone().map(|body| Either::Left(Full::new(body)));
        *request.uri_mut() = format!("{endpoint}{}", given.uri()).parse().map_err(unsendable)?;
        self.exchange(endpoint, request, attempt_timeout).await
    }

    /// Waits up to `allowed` for the head of the answer.
    async fn exchange(
        &self,
        endpoint: &Endpoint,
        mut request: Request<Body>,
        allowed: Duration,
    ) -> Result<Response<Incoming>, Failure> {
        if let Some(id) = &self.relay {
            request.headers_mut().append(RELAY_HEADER, id.clone());
        }
        // A request that never got a connection was not sent. The connector's own timeout cannot
        // tell that, since it covers neither the name lookup nor TLS.
        let connection = capture_connection(&mut request);
        match timeout(allowed, self.http.request(request)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => {
                let why = format!("{endpoint}: {}", root_cause(&error));
                Err(if error.is_connect() {
                    Failure::NotDone(why)
                } else {
                    Failure::Uncertain(why)
                })
            }
            Err(_) if connection.connection_metadata().is_none() => Err(Failure::NotDone(format!(
                "{endpoint}: the name lookup or the connection did not finish in {allowed:.1?}"
            ))),
            Err(_) => Err(Failure::Uncertain(format!("{endpoint}: no answer in {allowed:.1?}"))),
        }
    }

    async fn send(&self, endpoint: &Endpoint, call: &Call, body: Body, allowed: Duration) -> Result<Reply, Failure> {
        let started = Instant::now();
        let mut request = call.request(endpoint, body).map_err(unsendable)?;
        if let Some(value) = self.authorization() {
            request.headers_mut().insert(header::AUTHORIZATION, value);
        }
        let (head, body) = self.exchange(endpoint, request, allowed).await?.into_parts();
        let cursor = head
            .headers
            .get(CURSOR_HEADER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let reply = Reply {
            endpoint: endpoint.clone(),
            cursor,
            leader: head.headers.get(LEADER_HEADER).cloned(),
            body,
        };
        if head.status.is_success() {
            return Ok(reply);
        }
        let problem = timeout(
            allowed.saturating_sub(started.elapsed()),
            reply.json::<Problem>(READ_TIMEOUT),
        )
        .await;
        Err(match problem.ok().and_then(Result::ok) {
            Some(problem) if matches!(problem.status, 429 | 503) => Failure::NotDone(format!("{endpoint}: {problem}")),
            Some(problem) if problem.status == 504 => Failure::Uncertain(format!("{endpoint}: {problem}")),
            Some(problem) => Failure::Final(Error::Refused(Box::new(problem))),
            None if TOO_LARGE.contains(&head.status) => {
                let detail = format!(
                    "the request is too large for {endpoint}, or for a proxy in front of it ({}); split it up, or raise the proxy's limit",
                    head.status
                );
                Failure::Final(Error::Refused(Box::new(Problem::new(Code::TooLarge, detail))))
            }
            // A proxy's error says nothing of what the member behind it did.
            None if head.status.is_server_error() => Failure::Uncertain(format!("{endpoint}: {}", head.status)),
            None => Failure::NotDone(format!("{endpoint}: {}, and not from Waypost", head.status)),
        })
    }
}
