//! Writes a presence's sections, and repairs them in the background.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, sleep, sleep_until},
};
use waypost_api::{Code, Json, LeaseId, Name, Problem};

use super::ownership;
use crate::{
    Client, Error,
    lease::{BootInstant, KeepAlive, Reachability},
};

/// How soon a failed write or check is tried again, on top of the client's own retries.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// The sections are checked once in each TTL, but no more often than this.
const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The most sections to read in one request. This many of the longest names still fit in one URL.
const MAX_NAMES_PER_CHECK: usize = 32;

/// Makes the group's sections match those that a presence wants. The presence shares it with its
/// background task.
pub(super) struct Reconciler {
    client: Client,
    pub(super) ttl: Duration,
    /// This lock is held across requests, so that writes reach the group in the order that they
    /// were asked for.
    state: tokio::sync::Mutex<State>,
    pub(super) last_error: Mutex<Option<Error>>,
    /// The time until which the latest lease lasts. It is apart from `state`, so that reading it never waits.
    safe_until: Mutex<Option<watch::Receiver<Option<BootInstant>>>>,
    changed: Notify,
    reachability: Reachability,
}

#[derive(Default)]
struct State {
    lease: Option<KeepAlive>,
    /// Whether the last lease ended, and no other has been taken yet.
    has_lost_lease: bool,
    /// The sections that should be in place.
    wanted: BTreeMap<Name, Entry>,
    /// The names whose sections in the group may differ from `wanted`. A name here that is not in
    /// `wanted` is to be deleted.
    unsent: BTreeSet<Name>,
}

/// A section that should be in place.
#[derive(Clone)]
struct Entry {
    value: Json,
    /// The version that this presence last wrote. While it is known, a write needs no read first.
    version: Option<u64>,
    /// Whether it may replace the same program's section under another lease. Before the first
    /// write, such a section was left by an earlier run. After it, such a section belongs to a
    /// later run.
    may_take_over: bool,
    /// Why the section is not in place, as that was last logged.
    problem: Option<String>,
}

/// The result of a write that the group did not refuse.
enum Outcome {
    Done,
    /// The name belongs to somebody else, for this reason.
    Taken(String),
}

/// The condition under which a section may be written.
enum Condition {
    /// The section must be at this version, where 0 means absent.
    Version(u64),
    /// The section must be absent. It cannot be read, so if it exists it counts as somebody else's.
    Absent,
    /// The section may be replaced, although it cannot be read.
    Always,
    /// The section is somebody else's, for this reason.
    Never(String),
}

fn is_refusal(error: &Error) -> bool {
    matches!(error, Error::Refused(_) | Error::Invalid(_))
}

/// Whether a relay refused a read because the name is outside its prefixes. It still forwards
/// writes to such a name.
fn is_outside_relay(error: &Error) -> bool {
    matches!(error, Error::Refused(problem) if problem.relay.is_some())
}

fn conflict(name: &Name, reason: String) -> Error {
    let mut problem = Problem::new(Code::Conflict, reason);
    problem.name = Some(name.clone());
    Error::Refused(Box::new(problem))
}

impl Entry {
    /// Logs why the section is not in place, unless that reason was the last to be logged.
    fn record_problem(&mut self, name: &Name, reason: &str) {
        if self.problem.as_deref() != Some(reason) {
            tracing::warn!(
                name = name.as_str(),
                reason,
                "the entry is not in place; it is written as soon as it can be"
            );
            self.problem = Some(reason.into());
        }
    }

    fn record_written(&mut self, name: &Name, version: Option<u64>) {
        self.version = version;
        self.may_take_over = false;
        if self.problem.take().is_some() {
            tracing::info!(name = name.as_str(), "the entry is now in place");
        }
    }
}

impl State {
    fn want(&mut self, name: &Name, value: Option<Json>) {
        self.unsent.insert(name.clone());
        let Some(value) = value else {
            self.wanted.remove(name);
            return;
        };
        if let Some(entry) = self.wanted.get_mut(name) {
            entry.value = value;
            // Without an address there is no telling whose a leased section is, so the latest put wins.
            entry.may_take_over |= !ownership::has_address(name);
        } else {
            self.wanted.insert(
                name.clone(),
                Entry {
                    value,
                    version: None,
                    may_take_over: true,
                    problem: None,
                },
            );
        }
    }

    fn lose_lease(&mut self) {
        if let Some(lease) = self.lease.take() {
            tracing::warn!(lease = lease.id.as_str(), "the lease has ended; taking a new one");
        }
        self.has_lost_lease = true;
        self.unsent = self.wanted.keys().cloned().collect();
        for (name, entry) in &mut self.wanted {
            if entry.version.take().is_some() {
                entry.record_problem(name, "it went with its lease");
            }
        }
    }
}

impl Reconciler {
    pub(super) fn new(client: Client, ttl: Duration) -> Self {
        Self {
            client,
            ttl,
            state: Default::default(),
            last_error: Mutex::new(None),
            safe_until: Mutex::new(None),
            changed: Notify::new(),
            reachability: Reachability::default(),
        }
    }

