//! `/ui`: the dashboard's files, which are built into the binary.

use axum::{
    body::Body,
    http::{Uri, header},
    response::{IntoResponse, Redirect},
};

use super::{app::HttpResult, fallback::no_route};

/// The content security policy. Scripts and styles come only from these files, and no string may become markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/ui_files.rs"));

/// Answers with a file of the dashboard or the manual. The extension of `name` gives its type.
pub(super) fn respond(name: &str, contents: impl Into<Body>) -> HttpResult {
    let content_type = match name.rsplit('.').next() {
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        Some("png") => "image/png",
        _ => "text/html; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, content_type),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        // After an upgrade, old and new files must not mix.
        (header::CACHE_CONTROL, "no-cache"),
    ];
    Ok((headers, contents.into()).into_response())
}

/// Open the dashboard
///
/// It asks for a token itself, and uses only the routes in this document.
#[utoipa::path(get, path = "/ui", tag = "operations", operation_id = "dashboard",
    responses((status = 200, description = "The page.", body = String, content_type = "text/html")))]
pub(super) async fn page() -> HttpResult {
    respond("index.html", include_str!("../../ui/index.html"))
}

/// Serves one of the dashboard's files. The page's addresses are all relative, so that a proxy can put it under any path.
pub(super) async fn file(uri: Uri) -> HttpResult {
    let path = uri.path().strip_prefix("/ui/").unwrap_or_default();
    match FILES.iter().find(|(name, _)| *name == path) {
        Some((name, contents)) => respond(name, *contents),
        None if path.is_empty() => Ok(Redirect::permanent("../ui").into_response()),
        None => Err(no_route(uri).await),
    }
}
