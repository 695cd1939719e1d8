//! Shows services and replicasets alike, as named lists of endpoints, for protocols that know only services.

mod index;
mod listing;
mod reader;

pub(super) use self::{index::Listings, reader::Reader};
pub(crate) use self::{
    listing::{ListedEndpoint, Listing},
    reader::ListingQuery,
};
