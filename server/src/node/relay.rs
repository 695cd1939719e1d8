//! Builds and runs a relay, or an agent, which is a relay with services of its own.

use std::{convert::Infallible, sync::Arc};

use super::frontend::{Frontend, FrontendConfig};
use crate::{
    agent::{self, Agent, AgentConfig},
    net::Security,
    relay::{Relay, RelayConfig},
    runtime::fatal,
    service::Backend,
};

/// Runs a relay until it is stopped, and beside it the `agent` if there is one. It calls `start_logging` once its sockets are bound.
pub(crate) fn run_relay(
    config: RelayConfig,
    agent: Option<AgentConfig>,
    mut frontend: FrontendConfig,
    security: Security,
    start_logging: impl FnOnce(),
) -> anyhow::Result<Infallible> {
    let agent = agent.map(Agent::load).transpose()?;
    if let Some(agent) = &agent {
        frontend.consul.api.agent = Some(agent.node.clone());
        frontend.consul.agent = Some(Arc::new(agent.clone()));
    }
    let frontend = Frontend::bind(frontend)?;
    let runtime = frontend.runtime();
    let _entered = runtime.enter();

    start_logging();
    let name = config.name.clone();
    let relay = Arc::new(Relay::new(config)?);
    tracing::info!(name, address = %frontend.http_address()?, release = env!("CARGO_PKG_VERSION"), "listening");
    if let Some(agent) = &agent {
        agent::start(agent)?;
    }
    let following = relay.clone().run();
    tokio::spawn(async {
        let Err(error) = following.await;
        fatal(error)
    });
    frontend.serve(
        Backend::Relay(relay.clone()),
        Arc::new(security),
        async {},
        relay.save(),
    )
}
