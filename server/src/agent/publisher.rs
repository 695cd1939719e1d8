//! Keeps the group's registrations and drains in step with the registry.
//!
//! The agent leaves its lease alone when it stops. Its next run takes the registrations over with their statuses, so a
//! quick restart changes nothing that readers see.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::{sleep, timeout};
use waypost_api::{Code, Name};
use waypost_client::{Error, Presence};

use super::{
    host::{Agent, Published},
    maintenance::{self, api_error, drain_name},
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
    /// The registrations that this run or an earlier one may have left in the group.
    names: BTreeSet<Name>,
    /// The registrations that this run has written. A value is `None` once an update of it has failed.
    written: BTreeMap<Name, Option<Registered>>,
    /// The node's maintenance as each registration's drain is known to show it.
    drained_for: BTreeMap<Name, Option<String>>,
}

pub(super) async fn run(agent: Arc<Agent>) {
    resume(&agent).await;
    let mut changes = agent.registry.subscribe();
    let mut publisher = Publisher {
        presence: agent.client.presence(agent.ttl),
        agent: agent.clone(),
        names: agent.published.borrow().names.clone(),
        written: BTreeMap::new(),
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
        let names = publisher.names.clone();
        agent.published.send_replace(Published {
            revision,
            refusals,
            names,
        });
        agent.save_progress().await;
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
fn refusals_among(agent: &Agent, failures: Vec<(String, Error)>) -> BTreeMap<String, ApiError> {
    let refused = failures
        .into_iter()
        .filter(|(_, error)| matches!(error, Error::Refused(_)));
    let refusals = BTreeMap::from_iter(refused.map(|(name, error)| (name, api_error(error))));
    let known = agent.published.borrow();
    for (name, error) in refusals.iter().filter(|(name, _)| !known.refusals.contains_key(*name)) {
        tracing::error!(
            name,
            reason = error.0.detail,
            "the group refuses a section of this host"
        );
    }
    refusals
}

impl Publisher {
    /// Writes what differs from `wanted`, and returns the sections that must be tried again.
    async fn publish(
        &mut self,
        wanted: BTreeMap<Name, Registered>,
        node_maintenance: Option<String>,
    ) -> Vec<(String, Error)> {
        let mut failures = Vec::new();
        let gone = Vec::from_iter(self.names.iter().filter(|name| !wanted.contains_key(*name)).cloned());
        for (name, registration) in wanted {
            // The drain comes first, so that a new service on a node in maintenance gets no traffic.
            if let Err(error) = self.put_drain(&name, &node_maintenance).await {
                failures.push((drain_name(&name), error));
            }
            // A service that is listed already must go on showing its health, whatever became of its drain.
            if self.drained_for.contains_key(&name)
                && let Err(error) = self.put(&name, registration).await
            {
                failures.push((name.to_string(), error));
            }
        }
        for name in gone {
            if let Err(error) = self.remove(&name).await {
                failures.push((name.to_string(), error));
            }
        }
        failures
    }

    async fn put_drain(&mut self, name: &Name, node_maintenance: &Option<String>) -> Result<(), Error> {
        if self.drained_for.get(name) != Some(node_maintenance) {
            maintenance::set_for_node(&self.agent.client, name, node_maintenance.as_deref()).await?;
            self.drained_for.insert(name.clone(), node_maintenance.clone());
            self.names.insert(name.clone());
        }
        Ok(())
    }

    async fn put(&mut self, name: &Name, registration: Registered) -> Result<(), Error> {
        let is_first = match self.written.get_mut(name) {
            Some(Some(written)) if *written == registration => return Ok(()),
            Some(written) => {
                *written = None;
                false
            }
            None => true,
        };
        let mut result = self.presence.put(name, &registration).await;
        // Only the first write takes a name over, so that two agents with one node name do not take turns.
        if is_first && result.as_ref().is_err_and(|error| error.code() == Some(Code::Conflict)) {
            self.delete_earlier(name).await?;
            result = self.presence.put(name, &registration).await;
        }
        match &result {
            Ok(()) => drop(self.written.insert(name.clone(), Some(registration))),
            // The group still has the old value, which may say that the service is fit.
            Err(Error::Refused(_)) if registration.healthy == Some(false) => self.presence.delete(name).await?,
            Err(_) => {}
        }
        result
    }

    /// Deletes what an earlier run, or `catalog/register`, has registered as `name` for this node.
    async fn delete_earlier(&self, name: &Name) -> Result<(), Error> {
        let Agent { client, node, .. } = &*self.agent;
        if let Some(section) = client.get(name).await?
            && let Ok(Registered {
                consul: Some(service), ..
            }) = section.value.decode()
            && service.node == node.name
        {
            client.delete(name).if_version(section.version).await?;
        }
        Ok(())
    }

    /// Removes a registration and its maintenance.
    async fn remove(&mut self, name: &Name) -> Result<(), Error> {
        self.written.remove(name);
        self.presence.delete(name).await?;
        let cleanup = async {
            if !self.drained_for.contains_key(name) {
                self.delete_earlier(name).await?;
            }
            maintenance::clear(&self.agent.client, name).await
        };
        match cleanup.await {
            // An earlier run's lease ends by itself, and the agent's token need not write drains.
            Ok(()) | Err(Error::Refused(_)) => {
                self.drained_for.remove(name);
                self.names.remove(name);
                Ok(())
            }
            Err(error) => Err(error),
        }
    }
}
