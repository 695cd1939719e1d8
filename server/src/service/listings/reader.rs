//! Picks the listings that a caller asks for and may see, and waits for them to change.

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, timeout_at};
use waypost_api::{Code, Epoch, Name, Prefixes};

use super::{
    index::{Index, Listings, all_prefixes},
    listing::{Listing, Source},
};
use crate::{
    error::{ApiError, quoted},
    feed::Watcher,
    service::{
        answers::AnswerKey,
        backend::Backend,
        principal::Principal,
        reads::{ReadOptions, bye_reason},
        turns::Turns,
    },
};

pub(crate) struct ListingQuery {
    /// The name of one listing, or `None` for all that the caller may see.
    pub(crate) name: Option<String>,
    /// The read waits for a change after this commit.
    pub(crate) after: Option<u64>,
    /// How long it waits at most.
    pub(crate) wait: Duration,
    pub(crate) read: ReadOptions,
}

/// The listings that answer a query. None of them is empty.
pub(in crate::service) struct Selection {
    epoch: Epoch,
    /// The selection has been the same since this commit.
    pub(in crate::service) changed_at: u64,
    /// The listings, sorted by name.
    pub(in crate::service) listings: Vec<Arc<Listing>>,
}

impl Selection {
    /// Returns the key under which readers share the selection in some `format`.
    pub(in crate::service) fn key(&self, format: &str) -> AnswerKey {
        let versions = self.listings.iter().map(|it| (&it.name, &it.source, it.changed_at));
        AnswerKey::new(("listings", format, self.epoch, versions.collect::<Vec<_>>()))
    }
}

/// One caller's access to the listings.
pub(in crate::service) struct Reader<'a> {
    pub(in crate::service) backend: &'a Backend,
    pub(in crate::service) listings: &'a Listings,
    pub(in crate::service) turns: &'a Turns,
    pub(in crate::service) who: &'a Principal,
}

impl Reader<'_> {
    /// Returns the selection once it has changed after `query.after`, or when the wait is over.
    pub(in crate::service) async fn read(&self, query: &ListingQuery) -> Result<Selection, ApiError> {
        let deadline = Instant::now() + query.wait;
        let name = query.name.as_deref();
        let prefixes = self.prefixes(name)?;
        let cursor = query.read.snapshot(self.backend, self.who).await?.cursor;
        let index = self.listings.at(cursor).await;
        let mut selection = self.select(&index, name)?;
        if query.after.is_none_or(|after| selection.changed_at > after) {
            return Ok(selection);
        }
        // Any change ends the wait, because `after` may be from another store, or from before a restore.
        let at_start = (selection.epoch, selection.changed_at);
        let mut watcher = Watcher::new(self.backend.feed().clone(), prefixes, index.cursor);
        let mut newest = index.newest;
        drop(index);
        loop {
            if !watcher.advance().await.is_ok_and(|entries| entries.is_empty()) {
                let index = self.listings.at(watcher.resync().cursor).await;
                // Most reports of instances change no listing.
                if (index.cursor.epoch(), index.newest) != (selection.epoch, newest) {
                    newest = index.newest;
                    selection = self.select(&index, name)?;
                }
            }
            if (selection.epoch, selection.changed_at) != at_start || Instant::now() >= deadline {
                return Ok(selection);
            }
            if let Some(reason) = bye_reason(watcher.feed(), self.who, query.read.consistency) {
                return Err(reason.into());
            }
            let _ = timeout_at(deadline, watcher.woken()).await;
            self.turns.take(self.who).await;
        }
    }

    /// Fails unless the caller may read `source`, and this server holds all of it.
    fn check_visible(&self, source: &Source) -> Result<(), ApiError> {
        self.who.check_read(&source.grant())?;
        self.backend.check_holds_all(&source.prefixes().collect())
    }

    /// Returns the prefixes to watch. It fails if the caller can be shown nothing that it asks for.
    fn prefixes(&self, name: Option<&str>) -> Result<Prefixes, ApiError> {
        let Some(name) = name else {
            self.backend.check_holds("services")?;
            return Ok(all_prefixes());
        };
        Name::check_segment(name).map_err(|error| ApiError::invalid_name(name, error))?;
        let visible = Source::candidates(name).filter(|source| self.check_visible(source).is_ok());
        let prefixes: Vec<_> = visible.flat_map(|source| source.prefixes()).collect();
        if prefixes.is_empty() {
            self.check_visible(&Source::Service(name.into()))?;
        }
        Ok(prefixes.into_iter().collect())
    }

    /// Picks listings from `index`. A name that two sources have is left out, since either could be the wrong one.
    fn select(&self, index: &Index, name: Option<&str>) -> Result<Selection, ApiError> {
        let mut found: Vec<&Arc<Listing>> = match name {
            Some(name) => Source::candidates(name).filter_map(|it| index.get(&it, name)).collect(),
            None => index.all().collect(),
        };
        found.retain(|listing| self.check_visible(&listing.source).is_ok());
        let mut changed_at = match found.iter().map(|listing| listing.changed_at).max() {
            Some(newest) if name.is_some() => newest,
            newest => newest.unwrap_or(0).max(index.floor),
        };
        // An edit of the caller's grants may have changed what it sees. It is no commit, so it counts as the next one.
        let commit = index.cursor.commit();
        if let Some(last) = self.who.last_commit_with_old_grants(commit) {
            changed_at = changed_at.max(commit.min(last + 1));
        }
        found.retain(|listing| !listing.endpoints.is_empty());
        if let (Some(name), [one, other, ..]) = (name, &found[..]) {
            let [name, one, other] = [name, &one.source.grant(), &other.source.grant()].map(quoted);
            let detail = format!("{name} stands for both {one} and a replicaset of {other}; rename one of them");
            return Err(ApiError::new(Code::Conflict, detail));
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        let unique = found.chunk_by(|a, b| a.name == b.name).filter(|same| same.len() == 1);
        Ok(Selection {
            epoch: index.cursor.epoch(),
            changed_at,
            listings: unique.map(|same| same[0].clone()).collect(),
        })
    }
}
