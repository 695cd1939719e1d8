//! Waypost's server and command line. `docs/architecture.md` explains how the parts fit, and which may use which.
//!
//! Programs use the `waypost-client` crate; this one is the `waypost` binary.

mod agent;
mod apply;
mod cli;
mod consul;
mod dns;
mod duration;
mod error;
mod feed;
mod http;
mod leader;
mod limits;
mod membership;
mod metrics;
mod net;
mod node;
mod raft;
mod relay;
mod runtime;
mod service;
mod state;
mod storage;
mod tools;
mod transport;
mod workers;

pub use cli::main;

/// mimalloc replaces the system's allocator, which is slow to free on one thread what another allocated. Every write
/// does that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
