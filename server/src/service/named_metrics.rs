//! The metrics that hold users' names: those of services, clusters and tokens. The caller's grants filter them.

use std::collections::BTreeMap;

use prometheus_client::metrics::MetricType::{Counter, Gauge};
use serde::Serialize;
use waypost_api::{Cluster, Code, TokenUsage, Usage};

use super::{principal::Principal, summary::Visible, usage::may_see};
use crate::{feed::Snapshot, metrics::Page, runtime::unix_time_ms, state::Data};

/// Returns the metrics in the OpenMetrics text format. It blocks, since it computes every cluster's view.
pub(super) fn encode(who: &Principal, snapshot: &Snapshot, data: &Data, usage: &Usage) -> String {
    let mut page = Page::default();
    add_services(&mut page, who, snapshot);
    add_clusters(&mut page, Visible::to(who, "clusters").clusters(snapshot));
    add_tokens(&mut page, data, usage);
    let visible = data.tokens.iter().filter(|(name, _)| may_see(who, Some(name)));
    let expiries =
        visible.filter_map(|(name, token)| Some((vec![("token", name.clone())], token.expires_ms? as f64 / 1e3)));
    page.add(
        "token_expiry_timestamp_seconds",
        "When a token stops working",
        Gauge,
        expiries,
    );
    page.encode()
}

/// Returns the word that stands for `code` on the wire.
fn word(code: impl Serialize) -> String {
    serde_json::to_value(code)
        .unwrap_or_default()
        .as_str()
        .unwrap_or_default()
        .into()
}

fn add_services(page: &mut Page, who: &Principal, snapshot: &Snapshot) {
    let mut samples = Vec::new();
    for service in Visible::to(who, "services").services(snapshot, unix_time_ms()) {
        let states = [
            ("healthy", service.healthy),
            ("unhealthy", service.unhealthy),
            ("draining", service.draining),
        ];
        for (state, count) in states {
            samples.push((
                vec![("service", service.name.clone()), ("state", state.into())],
                count as f64,
            ));
        }
    }
    page.add(
        "service_endpoints",
        "A service's endpoints, by their state",
        Gauge,
        samples,
    );
}

fn add_clusters(page: &mut Page, clusters: impl Iterator<Item = Cluster>) {
    let mut alerts = BTreeMap::new();
    let mut masters = Vec::new();
    for cluster in clusters {
        let labels = |label, value: String| vec![("cluster", cluster.name.clone()), (label, value)];
        for alert in &cluster.alerts {
            *alerts.entry(labels("code", word(alert.code))).or_insert(0.0) += 1.0;
        }
        for (name, replicaset) in &cluster.replicasets {
            masters.push((labels("replicaset", name.clone()), replicaset.master.is_some().into()));
        }
    }
    page.add("cluster_alerts", "A cluster's alerts, by their code", Gauge, alerts);
    page.add(
        "replicaset_has_master",
        "Whether a replicaset has a master",
        Gauge,
        masters,
    );
}

fn add_tokens(page: &mut Page, data: &Data, usage: &Usage) {
    let mut by_token = |name, help, read: fn(&TokenUsage) -> u64| {
        let sample = |token: &TokenUsage| (vec![("token", token.name.clone())], read(token) as f64);
        page.add(name, help, Gauge, usage.tokens.iter().map(sample));
    };
    by_token("token_used_bytes", "A token's part of the quota", |token| {
        token.used_bytes
    });
    by_token("token_leases", "A token's leases", |token| token.leases);
    by_token("token_connections", "A token's connections to this member", |token| {
        token.connections
    });
    by_token(
        "token_requests",
        "A token's open HTTP/2 requests on this member",
        |token| token.requests,
    );
    // Anybody can claim any name, so the names that no token has share one series.
    let mut counts = BTreeMap::<(&str, String), u64>::new();
    for refusals in &usage.refusals {
        let is_real = |name: &&str| refusals.code != Code::Unauthenticated || data.tokens.contains_key(*name);
        let token = refusals.token.as_deref().filter(is_real).unwrap_or_default();
        *counts.entry((token, word(refusals.code))).or_default() += refusals.count;
    }
    let refusals = counts
        .into_iter()
        .map(|((token, code), count)| (vec![("token", token.into()), ("code", code)], count as f64));
    page.add(
        "token_refusals",
        "Requests that this member has refused a token",
        Counter,
        refusals,
    );
}
