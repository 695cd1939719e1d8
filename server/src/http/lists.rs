//! `/v1/services` and `/v1/clusters`

use std::{collections::BTreeSet, ops::Bound};

use axum::{extract::State, http::Uri};
use waypost_api::{ClusterList, Cursor, ServiceList};

use super::{Answer, App, Shared, caller::Caller, read::ReadOptions, respond};
use crate::refusal::Refusal;

/// The segments that follow `root` and that the caller may read, sorted. It jumps over each one's sections.
async fn names_under(app: &App, caller: &Caller, uri: &Uri, root: &str) -> Result<(Cursor, Vec<String>), Refusal> {
    let read = ReadOptions::alone(uri)?;
    app.source.need_held(root.trim_end_matches('/'))?;

    let view = read.view(app, caller).await?;
    let (mut names, mut from) = (BTreeSet::new(), root.to_owned());
    let first_from = |from: &str| {
        view.sections.range::<_, str>((Bound::Excluded(from), Bound::Unbounded)).next().map(|(name, _)| name.as_str())
    };
    while let Some(rest) = first_from(&from).and_then(|name| name.strip_prefix(root)) {
        // '0' is the byte after '/'.
        from = rest.split_once('/').map_or_else(|| format!("{root}{rest}"), |(name, _)| format!("{root}{name}0"));
        names.extend(rest.split_once('/').map(|(name, _)| name.to_owned()));
    }
    Ok((view.cursor, names.into_iter().filter(|name| caller.may_read(&format!("{root}{name}"))).collect()))
}

/// List the services
#[utoipa::path(get, path = "/v1/services", tag = "views", params(ReadOptions),
    responses((status = 200, description = "The services that have an endpoint, in use or not.", body = ServiceList)))]
pub(super) async fn services(State(app): Shared, caller: Caller, uri: Uri) -> Answer {
    let (cursor, names) = names_under(&app, &caller, &uri, "services/").await?;
    Ok(respond::json(cursor, &ServiceList::new(cursor, names)))
}

/// List the clusters
#[utoipa::path(get, path = "/v1/clusters", tag = "views", params(ReadOptions),
    responses((status = 200, description = "The clusters that have a section.", body = ClusterList)))]
pub(super) async fn clusters(State(app): Shared, caller: Caller, uri: Uri) -> Answer {
    let (cursor, names) = names_under(&app, &caller, &uri, "clusters/").await?;
    Ok(respond::json(cursor, &ClusterList::new(cursor, names)))
}
