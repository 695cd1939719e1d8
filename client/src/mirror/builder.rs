//! A mirror's options, and its start.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::{sync::watch, time::timeout};
use waypost_api::{Candidate, Epoch, Prefix, Prefixes, limits::PREFIXES};

use super::{
    Delivery, MirrorState, Sink,
    acks::Acks,
    cache::{self, Cache, Saved},
    copy::LocalCopy,
    handle::{Inner, Mirror},
    syncer::Syncer,
};
use crate::{Client, Error, Pending, read::parse_prefixes, task::Task};

/// A [`Mirror`] that starts when it is awaited.
///
/// The await returns as soon as the copy is current. If no member with a quorum answers, it returns
/// a stale mirror of the best copy that the members or the cache have. It fails only if there is no
/// copy within the client's timeout.
#[must_use = "a mirror does not start until it is awaited"]
pub struct MirrorBuilder {
    client: Client,
    prefixes: Vec<String>,
    delivery: Delivery,
    deltas: bool,
    subscriber: Option<String>,
    /// Whether the mirror also follows the candidates of its sections.
    pub(crate) wants_candidates: bool,
    /// Whether the mirror uses the cache, and keeps its copy when a new group lacks the data.
    keeps_old_data: bool,
    accepted_epoch: Option<Epoch>,
    /// The callback of a relay. Only a relay's mirror has one.
    pub(crate) sink: Option<Sink>,
}

impl fmt::Debug for MirrorBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MirrorBuilder")
            .field("prefixes", &self.prefixes)
            .finish_non_exhaustive()
    }
}

impl Client {
    /// Mirrors the sections under `prefix`, which may be one section's name, or `""` for all.
    pub fn mirror(&self, prefix: impl AsRef<str>) -> MirrorBuilder {
        self.mirror_of([prefix])
    }

    pub(crate) fn mirror_of(&self, prefixes: impl IntoIterator<Item = impl AsRef<str>>) -> MirrorBuilder {
        MirrorBuilder {
            client: self.clone(),
            prefixes: prefixes.into_iter().map(|prefix| prefix.as_ref().into()).collect(),
            keeps_old_data: true,
            accepted_epoch: None,
            delivery: Delivery::default(),
            deltas: true,
            subscriber: None,
            wants_candidates: false,
            sink: None,
        }
    }
}

