//! `/v1/services/{service}`, `/v1/clusters/{cluster}` and `/v1/rollouts/{name}`, each by GET, by
//! long poll and as a stream.

use std::{sync::Arc, time::Duration};

use axum::{extract::State, http::request::Parts};
use futures_util::stream;
use tokio::time::{Instant, timeout_at};
use utoipa::{IntoParams, ToSchema};
use waypost_api::{ByeReason, Cluster, ClusterQuery, Code, Cursor, Rollout, RolloutQuery, Service, ServiceQuery};

use super::{
    Answer, App, Shared,
    caller::Caller,
    events::{self, StreamOptions, bye_reason},
    query::{Query, name_with, path_tail, shown},
    read::ReadOptions,
    respond,
};
use crate::{
    feed::{Chunks, Computed, Expired, Subject, Watcher},
    limits::POLL_WAIT,
    refusal::Refusal,
};

/// With `Accept: text/event-stream` the answer is a stream of `view` events, each holding this same
/// body, with `progress` and `bye` as in a watch.
#[derive(ToSchema)]
#[allow(dead_code, reason = "it describes what `write` writes")]
struct ViewAnswer {
    cursor: Cursor,
    /// False if a poll found no change, and there is then no view.
    changed: bool,
    service: Option<Service>,
    cluster: Option<Cluster>,
    rollout: Option<Rollout>,
}

#[derive(IntoParams)]
#[into_params(parameter_in = Query)]
#[allow(dead_code, reason = "it describes what `serve` parses")]
struct FollowOptions {
    /// Answers only once one of the view's sections has changed since this.
    cursor: Option<Cursor>,
    /// How long to wait for that: from `0`, the default, to `5m`.
    wait: Option<String>,
    /// For a stream: from `1s` to `60s`; `10s` if not given.
    heartbeat: Option<String>,
}

pub(super) fn is_external(query: &mut Query) -> Result<bool, Refusal> {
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
        FollowOptions, ReadOptions,
    ),
    responses((status = 200, description = "The view, in `service`.", body = ViewAnswer)))]
pub(super) async fn service(State(app): Shared, caller: Caller, request: Parts) -> Answer {
    let (mut subject, mut query) =
        (name_with(&path_tail(&request.uri)?, ServiceQuery::new)?, Query::parse(&request.uri)?);
    (subject.tags, subject.all, subject.external) =
        (query.all("tag"), query.flag("all")?.unwrap_or(false), is_external(&mut query)?);
    serve(app, caller, &request, query, Subject::Service(subject)).await
}

/// Find a cluster's masters and instances
#[utoipa::path(get, path = "/v1/clusters/{cluster}", operation_id = "get_cluster", tag = "views",
    params(
        ("cluster" = String, Path),
        ("buckets" = Option<bool>, Query, description = "Adds which buckets each replicaset holds, and wakes a poll when they move."),
        ("network" = Option<String>, Query, description = "`external` puts each external address in the place of the address."),
        FollowOptions, ReadOptions,
    ),
    responses((status = 200, description = "The view, in `cluster`.", body = ViewAnswer)))]
pub(super) async fn cluster(State(app): Shared, caller: Caller, request: Parts) -> Answer {
    let (mut subject, mut query) =
        (name_with(&path_tail(&request.uri)?, ClusterQuery::new)?, Query::parse(&request.uri)?);
    (subject.buckets, subject.external) = (query.flag("buckets")?.unwrap_or(false), is_external(&mut query)?);
    serve(app, caller, &request, query, Subject::Cluster(subject)).await
}

/// See who has applied a section
#[utoipa::path(get, path = "/v1/rollouts/{name}", operation_id = "get_rollout", tag = "views",
    params(
        ("name" = String, Path, description = "The section's name. It may have slashes."),
        ("expect" = Option<u64>, Query, description = "How many must have applied it for it to be done; 1 if not given."),
        FollowOptions, ReadOptions,
    ),
    responses((status = 200, description = "The view, in `rollout`.", body = ViewAnswer)))]
pub(super) async fn rollout(State(app): Shared, caller: Caller, request: Parts) -> Answer {
    let (mut subject, mut query) =
        (name_with(&path_tail(&request.uri)?, RolloutQuery::new)?, Query::parse(&request.uri)?);
    subject.expect = query.number("expect", 0..=u64::MAX)?.unwrap_or(subject.expect);
    serve(app, caller, &request, query, Subject::Rollout(subject)).await
}

