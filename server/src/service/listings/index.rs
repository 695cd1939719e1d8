//! Keeps all listings up to date, and knows when each last changed.
//!
//! Readers do the work as they need it, so a server that nobody asks pays nothing.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use waypost_api::{Cursor, Name, Prefixes};

use super::listing::{Listing, Source};
use crate::{
    feed::{Expired, Feed, Snapshot, Watcher},
    limits::MAX_EMPTY_LISTINGS,
    runtime::blocking,
};

/// The listings at one cursor. Cloning copies pointers.
#[derive(Clone)]
pub(super) struct Index {
    pub(super) cursor: Cursor,
    /// A listing that is not in here has been empty since this commit.
    pub(super) floor: u64,
    /// No listing has changed after this commit.
    pub(super) newest: u64,
    /// Each source's listings by name. One that has emptied stays, to say when that was.
    sources: imbl::OrdMap<Source, imbl::OrdMap<String, Arc<Listing>>>,
    /// How many listings have emptied since the floor. Some may have endpoints again.
    emptied: usize,
}

/// The commits that have touched a source since its listings were computed.
#[derive(Clone, Copy)]
struct Touches {
    first: u64,
    last: u64,
}

impl Index {
    fn new(snapshot: &Snapshot) -> Self {
        let commit = snapshot.cursor.commit();
        let empty = Self {
            cursor: snapshot.cursor,
            floor: commit,
            newest: commit,
            sources: imbl::OrdMap::new(),
            emptied: 0,
        };
        let touches = Touches { first: 0, last: commit };
        empty.updated(snapshot, Source::all_in(&snapshot.sections).map(|it| (it, touches)))
    }

