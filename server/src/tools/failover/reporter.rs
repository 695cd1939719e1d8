//! Turns what a driver has found into the instance's report.

use std::time::Duration;

use waypost_api::{InstanceRole, InstanceState, Report};

use super::progress::Progress;
use crate::tools::drivers::{Link, Probe};

/// How often a position that keeps moving is published. Each report is a commit, and wakes every reader of the view.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);

pub(super) struct Reporter {
    /// What the flags say of the instance.
    blank: Report,
    /// The report that is in use, and when it was made.
    published: Option<(Report, Duration)>,
}

impl Reporter {
    pub(super) fn new(blank: Report) -> Self {
        Self { blank, published: None }
    }

    /// Describes the database. There is no report for one that keeps the sidecar out, since its state is unknown.
    pub(super) fn describe(&self, probe: &Probe, progress: &Progress, now: Duration) -> Option<Report> {
        let mut report = self.blank.clone();
        let database = match probe {
            Probe::Answered(database) => database,
            Probe::Refused(_) => return None,
            Probe::Stopped(why) | Probe::Silent(why) => {
                report.set_not_up(InstanceState::Down);
                report.detail = Some(why.clone());
                // Routers know the instance by its UUID, so that stays.
                if let Some((last, _)) = &self.published {
                    report.uuid.clone_from(&last.uuid);
                    report.replicaset_uuid.clone_from(&last.replicaset_uuid);
                }
                return Some(report);
            }
        };
        report.role = if database.is_master {
            InstanceRole::Master
        } else {
            InstanceRole::Replica
        };
        if database.is_syncing {
            report.set_not_up(InstanceState::Syncing);
        }
        report.term = database.term;
        report.uuid.clone_from(&database.uuid);
        report.replicaset_uuid.clone_from(&database.replicaset_uuid);
        report.position.clone_from(&database.position);
        report.lag = database.lag_seconds;
        if database.link == Link::Up {
            report.upstream = database.upstream.as_ref().and_then(|upstream| upstream.parse().ok());
        }
        if database.is_master {
            let lags = database
                .followers
                .iter()
                .map(|it| (it.id.clone(), progress.lag(it.offset, now).as_secs()));
            report.replica_lags = lags.collect();
        }
        Some(report)
    }

    /// Returns the report to publish: `report` if it has news or is due, and otherwise the last one. A position that
    /// `is_moving` is no news. One that stands still is, because an election may compare it.
    pub(super) fn throttle(&mut self, report: Report, is_moving: bool, now: Duration) -> Report {
        match &self.published {
            Some((last, at)) if now - *at < REFRESH_INTERVAL && gist(last, is_moving) == gist(&report, is_moving) => {
                last.clone()
            }
            _ => self.published.insert((report, now)).0.clone(),
        }
    }
}

/// Returns `report` without what changes all the time. A lag counts as changed when it has doubled or halved.
fn gist(report: &Report, is_moving: bool) -> Report {
    let mut gist = report.clone();
    if is_moving && let Some(position) = &mut gist.position {
        position.offset = 0;
        position.vclock.clear();
    }
    for lag in gist.lag.iter_mut().chain(gist.replica_lags.values_mut()) {
        *lag = (*lag).max(1).ilog2().into();
    }
    gist
}
