//! Reads a request's token and parameters. As in Consul, unknown parameters are ignored.

use std::{borrow::Cow, time::Duration};

use axum::http::{HeaderMap, Uri};

use super::refusals::unsupported;
use crate::{
    error::{ApiError, quoted},
    limits::{DEFAULT_CONSUL_WAIT, MAX_CONSUL_WAIT},
    service::{Consistency, ReadOptions},
};

/// Parameters that would change the answer, so that ignoring them would give a wrong one.
const UNSUPPORTED: [&str; 4] = ["filter", "node-meta", "peer", "sameness-group"];

fn pairs(uri: &Uri) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
    form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes())
}

/// Returns the secret in the `token` parameter, or else in `X-Consul-Token`.
pub(crate) fn secret(uri: &Uri, headers: &HeaderMap) -> Option<String> {
    let in_query = pairs(uri).filter(|(key, _)| key == "token").map(|(_, value)| value);
    let in_header = headers.get("x-consul-token");
    in_query
        .chain(in_header.map(|value| String::from_utf8_lossy(value.as_bytes())))
        .find(|secret| !secret.is_empty())
        .map(Cow::into_owned)
}

#[derive(Default)]
pub(super) struct Params {
    /// A blocking query waits until the answer's index is above this. With 0 it does not wait.
    pub(super) index: u64,
    wait: Duration,
    is_stale: bool,
    pub(super) tags: Vec<String>,
    pub(super) only_passing: bool,
}

impl Params {
    /// `datacenter` is the only one that the request may name.
    pub(super) fn parse(uri: &Uri, datacenter: &str) -> Result<Self, ApiError> {
        let mut params = Self::default();
        let mut is_consistent = false;
        for (key, value) in pairs(uri) {
            let invalid = |wanted: &str| ApiError::invalid(format!("{key} is {}; use {wanted}", quoted(&value)));
            match (&*key, &*value) {
                ("stale", _) => params.is_stale = true,
                ("consistent", _) => is_consistent = true,
                ("passing", "" | "1" | "t" | "T" | "true" | "True" | "TRUE") => params.only_passing = true,
                ("passing", "0" | "f" | "F" | "false" | "False" | "FALSE") => params.only_passing = false,
                ("passing", _) => return Err(invalid("true or false")),
                (_, "") | ("ns" | "partition", "default") => {}
                ("tag", tag) => params.tags.push(tag.into()),
                ("index", text) => params.index = text.parse().map_err(|_| invalid("a whole number"))?,
                ("wait", text) => {
                    params.wait = go_duration(text).ok_or_else(|| invalid("a duration such as 1.5s or 5m"))?;
                }
                ("dc", name) if name != datacenter => {
                    return Err(invalid(&format!("{datacenter:?}, which --consul-datacenter sets")));
                }
                ("ns" | "partition", _) => return Err(unsupported("namespaces or partitions")),
                (key, _) if UNSUPPORTED.contains(&key) => return Err(unsupported(&format!("the parameter {key}"))),
                _ => {}
            }
        }
        if params.is_stale && is_consistent {
            return Err(ApiError::invalid("give stale or consistent, and not both"));
        }
        Ok(params)
    }

    pub(super) fn wait(&self) -> Duration {
        if self.wait.is_zero() {
            DEFAULT_CONSUL_WAIT
        } else {
            self.wait.min(MAX_CONSUL_WAIT)
        }
    }

    pub(super) fn read_options(&self) -> ReadOptions {
        ReadOptions {
            consistency: if self.is_stale {
                Consistency::Local
            } else {
                Consistency::Linearizable
            },
            min_cursor: None,
        }
    }
}

/// Parses a duration as Go writes it, such as `1m30s` or `0.25s`. Waypost's own durations have no fractions.
fn go_duration(text: &str) -> Option<Duration> {
    let is_of_a_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = if text == "0" { "" } else { text };
    let mut seconds = 0.0;
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_of_a_number(c))?);
        let (unit, after) = after.split_at(after.find(is_of_a_number).unwrap_or(after.len()));
        let unit_seconds = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * unit_seconds;
        rest = after;
    }
    Duration::try_from_secs_f64(seconds).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_may_have_fractions_and_several_units() {
        let good = ["0", "250ms", "1.5s", ".5s", "1m30s", "2h", "2000µs"];
        assert_eq!(
            good.map(|text| go_duration(text).unwrap().as_millis()),
            [0, 250, 1500, 500, 90_000, 7_200_000, 2]
        );
        let huge = format!("{}h", "9".repeat(400));
        for text in ["5", "s", "-1s", "1..5s", "1d", "1 s", "1e3s", "NaNs", &huge] {
            assert_eq!(go_duration(text), None, "{text}");
        }
    }
}
