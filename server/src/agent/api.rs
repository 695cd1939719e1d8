//! The routes under `agent/` of Consul's API.
//!
//! The agent writes with its own token. So it checks here that the caller could have made the same write.

use std::{collections::BTreeMap, sync::Arc};

use axum::{http::StatusCode, response::Response};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use waypost_api::Name;

use super::{
    checks::{CheckDefinition, Origin},
    definitions::{Definitions, LocalService, parse_check, unknown},
    host::Agent,
    maintenance::{self, api_error, drain_name},
    registry::Output,
};
use crate::{
    consul::{
        AgentRoutes, Call, empty_response, json_response,
        shapes::{Check, Instance},
        unsupported,
    },
    error::ApiError,
    service::{CheckStatus, ListedCheck, ListedEndpoint, Maintenance, ReadOptions},
};

/// What a caller must be allowed to write, to change what affects every service of the node.
const ALL_SERVICES: &str = "services";

impl AgentRoutes for Arc<Agent> {
    fn answer<'a>(&'a self, call: &'a Call<'a>) -> BoxFuture<'a, Result<Response, ApiError>> {
        Box::pin(async move {
            let request = Request { agent: self, call };
            // An id may have slashes, so it is all that follows the route's own words.
            let route: Vec<&str> = call.route.splitn(4, '/').skip(1).collect();
            match call.method() {
                "GET" => request.read(&route).await,
                "PUT" => request.write(&route).await.map(|()| empty_response()),
                _ => Err(call.no_route()),
            }
        })
    }
}

struct Request<'a> {
    agent: &'a Arc<Agent>,
    call: &'a Call<'a>,
}

/// The services that a caller may see, each with its name, and the checks of the node.
struct Local {
    services: Vec<(String, ListedEndpoint)>,
    node_checks: Vec<ListedCheck>,
}

