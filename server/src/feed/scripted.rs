//! A feed into which a test commits by hand.

use std::{sync::Arc, time::SystemTime};

use waypost_api::{Change, Commit, Cursor, Json, Name, Section};

use super::{CommitLog, Entry, Feed, Snapshot};
use crate::{limits::MAX_MARKS, state::Stored};

struct NoLog;

impl CommitLog for NoLog {
    fn read(&self, cursor: Cursor, _: u64, _: &waypost_api::Prefixes, _: &mut dyn FnMut(Commit) -> bool) -> u64 {
        cursor.commit()
    }
}

impl Feed {
    /// Returns an empty feed with no commit log behind its ring.
    pub(crate) fn scripted(ring_limit_bytes: usize) -> Arc<Self> {
        Arc::new(Self::new(Arc::new(NoLog), ring_limit_bytes))
    }

    /// Puts one section, or with `None` deletes it.
    pub(crate) fn commit(&self, name: &str, value: Option<&serde_json::Value>) {
        let mut snapshot = Snapshot::clone(&self.snapshot());
        let version = snapshot.cursor.commit() + 1;
        snapshot.cursor = snapshot.cursor.at(version);
        let name = Name::trusted(name);
        let old = snapshot.sections.get(&name).map(|old| old.section.value.clone());
        let change = match value {
            Some(value) => {
                let section = Section::new(name.clone(), version, Json::encode(value).unwrap());
                let origin = Arc::default();
                snapshot.sections.insert(
                    name,
                    Arc::new(Stored {
                        section: section.clone(),
                        origin,
                    }),
                );
                Change::put(section, 0)
            }
            None => {
                snapshot.sections.remove(&name);
                Change::delete(name, version, 0)
            }
        };
        let changes = [(&change, old.as_ref())].into_iter();
        snapshot.marks.note_commit(version, changes, MAX_MARKS, &mut Vec::new());
        let commit = Commit::new(snapshot.cursor, SystemTime::UNIX_EPOCH, String::new(), vec![change]);
        self.publish(snapshot, vec![Entry::new(commit, Vec::new())]);
    }
}
