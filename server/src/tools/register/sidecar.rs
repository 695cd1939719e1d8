//! Runs the checks, and publishes their verdict under a lease.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    time::{MissedTickBehavior, interval, sleep},
};
use waypost_api::{Address, Code, InstanceRole, InstanceState, Json, Registration, Report, Section};
use waypost_client::{Client, Error, Presence};

use super::{
    checks::{self, Check, RoleAndTerm},
    health::Health,
};
use crate::tools::{
    report,
    shell::mask_credentials,
    signals::{Signals, Stop},
    systemd,
};

/// How often to look whether an entry that could not be written is in place.
const PENDING_INTERVAL: Duration = Duration::from_millis(250);

/// How soon the first read is tried again while Waypost is out of reach.
const READ_RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Says what a program is registered as.
pub(crate) enum Target {
    /// The program is an endpoint of a service. The other fields are those of its [`Registration`].
    Endpoint {
        service: String,
        tags: Vec<String>,
        priority: u16,
        weight: u16,
        tls: bool,
    },
    /// The program is an instance of a cluster, whose role the shell command `role_command` prints.
    Instance {
        cluster: String,
        replicaset: String,
        role_command: String,
    },
}

/// Describes the program to register, and how often it is checked.
pub(crate) struct Sidecar {
    pub(crate) target: Target,
    /// The endpoint's id, or the instance's name.
    pub(crate) id: String,
    pub(crate) address: Address,
    pub(crate) external_address: Option<Address>,
    pub(crate) zone: Option<String>,
    pub(crate) meta: Option<Json>,
    /// How long the entry stays if the sidecar dies.
    pub(crate) ttl: Duration,
    /// How often the check and the role command run. It must not be zero.
    pub(crate) check_interval: Duration,
    /// How long each of them may take.
    pub(crate) check_timeout: Duration,
    /// The number of passes in a row that make the program healthy.
    pub(crate) rise: u32,
    /// The number of failures in a row that make it unhealthy.
    pub(crate) fall: u32,
}

/// The outcome of the checks. A healthy instance has a role and a healthy endpoint has none, and the error says why the
/// program is not healthy.
type Verdict = Result<Option<RoleAndTerm>, String>;

/// The program's health, which the checks update and the publisher follows.
type SharedHealth = watch::Sender<Health<Option<RoleAndTerm>>>;

/// Applies `change` to the health. If the verdict changes, logs it and wakes the publisher.
fn update(health: &SharedHealth, name: &str, change: impl FnOnce(&mut Health<Option<RoleAndTerm>>)) {
    health.send_if_modified(|health| {
        let before = health.verdict.clone();
        let was_settled = health.is_settled;
        change(health);
        match &health.verdict {
            verdict if *verdict == before => return health.is_settled != was_settled,
            Some(Ok(Some((InstanceRole::Unknown, _)))) => tracing::info!(name, "syncing"),
            Some(Ok(Some((role, term)))) => tracing::info!(name, role = report::word(role), term, "healthy"),
            Some(Ok(None)) => tracing::info!(name, "healthy"),
            Some(Err(reason)) => tracing::warn!(name, reason, "not healthy"),
            None => {}
        }
        true
    });
}

/// Reads the entry that is there at the start, and waits for Waypost if it must.
async fn read_entry(client: &Client, name: &str) -> Option<Section> {
    let mut has_failed = false;
    loop {
        match client.get(name).await {
            Err(Error::Unavailable(reason)) => {
                if !has_failed {
                    tracing::warn!(name, reason, "no contact with Waypost, so not registered yet; retrying");
                }
                has_failed = true;
                sleep(READ_RETRY_INTERVAL).await;
            }
            answer => {
                if has_failed {
                    tracing::info!("in contact with Waypost");
                }
                // If the read is refused, the first write reports whether that matters.
                return answer.unwrap_or_default();
            }
        }
    }
}

