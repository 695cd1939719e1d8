//! `waypost drain` and `waypost undrain`

use std::time::Duration;

use anyhow::ensure;

use super::{connect::Connect, flags, output};
use crate::tools::drain::ServiceSubscribers;

#[derive(clap::Args)]
pub(super) struct Endpoint {
    /// The service
    #[arg(value_parser = flags::segment)]
    service: String,
    /// The endpoint's id
    #[arg(value_parser = flags::segment)]
    id: String,
}

#[derive(clap::Args)]
pub(super) struct Drain {
    #[command(flatten)]
    endpoint: Endpoint,
    /// Say why
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Wait until the subscribers of the service have taken the endpoint out, and fail if there are none
    #[arg(long)]
    wait: bool,
    /// Fail unless at least this many subscribers have taken it out. With 0, a wait may have none
    #[arg(long, value_name = "N", default_value_t = 1, requires = "wait")]
    expect: usize,
    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = flags::duration, requires = "wait")]
    timeout: Duration,
}

impl Endpoint {
    fn name(&self, root: &str) -> String {
        format!("{root}/{}/{}", self.service, self.id)
    }

    pub(super) async fn undrain(self, connect: &Connect) -> anyhow::Result<()> {
        let written = connect.client()?.delete(self.name("drains")).await?;
        if connect.json {
            return output::json(&written);
        }
        output::line(format_args!(
            "{} of {} {}",
            self.id,
            self.service,
            if written.changed {
                "is no longer drained"
            } else {
                "was not drained"
            }
        ))
    }
}

impl Drain {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let endpoint = self.endpoint;
        let mut subscribers = None;
        if self.wait {
            subscribers = Some(ServiceSubscribers::find(&client, &endpoint.service).await?);
        }
        let is_registered = client.get(endpoint.name("services")).await?.is_some();
        let mut drain = waypost_api::Drain::default();
        drain.reason = self.reason;
        let written = client.put(endpoint.name("drains"), &drain).await?;
        // A drain may come before the endpoint, but a typo must not look like success.
        let remark = if is_registered {
            ""
        } else {
            ", although it is not registered now"
        };
        connect.print(
            &written,
            format_args!("{} of {} is drained{remark}", endpoint.id, endpoint.service),
        )?;
        let Some(subscribers) = subscribers else {
            return Ok(());
        };
        subscribers
            .wait(written.version.unwrap_or(written.cursor.commit()), self.timeout)
            .await?;
        let count = subscribers.count();
        ensure!(
            count > 0 || self.expect == 0,
            "there were no subscribers to wait for, so the endpoint may still get requests; the drain stays. Start render with --ack, or pass --expect 0"
        );
        ensure!(
            count >= self.expect,
            "the service has {}, and --expect wants {}; the drain stays",
            output::count(count, "subscriber"),
            self.expect
        );
        output::applied_by(connect.json, count)
    }
}
