//! Sections that exist while this program does.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use serde::Serialize;
use tokio::{sync::Notify, time::sleep};
use waypost_api::{Code, Json, LeaseId, Name};

use crate::{Client, Error, error::parse_name, lease::KeptLease, task::Task, write::encode};

/// How soon what failed is tried again, on top of the client's own retries.
const RETRY: Duration = Duration::from_millis(500);
/// How often the sections are checked at most, where the TTL is shorter.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The longest names still fit one URL.
const NAMES_PER_CHECK: usize = 32;

/// Keeps sections in place under a lease, for as long as this program runs.
///
/// It renews the lease, and puts the sections back if it was lost or somebody deleted them. If the
/// program dies they go within the TTL. [`Presence::stop`] removes them at once, and dropping it
/// tries to.
///
/// ```no_run
/// # use std::time::Duration;
/// # use waypost_client::api::Registration;
/// # async fn run(client: waypost_client::Client) -> Result<(), Box<dyn std::error::Error>> {
/// let presence = client.presence(Duration::from_secs(10));
/// presence.put("services/api/a1", &Registration::new("10.0.0.5:8080".parse()?)).await?;
/// // Serve, and then:
/// presence.stop().await?;
/// # Ok(())
/// # }
/// ```
pub struct Presence {
    shared: Arc<Shared>,
    keeper: OnceLock<Task>,
}

struct Shared {
    client: Client,
    ttl: Duration,
    /// Held across requests, so that writes reach the group in the order that they were asked for.
    state: tokio::sync::Mutex<State>,
    last_error: Mutex<Option<Error>>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    lease: Option<KeptLease>,
    wanted: BTreeMap<Name, Json>,
    /// The names that the group may not have as they are wanted.
    unsent: BTreeSet<Name>,
}

impl Client {
    /// Starts a presence whose sections outlast a crash by `ttl`, from 1 s to 24 h. It takes its
    /// lease at the first put.
    pub fn presence(&self, ttl: Duration) -> Presence {
        let shared = Shared {
            client: self.clone(),
            ttl,
            state: Default::default(),
            last_error: Mutex::new(None),
            changed: Notify::new(),
        };
        Presence { shared: Arc::new(shared), keeper: OnceLock::new() }
    }
}

impl Presence {
    /// Writes a section, and keeps it there.
    ///
    /// If the group refuses it, nothing changes. If the group is unavailable this fails too, but
    /// the section is still written once it can be.
    pub async fn put(&self, name: impl AsRef<str>, value: &(impl Serialize + ?Sized)) -> Result<(), Error> {
        self.set(parse_name(name.as_ref())?, Some(encode(value)?)).await
    }

    /// Removes one of its sections, unless another program has written it since.
    pub async fn delete(&self, name: impl AsRef<str>) -> Result<(), Error> {
        self.set(parse_name(name.as_ref())?, None).await
    }

    async fn set(&self, name: Name, value: Option<Json>) -> Result<(), Error> {
        self.keeper.get_or_init(|| Task::spawn(self.shared.clone().keep()));
        let mut state = self.shared.state.lock().await;
        // Now, so that the keeper finishes the job if this call is cancelled.
        self.shared.changed.notify_one();
        let earlier = state.want(&name, value);
        let result = self.shared.send(&mut state, &name).await;
        if matches!(result, Err(Error::Refused(_) | Error::Invalid(_))) {
            state.want(&name, earlier);
        }
        result
    }

    /// Why the sections may not be in place, if they may not.
    pub fn last_error(&self) -> Option<Error> {
        self.shared.last_error.lock().clone()
    }

    /// Removes the sections. If this fails, they go within the TTL.
    pub async fn stop(self) -> Result<(), Error> {
        drop(self.keeper);
        let lease = self.shared.state.lock().await.lease.take();
        match lease {
            Some(lease) => lease.revoke().await,
            None => Ok(()),
        }
    }
}

impl State {
    /// Returns what was wanted before.
    fn want(&mut self, name: &Name, value: Option<Json>) -> Option<Json> {
        self.unsent.insert(name.clone());
        match value {
            Some(value) => self.wanted.insert(name.clone(), value),
            None => self.wanted.remove(name),
        }
    }

