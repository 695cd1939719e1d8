//! The metrics that are read from the service's status.

use std::sync::Arc;

use waypost_api::Role;

use super::api::Service;
use crate::metrics;

pub(crate) fn register_gauges(service: &Arc<Service>) {
    let gauge = |name, help, read: fn(&Service) -> u64| {
        let service = service.clone();
        metrics::gauge(name, help, move || read(&service));
    };
    gauge("ready", "Whether /readyz says yes", |it| {
        it.check_ready().is_ok().into()
    });
    gauge("has_leader", "Whether this member knows a leader", |it| {
        it.status().leader.is_some().into()
    });
    gauge("is_leader", "Whether this member leads", |it| {
        (it.status().role == Role::Leader).into()
    });
    gauge(
        "reload_failed",
        "Whether a secret or a certificate is bad, so that the last good one is in use",
        |it| it.has_reload_failed().into(),
    );
    gauge("term", "The Raft term, which rises with each election", |it| {
        it.status().term
    });
    gauge("commit", "The number of the last commit in this member's copy", |it| {
        it.status().cursor.commit()
    });
    gauge(
        "oldest_commit",
        "The number of the oldest cursor that can be continued",
        |it| it.status().oldest_cursor.commit(),
    );
    gauge("sections", "Sections", |it| it.status().sections);
    gauge("watchers", "Open streams and long polls", |it| it.status().watchers);
    gauge("used_bytes", "How much of the quota is used", |it| {
        it.status().used_bytes
    });
    gauge("quota_bytes", "The quota", |it| it.status().quota_bytes);
}
