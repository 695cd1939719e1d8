//! Runs the checks of the registry, and lets its time pass.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::time::{MissedTickBehavior, interval};
use tokio_util::task::AbortOnDropHandle;

use super::{
    checks::{ActiveCheck, CheckDefinition, Kind},
    definitions::Definitions,
    host::Agent,
};
use crate::{runtime::blocking, service::CheckStatus, tools::register::Health};

/// How late a TTL may lapse.
const TICK: Duration = Duration::from_millis(250);

/// The task of each active check, by the check's id, with the definition that it runs.
type Tasks = BTreeMap<String, (Arc<CheckDefinition>, AbortOnDropHandle<()>)>;

pub(super) async fn run(agent: Arc<Agent>) {
    let mut changes = agent.registry.subscribe();
    let mut ticks = interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut tasks = Tasks::new();
    changes.mark_changed();
    loop {
        tokio::select! {
            _ = changes.changed() => {
                start_and_stop(&agent, &mut tasks);
                agent.save_progress().await;
            }
            _ = ticks.tick() => {
                for id in agent.update(|registry, now| registry.advance(now)) {
                    deregister(&agent, &id).await;
                }
            }
        }
    }
}

fn start_and_stop(agent: &Arc<Agent>, tasks: &mut Tasks) {
    let definitions = agent.definitions();
    tasks.retain(|id, (running, _)| definitions.checks.get(id) == Some(running));
    for (id, definition) in &definitions.checks {
        if let Kind::Active(active) = &definition.kind
            && !tasks.contains_key(id)
        {
            let task = tokio::spawn(keep_checking(agent.clone(), definition.clone(), active.clone()));
            tasks.insert(id.clone(), (definition.clone(), AbortOnDropHandle::new(task)));
        }
    }
}

async fn deregister(agent: &Arc<Agent>, id: &str) {
    let remove = |definitions: &mut Definitions| {
        definitions.remove_service(id);
        Ok(())
    };
    if agent.edit(remove).await.is_ok() {
        tracing::warn!(
            service = id,
            "deregistered, because a check has been critical for too long"
        );
    }
}

async fn keep_checking(agent: Arc<Agent>, definition: Arc<CheckDefinition>, active: ActiveCheck) {
    let record = |status, output: &str| agent.update(|registry, now| registry.record(&definition, status, output, now));
    let ActiveCheck {
        timeout, rise, fall, ..
    } = active;
    let mut ticks = interval(active.interval);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut check = match blocking(move || active.build()).await {
        Ok(check) => check,
        Err(error) => return record(CheckStatus::Critical, &format!("{error:#}")),
    };
    // A warning counts as a pass, which has found a reason.
    let mut health = Health::<Option<String>>::new(rise, fall);
    loop {
        ticks.tick().await;
        health.record(match check.run(timeout).await {
            Ok(()) => Ok(None),
            Err(failure) if failure.is_warning => Ok(Some(failure.reason)),
            Err(failure) => Err(failure.reason),
        });
        match &health.verdict {
            Some(Ok(None)) => record(CheckStatus::Passing, ""),
            Some(Ok(Some(reason))) => record(CheckStatus::Warning, reason),
            Some(Err(reason)) if health.is_settled => record(CheckStatus::Critical, reason),
            _ => {}
        }
    }
}
