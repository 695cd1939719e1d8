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
mod history;
mod leases;
mod member;
mod members;
mod principal;
mod proxy;
mod reads;
mod request_key;
mod session;
mod tokens;
mod turns;
mod view;
mod view_cache;
mod view_watch;
mod watch;
mod writes;

pub(crate) use self::{
    admission::{Admission, Capacity, Class},
    answers::Answer,
    api::Service,
    authentication::Credentials,
    backend::Backend,
    budget::Permit,
    catalog::Catalog,
    history::LogQuery,
    leases::LeaseQuery,
    member::MemberBackend,
    principal::Principal,
    proxy::Proxy,
    reads::{Consistency, ReadOptions},
    request_key::RequestKey,
    tokens::NewToken,
    view::Subject,
    view_watch::{ViewAnswer, ViewWatch},
    watch::{Watch, WatchEvent},
    writes::{WriteRequest, check_op_count},
};
// Requests and results are made of these types from the layers below.
pub(crate) use crate::{
    feed::{Chunks, Framing, Snapshot},
    relay::RelayPath,
    state::{IfMatch, LimitChange, TokenEdit, TokenLimits, TxnOp, Verb, Walk},
};
