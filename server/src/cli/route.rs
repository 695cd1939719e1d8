//! `waypost route`

use anyhow::{Context, ensure};
use serde::Serialize;
use waypost_api::{Alert, AlertCode, InstanceState, Replicaset};
use waypost_client::router::bucket_of;

use super::{connect::Connect, exit::Absent, flags, output};

#[derive(clap::Args)]
#[command(
    after_help = "The key's text is hashed as vshard hashes a string. The replicaset is the one whose bucket section has the bucket."
)]
pub(super) struct Route {
    /// The cluster
    #[arg(value_parser = flags::segment)]
    cluster: String,
    /// The key
    #[arg(allow_negative_numbers = true)]
    key: String,
}

#[derive(Serialize)]
struct Answer<'a> {
    bucket: u32,
    replicaset: Option<&'a String>,
    master: Option<&'a String>,
    /// The alerts that explain why there is no master, or why it is in doubt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    alerts: Vec<&'a Alert>,
}

impl Route {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        ensure!(
            client.clusters().await?.clusters.contains(&self.cluster),
            Absent(format!("there is no cluster {:?}", self.cluster))
        );
        let cluster = client.cluster(&self.cluster).buckets().await?.get();
        let bucket = bucket_of(
            &self.key,
            cluster
                .bucket_count
                .with_context(|| format!("the topology of {:?} has no bucket_count", self.cluster))?,
        );
        let holds = |replicaset: &Replicaset| {
            replicaset
                .buckets
                .iter()
                .flatten()
                .any(|[first, last]| (first..=last).contains(&&bucket))
        };
        let holder = cluster.replicasets.iter().find(|(_, replicaset)| holds(replicaset));
        let master = holder.and_then(|(_, replicaset)| replicaset.instances.get_key_value(replicaset.master.as_ref()?));
        let is_in_doubt = master.is_none_or(|(_, instance)| instance.state != InstanceState::Up);
        let explains = |alert: &&Alert| {
            let is_ours = holder.is_some_and(|(name, _)| alert.replicaset.as_ref() == Some(name));
            is_in_doubt && is_ours && alert.code != AlertCode::NotReporting
        };
        let alerts: Vec<&Alert> = cluster.alerts.iter().filter(explains).collect();
        if connect.json {
            return output::json(&Answer {
                bucket,
                replicaset: holder.map(|(name, _)| name),
                master: master.map(|(name, _)| name),
                alerts,
            });
        }
        output::line(match (holder, master) {
            (Some((replicaset, _)), Some((name, instance))) => {
                format!(
                    "bucket {bucket} is in {replicaset}, whose master is {name} at {}",
                    instance.address
                )
            }
            (Some((replicaset, _)), None) => format!("bucket {bucket} is in {replicaset}, which has no master"),
            (None, _) => format!("bucket {bucket} is in no replicaset's bucket section"),
        })?;
        for alert in alerts {
            output::notify(&output::alert(alert));
        }
        Ok(())
    }
}
