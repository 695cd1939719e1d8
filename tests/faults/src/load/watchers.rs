//! Watchers of every kind, and the recorders of each member's commits and digests.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use waypost_client::{Client, Code, Cursor, Delivery, Error, Json, Section, Update, api};

use super::{Load, sleep_up_to};
use crate::{
    history::{Commit, Details, Event, Sections, Watcher},
    lab::{self, is_relay},
    relays::{FIRST, LEAF, TWIN, holds},
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Stream,
    LongPoll,
    Poll,
}

/// Returns a value as the history records it. A large value is recorded as its start and its length.
fn value(json: &Json) -> Value {
    let text = json.as_str();
    if text.len() > 2000 {
        serde_json::json!([text.get(..20), text.len()])
    } else {
        json.decode().unwrap_or_default()
    }
}

pub(crate) fn sections<'a>(all: impl IntoIterator<Item = &'a Section>) -> Sections {
    all.into_iter()
        .map(|section| (section.name.to_string(), (section.version, value(&section.value))))
        .collect()
}

fn commit(commit: &api::Commit) -> Commit {
    let changes = commit
        .changes
        .iter()
        .map(|change| (change.name.to_string(), change.value.as_ref().map(value)))
        .collect();
    let details = commit.changes.iter().map(
        |api::Change {
             name,
             version,
             previous,
             lease,
             term,
             reason,
             ..
         }| {
            let marks = format!("{lease:?} {term:?} {reason:?}");
            (
                name.to_string(),
                Details {
                    version: *version,
                    previous: *previous,
                    marks,
                },
            )
        },
    );
    Commit {
        number: commit.cursor.commit(),
        note: commit.note.clone(),
        changes,
        details: details.collect(),
    }
}

/// Returns a client that makes one attempt on one host, and knows of no other host.
fn client(load: &Load, host: usize) -> Result<Client, Error> {
    load.access
        .client([host], load.secret())
        .discover(false)
        .rounds(1)
        .timeout(Duration::from_secs(2))
        .build()
}

pub(super) fn start(load: &Arc<Load>, rng: &mut fastrand::Rng, tasks: &mut JoinSet<()>) {
    for host in 0..lab::MEMBER_HOSTS {
        tasks.spawn(record_commits(load.clone(), host));
        tasks.spawn(record_digests(load.clone(), host));
    }
    for host in lab::RELAY_HOSTS.filter(|host| holds(*host, "")) {
        tasks.spawn(record_digests(load.clone(), host));
    }
    let new = |kind: String, prefix: &'static str, rng: fastrand::Rng| {
        let watchers = &mut load.history.lock().watchers;
        watchers.push(Watcher {
            kind,
            prefix: prefix.into(),
            ..Watcher::default()
        });
        WatchClient {
            load: load.clone(),
            rng,
            index: watchers.len() - 1,
            prefix,
            cursor: None,
        }
    };
    for kind in [Kind::Stream, Kind::LongPoll, Kind::Poll] {
        for prefix in ["", "registers/0/1", "elections"] {
            tasks.spawn(new(format!("{kind:?}"), prefix, rng.fork()).run(kind));
        }
    }
    for (delivery, prefix) in [
        (Delivery::Stream, ""),
        (Delivery::LongPoll, "large"),
        (Delivery::Poll(Duration::from_millis(300)), ""),
    ] {
        let kind = format!("mirror by {delivery:?}");
        let rng = rng.fork();
        tasks.spawn(new(format!("relayed {kind}"), prefix, rng.clone()).mirror(delivery, true));
        tasks.spawn(new(kind, prefix, rng).mirror(delivery, false));
    }
}

/// Records every commit that the host's member gives, and reports one that differs from what another gave.
async fn record_commits(load: Arc<Load>, host: usize) {
    let mut cursor = None;
    loop {
        let Ok(client) = client(&load, host) else { return };
        // A member that has lost what it applied must give the same commits again.
        let Some(status) = load
            .get::<api::Status>(host, "/v1/status")
            .await
            .filter(|status| status.cursor != Cursor::default())
        else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let mut at = cursor
            .filter(|at| (status.oldest_cursor..=status.cursor).contains(at))
            .unwrap_or(status.oldest_cursor);
        while let Ok(changes) = client.changes([""], at).local().wait(Duration::from_secs(1)).await {
            let now = load.now();
            let history = &mut *load.history.lock();
            for new in changes.commits.iter().map(commit) {
                let (first, _) = history.commits.entry(new.number).or_insert_with(|| (new.clone(), now));
                if *first != new && history.incidents.is_empty() {
                    history
                        .incidents
                        .push(format!("one member gave {first:?}, and n{host} gave {new:?}"));
                }
            }
            at = changes.cursor;
        }
        cursor = Some(at);
        sleep(Duration::from_millis(50)).await;
    }
}

async fn record_digests(load: Arc<Load>, host: usize) {
    loop {
        if let Some(status) = load.get::<api::Status>(host, "/v1/status").await {
            load.history
                .lock()
                .digests
                .push((status.name, status.cursor.to_string(), status.digest));
        }
        sleep(Duration::from_millis(100)).await;
    }
}

/// A client that follows one prefix, and records all that it is sent.
struct WatchClient {
    load: Arc<Load>,
    rng: fastrand::Rng,
    /// The index of this client's record in the history's `watchers`.
    index: usize,
    prefix: &'static str,
    /// The cursor of the last event, or `None` before the first.
    cursor: Option<Cursor>,
}

impl WatchClient {
    fn record(&mut self, cursor: Cursor, event: Event) {
        self.cursor = Some(cursor);
        self.load.history.lock().watchers[self.index].events.push(event);
    }

