//! Keeps a member from serving data that the rest of its group does not have.
//!
//! Raft assumes that an applied entry is in the log of every later leader. That fails when another member starts from an
//! old copy of its disk, forgets entries that it acknowledged, and helps to elect a leader that lacks them. openraft does
//! not compare entries that it has applied, so this file does.

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
};

use super::local::LocalMember;
use crate::{
    runtime::fatal,
    storage::{backup, records::LogId},
};

/// Stops this member if the leader of `term` lacks an entry that this member has applied. `entries` are some of those in
/// the leader's log.
pub(super) async fn check_leaders_log(member: &LocalMember, term: u64, mut entries: impl Iterator<Item = LogId>) {
    let raft = member.raft().await;
    let has_forked = {
        let applied = member.applied.terms();
        entries.any(|theirs| applied.contradicts(theirs))
    };
    if !has_forked {
        raft.mark_log_compared(term);
        return;
    }
    // A deposed leader may well have other entries, and Raft refuses those by their term.
    if raft.settled_term().await.is_ok_and(|own_term| term >= own_term) {
        stop(
            member,
            "the leader lacks writes that this member has applied, as happens when another member starts from an old copy of its data directory",
        );
    }
}

/// Saves what this member holds as a backup, marks its directory so that it starts no more, and exits.
///
/// It blocks Raft's thread on purpose, so that nothing changes meanwhile.
pub(super) fn stop(member: &LocalMember, cause: &str) -> ! {
    member.feed.set_withdrawn(true);
    let path = member.store.diverged_backup_path();
    let saved = match save_backup(member, &path) {
        Ok(()) => format!("they are saved in the backup {path:?}"),
        Err(error) => format!("they could not be saved in {path:?}: {error}"),
    };
    let data = member.applied.data();
    let why = format!(
        "this member has diverged from its group: {cause}. It holds {} sections at cursor {}, which the group may lack; {saved}. To join again, move the data directory aside",
        data.sections.len(),
        data.cursor,
    );
    let _ = member.store.mark_diverged(&why);
    fatal(why)
}

fn save_backup(member: &LocalMember, path: &Path) -> io::Result<()> {
    let raft = member
        .raft_if_started()
        .ok_or_else(|| io::Error::other("they are not loaded"))?;
    let export = raft.applier().export_for_backup();
    let mut pieces = backup::pieces(export.map_err(|refusal| io::Error::other(refusal.0.detail))?);
    let write = |file: &mut File| pieces.try_for_each(|piece| file.write_all(&piece));
    waypost_client::files::replace(path, &path.with_extension("new"), write).map(drop)
}
