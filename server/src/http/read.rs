//! What all reads share: how current the copy must be before it answers.

use std::sync::Arc;

use axum::http::Uri;
use tokio::time::timeout;
use utoipa::IntoParams;
use waypost_api::Cursor;

use super::{App, caller::Caller, query::Query};
use crate::{feed::View, limits::LEADER_WAIT, refusal::Refusal};

#[derive(Clone, Copy, PartialEq)]
enum Consistency {
    Linearizable,
    Local,
}

#[derive(Clone, Copy, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct ReadOptions {
    /// `local` answers from this member's copy, with or without a quorum.
    #[param(value_type = Option<String>, pattern = "^(linearizable|local)$", default = "linearizable")]
    consistency: Consistency,
    /// Waits up to 5 s until the copy has reached this cursor.
    min_cursor: Option<Cursor>,
}

impl ReadOptions {
    pub(super) fn parse(query: &mut Query) -> Result<Self, Refusal> {
        let consistency = query.parsed("consistency", |text| match text {
            "linearizable" => Ok(Consistency::Linearizable),
            "local" => Ok(Consistency::Local),
            _ => Err("use linearizable or local"),
        })?;
        Ok(Self {
            consistency: consistency.unwrap_or(Consistency::Linearizable),
            min_cursor: query.parsed("min_cursor", str::parse)?,
        })
    }

    /// For a route that takes no other parameters.
    pub(super) fn alone(uri: &Uri) -> Result<Self, Refusal> {
        let mut query = Query::parse(uri)?;
        let read = Self::parse(&mut query)?;
        query.finish().map(|()| read)
    }

    pub(super) fn is_local(self) -> bool {
        self.consistency == Consistency::Local
    }

    /// A view that is as current as was asked for.
    pub(super) async fn view(self, app: &App, caller: &Caller) -> Result<Arc<View>, Refusal> {
        let of_another_epoch = self.min_cursor.is_some_and(|cursor| cursor.epoch() != app.feed.view().cursor.epoch());
        if !self.is_local() || of_another_epoch || !app.source.has_copy() {
            caller.catch_up(app).await?;
        }
        if let Some(cursor) = self.min_cursor {
            let is_behind = || app.feed.view().cursor < cursor;
            let reached = timeout(LEADER_WAIT, app.source.wait_for_copy(|| !is_behind()));
            Box::pin(reached)
                .await
                .map_err(|_| Refusal::unavailable(&format!("this server has not reached {cursor}")))?;
        }
        Ok(app.feed.view())
    }

    /// A view by which to judge whether `cursor` can be continued. Only a quorum can tell a cursor
    /// that is wrong from one that this member has yet to reach.
    pub(super) async fn view_from(
        self,
        app: &App,
        caller: &Caller,
        cursor: Option<Cursor>,
    ) -> Result<Arc<View>, Refusal> {
        self.view(app, caller).await?;
        let is_reached = || cursor.is_none_or(|cursor| cursor <= app.feed.view().cursor);
        if self.is_local() && !is_reached() {
            tokio::select! {
                confirmed = caller.catch_up(app) => confirmed?,
                () = app.source.wait_for_copy(is_reached) => {}
            }
        }
        Ok(app.feed.view())
    }
}
