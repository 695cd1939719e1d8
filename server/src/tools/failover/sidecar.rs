//! Runs a database's sidecar: probes the database, publishes its report, and carries out the controller's actions.

use std::{convert::Infallible, time::Duration};

use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};
use waypost_api::{Code, Report};
use waypost_client::{Error, Presence};

use super::{
    action::Action,
    controller::{Controller, Input},
    replicaset::{Change, Replicaset},
    store::{OwnClaim, ReplicasetSnapshot, Store},
};
use crate::tools::{
    drivers::{Command, Driver, Probe},
    register::{Sidecar, deregister},
    report::word,
    signals::Stop,
    systemd,
};

/// The longest time between two probes of a managed database. A master's sidecar must follow its replicas closely.
const MANAGED_INTERVAL: Duration = Duration::from_millis(200);
/// The same on the target of a switchover, while writes wait for it to catch up.
const SWITCHOVER_INTERVAL: Duration = Duration::from_millis(5);
/// How long a step waits for Waypost. The database is not watched meanwhile.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
/// A master is fenced this long before its lease can end, or with a short TTL a quarter of that.
const LEASE_MARGIN: Duration = Duration::from_millis(1500);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Reports for the instance until `stop` is asked or the group refuses, and manages its role if the topology says so.
/// Stopping leaves the database's role as it is.
pub(crate) async fn run_sidecar(
    options: &Sidecar,
    store: Store<'_>,
    driver: Driver,
    mut stop: Stop,
) -> anyhow::Result<()> {
    let presence = store.client.presence(options.ttl);
    let name = store.report_name(&options.id);
    let views = watch::Sender::new(None);
    let reports = watch::Sender::new(None);
    let blank = options.blank_report(store.replicaset);
    let manager = Manager {
        controller: Controller::new(&options.id, blank, driver.read_only_advice()),
        options,
        store: &store,
        presence: &presence,
        driver,
        own_claim: None,
        failure: None,
    };
    let result = tokio::select! {
        never = manager.run(views.subscribe(), &reports) => match never {},
        refused = keep_following(&store, &views) => Err(refused),
        refused = keep_publishing(&presence, &name, reports.subscribe()) => Err(refused),
        () = stop.asked() => Ok(()),
    };
    deregister(presence, &name, result.is_ok(), stop).await;
    Ok(result?)
}

/// Follows the replicaset, and waits for Waypost at the start. Returns only if the group refuses.
async fn keep_following(store: &Store<'_>, views: &watch::Sender<Option<ReplicasetSnapshot>>) -> Error {
    let mut has_warned = false;
    loop {
        let Err(error) = store.follow(views).await;
        let Error::Unavailable(reason) = error else {
            return error;
        };
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(reason, "no contact with Waypost, so not registered yet; retrying");
        }
        sleep(RETRY_INTERVAL).await;
    }
}

/// Writes each new report, or withdraws the last. Returns only if the group refuses one.
async fn keep_publishing(presence: &Presence, name: &str, mut reports: watch::Receiver<Option<Report>>) -> Error {
    let mut is_pending = false;
    loop {
        tokio::select! {
            _ = reports.changed() => {}
            () = sleep(RETRY_INTERVAL), if is_pending => {}
        }
        let report = reports.borrow_and_update().clone();
        let sent = match &report {
            Some(report) => presence.put(name, report).await,
            None => presence.delete(name).await,
        };
        is_pending = sent.is_err();
        match sent {
            Ok(()) => systemd::notify_ready(),
            // The name is somebody else's. The presence logs whose.
            Err(error) if error.code() == Some(Code::Conflict) => {}
            Err(error @ (Error::Refused(_) | Error::Invalid(_))) => return error,
            Err(_) => {}
        }
    }
}

fn log_change(old: Option<&Report>, new: &Report) {
    let standing = |report: &Report| (report.role, report.state, report.detail.clone());
    if old.map(standing) != Some(standing(new)) {
        let state = new.state.map_or_else(|| word(new.role), word);
        match &new.detail {
            Some(reason) => tracing::warn!(state, reason, "the database has a problem"),
            None => tracing::info!(state, "the database answers"),
        }
    }
    if let Some(reason) = &new.blocked
        && old.is_none_or(|old| old.blocked != new.blocked)
    {
        tracing::warn!(reason, "no master can be chosen");
    }
}

struct Manager<'a> {
    options: &'a Sidecar,
    store: &'a Store<'a>,
    presence: &'a Presence,
    driver: Driver,
    controller: Controller,
    own_claim: Option<OwnClaim>,
    /// Why the database refused the last command, until it takes one or none is needed.
    failure: Option<String>,
}