    fn lose_lease(&mut self) {
        self.lease = None;
        self.unsent = self.wanted.keys().cloned().collect();
    }
}

impl Shared {
    async fn keep(self: Arc<Self>) {
        loop {
            let (safe_until, is_in_order) = {
                let mut state = self.state.lock().await;
                let result = self.send_all(&mut state).await;
                (state.lease.as_ref().map(|lease| lease.safe_until.clone()), self.report(result))
            };
            let ended = async { safe_until?.wait_for(Option::is_none).await.ok().map(drop) };
            tokio::select! {
                Some(()) = ended, if is_in_order => {}
                () = self.changed.notified() => {}
                () = sleep(RETRY), if !is_in_order => {}
                () = sleep(self.ttl.max(CHECK_INTERVAL)) => drop(self.check(&mut *self.state.lock().await).await),
            }
        }
    }

    fn report(&self, result: Result<(), Error>) -> bool {
        let (mut last, error) = (self.last_error.lock(), result.err());
        match (&*last, &error) {
            (None, Some(error)) => {
                tracing::warn!(reason = error.to_string(), "the sections of a presence are not in place; retrying")
            }
            (Some(_), None) => tracing::info!("the sections of a presence are in place again"),
            _ => {}
        }
        *last = error;
        last.is_none()
    }

    /// One section that the group refuses does not hold the others up.
    async fn send_all(&self, state: &mut State) -> Result<(), Error> {
        if state.lease.as_ref().is_some_and(KeptLease::has_ended) {
            state.lose_lease();
        }
        let (mut refused, mut result) = (BTreeSet::new(), Ok(()));
        while let Some(name) = state.unsent.difference(&refused).next().cloned() {
            match self.send(state, &name).await {
                Err(error @ (Error::Refused(_) | Error::Invalid(_))) => {
                    refused.insert(name);
                    result = Err(error);
                }
                other => other?,
            }
        }
        result
    }

    async fn send(&self, state: &mut State, name: &Name) -> Result<(), Error> {
        match state.wanted.get(name).cloned() {
            Some(value) => loop {
                let lease = match &state.lease {
                    Some(lease) => lease,
                    None => state.lease.insert(KeptLease::grant(&self.client, self.ttl).await?),
                };
                match self.client.put(name, &value).lease(&lease.id).await {
                    Err(error) if error.code() == Some(Code::LeaseNotFound) => state.lose_lease(),
                    result => break result.map(drop)?,
                }
            },
            None => self.delete_own(name, state.lease.as_ref().map(|lease| &lease.id)).await?,
        }
        state.unsent.remove(name);
        Ok(())
    }

    async fn delete_own(&self, name: &Name, lease: Option<&LeaseId>) -> Result<(), Error> {
        while lease.is_some()
            && let Some(section) = self.client.get(name).await?.filter(|section| section.lease.as_ref() == lease)
        {
            match self.client.delete(name).if_version(section.version).await {
                Err(error) if error.code() == Some(Code::VersionMismatch) => {}
                result => return result.map(drop),
            }
        }
        Ok(())
    }

    /// Finds sections that were deleted, or written under this lease. One that another program
    /// has taken over is left to it, or the two would write in turns for ever.
    async fn check(&self, state: &mut State) -> Result<(), Error> {
        let State { lease: Some(lease), wanted, unsent } = state else { return Ok(()) };
        // A put whose outcome was unknown can land after the delete that followed it.
        unsent
            .extend(self.client.lease(&lease.id).await?.sections.into_iter().filter(|name| !wanted.contains_key(name)));
        for names in wanted.keys().collect::<Vec<_>>().chunks(NAMES_PER_CHECK) {
            let sections = self.client.snapshot(names).await?.sections;
            let is_amiss = |name: &Name| {
                let present = sections.iter().find(|section| section.name == *name);
                present.is_none_or(|section| section.lease.as_ref() == Some(&lease.id) && section.value != wanted[name])
            };
            unsent.extend(names.iter().filter(|name| is_amiss(name)).map(|name| (*name).clone()));
        }
        Ok(())
    }
}

impl fmt::Debug for Presence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Presence").field("ttl", &self.shared.ttl).finish_non_exhaustive()
    }
}
