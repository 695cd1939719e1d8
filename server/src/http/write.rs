//! The last step of every route that writes sections.

use waypost_api::Written;

use super::{
    app::{App, HttpResult},
    respond,
};
use crate::service::{Principal, WriteRequest};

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
    Ok(respond::ok(written.cursor, respond::JSON, encode(written)))
}
