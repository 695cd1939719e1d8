//! Reads the body of a write, within its own limit and the member's budget for all of them.

use axum::{
    body::{Body, HttpBody},
    http::request::Parts,
};
use http_body_util::BodyExt;
use serde::de::DeserializeOwned;
use tokio::{sync::OwnedSemaphorePermit, time::timeout};
use waypost_api::{Code, Json, JsonError};

use super::{App, query::Query};
use crate::{
    limits::{BODY_WAIT, WRITE_MIN_BYTES},
    refusal::Refusal,
};

/// A body, and its share of the budget, which is held until the write is answered.
pub(super) struct Received {
    pub(super) bytes: Vec<u8>,
    budget: OwnedSemaphorePermit,
}

impl Received {
    /// Whether it is anything but empty or `{}`.
    pub(super) fn has_fields(&self) -> Result<bool, Refusal> {
        Ok(!self.bytes.trim_ascii().is_empty() && Json::parse(&self.bytes)?.as_str() != "{}")
    }
}

/// For a request that takes no parameters and no fields.
pub(super) async fn receive_nothing(app: &App, request: &Parts, body: Body) -> Result<Received, Refusal> {
    Query::parse(&request.uri)?.finish()?;
    let body = receive(app, body, WRITE_MIN_BYTES).await?;
    if body.has_fields()? { Err(Refusal::invalid("this route takes no fields")) } else { Ok(body) }
}

/// The budget is taken as bytes arrive, so that announcing a large body reserves nothing.
pub(super) async fn receive(app: &App, mut body: Body, limit: usize) -> Result<Received, Refusal> {
    let too_large = || Refusal::too_large("the body", limit, "bytes");
    let take = |bytes: usize| {
        let permit = app.write_budget.clone().try_acquire_many_owned(bytes as u32);
        permit.map_err(|_| Refusal::new(Code::Overloaded, "this server has too many writes under way; retry shortly"))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let mut received = Received { bytes: Vec::new(), budget: take(WRITE_MIN_BYTES)? };
    // One growing buffer for each body would leave the heap with holes of twice the budget.
    let (mut blocks, mut total) = (Vec::new(), 0);
    let read = async {
        while let Some(frame) = body.frame().await {
            let frame = frame.map_err(|error| Refusal::invalid(format!("the body did not arrive whole: {error}")))?;
            let Some(data) = frame.data_ref() else { continue };
            total += data.len();
            if total > limit {
                return Err(too_large());
            }
            if total > received.budget.num_permits() {
                received.budget.merge(take(total - received.budget.num_permits())?);
            }
            if received.bytes.len() >= WRITE_MIN_BYTES {
                blocks.push(std::mem::take(&mut received.bytes));
            }
            received.bytes.extend_from_slice(data);
        }
        Ok(())
    };
    let wait = BODY_WAIT.min(app.capacity.idle_timeout);
    timeout(wait, read)
        .await
        .map_err(|_| Refusal::invalid(format!("the body took more than {wait:?} to arrive")))??;
    if !blocks.is_empty() {
        blocks.push(received.bytes);
        received.bytes = blocks.concat();
    }
    Ok(received)
}

/// Reads the fields of an object. `json` is compact and valid.
pub(super) fn fields<T: DeserializeOwned>(what: &str, json: &str) -> Result<T, Refusal> {
    if !json.starts_with('{') {
        return Err(Refusal::invalid(format!("{what} must be a JSON object")));
    }
    waypost_api::from_slice(json.as_bytes()).map_err(|error| {
        // The position is in the compacted text, which the caller never saw.
        let message = error.to_string();
        let message = message.rsplit_once(" at line ").map_or(&*message, |(message, _)| message);
        Refusal::invalid(format!("{what} is not valid: {}", &message[..message.floor_char_boundary(400)]))
    })
}

impl From<JsonError> for Refusal {
    fn from(error: JsonError) -> Self {
        Self::new(Code::InvalidJson, format!("the body is not valid JSON: {error}"))
    }
}
