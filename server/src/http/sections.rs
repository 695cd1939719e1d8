//! `/v1/sections/{name}`

use axum::{
    body::Body,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header, request::Parts},
};
use utoipa::IntoParams;
use waypost_api::{Cursor, Json, Name, Patch, Section, Written};

use super::{
    app::{App, AppState, HttpResult},
    body::{Received, receive},
    headers::{header_text, request_key},
    query::{self, Query, path_tail},
    read::ReadParams,
    respond,
    write::write_or_try,
};
use crate::{
    error::ApiError,
    limits::VALUE_BYTES,
    service::{Chunks, IfMatch, Principal, TxnOp, Verb, WriteRequest},
};

/// Parses a list of entity tags. A tag is the cursor of the commit that wrote the version, so a group that is founded
/// anew never repeats one.
fn entity_tags(headers: &HeaderMap, name: header::HeaderName) -> Option<IfMatch> {
    // Proxies that compress weaken a tag. It still names the same version.
    let tag = |text: &str| {
        text.trim()
            .trim_start_matches("W/")
            .trim_matches('"')
            .parse::<Cursor>()
            .ok()
            .map(|cursor| cursor.to_string())
    };
    header_text(headers, name).map(|list| IfMatch {
        any: list.trim() == "*",
        tags: list.split(',').filter_map(tag).collect(),
    })
}

/// Read a section
#[utoipa::path(get, path = "/v1/sections/{name}", tag = "sections", operation_id = "get_section",
    params(
        ("name" = String, Path, description = "The section's name. It may have slashes."),
        ("raw" = Option<bool>, Query, description = "Answers with the value alone."),
        ("text" = Option<bool>, Query, description = "Answers with a string value as `text/plain`."),
        ("version" = Option<u64>, Query, description = "Reads exactly this version, while history has it."),
        ("If-None-Match" = Option<String>, Header), ("If-Match" = Option<String>, Header),
        ReadParams,
    ),
    responses(
        (status = 200, description = "The section, or with `raw` or `text` its value alone.",
            headers(("ETag" = String, description = "For `If-Match` and `If-None-Match`.")),
            content((Section = "application/json"), (String = "text/plain"))),
        (status = 304, description = "The section still has the tag in `If-None-Match`."),
    ))]
pub(super) async fn get(State(app): AppState, who: Principal, request: Request) -> HttpResult {
    let (request, _) = request.into_parts();
    let name: Name = query::name(&path_tail(&request.uri)?)?;
    let mut query = Query::parse(&request.uri)?;
    let raw = query.flag("raw")?.unwrap_or(false);
    let text = query.flag("text")?.unwrap_or(false);
    let version = query.number("version", 1..=u64::MAX)?;
    let read = ReadParams::finish(query)?;

    let (cursor, section) = app.service.get(&who, &name, version, read).await?;
    let written_at = cursor.at(section.version);
    let matches = |header| entity_tags(&request.headers, header).map(|tags| tags.holds(Some(written_at)));
    if matches(header::IF_MATCH) == Some(false) {
        return Err(ApiError::version_mismatch(&name, section.version));
    }
    let mut response = if matches(header::IF_NONE_MATCH) == Some(true) {
        let mut response = respond::ok(cursor, respond::JSON, Body::empty());
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        response.headers_mut().remove(header::CONTENT_TYPE);
        response
    } else if text {
        respond::ok(
            cursor,
            respond::TEXT,
            Box::pin(app.service.text_of(&who, cursor, section)).await?,
        )
    } else if raw {
        respond::ok(cursor, respond::JSON, section.into_bytes())
    } else {
        let mut out = Chunks::with_capacity(512);
        out.section_with(&Section::clone(&section), || section.into_bytes());
        out.text("\n");
        respond::chunks(cursor, out)
    };
    response
        .headers_mut()
        .insert(header::ETAG, respond::ascii(format!("\"{written_at}\"")));
    Ok(response)
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
struct WriteOptions {
    /// Only if the section is at this version. 0 means absent.
    if_version: Option<u64>,
    /// The section goes when this lease does. A PUT without it detaches the section, and a PATCH does not.
    lease: Option<String>,
    /// Raises the name's fence to this. From then on a write with a lower term, or none, is refused.
    #[param(minimum = 1)]
    term: Option<u64>,
    /// Drops the name's fence.
    clear_fence: Option<bool>,
    /// Lets a topology change its `bucket_count`.
    force: Option<bool>,
    /// Kept in history.
    note: Option<String>,
    /// Checks everything and changes nothing. The answer adds the `changes` that would be made.
    dry_run: Option<bool>,
}

impl WriteOptions {
    /// Takes these parameters from `query`, and refuses any others that are left in it.
    fn parse(mut query: Query, headers: &HeaderMap) -> Result<Self, ApiError> {
        let mut options = Self {
            if_version: query.number("if_version", 0..=u64::MAX)?,
            lease: query.text("lease")?,
            term: query.number("term", 1..=u64::MAX)?,
            clear_fence: query.flag("clear_fence")?,
            force: query.flag("force")?,
            note: query.text("note")?,
            dry_run: query.flag("dry_run")?,
        };
        query.finish()?;
        if let Some(tags) = entity_tags(headers, header::IF_NONE_MATCH) {
            if !tags.any || options.if_version.is_some_and(|version| version != 0) {
                return Err(ApiError::invalid(
                    "on a write, If-None-Match can only be *, which is the same as if_version=0",
                ));
            }
            options.if_version = Some(0);
        }
        Ok(options)
    }

    async fn write(self, app: &App, who: &Principal, request: &Parts, body: &Received, op: TxnOp) -> HttpResult {
        let is_delete = op.is_delete();
        let op = TxnOp {
            if_version: self.if_version,
            if_match: entity_tags(&request.headers, header::IF_MATCH),
            lease: self.lease,
            term: self.term,
            clear_fence: self.clear_fence.unwrap_or(false),
            force: self.force.unwrap_or(false),
            ..op
        };
        let key = request_key(request, &body.bytes)?;
        let write = WriteRequest {
            ops: vec![op],
            note: self.note,
            key,
            permit: &body.permit,
        };
        // The caller sent no list of ops, so an error names none.
        write_or_try(app, who, write, self.dry_run.unwrap_or(false), !is_delete)
            .await
            .map_err(|error| error.with(|problem| problem.op = None))
    }
}

/// Write a section
#[utoipa::path(put, path = "/v1/sections/{name}", tag = "sections", operation_id = "put_section",
    params(
        ("name" = String, Path, description = "The section's name. It may have slashes."),
        ("text" = Option<bool>, Query, description = "Stores the UTF-8 body as a JSON string."),
        WriteOptions,
        ("If-Match" = Option<String>, Header), ("If-None-Match" = Option<String>, Header),
        ("Idempotency-Key" = Option<String>, Header),
    ),
    request_body(content = Json, description = "The value. It is JSON whatever the `Content-Type` says."),
    responses((status = 200, description = "The write is durable.", body = Written)))]
