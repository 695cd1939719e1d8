//! Puts the places of a name into the order in which an answer lists them.

use std::net::IpAddr;

use waypost_api::Address;

use super::zone::Places;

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

/// Returns the targets of `places`, the best priority first.
pub(super) fn by_priority(places: &Places) -> Vec<Target<'_>> {
    let target = |address, priority, weight| Target {
        address,
        priority,
        weight,
    };
    let mut targets: Vec<Target<'_>> = match places {
        Places::Endpoints(service) => service
            .endpoints
            .iter()
            .map(|it| target(&it.address, it.priority, it.weight))
            .collect(),
        Places::Instances(addresses) => addresses.iter().map(|address| target(address, 0, 1)).collect(),
    };
    targets.sort_unstable_by_key(|target| target.priority);
    targets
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
