//! `/v1/names`, `/v1/services` and `/v1/clusters`

use axum::{
    extract::State,
    http::{Uri, request::Parts},
};
use utoipa::ToSchema;
use waypost_api::{ClusterList, NameList, ServiceList};

use super::{
    app::{App, AppState, HttpResult},
    forward,
    prometheus::{self, TargetGroup},
    query::{self, Query},
    read::ReadParams,
    respond,
    views::{self, FollowOptions, ViewAnswer, is_external},
};
use crate::{
    limits::MAX_LISTED_NAMES,
    service::{Catalog, NameQuery, Principal, Subject, Visible},
};

#[derive(ToSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "it describes what `services` writes")]
enum Services {
    Names(ServiceList),
    Prometheus(Vec<TargetGroup>),
    Summary(Box<ViewAnswer>),
}

#[derive(ToSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "it describes what `clusters` writes")]
enum Clusters {
    Names(ClusterList),
    Summary(Box<ViewAnswer>),
}

/// List one level of names
///
/// A token that may read only a part of the prefix gets that part.
#[utoipa::path(get, path = "/v1/names", operation_id = "list_names", tag = "sections",
    params(
        ("prefix" = Option<String>, Query, description = "The level is directly under this. The top if not given."),
        ("after" = Option<String>, Query, description = "The later of the last name and the last prefix of the page before."),
        ("limit" = Option<u64>, Query, description = "The most names and prefixes together; 1,000 if not given.", minimum = 1, maximum = 10_000),
        ReadParams,
    ),
    responses((status = 200, description = "One page of the level.", body = NameList)))]
pub(super) async fn names(State(app): AppState, who: Principal, uri: Uri) -> HttpResult {
    let mut query = Query::parse(&uri)?;
    let wanted = NameQuery {
        prefix: query::name(&query.text("prefix")?.unwrap_or_default())?,
        after: query.text("after")?,
        limit: query.number("limit", 1..=MAX_LISTED_NAMES)?.unwrap_or(1000) as usize,
    };
    let read = ReadParams::finish(query)?;
    Ok(respond::encoded(
        app.service.names(&who, wanted, read, respond::json_line).await?,
    ))
}

/// Serves a summary as a view. A relay forwards it, since only members remember the services that have become empty.
async fn summary(app: &App, who: &Principal, request: &Parts, mut query: Query, subject: Subject) -> HttpResult {
    match app.service.proxy() {
        Some(proxy) => forward::send(&proxy, who, request, Vec::new(), query.wait()?).await,
        None => views::serve(app, who, request, query, subject).await,
    }
}

/// List the services
#[utoipa::path(get, path = "/v1/services", operation_id = "list_services", tag = "views",
    params(
        ("format" = Option<String>, Query, pattern = "^prometheus$", description = "`prometheus` lists every endpoint, for HTTP service discovery."),
        ("network" = Option<String>, Query, description = "With that format, `external` puts each external address in the place of the address."),
        ("summary" = Option<bool>, Query, description = "Counts each service's endpoints. Only then can the list be followed, as a view can."),
        FollowOptions, ReadParams,
    ),
    responses((status = 200, description = "The services that have an endpoint, in use or not.", body = Services)))]
pub(super) async fn services(State(app): AppState, who: Principal, request: Parts) -> HttpResult {
    let mut query = Query::parse(&request.uri)?;
    if query.flag("summary")? == Some(true) {
        return summary(
            &app,
            &who,
            &request,
            query,
            Subject::Services(Visible::to(&who, "services")),
        )
        .await;
    }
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
#[utoipa::path(get, path = "/v1/clusters", operation_id = "list_clusters", tag = "views",
    params(
        ("summary" = Option<bool>, Query, description = "Counts each cluster's alerts. Only then can the list be followed, as a view can."),
        FollowOptions, ReadParams,
    ),
    responses((status = 200, description = "The clusters that have a section.", body = Clusters)))]
pub(super) async fn clusters(State(app): AppState, who: Principal, request: Parts) -> HttpResult {
    let mut query = Query::parse(&request.uri)?;
    if query.flag("summary")? == Some(true) {
        return summary(
            &app,
            &who,
            &request,
            query,
            Subject::Clusters(Visible::to(&who, "clusters")),
        )
        .await;
    }
    let encode = |catalog: &Catalog| {
        respond::json_line(&ClusterList::new(
            catalog.cursor(),
            catalog.names("clusters").into_iter().collect(),
        ))
    };
    Ok(respond::encoded(
        app.service
            .list(&who, "clusters", "names", ReadParams::finish(query)?, encode)
            .await?,
    ))
}
