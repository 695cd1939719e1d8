//! A list of servers, and the choice of which to try next. A pool chooses among the user's servers
//! with this code, and a client among the members of its group. They and the router also share its
//! rule for a server that has gone silent: see [`Health`].

mod connect_error;
mod health;
mod hedge;
mod latency;
mod roster;
mod selector;
mod server;

pub use self::{
    connect_error::ConnectError,
    roster::{Candidate, Origin},
    selector::{InOrder, Pick, PrimaryThenBackup, Selector, Shuffled, Weighted},
    server::Server,
};
pub(crate) use self::{
    health::{Health, Request},
    hedge::{Ended, Hedge},
    latency::{Latency, MIN_SILENCE_TIMEOUT},
    roster::Roster,
    server::parse_servers,
};
