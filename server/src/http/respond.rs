//! Builds responses.

use std::convert::Infallible;

use axum::{
    body::Body,
    http::{HeaderName, HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::{
    runtime::Handle,
    sync::mpsc,
    time::{error::Elapsed, timeout},
};
use tokio_stream::wrappers::ReceiverStream;
use waypost_api::{CURSOR_HEADER, Cursor};

use crate::{
    error::ApiError,
    limits::READER_STALL_TIMEOUT,
    service::{Answer, Chunks},
};

pub(super) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

/// Builds a 200 response of the `/v1` API.
pub(super) fn ok(cursor: Cursor, content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    let headers = response.headers_mut();
    headers.reserve(6);
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    // A cache in between would make a linearizable read a stale one.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Users' text must not be taken for a page.
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(
        const { HeaderName::from_static(CURSOR_HEADER) },
        ascii(cursor.to_string()),
    );
    response
}

pub(super) fn json(cursor: Cursor, value: &impl Serialize) -> Response {
    ok(cursor, JSON, json_line(value))
}

/// Builds the response for JSON that the service has encoded.
pub(super) fn encoded((cursor, answer): (Cursor, Answer<Vec<u8>>)) -> Response {
    ok(cursor, JSON, answer.into_bytes())
}

/// Builds a response of JSON that is all there. Large parts stay shared with other readers.
pub(super) fn chunks(cursor: Cursor, chunks: Chunks) -> Response {
    let length = chunks.len();
    match <[_; 1]>::try_from(chunks.into_parts()) {
        Ok([only]) => ok(cursor, JSON, only),
        Err(parts) => {
            let mut response = ok(
                cursor,
                JSON,
                Body::from_stream(stream::iter(parts).map(Ok::<_, Infallible>)),
            );
            response.headers_mut().insert(header::CONTENT_LENGTH, length.into());
            response
        }
    }
}

/// Forbids caches to store `response`, which holds secrets.
pub(super) fn never_stored(mut response: Response) -> Response {
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response
}

/// Encodes `value` as a line of JSON. The line break keeps a shell's prompt off the end of curl's output.
pub(super) fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(512);
    serde_json::to_writer(&mut bytes, value).expect("wire types serialize");
    bytes.push(b'\n');
    bytes
}

pub(super) fn ascii(text: String) -> HeaderValue {
    text.try_into().expect("the text is the server's own, and is ASCII")
}

/// Builds a body whose pieces are made as the reader takes them, by a task on `runtime`.
///
/// hyper never polls the body of a stalled HTTP/2 stream, so only a separate task can time out and free what it holds.
pub(super) fn streamed(runtime: &Handle, pieces: impl Stream<Item = Chunks> + Send + 'static) -> Body {
    let (sender, receiver) = mpsc::channel(1);
    let task = runtime.spawn(async move {
        let mut pieces = std::pin::pin!(pieces);
        while let Ok(slot) = timeout(READER_STALL_TIMEOUT, sender.reserve()).await? {
            tokio::select! {
                piece = pieces.next() => match piece {
                    Some(piece) => slot.send(piece),
                    None => break,
                },
                () = sender.closed() => break,
            }
        }
        Ok(())
    });
    // A body that was cut short must not look complete.
    let cut_off =
        stream::once(task).filter_map(async |ended: Result<Result<(), Elapsed>, _>| ended.ok()?.err().map(Err));
    Body::from_stream(
        ReceiverStream::new(receiver)
            .flat_map(|piece| stream::iter(piece.into_parts()))
            .map(Ok)
            .chain(cut_off),
    )
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (
            status,
            [(header::CONTENT_TYPE, "application/problem+json")],
            json_line(&self.0),
        )
            .into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response
                .headers_mut()
                .insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // The middleware takes it from here, to count the refusal.
        response.extensions_mut().insert(self);
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_body_that_nobody_takes_is_let_go_and_ends_in_an_error() {
        let (held, released) = tokio::sync::oneshot::channel::<()>();
        let endless = stream::repeat_with(move || {
            let _held = &held;
            Chunks::default()
        });
        let started = tokio::time::Instant::now();
        let body = streamed(&Handle::current(), endless);
        released.await.unwrap_err();
        assert_eq!(started.elapsed(), READER_STALL_TIMEOUT);
        assert!(axum::body::to_bytes(body, usize::MAX).await.is_err());
    }
}
