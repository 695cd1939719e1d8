//! `waypost services`

use anyhow::ensure;
use waypost_api::{Endpoint, ServiceQuery, ServiceSummary, ViewQuery};

use super::{connect::Connect, exit::Absent, flags, output};

#[derive(clap::Args)]
pub(super) struct Services {
    /// List this service's endpoints, in use or not [default: count those of every service]
    #[arg(value_parser = flags::segment)]
    name: Option<String>,
    /// Read one member's copy, with or without a quorum
    #[arg(long)]
    local: bool,
}

impl Services {
    pub(super) async fn run(self, connect: &Connect) -> anyhow::Result<()> {
        let client = connect.client()?;
        let Some(name) = self.name else {
            let read = client.service_summary();
            let answer = if self.local { read.local() } else { read }.await?;
            if connect.json {
                return output::json(&answer);
            }
            return output::table(
                ["SERVICE", "HEALTHY", "UNHEALTHY", "DRAINING"],
                answer.summary.into_iter().map(summary_row),
            );
        };
        let mut query = ServiceQuery::new(&name)?;
        query.all = true;
        let read = client.snapshot(query.prefixes().iter());
        let service = query.compute(&if self.local { read.local() } else { read }.await?.sections);
        ensure!(
            !service.endpoints.is_empty(),
            Absent(format!(
                "{name:?} has no endpoints; `waypost events` says what became of any that it had"
            ))
        );
        if connect.json {
            return output::json(&service);
        }
        output::table(
            ["ID", "ADDRESS", "STATE", "DETAIL"],
            service.endpoints.into_iter().map(endpoint_row),
        )
    }
}

fn summary_row(service: ServiceSummary) -> [String; 4] {
    [
        service.name,
        service.healthy.to_string(),
        service.unhealthy.to_string(),
        service.draining.to_string(),
    ]
}

fn endpoint_row(endpoint: Endpoint) -> [String; 4] {
    let (state, detail) = match (endpoint.draining, endpoint.healthy) {
        (true, true) => ("draining", endpoint.drain_reason),
        (true, false) => ("draining, unhealthy", endpoint.drain_reason),
        (false, false) => ("unhealthy", endpoint.detail),
        (false, true) => ("healthy", None),
    };
    [
        endpoint.id,
        endpoint.address.to_string(),
        state.into(),
        detail.unwrap_or_default(),
    ]
}
