//! The fault suite: real members in network namespaces and on file systems of their own, a load
//! that records all that it sees, faults that a seed picks, and checks of the record.
#![allow(missing_docs)]

pub mod check;
mod group;
pub mod history;
pub mod lab;
mod load;
mod nemesis;
pub mod run;
