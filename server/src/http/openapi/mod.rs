//! `/openapi.json` and `/docs`

mod examples;
mod headers;
mod problems;
mod streams;

use std::sync::Arc;

use axum::{
    Json,
    extract::State,
    http::{Uri, header},
    response::{IntoResponse, Redirect},
};
use utoipa::{
    OpenApi,
    openapi::{
        self, Ref, RefOr, Schema,
        path::PathItem,
        schema::AnyOfBuilder,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};
use utoipa_swagger_ui::Config;
use waypost_api::{Bye, Cursor, Problem, Progress, SnapshotPage};

use super::{
    app::{AppState, HttpResult},
    backup, changes,
    fallback::no_route,
    history, leases, lists, members, metrics, operations, sections, snapshot, tokens, txn, ui, views, watch,
};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "Waypost",
        description = "Versioned JSON sections, and complete streams of their changes. A method that \
        a route does not take gets 405 `method_not_allowed`, and an unknown route 404 `not_found`."
    ),
    paths(
        sections::get,
        sections::put,
        sections::patch,
        sections::delete,
        txn::txn,
        history::history,
        history::purge,
        history::log,
        history::events,
        lists::names,
        snapshot::snapshot,
        changes::changes,
        watch::watch,
        leases::grant,
        leases::renew,
        leases::get,
        leases::revoke,
        leases::list,
        leases::revoke_all,
        lists::services,
        views::service,
        lists::clusters,
        views::cluster,
        views::rollout,
        tokens::create,
        tokens::list,
        tokens::edit,
        tokens::rotate,
        tokens::revoke,
        tokens::whoami,
        tokens::usage,
        members::list,
        members::remove,
        members::lead,
        members::recover,
        backup::backup,
        backup::restore,
        operations::status,
        operations::livez,
        operations::healthz,
        operations::readyz,
        metrics::metrics,
        metrics::named_metrics,
        ui::page,
        document,
        viewer,
    ),
    components(schemas(Problem, SnapshotPage, Progress, Bye))
)]
struct Handlers;

/// Builds the document from the handlers' attributes, and adds the errors, streams and headers that many of them share.
/// The examples follow changes from `cursor`.
pub(super) fn build(cursor: Cursor) -> openapi::OpenApi {
    let mut document = Handlers::openapi();
    document.info.license = None;
    // A relative address also holds under a proxy's path.
    let server = openapi::ServerBuilder::new().url(".").description(Some("This server"));
    document.servers = Some(vec![server.build()]);
    let components = document.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    // The enum value "unknown" is how the Rust client reads values that a later release has added. Servers send it only
    // as an instance's state, and as the role in a report.
    for (name, schema) in &mut components.schemas {
        if !matches!(name.as_str(), "InstanceState" | "InstanceRole")
            && let RefOr::T(Schema::Object(object)) = schema
        {
            object
                .enum_values
                .iter_mut()
                .for_each(|values| values.retain(|value| value != "unknown"));
        }
    }
    for (route, path) in &mut document.paths.paths {
        let methods = [
            ("GET", &mut path.get),
            ("PUT", &mut path.put),
            ("PATCH", &mut path.patch),
            ("POST", &mut path.post),
            ("DELETE", &mut path.delete),
        ];
        for (method, operation) in methods {
            let Some(operation) = operation else { continue };
            operation.security = route
                .starts_with("/v1")
                .then(|| vec![SecurityRequirement::new("token", [""; 0])]);
            problems::add(method, route, operation);
            streams::add(route, operation);
            headers::add(method, route, operation);
            examples::add(method, route, operation, cursor);
        }
    }
    document
        .paths
        .paths
        .entry("/v1/sections/{name}".into())
        .and_modify(refine_sections);
    document
}

/// Adds what the handlers' attributes cannot express.
fn refine_sections(path: &mut PathItem) {
    if let Some(parameters) = path.delete.as_mut().and_then(|delete| delete.parameters.as_mut()) {
        parameters.retain(|parameter| !matches!(parameter, RefOr::T(it) if ["lease", "force"].contains(&&*it.name)));
    }
    if let Some(RefOr::T(found)) = path.get.as_mut().and_then(|get| get.responses.responses.get_mut("200")) {
        let either = AnyOfBuilder::new()
            .item(Ref::from_schema_name("Section"))
            .item(Ref::from_schema_name("Json"));
        let content = openapi::Content::new(Some(Schema::AnyOf(either.build())));
        found.content.insert("application/json".into(), content.into());
    }
}

/// Get this document
#[utoipa::path(get, path = "/openapi.json", tag = "operations", operation_id = "openapi",
    responses((status = 200, description = "It is OpenAPI 3.1.", body = Object)))]
pub(super) async fn document(State(app): AppState) -> Json<openapi::OpenApi> {
    Json(build(app.service.status().cursor))
}

/// Browse this document
#[utoipa::path(get, path = "/docs", tag = "operations", operation_id = "docs",
    responses(
        (status = 303, description = "To `/docs/`."),
        (status = 200, description = "The viewer, once that is followed.", body = String, content_type = "text/html"),
    ))]
pub(super) async fn viewer() -> Redirect {
    Redirect::to("docs/")
}

/// Serves one of the viewer's files.
pub(super) async fn viewer_file(uri: Uri) -> HttpResult {
    let path = uri.path().strip_prefix("/docs/").unwrap_or_default();
    if path == "swagger-initializer.js" {
        return ui::respond(path, include_str!("viewer.js"));
    }
    let file = utoipa_swagger_ui::serve(path, Arc::new(Config::default()))
        .ok()
        .flatten();
    let Some(file) = file else {
        return Err(no_route(uri).await);
    };
    let encoding = file.gzpipped.then_some([(header::CONTENT_ENCODING, "gzip")]);
    Ok((encoding, [(header::CONTENT_TYPE, file.content_type)], file.bytes).into_response())
}
