//! The data directory: the Raft log, the state, history and the commit log, in one RocksDB.
//!
//! Everything here blocks. All of it shares one write-ahead log, so what survives a crash is
//! always a prefix of what was written, and one fsync covers every write before it.

mod archive;
pub(crate) mod backup;
mod commit_log;
mod commits;
mod database;
mod directory;
mod effects;
mod error;
mod filter;
mod keys;
mod load;
mod outcomes;
mod raft_log;
pub(crate) mod records;
mod restore;
mod rowless;
mod scan;
mod scrub;
mod segment;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod transfer;
mod versions;
mod watermark;

pub(crate) use self::{
    archive::Archive,
    commit_log::Retention,
    directory::{MAX_FORMAT, REMOVED, lock_directory},
    error::OrStop,
    raft_log::{LogWrite, RaftLog},
    scrub::Scrubber,
    state::StateWriter,
    store::Store,
    transfer::{Export, Staging},
};
