//! Reads the body of a write, within its own limit and the server's budget for all of them.

use axum::{
    body::{Body, HttpBody},
    http::request::Parts,
};
use http_body_util::BodyExt;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use tokio::time::timeout;
use waypost_api::Json;

use super::{admission::class_of, app::App, query::Query};
use crate::{
    error::ApiError,
    limits::{BODY_TIMEOUT, LINGER_TIMEOUT, SMALL_BODY_BYTES},
    service::{Class, Permit, Principal},
};

/// A body, and its share of the budget. Hold it until the write is answered.
pub(super) struct Received {
    pub(super) bytes: Vec<u8>,
    pub(super) permit: Permit,
}

impl Received {
    /// Whether it is anything but empty or `{}`.
    pub(super) fn has_fields(&self) -> Result<bool, ApiError> {
        Ok(!self.bytes.trim_ascii().is_empty() && Json::parse(&self.bytes)?.as_str() != "{}")
    }
}

/// Receives the body of a request that takes no parameters and no fields.
pub(super) async fn receive_nothing(
    app: &App,
    who: &Principal,
    request: &Parts,
    body: Body,
) -> Result<Received, ApiError> {
    Query::parse(&request.uri)?.finish()?;
    let body = receive(app, who, request, body, SMALL_BODY_BYTES).await?;
    if body.has_fields()? {
        Err(ApiError::invalid("this route takes no fields"))
    } else {
        Ok(body)
    }
}

/// Receives a body of at most `limit` bytes.
pub(super) async fn receive(
    app: &App,
    who: &Principal,
    request: &Parts,
    body: Body,
    limit: usize,
) -> Result<Received, ApiError> {
    if body.size_hint().lower() > limit as u64 {
        return Err(ApiError::too_large("the body", limit, "bytes"));
    }
    let class = class_of(who, &request.method, request.uri.path(), &request.headers);
    let mut permit = app.service.admission().admit(who, class)?;
    // A renewal has no body to speak of, and may be served on a connection that must soon make room.
    let wait = if class == Class::Renewal {
        LINGER_TIMEOUT
    } else {
        BODY_TIMEOUT
    }
    .min(app.config.idle_timeout);
    match timeout(wait, read_all(body, limit, &mut permit)).await {
        Ok(bytes) => Ok(Received { bytes: bytes?, permit }),
        Err(_) => Err(ApiError::invalid(format!("the body took more than {wait:?} to arrive"))),
    }
}

/// Collects the body in blocks, and joins them at the end. One growing buffer for each body would leave the heap with
/// holes of twice the budget.
async fn read_all(mut body: Body, limit: usize, permit: &mut Permit) -> Result<Vec<u8>, ApiError> {
    let mut full_blocks = Vec::new();
    let mut block = Vec::new();
    let mut total = 0;
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| ApiError::invalid(format!("the body did not arrive whole: {error}")))?;
        let Some(data) = frame.data_ref() else { continue };
        total += data.len();
        if total > limit {
            return Err(ApiError::too_large("the body", limit, "bytes"));
        }
        permit.grow_to(total)?;
        if block.len() >= SMALL_BODY_BYTES {
            full_blocks.push(std::mem::take(&mut block));
        }
        block.extend_from_slice(data);
    }
    if full_blocks.is_empty() {
        return Ok(block);
    }
    full_blocks.push(block);
    Ok(full_blocks.concat())
}

/// Reads the fields of an object. `json` is compact and valid, and `what` names it in an error.
pub(super) fn fields<T: DeserializeOwned>(what: &str, json: &str) -> Result<T, ApiError> {
    if !json.starts_with('{') {
        return Err(ApiError::invalid(format!("{what} must be a JSON object")));
    }
    waypost_api::from_slice(json.as_bytes()).map_err(|error| {
        // The error's position is left out, because it is in the compacted text, which the caller never saw.
        let position = format!(" at line {} column {}", error.line(), error.column());
        let message = error.to_string();
        let message = message.strip_suffix(&position).unwrap_or(&message);
        ApiError::invalid(format!(
            "{what} is not valid: {}",
            &message[..message.floor_char_boundary(400)]
        ))
    })
}

/// Reads a field that is present, so that `null` does not count as absent.
pub(super) fn present<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}
