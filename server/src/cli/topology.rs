//! `waypost topology`

use std::io::{self, IsTerminal};

use anyhow::ensure;
use waypost_api::{Cluster, Instance, InstanceRole, InstanceState, Replicaset};

use super::{connect::Connect, exit::Absent, flags, output};
use crate::tools::signals::Stop;

#[derive(clap::Args)]
pub(super) struct Topology {
    /// The cluster
    #[arg(value_parser = flags::segment)]
    cluster: String,
    /// Print it again at every change
    #[arg(long)]
    watch: bool,
    /// Show which buckets each replicaset holds
    #[arg(long)]
    buckets: bool,
    /// Show external addresses
    #[arg(long)]
    external: bool,
}

impl Topology {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let exists = client.clusters().await?.clusters.contains(&self.cluster);
        ensure!(
            exists || self.watch,
            Absent(format!("there is no cluster {:?}", self.cluster))
        );
        let view = client.cluster(&self.cluster);
        let view = if self.buckets { view.buckets() } else { view };
        let live = if self.external { view.external() } else { view }.await?;
        let mut updates = live.mirror().updates();
        let mut stop = Stop::listen()?;
        let mut shown = None;
        loop {
            let cluster = live.get();
            let is_live = live.mirror().state().is_live();
            let earlier = shown.replace((cluster.clone(), is_live));
            if connect.json && earlier.as_ref().is_none_or(|(earlier, _)| *earlier != cluster) {
                output::json(&*cluster)?;
            } else if !connect.json && earlier != shown {
                if self.watch {
                    output::bytes(if io::stdout().is_terminal() {
                        b"\x1b[H\x1b[2J"
                    } else {
                        b"\n"
                    })?;
                }
                tree(&cluster).iter().try_for_each(output::line)?;
                if !is_live {
                    output::line("This may be out of date: Waypost does not answer.")?;
                }
            }
            tokio::select! {
                _ = updates.recv(), if self.watch => {}
                () = stop.asked(), if self.watch => return Ok(()),
                else => return Ok(()),
            }
        }
    }
}

fn tree(cluster: &Cluster) -> Vec<String> {
    let buckets = cluster
        .bucket_count
        .map_or_else(String::new, |count| format!("  {count} buckets"));
    let mut lines = vec![format!("{}{buckets}", cluster.name)];
    let instances = || {
        cluster
            .replicasets
            .values()
            .flat_map(|replicaset| &replicaset.instances)
    };
    let width = |cell: fn((&String, &Instance)) -> usize| instances().map(cell).max().unwrap_or(0).min(60);
    let name_width = width(|(name, _)| name.chars().count());
    let address_width = width(|(_, instance)| instance.address.as_str().len());
    let zone_width = width(|(_, instance)| instance.zone.as_ref().map_or(0, |zone| zone.chars().count() + 2));

    for (number, (name, replicaset)) in (1..).zip(&cluster.replicasets) {
        let (branch, trunk) = if number == cluster.replicasets.len() {
            ("└─", "  ")
        } else {
            ("├─", "│ ")
        };
        lines.push(format!("{branch} {name}  {}", summary(replicaset)));
        for (number, (name, instance)) in (1..).zip(&replicaset.instances) {
            let branch = if number == replicaset.instances.len() {
                "└─"
            } else {
                "├─"
            };
            let zone = instance
                .zone
                .as_ref()
                .map_or_else(String::new, |zone| format!("{zone}  "));
            let condition = condition(name, instance, replicaset);
            lines.push(format!(
                "{trunk} {branch} {name:name_width$}  {:address_width$}  {zone:zone_width$}{condition}",
                instance.address
            ));
        }
    }
    lines.extend(cluster.alerts.iter().map(output::alert));
    lines
}

fn summary(replicaset: &Replicaset) -> String {
    let mut parts = vec![format!("weight {}", replicaset.weight)];
    if replicaset.term > 0 {
        parts.push(format!("term {}", replicaset.term));
    }
    if let Some(failover) = &replicaset.failover {
        parts.push(format!("failover {}", output::word(failover.mode)));
    }
    if let Some(ranges) = &replicaset.buckets {
        let count: u32 = ranges.iter().map(|[first, last]| last - first + 1).sum();
        parts.push(format!("{count} buckets"));
    }
    if replicaset.master.is_none() {
        parts.push("NO MASTER".into());
    }
    parts.join(", ")
}

/// Describes an instance's role or state, and how far it has got.
fn condition(name: &str, instance: &Instance, replicaset: &Replicaset) -> String {
    let mut parts = Vec::new();
    match (replicaset.master_source, instance.role) {
        (Some(source), _) if replicaset.master.as_deref() == Some(name) => {
            parts.push(format!("MASTER ({})", output::word(source)));
        }
        (_, Some(InstanceRole::Master)) => parts.push("says master".into()),
        (_, Some(role)) => parts.push(output::word(role)),
        (_, None) => {}
    }
    match instance.state {
        InstanceState::Up => {}
        InstanceState::Syncing => parts.push("syncing".into()),
        InstanceState::Down => parts.push("DOWN".into()),
        _ => parts.push("not reporting".into()),
    }
    if let Some(position) = &instance.position {
        parts.push(format!("at {position}"));
    }
    if let Some(lag) = instance.lag {
        parts.push(format!("lag {lag}s"));
    }
    parts.join(", ")
}
