//! Counts each service's endpoints as they change, so that a summary need not read them all.

use std::{collections::BTreeMap, sync::Arc};

use serde::Deserialize;
use waypost_api::{ServiceSummary, Standard};

use super::{command::Context, output::Effect, sections::Sections};
use crate::limits::{EMPTY_SERVICE_RETENTION, MAX_SWEPT_RECORDS};

/// What an endpoint counts as. Each is a position in a service's counts.
#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Healthy,
    Unhealthy,
    Draining,
}

/// An endpoint as it was before a change to its registration or its drain.
pub(super) struct Before<'a> {
    service: &'a str,
    id: &'a str,
    condition: Option<Condition>,
}

impl<'a> Before<'a> {
    /// Returns `None` unless `name` is that of a registration or a drain.
    pub(super) fn changing(name: &'a str, sections: &Sections) -> Option<Self> {
        let (Standard::Registration { service, id } | Standard::Drain { service, id }) = Standard::of(name)? else {
            return None;
        };
        let condition = condition_of(service, id, sections);
        Some(Self { service, id, condition })
    }
}

/// Returns `None` if the endpoint is not registered.
fn condition_of(service: &str, id: &str, sections: &Sections) -> Option<Condition> {
    #[derive(Deserialize)]
    struct Health {
        healthy: Option<bool>,
    }
    let value = &sections.get(&*format!("services/{service}/{id}"))?.section.value;
    let says_unhealthy = || {
        value
            .decode::<Health>()
            .is_ok_and(|health| health.healthy == Some(false))
    };
    if sections.contains_key(&*format!("drains/{service}/{id}")) {
        Some(Condition::Draining)
    } else if value.as_str().contains("false") && says_unhealthy() {
        Some(Condition::Unhealthy)
    } else {
        Some(Condition::Healthy)
    }
}

/// The services that have endpoints, and those whose last endpoint has lately expired. Cloning copies pointers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Services {
    /// These follow from the sections, so they are not stored. No service in here has only zeros.
    counts: imbl::OrdMap<Arc<str>, [u64; 3]>,
    /// When each empty service lost its last endpoint.
    emptied_ms: imbl::OrdMap<Arc<str>, u64>,
    /// The same pairs, oldest first.
    by_age: imbl::OrdSet<(u64, Arc<str>)>,
}

impl Services {
    /// Counts the endpoint again, now that `sections` have changed.
    pub(super) fn recount(&mut self, Before { service, id, condition }: Before<'_>, sections: &Sections) {
        let new = condition_of(service, id, sections);
        if new == condition {
            return;
        }
        let mut counts = self.counts.get(service).copied().unwrap_or_default();
        if let Some(old) = condition {
            counts[old as usize] -= 1;
        }
        if let Some(new) = new {
            counts[new as usize] += 1;
        }
        if counts == [0; 3] {
            self.counts.remove(service);
        } else {
            self.counts.insert(service.into(), counts);
        }
    }

    /// Returns a copy for a state that has no sections.
    pub(super) fn without_endpoints(&self) -> Self {
        Self {
            counts: imbl::OrdMap::default(),
            ..self.clone()
        }
    }

    /// Sets when `service` lost its last endpoint, or with `None` forgets that.
    pub(crate) fn set_emptied(&mut self, service: &str, time_ms: Option<u64>) {
        if let Some((service, old_ms)) = self.emptied_ms.remove_with_key(service) {
            self.by_age.remove(&(old_ms, service));
        }
        if let Some(time_ms) = time_ms {
            let service: Arc<str> = service.into();
            self.emptied_ms.insert(service.clone(), time_ms);
            self.by_age.insert((time_ms, service));
        }
    }

    /// Notes a change to an endpoint of `service`, after it has been counted. `expired_ms` is its time if it was an expiry.
    pub(super) fn note_change(&mut self, service: &str, expired_ms: Option<u64>, effects: &mut Vec<Effect>) {
        let emptied_ms = if self.counts.contains_key(service) {
            None
        } else {
            expired_ms
        };
        if emptied_ms.is_some() || self.emptied_ms.contains_key(service) {
            self.set_emptied(service, emptied_ms);
            effects.push(Effect::SetEmptied(service.into(), emptied_ms));
        }
    }

    /// Forgets the empty services that are too old, or too many.
    pub(super) fn sweep(&mut self, context: &Context, effects: &mut Vec<Effect>) {
        let mut swept = 0;
        while let Some((time_ms, service)) = self.by_age.get_min().cloned() {
            let is_old = context.time_ms.saturating_sub(time_ms) >= context.empty_service_ms;
            if self.by_age.len() <= context.empty_services as usize && (!is_old || swept >= MAX_SWEPT_RECORDS) {
                return;
            }
            self.set_emptied(&service, None);
            effects.push(Effect::SetEmptied(service.to_string(), None));
            swept += 1;
        }
    }

    /// Returns the empty services that are still listed at `now_ms`, each with the time at which that ends. An idle group
    /// sweeps nothing, so readers go by their own clock.
    fn still_empty(&self, now_ms: u64) -> impl Iterator<Item = (u64, &str)> {
        let until = |time_ms: u64| time_ms.saturating_add(EMPTY_SERVICE_RETENTION.as_millis() as u64);
        let all = self
            .by_age
            .iter()
            .map(move |(time_ms, service)| (until(*time_ms), &**service));
        all.skip_while(move |(until_ms, _)| *until_ms <= now_ms)
    }

    /// Returns the first time after `now_ms` at which the summary of the services that `is_wanted` picks changes by itself.
    pub(crate) fn next_lapse_ms(&self, now_ms: u64, is_wanted: impl Fn(&str) -> bool) -> Option<u64> {
        self.still_empty(now_ms)
            .find(|(_, service)| is_wanted(service))
            .map(|(until_ms, _)| until_ms)
    }

    /// Summarizes the services that `is_wanted` picks, in the order of their names.
    pub(crate) fn summary(&self, now_ms: u64, is_wanted: impl Fn(&str) -> bool) -> Vec<ServiceSummary> {
        let empty = self.still_empty(now_ms).map(|(_, service)| (service, [0; 3]));
        let all = empty.chain(self.counts.iter().map(|(service, counts)| (&**service, *counts)));
        let wanted: BTreeMap<&str, [u64; 3]> = all.filter(|(service, _)| is_wanted(service)).collect();
        let line = |(service, [healthy, unhealthy, draining]): (&str, [u64; 3])| {
            let mut line = ServiceSummary::default();
            line.name = service.into();
            line.healthy = healthy;
            line.unhealthy = unhealthy;
            line.draining = draining;
            line
        };
        wanted.into_iter().map(line).collect()
    }
}