impl MirrorBuilder {
    /// Mirrors another prefix too, consistently with the rest.
    pub fn prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.prefixes.push(prefix.as_ref().into());
        self
    }

    /// Sets how the mirror learns of changes.
    pub fn delivery(self, delivery: Delivery) -> Self {
        Self { delivery, ..self }
    }

    /// Whether to take small changes to large values as deltas. On by default.
    pub fn deltas(self, deltas: bool) -> Self {
        Self { deltas, ..self }
    }

    /// The name under which the mirror [acknowledges](Mirror::acknowledge) versions. For a
    /// cluster's topology, use the instance's name.
    ///
    /// A subscriber takes part in staged rollouts. Once a stage lets it in, the mirror shows the
    /// staged values in the place of the current ones, and goes back to those after an abort.
    pub fn subscriber(self, name: impl Into<String>) -> Self {
        Self {
            subscriber: Some(name.into()),
            wants_candidates: true,
            ..self
        }
    }

    /// Takes the [new group](super::NewGroup) with this epoch whatever it lacks, also in the place of the cache.
    pub fn accept_epoch(self, epoch: Epoch) -> Self {
        Self {
            accepted_epoch: Some(epoch),
            ..self
        }
    }

    /// Turns off the cache, and believes a new group even if it is empty. That suits a use in which
    /// old data is worse than none.
    #[doc(hidden)]
    pub fn without_old_data(self) -> Self {
        Self {
            keeps_old_data: false,
            ..self
        }
    }

    async fn start(self) -> Result<Mirror, Error> {
        let Self {
            client,
            prefixes: given,
            delivery,
            deltas,
            subscriber,
            wants_candidates,
            keeps_old_data,
            accepted_epoch,
            sink,
        } = self;
        let acks = subscriber.clone().map(|name| Acks::new(&client, name)).transpose()?;
        let prefixes = parse_prefixes(&given)?;
        let is_relay = sink.is_some();
        let wants_all = is_relay && prefixes == Default::default();
        let mut guarded: Vec<Prefix> = Vec::new();
        if keeps_old_data {
            // A prefix that was given under a wider one is guarded by itself too.
            guarded.extend(
                prefixes
                    .iter()
                    .cloned()
                    .chain(given.iter().filter_map(|prefix| prefix.parse().ok())),
            );
        }
        let copy = Arc::new(LocalCopy::new(guarded, sink, subscriber));
        *copy.accepted_epoch.lock() = accepted_epoch;
        let with_candidates = if wants_candidates {
            add_candidates(&prefixes)
        } else {
            None
        };
        let cache = match client.cache_dir() {
            Some(dir) if keeps_old_data => Some(Cache::new(dir, &prefixes)),
            _ => None,
        };
        let mut current_at = SystemTime::now();
        if let Some(saved) = load(cache.clone(), &copy).await {
            current_at = saved.current_at;
            let has_candidates = with_candidates.is_some() && (saved.has_candidates || wants_all);
            let others = saved
                .sections
                .iter()
                .filter(|it| !has_candidates && !prefixes.matches(&it.name));
            let _ = copy.replace(saved.sections.with(others.map(|it| (&it.name, None))));
            copy.health.send_modify(|health| {
                health.state = MirrorState::Stale { since: current_at };
                health.has_candidates = has_candidates;
            });
        }

        let (sync_requests, requests) = watch::channel(0);
        let syncer = Syncer {
            client: client.clone(),
            prefixes,
            wants_all,
            asks_for_candidates: with_candidates.is_some(),
            with_candidates,
            delivery,
            deltas,
            copy: copy.clone(),
            requests,
            current_at,
            needs_snapshot: false,
            has_met_new_group: false,
            failed_rounds: 0,
        };
        let mut tasks = vec![Task::spawn(syncer.run())];
        // A relay has work to do meanwhile, and its first snapshot may take any time.
        if !is_relay {
            wait_for_first_copy(&copy, client.timeout()).await?;
        }
        if let Some(cache) = cache.clone() {
            let saved = if is_relay { None } else { cache.save_copy(&copy).await };
            tasks.push(Task::spawn(cache.keep_saving(copy.clone(), saved)));
        }
        let first_prefix = given.first().map_or("", |prefix| prefix.trim_end_matches('/')).into();
        Ok(Mirror(Arc::new(Inner {
            client,
            first_prefix,
            copy,
            cache,
            sync_requests,
            acks,
            _tasks: tasks,
        })))
    }
}

/// Adds the prefixes of the candidates. Returns `None` if nothing there can be staged, or if one request cannot hold them.
fn add_candidates(prefixes: &Prefixes) -> Option<Prefixes> {
    let all = Candidate::add_to(prefixes);
    let has_any = all != *prefixes || all == Prefixes::default();
    (has_any && all.iter().len() <= PREFIXES).then_some(all)
}

/// Reads the saved copy, if there is one. A failure is reported through `copy`.
async fn load(cache: Option<Cache>, copy: &LocalCopy) -> Option<Saved> {
    let cache = cache?;
    let loaded = tokio::task::spawn_blocking(move || cache.load()).await.ok()?;
    loaded.map_err(|error| cache::report(copy, error)).ok()?
}

/// Waits until there is a copy and every member has had its chance to improve it, or until an error
/// that no retry will cure. After `limit`, any copy will do.
async fn wait_for_first_copy(copy: &LocalCopy, limit: Duration) -> Result<(), Error> {
    let mut health = copy.health.subscribe();
    let is_permanent = |error: &Option<Error>| matches!(error, Some(Error::Refused(_) | Error::Invalid(_)));
    let settled =
        health.wait_for(|health| health.is_settled && (copy.cursor().is_some() || is_permanent(&health.last_error)));
    let _ = timeout(limit, settled).await;
    if copy.cursor().is_some() {
        return Ok(());
    }
    let last_error = copy.health.borrow().last_error.clone();
    Err(last_error.unwrap_or_else(|| Error::Unavailable("no snapshot came within the timeout".into())))
}

impl IntoFuture for MirrorBuilder {
    type Output = Result<Mirror, Error>;
    type IntoFuture = Pending<Mirror>;

    fn into_future(self) -> Pending<Mirror> {
        Box::pin(self.start())
    }
}
