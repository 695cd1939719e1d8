//! Shows services and replicasets alike, as named lists of endpoints, for protocols that know only services.

mod endpoint;
mod index;
mod listing;
mod lookup;
mod reader;
mod registration;

pub(super) use self::index::Listings;
pub(crate) use self::{
    endpoint::ListedEndpoint,
    listing::Listing,
    lookup::ListingLookup,
    reader::ListingApi,
    registration::{CheckStatus, ConsulService, ListedCheck, Maintenance, Registered},
};
