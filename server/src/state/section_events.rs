//! Says which events a change of one section makes.
//!
//! Every member must record the same events, so a change to these rules needs a feature level.

use serde::Deserialize;
use waypost_api::{Ack, Change, DeleteReason, EventKind, Json, Standard};

use super::{event::Event, sections::Origin};

/// The fields of a registration, a report or a drain that events go by.
#[derive(Default, Deserialize)]
struct Fields {
    address: Option<String>,
    healthy: Option<bool>,
    state: Option<String>,
    detail: Option<String>,
    reason: Option<String>,
}

impl Fields {
    fn of(value: &Json) -> Self {
        value.decode().unwrap_or_default()
    }

    fn is_healthy(&self) -> bool {
        self.healthy != Some(false) && self.state.as_deref() != Some("down")
    }
}

/// Describes the refusal that the ack `value` holds, if it holds one.
fn refusal_in(value: &Json) -> Option<String> {
    let Ack { version, error, .. } = value.decode().ok()?;
    Some(format!("it had refused version {version}: {}", error?))
}

/// Returns the name under which the events of the section `name` are recorded. A drain's go with its endpoint.
pub(super) fn subject_of(name: &str) -> String {
    match Standard::of(name) {
        Some(Standard::Drain { service, id }) => format!("services/{service}/{id}"),
        _ => name.into(),
    }
}

/// Returns the events of `change`, which replaced the value `old`. `cause` is the detail of an end of a lease.
pub(super) fn of_change(change: &Change, old: Option<&Json>, origin: &Origin, cause: &str) -> Vec<Event> {
    let name = change.name.as_str();
    let event = |kind, detail: Option<&str>| Event::new(kind, &subject_of(name), origin, detail.unwrap_or_default());
    let is_expiry = change.reason == Some(DeleteReason::LeaseExpired);
    match (Standard::of(name), &change.value) {
        (Some(Standard::Drain { .. }), Some(new)) => vec![event(EventKind::Drained, Fields::of(new).reason.as_deref())],
        (Some(Standard::Drain { .. }), None) => vec![event(EventKind::Undrained, Some(cause))],
        // Without this event, a rollout would look well once the subscriber that refused it had gone.
        (Some(Standard::Ack { .. }), None) if let Some(refusal) = old.and_then(refusal_in) => {
            let kind = if is_expiry {
                EventKind::Expired
            } else {
                EventKind::Deregistered
            };
            vec![event(kind, Some(&refusal))]
        }
        _ if is_expiry => vec![event(EventKind::Expired, Some(cause))],
        (Some(Standard::Registration { .. } | Standard::Report { .. }), None) => {
            vec![event(EventKind::Deregistered, Some(cause))]
        }
        (Some(Standard::Registration { .. } | Standard::Report { .. }), Some(new)) => {
            let old = old.map(Fields::of).unwrap_or_default();
            let new = Fields::of(new);
            let mut events = Vec::new();
            if new.address != old.address {
                events.push(event(EventKind::Registered, new.address.as_deref()));
            }
            match (old.is_healthy(), new.is_healthy()) {
                (true, false) => events.push(event(EventKind::Unhealthy, new.detail.as_deref())),
                (false, true) => events.push(event(EventKind::Healthy, None)),
                _ => {}
            }
            events
        }
        _ => Vec::new(),
    }
}
