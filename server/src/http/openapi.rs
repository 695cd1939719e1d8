//! `/openapi.json` and `/docs`

use axum::Router;
use utoipa::{
    Modify, OpenApi,
    openapi::{self, Content, Ref, ResponseBuilder},
};
use utoipa_swagger_ui::{Config, SwaggerUi};
use waypost_api::{Bye, Problem, Progress, SnapshotPage};

use super::{changes, history, leases, lists, metrics, operations, sections, snapshot, txn, views, watch};

#[derive(OpenApi)]
#[openapi(
    info(title = "Waypost", description = "Versioned JSON sections, and complete streams of their changes."),
    paths(
        sections::get, sections::put, sections::patch, sections::delete, txn::txn, history::history, history::log,
        snapshot::snapshot, changes::changes, watch::watch,
        leases::grant, leases::renew, leases::get, leases::revoke,
        lists::services, views::service, lists::clusters, views::cluster, views::rollout,
        operations::status, operations::members, operations::healthz, operations::readyz, metrics::metrics,
    ),
    components(schemas(Problem, SnapshotPage, Progress, Bye)),
    modifiers(&Problems),
)]
struct Document;

/// Says once that every route refuses with a problem.
struct Problems;

impl Modify for Problems {
    fn modify(&self, document: &mut openapi::OpenApi) {
        document.info.license = None;
        let problem = ResponseBuilder::new()
            .description("A refusal. `code` names its kind, and `detail` says what to do.")
            .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
            .build();
        for path in document.paths.paths.values_mut() {
            for operation in
                [&mut path.get, &mut path.put, &mut path.patch, &mut path.post, &mut path.delete].into_iter().flatten()
            {
                operation.responses.responses.insert("default".into(), problem.clone().into());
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
