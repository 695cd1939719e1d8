//! The HTTP API. Each handler parses its request, calls the [`Service`](crate::service::Service), and encodes the result.
//!
//! A request passes through `connections.rs`, `middleware.rs` and `routes.rs`, and then reaches the file of its resource.

mod admission;
mod app;
mod backup;
mod body;
mod changes;
mod chunked;
mod connections;
mod events;
mod fallback;
mod foreign;
mod forward;
mod headers;
mod history;
mod http2;
mod leases;
mod lists;
mod manual;
mod members;
mod metrics;
mod middleware;
mod notices;
mod openapi;
mod operations;
mod prometheus;
mod query;
mod read;
mod respond;
mod routes;
mod sections;
mod snapshot;
mod tokens;
mod turn_away;
mod txn;
mod ui;
mod views;
mod watch;
mod watch_encoder;
mod watch_stream;
mod write;

pub(crate) use self::{
    app::HttpConfig,
    connections::Server,
    foreign::{ForeignApi, ForeignHandler},
};
