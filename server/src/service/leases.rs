//! Grants, renews, describes, lists and revokes leases.

use std::{ops::Bound, time::Duration};

use waypost_api::{Cursor, Lease, LeaseId, LeaseInfo, LeaseList, ListedLease, Written};

use super::{
    answers::{Answer, Source},
    reads::ReadOptions,
    request_key::RequestKey,
    session::Session,
};
use crate::{
    error::ApiError,
    limits::{LEASE_TTL, MAX_LEASES_PER_ENTRY},
    net::{random_bytes, random_id},
    runtime::blocking,
    state::{Action, ConsulSession, Data, Grant, LeaseIds},
};

/// Which leases to list.
pub(crate) struct LeaseQuery {
    /// The name of the token that took them, or `None` for any.
    pub(crate) owner: Option<String>,
    /// The page starts after this id.
    pub(crate) after: Option<LeaseId>,
    pub(crate) limit: usize,
}

/// A lease belongs to the token that took it. Only that token and admins may use it.
pub(crate) struct LeaseApi<'a>(pub(super) Session<'a>);

impl LeaseApi<'_> {
    pub(crate) async fn grant(&self, ttl_ms: u64, key: Option<RequestKey<'_>>) -> Result<(Cursor, Lease), ApiError> {
        if !LEASE_TTL.contains(&Duration::from_millis(ttl_ms)) {
            let [least, most] = [LEASE_TTL.start(), LEASE_TTL.end()].map(Duration::as_millis);
            return Err(ApiError::invalid(format!("ttl_ms must be from {least} to {most}")));
        }
        let id = format!("{:016x}", random_id().map_err(ApiError::no_randomness)?);
        self.take(
            Grant {
                id,
                ttl_ms,
                session: None,
            },
            key,
        )
        .await
    }

    /// Takes a lease that is a session of Consul's API. Its id has the form of a UUID, as Consul's do.
    pub(crate) async fn grant_session(
        &self,
        ttl: Duration,
        session: ConsulSession,
        key: RequestKey<'_>,
    ) -> Result<LeaseId, ApiError> {
        let random = u128::from_be_bytes(random_bytes().map_err(ApiError::no_randomness)?);
        let mut id = format!("{random:032x}");
        for at in [20, 16, 12, 8] {
            id.insert(at, '-');
        }
        let grant = Grant {
            id,
            ttl_ms: ttl.as_millis() as u64,
            session: Some(Box::new(session)),
        };
        Ok(self.take(grant, Some(key)).await?.1.id)
    }

    /// Returns the session `id`, if it exists. It waits for a quorum only if this member has not seen that lease.
    pub(crate) async fn session(&self, id: &LeaseId) -> Result<Option<Box<ConsulSession>>, ApiError> {
        let member = self.0.member;
        if !member.applied().peek().leases.contains_key(id) {
            member.confirm(self.0.who).await?;
        }
        member.check_lease_owner(self.0.who, id).await?;
        Ok(member.applied().peek().leases.get(id).and_then(|it| it.session.clone()))
    }

    /// Returns the caller's sessions, or all for an admin, as `encode` writes them.
    pub(crate) async fn sessions(
        &self,
        encode: impl Fn(&[(&LeaseId, &ConsulSession)]) -> Vec<u8> + Send + Sync + 'static,
    ) -> Result<Answer<Vec<u8>>, ApiError> {
        let leases = self.0.member.applied().peek().leases.clone();
        let who = self.0.who.clone();
        let work = move |_: &_| {
            let own = leases.iter().filter(|(_, it)| who.is_admin() || it.owner == who.name());
            let sessions = own.filter_map(|(id, it)| Some((id, it.session.as_deref()?)));
            Ok(encode(&Vec::from_iter(sessions)))
        };
        self.0.answers.build(self.0.who, Source::Memory, None, work).await
    }

    async fn take(&self, grant: Grant, key: Option<RequestKey<'_>>) -> Result<(Cursor, Lease), ApiError> {
        let ttl_ms = grant.ttl_ms;
        let key = key.map(|key| key.for_caller(self.0.who));
        let outcome = self.0.member.write(self.0.who, key, Action::Grant(grant)).await?;
        // The id comes from the outcome, because a repeat must get the lease that its first attempt made.
        Ok((outcome.cursor(), Lease::new(outcome.lease.as_str().into(), ttl_ms)))
    }

    pub(crate) async fn renew(&self, id: LeaseId) -> Result<(Cursor, Lease), ApiError> {
        self.0.member.check_lease_owner(self.0.who, &id).await?;
        let time = self.0.member.lease_time(&id, true).await?;
        Ok((self.0.member.cursor(), Lease::new(id, time.ttl_ms)))
    }

    /// Describes a lease. Only the leader knows the time that is left, so this needs a quorum whatever `read` says.
    pub(crate) async fn get(
        &self,
        id: LeaseId,
        read: ReadOptions,
        encode: fn(&LeaseInfo) -> Vec<u8>,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        self.0.member.check_lease_owner(self.0.who, &id).await?;
        self.0.snapshot(read).await?;
        let data = self.0.member.applied().data();
        let time = self.0.member.lease_time(&id, false).await?;
        let cursor = data.cursor;
        let work = move |_: &_| {
            let sections = data.sections_of(&id).cloned().collect();
            Ok(encode(&LeaseInfo::new(
                Lease::new(id.clone(), time.ttl_ms),
                time.remaining_ms,
                sections,
            )))
        };
        Ok((
            cursor,
            self.0.answers.build(self.0.who, Source::Memory, None, work).await?,
        ))
    }

    /// Lists one page of the leases for an admin, and returns it as `encode` writes it.
    pub(crate) async fn list(
        &self,
        query: LeaseQuery,
        read: ReadOptions,
        encode: fn(&LeaseList) -> Vec<u8>,
    ) -> Result<(Cursor, Answer<Vec<u8>>), ApiError> {
        self.0.who.check_admin()?;
        self.0.snapshot(read).await?;
        let data = self.0.member.applied().data();
        let cursor = data.cursor;
        let work = move |_: &_| Ok(encode(&page(&data, &query)));
        Ok((
            cursor,
            self.0.answers.build(self.0.who, Source::Memory, None, work).await?,
        ))
    }

    /// Ends every lease that the token `owner` has now, for an admin. They end in batches, so other writes get their turns.
    pub(crate) async fn revoke_all_of(&self, owner: String, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        let Session { member, who, .. } = self.0;
        who.check_admin()?;
        let key = key.map(|key| key.for_caller(who));
        if let Some(first) = member.recall(who, key).await? {
            return Ok(Written::new(first.cursor(), true));
        }
        member.confirm(who).await?;
        let leases = member.applied().peek().leases.clone();
        let ids: Vec<LeaseId> = blocking(move || {
            leases
                .iter()
                .filter(|(_, lease)| lease.owner == owner)
                .map(|(id, _)| id.clone())
                .collect()
        })
        .await;
        let mut written = Written::new(member.cursor(), !ids.is_empty());
        for batch in ids.chunks(MAX_LEASES_PER_ENTRY) {
            let ids = batch.iter().map(LeaseId::to_string).collect();
            written.cursor = member
                .write(who, None, Action::RevokeLeases(LeaseIds { ids }))
                .await?
                .cursor();
        }
        if written.changed && key.is_some() {
            // The leases have ended, even if that cannot be recorded under the key.
            let _ = member.write(who, key, Action::Mark(true)).await;
        }
        written.leases = Some(ids.len() as u64);
        Ok(written)
    }

    pub(crate) async fn revoke(&self, id: LeaseId, key: Option<RequestKey<'_>>) -> Result<Written, ApiError> {
        self.0.member.check_lease_owner(self.0.who, &id).await?;
        let key = key.map(|key| key.for_caller(self.0.who));
        let outcome = self
            .0
            .member
            .write(self.0.who, key, Action::Revoke(id.to_string()))
            .await?;
        Ok(Written::new(outcome.cursor(), outcome.changed))
    }
}

fn page(data: &Data, query: &LeaseQuery) -> LeaseList {
    let start = query.after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
    let all = data.leases.range::<_, LeaseId>((start, Bound::Unbounded));
    let mut matching = all.filter(|(_, lease)| query.owner.as_ref().is_none_or(|owner| lease.owner == *owner));
    let listed = matching.by_ref().take(query.limit).map(|(id, lease)| {
        let section_count = data.sections_of(id).count() as u64;
        ListedLease::new(Lease::new(id.clone(), lease.ttl_ms), lease.owner.clone(), section_count)
    });
    LeaseList::new(data.cursor, listed.collect(), matching.next().is_some())
}
