//! Reads a request's token and parameters. As in Consul, unknown parameters are ignored.

use std::{borrow::Cow, time::Duration};

use axum::http::{HeaderMap, Uri};
use tokio::time::Instant;

use super::refusals::unsupported;
use crate::{
    error::{ApiError, quoted},
    limits::{DEFAULT_CONSUL_WAIT, MAX_CONSUL_WAIT},
    service::{Consistency, Wait},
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

/// The parameters of a request. Those that every route takes are parsed at once.
pub(crate) struct Params {
    all: Vec<(String, String)>,
    /// A blocking query waits until the answer's index is above this. With 0 it does not wait.
    pub(crate) index: u64,
    wait: Duration,
}

impl Params {
    /// `datacenter` is the only one that the request may name.
    pub(super) fn parse(uri: &Uri, datacenter: &str) -> Result<Self, ApiError> {
        let mut params = Self {
            all: pairs(uri).map(|(key, value)| (key.into(), value.into())).collect(),
            index: 0,
            wait: Duration::ZERO,
        };
        for (key, value) in &params.all {
            match (&**key, &**value) {
                (_, "") | ("ns" | "partition", "default") => {}
                ("index", text) => params.index = number(key, text)?,
                ("wait", text) => {
                    params.wait =
                        go_duration(text).ok_or_else(|| invalid(key, text, "a duration such as 1.5s or 5m"))?;
                }
                ("dc", name) if name != datacenter => {
                    return Err(invalid(
                        key,
                        name,
                        &format!("{datacenter:?}, which --consul-datacenter sets"),
                    ));
                }
                ("ns" | "partition", _) => return Err(unsupported("namespaces or partitions")),
                (key, _) if UNSUPPORTED.contains(&key) => return Err(unsupported(&format!("the parameter {key}"))),
                _ => {}
            }
        }
        if params.has("stale") && params.has("consistent") {
            return Err(ApiError::invalid("give stale or consistent, and not both"));
        }
        Ok(params)
    }

    pub(super) fn values<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a str> {
        self.all
            .iter()
            .filter(move |(given, _)| given == key)
            .map(|(_, value)| &**value)
    }

    pub(crate) fn text<'a>(&'a self, key: &'a str) -> Option<&'a str> {
        self.values(key).next()
    }

    /// Whether `key` is given at all. Consul reads most of its switches that way, whatever their values.
    pub(crate) fn has(&self, key: &str) -> bool {
        self.text(key).is_some()
    }

    /// Reads a switch that can also be turned off.
    pub(crate) fn switch(&self, key: &str) -> Result<Option<bool>, ApiError> {
        match self.text(key) {
            None => Ok(None),
            Some("" | "1" | "t" | "T" | "true" | "True" | "TRUE") => Ok(Some(true)),
            Some("0" | "f" | "F" | "false" | "False" | "FALSE") => Ok(Some(false)),
            Some(text) => Err(invalid(key, text, "true or false")),
        }
    }

    pub(super) fn number(&self, key: &str) -> Result<Option<u64>, ApiError> {
        self.text(key).map(|text| number(key, text)).transpose()
    }

    /// Says how current a read must be, and what it waits for.
    pub(super) fn wait(&self) -> Wait {
        let time = if self.wait.is_zero() {
            DEFAULT_CONSUL_WAIT
        } else {
            self.wait.min(MAX_CONSUL_WAIT)
        };
        Wait {
            after: commit_of(self.index),
            deadline: Instant::now() + time,
            consistency: if self.has("stale") {
                Consistency::Local
            } else {
                Consistency::Linearizable
            },
        }
    }

    /// Returns those of the parameters `keys` that are given, as the text of a query.
    pub(super) fn query_of(&self, keys: &[&str]) -> String {
        let given = self.all.iter().filter(|(key, _)| keys.contains(&key.as_str()));
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish()
    }
}

/// Returns the index that stands for a commit. It is the commit's number plus one, because Consul's are never 0.
pub(super) fn index_of(commit: u64) -> u64 {
    commit + 1
}

pub(super) fn commit_of(index: u64) -> Option<u64> {
    index.checked_sub(1)
}

fn invalid(key: &str, value: &str, wanted: &str) -> ApiError {
    ApiError::invalid(format!("{key} is {}; use {wanted}", quoted(value)))
}

fn number(key: &str, text: &str) -> Result<u64, ApiError> {
    text.parse().map_err(|_| invalid(key, text, "a whole number"))
}

/// Parses a duration as Go writes it, such as `1m30s` or `0.25s`. Waypost's own durations have no fractions.
pub(super) fn go_duration(text: &str) -> Option<Duration> {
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