/// Removes the entry `name` of a sidecar that is stopping. A second request to stop cuts that short.
pub(crate) async fn deregister(presence: Presence, name: &str, was_asked: bool, mut stop: Stop) {
    let was_in_place = was_asked && presence.last_error().is_none();
    tokio::select! {
        stopped = presence.stop() => match stopped {
            Ok(()) if was_in_place => tracing::info!(name, "deregistered"),
            Ok(()) => tracing::info!(name, "stopped, and holds no entry"),
            Err(error) => tracing::warn!(name, reason = error.to_string(), "cannot deregister; it goes when its lease ends"),
        },
        () = stop.asked() => {}
    }
}

impl Sidecar {
    /// Keeps the entry current until `stop` is asked or the group refuses the entry, and then removes it. Each of
    /// `hangups` runs the checks at once.
    pub(crate) async fn run(
        &self,
        client: &Client,
        check: Option<Check>,
        hangups: Signals,
        mut stop: Stop,
    ) -> anyhow::Result<()> {
        let presence = client.presence(self.ttl);
        let name = match &self.target {
            Target::Endpoint { service, .. } => format!("services/{service}/{}", self.id),
            Target::Instance { cluster, .. } => format!("clusters/{cluster}/instances/{}", self.id),
        };
        let has_checks = check.is_some() || matches!(self.target, Target::Instance { .. });
        let health = SharedHealth::new(Health::new(if has_checks { self.rise } else { 1 }, self.fall));
        // The checks and the writes run side by side, so that an outage of Waypost does not hold the checks up.
        let result = tokio::select! {
            never = self.keep_checking(check, hangups, &name, &health) => match never {},
            Err(refused) = self.keep_publishing(client, &presence, &name, &health) => Err(refused.into()),
            () = stop.asked() => Ok(()),
        };
        deregister(presence, &name, result.is_ok(), stop).await;
        result
    }

