//! Looks up listings and nodes in any letter case, for a protocol with no tokens.

use std::sync::Arc;

use tokio::runtime::Handle;
use waypost_api::Address;

use super::{
    index::{Index, Listings},
    listing::{Listing, Source},
};
use crate::{feed::Feed, service::directory::Directory};

/// Its methods may block.
pub(crate) struct ListingLookup {
    pub(in crate::service) feed: Arc<Feed>,
    pub(in crate::service) listings: Arc<Listings>,
    pub(in crate::service) runtime: Handle,
}

impl ListingLookup {
    #[cfg(test)]
    pub(crate) fn of(feed: Arc<Feed>, runtime: Handle) -> Self {
        let listings = Arc::new(Listings::new(feed.clone()));
        Self {
            feed,
            listings,
            runtime,
        }
    }

    fn index(&self) -> Index {
        self.runtime.block_on(self.listings.at(self.feed.snapshot().cursor))
    }

    /// Returns the listing `label`, which is in lower case. It is `None` if two have that name.
    pub(crate) fn listing(&self, directory: &Directory, label: &str) -> Option<Arc<Listing>> {
        let spelled = |source| match source {
            Source::Service(label) => directory.services.spelling(&label).map(Source::Service),
            Source::Cluster(label) => directory.clusters.spelling(&label).map(Source::Cluster),
        };
        // Part of a cluster could name the wrong master.
        let sources = Source::candidates(label)
            .filter_map(spelled)
            .filter(|it| directory.holds(&it.grant()));
        let index = self.index();
        let listings = sources
            .filter_map(|source| index.get(&source))
            .flat_map(|it| &it.listings);
        let mut found = listings.filter(|listing| listing.name.eq_ignore_ascii_case(label));
        let first = found.next()?;
        found.next().is_none().then(|| first.clone())
    }

    /// Returns the address of the node `label`, which is in lower case.
    pub(crate) fn node(&self, label: &str) -> Option<Address> {
        self.index().node(label)
    }
}
