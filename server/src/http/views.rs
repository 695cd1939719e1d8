//! `/v1/services/{service}`, `/v1/clusters/{cluster}` and `/v1/rollouts/{name}`, each by GET, by
//! long poll and as a stream.

use std::time::Duration;

use axum::{extract::State, http::request::Parts};
use futures_util::stream;
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};
use waypost_api::{
    Cluster, ClusterQuery, ClusterSummary, Code, Cursor, Patch, Rollout, RolloutQuery, Service, ServiceQuery,
    ServiceSummary,
};

use super::{
    app::{App, AppState, HttpResult},
    events::{self, StreamOptions},
    notices,
    query::{Query, name_with, path_tail},
    read::ReadParams,
    respond,
};
use crate::{
    error::{ApiError, quoted},
    service::{self, Chunks, Principal, Subject, ViewWatch},
};

/// With `Accept: text/event-stream` the answer is a stream of `view` events, each holding this same
/// body, with `progress` and `bye` as in a watch.
#[derive(ToSchema)]
#[allow(dead_code, reason = "it describes what `write_answer` writes")]
pub(super) struct ViewAnswer {
    cursor: Cursor,
    /// False if a poll found no change, and there is then no view.
    changed: bool,
    service: Option<Service>,
    cluster: Option<Cluster>,
    rollout: Option<Rollout>,
    summary: Option<Vec<SummaryLine>>,
    /// With `delta=true`, this may stand in the place of the view. It applies to the view at the reader's last cursor.
    patch: Option<Patch>,
}

#[derive(ToSchema)]
#[serde(untagged)]
#[allow(dead_code, reason = "it describes the lines of a summary")]
enum SummaryLine {
    Service(ServiceSummary),
    Cluster(ClusterSummary),
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[allow(dead_code, reason = "it describes what `serve` parses")]
pub(super) struct FollowOptions {
    /// Answers only once the view has changed since this, or may have.
    cursor: Option<Cursor>,
    /// How long to wait for that: from `0`, the default, to `5m`.
    wait: Option<String>,
    /// For a stream: from `1s` to `60s`; `10s` if not given.
    heartbeat: Option<String>,
    /// Allows a `patch` in the place of the view.
    delta: Option<bool>,
}

pub(super) fn is_external(query: &mut Query) -> Result<bool, ApiError> {
    let external = query.parsed("network", |text| match text {
        "internal" | "external" => Ok(text == "external"),
        _ => Err("use internal or external"),
    })?;
    Ok(external.unwrap_or(false))
}

/// Find a service's endpoints
#[utoipa::path(get, path = "/v1/services/{service}", operation_id = "get_service", tag = "views",
    params(
        ("service" = String, Path),
        ("tag" = Option<Vec<String>>, Query, description = "Only endpoints with all of these tags."),
        ("all" = Option<bool>, Query, description = "Adds the unhealthy and the draining."),
        ("network" = Option<String>, Query, description = "`external` puts each external address in the place of the address."),
        FollowOptions, ReadParams,
    ),
    responses((status = 200, description = "The view, in `service`.", body = ViewAnswer)))]
pub(super) async fn service(State(app): AppState, who: Principal, request: Parts) -> HttpResult {
    let mut subject = name_with(&path_tail(&request.uri)?, ServiceQuery::new)?;
    let mut query = Query::parse(&request.uri)?;
    subject.tags = query.all("tag");
    subject.all = query.flag("all")?.unwrap_or(false);
    subject.external = is_external(&mut query)?;
    serve(&app, &who, &request, query, Subject::Service(subject)).await
}

/// Find a cluster's masters and instances
#[utoipa::path(get, path = "/v1/clusters/{cluster}", operation_id = "get_cluster", tag = "views",
    params(
        ("cluster" = String, Path),
        ("buckets" = Option<bool>, Query, description = "Adds which buckets each replicaset holds, and wakes a poll when they move."),
        ("network" = Option<String>, Query, description = "`external` puts each external address in the place of the address."),
        FollowOptions, ReadParams,
    ),
    responses((status = 200, description = "The view, in `cluster`.", body = ViewAnswer)))]
pub(super) async fn cluster(State(app): AppState, who: Principal, request: Parts) -> HttpResult {
    let mut subject = name_with(&path_tail(&request.uri)?, ClusterQuery::new)?;
    let mut query = Query::parse(&request.uri)?;
    subject.buckets = query.flag("buckets")?.unwrap_or(false);
    subject.external = is_external(&mut query)?;
    serve(&app, &who, &request, query, Subject::Cluster(subject)).await
}

