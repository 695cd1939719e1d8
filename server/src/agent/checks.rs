//! Reads Consul's description of a check.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use axum::http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use waypost_api::Address;

use crate::{
    consul::{Fields, unsupported},
    error::{ApiError, quoted},
    service::CheckStatus,
    tools::register::{Check, HttpCheck, HttpRequest, parse_url},
};

/// As in Consul, a shorter interval is raised to this.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// No interval, timeout or TTL is longer, so adding one to a time cannot overflow.
const MAX_DURATION: Duration = Duration::from_secs(365 * 24 * 3600);
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

/// Where a definition comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Origin {
    #[default]
    Api,
    File,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct CheckDefinition {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) notes: String,
    /// The id of its service, or `None` if it is about the whole node.
    pub(super) service_id: Option<String>,
    /// The status until the check has a result.
    pub(super) first_status: CheckStatus,
    pub(super) kind: Kind,
    /// Its service is deregistered once the check has been critical for this long.
    pub(super) deregister_after: Option<Duration>,
    #[serde(skip)]
    pub(super) origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Kind {
    /// The program reports its own status, and is critical if it is silent for this long.
    Ttl(Duration),
    /// The agent runs the check.
    Active(ActiveCheck),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct ActiveCheck {
    probe: Probe,
    pub(super) interval: Duration,
    pub(super) timeout: Duration,
    /// How many passes in a row make it pass.
    pub(super) rise: u32,
    /// How many failures in a row make it critical.
    pub(super) fall: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Probe {
    Http(HttpProbe),
    Tcp(Address),
    /// A program, and its arguments.
    Program(Vec<String>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct HttpProbe {
    url: String,
    method: String,
    headers: BTreeMap<String, Vec<String>>,
    body: String,
    server_name: String,
    takes_any_certificate: bool,
}

impl HttpProbe {
    fn build(&self) -> anyhow::Result<HttpCheck> {
        let url = parse_url(&self.url)
            .ok()
            .context("HTTP must be an http or https URL with no password in it")?;
        let mut request = HttpRequest {
            method: self.method.parse().context("Method is not valid")?,
            body: self.body.clone().into(),
            takes_any_certificate: self.takes_any_certificate,
            ..HttpRequest::default()
        };
        if !self.server_name.is_empty() {
            request.server_name = Some(
                self.server_name
                    .clone()
                    .try_into()
                    .context("TLSServerName is not valid")?,
            );
        }
        for (name, values) in &self.headers {
            for value in values {
                request
                    .headers
                    .append(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
            }
        }
        HttpCheck::new(url, request)
    }
}

impl ActiveCheck {
    /// Returns the check, ready to run. It may block, to load the system's certificates.
    pub(super) fn build(&self) -> anyhow::Result<Check> {
        Ok(match &self.probe {
            Probe::Http(probe) => Check::Http(Box::new(probe.build()?)),
            Probe::Tcp(address) => Check::Tcp(address.clone()),
            Probe::Program(words) => Check::Program(words.clone()),
        })
    }
}

/// Takes a duration, for which 0 means that it is not set.
fn positive(fields: &mut Fields, name: &str) -> Result<Option<Duration>, ApiError> {
    let duration = fields.duration(name)?.filter(|duration| !duration.is_zero());
    Ok(duration.map(|duration| duration.min(MAX_DURATION)))
}

/// Takes every probe that the fields describe.
fn take_probes(fields: &mut Fields, origin: Origin) -> Result<Vec<Probe>, ApiError> {
    let mut probes = Vec::new();
    let http = HttpProbe {
        url: fields.take("HTTP")?,
        method: fields.text_or("Method", "GET")?,
        headers: fields.take("Header")?,
        body: fields.take("Body")?,
        server_name: fields.take("TLSServerName")?,
        takes_any_certificate: fields.take("TLSSkipVerify")?,
    };
    if !http.url.is_empty() {
        http.build()
            .map_err(|error| ApiError::invalid(format!("the HTTP check is not valid: {error:#}")))?;
        probes.push(Probe::Http(http));
    }
    let tcp: String = fields.take("TCP")?;
    if !tcp.is_empty() {
        let with_host = if tcp.starts_with(':') {
            format!("localhost{tcp}")
        } else {
            tcp
        };
        probes.push(Probe::Tcp(
            with_host
                .parse()
                .map_err(|error| ApiError::invalid(format!("TCP: {error}")))?,
        ));
    }
    let words = [fields.take::<Vec<String>>("Args")?, fields.take("ScriptArgs")?].concat();
    if !words.is_empty() {
        if origin == Origin::Api {
            return Err(unsupported(
                "a check that runs a command, except in the agent's own service files",
            ));
        }
        probes.push(Probe::Program(words));
    }
    Ok(probes)
}

impl CheckDefinition {
    /// Reads a check. `default_id` and `default_name` stand for what it leaves out.
    pub(super) fn parse(
        mut fields: Fields,
        origin: Origin,
        service_id: Option<String>,
        default_id: &str,
        default_name: &str,
    ) -> Result<Self, ApiError> {
        let name = fields.text_or("Name", default_name)?;
        let id = fields.text_or("ID", if default_id.is_empty() { &name } else { default_id })?;
        let id = fields.text_or("CheckID", &id)?;
        let status = fields.text_or("Status", "critical")?;
        let first_status = CheckStatus::from_word(&status).ok_or_else(|| {
            ApiError::invalid(format!(
                "Status is {}; use passing, warning or critical",
                quoted(&status)
            ))
        })?;
        let notes = fields.take("Notes")?;
        let deregister_after = positive(&mut fields, "DeregisterCriticalServiceAfter")?;
        let mut probes = take_probes(&mut fields, origin)?;
        let ttl = positive(&mut fields, "TTL")?;
        let interval = positive(&mut fields, "Interval")?;
        let timeout = positive(&mut fields, "Timeout")?;
        let rise = fields.take::<u32>("SuccessBeforePassing")?.max(1);
        let fall = fields.take::<u32>("FailuresBeforeCritical")?.max(1);
        fields.ignore(&["Token", "OutputMaxSize"]);
        fields.finish()?;
        let kind = match (probes.pop(), ttl, interval) {
            _ if name.is_empty() => return Err(ApiError::invalid("a check needs a Name")),
            (None, Some(ttl), None) => Kind::Ttl(ttl),
            (Some(probe), None, Some(interval)) if probes.is_empty() => Kind::Active(ActiveCheck {
                interval: interval.max(MIN_INTERVAL),
                timeout: timeout.unwrap_or(match probe {
                    Probe::Program(_) => DEFAULT_COMMAND_TIMEOUT,
                    _ => DEFAULT_TIMEOUT,
                }),
                probe,
                rise,
                fall,
            }),
            _ => {
                let rule = "needs either a TTL, or an Interval with one of HTTP, TCP and Args";
                return Err(ApiError::invalid(format!("the check {} {rule}", quoted(&id))));
            }
        };
        Ok(Self {
            id,
            name,
            notes,
            service_id,
            first_status,
            kind,
            deregister_after,
            origin,
        })
    }
}