    fn record_commit(&mut self, host: usize, kind: Kind, new: &api::Commit) {
        self.record(new.cursor, Event::Commit(commit(new)));
        self.load
            .count_if_relayed(host, &format!("commits delivered by {kind:?}"));
    }

    fn record_complete(&self, asked: i64, cursor: Cursor) {
        self.load.history.lock().watchers[self.index]
            .complete
            .push((asked, cursor.commit()));
    }

    /// Marks the next event as a relay's snapshot.
    fn mark_relay_snapshot(&self, oldest_in_memory: Option<u64>) {
        let watcher = &mut self.load.history.lock().watchers[self.index];
        watcher.relay_snapshots.insert(watcher.events.len(), oldest_in_memory);
    }

    async fn record_snapshot(&mut self, host: usize, cursor: Cursor, all: &[Section]) {
        if is_relay(host) {
            let status = self.load.get::<api::Status>(host, "/v1/status").await;
            // If the relay has restarted empty since it answered, its status says nothing about that answer.
            let status = status.filter(|status| status.cursor >= cursor);
            self.mark_relay_snapshot(status.map(|status| status.oldest_cursor.commit()));
        }
        self.record(cursor, Event::Snapshot(cursor.commit(), sections(all)));
    }

    /// Follows the prefix for ever. The client often moves to another member or relay, whether it needs to or not, and
    /// now and then stays away for a long time.
    async fn run(mut self, kind: Kind) {
        loop {
            let away_ms = if self.rng.u8(..40) == 0 && self.load.is_running() {
                8000
            } else {
                100
            };
            sleep_up_to(&mut self.rng, away_ms).await;
            let host = self.load.any_host(&mut self.rng);
            let is_local = self.rng.bool();
            let stay = Duration::from_millis(self.rng.u64(200..4000));
            let _ = timeout(stay, self.follow(host, kind, is_local)).await;
        }
    }

    async fn follow(&mut self, host: usize, kind: Kind, is_local: bool) -> Result<(), Error> {
        let client = client(&self.load, host)?;
        if kind == Kind::Stream {
            return self.stream(host, &client, is_local).await;
        }
        loop {
            let asked = self.load.now();
            if let Some(cursor) = self.cursor {
                let wait = if kind == Kind::LongPoll {
                    Duration::from_secs(1)
                } else {
                    Duration::ZERO
                };
                let mut poll = client.changes([self.prefix], cursor).wait(wait);
                if is_local {
                    poll = poll.local();
                }
                match poll.await {
                    Ok(changes) => {
                        for new in &changes.commits {
                            self.record_commit(host, kind, new);
                        }
                        self.record(changes.cursor, Event::Progress(changes.cursor.commit()));
                        if !is_local && !changes.more {
                            self.record_complete(asked, changes.cursor);
                        }
                        sleep_up_to(&mut self.rng, if kind == Kind::Poll { 300 } else { 20 }).await;
                        continue;
                    }
                    Err(error) if error.code() == Some(Code::CursorExpired) => {}
                    Err(error) => return Err(error),
                }
            }
            let snapshot = client.snapshot([self.prefix]).await?;
            self.record_complete(asked, snapshot.cursor);
            self.record_snapshot(host, snapshot.cursor, &snapshot.sections).await;
        }
    }

    async fn stream(&mut self, host: usize, client: &Client, is_local: bool) -> Result<(), Error> {
        let asked = self.load.now();
        let mut watch = client.watch([self.prefix]);
        if let Some(cursor) = self.cursor {
            watch = watch.cursor(cursor);
        }
        if is_local {
            watch = watch.local();
        }
        let mut watch = watch.await?;
        let mut pages = Vec::new();
        loop {
            match watch.recv().await? {
                waypost_client::Event::Snapshot(mut page) => {
                    pages.append(&mut page.sections);
                    if !page.more {
                        if !is_local {
                            self.record_complete(asked, page.cursor);
                        }
                        self.record_snapshot(host, page.cursor, &std::mem::take(&mut pages))
                            .await;
                    }
                }
                waypost_client::Event::Commit(new) => self.record_commit(host, Kind::Stream, &new),
                waypost_client::Event::Progress(progress) => {
                    self.record(progress.cursor, Event::Progress(progress.cursor.commit()))
                }
                _ => return Ok(()),
            }
        }
    }

    /// Follows the prefix through the client crate's `Mirror`, which takes deltas.
    async fn mirror(mut self, delivery: Delivery, is_relayed: bool) {
        // The leaf relay lacks the prefix, so the mirror must skip it. The list has only one member, so the mirror
        // mostly follows relays.
        let builder = if is_relayed {
            self.load
                .access
                .client([LEAF, TWIN, FIRST, 0], self.load.secret())
                .discover(false)
        } else {
            self.load.access.client(0..lab::MEMBER_HOSTS, self.load.secret())
        };
        let start = async { builder.build()?.mirror(self.prefix).delivery(delivery).await };
        let mirror = match start.await {
            Ok(mirror) => mirror,
            Err(error) => return self.load.record_incident(format!("a mirror did not start: {error}")),
        };
        let mut updates = mirror.updates();
        loop {
            match updates.recv().await {
                Update::Reset(view) => {
                    // A mirror does not say whom it follows.
                    if is_relayed {
                        self.mark_relay_snapshot(None);
                    }
                    self.record(
                        view.cursor(),
                        Event::Snapshot(view.cursor().commit(), sections(view.iter())),
                    )
                }
                Update::Commit(new) => self.record(new.cursor, Event::Commit(commit(&new))),
                _ => {}
            }
        }
    }
}