/// See who has applied a section
#[utoipa::path(get, path = "/v1/rollouts/{name}", operation_id = "get_rollout", tag = "views",
    params(
        ("name" = String, Path, description = "The section's name. It may have slashes."),
        ("expect" = Option<u64>, Query, description = "How many must have applied it for it to be done; 1 if not given."),
        FollowOptions, ReadParams,
    ),
    responses((status = 200, description = "The view, in `rollout`.", body = ViewAnswer)))]
pub(super) async fn rollout(State(app): AppState, who: Principal, request: Parts) -> HttpResult {
    let mut subject = name_with(&path_tail(&request.uri)?, RolloutQuery::new)?;
    let mut query = Query::parse(&request.uri)?;
    subject.expect = query.number("expect", 0..=u64::MAX)?.unwrap_or(subject.expect);
    serve(&app, &who, &request, query, Subject::Rollout(subject)).await
}

pub(super) async fn serve(
    app: &App,
    who: &Principal,
    request: &Parts,
    mut query: Query,
    subject: Subject,
) -> HttpResult {
    let options = StreamOptions::parse(&mut query, &request.headers)?;
    let deadline = Instant::now() + query.wait()?;
    let takes_patches = query.flag("delta")?.unwrap_or(false);
    let read = ReadParams::finish(query)?;
    let is_stream = events::is_wanted(&request.headers);

    let mut watch = match app.service.watch_view(who, subject, options.cursor, read).await {
        Ok(watch) => watch,
        Err(error) if is_stream => return options.refuse(&app.service, error),
        Err(error) => return Err(error),
    };
    watch.takes_patches = takes_patches;
    // A browser that reconnects would give up for good on a 404, so it gets the empty view.
    let is_reconnect = is_stream && options.is_reconnect;
    if !watch.existed_at_start() && !is_reconnect {
        return Err(not_found(watch.subject()));
    }
    if is_stream {
        let cursor = watch.cursor();
        let heartbeat = options.heartbeat;
        return Ok(events::response(
            cursor,
            stream::unfold(Some(watch), move |watch| next_event(watch, heartbeat)),
        ));
    }
    let view = watch.poll(deadline).await?;
    if view.as_ref().is_some_and(|view| !view.exists) {
        return Err(not_found(watch.subject()));
    }
    let mut out = Chunks::default();
    write_answer(&watch, view.as_ref(), &mut out);
    out.text("\n");
    Ok(respond::chunks(watch.cursor(), out))
}

fn not_found(subject: &Subject) -> ApiError {
    let (what, name) = match subject {
        Subject::Service(query) => ("service", query.name()),
        Subject::Cluster(query) => ("cluster", query.name()),
        Subject::Rollout(query) => ("section", query.name().as_str()),
        Subject::Services(_) | Subject::Clusters(_) => unreachable!("a summary always exists"),
    };
    ApiError::new(
        Code::NotFound,
        format!("there is no {what} {}; check the name", quoted(name)),
    )
}

/// Returns the next event of a stream, and the watch if the stream goes on after it.
async fn next_event(watch: Option<ViewWatch>, heartbeat: Duration) -> Option<(Chunks, Option<ViewWatch>)> {
    let mut watch = watch?;
    let changed = match watch.check_open() {
        Ok(()) => watch.changed(Instant::now() + heartbeat).await,
        Err(reason) => Err(reason),
    };
    match changed {
        Err(reason) => Some((notices::bye(reason), None)),
        Ok(None) => Some((notices::progress(&watch.progress()), Some(watch))),
        Ok(Some(view)) => {
            let mut out = Chunks::default();
            out.text(&format!("event: view\nid: {}\ndata: ", watch.cursor()));
            write_answer(&watch, Some(&view), &mut out);
            out.text("\n\n");
            Some((out, Some(watch)))
        }
    }
}

/// Writes a [`ViewAnswer`]. The view's bytes are shared with its other readers.
fn write_answer(watch: &ViewWatch, view: Option<&service::ViewAnswer>, out: &mut Chunks) {
    out.text(&format!(
        r#"{{"cursor":"{}","changed":{}"#,
        watch.cursor(),
        view.is_some()
    ));
    if let Some(view) = view {
        let field = if view.is_patch { "patch" } else { watch.subject().kind() };
        out.text(&format!(r#","{field}":"#));
        out.share(&view.json, &view.json);
    }
    out.text("}");
}
