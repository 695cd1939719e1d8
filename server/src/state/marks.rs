//! Remembers when sections were deleted, so that every member can say when a prefix last changed.
//!
//! The versions of the sections under a prefix do not show a deletion, so each deleted name gets a *mark*. The number of marks
//! is bounded: the oldest is folded into a mark on its folder, which stands for some unknown name below that. Folding
//! makes a change look wider than it was, and never hides one.
//!
//! Every member must keep the same marks, so a change to these rules needs a feature level.

use std::{ops::Bound, sync::Arc};

use serde::Deserialize;
use waypost_api::{Change, Json, Standard};

use super::{
    output::Effect,
    records::Mark,
    stem::{NameRange, bounds},
};

/// A commit that deletes more than this many sections marks their folders instead.
const MAX_MARKS_PER_COMMIT: usize = 256;

/// Cloning copies pointers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Marks {
    /// A key is a name, or a folder, which ends with a slash. The top folder is the empty text.
    by_key: imbl::OrdMap<Arc<str>, Mark>,
    /// Every key but the top folder, in the order of [`Mark::written`].
    by_age: imbl::OrdSet<(u64, Arc<str>)>,
}

/// Returns the folder that holds a name or a folder.
fn folder_of(key: &str) -> &str {
    let end = key.strip_suffix('/').unwrap_or(key).rfind('/');
    end.map_or("", |slash| &key[..=slash])
}

impl Marks {
    /// Returns marks which say that anything may have changed up to `commit`.
    pub(crate) fn unknown_through(commit: u64) -> Self {
        let mut marks = Self::default();
        marks.forget_through(commit, &mut Vec::new());
        marks
    }

    /// Notes that anything may have changed up to `commit`.
    pub(super) fn forget_through(&mut self, commit: u64, effects: &mut Vec<Effect>) {
        self.raise("", commit, commit, effects);
    }

    /// Sets a mark as it is on disk, or with `None` drops it.
    pub(crate) fn set(&mut self, key: &str, mark: Option<Mark>) {
        if let Some((key, old)) = self.by_key.remove_with_key(key) {
            self.by_age.remove(&(old.written, key));
        }
        if let Some(mark) = mark {
            let key: Arc<str> = key.into();
            if !key.is_empty() {
                self.by_age.insert((mark.written, key.clone()));
            }
            self.by_key.insert(key, mark);
        }
    }

    fn raise(&mut self, key: &str, commit: u64, written: u64, effects: &mut Vec<Effect>) {
        let commit = commit.max(self.commit_of(key));
        let mark = Some(Mark { commit, written });
        self.set(key, mark);
        effects.push(Effect::SetMark(key.into(), mark));
    }

    fn commit_of(&self, key: &str) -> u64 {
        self.by_key.get(key).map_or(0, |mark| mark.commit)
    }

    /// Takes in one commit: each of its changes, with the value that the change replaced. At most `max_marks` stay.
    pub(crate) fn note_commit<'a>(
        &mut self,
        commit: u64,
        changes: impl Iterator<Item = (&'a Change, Option<&'a Json>)>,
        max_marks: u32,
        effects: &mut Vec<Effect>,
    ) {
        let mut deleted = Vec::new();
        for (change, old) in changes {
            if let Some(key) = key_of_report(change, old) {
                self.raise(&key, commit, commit, effects);
            } else if change.value.is_none() {
                deleted.push(change.name.as_str());
            }
        }
        while deleted.len() > MAX_MARKS_PER_COMMIT {
            deleted.iter_mut().for_each(|key| *key = folder_of(key));
            deleted.dedup();
        }
        for key in deleted {
            self.raise(key, commit, commit, effects);
        }
        while self.by_age.len() > max_marks as usize
            && let Some((_, key)) = self.by_age.get_min().cloned()
        {
            self.raise(folder_of(&key), self.commit_of(&key), commit, effects);
            self.set(&key, None);
            effects.push(Effect::SetMark(key.to_string(), None));
        }
    }

    /// Returns the last commit that may have deleted a name in `ranges`, or 0. Each range must lie within the folder of its
    /// start, as those of prefixes and stems do.
    pub(crate) fn latest(&self, ranges: &[NameRange]) -> u64 {
        let of_range = |range: &NameRange| {
            let within = self.by_key.range::<_, str>(bounds(range)).map(|(_, mark)| mark.commit);
            let above = match &range.0 {
                Bound::Included(start) | Bound::Excluded(start) => self.above(start),
                Bound::Unbounded => 0,
            };
            within.fold(above, u64::max)
        };
        ranges.iter().map(of_range).max().unwrap_or(0)
    }

    /// Returns the last commit that may have deleted `name`, or 0.
    pub(crate) fn of_name(&self, name: &str) -> u64 {
        self.commit_of(name).max(self.above(name))
    }

    /// Returns the last commit in the marks of the folders that hold `key`, or 0.
    pub(crate) fn above(&self, key: &str) -> u64 {
        let folders = key.match_indices('/').map(|(slash, _)| &key[..=slash]);
        folders.map(|it| self.commit_of(it)).fold(self.commit_of(""), u64::max)
    }
}