impl Request<'_> {
    async fn read(&self, route: &[&str]) -> Result<Response, ApiError> {
        if self.call.params.text("hash").is_some_and(|hash| !hash.is_empty()) {
            return Err(unsupported("blocking on an agent's own services"));
        }
        let Local { services, node_checks } = self.local().await?;
        let instances = services.iter().map(|(service, endpoint)| Instance {
            datacenter: &self.call.config.datacenter,
            service,
            endpoint,
        });
        let with_id = |id: &str| {
            instances
                .clone()
                .find(|it| it.endpoint.consul.id == id)
                .ok_or_else(|| unknown("service", id))
        };
        match route {
            ["services"] => Ok(json_response(&BTreeMap::from_iter(
                instances.map(|it| (&it.endpoint.consul.id, it.service())),
            ))),
            ["checks"] => {
                let of_node = node_checks.iter().map(|it| Check::of_node(&self.agent.node.name, it));
                let all = instances
                    .flat_map(Instance::checks)
                    .filter(|it| !it.is_of_node())
                    .chain(of_node);
                Ok(json_response(&BTreeMap::from_iter(all.map(|it| (it.check_id, it)))))
            }
            ["service", id @ ..] => Ok(json_response(&with_id(&id.join("/"))?.service())),
            ["health", "service", rest] => match rest.split_once('/') {
                Some(("id", id)) => with_id(id).map(|it| with_status(it.endpoint.status(), &health_of(it))),
                Some(("name", name)) => {
                    let named = instances.filter(|it| it.service == name);
                    let worst = named.clone().map(|it| it.endpoint.status()).max();
                    let worst = worst.ok_or_else(|| unknown("service", name))?;
                    Ok(with_status(worst, &named.map(health_of).collect()))
                }
                _ => Err(self.call.no_route()),
            },
            _ => Err(self.call.no_route()),
        }
    }

    async fn local(&self) -> Result<Local, ApiError> {
        let Call { service, who, .. } = self.call;
        // An agent that has never reached its group knows no drains, and still has its own services to show.
        let copy = if service.has_copy() {
            Some(service.copy(who, ReadOptions::LOCAL).await?)
        } else {
            None
        };
        let (definitions, mut checks) = {
            let registry = self.agent.registry.borrow();
            (registry.definitions().clone(), registry.checks(Output::Latest))
        };
        let mut node_checks = checks.remove(&None).unwrap_or_default();
        let mut services = Vec::new();
        for (id, local) in &definitions.services {
            let (name, definition) = (self.section_of(&definitions, id)?, &local.definition);
            if who.may_read(name.as_str()) {
                let own = checks.remove(&Some(id.clone())).unwrap_or_default();
                let registered = definition.registration(&self.agent.node, [node_checks.clone(), own].concat());
                let drain = copy.as_ref().and_then(|copy| copy.sections.get(&*drain_name(&name)));
                let drain = drain.map(|it| it.section.value.decode().unwrap_or_default());
                let endpoint = ListedEndpoint::new(&definition.name, id, registered, drain.as_ref());
                services.extend(endpoint.map(|endpoint| (definition.name.clone(), endpoint)));
            }
        }
        if let Some(reason) = &definitions.node_maintenance {
            node_checks.push(Maintenance::Node.check("", reason));
        }
        if !who.may_read(ALL_SERVICES) && services.is_empty() {
            node_checks.clear();
        }
        Ok(Local { services, node_checks })
    }

    async fn write(&self, route: &[&str]) -> Result<(), ApiError> {
        let note = self.call.params.text("note").unwrap_or_default();
        match *route {
            ["service", "register"] => return self.register_service().await,
            ["service", "deregister", id] => self.deregister_service(id).await?,
            ["service", "maintenance", id] => self.set_service_maintenance(id).await?,
            ["maintenance"] => return self.set_node_maintenance().await,
            ["check", "register"] => self.register_check().await?,
            ["check", "deregister", id] => self.deregister_check(id).await?,
            ["check", "pass", id] => self.report(id, CheckStatus::Passing, note)?,
            ["check", "warn", id] => self.report(id, CheckStatus::Warning, note)?,
            ["check", "fail", id] => self.report(id, CheckStatus::Critical, note)?,
            ["check", "update", id] => {
                let mut fields = self.call.fields()?;
                let status = CheckStatus::from_word(&fields.required_text("Status")?);
                let status = status.ok_or_else(|| ApiError::invalid("Status is passing, warning or critical"))?;
                self.report(id, status, &fields.take::<String>("Output")?)?;
            }
            ["reload"] => {
                self.call.who.check_write(ALL_SERVICES)?;
                self.agent.reload().await?;
            }
            _ => return Err(self.call.no_route()),
        }
        self.settle().await;
        Ok(())
    }

    /// Saves the change, and waits a moment for it to reach the group, unless that is known to be down.
    async fn settle(&self) {
        self.agent.save_progress().await;
        if self.call.service.check_ready().is_ok() {
            self.agent.settle().await;
        }
    }

    fn section_of(&self, definitions: &Definitions, service_id: &str) -> Result<Name, ApiError> {
        definitions.service(service_id)?.section_name(&self.agent.node.name)
    }

    /// Fails unless the caller may change the service with this id, or with `None` the whole node.
    fn check_may_change(&self, definitions: &Definitions, service_id: Option<&str>) -> Result<(), ApiError> {
        match service_id {
            Some(id) => self.call.who.check_write(self.section_of(definitions, id)?.as_str()),
            None => self.call.who.check_write(ALL_SERVICES),
        }
    }

    /// Fails unless the check `id` exists, and the caller may change it.
    fn check_may_change_check(&self, definitions: &Definitions, id: &str) -> Result<(), ApiError> {
        let check = definitions.checks.get(id).ok_or_else(|| unknown("check", id))?;
        self.check_may_change(definitions, check.service_id.as_deref())
    }

    /// Fails if `check` would replace one that the caller may not change.
    fn check_may_replace(&self, definitions: &Definitions, check: &CheckDefinition) -> Result<(), ApiError> {
        if definitions.checks.contains_key(&check.id) {
            self.check_may_change_check(definitions, &check.id)?;
        }
        Ok(())
    }

    async fn register_service(&self) -> Result<(), ApiError> {
        let (service, checks) = LocalService::parse(self.call.fields()?, Origin::Api)?;
        let replaces_checks = self.call.params.switch("replace-existing-checks")?.unwrap_or(false);
        let id = service.definition.id.clone();
        let add = |definitions: &mut Definitions| {
            let is_new = !definitions.services.contains_key(&id);
            if !is_new {
                self.check_may_change(definitions, Some(&id))?;
            }
            checks
                .iter()
                .try_for_each(|check| self.check_may_replace(definitions, check))?;
            if replaces_checks {
                definitions.remove_checks_of(&id);
            }
            let name = definitions.add_service(&self.agent.node.name, service, checks)?;
            self.call.who.check_write(name.as_str())?;
            Ok((name, is_new))
        };
        let (name, is_new) = self.agent.edit(add).await?;
        self.settle().await;
        let Some(refusal) = self.refusal(|it| it == name.as_str() || it == drain_name(&name)) else {
            return Ok(());
        };
        if is_new {
            self.deregister_service(&id).await?;
        }
        Err(refusal)
    }

    async fn deregister_service(&self, id: &str) -> Result<(), ApiError> {
        let remove = |definitions: &mut Definitions| {
            self.check_may_change(definitions, Some(id))?;
            definitions.remove_service(id);
            Ok(())
        };
        self.agent.edit(remove).await
    }

    async fn register_check(&self) -> Result<(), ApiError> {
        let check = parse_check(self.call.fields()?, Origin::Api)?;
        let add = |definitions: &mut Definitions| {
            self.check_may_change(definitions, check.service_id.as_deref())?;
            self.check_may_replace(definitions, &check)?;
            definitions.add_check(check)
        };
        self.agent.edit(add).await
    }

    async fn deregister_check(&self, id: &str) -> Result<(), ApiError> {
        let remove = |definitions: &mut Definitions| {
            self.check_may_change_check(definitions, id)?;
            definitions.checks.remove(id);
            Ok(())
        };
        self.agent.edit(remove).await
    }

    fn report(&self, id: &str, status: CheckStatus, output: &str) -> Result<(), ApiError> {
        self.check_may_change_check(&self.agent.definitions(), id)?;
        self.agent
            .update(|registry, now| registry.report(id, status, output, now))
    }

    /// Returns the reason for the maintenance that the request starts, or `None` if it ends one.
    fn maintenance_reason(&self) -> Result<Option<&str>, ApiError> {
        let params = &self.call.params;
        let starts = params
            .switch("enable")?
            .ok_or_else(|| ApiError::invalid("give enable=true or enable=false"))?;
        let reason = params.text("reason").filter(|reason| !reason.is_empty());
        Ok(starts.then_some(reason.unwrap_or("maintenance")))
    }

    async fn set_service_maintenance(&self, id: &str) -> Result<(), ApiError> {
        let definitions = self.agent.definitions();
        let name = self.section_of(&definitions, id)?;
        self.call.who.check_write(&drain_name(&name))?;
        let (reason, node_reason) = (self.maintenance_reason()?, definitions.node_maintenance.as_deref());
        let cursor = maintenance::set_for_service(&self.agent.client, &name, reason, node_reason).await;
        let cursor = cursor.map_err(api_error)?;
        // The caller's next read of this agent's checks comes from the copy.
        self.call
            .service
            .copy(
                self.call.who,
                ReadOptions {
                    min_cursor: Some(cursor),
                    ..ReadOptions::LOCAL
                },
            )
            .await
            .map(drop)
    }

    async fn set_node_maintenance(&self) -> Result<(), ApiError> {
        self.call.who.check_write("drains")?;
        let reason = self.maintenance_reason()?;
        let set = |definitions: &mut Definitions| {
            definitions.node_maintenance = reason.map(Into::into);
            Ok(())
        };
        self.agent.edit(set).await?;
        self.settle().await;
        self.refusal(|name| name.starts_with("drains/")).map_or(Ok(()), Err)
    }

    /// Returns why the group refuses one of the agent's sections, among those whose names `select` takes.
    fn refusal(&self, select: impl Fn(&str) -> bool) -> Option<ApiError> {
        let refusals = &self.agent.published.borrow().refusals;
        refusals
            .iter()
            .find(|(name, _)| select(name))
            .map(|(_, error)| error.clone())
    }
}

fn health_of(instance: Instance<'_>) -> Value {
    let checks = Vec::from_iter(instance.checks());
    json!({"AggregatedStatus": instance.endpoint.status(), "Service": instance.service(), "Checks": checks})
}

/// Builds a response whose HTTP status says `status`, so that a load balancer can use it as a check.
fn with_status(status: CheckStatus, body: &Value) -> Response {
    let mut response = json_response(body);
    *response.status_mut() = match status {
        CheckStatus::Passing => StatusCode::OK,
        CheckStatus::Warning => StatusCode::TOO_MANY_REQUESTS,
        CheckStatus::Critical => StatusCode::SERVICE_UNAVAILABLE,
    };
    response
}
