//! `/v1/leases`

use axum::{
    body::Body,
    extract::State,
    http::{Uri, request::Parts},
};
use serde::Deserialize;
use utoipa::ToSchema;
use waypost_api::{Json, Lease, LeaseInfo, LeaseList, Written};

use super::{
    app::{AppState, HttpResult},
    body::{fields, receive, receive_nothing},
    headers::request_key,
    query::{Query, path_id},
    read::ReadParams,
    respond,
};
use crate::{
    error::ApiError,
    limits::{MAX_LISTED_LEASES, SMALL_BODY_BYTES},
    service::{Class, LeaseQuery, Principal},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LeaseRequest {
    /// How long the lease lasts after each renewal: from 1 s to 24 h.
    #[schema(minimum = 1000, maximum = 86_400_000)]
    ttl_ms: u64,
}

/// Take a lease
#[utoipa::path(post, path = "/v1/leases", tag = "leases", operation_id = "grant_lease",
    params(("Idempotency-Key" = Option<String>, Header)),
    request_body = LeaseRequest,
    responses((status = 200, description = "The lease.", body = Lease)))]
pub(super) async fn grant(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    Query::parse(&request.uri)?.finish()?;
    let body = receive(&app, &who, &request, body, SMALL_BODY_BYTES).await?;
    let LeaseRequest { ttl_ms } = fields("the request", Json::parse(&body.bytes)?.as_str())?;
    let (cursor, lease) = app
        .service
        .leases(&who)?
        .grant(ttl_ms, request_key(&request, &body.bytes)?)
        .await?;
    Ok(respond::json(cursor, &lease))
}

/// Renew a lease
///
/// It then lasts at least its TTL from when this was sent.
#[utoipa::path(post, path = "/v1/leases/{id}/renew", tag = "leases", operation_id = "renew_lease",
    params(("id" = String, Path)),
    responses((status = 200, description = "The lease.", body = Lease)))]
pub(super) async fn renew(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let _admitted = receive_nothing(&app, &who, &request, body).await?;
    let (cursor, lease) = app.service.leases(&who)?.renew(path_id(&request.uri).into()).await?;
    Ok(respond::json(cursor, &lease))
}

/// Describe a lease
///
/// Only the leader knows the time that is left, so this needs a quorum whatever `consistency` says.
#[utoipa::path(get, path = "/v1/leases/{id}", tag = "leases", operation_id = "get_lease",
    params(("id" = String, Path), ReadParams),
    responses((status = 200, description = "The lease and its sections.", body = LeaseInfo)))]
pub(super) async fn get(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let read = ReadParams::alone(&uri)?;
    // This goes to the leader as a renewal does, but must not take the room of one.
    let _permit = app.service.admission().admit(&who, Class::Ordinary)?;
    let lease = app
        .service
        .leases(&who)?
        .get(path_id(&uri).into(), read, respond::json_line)
        .await?;
    Ok(respond::encoded(lease))
}

/// List the leases
///
/// It needs an admin.
#[utoipa::path(get, path = "/v1/leases", tag = "leases", operation_id = "list_leases",
    params(
        ("owner" = Option<String>, Query, description = "Only the leases of the token with this name."),
        ("after" = Option<String>, Query, description = "The last id of the page before."),
        ("limit" = Option<u64>, Query, description = "The most leases; 1,000 if not given.", minimum = 1, maximum = 10_000),
        ReadParams,
    ),
    responses((status = 200, description = "One page of leases, sorted by id.", body = LeaseList)))]
pub(super) async fn list(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let mut query = Query::parse(&uri)?;
    let wanted = LeaseQuery {
        owner: query.text("owner")?,
        after: query.parsed("after", str::parse)?,
        limit: query.number("limit", 1..=MAX_LISTED_LEASES)?.unwrap_or(1000) as usize,
    };
    let read = ReadParams::finish(query)?;
    Ok(respond::encoded(
        app.service.leases(&who)?.list(wanted, read, respond::json_line).await?,
    ))
}

/// End all leases of a token
///
/// It needs an admin. Each lease ends in a commit of its own, so repeat a request that fails partway.
#[utoipa::path(delete, path = "/v1/leases", tag = "leases", operation_id = "revoke_leases",
    params(
        ("owner" = String, Query, description = "The name of the token, which may have been revoked."),
        ("Idempotency-Key" = Option<String>, Header),
    ),
    responses((status = 200, description = "They have ended. `leases` says how many, except in a repeat.", body = Written)))]
pub(super) async fn revoke_all(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let mut query = Query::parse(&request.uri)?;
    let owner = query.text("owner")?.filter(|owner| !owner.is_empty());
    query.finish()?;
    let owner = owner
        .ok_or_else(|| ApiError::invalid("the parameter owner is missing; name the token whose leases are to end"))?;
    let body = receive(&app, &who, &request, body, SMALL_BODY_BYTES).await?;
    let key = request_key(&request, &body.bytes)?;
    let written = app.service.leases(&who)?.revoke_all_of(owner, key).await?;
    Ok(respond::json(written.cursor, &written))
}

/// End a lease now
#[utoipa::path(delete, path = "/v1/leases/{id}", tag = "leases", operation_id = "revoke_lease",
    params(("id" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It has ended. `changed` says whether any sections went with it.", body = Written)))]
pub(super) async fn revoke(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let body = receive_nothing(&app, &who, &request, body).await?;
    let key = request_key(&request, &body.bytes)?;
    let written = app
        .service
        .leases(&who)?
        .revoke(path_id(&request.uri).into(), key)
        .await?;
    Ok(respond::json(written.cursor, &written))
}