impl Manager<'_> {
    async fn run(
        mut self,
        mut views: watch::Receiver<Option<ReplicasetSnapshot>>,
        reports: &watch::Sender<Option<Report>>,
    ) -> Infallible {
        // A report from before the first view would not say that this sidecar takes part in elections.
        let _ = views.wait_for(Option::is_some).await;
        let started = Instant::now();
        let mut silent_probes = 0;
        let mut was_refused = false;
        let mut last_action = None;
        loop {
            let view = views.borrow_and_update().clone();
            let set = view.and_then(|view| self.store.managed(&view, self.own_claim.as_ref()));
            let set = set.filter(|set| set.peer(&self.options.id).is_some());
            let probe = self.driver.inspect(set.is_some()).await;
            silent_probes = if matches!(probe, Probe::Silent(_)) {
                silent_probes + 1
            } else {
                0
            };
            if let (Probe::Refused(reason), false) = (&probe, was_refused) {
                tracing::error!(
                    reason,
                    "the database does not let the sidecar in (see --db-user and --db-password-file)"
                );
            }
            was_refused = matches!(probe, Probe::Refused(_));

            if silent_probes == 0 || silent_probes >= self.options.fall {
                let step = self.controller.step(Input {
                    now: started.elapsed(),
                    set: set.as_ref(),
                    probe: &probe,
                    has_lease: self.has_lease(started),
                });
                if step.action.is_none() {
                    self.failure = None;
                }
                self.publish(step.report, reports);
                // An action that changes nothing must not make a busy loop.
                let is_repeated = step.action == std::mem::replace(&mut last_action, step.action.clone());
                if let Some(action) = step.action
                    && self.carry_out(action, set.as_ref()).await
                    && !is_repeated
                {
                    continue;
                }
            }
            let _ = timeout(self.interval(set.as_ref()), views.changed()).await;
        }
    }

    /// Whether the lease lasts a while yet. A sidecar that has just started gets time to take its first lease.
    fn has_lease(&self, started: Instant) -> bool {
        let ttl = self.options.ttl;
        self.presence.time_left() > LEASE_MARGIN.min(ttl / 4) || started.elapsed() < ttl / 2
    }

    fn interval(&self, set: Option<&Replicaset>) -> Duration {
        let Some(set) = set else {
            return self.options.check_interval;
        };
        match set.claim.as_ref().and_then(|claim| claim.change.as_ref()) {
            Some(Change::Switchover { to, .. }) if *to == self.options.id => SWITCHOVER_INTERVAL,
            _ => self.options.check_interval.min(MANAGED_INTERVAL),
        }
    }

    fn publish(&self, mut report: Option<Report>, reports: &watch::Sender<Option<Report>>) {
        if let Some(report) = &mut report
            && report.detail.is_none()
        {
            report.detail.clone_from(&self.failure);
        }
        if *reports.borrow() != report {
            if let Some(new) = &report {
                log_change(reports.borrow().as_ref(), new);
            }
            reports.send_replace(report);
        }
    }

    /// Returns whether the action was carried out whole. If not, a later step decides again.
    async fn carry_out(&mut self, action: Action, set: Option<&Replicaset>) -> bool {
        let command = match (action, set) {
            (
                Action::Claim {
                    next,
                    checks_reports,
                    note,
                    then,
                },
                Some(set),
            ) => {
                match timeout(
                    REQUEST_TIMEOUT,
                    self.store.write_claim(set, &next, checks_reports, &note),
                )
                .await
                {
                    Ok(Ok(Some(written))) => self.own_claim = Some(written),
                    Ok(Err(error @ Error::Refused(_))) => {
                        self.failure = Some(format!("its sidecar cannot write the claim: {error}"));
                        return false;
                    }
                    _ => return false,
                }
                tracing::info!(note, "wrote the claim");
                then
            }
            (Action::Claim { .. }, None) => None,
            // A view that is out of date could give a deposed master the replica that it needs to write again.
            (Action::Run(follow @ Command::Follow(_)), Some(set)) => {
                if !matches!(timeout(REQUEST_TIMEOUT, self.store.is_current(set)).await, Ok(Ok(true))) {
                    return false;
                }
                Some(follow)
            }
            (Action::Run(command), _) => Some(command),
        };
        let Some(command) = command else { return true };
        self.failure = match self.driver.run(&command).await {
            Ok(()) => {
                tracing::info!(?command, "changed the database");
                None
            }
            Err(why) => Some(format!("it failed the command {command:?}: {why}")),
        };
        self.failure.is_none()
    }
}
