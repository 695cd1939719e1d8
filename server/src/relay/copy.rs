//! Copies each update of the relay's mirror into the feed.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::watch;
use waypost_api::{Commit, Cursor, Purges, Section, Status};
use waypost_client::Update;

use crate::{
    feed::{Entry, Feed, Snapshot},
    limits::MAX_MARKS,
    state::{Data, Marks, Origin, Stored, features::MAX_LEVEL},
};

pub(super) struct LocalCopy {
    pub(super) feed: Arc<Feed>,
    data: Mutex<Data>,
    /// The origin of every section here. Only history shows origins, and a relay reads that from upstream.
    no_origin: Arc<Origin>,
    /// Whether the mirror is live.
    pub(super) is_following: watch::Sender<bool>,
    /// This is signalled after each update.
    pub(super) moved: watch::Sender<()>,
}

/// Returns data that counts its bytes as a member of this release does.
fn empty_data() -> Data {
    let mut data = Data::default();
    data.feature_level = MAX_LEVEL;
    data
}

impl LocalCopy {
    pub(super) fn new(feed: Arc<Feed>) -> Self {
        Self {
            feed,
            data: Mutex::new(empty_data()),
            no_origin: Arc::default(),
            is_following: watch::Sender::new(false),
            moved: watch::Sender::new(()),
        }
    }

    pub(super) fn has_data(&self) -> bool {
        self.feed.snapshot().cursor != Cursor::default()
    }

    pub(super) fn status(&self) -> Status {
        self.data.lock().status()
    }

    /// Applies one update of the mirror, after which that holds `mirrored`. With no update, only the cursor has moved.
    pub(super) fn update(&self, mirrored: &waypost_client::Sections, update: Option<&Update>) {
        let mut data = self.data.lock();
        data.cursor = mirrored.cursor();
        // Any old cursor is accepted, because only asking upstream shows whether it can be continued.
        let snapshot = |data: &Data| Snapshot::of(data, 0);
        match update {
            Some(Update::State(state)) => drop(self.is_following.send_replace(state.is_live())),
            Some(Update::Commit(commit)) => {
                let entry = self.apply(&mut data, commit);
                self.feed.publish(snapshot(&data), vec![entry]);
            }
            Some(_) => {
                *data = empty_data();
                data.cursor = mirrored.cursor();
                data.marks = Marks::unknown_through(data.cursor.commit());
                mirrored
                    .iter()
                    .for_each(|section| drop(data.insert(self.stored(section.clone()))));
                self.feed.reset(snapshot(&data));
            }
            None => self.feed.publish(snapshot(&data), Vec::new()),
        }
        drop(data);
        self.moved.send_replace(());
    }

    /// Stops serving the commits that upstream has purged. `cursor` is upstream's.
    pub(super) fn follow_purges(&self, cursor: Cursor, mut purges: Purges) {
        let mut data = self.data.lock();
        // The commits that are still on their way are dropped by a later call.
        purges.through = purges.through.min(data.cursor.commit()).max(data.purges.through);
        purges.count = purges.count.max(data.purges.count);
        if cursor.epoch() == data.cursor.epoch() && purges != data.purges {
            data.purges = purges;
            self.feed.publish(Snapshot::of(&data, 0), Vec::new());
        }
    }

    fn apply(&self, data: &mut Data, commit: &Commit) -> Entry {
        let overwritten = commit.changes.iter().map(|change| match change.section() {
            Some(section) => data.insert(self.stored(section)).map(|old| old.section.value.clone()),
            None => data.remove(&change.name).and(None),
        });
        let overwritten: Vec<_> = overwritten.collect();
        let changes = commit.changes.iter().zip(overwritten.iter().map(Option::as_ref));
        data.marks
            .note_commit(commit.cursor.commit(), changes, MAX_MARKS, &mut Vec::new());
        Entry::new(commit.clone(), overwritten)
    }

    fn stored(&self, section: Section) -> Arc<Stored> {
        Arc::new(Stored {
            section,
            origin: self.no_origin.clone(),
        })
    }
}