/// Returns what to mark for a change to an instance's report, if that changes more than the instance's progress.
///
/// A report is written every few seconds, so its version does not say when its replicaset last changed. The name of the
/// replicaset's claim gets the mark. An instance that comes, goes or moves can affect any replicaset of its cluster.
fn key_of_report(change: &Change, old: Option<&Json>) -> Option<String> {
    #[derive(Deserialize, PartialEq)]
    struct Standing {
        replicaset: String,
        address: Option<Json>,
        role: Option<Json>,
        term: Option<Json>,
        state: Option<Json>,
        meta: Option<Json>,
    }
    let Standard::Report { cluster, .. } = Standard::of(change.name.as_str())? else {
        return None;
    };
    match [old, change.value.as_ref()].map(|value| value?.decode::<Standing>().ok()) {
        [Some(old), Some(new)] if old == new => None,
        [Some(old), Some(new)] if old.replicaset == new.replicaset => {
            Some(format!("clusters/{cluster}/leaders/{}", new.replicaset))
        }
        _ => Some(format!("clusters/{cluster}/")),
    }
}

#[cfg(test)]
mod tests {
    use waypost_api::Name;

    use super::*;
    use crate::state::Stem;

    fn delete(marks: &mut Marks, commit: u64, names: &[String], max_marks: u32) {
        let changes = Vec::from_iter(names.iter().map(|name| Change::delete(Name::trusted(name), commit, 1)));
        marks.note_commit(commit, changes.iter().map(|it| (it, None)), max_marks, &mut Vec::new());
    }

    #[test]
    fn marks_are_exact_while_there_is_room_and_hide_no_deletion_once_they_are_folded() {
        let stems = ["", "a", "a/", "a/a", "a/ab/", "ab/b/a", "b/"].map(Stem);
        for (seed, max_marks) in (0..20).zip([0, 3, 10, 1000].into_iter().cycle()) {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut marks = Marks::default();
            let mut truth = [0; 7];
            for commit in 1..200 {
                let segments = Vec::from_iter((0..rng.u8(1..4)).map(|_| rng.choice(["a", "ab", "b"]).unwrap()));
                let name = segments.join("/");
                let before = stems.map(|stem| marks.latest(&stem.ranges()));
                delete(&mut marks, commit, std::slice::from_ref(&name), max_marks);
                assert!(marks.by_key.len() <= max_marks as usize + 1 && marks.of_name(&name) == commit);
                for ((stem, truth), before) in stems.iter().zip(&mut truth).zip(before) {
                    if stem.matches(&name) {
                        *truth = commit;
                    }
                    let latest = marks.latest(&stem.ranges());
                    assert!(latest >= before.max(*truth), "seed {seed}");
                    assert!(max_marks < 1000 || latest == *truth, "seed {seed}");
                }
            }
        }
    }

    #[test]
    fn churn_and_large_deletions_in_one_folder_leave_other_folders_alone() {
        let mut marks = Marks::default();
        for commit in 1..1000 {
            delete(&mut marks, commit, &[format!("services/web/{commit}")], 10);
        }
        let many = Vec::from_iter((0..1000).map(|number| format!("jobs/{number}/lock")));
        delete(&mut marks, 1000, &many, 10);
        let latest = ["services/web/", "jobs/7/", "services/db/", "config"].map(|it| marks.latest(&Stem(it).ranges()));
        assert_eq!(latest, [999, 1000, 0, 0]);
    }
}
