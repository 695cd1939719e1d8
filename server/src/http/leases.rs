//! `/v1/leases`

use std::time::Duration;

use axum::{
    body::Body,
    extract::State,
    http::{Uri, request::Parts},
};
use serde::Deserialize;
use utoipa::ToSchema;
use waypost_api::{Json, Lease, LeaseId, LeaseInfo, Written};

use super::{
    Answer, OnMember,
    body::{fields, receive, receive_nothing},
    caller::Caller,
    query::{Query, path_id},
    read::ReadOptions,
    respond,
    write::run,
};
use crate::{
    limits::{LEASE_TTL, WRITE_MIN_BYTES},
    refusal::Refusal,
    security::random_id,
    state::{Action, Grant},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LeaseRequest {
    /// How long the lease lasts after each renewal: from 1 s to 24 h.
    #[schema(minimum = 1000, maximum = 86_400_000)]
    ttl_ms: u64,
}

fn id(uri: &Uri) -> LeaseId {
    path_id(uri).into()
}

/// Take a lease
#[utoipa::path(post, path = "/v1/leases", tag = "leases", operation_id = "grant_lease",
    params(("Idempotency-Key" = Option<String>, Header)),
    request_body = LeaseRequest,
    responses((status = 200, description = "The lease.", body = Lease)))]
pub(super) async fn grant(State(app): OnMember, request: Parts, body: Body) -> Answer {
    Query::parse(&request.uri)?.finish()?;
    let body = receive(&app, body, WRITE_MIN_BYTES).await?;
    let LeaseRequest { ttl_ms } = fields("the request", Json::parse(&body.bytes)?.as_str())?;
    if !LEASE_TTL.contains(&Duration::from_millis(ttl_ms)) {
        return Err(Refusal::invalid(format!(
            "ttl_ms must be from {} to {}",
            LEASE_TTL.start().as_millis(),
            LEASE_TTL.end().as_millis()
        )));
    }
    let id = format!("{:016x}", random_id().map_err(|error| Refusal::unavailable(&error.to_string()))?);
    let outcome = run(&app, &request, &body, Action::Grant(Grant { id, ttl_ms })).await?;
    Ok(respond::json(outcome.cursor(), &Lease::new(outcome.lease.as_str().into(), ttl_ms)))
}

/// Renew a lease
///
/// It then lasts at least its TTL from when this was sent.
#[utoipa::path(post, path = "/v1/leases/{id}/renew", tag = "leases", operation_id = "renew_lease",
    params(("id" = String, Path)),
    responses((status = 200, description = "The lease.", body = Lease)))]
pub(super) async fn renew(State(app): OnMember, request: Parts, body: Body) -> Answer {
    receive_nothing(&app, &request, body).await?;
    Caller::of(&request)?.need_lease(&app, &id(&request.uri)).await?;
    let (lease, _) = app.group.lease(&id(&request.uri), true).await?;
    Ok(respond::json(app.feed.view().cursor, &lease))
}

/// Describe a lease
///
/// Only the leader knows the time that is left, so this needs a quorum whatever `consistency` says.
#[utoipa::path(get, path = "/v1/leases/{id}", tag = "leases", operation_id = "get_lease",
    params(("id" = String, Path), ReadOptions),
    responses((status = 200, description = "The lease and its sections.", body = LeaseInfo)))]
pub(super) async fn get(State(app): OnMember, caller: Caller, uri: Uri) -> Answer {
    let read = ReadOptions::alone(&uri)?;

    caller.need_lease(&app, &id(&uri)).await?;
    read.view(&app, &caller).await?;
    let data = app.group.data();
    let (lease, remaining_ms) = app.group.lease(&id(&uri), false).await?;
    let sections = data.sections_of(&lease.id).cloned().collect();
    Ok(respond::json(data.cursor, &LeaseInfo::new(lease, remaining_ms, sections)))
}

/// End a lease now
#[utoipa::path(delete, path = "/v1/leases/{id}", tag = "leases", operation_id = "revoke_lease",
    params(("id" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It has ended. `changed` says whether any sections went with it.", body = Written)))]
pub(super) async fn revoke(State(app): OnMember, request: Parts, body: Body) -> Answer {
    let body = receive_nothing(&app, &request, body).await?;
    Caller::of(&request)?.need_lease(&app, &id(&request.uri)).await?;
    let outcome = run(&app, &request, &body, Action::Revoke(id(&request.uri).to_string())).await?;
    Ok(respond::json(outcome.cursor(), &Written::new(outcome.cursor(), outcome.changed)))
}
