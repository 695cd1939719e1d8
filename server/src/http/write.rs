//! The last step of every route that writes sections.

use axum::http::HeaderName;
use waypost_api::{LEADER_HEADER, Written};

use super::{
    app::{App, HttpResult},
    respond,
};
use crate::service::{Principal, WriteRequest};

pub(super) const LEADER: HeaderName = HeaderName::from_static(LEADER_HEADER);

/// Commits `request`, or only tries it, and answers. With `has_version`, the answer has the version of the first op's section.
pub(super) async fn write_or_try(
    app: &App,
    who: &Principal,
    request: WriteRequest<'_>,
    is_dry_run: bool,
    has_version: bool,
) -> HttpResult {
    let encode = move |mut written: Written| {
        if !has_version {
            written.version = None;
        }
        respond::json_line(&written)
    };
    if is_dry_run {
        return Ok(respond::encoded(
            Box::pin(app.service.dry_run(who, request, encode)).await?,
        ));
    }
    let written = app.service.write(who, request).await?;
    let mut response = respond::ok(written.cursor, respond::JSON, encode(written));
    if let Some(url) = app.service.other_leader_url().and_then(|url| url.try_into().ok()) {
        response.headers_mut().insert(LEADER, url);
    }
    Ok(response)
}
