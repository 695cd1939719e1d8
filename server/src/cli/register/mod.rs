//! `waypost register`: a sidecar that keeps a program's registration, or an instance's report, true.

mod checks;
mod health;

use std::{convert::Infallible, time::Duration};

use axum::http::Uri;
use clap::value_parser;
use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval},
};
use waypost_api::{Address, Json, Registration, Report};
use waypost_client::{Error, Presence};

use self::{
    checks::{Check, Standing},
    health::Health,
};
use super::{Connect, flags, logging::Logging, signals::Stop};

#[derive(clap::Args)]
pub(super) struct Register {
    /// The service that this is an endpoint of
    #[arg(required_unless_present = "cluster", conflicts_with = "cluster", value_parser = flags::segment)]
    service: Option<String>,
    /// The cluster that this is an instance of
    #[arg(long, value_parser = flags::segment, requires_all = ["replicaset", "role_cmd"])]
    cluster: Option<String>,
    /// The instance's replicaset
    #[arg(long, value_parser = flags::segment, conflicts_with = "service")]
    replicaset: Option<String>,
    /// A shell command whose first line is "master" or "replica", and perhaps a term
    #[arg(long, value_name = "COMMAND", conflicts_with = "service")]
    role_cmd: Option<String>,
    /// The endpoint's id, or the instance's name
    #[arg(long, value_parser = flags::segment)]
    id: String,
    /// Where the program listens
    #[arg(long, value_name = "HOST:PORT")]
    address: Address,
    /// Where it is reached from outside its network
    #[arg(long, value_name = "HOST:PORT")]
    external_address: Option<Address>,
    /// Its zone
    #[arg(long)]
    zone: Option<String>,
    /// A label to select the endpoint by; may be repeated
    #[arg(long, conflicts_with = "cluster")]
    tag: Vec<String>,
    /// As in DNS SRV: the lowest that works is used
    #[arg(long, default_value_t = 0, conflicts_with = "cluster")]
    priority: u16,
    /// As in DNS SRV: its share within its priority
    #[arg(long, default_value_t = 1, conflicts_with = "cluster")]
    weight: u16,
    /// Say that the endpoint wants TLS
    #[arg(long, conflicts_with = "cluster")]
    tls: bool,
    /// Anything else to say, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = meta)]
    meta: Option<Json>,
    /// How long it stays registered if this sidecar dies
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = flags::ttl)]
    ttl: Duration,
    /// Healthy if a GET of this answers 2xx or 3xx
    #[arg(long, value_name = "URL", group = "check", value_parser = checks::http_url)]
    check_http: Option<Uri>,
    /// Healthy if this accepts a connection
    #[arg(long, value_name = "HOST:PORT", group = "check")]
    check_tcp: Option<Address>,
    /// Healthy if this shell command exits 0
    #[arg(long, value_name = "COMMAND", group = "check")]
    check_cmd: Option<String>,
    /// How often the check and the role command run
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = positive)]
    check_interval: Duration,
    /// How long each may take
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = positive)]
    check_timeout: Duration,
    /// How many passes in a row make it healthy
    #[arg(long, value_name = "N", default_value_t = 2, value_parser = value_parser!(u32).range(1..))]
    rise: u32,
    /// How many failures in a row make it unhealthy
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    fall: u32,
    #[command(flatten)]
    logging: Logging,
}

fn meta(text: &str) -> Result<Json, String> {
    let json: Json = text.parse().map_err(|error: waypost_api::JsonError| error.to_string())?;
    if json.as_str().starts_with('{') { Ok(json) } else { Err("use a JSON object".into()) }
}

fn positive(text: &str) -> Result<Duration, String> {
    flags::duration(text)
        .and_then(|duration| if duration.is_zero() { Err("use more than 0".into()) } else { Ok(duration) })
}

/// What the checks make of the program: for an instance its standing, or why it is down.
type Verdict = Result<Option<Standing>, String>;

