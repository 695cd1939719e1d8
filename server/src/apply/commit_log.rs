//! Lets the feed read old commits from a member's disk.

use waypost_api::{Commit, Cursor, Prefixes};

use crate::{
    feed::CommitLog,
    storage::{Archive, OrStop},
};

pub(crate) struct DiskCommitLog(pub(crate) Archive);

impl CommitLog for DiskCommitLog {
    fn read(&self, cursor: Cursor, last: u64, prefixes: &Prefixes, visit: &mut dyn FnMut(Commit) -> bool) -> u64 {
        self.0.commits_after(cursor, last, prefixes, visit).or_stop()
    }
}
