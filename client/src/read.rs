//! Requests that read.

use std::{fmt, time::Duration};

use serde::de::DeserializeOwned;
use waypost_api::{
    Changes, ClusterList, ClusterSummary, Code, Cursor, EventList, History, Log, Members, Name, NameList, Prefix,
    Prefixes, Section, SectionInfo, ServiceList, ServiceSummary, Snapshot, Status, Summary, Token, Usage,
};

use crate::{Client, Error, Pending, error::parse_name, transport::Call};

/// A read that is sent when it is awaited. It is linearizable unless it is made [local](Self::local).
#[must_use = "a request does nothing until it is awaited"]
pub struct Read<T> {
    client: Client,
    call: Result<Call, Error>,
    /// The result to return for a 404, if that is no error for this read.
    absent: Option<T>,
}

pub(crate) fn parse_prefixes(prefixes: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Prefixes, Error> {
    prefixes.into_iter().map(|text| parse_name(text.as_ref())).collect()
}

/// The path of a route that ends in a name.
pub(crate) fn path(route: &str, name: &str) -> Result<String, Error> {
    Ok(format!("/v1/{route}/{}", parse_name::<Name>(name)?))
}

impl Client {
    pub(crate) fn read<T>(&self, call: Result<Call, Error>) -> Read<T> {
        Read {
            client: self.clone(),
            call,
            absent: None,
        }
    }

    fn read_under<T>(&self, route: &str, prefixes: impl IntoIterator<Item = impl AsRef<str>>) -> Read<T> {
        self.read(parse_prefixes(prefixes).map(|prefixes| Call::get(route).with_prefixes(&prefixes)))
    }

    /// Reads a section, or `None` if there is none.
    pub fn get(&self, name: impl AsRef<str>) -> Read<Option<Section>> {
        Read {
            absent: Some(None),
            ..self.read(path("sections", name.as_ref()).map(|path| Call::get(&path)))
        }
    }

    /// Reads every section under `prefixes` at one cursor. The prefix `""` is all that the token may read.
    pub fn snapshot(&self, prefixes: impl IntoIterator<Item = impl AsRef<str>>) -> Read<Snapshot> {
        self.read_under("/v1/snapshot", prefixes)
    }

    /// Like [`Client::snapshot`], without the values.
    pub fn list(&self, prefixes: impl IntoIterator<Item = impl AsRef<str>>) -> Read<Snapshot<SectionInfo>> {
        self.read_under("/v1/snapshot", prefixes).with("values", false)
    }

    /// Polls for the commits after `cursor`, which must have been read with the same `prefixes`.
    /// A [`Mirror`](crate::Mirror) does this for you.
    pub fn changes(&self, prefixes: impl IntoIterator<Item = impl AsRef<str>>, cursor: Cursor) -> Read<Changes> {
        self.read_under("/v1/changes", prefixes).with("cursor", cursor)
    }

    /// Lists the versions of a section that are kept.
    pub fn history(&self, name: impl AsRef<str>) -> Read<History> {
        self.read(path("history", name.as_ref()).map(|path| Call::get(&path)))
    }

    /// Lists recent commits under `prefixes`, without their values.
    pub fn log(&self, prefixes: impl IntoIterator<Item = impl AsRef<str>>) -> Read<Log> {
        self.read_under("/v1/log", prefixes)
    }

    /// Lists recent events under `prefixes`, such as an endpoint's expiry or a change of master.
    pub fn events(&self, prefixes: impl IntoIterator<Item = impl AsRef<str>>) -> Read<EventList> {
        self.read_under("/v1/events", prefixes)
    }

    /// Lists one level of the tree: the names and the prefixes directly under `prefix`.
    pub fn names(&self, prefix: impl AsRef<str>) -> Read<NameList> {
        self.read(parse_name::<Prefix>(prefix.as_ref()).map(|prefix| Call::get("/v1/names").with("prefix", prefix)))
    }

    /// Counts each service's healthy, unhealthy and draining endpoints.
    pub fn service_summary(&self) -> Read<Summary<ServiceSummary>> {
        self.read(Ok(Call::get("/v1/services").with("summary", true)))
    }

    /// Counts each cluster's alerts, and its replicasets that have no master.
    pub fn cluster_summary(&self) -> Read<Summary<ClusterSummary>> {
        self.read(Ok(Call::get("/v1/clusters").with("summary", true)))
    }

    /// Lists the services that have an endpoint.
    pub fn services(&self) -> Read<ServiceList> {
        self.read(Ok(Call::get("/v1/services")))
    }

    /// Lists the clusters.
    pub fn clusters(&self) -> Read<ClusterList> {
        self.read(Ok(Call::get("/v1/clusters")))
    }

    /// Lists the members of the group.
    pub fn members(&self) -> Read<Members> {
        self.read(Ok(Call::get("/v1/members")))
    }

    /// Describes the token that this client uses.
    pub fn whoami(&self) -> Read<Token> {
        self.read(Ok(Call::get("/v1/whoami")))
    }

    /// Asks the first member that answers about itself.
    pub async fn status(&self) -> Result<Status, Error> {
        self.ask_any_server("/v1/status").await
    }

    /// Asks the first member that answers what each token holds, and what that member has refused. A token that may not
    /// read everything is told only of itself.
    pub async fn usage(&self) -> Result<Usage, Error> {
        self.ask_any_server("/v1/usage").await
    }

    async fn ask_any_server<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let mut call = Call::get(path);
        call.is_linearizable = false;
        self.call(&call).await
    }
}

