//! Works out the edits that undo a commit.

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use waypost_api::{Candidate, Change, Code, Cursor, Op};
use waypost_client::{Client, Error};

use super::{
    edits::{Edit, MAX_CONCURRENT_REQUESTS},
    report::Faults,
};

/// Returns the edits that undo the commit at `cursor`, for a group that is at `now`. It fails if any of the commit's
/// changes cannot be undone.
pub(crate) async fn plan(client: &Client, cursor: Cursor, now: Cursor) -> anyhow::Result<Vec<Edit>> {
    let number = cursor.commit();
    ensure!(
        number > 0 && cursor <= now,
        "there is no commit {cursor}: the group is at {now}"
    );

    let mut changes = changes_of(client, cursor).await?;
    // A promotion also deletes its candidates, and undoing that would stage them again.
    changes.retain(|change| Candidate::section_of(change.name.as_str()).is_none());
    ensure!(
        !changes.is_empty(),
        "commit {number} is a step of a staged rollout, and changed no section; to end a rollout, use rollout NAME --abort"
    );
    let undone = stream::iter(&changes)
        .map(|change| undo(client, change))
        .buffered(MAX_CONCURRENT_REQUESTS);
    let mut edits = Vec::new();
    let mut faults = Vec::new();
    for result in undone.try_collect::<Vec<_>>().await? {
        match result {
            Ok(edit) => edits.push(edit),
            Err(fault) => faults.push(fault),
        }
    }
    Faults::check(faults, &format!("commit {number} was not reverted"))?;
    Ok(edits)
}

async fn changes_of(client: &Client, cursor: Cursor) -> anyhow::Result<Vec<Change>> {
    let number = cursor.commit();
    match client.changes([""], cursor.at(number - 1)).await {
        Err(error) if error.code() == Some(Code::CursorExpired) => {
            bail!(
                "the values of commit {number} are no longer in the log; history and rollback may still have its sections"
            )
        }
        answer => {
            let commit = answer?
                .commits
                .into_iter()
                .next()
                .filter(|commit| commit.cursor == cursor);
            Ok(commit
                .with_context(|| format!("commit {number} changed nothing that this token may read"))?
                .changes)
        }
    }
}

/// Returns the edit that undoes `change`, or the reason why there is none. The outer error is a failed request.
async fn undo(client: &Client, change: &Change) -> Result<Result<Edit, String>, Error> {
    let name = &change.name;
    if change.lease.is_some() || change.reason.is_some() {
        return Ok(Err(format!("{name:?} was a running program's, under a lease")));
    }
    let present = client.get(name).await?;
    let last = match &present {
        Some(section) => Some(section.version),
        None => client
            .history(name)
            .await?
            .history
            .first()
            .map(|deletion| deletion.version),
    };
    // History leaves out what was leased, so its last entry may be older than the change.
    if last.is_some_and(|last| last > change.version) || present.is_some() != (change.op == Op::Put) {
        let when = last.map_or_else(String::new, |last| format!(", in commit {last}"));
        return Ok(Err(format!("{name:?} has changed since{when}")));
    }
    let earlier = if change.previous == 0 {
        None
    } else {
        client.get(name).version(change.previous).await?
    };
    if change.previous != 0 && earlier.is_none() {
        return Ok(Err(format!(
            "history does not have version {} of {name:?}",
            change.previous
        )));
    }
    Ok(Ok(Edit {
        layers: Default::default(),
        is_overlaid: false,
        name: name.clone(),
        old: present,
        new: earlier.map(|section| section.value),
    }))
}
