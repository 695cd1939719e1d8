//! Keeps track of the versions that are stored only in their commits.
//!
//! A version's number is that of its commit, which holds its value. So the version needs a row of its own only when that
//! commit leaves the log, and one that is dropped before then never gets a row. That saves a busy section two writes to
//! a random place in the database for each change. [`Head::rows_through`] is the boundary between the two kinds.
//!
//! A commit cannot show that its version has been dropped since, so each batch also lists the rowless versions that it drops.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use prost::Message;
use rocksdb::WriteBatch;

use super::{
    commits::{self, CommitRecord, Written},
    database::Family,
    error::Result,
    keys::{Generation, Table},
    records::Head,
    scan::{GO_ON, Order, go_on_if},
    store::Store,
};
use crate::{
    limits::MAX_TRIM_BYTES,
    state::{Effect, State},
};

/// The rowless versions that one batch has dropped. The two lists are equally long.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Dropped {
    #[prost(string, repeated, tag = 1)]
    names: Vec<String>,
    #[prost(uint64, repeated, tag = 2)]
    versions: Vec<u64>,
}

impl Dropped {
    /// Whether `effect` is about a version after the number `rows_through`, and so needs no row. A drop is added to this.
    pub(super) fn absorbs(&mut self, effect: &Effect, rows_through: u64) -> bool {
        match effect {
            Effect::PutSection(..) => true,
            Effect::KeepVersion(_, past) => past.version > rows_through,
            Effect::DropVersion(name, version) if *version > rows_through => {
                self.names.push(name.as_str().into());
                self.versions.push(*version);
                true
            }
            _ => false,
        }
    }

    /// Adds the list to `batch`, unless it is empty.
    ///
    /// Its key starts with its highest version, which says when it can be deleted. That version's name follows, since a
    /// commit can make several versions.
    pub(super) fn save(&self, store: &Store, generation: Generation, batch: &mut WriteBatch) {
        if let Some((version, name)) = self.versions.iter().zip(&self.names).max() {
            let key = generation.key(Table::Dropped, &[&version.to_be_bytes(), name.as_bytes()].concat());
            batch.put_cf(store.family(Family::Commits), key, self.encode_to_vec());
        }
    }
}

/// Adds the rowless versions to `state`, which holds those that have rows.
pub(super) fn load(store: &Store, generation: Generation, head: &Head, state: &mut State) -> Result<()> {
    let Some(rows_through) = head.rows_through else {
        return Ok(());
    };
    // There may be millions, so each name is kept as a hash. The key is random, so nobody can make two collide.
    let hasher = RandomState::new();
    let mut dropped = Vec::new();
    store.scan(
        Family::Commits,
        generation.table(Table::Dropped),
        Order::Ascending,
        |_, row| {
            let Dropped { names, versions } = Dropped::decode(row)?;
            dropped.extend(
                versions
                    .into_iter()
                    .zip(names.iter().map(|name| hasher.hash_one(name.as_str()))),
            );
            GO_ON
        },
    )?;
    dropped.sort_unstable();
    commits::scan(
        store,
        generation,
        rows_through + 1..=head.commit,
        Order::Ascending,
        |number, commit| {
            for written in CommitRecord::decode(commit)?.written(number, |_| true) {
                let is_kept = dropped
                    .binary_search(&(number, hasher.hash_one(written.name.as_str())))
                    .is_err();
                replay(state, written, is_kept);
            }
            GO_ON
        },
    )
}

/// Applies one change again. A version that is not kept is left out, but it still ends the one before it.
fn replay(
    state: &mut State,
    Written {
        name,
        record,
        old_serial,
    }: Written,
    is_kept: bool,
) {
    let mut deletion = None;
    let mut new = None;
    match record.serial {
        _ if !is_kept => {}
        Some(serial) => deletion = Some((serial, record.into_past(name.clone()))),
        None => new = record.into_stored(name.clone()),
    }
    let old = match new {
        Some(new) => state.data.insert(Arc::new(new)),
        None if state.data.sections.contains_key(&name) => state.data.remove(&name),
        None => None,
    };
    if let (Some(old), Some(serial)) = (old, old_serial) {
        state.history.index(serial, &(&*old).into());
    }
    if let Some((serial, deletion)) = deletion {
        state.history.index(serial, &deletion);
    }
}

/// Gives rows to the versions of old commits. `state` must be the one that is on disk.
pub(super) struct RowMaker<'a> {
    store: &'a Store,
    generation: Generation,
    state: &'a State,
    batch: WriteBatch,
    /// The weight of the commits that have been added.
    weight: u64,
}

impl<'a> RowMaker<'a> {
    pub(super) fn new(store: &'a Store, generation: Generation, state: &'a State) -> Self {
        Self {
            store,
            generation,
            state,
            batch: WriteBatch::default(),
            weight: 0,
        }
    }

    /// Writes the rows of those of the commit's versions that are still kept.
    pub(super) fn add(&mut self, number: u64, commit: &CommitRecord) {
        self.weight += commit.weight();
        let State { data, history, .. } = self.state;
        // Asking history first saves most searches of the sections, which are far slower.
        let is_current = |name: &str| {
            !history.has_later(name, number) && data.section(name).is_some_and(|section| section.version == number)
        };
        let is_kept = |name: &str| history.serial_of(name, number).is_some() || is_current(name);
        for Written { name, mut record, .. } in commit.written(number, is_kept) {
            record.serial = history.serial_of(name.as_str(), number);
            let key = self.generation.version(&name, number);
            self.batch
                .put_cf(self.store.family(Family::State), key, record.encode_to_vec());
        }
    }

    /// Goes on from the boundary in `head` for about [`MAX_TRIM_BYTES`] of commits, and returns the write.
    pub(super) fn advance(mut self, head: &mut Head) -> Result<WriteBatch> {
        let first = head.rows_through.unwrap_or(head.commit) + 1;
        let mut through = head.commit;
        let mut read_bytes = 0;
        commits::scan(
            self.store,
            self.generation,
            first..=head.commit,
            Order::Ascending,
            |number, commit| {
                self.add(number, &CommitRecord::decode(commit)?);
                through = number;
                read_bytes += commit.len() as u64;
                go_on_if(read_bytes < MAX_TRIM_BYTES)
            },
        )?;
        Ok(self.finish(head, through))
    }

    /// Moves the boundary in `head` up to the commit number `through`, and returns the write.
    pub(super) fn finish(mut self, head: &mut Head, through: u64) -> WriteBatch {
        if let Some(old) = head.rows_through.filter(|old| *old < through) {
            head.rows_through = Some(through);
            head.rowless_bytes = head.rowless_bytes.saturating_sub(self.weight);
            let [start, end] = [old + 1, through + 1].map(|number| self.generation.numbered(Table::Dropped, number));
            self.batch
                .delete_range_cf(self.store.family(Family::Commits), start, end);
        }
        self.batch
    }
}
