//! `/v1/services` and `/v1/clusters`

use std::sync::Arc;

use axum::{extract::State, http::Uri};
use serde::Serialize;
use utoipa::ToSchema;
use waypost_api::{ClusterList, ServiceList};

use super::{
    Answer, App, Shared,
    caller::Caller,
    prometheus::{self, TargetGroup},
    query::Query,
    read::ReadOptions,
    respond,
    views::is_external,
};
use crate::{feed::View, refusal::Refusal, sections::names_under};

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum Services {
    Names(ServiceList),
    Prometheus(Vec<TargetGroup>),
}

/// The segments that follow `root` and that the caller may read, sorted.
async fn readable(
    app: &App,
    caller: &Caller,
    read: ReadOptions,
    root: &str,
) -> Result<(Arc<View>, Vec<String>), Refusal> {
    app.source.need_held(root)?;
    let view = read.view(app, caller).await?;
    let names = names_under(&view.sections, root).into_iter();
    Ok((view, names.filter(|name| caller.may_read(&format!("{root}/{name}"))).collect()))
}

/// List the services
#[utoipa::path(get, path = "/v1/services", operation_id = "list_services", tag = "views",
    params(
        ("format" = Option<String>, Query, pattern = "^prometheus$", description = "`prometheus` lists every endpoint, for HTTP service discovery."),
        ("network" = Option<String>, Query, description = "With that format, `external` puts each external address in the place of the address."),
        ReadOptions,
    ),
    responses((status = 200, description = "The services that have an endpoint, in use or not.", body = Services)))]
pub(super) async fn services(State(app): Shared, caller: Caller, uri: Uri) -> Answer {
    let mut query = Query::parse(&uri)?;
    let format = query.parsed("format", |text| if text == "prometheus" { Ok(()) } else { Err("use prometheus") })?;
    let external = format.map(|()| is_external(&mut query)).transpose()?;
    let read = ReadOptions::parse(&mut query)?;
    query.finish()?;

    let (view, names) = readable(&app, &caller, read, "services").await?;
    Ok(crate::blocking(move || {
        let services = match external {
            Some(external) => Services::Prometheus(prometheus::groups(&view.sections, &names, external)),
            None => Services::Names(ServiceList::new(view.cursor, names)),
        };
        respond::json(view.cursor, &services)
    })
    .await)
}

/// List the clusters
#[utoipa::path(get, path = "/v1/clusters", operation_id = "list_clusters", tag = "views", params(ReadOptions),
    responses((status = 200, description = "The clusters that have a section.", body = ClusterList)))]
pub(super) async fn clusters(State(app): Shared, caller: Caller, uri: Uri) -> Answer {
    let (view, names) = readable(&app, &caller, ReadOptions::alone(&uri)?, "clusters").await?;
    Ok(respond::json(view.cursor, &ClusterList::new(view.cursor, names)))
}
