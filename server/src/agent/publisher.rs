//! Keeps the group's registrations and drains in step with the registry.
//!
//! The agent leaves its lease alone when it stops. Its next run takes the registrations over with their statuses, so a
//! restart within the TTL changes nothing that readers see.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use waypost_api::{Code, Name};
use waypost_client::{Error, Presence};

use super::{
    host::{Agent, Published},
    maintenance::{self, api_error},
    registry::{Output, Registry},
};
use crate::{
    consul::Node,
    error::ApiError,
    service::{CheckStatus, ListedCheck, Registered},
};

/// How soon a write that has failed is tried again.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

/// Returns the check with which Consul shows that a node's agent is alive. Here the registration goes if it is not.
fn agent_is_alive() -> ListedCheck {
    ListedCheck {
        output: "Agent alive and reachable".into(),
        of_node: true,
        ..ListedCheck::new("serfHealth".into(), "Serf Health Status".into(), CheckStatus::Passing)
    }
}

/// Returns the registrations that the group should have, by name.
fn wanted(registry: &Registry, node: &Node) -> BTreeMap<Name, Registered> {
    let mut checks = registry.checks(Output::Published);
    let of_node = [vec![agent_is_alive()], checks.remove(&None).unwrap_or_default()].concat();
    let services = registry.definitions().services.iter();
    let registrations = services.filter_map(|(id, service)| {
        let own = checks.remove(&Some(id.clone())).unwrap_or_default();
        let registration = service.definition.registration(node, [of_node.clone(), own].concat());
        Some((service.definition.section_name(&node.name).ok()?, registration))
    });
    registrations.collect()
}

struct Publisher {
    agent: Arc<Agent>,
    presence: Presence,
    /// What the presence has been given. It writes that by itself after an outage.
    sent: BTreeMap<Name, Registered>,
    /// The node's maintenance as each registration's drain is known to show it.
    drained_for: BTreeMap<Name, Option<String>>,
}

pub(super) async fn run(agent: Arc<Agent>) {
    resume(&agent).await;
    let mut changes = agent.registry.subscribe();
    let mut publisher = Publisher {
        presence: agent.client.presence(agent.ttl),
        agent: agent.clone(),
        sent: BTreeMap::new(),
        drained_for: BTreeMap::new(),
    };
    loop {
        let (revision, wanted, node_maintenance) = {
            let registry = changes.borrow_and_update();
            (
                registry.revision,
                wanted(&registry, &agent.node),
                registry.definitions().node_maintenance.clone(),
            )
        };
        let failures = publisher.publish(wanted, node_maintenance).await;
        let patience = if failures.is_empty() {
            Duration::MAX
        } else {
            RETRY_INTERVAL
        };
        let refusals = refusals_among(&agent, failures);
        agent.published.send_replace(Published { revision, refusals });
        let _ = timeout(patience, changes.changed()).await;
    }
}

/// Gives the checks the statuses that an earlier run has left in the group. It waits for the group if it must.
async fn resume(agent: &Agent) {
    let names = Vec::from_iter(wanted(&agent.registry.borrow(), &agent.node).into_keys());
    for name in names {
        let section = loop {
            match agent.client.get(&name).await {
                Err(Error::Unavailable(_)) => sleep(RETRY_INTERVAL).await,
                // If the read is refused, the first write says whether that matters.
                answer => break answer.unwrap_or_default(),
            }
        };
        let earlier = section
            .filter(|it| it.lease.is_some())
            .and_then(|it| it.value.decode::<Registered>().ok()?.consul);
        for check in earlier.iter().flat_map(|service| &service.checks) {
            agent.update(|registry, _| registry.resume(check));
        }
    }
}

/// Picks the failures that are not outages, and logs those that are new.
fn refusals_among(agent: &Agent, failures: Vec<(Name, Error)>) -> BTreeMap<Name, ApiError> {
    let refused = failures
        .into_iter()
        .filter(|(_, error)| matches!(error, Error::Refused(_)));
    let refusals = BTreeMap::from_iter(refused.map(|(name, error)| (name, api_error(error))));
    let known = agent.published.borrow();
    for (name, error) in refusals.iter().filter(|(name, _)| !known.refusals.contains_key(*name)) {
        tracing::error!(
            name = name.as_str(),
            reason = error.0.detail,
            "cannot register a service"
        );
    }
    refusals
}

impl Publisher {
    /// Writes what differs from `wanted`, and returns what must be tried again.
    async fn publish(
        &mut self,
        wanted: BTreeMap<Name, Registered>,
        node_maintenance: Option<String>,
    ) -> Vec<(Name, Error)> {
        let mut failures = Vec::new();
        let gone = Vec::from_iter(
            self.drained_for
                .keys()
                .filter(|name| !wanted.contains_key(*name))
                .cloned(),
        );
        for (name, registration) in wanted {
            if let Err(error) = self.put(&name, registration, &node_maintenance).await {
                failures.push((name, error));
            }
        }
        for name in gone {
            if let Err(error) = self.remove(&name).await {
                failures.push((name, error));
            }
        }
        failures
    }

    /// The drain comes first, so that a new service on a node in maintenance gets no traffic.
    async fn put(&mut self, name: &Name, registration: Registered, maintenance: &Option<String>) -> Result<(), Error> {
        let mut drained = Ok(());
        if self.drained_for.get(name) != Some(maintenance) {
            drained = maintenance::set_for_node(&self.agent.client, name, maintenance.as_deref()).await;
            if drained.is_ok() {
                self.drained_for.insert(name.clone(), maintenance.clone());
            }
        }
        // A service that is listed already must go on showing its health, whatever became of its drain.
        if self.drained_for.contains_key(name) && self.sent.get(name) != Some(&registration) {
            match self.presence.put(name, &registration).await {
                Err(error @ Error::Refused(_)) if error.code() != Some(Code::Conflict) => return Err(error),
                _ => self.sent.insert(name.clone(), registration),
            };
        }
        drained
    }

    async fn remove(&mut self, name: &Name) -> Result<(), Error> {
        if self.sent.remove(name).is_some() {
            self.presence.delete(name).await?;
        }
        match maintenance::clear(&self.agent.client, name).await {
            Ok(()) | Err(Error::Refused(_)) => self.drained_for.remove(name),
            Err(error) => return Err(error),
        };
        Ok(())
    }
}
