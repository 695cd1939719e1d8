//! Decides which lease or session holds a section after a put, and what else Consul's API records about it.
//!
//! A session is a lease. If it deletes its keys, they go with it as leased sections do. If it releases them, they are
//! ordinary sections that name it in their [`ConsulKey`].

use waypost_api::{Code, ConsulKey, LeaseId, Section};

use super::{
    data::Data,
    txn::{KeyWrite, TxnOp},
};
use crate::error::ApiError;

/// Sets the holder and the Consul record of `new`, which `op` puts over `present`. It fails if the op's lock is refused.
pub(super) fn settle(data: &Data, op: &TxnOp, present: Option<&Section>, new: &mut Section) -> Result<(), ApiError> {
    let old_lease = present.and_then(|section| section.lease.as_ref());
    let is_session = |id| data.leases.get(id).is_some_and(|lease| lease.session.is_some());
    // A put takes a section from its lease. Locks are advisory, so no put takes one from a session.
    let keeps_lease = op.is_patch() || op.key.is_some() || old_lease.is_some_and(is_session);
    new.lease = match &op.lease {
        Some(id) => Some(id.as_str().into()),
        None if keeps_lease => old_lease.cloned(),
        None => None,
    };
    let Some(write) = &op.key else {
        new.consul = present.and_then(|section| section.consul.clone());
        if let (Some(key), Some(_)) = (&mut new.consul, &op.lease) {
            key.session = None;
        }
        return Ok(());
    };
    let mut key = present.map_or(ConsulKey::created_at(new.version), ConsulKey::of);
    key.flags = write.flags;
    lock(data, write, present, new, &mut key)?;
    if key != ConsulKey::created_at(new.version) {
        new.consul = Some(Box::new(key));
    }
    Ok(())
}

fn lock(
    data: &Data,
    write: &KeyWrite,
    present: Option<&Section>,
    new: &mut Section,
    key: &mut ConsulKey,
) -> Result<(), ApiError> {
    let holder = present.and_then(Section::holder).map(LeaseId::as_str);
    let refusal = |why: &str| ApiError::new(Code::VersionMismatch, format!("{:?} {why}", new.name));
    if let Some(session) = &write.acquire {
        if data.lock_delays.is_delayed(new.name.as_str(), data.elapsed_ms()) {
            return Err(refusal("is in its lock-delay"));
        }
        let id = LeaseId::from(&**session);
        let lease = data.leases.get(&id).ok_or_else(|| ApiError::no_lease(session))?;
        match holder {
            Some(holder) if holder == session => return Ok(()),
            Some(_) => return Err(refusal("is locked by another session")),
            None => key.locks += 1,
        }
        if lease.session.as_ref().is_some_and(|session| !session.deletes_keys) {
            key.session = Some(id);
        } else {
            new.lease = Some(id);
        }
    } else if let Some(session) = &write.release {
        if holder != Some(session) {
            return Err(refusal("is not locked by that session"));
        }
        new.lease = None;
        key.session = None;
    } else {
        // Consul starts the count again at a plain put.
        key.locks = 0;
    }
    Ok(())
}

/// Whether `old` and `new` have the same holder and the same Consul record.
pub(super) fn are_same(old: &Section, new: &Section) -> bool {
    old.lease == new.lease && new.consul.as_ref().is_none_or(|key| **key == ConsulKey::of(old))
}

/// Returns the version `version` of a section whose session has ended, and has released it.
pub(super) fn released(section: &Section, version: u64) -> Section {
    let mut released = section.clone();
    released.version = version;
    if let Some(key) = &mut released.consul {
        key.session = None;
    }
    released
}
