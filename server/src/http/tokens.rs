//! `/v1/tokens`, `/v1/whoami` and `/v1/usage`

use axum::{
    body::Body,
    extract::State,
    http::{Uri, request::Parts},
};
use serde::{Deserialize, Deserializer, de::Error};
use utoipa::ToSchema;
use waypost_api::{Json, TokenList, TokenSecret, Usage, Written};

use super::{
    app::{AppState, HttpResult},
    body::{fields, present, receive, receive_nothing},
    headers::{bearer, request_key},
    query::{Query, path_id},
    read::ReadParams,
    respond,
};
use crate::{
    limits::MAX_TOKEN_BYTES,
    service::{Grants, LimitChange, NewToken, Principal, TokenEdit, TokenLimits},
};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TokenRequest {
    /// Up to 64 letters and digits, with `-`, `_` and `.` after the first.
    name: String,
    /// Whether it may do everything.
    #[serde(default)]
    admin: bool,
    /// The prefixes that it may read. `""` is everything.
    #[serde(default)]
    read: Vec<String>,
    /// The prefixes that it may write, and so also read.
    #[serde(default)]
    write: Vec<String>,
    /// Keeps it out of backups. A restore does not count it as one of the group's own tokens.
    #[serde(default)]
    no_backup: bool,
    #[serde(default, deserialize_with = "object")]
    limits: LimitsRequest,
    /// How long until it stops working. By default it never does.
    #[serde(default)]
    expires_in_ms: Option<u64>,
}

/// How much a token may hold. Where a limit is `null`, the token may hold four times as much as it leaves free.
#[derive(Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LimitsRequest {
    /// The most of the quota in the sections and fences that it wrote last.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    quota_bytes: Option<Option<u64>>,
    /// The most leases.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    leases: Option<Option<u64>>,
    /// The most connections to each server, and the most requests at once on its HTTP/2 connections there.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    connections: Option<Option<u64>>,
}

/// What is left out stays as it is.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct EditRequest {
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = bool, required = false)]
    admin: Option<bool>,
    /// Replaces the prefixes that it may read.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Vec<String>, required = false)]
    read: Option<Vec<String>>,
    /// Replaces the prefixes that it may write.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Vec<String>, required = false)]
    write: Option<Vec<String>>,
    /// How long from now until it stops working, or `null` for never.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Option<u64>)]
    expires_in_ms: Option<Option<u64>>,
    #[serde(default, deserialize_with = "object")]
    limits: LimitsRequest,
}

/// Reads the limits only from an object. serde by itself would also take an array.
fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<LimitsRequest, D::Error> {
    fields("limits", Json::deserialize(deserializer)?.as_str()).map_err(|error| D::Error::custom(error.0.detail))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct RotateRequest {
    /// How long the old secret goes on working: up to 30 days, and by default not at all.
    #[serde(default)]
    grace_ms: u64,
}

/// Make a token
#[utoipa::path(post, path = "/v1/tokens", tag = "tokens", operation_id = "create_token",
    params(("Idempotency-Key" = Option<String>, Header)),
    request_body = TokenRequest,
    responses((status = 200, description = "Its secret, which cannot be read again.", body = TokenSecret)))]
pub(super) async fn create(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    Query::parse(&request.uri)?.finish()?;
    let body = receive(&app, &who, &request, body, MAX_TOKEN_BYTES).await?;
    let TokenRequest {
        name,
        admin,
        read,
        write,
        no_backup,
        limits,
        expires_in_ms,
    } = fields("the request", Json::parse(&body.bytes)?.as_str())?;
    let token = NewToken {
        name,
        admin,
        read,
        write,
        no_backup,
        limits: TokenLimits {
            quota_bytes: limits.quota_bytes.flatten(),
            leases: limits.leases.flatten(),
            connections: limits.connections.flatten(),
        },
        life_ms: expires_in_ms,
    };
    let own_secret = bearer(&request.headers).unwrap_or_default();
    let key = request_key(&request, &body.bytes)?;
    let (cursor, secret) = app.service.tokens(&who)?.create(token, own_secret, key).await?;
    Ok(respond::never_stored(respond::json(cursor, &secret)))
}

