//! Builds responses.

use axum::{
    body::Body,
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use waypost_api::{CURSOR_HEADER, Cursor};

use crate::{feed::Chunks, refusal::Refusal};

pub(super) const JSON: &str = "application/json";
pub(super) const TEXT: &str = "text/plain; charset=utf-8";

/// A 200 of the `/v1` API.
pub(super) fn ok(cursor: Cursor, content_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(content_type));
    // A cache in between would make a linearizable read a stale one.
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Users' text must not be taken for a page.
    headers.insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    headers.insert(CURSOR_HEADER, ascii(cursor.to_string()));
    response
}

pub(super) fn json(cursor: Cursor, value: &impl Serialize) -> Response {
    ok(cursor, JSON, json_line(value))
}

/// The line break keeps a shell's prompt off the end of curl's output.
fn json_line(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(value).expect("wire types serialize");
    bytes.push(b'\n');
    bytes
}

pub(super) fn ascii(text: String) -> HeaderValue {
    text.try_into().expect("the text is the server's own, and is ASCII")
}

/// A body that is all there. Large parts stay shared with other readers.
pub(super) fn whole(chunks: Chunks) -> Body {
    match <[_; 1]>::try_from(chunks.into_parts()) {
        Ok([only]) => only.into(),
        Err(parts) => Body::from_stream(stream::iter(parts).map(Ok::<_, std::convert::Infallible>)),
    }
}

/// A body that is made as the reader takes it.
pub(super) fn streamed(chunks: impl Stream<Item = Chunks> + Send + 'static) -> Body {
    Body::from_stream(
        chunks.flat_map(|chunks| stream::iter(chunks.into_parts())).map(Ok::<_, std::convert::Infallible>),
    )
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], json_line(&self.0)).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        response
    }
}
