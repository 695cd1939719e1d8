//! Watchers of every kind, and the recorders of each member's commits and digests.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use waypost_client::{Client, Code, Cursor, Error, Follow, Json, Section, Update, api};

use super::{Load, rest, url};
use crate::{
    history::{Commit, Event, Sections, Watcher},
    lab,
};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Stream,
    LongPoll,
    Poll,
}

/// A large one is recorded by its start and its length.
fn value(json: &Json) -> Value {
    let text = json.as_str();
    if text.len() > 2000 { serde_json::json!([text.get(..20), text.len()]) } else { json.decode().unwrap_or_default() }
}

pub(crate) fn sections<'a>(all: impl IntoIterator<Item = &'a Section>) -> Sections {
    all.into_iter().map(|section| (section.name.to_string(), (section.version, value(&section.value)))).collect()
}

fn commit(commit: &api::Commit) -> Commit {
    let changes =
        commit.changes.iter().map(|change| (change.name.to_string(), change.value.as_ref().map(value))).collect();
    Commit { number: commit.cursor.commit(), note: commit.note.clone(), changes }
}

/// One attempt on one member, with no memory of any other.
fn client(host: usize) -> Result<Client, Error> {
    Client::builder([url(host)]).discover(false).rounds(1).timeout(Duration::from_secs(2)).build()
}

pub(super) fn start(load: &Arc<Load>, rng: &mut fastrand::Rng, tasks: &mut JoinSet<()>) {
    for host in 0..lab::HOSTS {
        tasks.spawn(record_commits(load.clone(), host));
        tasks.spawn(record_digests(load.clone(), host));
    }
    let mut new = |kind: String, prefix: &'static str| {
        let watchers = &mut load.history.lock().watchers;
        watchers.push(Watcher { kind, prefix: prefix.into(), events: Vec::new() });
        Follower { load: load.clone(), rng: rng.fork(), index: watchers.len() - 1, prefix, cursor: None }
    };
    for kind in [Kind::Stream, Kind::LongPoll, Kind::Poll] {
        for prefix in ["", "registers/0/1", "elections"] {
            tasks.spawn(new(format!("{kind:?}"), prefix).run(kind));
        }
    }
    for (follow, prefix) in
        [(Follow::Stream, ""), (Follow::LongPoll, "large"), (Follow::Poll(Duration::from_millis(300)), "")]
    {
        tasks.spawn(new(format!("mirror by {follow:?}"), prefix).mirror(follow));
    }
}

async fn record_commits(load: Arc<Load>, host: usize) {
    let mut cursor = None;
    loop {
        let Ok(client) = client(host) else { return };
        // A member that has lost what it applied must give the same commits again.
        let Some(status) =
            load.ask::<api::Status>(host, "/v1/status").await.filter(|status| status.cursor != Cursor::default())
        else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let mut at =
            cursor.filter(|at| (status.oldest_cursor..=status.cursor).contains(at)).unwrap_or(status.oldest_cursor);
        while let Ok(changes) = client.changes([""], at).local().wait(Duration::from_secs(1)).await {
            let (now, history) = (load.now(), &mut *load.history.lock());
            for new in changes.commits.iter().map(commit) {
                let (first, _) = history.commits.entry(new.number).or_insert_with(|| (new.clone(), now));
                if *first != new && history.incidents.is_empty() {
                    history.incidents.push(format!("one member gave {first:?}, and n{host} gave {new:?}"));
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
        if let Some(status) = load.ask::<api::Status>(host, "/v1/status").await {
            load.history.lock().digests.push((status.name, status.cursor.to_string(), status.digest));
        }
        sleep(Duration::from_millis(100)).await;
    }
}

struct Follower {
    load: Arc<Load>,
    rng: fastrand::Rng,
    index: usize,
    prefix: &'static str,
    cursor: Option<Cursor>,
}

impl Follower {
    fn note(&mut self, cursor: Cursor, event: Event) {
        self.cursor = Some(cursor);
        self.load.history.lock().watchers[self.index].events.push(event);
    }

    /// It moves to another member often, with or without need, and now and then stays away for long.
    async fn run(mut self, kind: Kind) {
        loop {
            let away_ms = if self.rng.u8(..40) == 0 && self.load.goes_on() { 8000 } else { 100 };
            rest(&mut self.rng, away_ms).await;
            let (host, is_local, stay) =
                (self.load.any_host(&mut self.rng), self.rng.bool(), Duration::from_millis(self.rng.u64(200..4000)));
            let _ = timeout(stay, self.follow(host, kind, is_local)).await;
        }
    }

    async fn follow(&mut self, host: usize, kind: Kind, is_local: bool) -> Result<(), Error> {
        let client = client(host)?;
        if kind == Kind::Stream {
            return self.stream(&client, is_local).await;
        }
        loop {
            if let Some(cursor) = self.cursor {
                let poll =
                    client.changes([self.prefix], cursor).wait(Duration::from_secs((kind == Kind::LongPoll).into()));
                match if is_local { poll.local() } else { poll }.await {
                    Ok(changes) => {
                        changes.commits.iter().for_each(|new| self.note(new.cursor, Event::Commit(commit(new))));
                        self.note(changes.cursor, Event::Progress(changes.cursor.commit()));
                        rest(&mut self.rng, if kind == Kind::Poll { 300 } else { 20 }).await;
                        continue;
                    }
                    Err(error) if error.code() == Some(Code::CursorExpired) => {}
                    Err(error) => return Err(error),
                }
            }
            let snapshot = client.snapshot([self.prefix]).await?;
            self.note(snapshot.cursor, Event::Snapshot(snapshot.cursor.commit(), sections(&snapshot.sections)));
        }
    }

    async fn stream(&mut self, client: &Client, is_local: bool) -> Result<(), Error> {
        let watch = self.cursor.iter().fold(client.watch([self.prefix]), |watch, cursor| watch.cursor(*cursor));
        let (mut watch, mut pages) = (if is_local { watch.local() } else { watch }.await?, Vec::new());
        loop {
            match watch.next().await? {
                waypost_client::Event::Snapshot(mut page) => {
                    pages.append(&mut page.sections);
                    if !page.more {
                        self.note(
                            page.cursor,
                            Event::Snapshot(page.cursor.commit(), sections(&std::mem::take(&mut pages))),
                        );
                    }
                }
                waypost_client::Event::Commit(new) => self.note(new.cursor, Event::Commit(commit(&new))),
                waypost_client::Event::Progress(progress) => {
                    self.note(progress.cursor, Event::Progress(progress.cursor.commit()))
                }
                _ => return Ok(()),
            }
        }
    }

    /// The client crate's own following, with deltas.
    async fn mirror(mut self, follow: Follow) {
        let start =
            async { Client::builder((0..lab::HOSTS).map(url)).build()?.mirror(self.prefix).follow(follow).await };
        let mirror = match start.await {
            Ok(mirror) => mirror,
            Err(error) => return self.load.note_incident(format!("a mirror did not start: {error}")),
        };
        let mut updates = mirror.updates();
        loop {
            match updates.recv().await {
                Update::Reset(view) => {
                    self.note(view.cursor(), Event::Snapshot(view.cursor().commit(), sections(view.iter())))
                }
                Update::Commit(new) => self.note(new.cursor, Event::Commit(commit(&new))),
                _ => {}
            }
        }
    }
}