async fn serve(app: Arc<App>, caller: Caller, request: &Parts, mut query: Query, subject: Subject) -> Answer {
    let options = StreamOptions::parse(&mut query, &request.headers)?;
    let deadline = Instant::now() + query.duration("wait", Duration::ZERO..=POLL_WAIT)?.unwrap_or_default();
    let read = ReadOptions::parse(&mut query)?;
    query.finish()?;
    let root = match subject {
        Subject::Service(_) => "services/",
        Subject::Cluster(_) => "clusters/",
        Subject::Rollout(_) => "",
    };
    caller.need_read(&format!("{root}{}", path_tail(&request.uri)?))?;
    app.source.need_all_held(&subject.prefixes())?;
    let is_stream = events::is_wanted(&request.headers);

    let view = match read.view_from(&app, &caller, options.cursor).await {
        Ok(view) => view,
        Err(refusal) if is_stream => return options.turn_away(&app.feed, refusal),
        Err(refusal) => return Err(refusal),
    };
    let absent = || {
        let what = if matches!(subject, Subject::Cluster(_)) { "cluster" } else { "section" };
        Ok::<_, Refusal>(Refusal::new(
            Code::NotFound,
            format!("there is no {what} {}; check the name", shown(&path_tail(&request.uri)?)),
        ))
    };
    // A browser that reconnects would give up for good, so it gets the empty view.
    let is_browser_back = is_stream && options.is_reconnect;
    if !subject.exists(&view) && !is_browser_back {
        return Err(absent()?);
    }
    let resume_at = options.cursor.filter(|cursor| view.can_continue(*cursor));
    let watcher = Watcher::new(app.feed.clone(), subject.prefixes(), resume_at.unwrap_or(view.cursor));
    let mut follower =
        Follower { app, caller, subject: subject.clone(), read, watcher, owes_view: resume_at.is_none() };
    if is_stream {
        let cursor = follower.watcher.cursor();
        let heartbeat = options.heartbeat;
        return Ok(events::response(
            cursor,
            stream::unfold(Some(follower), move |follower| next_event(follower, heartbeat)),
        ));
    }
    let computed = follower.changed(deadline).await?;
    if computed.as_ref().is_some_and(|computed| !computed.exists) {
        return Err(absent()?);
    }
    let mut out = Chunks::default();
    follower.write(computed.as_ref(), &mut out);
    out.text("\n");
    Ok(respond::ok(follower.watcher.cursor(), respond::JSON, respond::whole(out)))
}

async fn next_event(follower: Option<Follower>, heartbeat: Duration) -> Option<(Chunks, Option<Follower>)> {
    let mut follower = follower?;
    let changed = match bye_reason(&follower.app, &follower.caller, follower.read) {
        Some(reason) => Err(reason),
        None => follower.changed(Instant::now() + heartbeat).await,
    };
    Some(match changed {
        Err(reason) => (events::bye(reason), None),
        Ok(None) => (events::progress(&follower.watcher), Some(follower)),
        Ok(Some(computed)) => {
            let mut out = Chunks::default();
            out.text(&format!("event: view\nid: {}\ndata: ", follower.watcher.cursor()));
            follower.write(Some(&computed), &mut out);
            out.text("\n\n");
            (out, Some(follower))
        }
    })
}

/// One reader of a view. It has seen the view as it is at its watcher's cursor, unless it is owed it.
struct Follower {
    app: Arc<App>,
    caller: Caller,
    subject: Subject,
    read: ReadOptions,
    watcher: Watcher,
    owes_view: bool,
}

impl Follower {
    /// The latest view, once it has changed, or `None` at `deadline`. Changes that come faster
    /// than the reader takes them are joined.
    async fn changed(&mut self, deadline: Instant) -> Result<Option<Computed>, ByeReason> {
        let since = loop {
            if std::mem::take(&mut self.owes_view) {
                break self.watcher.resync().cursor;
            }
            match self.watcher.advance().await {
                Err(Expired) => break self.watcher.resync().cursor,
                Ok(entries) => match entries.iter().rfind(|entry| self.subject.is_changed_by(entry)) {
                    Some(_) if self.watcher.is_behind() => break self.watcher.resync().cursor,
                    Some(last) => break last.cursor(),
                    None if Instant::now() >= deadline && !self.watcher.is_behind() => return Ok(None),
                    None => {}
                },
            }
            bye_reason(&self.app, &self.caller, self.read).map_or(Ok(()), Err)?;
            let _ = timeout_at(deadline, self.watcher.woken()).await;
        };
        let computed = self.app.views.at_least(&self.app.feed, &self.subject, since).await;
        self.watcher.skip_to(computed.cursor);
        if self.caller.is_current(&self.app) { Ok(Some(computed)) } else { Err(ByeReason::Unauthenticated) }
    }

    fn write(&self, computed: Option<&Computed>, out: &mut Chunks) {
        out.text(&format!(r#"{{"cursor":"{}","changed":{}"#, self.watcher.cursor(), computed.is_some()));
        if let Some(computed) = computed {
            out.text(&format!(r#","{}":"#, self.subject.kind()));
            out.share(&computed.json, &computed.json);
        }
        out.text("}");
    }
}
