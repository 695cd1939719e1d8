//! Which instance of a replicaset is its master.
//!
//! Members record each change of master by these rules, and must all record the same. So a change to the rules needs a
//! new feature level.

use super::{Alert, AlertCode, MasterSource};
use crate::InstanceRole;

/// What the reports, the claim and the topology say about one replicaset's master.
#[derive(Default)]
pub(super) struct Evidence<'a> {
    /// Each reporting instance, with its role and its term.
    pub(super) reports: Vec<(&'a str, InstanceRole, Option<u64>)>,
    /// The claimed instance, and the claim's term.
    pub(super) claim: Option<(String, u64)>,
    /// The master that the topology names.
    pub(super) declared: Option<String>,
}

pub(super) struct Resolution {
    pub(super) term: u64,
    pub(super) master: Option<String>,
    pub(super) source: Option<MasterSource>,
    /// The instance that the claim or the topology names, if no instance reports master at the term.
    pub(super) appointed: Option<String>,
}

/// Finds the term and the master of the replicaset `name`. Where the evidence allows two masters, there is none:
/// writes that wait are better than writes that are lost.
pub(super) fn resolve(
    name: &str,
    evidence: &Evidence<'_>,
    has_instance: impl Fn(&str) -> bool,
    alerts: &mut Vec<Alert>,
) -> Resolution {
    let mut alert =
        |code, instance: Option<&str>, message| alerts.push(Alert::new(code, Some(name), instance, message));
    let claim = evidence.claim.as_ref().map(|(instance, term)| (&**instance, *term));
    let term = evidence
        .reports
        .iter()
        .filter_map(|(.., term)| *term)
        .chain(claim.map(|(_, term)| term))
        .max()
        .unwrap_or(0);

    let mut masters = Vec::new();
    for &(instance, _, own_term) in evidence
        .reports
        .iter()
        .filter(|(_, role, _)| *role == InstanceRole::Master)
    {
        let own_term = own_term
            .or(claim.filter(|(claimed, _)| *claimed == instance).map(|(_, term)| term))
            .unwrap_or(0);
        if own_term == term {
            masters.push(instance);
        } else {
            alert(
                AlertCode::StaleMaster,
                Some(instance),
                format!("{instance} reports master at term {own_term}, and {name} is at term {term}"),
            );
        }
    }

    let mut appointed = None;
    let master = match masters[..] {
        [only] => {
            if let Some(declared) = evidence.declared.as_deref().filter(|declared| *declared != only) {
                alert(
                    AlertCode::ConfigOutdated,
                    Some(only),
                    format!("{only} is the master of {name}, and the topology names {declared}"),
                );
            }
            Some((only, MasterSource::Reported))
        }
        [] => {
            let claimed = match claim {
                Some((instance, claim_term)) if claim_term == term => Some(instance),
                _ => None,
            };
            // The topology has no term, so it counts only until something else has one.
            let candidate = match (claimed, evidence.declared.as_deref()) {
                (Some(instance), _) => Some((instance, MasterSource::Claimed)),
                (None, Some(instance)) if term == 0 => Some((instance, MasterSource::Declared)),
                (None, _) => None,
            };
            appointed = candidate.map(|(instance, _)| instance.into());
            let may_lead = |instance| {
                let denies_it =
                    |(name, role, _): &(&str, InstanceRole, _)| *name == instance && *role != InstanceRole::Master;
                has_instance(instance) && !evidence.reports.iter().any(denies_it)
            };
            let master = candidate.filter(|(instance, _)| may_lead(*instance));
            if master.is_none() {
                // Routers learn from this alert which instance is about to be promoted.
                let cause = match claimed {
                    Some(instance) if has_instance(instance) => {
                        format!(": {instance} is claimed at term {term}, and does not report master")
                    }
                    Some(instance) => {
                        format!(": {instance} is claimed at term {term}, and is not one of its instances")
                    }
                    None => String::new(),
                };
                alert(AlertCode::NoMaster, claimed, format!("{name} has no master{cause}"));
            }
            master
        }
        _ => {
            alert(
                AlertCode::MultipleMasters,
                None,
                format!("{} each report master of {name} at term {term}", masters.join(" and ")),
            );
            None
        }
    };
    Resolution {
        term,
        master: master.map(|(instance, _)| instance.into()),
        source: master.map(|(_, source)| source),
        appointed,
    }
}