    pub(super) fn get(&self, source: &Source, name: &str) -> Option<&Arc<Listing>> {
        self.sources.get(source)?.get(name)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Arc<Listing>> {
        self.sources.values().flat_map(|listings| listings.values())
    }

    /// Computes the listings of the `touched` sources again.
    fn updated(mut self, snapshot: &Snapshot, touched: impl IntoIterator<Item = (Source, Touches)>) -> Self {
        self.cursor = snapshot.cursor;
        for (source, touches) in touched {
            self.update(snapshot, source, touches);
        }
        if self.emptied > MAX_EMPTY_LISTINGS {
            self.forget_empty_listings();
        }
        self
    }

    fn update(&mut self, snapshot: &Snapshot, source: Source, touches: Touches) {
        let mut listings = self.sources.remove(&source).unwrap_or_default();
        let mut computed = source.compute(&snapshot.sections);
        for name in listings.keys() {
            computed.entry(name.clone()).or_default();
        }
        for (name, endpoints) in computed {
            let old = listings.get(&name).map_or(&[][..], |old| &old.endpoints);
            // Of several commits, one may have undone another, and a reader may have seen it between them on another server.
            if old == endpoints && touches.first == touches.last {
                continue;
            }
            self.emptied += usize::from(endpoints.is_empty());
            let listing = Listing {
                name: name.clone(),
                source: source.clone(),
                changed_at: touches.last.min(snapshot.cursor.commit()),
                endpoints,
            };
            self.newest = self.newest.max(listing.changed_at);
            listings.insert(name, Arc::new(listing));
        }
        if !listings.is_empty() {
            self.sources.insert(source, listings);
        }
    }

    fn forget_empty_listings(&mut self) {
        for (source, listings) in std::mem::take(&mut self.sources) {
            let kept = listings.into_iter().filter(|(_, it)| !it.endpoints.is_empty());
            let kept: imbl::OrdMap<_, _> = kept.collect();
            if !kept.is_empty() {
                self.sources.insert(source, kept);
            }
        }
        self.floor = self.cursor.commit();
        self.emptied = 0;
    }
}

/// An index, and what is needed to bring it up to date. It stays consistent if a reader leaves at any await.
struct Follower {
    index: Index,
    /// The commits up to here have been read. It may be ahead of the index.
    read_through: Cursor,
    /// What has been read, and the index does not show yet.
    touched: BTreeMap<Source, Touches>,
}

impl Follower {
    async fn start(feed: &Feed) -> Self {
        let snapshot = feed.snapshot();
        Self {
            read_through: snapshot.cursor,
            index: blocking(move || Index::new(&snapshot)).await,
            touched: BTreeMap::new(),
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
        while !has_reached(self.read_through, cursor) {
            for entry in watcher.advance().await? {
                let commit = entry.cursor().commit();
                let names = entry.commit.changes.iter().map(|change| &change.name);
                for source in names.filter_map(Source::of_section) {
                    let only = Touches {
                        first: commit,
                        last: commit,
                    };
                    self.touched.entry(source).or_insert(only).last = commit;
                }
            }
            self.read_through = watcher.cursor();
        }
        if self.touched.is_empty() {
            self.index.cursor = cursor;
            return Ok(());
        }
        let (index, touched) = (self.index.clone(), self.touched.clone());
        self.index = blocking(move || index.updated(&snapshot, touched)).await;
        // The watcher may have read past the snapshot.
        self.touched.retain(|_, touches| touches.last > cursor.commit());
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
    /// The follower's last index. A reader for which that is recent enough need not queue for the follower.
    latest: Mutex<Option<Index>>,
    follower: tokio::sync::Mutex<Option<Follower>>,
}

impl Listings {
    pub(in crate::service) fn new(feed: Arc<Feed>) -> Self {
        Self {
            feed,
            latest: Mutex::default(),
            follower: tokio::sync::Mutex::default(),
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
        let mut slot = self.follower.lock().await;
        if let Some(index) = self.latest_from(cursor) {
            return index;
        }
        if let Some(follower) = &mut *slot
            && follower.catch_up(&self.feed).await.is_err()
        {
            *slot = None;
        }
        let index = match &*slot {
            Some(follower) => follower.index.clone(),
            None => slot.insert(Follower::start(&self.feed).await).index.clone(),
        };
        *self.latest.lock() = Some(index.clone());
        index
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ports(index: &Index, service: &str) -> Vec<u16> {
        let listing = index.get(&Source::Service(service.into()), service);
        let endpoints = listing.iter().flat_map(|listing| &listing.endpoints);
        endpoints.map(|endpoint| endpoint.address.port()).collect()
    }

    fn changed_at(index: &Index, service: &str) -> u64 {
        let listing = index.get(&Source::Service(service.into()), service);
        listing.map_or(index.floor, |listing| listing.changed_at)
    }

    #[tokio::test]
    async fn a_reader_that_comes_at_any_time_misses_no_change_and_sees_no_unrelated_one() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let feed = Feed::scripted(1 << 20);
            let listings = Listings::new(feed.clone());
            listings.at(feed.snapshot().cursor).await;
            let (mut last_changed, mut last_written) = (0, 0);
            for _ in 0..200 {
                let before = Index::new(&feed.snapshot());
                let parent = rng.choice(["services/a", "services/b", "config/a"]).unwrap();
                let value = json!({"address": format!("h:{}", rng.u8(1..3))});
                feed.commit(&format!("{parent}/{}", rng.u8(..2)), rng.bool().then_some(&value));
                let (cursor, now) = (feed.snapshot().cursor, Index::new(&feed.snapshot()));
                if parent == "services/a" {
                    last_written = cursor.commit();
                }
                if ports(&now, "a") != ports(&before, "a") {
                    last_changed = cursor.commit();
                }
                if rng.u8(..4) == 0 {
                    let index = listings.at(cursor).await;
                    assert_eq!(ports(&index, "a"), ports(&now, "a"), "seed {seed}");
                    let allowed = last_changed..=last_written;
                    assert!(allowed.contains(&changed_at(&index, "a")), "seed {seed}");
                }
            }
        }
    }

    #[tokio::test]
    async fn a_change_that_has_left_memory_is_not_missed() {
        let feed = Feed::scripted(0);
        let listings = Listings::new(feed.clone());
        feed.commit("services/a/1", Some(&json!({"address": "h:1"})));
        listings.at(feed.snapshot().cursor).await;
        feed.commit("services/a/1", None);
        for n in 0..10 {
            feed.commit("config/a", Some(&json!(n)));
        }
        let index = listings.at(feed.snapshot().cursor).await;
        assert!(ports(&index, "a").is_empty() && changed_at(&index, "a") >= 2);
    }

    #[tokio::test]
    async fn services_that_have_gone_are_forgotten_without_hiding_that_they_went() {
        let feed = Feed::scripted(1 << 20);
        let listings = Listings::new(feed.clone());
        let value = json!({"address": "h:1"});
        feed.commit("services/stays/1", Some(&value));
        listings.at(feed.snapshot().cursor).await;
        for n in 0..=MAX_EMPTY_LISTINGS {
            feed.commit(&format!("services/s{n}/1"), Some(&value));
            feed.commit(&format!("services/s{n}/1"), None);
            let index = listings.at(feed.snapshot().cursor).await;
            assert_eq!(changed_at(&index, &format!("s{n}")), index.cursor.commit());
        }
        let index = listings.at(feed.snapshot().cursor).await;
        assert_eq!((index.all().count(), changed_at(&index, "stays")), (1, 1));
    }
}