impl Register {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let (presence, mut stop) = (connect.patient_client()?.presence(self.ttl), Stop::listen()?);
        self.logging.start();
        let name = match (&self.service, &self.cluster) {
            (Some(service), _) => format!("services/{service}/{}", self.id),
            (_, cluster) => format!("clusters/{}/instances/{}", cluster.as_deref().unwrap_or_default(), self.id),
        };
        // Apart, so that an outage of Waypost does not hold the checks up.
        let (verdicts, latest) = watch::channel(Err(String::new()));
        let result = tokio::select! {
            never = self.check(verdicts) => match never {},
            Err(refused) = self.publish(&presence, &name, latest) => Err(refused.into()),
            () = stop.asked() => Ok(()),
        };
        tokio::select! {
            stopped = presence.stop() => match stopped {
                Ok(()) => tracing::info!(name, "deregistered"),
                Err(error) => tracing::warn!(name, reason = error.to_string(), "cannot deregister; it goes when its lease ends"),
            },
            () = stop.asked() => {}
        }
        result
    }

    async fn check(&self, verdicts: watch::Sender<Verdict>) -> Infallible {
        let check = self
            .check_http
            .clone()
            .map(Check::Http)
            .or(self.check_tcp.clone().map(Check::Tcp))
            .or(self.check_cmd.clone().map(Check::Command));
        let has_checks = check.is_some() || self.role_cmd.is_some();
        let mut health = Health::new(if has_checks { self.rise } else { 1 }, self.fall);
        let mut ticks = interval(self.check_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let result = async {
                if let Some(check) = &check {
                    check.run(self.check_timeout).await?;
                }
                match &self.role_cmd {
                    Some(command) => checks::role(command, self.check_timeout).await.map(Some),
                    None => Ok(None),
                }
            };
            health.note(result.await);
            verdicts.send_if_modified(|sent| std::mem::replace(sent, health.verdict.clone()) != health.verdict);
        }
    }

    /// Returns only if the group refuses the section.
    async fn publish(
        &self,
        presence: &Presence,
        name: &str,
        mut latest: watch::Receiver<Verdict>,
    ) -> Result<(), Error> {
        while latest.changed().await.is_ok() {
            let verdict = latest.borrow_and_update().clone();
            match &verdict {
                Ok(None) => tracing::info!(name, "healthy"),
                Ok(Some((role, term))) => tracing::info!(name, role = super::output::word(role), term, "healthy"),
                Err(reason) => tracing::warn!(name, reason, "not healthy"),
            }
            let sent = match (&self.replicaset, verdict) {
                (None, verdict) => presence.put(name, &self.registration(verdict.err())).await,
                (Some(replicaset), Ok(Some(standing))) => presence.put(name, &self.report(replicaset, standing)).await,
                // An instance that cannot say what it is must not go on saying that it is master.
                (Some(_), _) => presence.delete(name).await,
            };
            // The presence tries the others again by itself.
            if let Err(error @ (Error::Refused(_) | Error::Invalid(_))) = sent {
                return Err(error);
            }
        }
        Ok(())
    }

    fn registration(&self, why_not_healthy: Option<String>) -> Registration {
        let mut value = Registration::new(self.address.clone());
        (value.external_address, value.zone, value.meta) =
            (self.external_address.clone(), self.zone.clone(), self.meta.clone());
        (value.priority, value.weight, value.tags, value.tls) =
            (self.priority, self.weight, self.tag.clone(), self.tls);
        (value.healthy, value.detail) = (why_not_healthy.is_none(), why_not_healthy);
        value
    }

    fn report(&self, replicaset: &str, (role, term): Standing) -> Report {
        let mut value = Report::new(replicaset, self.address.clone(), role);
        (value.term, value.external_address, value.zone, value.meta) =
            (term, self.external_address.clone(), self.zone.clone(), self.meta.clone());
        value
    }
}
