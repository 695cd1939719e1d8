//! The replicated part of leases: which exist, and what is deleted when one ends. Only the leader times them.

use std::time::Duration;

use waypost_api::{Change, DeleteReason, LeaseId};

use super::{
    command::{Grant, LeaseCheckpoint, LeaseIds},
    holds,
    outcome::Outcome,
    quota,
    records::Lease,
    sections::Origin,
    update::Update,
};
use crate::error::ApiError;

pub(super) fn grant(update: &mut Update<'_>, grant: Grant, owner: String) -> Result<Outcome, ApiError> {
    let Grant {
        id,
        ttl_ms,
        mut session,
    } = grant;
    quota::check_lease(update.data, update.context, &owner)?;
    let lease_id = LeaseId::from(&*id);
    if update.data.leases.contains_key(&lease_id) {
        return Err(ApiError::unavailable("the id that was drawn for the lease is taken"));
    }
    if let Some(session) = &mut session {
        session.created = update.data.cursor.commit();
    }
    update.set_lease(
        lease_id,
        Some(Lease {
            ttl_ms,
            owner,
            remaining_ms: None,
            session,
        }),
    );
    let mut outcome = update.outcome(false);
    outcome.lease = id;
    Ok(outcome)
}

/// Ends a lease, and deletes its sections in one commit, whatever their fences. A session may release them instead.
pub(super) fn end(
    update: &mut Update<'_>,
    id: &LeaseId,
    reason: DeleteReason,
    mut origin: Origin,
) -> Result<Outcome, ApiError> {
    let data = &update.data;
    let Lease {
        ttl_ms, owner, session, ..
    } = data.leases.get(id).ok_or_else(|| ApiError::no_lease(id.as_str()))?;
    let cause = if reason == DeleteReason::LeaseExpired {
        let ttl = humantime::format_duration(Duration::from_millis(*ttl_ms));
        format!("{owner} did not renew its lease of {ttl}")
    } else {
        "its lease was revoked".into()
    };
    let version = data.cursor.commit() + 1;
    let mut changes = Vec::new();
    for section in data.sections_of(id).filter_map(|name| data.section(name.as_str())) {
        if section.lease.is_some() {
            let mut change = Change::delete(section.name.clone(), version, section.version);
            change.reason = Some(reason);
            changes.push(change);
        } else {
            origin.note.get_or_insert_with(|| format!("unlocked: {cause}"));
            changes.push(Change::put(holds::released(section, version), section.version));
        }
    }
    if let Some(delay_ms @ 1..) = session.as_ref().map(|session| session.lock_delay_ms) {
        changes
            .iter()
            .for_each(|change| update.delay_lock(&change.name, delay_ms));
    }
    update.set_lease(id.clone(), None);
    Ok(update.commit(changes, origin, &cause))
}

/// Revokes those of `leases` that still exist, each in a commit of its own.
pub(super) fn revoke_all(update: &mut Update<'_>, leases: &LeaseIds, origin: &Origin) -> Outcome {
    for id in &leases.ids {
        let _ = end(
            update,
            &LeaseId::from(&**id),
            DeleteReason::LeaseRevoked,
            origin.clone(),
        );
    }
    update.outcome(true)
}

/// Expires leases, and records the remaining time of others. `log_term` is the Raft term of the entry.
///
/// A checkpoint of any other term is void. Its leader has been replaced since, and cannot know of the renewals that its
/// successor took.
pub(super) fn apply_checkpoint(
    update: &mut Update<'_>,
    log_term: u64,
    checkpoint: LeaseCheckpoint,
) -> Result<Outcome, ApiError> {
    if checkpoint.term != log_term {
        return Err(ApiError::unavailable("the leader has changed"));
    }
    for id in checkpoint.expire.iter().map(|id| LeaseId::from(&**id)) {
        if let Some(lease) = update.data.leases.get(&id) {
            let origin = Origin {
                time_ms: update.context.time_ms,
                author: lease.owner.clone(),
                note: None,
            };
            end(update, &id, DeleteReason::LeaseExpired, origin)?;
            update.output.leases_expired += 1;
        }
    }
    for time in checkpoint.times {
        let id = LeaseId::from(&*time.id);
        if let Some(lease) = update.data.leases.get(&id) {
            let lease = Lease {
                remaining_ms: time.remaining_ms,
                ..lease.clone()
            };
            update.set_lease(id, Some(lease));
        }
    }
    Ok(update.outcome(false))
}
