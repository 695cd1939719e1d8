//! What `waypost relay` needs of the client. It is no part of the public interface, and may change.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::body::Incoming;

pub use crate::mirror::Sink;
use crate::{Client, ClientBuilder, Error, MirrorBuilder, client::is_recorded_outcome, transport::Failure};

/// Builds a client whose requests say that they come from the relay `id`.
pub fn client(mut builder: ClientBuilder, id: HeaderValue) -> Result<Client, Error> {
    builder.relay = Some(id);
    builder.build()
}

/// The `Authorization` that the client sends.
pub fn authorization(client: &Client) -> Option<HeaderValue> {
    client.transport().authorization()
}

/// Mirrors everything under `prefixes`, with its candidates, even where a token would narrow that. The mirror starts at
/// once, with or without a copy. It takes no deltas, because a member of an older release sends
/// them without the order of keys.
pub fn mirror(client: &Client, prefixes: impl IntoIterator<Item = impl AsRef<str>>, sink: Sink) -> MirrorBuilder {
    let mut builder = client.mirror_of(prefixes).deltas(false);
    builder.sink = Some(sink);
    builder.wants_candidates = true;
    builder
}

/// Sends somebody else's request, with their token, to each endpoint in turn until one takes it. A
/// request that may have been taken is sent again only if `is_repeatable`.
pub async fn forward(
    client: &Client,
    request: &Request<Bytes>,
    is_repeatable: bool,
    attempt_timeout: Duration,
) -> Result<Response<Incoming>, Error> {
    let mut may_have_applied = None;
    let mut last = Err(Error::Unavailable("there is no endpoint".into()));
    for endpoint in client.endpoints() {
        match client.transport().pass_on(&endpoint, request, attempt_timeout).await {
            Ok(response) => match response.status() {
                StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => last = Ok(response),
                _ if may_have_applied.is_some() && !is_recorded_outcome(response.status().as_u16()) => break,
                _ => return Ok(response),
            },
            Err(Failure::Uncertain(why)) if !request.method().is_safe() => {
                may_have_applied = Some(why);
                if !is_repeatable {
                    break;
                }
            }
            Err(failure) => last = last.or(Err(failure.into())),
        }
    }
    match may_have_applied {
        Some(why) => Err(Error::OutcomeUnknown(why)),
        None => last,
    }
}