pub(super) async fn put(State(app): AppState, who: Principal, request: Request) -> HttpResult {
    let (request, body) = request.into_parts();
    let name: Name = query::name(&path_tail(&request.uri)?)?;
    let mut query = Query::parse(&request.uri)?;
    let text = query.flag("text")?.unwrap_or(false);
    let options = WriteOptions::parse(query, &request.headers)?;

    let body = receive(&app, &who, &request, body, VALUE_BYTES).await?;
    let value = if text {
        let text = str::from_utf8(&body.bytes)
            .map_err(|error| ApiError::invalid(format!("with text=true the body must be UTF-8: {error}")))?;
        Json::string(text.strip_prefix('\u{feff}').unwrap_or(text))
    } else {
        Json::parse(&body.bytes)?
    };
    if value.as_str().len() > VALUE_BYTES {
        return Err(ApiError::too_large("the text, as a JSON string,", VALUE_BYTES, "bytes"));
    }
    options
        .write(
            &app,
            &who,
            &request,
            &body,
            TxnOp::new(Verb::Put, name.as_str(), value.as_str()),
        )
        .await
}

/// Patch a section
///
/// The body is a JSON Patch (RFC 6902) if its type is `application/json-patch+json`, and otherwise
/// a merge patch (RFC 7396).
#[utoipa::path(patch, path = "/v1/sections/{name}", tag = "sections", operation_id = "patch_section",
    params(
        ("name" = String, Path, description = "The section's name. It may have slashes."),
        WriteOptions,
        ("If-Match" = Option<String>, Header), ("If-None-Match" = Option<String>, Header),
        ("Idempotency-Key" = Option<String>, Header),
    ),
    request_body(content((Json = "application/merge-patch+json"), (Patch = "application/json-patch+json"))),
    responses((status = 200, description = "The write is durable.", body = Written)))]
pub(super) async fn patch(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let name: Name = query::name(&path_tail(&request.uri)?)?;
    let options = WriteOptions::parse(Query::parse(&request.uri)?, &request.headers)?;
    let content_type = header_text(&request.headers, header::CONTENT_TYPE).unwrap_or_default();
    let is_json_patch = content_type
        .split(';')
        .next()
        .is_some_and(|media| media.trim().eq_ignore_ascii_case("application/json-patch+json"));

    let body = receive(&app, &who, &request, body, VALUE_BYTES).await?;
    let op = if is_json_patch {
        TxnOp::new(
            Verb::Patch,
            name.as_str(),
            Patch::try_from(Json::parse_envelope(&body.bytes)?)?.as_json().as_str(),
        )
    } else {
        TxnOp::new(Verb::Merge, name.as_str(), Json::parse(&body.bytes)?.as_str())
    };
    options.write(&app, &who, &request, &body, op).await
}

/// Delete a section, or a prefix
#[utoipa::path(delete, path = "/v1/sections/{name}", tag = "sections", operation_id = "delete_section",
    params(
        ("name" = String, Path, description = "The section's name. It may have slashes."),
        ("recursive" = Option<bool>, Query, description = "Deletes the whole prefix, in one commit."),
        WriteOptions,
        ("If-Match" = Option<String>, Header), ("If-None-Match" = Option<String>, Header),
        ("Idempotency-Key" = Option<String>, Header),
    ),
    responses((status = 200, description = "The delete is durable, or there was nothing to delete.", body = Written)))]
pub(super) async fn delete(State(app): AppState, who: Principal, request: Parts, body: Body) -> HttpResult {
    let tail = path_tail(&request.uri)?;
    let mut query = Query::parse(&request.uri)?;
    let (verb, name): (_, Name) = match query.flag("recursive")? {
        Some(true) => (
            Verb::DeletePrefix,
            query::name(tail.strip_suffix('/').unwrap_or(&tail))?,
        ),
        _ => (Verb::Delete, query::name(&tail)?),
    };
    let options = WriteOptions::parse(query, &request.headers)?;
    let body = receive(&app, &who, &request, body, VALUE_BYTES).await?;
    options
        .write(&app, &who, &request, &body, TxnOp::new(verb, name.as_str(), ""))
        .await
}