/// Change a token's grants, limits or expiry
///
/// It keeps its secret and its leases. What it holds over a new limit stays. After a change of grants, its streams
/// get `bye` and can resume at once.
#[utoipa::path(patch, path = "/v1/tokens/{name}", tag = "tokens", operation_id = "edit_token",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    request_body = EditRequest,
    responses((status = 200, description = "The change is durable.", body = Written)))]
pub(super) async fn edit(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    Query::parse(&request.uri)?.finish()?;
    let body = receive(&app, &who, &request, body, MAX_TOKEN_BYTES).await?;
    let EditRequest {
        admin,
        read,
        write,
        expires_in_ms,
        limits,
    } = fields("the request", Json::parse(&body.bytes)?.as_str())?;
    let change = |to| LimitChange { to };
    let edit = TokenEdit {
        quota_bytes: limits.quota_bytes.map(change),
        leases: limits.leases.map(change),
        connections: limits.connections.map(change),
        admin,
        read: read.map(|prefixes| Grants { prefixes }),
        write: write.map(|prefixes| Grants { prefixes }),
    };
    let key = request_key(&request, &body.bytes)?;
    let written = app
        .service
        .tokens(&who)?
        .edit(path_id(&request.uri), edit, expires_in_ms.map(change), key)
        .await?;
    Ok(respond::json(written.cursor, &written))
}

/// Give a token a new secret
///
/// It keeps its name, its grants and its leases.
#[utoipa::path(post, path = "/v1/tokens/{name}/rotate", tag = "tokens", operation_id = "rotate_token",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    request_body = Option<RotateRequest>,
    responses((status = 200, description = "The new secret.", body = TokenSecret)))]
pub(super) async fn rotate(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    Query::parse(&request.uri)?.finish()?;
    let body = receive(&app, &who, &request, body, MAX_TOKEN_BYTES).await?;
    let grace_ms = if body.has_fields()? {
        fields::<RotateRequest>("the request", Json::parse(&body.bytes)?.as_str())?.grace_ms
    } else {
        0
    };
    let own_secret = bearer(&request.headers).unwrap_or_default();
    let key = request_key(&request, &body.bytes)?;
    let (cursor, secret) = app
        .service
        .tokens(&who)?
        .rotate(path_id(&request.uri), grace_ms, own_secret, key)
        .await?;
    Ok(respond::never_stored(respond::json(cursor, &secret)))
}

/// Revoke a token
///
/// Its streams end, and its leases can no longer be renewed by it.
#[utoipa::path(delete, path = "/v1/tokens/{name}", tag = "tokens", operation_id = "revoke_token",
    params(("name" = String, Path), ("Idempotency-Key" = Option<String>, Header)),
    responses((status = 200, description = "It no longer works.", body = Written)))]
pub(super) async fn revoke(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let body = receive_nothing(&app, &who, &request, body).await?;
    let key = request_key(&request, &body.bytes)?;
    let written = app.service.tokens(&who)?.revoke(path_id(&request.uri), key).await?;
    Ok(respond::json(written.cursor, &written))
}

/// List the tokens
#[utoipa::path(get, path = "/v1/tokens", tag = "tokens", operation_id = "list_tokens", params(ReadParams),
    responses((status = 200, description = "Their names and grants.", body = TokenList)))]
pub(super) async fn list(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let (cursor, tokens) = app.service.tokens(&who)?.list(ReadParams::alone(&uri)?).await?;
    Ok(respond::json(cursor, &tokens))
}

/// Describe the caller's own token
///
/// The root token is an admin named `root`, and with no tokens everybody is one named `anonymous`.
#[utoipa::path(get, path = "/v1/whoami", operation_id = "whoami", tag = "tokens", params(ReadParams),
    responses((status = 200, description = "Its name and grants.", body = waypost_api::Token)))]
pub(super) async fn whoami(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let cursor = app.service.refresh_token(&who, ReadParams::alone(&uri)?).await?;
    Ok(respond::json(cursor, &who.describe()))
}

/// See what each token holds, and what it has been refused
///
/// The answer is this server's own. A token that may read everything sees every token, and any other sees itself.
#[utoipa::path(get, path = "/v1/usage", operation_id = "get_usage", tag = "tokens",
    responses((status = 200, description = "This server's account.", body = Usage)))]
pub(super) async fn usage(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    Query::parse(&uri)?.finish()?;
    Ok(respond::encoded(app.service.usage(&who, respond::json_line).await?))
}
