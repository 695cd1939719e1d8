//! `/openapi.json` and `/docs`

use axum::Router;
use utoipa::{
    Modify, OpenApi,
    openapi::{
        self, Content, Ref, ResponseBuilder,
        security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme},
    },
};
use utoipa_swagger_ui::{Config, SwaggerUi};
use waypost_api::{Bye, Problem, Progress, SnapshotPage};

use super::{
    backup, changes, history, leases, lists, members, metrics, operations, sections, snapshot, tokens, txn, views,
    watch,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Waypost", description = "Versioned JSON sections, and complete streams of their changes."),
    paths(
        sections::get, sections::put, sections::patch, sections::delete, txn::txn, history::history, history::log,
        snapshot::snapshot, changes::changes, watch::watch,
        leases::grant, leases::renew, leases::get, leases::revoke,
        lists::services, views::service, lists::clusters, views::cluster, views::rollout,
        tokens::create, tokens::list, tokens::rotate, tokens::revoke, tokens::whoami,
        members::list, members::remove, members::lead, members::recover, backup::backup, backup::restore,
        operations::status, operations::healthz, operations::readyz, metrics::metrics,
    ),
    components(schemas(Problem, SnapshotPage, Progress, Bye)),
    modifiers(&Problems),
)]
struct Document;

/// Says once that every route refuses with a problem, and that those under `/v1` take a token.
struct Problems;

impl Modify for Problems {
    fn modify(&self, document: &mut openapi::OpenApi) {
        document.info.license = None;
        let problem = ResponseBuilder::new()
            .description("A refusal. `code` names its kind, and `detail` says what to do.")
            .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
            .build();
        document
            .components
            .get_or_insert_default()
            .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        for (route, path) in &mut document.paths.paths {
            for operation in
                [&mut path.get, &mut path.put, &mut path.patch, &mut path.post, &mut path.delete].into_iter().flatten()
            {
                operation.responses.responses.insert("default".into(), problem.clone().into());
                operation.security = route.starts_with("/v1").then(|| vec![SecurityRequirement::new("token", [""; 0])]);
            }
        }
    }
}

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    // The viewer would otherwise send the document's address to an online validator.
    SwaggerUi::new("/docs")
        .url("/openapi.json", Document::openapi())
        .config(Config::default().validator_url("none"))
        .into()
}
