//! Switchover and failover, which the sidecars of a replicaset carry out as ordinary clients.
//!
//! The *claim* names the master, and each sidecar makes its database agree with it. The master changes in three steps:
//!
//! 1. Somebody adds a [`Change`](replicaset::Change) to the claim. The claim's version then names this *round*.
//! 2. Each sidecar that takes part stops its database from changing, and reports its position for the round. That is
//!    its *vote*.
//! 3. The winner claims the replicaset, on the condition that nothing has changed since, and only then promotes.
//!
//! A master that does not vote is *fenced* by its own database, which refuses writes while it has too few replicas. The
//! claim records how many, so the others know how many replicas must leave it.
//!
//! `controller` makes every decision, from the view, the database's state and the time. `sidecar` does the I/O.

mod action;
mod clocks;
mod controller;
mod election;
#[cfg(test)]
mod model;
mod progress;
mod replicaset;
mod reporter;
mod requests;
mod sidecar;
mod store;

pub(crate) use self::{
    requests::{fail_over, switch_over},
    sidecar::run_sidecar,
    store::Store,
};
