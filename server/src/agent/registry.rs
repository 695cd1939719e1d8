//! The host's definitions, and the status of each check. It has no clock, and does no I/O.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    checks::{CheckDefinition, Kind},
    definitions::{Definitions, unknown},
};
use crate::{
    error::{ApiError, quoted},
    limits::MAX_CHECK_OUTPUT_BYTES,
    service::{CheckStatus, ListedCheck},
};

/// A new output with the same status is published at most this often, since it may hold the time.
const OUTPUT_INTERVAL: Duration = Duration::from_secs(60);
/// As in Consul, a critical service stays for at least this long.
const MIN_DEREGISTER_AFTER: Duration = Duration::from_secs(60);

struct CheckState {
    definition: Arc<CheckDefinition>,
    status: CheckStatus,
    output: String,
    /// When the status last changed.
    since: Instant,
    /// When a TTL check last heard from its program, or was registered.
    heard_at: Instant,
    /// Whether the status is a result, and not only the first status or the group's.
    has_result: bool,
    published_output: String,
    published_at: Instant,
}

impl CheckState {
    /// Sets the status, and returns whether there is something to publish.
    fn set(&mut self, status: CheckStatus, output: &str, now: Instant) -> bool {
        self.output = output[..output.floor_char_boundary(MAX_CHECK_OUTPUT_BYTES)].into();
        let has_changed = std::mem::replace(&mut self.status, status) != status;
        if has_changed {
            self.since = now;
            tracing::info!(
                check = self.definition.id,
                ?status,
                output = self.output,
                "a check has changed"
            );
        }
        let is_first = !std::mem::replace(&mut self.has_result, true) && self.published_output.is_empty();
        self.publish_output(has_changed || is_first, now) || has_changed
    }

    /// Publishes the output if it is new, and either `is_urgent` or due. Returns whether it did.
    fn publish_output(&mut self, is_urgent: bool, now: Instant) -> bool {
        let is_due = self.output != self.published_output && (is_urgent || now >= self.published_at + OUTPUT_INTERVAL);
        if is_due {
            self.published_output.clone_from(&self.output);
            self.published_at = now;
        }
        is_due
    }

    fn listed(&self, output: &str) -> ListedCheck {
        let CheckDefinition {
            id,
            name,
            notes,
            service_id,
            ..
        } = &*self.definition;
        ListedCheck {
            notes: notes.clone(),
            output: output.into(),
            of_node: service_id.is_none(),
            ..ListedCheck::new(id.clone(), name.clone(), self.status)
        }
    }
}

/// Which output of a check to show.
#[derive(Clone, Copy)]
pub(super) enum Output {
    Latest,
    Published,
}

/// The checks of each service by its id, and under `None` those of the node.
pub(super) type ChecksByService = BTreeMap<Option<String>, Vec<ListedCheck>>;

#[derive(Default)]
pub(super) struct Registry {
    definitions: Arc<Definitions>,
    /// One state for each check in `definitions`.
    states: BTreeMap<String, CheckState>,
    /// This rises with each change that the group should get.
    pub(super) revision: u64,
}

impl Registry {
    pub(super) fn definitions(&self) -> &Arc<Definitions> {
        &self.definitions
    }

    /// Replaces the definitions. A check that stays with its service keeps its status.
    pub(super) fn define(&mut self, definitions: Definitions, now: Instant) {
        let mut old = std::mem::take(&mut self.states);
        for (id, definition) in &definitions.checks {
            let state = match old.remove(id) {
                Some(state) if state.definition.service_id == definition.service_id => CheckState {
                    heard_at: if state.definition.kind == definition.kind {
                        state.heard_at
                    } else {
                        now
                    },
                    definition: definition.clone(),
                    ..state
                },
                _ => CheckState {
                    definition: definition.clone(),
                    status: definition.first_status,
                    output: String::new(),
                    since: now,
                    heard_at: now,
                    has_result: false,
                    published_output: String::new(),
                    published_at: now,
                },
            };
            self.states.insert(id.clone(), state);
        }
        self.definitions = Arc::new(definitions);
        self.revision += 1;
    }

    /// Goes on from the status that an earlier run of the agent has published, unless the check has a result already.
    pub(super) fn resume(&mut self, earlier: &ListedCheck) {
        if let Some(state) = self.states.get_mut(&earlier.id).filter(|state| !state.has_result) {
            state.status = earlier.status;
            state.output.clone_from(&earlier.output);
            state.published_output.clone_from(&earlier.output);
        }
    }

    /// Returns the checks whose last result was not a pass.
    pub(super) fn failures(&self) -> Vec<ListedCheck> {
        let failed = self
            .states
            .values()
            .filter(|it| it.has_result && it.status != CheckStatus::Passing);
        failed.map(|state| state.listed(&state.published_output)).collect()
    }

    /// Takes in one of an earlier run's [failures](Self::failures). It counts as a result, so the group's status does not replace it.
    pub(super) fn restore(&mut self, failure: &ListedCheck) {
        self.resume(failure);
        if let Some(state) = self.states.get_mut(&failure.id) {
            state.has_result = true;
        }
    }