    /// Runs the checks at each interval, and at once after SIGHUP.
    async fn keep_checking(
        &self,
        mut check: Option<Check>,
        mut hangups: Signals,
        name: &str,
        health: &SharedHealth,
    ) -> Infallible {
        let mut ticks = interval(self.check_interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                _ = hangups.next() => {
                    tracing::info!(name, "reloading");
                    if let Some(Check::Http(check)) = &mut check
                        && let Err(error) = check.reload()
                    {
                        tracing::warn!(reason = format!("{error:#}"), "the check keeps its old authorities");
                    }
                    // This makes the publisher write the entry again, which repairs it if it is missing.
                    health.send_modify(|_| {});
                }
            }
            let result = self.check_once(check.as_mut()).await;
            update(health, name, |health| health.record(result));
        }
    }

    async fn check_once(&self, check: Option<&mut Check>) -> Verdict {
        if let Some(check) = check {
            check.run(self.check_timeout).await.map_err(|failure| failure.reason)?;
        }
        match &self.target {
            Target::Instance { role_command, .. } => checks::role(role_command, self.check_timeout).await.map(Some),
            Target::Endpoint { .. } => Ok(None),
        }
    }

    /// Writes each new verdict. Returns only if the group refuses the section.
    async fn keep_publishing(
        &self,
        client: &Client,
        presence: &Presence,
        name: &str,
        health: &SharedHealth,
    ) -> Result<(), Error> {
        let mut changes = health.subscribe();
        changes.mark_changed();
        if let Some(entry) = read_entry(client, name).await
            && let Some(verdict) = self.earlier_verdict(&entry)
        {
            update(health, name, |health| health.resume(verdict));
        }
        let mut was_registered = false;
        let mut is_pending = false;
        loop {
            tokio::select! {
                changed = changes.changed() => if changed.is_err() { return Ok(()) },
                // The presence has tried again by itself. Publishing once more confirms that the entry is in place.
                () = sleep(PENDING_INTERVAL), if is_pending => if presence.last_error().is_some() { continue },
            }
            let (verdict, is_settled) = {
                let health = changes.borrow_and_update();
                (health.verdict.clone(), health.is_settled)
            };
            let Some(verdict) = verdict else { continue };
            let sent = self.publish(presence, name, verdict, is_settled).await;
            match sent {
                Ok(true) if !was_registered => tracing::info!(name, "registered"),
                Ok(false) if was_registered => tracing::warn!(name, "withdrew the report"),
                Ok(_) => {}
                // The name is somebody else's. The presence logs whose, and waits for it.
                Err(ref error) if error.code() == Some(Code::Conflict) => {}
                Err(error @ (Error::Refused(_) | Error::Invalid(_))) => return Err(error),
                // The presence tries again after an outage.
                Err(_) => {}
            }
            is_pending = sent.is_err();
            if !is_pending {
                systemd::notify_ready();
            }
            was_registered = sent.unwrap_or(was_registered);
        }
    }

    /// Writes or deletes the entry as `verdict` requires. Returns whether the entry is now in place.
    async fn publish(
        &self,
        presence: &Presence,
        name: &str,
        verdict: Verdict,
        is_settled: bool,
    ) -> Result<bool, Error> {
        match (&self.target, verdict) {
            (
                Target::Endpoint {
                    tags,
                    priority,
                    weight,
                    tls,
                    ..
                },
                verdict,
            ) => {
                let mut registration = Registration::new(self.address.clone());
                registration.external_address = self.external_address.clone();
                registration.zone = self.zone.clone();
                registration.meta = self.meta.clone();
                registration.priority = *priority;
                registration.weight = *weight;
                registration.tags = tags.clone();
                registration.tls = *tls;
                registration.healthy = verdict.is_ok();
                registration.detail = verdict.err();
                presence.put(name, &registration).await?;
                Ok(true)
            }
            (Target::Instance { replicaset, .. }, verdict) => {
                let mut report = self.blank_report(replicaset);
                match verdict {
                    Ok(Some((role, term))) => {
                        report.role = role;
                        report.term = term;
                        if role == InstanceRole::Unknown {
                            report.set_not_up(InstanceState::Syncing);
                        }
                    }
                    Err(reason) if is_settled => {
                        report.set_not_up(InstanceState::Down);
                        report.detail = Some(reason);
                    }
                    // The checks have not decided yet, and to say "down" would take a master out of use.
                    _ => return presence.delete(name).await.map(|()| false),
                }
                match presence.put(name, &report).await {
                    // The members may be of a release that has no states. The instance must still not look alive.
                    Err(error) if error.code() == Some(Code::InvalidSection) && !report.is_up() => {
                        presence.delete(name).await.map(|()| false)
                    }
                    result => result.map(|()| true),
                }
            }
        }
    }

    /// Returns a report with what the flags say of an instance, and no role.
    pub(crate) fn blank_report(&self, replicaset: &str) -> Report {
        let mut report = Report::new(replicaset, self.address.clone(), InstanceRole::Unknown);
        report.external_address = self.external_address.clone();
        report.zone = self.zone.clone();
        report.meta = self.meta.clone();
        report
    }

    /// Returns the verdict in `entry`, if an earlier run of this sidecar left that entry.
    fn earlier_verdict(&self, entry: &Section) -> Option<Verdict> {
        entry.lease.as_ref()?;
        if let Target::Instance { replicaset, .. } = &self.target {
            let report: Report = entry.value.decode().ok()?;
            let is_ours = report.replicaset == *replicaset && self.is_at(&report.address, &report.external_address);
            let was_down = report.state == Some(InstanceState::Down);
            return (is_ours && !was_down).then_some(Ok(Some((report.role, report.term))));
        }
        let registration: Registration = entry.value.decode().ok()?;
        if !self.is_at(&registration.address, &registration.external_address) {
            None
        } else if registration.healthy {
            Some(Ok(None))
        } else {
            Some(Err(mask_credentials(&registration.detail?)))
        }
    }

    fn is_at(&self, address: &Address, external_address: &Option<Address>) -> bool {
        self.address == *address && (external_address.is_none() || self.external_address == *external_address)
    }
}
