//! `/metrics`

use std::{sync::Arc, time::Duration};

use axum::{
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::ConstGauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};
use waypost_api::Role;

use super::{App, Shared};

/// What is counted as it happens. The rest is read from the member at each scrape.
pub(super) struct Metrics {
    responses: Family<[(&'static str, u16); 1], Counter>,
    write_seconds: Histogram,
}

impl Metrics {
    pub(super) fn new() -> Self {
        Self { responses: Family::default(), write_seconds: Histogram::new(exponential_buckets(0.000_25, 2.0, 16)) }
    }

    pub(super) fn responded(&self, status: StatusCode) {
        self.responses.get_or_create(&[("status", status.as_u16())]).inc();
    }

    pub(super) fn wrote(&self, took: Duration) {
        self.write_seconds.observe(took.as_secs_f64());
    }
}

fn registry(app: &Arc<App>) -> Registry {
    let status = app.group.status();
    let mut registry = Registry::with_prefix("waypost");
    for (name, help, value) in [
        ("ready", "Whether /readyz says yes", u64::from(app.group.is_ready())),
        ("has_leader", "Whether this member knows a leader", status.leader.is_some().into()),
        ("is_leader", "Whether this member leads", (status.role == Role::Leader).into()),
        (
            "voters",
            "Voting members, as far as this one knows",
            app.group.members().members.iter().filter(|member| member.voter).count() as u64,
        ),
        (
            "digest_mismatch",
            "Whether this member's sections have lately differed from another's",
            app.group.has_digest_mismatch().into(),
        ),
        (
            "reload_failed",
            "Whether a secret or a certificate is bad, so that the last good one is in use",
            app.security.has_failed().into(),
        ),
        ("term", "The Raft term, which rises with each election", status.term),
        ("commit", "The number of the last commit in this member's copy", status.cursor.commit()),
        ("oldest_commit", "The number of the oldest cursor that can be continued", status.oldest_cursor.commit()),
        ("sections", "Sections", status.sections),
        ("leases", "Leases", app.group.data().leases.len() as u64),
        (
            "restore_pieces",
            "What has arrived of a restore, in pieces of about 1 MiB",
            app.group.restore_pieces() as u64,
        ),
        ("watchers", "Open streams and long polls", status.watchers),
        ("used_bytes", "How much of the quota is used", status.used_bytes),
        ("quota_bytes", "The quota", status.quota_bytes),
    ] {
        registry.register(name, help, ConstGauge::new(value as f64));
    }
    registry.register("views_computed", "Times that a view was computed", ConstCounter::new(app.views.computations()));
    registry.register(
        "raft_log_purges",
        "Times that the Raft log was cut back",
        ConstCounter::new(app.group.log_purges() as u64),
    );
    registry.register("http_responses", "HTTP responses by status", app.metrics.responses.clone());
    registry.register("write_seconds", "From taking a write to knowing its outcome", app.metrics.write_seconds.clone());
    registry
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "operations",
    responses((status = 200, description = "This member's metrics.", body = String, content_type = "application/openmetrics-text")))]
pub(super) async fn metrics(State(app): Shared) -> impl IntoResponse {
    let mut text = String::new();
    encode(&mut text, &registry(&app)).expect("a string takes any write");
    ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
}
