//! What is registered on a host: its services and its checks.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};
use waypost_api::{Code, Name};

use super::checks::{CheckDefinition, Origin};
use crate::{
    consul::{Fields, ServiceDefinition},
    error::{ApiError, quoted},
    limits::MAX_AGENT_ITEMS,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct LocalService {
    pub(super) definition: ServiceDefinition,
    #[serde(skip)]
    pub(super) origin: Origin,
}

impl LocalService {
    /// Reads a service, and the checks inside it.
    pub(super) fn parse(mut fields: Fields, origin: Origin) -> Result<(Self, Vec<CheckDefinition>), ApiError> {
        let definition = ServiceDefinition::take(&mut fields, "Name")?;
        let described = fields.one_or_many("Check")?;
        fields.ignore(&["Token"]);
        fields.finish()?;
        let ServiceDefinition { id, name, .. } = &definition;
        let is_numbered = described.len() > 1;
        let mut checks: Vec<CheckDefinition> = Vec::new();
        for (number, fields) in (1..).zip(described) {
            let default_id = if is_numbered {
                format!("service:{id}:{number}")
            } else {
                format!("service:{id}")
            };
            let default_name = format!("Service '{name}' check");
            let check = CheckDefinition::parse(fields, origin, Some(id.clone()), &default_id, &default_name)?;
            if checks.iter().any(|other| other.id == check.id) {
                return Err(ApiError::invalid(format!(
                    "two checks have the id {}",
                    quoted(&check.id)
                )));
            }
            checks.push(check);
        }
        Ok((Self { definition, origin }, checks))
    }
}

/// Reads a check that stands alone. It is about the whole node, unless it names a service.
pub(super) fn parse_check(mut fields: Fields, origin: Origin) -> Result<CheckDefinition, ApiError> {
    let service_id: String = fields.take("ServiceID")?;
    let service_id = (!service_id.is_empty()).then_some(service_id);
    CheckDefinition::parse(fields, origin, service_id, "", "")
}

pub(super) fn unknown(kind: &str, id: &str) -> ApiError {
    ApiError::new(
        Code::NotFound,
        format!("Unknown {kind} ID {} on this agent", quoted(id)),
    )
}

/// Every check that names a service has that service here.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Definitions {
    /// The services, by id.
    pub(super) services: BTreeMap<String, Arc<LocalService>>,
    /// The checks, by id.
    pub(super) checks: BTreeMap<String, Arc<CheckDefinition>>,
    /// Why the whole node is in maintenance, if it is.
    pub(super) node_maintenance: Option<String>,
    /// The settings in the service files that are neither services nor checks, each after the path of its file.
    pub(super) ignored: Vec<String>,
}

impl Definitions {
    pub(super) fn service(&self, id: &str) -> Result<&ServiceDefinition, ApiError> {
        let service = self.services.get(id).ok_or_else(|| unknown("service", id))?;
        Ok(&service.definition)
    }

    /// Adds or replaces a service on the node `node`, and returns the name of its section. It keeps its other checks.
    pub(super) fn add_service(
        &mut self,
        node: &str,
        service: LocalService,
        checks: Vec<CheckDefinition>,
    ) -> Result<Name, ApiError> {
        let name = service.definition.section_name(node)?;
        self.services.insert(service.definition.id.clone(), service.into());
        self.check_size()?;
        checks.into_iter().try_for_each(|check| self.add_check(check))?;
        Ok(name)
    }

    pub(super) fn add_check(&mut self, check: CheckDefinition) -> Result<(), ApiError> {
        if let Some(id) = &check.service_id {
            self.service(id)?;
        }
        self.checks.insert(check.id.clone(), check.into());
        self.check_size()
    }

    fn check_size(&self) -> Result<(), ApiError> {
        if self.services.len().max(self.checks.len()) > MAX_AGENT_ITEMS {
            return Err(ApiError::too_large("this host", MAX_AGENT_ITEMS, "services, or checks"));
        }
        Ok(())
    }

    pub(super) fn remove_checks_of(&mut self, service_id: &str) {
        self.checks
            .retain(|_, check| check.service_id.as_deref() != Some(service_id));
    }

    pub(super) fn remove_service(&mut self, id: &str) {
        self.services.remove(id);
        self.remove_checks_of(id);
    }

    /// Puts `files` in the place of all that came from files. A file wins over the API where both have an id.
    pub(super) fn replace_files(&mut self, files: Self) {
        self.services.retain(|_, service| service.origin == Origin::Api);
        self.checks.retain(|_, check| check.origin == Origin::Api);
        self.ignored = files.ignored;
        self.services.extend(files.services);
        self.checks.extend(files.checks);
        let services = &self.services;
        self.checks
            .retain(|_, check| check.service_id.as_ref().is_none_or(|id| services.contains_key(id)));
    }
}