impl<T> Read<T> {
    fn map(self, change: impl FnOnce(Call) -> Call) -> Self {
        Self {
            call: self.call.map(change),
            ..self
        }
    }

    pub(crate) fn with(self, key: &'static str, value: impl fmt::Display) -> Self {
        self.map(|call| call.with(key, value))
    }

    /// Answers from one member's copy, with or without a quorum. That may be behind the group, but
    /// never behind what this client has seen.
    pub fn local(self) -> Self {
        self.map(Call::local)
    }

    /// Answers only from a copy that has reached `cursor`, such as one that another program wrote.
    pub fn min_cursor(self, cursor: Cursor) -> Self {
        self.map(|call| Call {
            min_cursor: Some(cursor),
            ..call
        })
    }
}

impl Read<Option<Section>> {
    /// Reads exactly this version, or `None` if history no longer has it.
    pub fn version(self, version: u64) -> Self {
        self.with("version", version)
    }
}

impl Read<Changes> {
    /// Waits up to this long for a commit, at most 5 minutes. The client's timeout comes on top.
    pub fn wait(self, wait: Duration) -> Self {
        self.map(|call| call.with_wait(wait))
    }

    /// Whether to take a patch in the place of a value, where that is smaller. Off by default.
    pub fn deltas(self, deltas: bool) -> Self {
        self.with("delta", deltas)
    }
}

impl Read<Log> {
    /// Lists only the commits that are younger than `age`.
    pub fn since(self, age: Duration) -> Self {
        self.map(|call| call.with_duration("since", age))
    }

    /// Lists at most this many commits. The default is 100.
    pub fn limit(self, commits: u32) -> Self {
        self.with("limit", commits)
    }
}

impl Read<EventList> {
    /// Lists only the events that are younger than `age`.
    pub fn since(self, age: Duration) -> Self {
        self.map(|call| call.with_duration("since", age))
    }

    /// Lists at most this many events. The default is 100.
    pub fn limit(self, events: u32) -> Self {
        self.with("limit", events)
    }
}

impl Read<Members> {
    /// Has the member that answers add the status of each member that it can reach.
    pub fn with_status(self) -> Self {
        self.with("status", true)
    }
}

impl Read<NameList> {
    /// Starts after this item, which is the [last](NameList::last) of the page before.
    pub fn after(self, item: &str) -> Self {
        self.with("after", item)
    }

    /// Lists at most this many items. The default is 1,000.
    pub fn limit(self, items: u32) -> Self {
        self.with("limit", items)
    }
}

impl<T> Read<Summary<T>> {
    /// Waits up to `wait`, at most 5 minutes, until the summary differs from the one at `cursor`, or may. The result is
    /// `None` if it does not.
    pub async fn changed(self, cursor: Cursor, wait: Duration) -> Result<Option<Summary<T>>, Error>
    where
        T: DeserializeOwned + Send + 'static,
    {
        let call = self.call.map(|call| call.with("cursor", cursor).with_wait(wait));
        let answer: serde_json::Value = self.client.read(call).await?;
        if answer["changed"] == false {
            return Ok(None);
        }
        serde_json::from_value(answer).map_err(|error| Error::Unavailable(format!("the summary is malformed: {error}")))
    }
}

impl<T: DeserializeOwned + Send + 'static> IntoFuture for Read<T> {
    type Output = Result<T, Error>;
    type IntoFuture = Pending<T>;

    fn into_future(self) -> Pending<T> {
        Box::pin(async move {
            let mut call = self.call?;
            if !call.is_linearizable
                && let Some(seen) = self.client.highest_cursor()
            {
                // The caller's cursor stands if it is later than the client's, or of another epoch.
                let keeps_callers = call
                    .min_cursor
                    .is_some_and(|asked| asked.epoch() != seen.epoch() || asked > seen);
                if !keeps_callers {
                    call.min_cursor = Some(seen);
                }
            }
            match (self.client.call(&call).await, self.absent) {
                (Err(error), Some(absent)) if error.code() == Some(Code::NotFound) => Ok(absent),
                (result, _) => result,
            }
        })
    }
}

impl<T> fmt::Debug for Read<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Read").field(&self.call).finish()
    }
}