    /// Records that `name` should have `value`, or be absent, and tries once to make it so.
    pub(super) async fn set(&self, name: Name, value: Option<Json>) -> Result<(), Error> {
        let mut state = self.state.lock().await;
        // The background task is woken now, so that it finishes the job if this call is cancelled.
        self.changed.notify_one();
        let earlier = state.wanted.get(&name).cloned();
        state.want(&name, value);
        match self.send(&mut state, &name).await {
            Ok(Outcome::Done) => Ok(()),
            Ok(Outcome::Taken(reason)) => Err(conflict(&name, reason)),
            Err(error) if is_refusal(&error) => {
                match earlier {
                    Some(entry) => state.wanted.insert(name, Entry { version: None, ..entry }),
                    None => state.wanted.remove(&name),
                };
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn time_left(&self) -> Duration {
        let until = self.safe_until.lock().as_ref().and_then(|until| *until.borrow());
        until.map_or(Duration::ZERO, BootInstant::time_left)
    }

    pub(super) async fn take_lease(&self) -> Option<KeepAlive> {
        self.state.lock().await.lease.take()
    }

    /// The background task: sends what is unsent, and checks the sections at intervals.
    pub(super) async fn run(self: Arc<Self>) {
        let check_interval = self.ttl.clamp(MIN_CHECK_INTERVAL, crate::MAX_DURATION);
        // The deadline is fixed, so that frequent puts cannot postpone the check.
        let mut next_check = Instant::now() + check_interval;
        loop {
            let mut state = self.state.lock().await;
            let mut checked = Ok(());
            if Instant::now() >= next_check {
                checked = self.check(&mut state).await;
                if checked.is_ok() {
                    next_check = Instant::now() + check_interval;
                }
            }
            let error = self.send_all(&mut state).await.and(checked).err();
            let safe_until = state.lease.as_ref().map(|lease| lease.safe_until.clone());
            drop(state);
            let has_failed = error.is_some();
            *self.last_error.lock() = error;

            let lease_ended = async { safe_until?.wait_for(Option::is_none).await.ok().map(drop) };
            tokio::select! {
                () = self.changed.notified() => {}
                () = sleep(RETRY_INTERVAL), if has_failed => {}
                Some(()) = lease_ended, if !has_failed => {}
                () = sleep_until(next_check), if !has_failed => {}
            }
        }
    }

    /// Sends every unsent section. One that is refused or taken does not hold the others up.
    async fn send_all(&self, state: &mut State) -> Result<(), Error> {
        if state.lease.as_ref().is_some_and(KeepAlive::has_ended) {
            state.lose_lease();
        }
        let mut skipped = BTreeSet::new();
        let mut result = Ok(());
        while let Some(name) = state.unsent.difference(&skipped).next().cloned() {
            let error = match self.send(state, &name).await {
                Ok(Outcome::Done) => continue,
                Ok(Outcome::Taken(reason)) => conflict(&name, reason),
                Err(error) if is_refusal(&error) => error,
                Err(error) => return Err(error),
            };
            if let Some(entry) = state.wanted.get_mut(&name) {
                entry.record_problem(&name, &error.to_string());
            }
            skipped.insert(name);
            result = Err(error);
        }
        result
    }

    /// Writes or deletes one section, whichever is wanted.
    async fn send(&self, state: &mut State, name: &Name) -> Result<Outcome, Error> {
        let result = if state.wanted.contains_key(name) {
            self.put(state, name).await
        } else if let Some(lease) = &state.lease {
            self.delete_own(name, &lease.id).await.map(|()| Outcome::Done)
        } else {
            state.unsent.remove(name);
            return Ok(Outcome::Done);
        };
        self.reachability.record(&result);
        match (&result, state.wanted.get_mut(name)) {
            (Ok(Outcome::Done), _) => {
                state.unsent.remove(name);
            }
            (Err(error), Some(entry)) if !is_refusal(error) => entry.record_problem(name, "Waypost is out of reach"),
            _ => {}
        }
        result
    }

    /// Returns the lease's id, and first takes a lease if there is none.
    async fn lease(&self, state: &mut State) -> Result<LeaseId, Error> {
        if let Some(lease) = &state.lease {
            return Ok(lease.id.clone());
        }
        let lease = KeepAlive::grant(&self.client, self.ttl, &self.reachability).await?;
        if std::mem::take(&mut state.has_lost_lease) {
            tracing::info!(lease = lease.id.as_str(), "took a new lease");
        }
        *self.safe_until.lock() = Some(lease.safe_until.clone());
        Ok(state.lease.insert(lease).id.clone())
    }

    /// Writes a section at the version whose owner was checked, so that two programs cannot both win it.
    async fn put(&self, state: &mut State, name: &Name) -> Result<Outcome, Error> {
        loop {
            let lease = self.lease(state).await?;
            let Some(entry) = state.wanted.get_mut(name) else {
                return Ok(Outcome::Done);
            };
            match self.try_put(name, entry, &lease).await {
                Err(error) if error.code() == Some(Code::LeaseNotFound) => state.lose_lease(),
                Err(error) if error.code() == Some(Code::VersionMismatch) => entry.version = None,
                result => return result,
            }
        }
    }

    async fn try_put(&self, name: &Name, entry: &mut Entry, lease: &LeaseId) -> Result<Outcome, Error> {
        let write = self.client.put(name, &entry.value).lease(lease);
        let written = match self.condition(name, entry, lease).await? {
            Condition::Never(reason) => return Ok(Outcome::Taken(reason)),
            Condition::Version(version) => write.if_version(version).await?,
            Condition::Always => write.await?,
            Condition::Absent => match write.if_version(0).await {
                Err(error) if error.code() == Some(Code::VersionMismatch) => {
                    let reason = format!("{name} exists, and the relay does not hold it, so its owner is unknown");
                    return Ok(Outcome::Taken(reason));
                }
                result => result?,
            },
        };
        entry.record_written(name, written.version);
        Ok(Outcome::Done)
    }

    async fn condition(&self, name: &Name, entry: &Entry, lease: &LeaseId) -> Result<Condition, Error> {
        if let Some(version) = entry.version {
            return Ok(Condition::Version(version));
        }
        match self.client.get(name).await {
            Ok(None) => Ok(Condition::Version(0)),
            Ok(Some(found)) if found.lease.as_ref() == Some(lease) => Ok(Condition::Version(found.version)),
            Ok(Some(found)) => match ownership::objection(&found, &entry.value, entry.may_take_over) {
                Some(reason) => Ok(Condition::Never(reason)),
                None => Ok(Condition::Version(found.version)),
            },
            Err(error) if is_outside_relay(&error) => {
                // A restarted subscriber must be able to replace its acknowledgements.
                let is_ack = entry.may_take_over && name.as_str().starts_with("acks/");
                if is_ack || self.client.lease(lease).await?.sections.contains(name) {
                    Ok(Condition::Always)
                } else {
                    Ok(Condition::Absent)
                }
            }
            Err(error) => Err(error),
        }
    }

    async fn delete_own(&self, name: &Name, lease: &LeaseId) -> Result<(), Error> {
        loop {
            let version = match self.client.get(name).await {
                Ok(Some(section)) if section.lease.as_ref() == Some(lease) => section.version,
                Ok(_) => return Ok(()),
                Err(error) if is_outside_relay(&error) => return self.delete_unread(name, lease).await,
                Err(error) => return Err(error),
            };
            match self.client.delete(name).if_version(version).await {
                Err(error) if error.code() == Some(Code::VersionMismatch) => {}
                result => return result.map(drop),
            }
        }
    }

    /// Deletes a section that cannot be read through the relay, if the lease lists it.
    async fn delete_unread(&self, name: &Name, lease: &LeaseId) -> Result<(), Error> {
        match self.client.lease(lease).await {
            Ok(info) if info.sections.contains(name) => self.client.delete(name).await.map(drop),
            Err(error) if error.code() != Some(Code::LeaseNotFound) => Err(error),
            _ => Ok(()),
        }
    }

    /// Compares the group's sections with the wanted ones, and marks those that differ as unsent.
    async fn check(&self, state: &mut State) -> Result<(), Error> {
        let Some(lease) = &state.lease else { return Ok(()) };
        let answer = self.client.lease(&lease.id).await;
        self.reachability.record(&answer);
        let held: BTreeSet<Name> = match answer {
            Ok(lease) => lease.sections.into_iter().collect(),
            Err(error) if error.code() == Some(Code::LeaseNotFound) => {
                state.lose_lease();
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        for (name, entry) in &mut state.wanted {
            if !held.contains(name) && state.unsent.insert(name.clone()) {
                entry.version = None;
                entry.record_problem(name, "somebody has deleted or replaced it");
            }
        }
        // A put whose outcome was unknown can land after the delete that followed it.
        let (wanted, unwanted): (Vec<Name>, Vec<Name>) =
            held.into_iter().partition(|name| state.wanted.contains_key(name));
        state.unsent.extend(unwanted);
        for names in wanted.chunks(MAX_NAMES_PER_CHECK) {
            self.check_values(state, names).await?;
        }
        Ok(())
    }

    /// Finds sections that were changed under this lease, as by a patch.
    async fn check_values(&self, state: &mut State, names: &[Name]) -> Result<(), Error> {
        let sections = match self.client.snapshot(names).await {
            Ok(snapshot) => snapshot.sections,
            Err(error) if is_outside_relay(&error) => return Ok(()),
            Err(error) => return Err(error),
        };
        for section in sections {
            if let Some(entry) = state.wanted.get_mut(&section.name)
                && entry.value != section.value
                && state.unsent.insert(section.name.clone())
            {
                entry.version = None;
                entry.record_problem(&section.name, "somebody has changed it");
            }
        }
        Ok(())
    }
}
