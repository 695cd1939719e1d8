//! Staged rollouts: new values go to a few subscribers first, and are withdrawn if one of those fails.
//!
//! The values are stored as [candidates](waypost_api::Candidate) beside their sections. The group does nothing with
//! them: `apply` opens each stage, and each subscriber looks whether it has been let in.

mod census;
mod driver;
#[cfg(test)]
mod model;
mod schedule;
mod staged;
mod stager;

pub(crate) use self::{
    driver::{Driver, check_stageable},
    schedule::{Schedule, Stages},
    staged::Staged,
};
