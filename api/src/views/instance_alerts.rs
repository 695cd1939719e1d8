//! Raises the alerts about the states of a replicaset's instances.

use super::{Alert, AlertCode, Replicaset, cluster_inputs::ClusterInputs};
use crate::{InstanceRole, InstanceState, Report};

/// Adds the alerts of the replicaset `name`. `appointed` is the instance that is meant to be its master, if none reports
/// that it is.
pub(super) fn raise(
    name: &str,
    replicaset: &Replicaset,
    appointed: Option<&str>,
    inputs: &ClusterInputs,
    alerts: &mut Vec<Alert>,
) {
    let mut alert =
        |code, instance: Option<&str>, message| alerts.push(Alert::new(code, Some(name), instance, message));
    let reports = || replicaset.instances.keys().filter_map(|id| inputs.reports.get(id));

    if let Some(claimed) = &replicaset.claim
        && !replicaset.instances.contains_key(claimed)
    {
        let message = format!("the claim of {name} names {claimed}, which is not one of its instances");
        alert(AlertCode::UnknownClaim, Some(claimed), message);
    }
    if let Some(why) = reports().find_map(|report| report.blocked.as_ref()) {
        alert(
            AlertCode::FailoverBlocked,
            None,
            format!("{name} needs attention: {why}"),
        );
    }
    let replicas = reports().filter(|report| report.role == InstanceRole::Replica).count();
    let are_the_rest_replicas = replicas > 0
        && replicas + 1 == replicaset.instances.len()
        && appointed.is_none()
        && replicaset.claim.is_none()
        && replicaset.failover.is_none();
    for (id, instance) in &replicaset.instances {
        let mut alert = |code, problem: &str| alert(code, Some(id), format!("{id} {problem}"));
        let cause = || {
            instance
                .detail
                .as_ref()
                .map(|detail| format!(": {detail}"))
                .unwrap_or_default()
        };
        if !instance.declared && inputs.topology.is_some() {
            alert(AlertCode::UndeclaredInstance, "reports, and is not in the topology");
        }
        match instance.state {
            InstanceState::Down if appointed == Some(id) => {
                alert(
                    AlertCode::MasterDown,
                    &format!("should be the master of {name}, and is down{}", cause()),
                );
            }
            InstanceState::Down => alert(AlertCode::InstanceDown, &format!("is down{}", cause())),
            InstanceState::Unknown => {
                if !inputs.reports.is_empty() {
                    alert(AlertCode::NotReporting, "is in the topology, and does not report");
                }
                let follows_it = |report: &Report| {
                    let declared = inputs.declaration(id).map(|declared| &declared.address);
                    report.upstream.is_some() && report.upstream.as_ref() == declared
                };
                if replicaset.master.as_ref() == Some(id) {
                    let problem = format!("is the master of {name}, and nobody reports whether it is alive");
                    alert(AlertCode::MasterNotReporting, &problem);
                } else if replicaset.master.is_none() && (reports().any(follows_it) || are_the_rest_replicas) {
                    alert(
                        AlertCode::MasterNotReporting,
                        "seems to be the master, and nobody reports for it",
                    );
                }
            }
            _ if instance.detail.is_some() => alert(AlertCode::NotReplicating, &format!("has a problem{}", cause())),
            _ => {}
        }
    }
}
