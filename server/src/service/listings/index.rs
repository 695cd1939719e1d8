//! Keeps all listings up to date.
//!
//! Readers do the work as they need it, so a server that nobody asks pays nothing.

use std::{
    collections::{BTreeSet, HashMap},
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use waypost_api::{Address, Cursor, Name, Prefixes};

use super::listing::{Listing, Source};
use crate::{
    feed::{Expired, Feed, Snapshot, Watcher},
    runtime::blocking,
    state::Marks,
};

/// The listings at one cursor. Cloning copies pointers.
#[derive(Clone)]
pub(super) struct Index {
    pub(super) cursor: Cursor,
    /// No listing has changed after this commit.
    pub(super) newest: u64,
    pub(super) marks: Marks,
    sources: imbl::OrdMap<Source, Arc<Computed>>,
    /// Each node's address, by its name in lower case. The first lookup after a change fills this.
    nodes: Arc<OnceLock<HashMap<String, Option<String>>>>,
}

/// The listings of one source.
pub(super) struct Computed {
    /// All of them have been the same since this commit.
    pub(super) changed_at: u64,
    /// They are sorted by name.
    pub(super) listings: Vec<Arc<Listing>>,
}

impl Computed {
    pub(super) fn get(&self, name: &str) -> Option<&Arc<Listing>> {
        let at = self.listings.binary_search_by(|it| it.name.as_str().cmp(name)).ok()?;
        Some(&self.listings[at])
    }
}

impl Index {
    fn new(snapshot: &Snapshot) -> Self {
        let empty = Self {
            cursor: snapshot.cursor,
            newest: snapshot.cursor.commit(),
            marks: Marks::default(),
            sources: imbl::OrdMap::new(),
            nodes: Arc::default(),
        };
        empty.updated(snapshot, Source::all_in(&snapshot.sections))
    }

    pub(super) fn get(&self, source: &Source) -> Option<&Computed> {
        self.sources.get(source).map(Arc::as_ref)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (&Source, &Computed)> {
        self.sources.iter().map(|(source, computed)| (source, &**computed))
    }

    /// Returns the address of the node `name`, which is in lower case. Its port is 0.
    ///
    /// A node whose services disagree on its address has none. Otherwise the writer of one service could redirect any node.
    pub(super) fn node(&self, name: &str) -> Option<Address> {
        let nodes = self.nodes.get_or_init(|| {
            let mut nodes = HashMap::new();
            for endpoint in self.all().flat_map(|(_, it)| &it.listings).flat_map(|it| &it.endpoints) {
                let host = &endpoint.consul.node_address;
                let known = nodes
                    .entry(endpoint.consul.node.to_ascii_lowercase())
                    .or_insert_with(|| Some(host.clone()));
                known.take_if(|known| known != host);
            }
            nodes
        });
        let host = nodes.get(name)?.as_ref()?;
        let is_host = host.parse::<IpAddr>().is_ok() || format!("{host}:1").parse::<Address>().is_ok();
        is_host.then(|| Address::trusted(&format!("{host}:0")))
    }

    /// Computes the listings of the `touched` sources again, where they have changed.
    fn updated(mut self, snapshot: &Snapshot, touched: impl IntoIterator<Item = Source>) -> Self {
        self.cursor = snapshot.cursor;
        self.marks = snapshot.marks.clone();
        for source in touched {
            let changed_at = source.changed_at(snapshot);
            if !source.exists(&snapshot.sections) {
                self.sources.remove(&source);
            } else if self.get(&source).is_none_or(|old| old.changed_at != changed_at) {
                let listings = source.compute(snapshot, changed_at);
                self.sources.insert(source, Arc::new(Computed { changed_at, listings }));
            } else {
                continue;
            }
            self.newest = snapshot.cursor.commit();
            self.nodes = Arc::default();
        }
        self
    }
}

/// An index, and what is needed to bring it up to date. It stays consistent if a reader leaves at any await.
struct LiveIndex {
    index: Index,
    /// The commits up to here have been read.
    read_through: Cursor,
    /// The sources that those commits have touched, and that the index does not show yet.
    touched: BTreeSet<Source>,
}

impl LiveIndex {
    async fn start(feed: &Feed) -> Self {
        let snapshot = feed.snapshot();
        Self {
            read_through: snapshot.cursor,
            index: blocking(move || Index::new(&snapshot)).await,
            touched: BTreeSet::new(),
        }
    }

    /// Fails if the commits that it has missed have left memory. Starting again is then quicker than reading them.
    async fn catch_up(&mut self, feed: &Arc<Feed>) -> Result<(), Expired> {
        let snapshot = feed.snapshot();
        let cursor = snapshot.cursor;
        if self.read_through.commit() < feed.oldest_in_memory() {
            return Err(Expired);
        }
        let mut watcher = Watcher::new(feed.clone(), all_prefixes(), self.read_through);
        while !has_reached(watcher.cursor(), cursor) {
            for entry in watcher.advance().await? {
                let names = entry.commit.changes.iter().map(|change| &change.name);
                self.touched.extend(names.filter_map(Source::of_section));
            }
        }
        // The watcher may have read past the snapshot. Those commits are read again next time.
        self.read_through = cursor;
        let (index, touched) = (self.index.clone(), self.touched.clone());
        self.index = if touched.is_empty() {
            index.updated(&snapshot, touched)
        } else {
            blocking(move || index.updated(&snapshot, touched)).await
        };
        self.touched.clear();
        Ok(())
    }
}

/// Cursors of different epochs cannot be compared, so neither has reached the other.
fn has_reached(cursor: Cursor, wanted: Cursor) -> bool {
    cursor >= wanted
}

/// Returns the prefixes of all sections that a listing can be made from.
pub(super) fn all_prefixes() -> Prefixes {
    Source::ROOTS
        .map(|root| Name::trusted(root).into())
        .into_iter()
        .collect()
}

/// The listings of this server's copy, which all readers share.
pub(in crate::service) struct Listings {
    feed: Arc<Feed>,
    /// The last index that was brought up to date. A reader for which it is recent enough need not wait for `live`.
    latest: Mutex<Option<Index>>,
    live: tokio::sync::Mutex<Option<LiveIndex>>,
}

impl Listings {
    pub(in crate::service) fn new(feed: Arc<Feed>) -> Self {
        Self {
            feed,
            latest: Mutex::default(),
            live: tokio::sync::Mutex::default(),
        }
    }

    fn latest_from(&self, cursor: Cursor) -> Option<Index> {
        self.latest.lock().clone().filter(|it| has_reached(it.cursor, cursor))
    }

    /// Returns the listings at `cursor`, which the feed has reached, or later.
    pub(super) async fn at(&self, cursor: Cursor) -> Index {
        if let Some(index) = self.latest_from(cursor) {
            return index;
        }
        let mut slot = self.live.lock().await;
        if let Some(index) = self.latest_from(cursor) {
            return index;
        }
        if let Some(live) = &mut *slot
            && live.catch_up(&self.feed).await.is_err()
        {
            *slot = None;
        }
        let index = match &*slot {
            Some(live) => live.index.clone(),
            None => slot.insert(LiveIndex::start(&self.feed).await).index.clone(),
        };
        *self.latest.lock() = Some(index.clone());
        index
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns what each listing shows, and when it last changed.
    fn shown(index: &Index) -> HashMap<String, (String, u64)> {
        let show = |listing: &Arc<Listing>| {
            let endpoints = listing
                .endpoints
                .iter()
                .map(|it| (&it.address, &it.tags, &it.meta, &it.consul));
            (
                listing.name.clone(),
                (format!("{:?}", Vec::from_iter(endpoints)), listing.changed_at),
            )
        };
        index.all().flat_map(|(_, it)| &it.listings).map(show).collect()
    }

    fn random_write(rng: &mut fastrand::Rng) -> (String, Value) {
        let (id, replicaset) = (rng.u8(..3), rng.choice(["r", "r", "r", "s"]).unwrap());
        let address = format!("h:{}", rng.u8(1..3));
        match rng.u8(..10) {
            0 | 1 => (format!("services/{replicaset}/{id}"), json!({"address": address})),
            2 => (format!("drains/{replicaset}/{id}"), json!({})),
            3 => (
                format!("clusters/c/leaders/{replicaset}"),
                json!({"instance": id.to_string()}),
            ),
            4 => {
                let instances = json!({"instances": {id.to_string(): {"address": address}}});
                (
                    "clusters/c/topology".into(),
                    json!({"replicasets": {replicaset: instances}}),
                )
            }
            _ => {
                let (role, state) = rng
                    .choice([("master", "up"), ("replica", "up"), ("unknown", "down")])
                    .unwrap();
                let report = json!({
                    "replicaset": replicaset, "address": address, "role": role, "state": state, "term": rng.u8(1..3),
                    "lag": rng.u8(..), "detail": rng.u8(..).to_string(), "meta": {"n": rng.u8(..9) / 8},
                });
                (format!("clusters/c/instances/{id}"), report)
            }
        }
    }

    #[tokio::test]
    async fn a_kept_index_equals_a_new_one_and_dates_every_change() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let feed = Feed::scripted(if seed % 4 == 0 { 0 } else { 1 << 20 });
            let listings = Listings::new(feed.clone());
            let mut before = HashMap::new();
            for _ in 0..300 {
                let (name, value) = random_write(&mut rng);
                feed.commit(&name, (rng.u8(..5) > 0).then_some(&value));
                let cursor = feed.snapshot().cursor;
                let now = shown(&Index::new(&feed.snapshot()));
                for (listing, (endpoints, changed_at)) in &now {
                    let is_same = before.get(listing).is_some_and(|(old, _)| old == endpoints);
                    assert!(
                        is_same || *changed_at == cursor.commit(),
                        "seed {seed}: {name} and {listing}"
                    );
                }
                if rng.u8(..4) == 0 {
                    assert_eq!(shown(&listings.at(cursor).await), now, "seed {seed}");
                }
                before = now;
            }
        }
    }
}
