//! What Waypost does for its clients, whatever protocol they speak.
//!
//! A front end parses a request, calls [`Service`], and encodes the result. Grants, admission and consistency are all
//! enforced here, so they are the same for every protocol, and on a member as on a relay.

mod admission;
mod answers;
mod api;
mod authentication;
mod backend;
mod backups;
mod budget;
mod catalog;
mod directory;
mod events;
mod expiry;
mod gauges;
mod history;
mod kept_view;
mod keys;
mod leases;
mod listings;
mod lookback;
mod member;
mod members;
mod named_metrics;
mod names;
mod principal;
mod proxy;
mod reads;
mod refusals;
mod request_key;
mod session;
mod start;
mod summary;
mod tokens;
mod turns;
mod usage;
mod view;
mod view_cache;
mod view_steps;
mod view_watch;
mod waiting;
mod watch;
mod writes;

pub(crate) use self::{
    admission::{Admission, Capacity, Class},
    answers::Answer,
    api::Service,
    authentication::{Credentials, claimed_name},
    backend::Backend,
    budget::Permit,
    catalog::Catalog,
    directory::{Directory, serving_replicas},
    gauges::register_gauges,
    keys::{Keys, deletion_of_stem},
    leases::LeaseQuery,
    listings::{
        CheckStatus, ConsulService, ListedCheck, ListedEndpoint, Listing, ListingLookup, Maintenance, Registered,
    },
    lookback::Lookback,
    member::MemberBackend,
    names::NameQuery,
    principal::Principal,
    proxy::{FORWARDED_ROOT, Proxy},
    reads::{Consistency, ReadOptions},
    refusals::Refused,
    request_key::RequestKey,
    summary::Visible,
    tokens::NewToken,
    view::Subject,
    view_watch::{ViewAnswer, ViewWatch},
    waiting::Wait,
    watch::{Watch, WatchEvent},
    writes::{WriteRequest, check_op_count},
};
// Requests and results are made of these types from the layers below.
pub(crate) use crate::{
    feed::{Chunks, Courier, Entry, Framing, Snapshot},
    relay::RelayPath,
    state::{
        ConsulSession, Grants, IfMatch, KeyWrite, LimitChange, TokenEdit, TokenLimits, TxnOp, Verb, Walk,
        bytes_of_value, value_of_bytes,
    },
};
