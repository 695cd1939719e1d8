//! `waypost clusters`

use waypost_api::ClusterSummary;

use super::{connect::Connect, output};

#[derive(clap::Args)]
pub(super) struct Clusters {
    /// Read one member's copy, with or without a quorum
    #[arg(long)]
    local: bool,
}

impl Clusters {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let read = connect.client()?.cluster_summary();
        let answer = if self.local { read.local() } else { read }.await?;
        if connect.json {
            return output::json(&answer);
        }
        let row = |cluster: ClusterSummary| {
            [
                cluster.name,
                cluster.replicasets.to_string(),
                cluster.without_master.to_string(),
                cluster.alerts.to_string(),
            ]
        };
        output::table(
            ["CLUSTER", "REPLICASETS", "WITHOUT MASTER", "ALERTS"],
            answer.summary.into_iter().map(row),
        )
    }
}
