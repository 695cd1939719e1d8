//! `waypost trouble`

use serde::Serialize;
use waypost_api::{Cluster, ClusterQuery, ServiceSummary, ViewQuery};
use waypost_client::Read;

use super::{connect::Connect, output};

#[derive(clap::Args)]
pub(super) struct Trouble {
    /// Read one member's copy, with or without a quorum
    #[arg(long)]
    local: bool,
}

/// The worse comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
enum Severity {
    /// Callers have nowhere to go.
    Down,
    Degraded,
}

#[derive(Serialize)]
struct Finding {
    severity: Severity,
    /// The prefix of the service or the cluster, as `waypost events` takes it.
    name: String,
    problem: String,
}

impl Trouble {
    fn as_asked<T>(&self, read: Read<T>) -> Read<T> {
        if self.local { read.local() } else { read }
    }

    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let services = self.as_asked(client.service_summary()).await?.summary;
        let clusters = self.as_asked(client.cluster_summary()).await?.summary;
        let mut findings: Vec<Finding> = services.iter().filter_map(of_service).collect();
        for cluster in clusters.iter().filter(|cluster| cluster.alerts > 0) {
            let mut query = ClusterQuery::new(&cluster.name)?;
            query.buckets = true;
            let snapshot = self.as_asked(client.snapshot(query.prefixes().iter())).await?;
            findings.extend(of_cluster(query.compute(&snapshot.sections)));
        }
        findings.sort_by_key(|finding| finding.severity);

        if connect.json {
            output::json(&serde_json::json!({ "trouble": findings }))
        } else if findings.is_empty() {
            let [services, clusters] = [
                output::count(services.len(), "service"),
                output::count(clusters.len(), "cluster"),
            ];
            output::line(format_args!("no trouble in {services} and {clusters}"))
        } else {
            let row = |finding: Finding| [output::word(finding.severity), finding.name, finding.problem];
            output::table(["SEVERITY", "NAME", "PROBLEM"], findings.into_iter().map(row))
        }
    }
}

fn of_service(service: &ServiceSummary) -> Option<Finding> {
    let ServiceSummary {
        name,
        healthy,
        unhealthy,
        draining,
        ..
    } = service;
    let (severity, problem) = match (healthy, unhealthy, draining) {
        (0, 0, 0) => (Severity::Down, "its last endpoint has expired".into()),
        (0, ..) => (
            Severity::Down,
            format!("no healthy endpoint: {unhealthy} unhealthy, {draining} draining"),
        ),
        (_, 0, _) => return None,
        _ => (
            Severity::Degraded,
            format!("{unhealthy} of {} endpoints unhealthy", healthy + unhealthy + draining),
        ),
    };
    Some(Finding {
        severity,
        name: format!("services/{name}"),
        problem,
    })
}

fn of_cluster(cluster: Cluster) -> impl Iterator<Item = Finding> {
    cluster.alerts.into_iter().map(move |alert| Finding {
        severity: if alert.code.is_critical() {
            Severity::Down
        } else {
            Severity::Degraded
        },
        name: format!("clusters/{}", cluster.name),
        problem: alert.message,
    })
}
