//! How members talk to each other: requests and responses over TCP, many at once on a connection.

mod client;
mod dialer;
mod frame;
#[cfg(test)]
mod fuzz;
mod handshake;
pub(crate) mod messages;
mod resolver;
mod server;

pub(crate) use self::{
    client::{PeerClient, PeerError},
    dialer::Dialer,
    server::{Handler, Runtimes, serve},
};
