//! Puts the places of a name into the order in which an answer lists them.

use std::{net::IpAddr, sync::Arc};

use waypost_api::{Address, Service};

use crate::service::{CheckStatus, Listing};

/// The places that a name stands for. There are none if nobody is healthy, or if the name only has others below it.
pub(super) enum Places {
    Endpoints(Arc<Service>),
    Instances(Vec<Address>),
    /// Those of a listing's endpoints that are not critical, and that have this tag unless it is empty.
    Listed(Arc<Listing>, String),
}

#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) address: &'a Address,
    pub(super) priority: u16,
    pub(super) weight: u16,
}

impl Target<'_> {
    pub(super) fn ip(self) -> Option<IpAddr> {
        self.address.host().parse().ok()
    }
}

impl Places {
    /// Returns the targets, the best priority first.
    pub(super) fn targets(&self) -> Vec<Target<'_>> {
        let target = |address, priority, weight| Target {
            address,
            priority,
            weight,
        };
        let mut targets: Vec<Target<'_>> = match self {
            Self::Endpoints(service) => service
                .endpoints
                .iter()
                .map(|it| target(&it.address, it.priority, it.weight))
                .collect(),
            Self::Instances(addresses) => addresses.iter().map(|address| target(address, 0, 1)).collect(),
            Self::Listed(listing, tag) => {
                let tagged = listing.endpoints.iter().filter(|it| tag.is_empty() || it.has_tag(tag));
                let weighted = tagged.filter_map(|it| match it.status() {
                    CheckStatus::Passing => Some((it, it.weight)),
                    CheckStatus::Warning => Some((it, it.consul.warning_weight)),
                    CheckStatus::Critical => None,
                });
                // Consul's priority is always 1.
                weighted
                    .map(|(it, weight)| target(&it.address, it.priority.saturating_add(1), weight))
                    .collect()
            }
        };
        targets.sort_unstable_by_key(|target| target.priority);
        targets
    }
}

/// Splits sorted targets into those of each priority.
pub(super) fn ranks<'a, 'b>(targets: &'a mut [Target<'b>]) -> impl Iterator<Item = &'a mut [Target<'b>]> {
    targets.chunk_by_mut(|a, b| a.priority == b.priority)
}

/// Yields the targets in a random order, since many programs take the first, and a cut answer keeps the first. It shuffles
/// only as many as are taken.
pub(super) fn shuffled<'a>(targets: &mut [Target<'a>]) -> impl Iterator<Item = Target<'a>> {
    (0..targets.len()).map(|next| {
        targets.swap(next, fastrand::usize(next..targets.len()));
        targets[next]
    })
}
