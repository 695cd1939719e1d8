//! The part of `waypost agent` that is not a relay: the host's services, their checks, and Consul's agent API.
//!
//! [`registry`] holds what is registered, and is handed its time. [`host`] guards that, and saves it. Tasks then follow the
//! registry: [`runner`] runs the checks, and [`publisher`] writes the registrations under a lease.

mod api;
mod checks;
mod definitions;
mod files;
mod hcl;
mod host;
mod maintenance;
mod node_address;
mod publisher;
mod registry;
mod runner;
mod saved;

use std::sync::Arc;

use rustix::process::Signal;

pub(crate) use self::host::{Agent, AgentConfig};
use crate::tools::signals::Signals;

/// Starts the agent's tasks on the current runtime. SIGHUP makes it read its service files again.
pub(crate) fn start(agent: &Arc<Agent>) -> std::io::Result<()> {
    let mut hangups = Signals::listen(&[Signal::HUP])?;
    agent.log_services();
    tokio::spawn(runner::run(agent.clone()));
    tokio::spawn(publisher::run(agent.clone()));
    let agent = agent.clone();
    tokio::spawn(async move {
        loop {
            hangups.next().await;
            if let Err(error) = agent.reload().await {
                tracing::error!(reason = error.0.detail, "the services stay as they were");
            }
        }
    });
    Ok(())
}
