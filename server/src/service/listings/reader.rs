//! Picks the listings that a caller asks for and may see, and waits for them to change.

use std::sync::Arc;

use tokio::time::Instant;
use waypost_api::{Code, Epoch, Name, Prefix, Prefixes};

use super::{
    index::{Index, Listings, all_prefixes},
    listing::{Listing, Source},
};
use crate::{
    error::{ApiError, quoted},
    feed::Watcher,
    service::{
        answers::{self, Answer, AnswerKey, Answers},
        backend::Backend,
        principal::Principal,
        reads::Consistency,
        turns::Turns,
        waiting::Wait,
    },
};

/// The listings that answer a query.
struct Selection {
    epoch: Epoch,
    /// The selection has been the same since this commit.
    changed_at: u64,
    /// The listings, sorted by name.
    listings: Vec<Arc<Listing>>,
}

/// One caller's access to the listings.
pub(crate) struct ListingApi<'a> {
    pub(in crate::service) backend: &'a Backend,
    pub(in crate::service) listings: &'a Listings,
    pub(in crate::service) answers: &'a Answers,
    pub(in crate::service) turns: &'a Turns,
    pub(in crate::service) who: &'a Principal,
}

impl ListingApi<'_> {
    /// Returns the listing `name`, or all that the caller may see, as `encode` writes them. It also returns a commit since
    /// which they have been the same. Each `format` must have one `encode`, since requests for it share one answer.
    pub(crate) async fn read(
        &self,
        name: Option<&str>,
        wait: Wait,
        format: &str,
        encode: impl Fn(&[Arc<Listing>]) -> Vec<u8> + Send + Sync + 'static,
    ) -> Result<(u64, Answer<Vec<u8>>), ApiError> {
        let Selection {
            epoch,
            changed_at,
            listings,
        } = self.wait_for(name, wait).await?;
        let versions = listings.iter().map(|it| (&it.name, &it.source, it.changed_at));
        let key = AnswerKey::new(("listings", format, epoch, versions.collect::<Vec<_>>()));
        let work = move |_: &_| Ok(encode(&listings));
        let answer = self
            .answers
            .build(self.who, answers::Source::Memory, Some(key), work)
            .await?;
        Ok((changed_at, answer))
    }

    /// Returns all listings that the caller may see.
    pub(crate) async fn all(&self) -> Result<Vec<Arc<Listing>>, ApiError> {
        let wait = Wait {
            after: None,
            deadline: Instant::now(),
            consistency: Consistency::Linearizable,
        };
        Ok(self.wait_for(None, wait).await?.listings)
    }

    async fn wait_for(&self, name: Option<&str>, wait: Wait) -> Result<Selection, ApiError> {
        let sources = name.map(|name| self.sources_of(name)).transpose()?;
        if sources.is_none() {
            self.backend.check_holds("services")?;
        }
        let select = |index: &Index| match name.zip(sources.as_ref()) {
            Some((name, sources)) => self.select_one(index, name, sources),
            None => self.select_all(index),
        };
        let cursor = wait.read_options().snapshot(self.backend, self.who).await?.cursor;
        let index = self.listings.at(cursor).await;
        let mut selection = select(&index)?;
        if !wait.is_needed(selection.changed_at) {
            return Ok(selection);
        }
        let at_start = (selection.epoch, selection.changed_at);
        let prefixes = sources
            .as_ref()
            .map_or_else(all_prefixes, |it| it.iter().flat_map(Source::prefixes).collect());
        let mut watcher = Watcher::new(self.backend.feed().clone(), prefixes, index.cursor);
        let mut newest = index.newest;
        drop(index);
        while (selection.epoch, selection.changed_at) == at_start && !wait.is_over() {
            let cursor = wait.next(&mut watcher, self.who, self.turns).await?.cursor;
            let index = self.listings.at(cursor).await;
            // Most reports of instances change no listing.
            if (index.cursor.epoch(), index.newest) != (selection.epoch, newest) {
                newest = index.newest;
                selection = select(&index)?;
            }
        }
        Ok(selection)
    }

    /// Fails unless the caller may read `source`, and this server holds all of it.
    fn check_visible(&self, source: &Source) -> Result<(), ApiError> {
        let grant = source.grant();
        self.who.check_read(&grant)?;
        // A relay that holds a service also holds its drains.
        self.backend.check_holds(&grant)
    }

    /// Returns the sources that `name` may come from. It fails if the caller can be shown none of them.
    fn sources_of(&self, name: &str) -> Result<Vec<Source>, ApiError> {
        Name::check_segment(name).map_err(|error| ApiError::invalid_name(name, error))?;
        let visible = Vec::from_iter(Source::candidates(name).filter(|it| self.check_visible(it).is_ok()));
        if visible.is_empty() {
            self.check_visible(&Source::Service(name.into()))?;
        }
        Ok(visible)
    }

    fn select_one(&self, index: &Index, name: &str, sources: &[Source]) -> Result<Selection, ApiError> {
        let mut changed_at = 0;
        let mut listings = Vec::new();
        for source in sources {
            let of_source = match index.get(source) {
                Some(computed) => {
                    let listing = computed.get(name);
                    listings.extend(listing.cloned());
                    listing.map_or(computed.changed_at, |listing| listing.changed_at)
                }
                None => index.marks.latest(&source.prefixes().collect::<Prefixes>().ranges()),
            };
            changed_at = changed_at.max(of_source).max(source.folded_at(&index.marks));
        }
        if let [one, other, ..] = &listings[..] {
            let [name, one, other] = [name, &one.source.grant(), &other.source.grant()].map(quoted);
            let detail = format!("{name} stands for both {one} and a replicaset of {other}; rename one of them");
            return Err(ApiError::new(Code::Conflict, detail));
        }
        Ok(self.selection(index, changed_at, listings))
    }

    /// A name that two sources have is left out, since either could be the wrong one.
    fn select_all(&self, index: &Index) -> Result<Selection, ApiError> {
        let sees = |root| self.who.may_read(root) && self.backend.check_holds(root).is_ok();
        let (sees_services, sees_clusters) = (sees("services"), sees("clusters"));
        let mut changed_at = self.last_deletion(index);
        let mut found = Vec::new();
        for (source, computed) in index.all() {
            let sees_root = if matches!(source, Source::Service(_)) {
                sees_services
            } else {
                sees_clusters
            };
            if sees_root || self.check_visible(source).is_ok() {
                changed_at = changed_at.max(computed.changed_at);
                found.extend(&computed.listings);
            }
        }
        found.sort_by(|a, b| a.name.cmp(&b.name));
        let unique = found.chunk_by(|a, b| a.name == b.name).filter(|same| same.len() == 1);
        Ok(self.selection(index, changed_at, unique.map(|same| same[0].clone()).collect()))
    }

    /// Returns the last commit that may have removed a source that the caller may read.
    fn last_deletion(&self, index: &Index) -> u64 {
        let of_root = |root| {
            let readable = self.who.readable_part(&Prefix::from(Name::trusted(root)));
            readable.map_or(0, |prefixes| index.marks.latest(&prefixes.ranges()))
        };
        of_root("services").max(of_root("clusters"))
    }

    fn selection(&self, index: &Index, changed_at: u64, listings: Vec<Arc<Listing>>) -> Selection {
        Selection {
            epoch: index.cursor.epoch(),
            changed_at: changed_at.max(self.who.grants_changed_at(index.cursor.commit())),
            listings,
        }
    }
}
