//! `waypost switchover` and `waypost failover`

use std::time::Duration;

use serde::Serialize;
use waypost_client::Client;

use super::{connect::Connect, flags, output};
use crate::tools::{
    failover::{Store, fail_over, switch_over},
    report::Notify,
};

#[derive(clap::Args)]
struct Subject {
    /// The cluster
    #[arg(value_parser = flags::segment)]
    cluster: String,
    /// The replicaset, which must have "failover" in its topology
    #[arg(value_parser = flags::segment)]
    replicaset: String,
    /// The next master [default: the replica that is furthest, and then one in the master's zone]
    #[arg(long, value_name = "INSTANCE", value_parser = flags::segment)]
    to: Option<String>,
}

impl Subject {
    fn store<'a>(&'a self, client: &'a Client) -> Store<'a> {
        Store {
            client,
            cluster: &self.cluster,
            replicaset: &self.replicaset,
        }
    }
}

#[derive(clap::Args)]
pub(super) struct Switchover {
    #[command(flatten)]
    subject: Subject,
    /// How long writes may wait for the next master to catch up, before the old one takes them again
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = flags::positive)]
    timeout: Duration,
}

#[derive(clap::Args)]
pub(super) struct Failover {
    #[command(flatten)]
    subject: Subject,
    /// Go on although writes may be lost, or the old master may be alive. Make sure first that it is not
    #[arg(long)]
    force: bool,
}

/// Returns the function that shows each step. With `--json`, standard output has only the result.
fn steps(connect: &Connect) -> Notify {
    if connect.json {
        output::notify
    } else {
        |step| drop(output::line(step))
    }
}

fn show(connect: &Connect, outcome: &impl Serialize) -> anyhow::Result<()> {
    if connect.json { output::json(outcome) } else { Ok(()) }
}

impl Switchover {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let Self { subject, timeout } = self;
        show(
            connect,
            &switch_over(subject.store(&client), subject.to.as_deref(), timeout, steps(connect)).await?,
        )
    }
}

impl Failover {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let Self { subject, force } = self;
        show(
            connect,
            &fail_over(subject.store(&client), subject.to.as_deref(), force, steps(connect)).await?,
        )
    }
}