    /// Takes in a result of the check `ran`, unless that has been replaced since.
    pub(super) fn record(&mut self, ran: &CheckDefinition, status: CheckStatus, output: &str, now: Instant) {
        if let Some(state) = self
            .states
            .get_mut(&ran.id)
            .filter(|state| state.definition.kind == ran.kind)
        {
            self.revision += u64::from(state.set(status, output, now));
        }
    }

    /// Takes in what a program says of its own TTL check.
    pub(super) fn report(&mut self, id: &str, status: CheckStatus, output: &str, now: Instant) -> Result<(), ApiError> {
        let state = self.states.get_mut(id).ok_or_else(|| unknown("check", id))?;
        if !matches!(state.definition.kind, Kind::Ttl(_)) {
            return Err(ApiError::invalid(format!(
                "the check {} has no TTL, so the agent runs it",
                quoted(id)
            )));
        }
        state.heard_at = now;
        self.revision += u64::from(state.set(status, output, now));
        Ok(())
    }

    /// Lets TTLs lapse, and returns the ids of the services that have been critical for too long.
    pub(super) fn advance(&mut self, now: Instant) -> Vec<String> {
        let mut overdue = Vec::new();
        for state in self.states.values_mut() {
            let has_lapsed = matches!(state.definition.kind, Kind::Ttl(ttl) if now >= state.heard_at + ttl);
            let has_changed = if has_lapsed && state.status != CheckStatus::Critical {
                state.set(CheckStatus::Critical, "TTL expired", now)
            } else {
                state.publish_output(false, now)
            };
            self.revision += u64::from(has_changed);
            if state.status == CheckStatus::Critical
                && let Some(limit) = state.definition.deregister_after
                && now >= state.since + limit.max(MIN_DEREGISTER_AFTER)
            {
                overdue.extend(state.definition.service_id.clone());
            }
        }
        overdue
    }

    pub(super) fn checks(&self, output: Output) -> ChecksByService {
        let mut checks = ChecksByService::new();
        for state in self.states.values() {
            let listed = state.listed(match output {
                Output::Latest => &state.output,
                Output::Published => &state.published_output,
            });
            checks
                .entry(state.definition.service_id.clone())
                .or_default()
                .push(listed);
        }
        checks
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::{
        super::{checks::Origin, definitions::LocalService},
        *,
    };

    const SECOND: Duration = Duration::from_secs(1);

    fn with_check(check: Value) -> Definitions {
        let fields = json!({"name": "web", "check": check}).as_object().unwrap().clone();
        let (service, checks) = LocalService::parse(fields.into(), Origin::Api).unwrap();
        let mut definitions = Definitions::default();
        definitions.add_service("n", service, checks).unwrap();
        definitions
    }

    fn published(registry: &Registry) -> (CheckStatus, String) {
        let check = registry
            .checks(Output::Published)
            .into_values()
            .flatten()
            .next()
            .unwrap();
        (check.status, check.output)
    }

    #[test]
    fn a_ttl_check_starts_critical_lapses_and_then_takes_its_service_away() {
        let start = Instant::now();
        let definitions = with_check(json!({"ttl": "10s", "deregister_critical_service_after": "90s"}));
        let mut registry = Registry::default();
        registry.define(definitions.clone(), start);
        assert_eq!(published(&registry).0, CheckStatus::Critical);
        registry
            .report("service:web", CheckStatus::Passing, "", start + 5 * SECOND)
            .unwrap();
        // Registering again neither resets the status nor stands for a sign of life.
        registry.define(definitions, start + 14 * SECOND);
        registry.advance(start + 14 * SECOND);
        assert_eq!(published(&registry).0, CheckStatus::Passing);
        registry.advance(start + 15 * SECOND);
        assert_eq!(published(&registry), (CheckStatus::Critical, "TTL expired".into()));
        assert!(registry.advance(start + 104 * SECOND).is_empty());
        assert_eq!(registry.advance(start + 105 * SECOND), ["web"]);
    }

    #[test]
    fn heartbeats_with_new_notes_are_published_once_a_minute_and_a_new_status_at_once() {
        let start = Instant::now();
        let mut registry = Registry::default();
        registry.define(with_check(json!({"ttl": "10s"})), start);
        let before = registry.revision;
        for second in 0..150 {
            let now = start + second * SECOND;
            registry
                .report("service:web", CheckStatus::Passing, &second.to_string(), now)
                .unwrap();
            registry.advance(now);
        }
        assert_eq!((registry.revision - before, published(&registry).1), (3, "120".into()));
        registry
            .report("service:web", CheckStatus::Warning, "hot", start + 150 * SECOND)
            .unwrap();
        assert_eq!(published(&registry), (CheckStatus::Warning, "hot".into()));
    }

    #[test]
    fn an_earlier_runs_status_stands_only_until_there_is_a_result() {
        let now = Instant::now();
        let earlier = ListedCheck::new("service:web".into(), String::new(), CheckStatus::Passing);
        let mut registry = Registry::default();
        registry.define(with_check(json!({"ttl": "10s"})), now);
        registry.resume(&earlier);
        assert_eq!(published(&registry).0, CheckStatus::Passing);
        registry.report("service:web", CheckStatus::Critical, "", now).unwrap();
        registry.resume(&earlier);
        assert_eq!(published(&registry).0, CheckStatus::Critical);
    }
}
