//! The fault suite: real members and relays in network namespaces of their own, a load
//! that records all that it sees, faults that a seed picks, and checks of the record.
#![allow(missing_docs)]

mod access;
pub mod check;
pub mod databases;
mod group;
pub mod history;
pub mod lab;
mod load;
mod nemesis;
mod processes;
mod progress;
mod relay_nemesis;
mod relays;
mod restores;
pub mod run;
