//! Applies committed log entries to the state, the disk and the feed, and tells the rest of the member how far it is.

mod applied;
mod applier;
mod commit_log;
mod digests;
mod shared;
mod terms;
mod watchdog;

pub(crate) use self::{
    applied::AppliedState,
    applier::Applier,
    commit_log::DiskCommitLog,
    shared::{KeptVersions, SharedApplier},
    watchdog::{Observer, Progress, Watchdog},
};
