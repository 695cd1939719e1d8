//! `/v1/services` and `/v1/clusters`

use axum::{extract::State, http::Uri};
use serde::Serialize;
use utoipa::ToSchema;
use waypost_api::{ClusterList, ServiceList};

use super::{
    app::{AppState, HttpResult},
    prometheus::{self, TargetGroup},
    query::Query,
    read::ReadParams,
    respond,
    views::is_external,
};
use crate::service::{Catalog, Principal};

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "it describes what `services` writes")]
enum Services {
    Names(ServiceList),
    Prometheus(Vec<TargetGroup>),
}

/// List the services
#[utoipa::path(get, path = "/v1/services", operation_id = "list_services", tag = "views",
    params(
        ("format" = Option<String>, Query, pattern = "^prometheus$", description = "`prometheus` lists every endpoint, for HTTP service discovery."),
        ("network" = Option<String>, Query, description = "With that format, `external` puts each external address in the place of the address."),
        ReadParams,
    ),
    responses((status = 200, description = "The services that have an endpoint, in use or not.", body = Services)))]
pub(super) async fn services(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let mut query = Query::parse(&uri)?;
    let format = query.parsed("format", |text| {
        if text == "prometheus" {
            Ok(())
        } else {
            Err("use prometheus")
        }
    })?;
    let for_prometheus = format.is_some();
    let external = for_prometheus && is_external(&mut query)?;
    let read = ReadParams::finish(query)?;

    let format = match (for_prometheus, external) {
        (false, _) => "names",
        (true, false) => "prometheus",
        (true, true) => "prometheus, external",
    };
    let encode = move |catalog: &Catalog| {
        if for_prometheus {
            prometheus::encode(catalog, external)
        } else {
            respond::json_line(&ServiceList::new(
                catalog.cursor(),
                catalog.names("services").into_iter().collect(),
            ))
        }
    };
    Ok(respond::encoded(
        app.service.list(&who, "services", format, read, encode).await?,
    ))
}

/// List the clusters
#[utoipa::path(get, path = "/v1/clusters", operation_id = "list_clusters", tag = "views", params(ReadParams),
    responses((status = 200, description = "The clusters that have a section.", body = ClusterList)))]
pub(super) async fn clusters(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let encode = |catalog: &Catalog| {
        respond::json_line(&ClusterList::new(
            catalog.cursor(),
            catalog.names("clusters").into_iter().collect(),
        ))
    };
    Ok(respond::encoded(
        app.service
            .list(&who, "clusters", "names", ReadParams::alone(&uri)?, encode)
            .await?,
    ))
}
