//! What all streams of server-sent events share.

use std::{sync::Arc, time::Duration};

use axum::{
    body::Body,
    extract::Request,
    http::{HeaderMap, HeaderValue, Method, header},
    response::Response,
};
use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use parking_lot::Mutex;
use waypost_api::{ByeReason, Code, Cursor};

use super::{app::HttpResult, headers::header_text, notices::bye, query::Query, respond, watch_encoder::Encoder};
use crate::{
    error::{ApiError, quoted},
    service::{Chunks, Service},
};

pub(super) const CONTENT_TYPE: &str = "text/event-stream";

pub(super) enum Events {
    /// A watch, which a connection can send more cheaply than other streams.
    Watch(Box<Encoder>),
    Other(BoxStream<'static, Chunks>),
}

impl Events {
    pub(super) fn into_stream(self) -> BoxStream<'static, Chunks> {
        match self {
            Self::Watch(encoder) => {
                stream::unfold(encoder, |mut encoder| async { Some((encoder.next().await?, encoder)) }).boxed()
            }
            Self::Other(stream) => stream,
        }
    }
}

/// A stream of events, carried in its response's extensions and not in the body, so that the connection can choose how
/// to send it.
#[derive(Clone)]
struct Attached(Arc<Mutex<Option<Events>>>);

pub(super) fn is_wanted(headers: &HeaderMap) -> bool {
    header_text(headers, header::ACCEPT).is_some_and(|accept| accept.to_ascii_lowercase().contains(CONTENT_TYPE))
}

pub(super) fn response(cursor: Cursor, events: impl Stream<Item = Chunks> + Send + 'static) -> Response {
    attach(cursor, Events::Other(events.boxed()))
}

/// Builds the response that carries `events`.
pub(super) fn attach(cursor: Cursor, events: Events) -> Response {
    let mut response = respond::ok(cursor, CONTENT_TYPE, Body::empty());
    // Without this nginx holds events back until its buffer fills.
    response
        .headers_mut()
        .insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
        .extensions_mut()
        .insert(Attached(Arc::new(Mutex::new(Some(events)))));
    response
}

/// Takes the stream out of a response, if it has one.
pub(super) fn detach(response: &mut Response) -> Option<Events> {
    let events = response.extensions_mut().remove::<Attached>()?.0.lock().take();
    response.headers_mut().remove(header::CONTENT_LENGTH);
    events
}

/// Where a stream starts, and how it shows that it is alive.
pub(super) struct StreamOptions {
    pub(super) cursor: Option<Cursor>,
    pub(super) heartbeat: Duration,
    /// Whether the cursor came in `Last-Event-ID`, as it does when a browser reconnects.
    pub(super) is_reconnect: bool,
}

impl StreamOptions {
    pub(super) fn parse(query: &mut Query, headers: &HeaderMap) -> Result<Self, ApiError> {
        let cursor = query.parsed("cursor", str::parse)?;
        let heartbeat = query
            .duration("heartbeat", Duration::from_secs(1)..=Duration::from_secs(60))?
            .unwrap_or(Duration::from_secs(10));
        let last_id = headers
            .get("last-event-id")
            .filter(|id| !id.is_empty())
            .map(|id| String::from_utf8_lossy(id.as_bytes()));
        let parse = |id: &str| {
            id.parse()
                .map_err(|why| ApiError::invalid(format!("Last-Event-ID {} is not valid: {why}", quoted(id))))
        };
        let last_id = last_id.as_deref().map(parse).transpose()?;
        Ok(Self {
            cursor: last_id.or(cursor),
            heartbeat,
            is_reconnect: last_id.is_some(),
        })
    }

    /// Answers a request for a stream that failed with `error`.
    pub(super) fn refuse(&self, service: &Service, error: ApiError) -> HttpResult {
        match self.cursor {
            Some(last_id) if self.is_reconnect => refuse_reconnect(service, last_id, error),
            _ => Err(error),
        }
    }
}

/// Answers a request that failed with `error` before its route was known. It may be for a stream.
pub(super) fn refuse_unrouted(service: &Service, request: &Request, error: ApiError) -> HttpResult {
    let is_stream =
        request.method() == Method::GET && (request.uri().path() == "/v1/watch" || is_wanted(request.headers()));
    let last_id = request
        .headers()
        .get("last-event-id")
        .and_then(|id| id.to_str().ok()?.parse().ok());
    match last_id {
        Some(last_id) if is_stream => refuse_reconnect(service, last_id, error),
        _ => Err(error),
    }
}

/// Turns a passing error into a stream that holds only a `bye`. A browser that reconnects gives up for good on any
/// status but 200.
fn refuse_reconnect(service: &Service, last_id: Cursor, error: ApiError) -> HttpResult {
    let reason = match error.code() {
        Code::Overloaded | Code::Unavailable if service.is_stopping() => ByeReason::ShuttingDown,
        Code::Overloaded => ByeReason::Overloaded,
        Code::Unavailable => ByeReason::NoQuorum,
        _ => return Err(error),
    };
    let mut response = response(last_id, stream::iter([bye(reason)]));
    response.extensions_mut().insert(error);
    Ok(response)
}
