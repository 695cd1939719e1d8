//! Reads what is not in memory: old commits, and past versions.

use std::sync::Arc;

use prost::Message;
use waypost_api::{Commit, Cursor, Name, Prefixes};

use super::{
    commits::{self, CommitRecord, Excerpt, ExcerptFilter},
    database::Family,
    error::Result,
    filter::{self, BLOCK_COMMITS},
    keys::{Generation, Table},
    load::read_head,
    scan::{GO_ON, Order, go_on_if},
    store::Store,
    versions::VersionRecord,
};
use crate::state::HistoricalVersion;

/// The most commits that one call of [`Archive::commits_after`] covers, which bounds the filters that it reads.
const MAX_COVERED_COMMITS: u64 = 64 * BLOCK_COMMITS;

#[derive(Clone)]
pub(crate) struct Archive(Arc<Store>);

impl Archive {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self(store)
    }

    /// Visits the commits after `cursor` and up to number `last`, oldest first, until `visit` returns false or one is
    /// missing. It may skip those that do not concern `prefixes`, and may stop early. Returns the number of the last commit
    /// that it has covered.
    pub(crate) fn commits_after(
        &self,
        cursor: Cursor,
        last: u64,
        prefixes: &Prefixes,
        mut visit: impl FnMut(Commit) -> bool,
    ) -> Result<u64> {
        let generation = self.0.generation.read();
        let last = last.min(cursor.commit() + MAX_COVERED_COMMITS);
        for stretch in filter::stretches(&self.0, *generation, cursor.commit() + 1..=last, prefixes)? {
            let mut through = stretch.start() - 1;
            let mut wants_more = true;
            commits::scan(
                &self.0,
                *generation,
                stretch.clone(),
                Order::Ascending,
                |number, record| {
                    let commit = CommitRecord::decode(record)?.into_commit(number);
                    let is_next = commit.cursor == cursor.at(through + 1);
                    through += u64::from(is_next);
                    wants_more = is_next && visit(commit);
                    go_on_if(wants_more)
                },
            )?;
            if !wants_more || through < *stretch.end() {
                return Ok(through);
            }
        }
        Ok(last)
    }

    /// Visits the log's commits up to number `last`, newest first, until `visit` returns false. It may skip those that do
    /// not concern `prefixes`. Their values are empty, and they have no leased sections, so some have no changes at all.
    ///
    /// Returns the time up to which the log has dropped commits, if it has dropped any.
    pub(crate) fn log(
        &self,
        last: u64,
        prefixes: &Prefixes,
        mut visit: impl FnMut(Commit) -> bool,
    ) -> Result<Option<u64>> {
        let generation = self.0.generation.read();
        let mut wants_more = true;
        let mut visited_from = last + 1;
        for stretch in filter::stretches(&self.0, *generation, 0..=last, prefixes)?
            .into_iter()
            .rev()
        {
            if wants_more {
                commits::scan(&self.0, *generation, stretch, Order::Descending, |number, record| {
                    visited_from = number;
                    wants_more = visit(CommitRecord::decode(record)?.for_log().into_commit(number));
                    go_on_if(wants_more)
                })?;
            }
        }
        // The excerpts are read second, so that they hold whatever was trimmed during the first scan.
        if wants_more {
            self.0.scan(
                Family::Commits,
                generation.table(Table::Excerpts),
                Order::Descending,
                |_, row| {
                    if !filter::may_match(&ExcerptFilter::decode(row)?.filter, prefixes) {
                        return GO_ON;
                    }
                    let Excerpt { numbers, commits, .. } = Excerpt::decode(row)?;
                    for (number, record) in numbers.into_iter().zip(commits).rev() {
                        if number < visited_from && !visit(CommitRecord::decode(record)?.into_commit(number)) {
                            return go_on_if(false);
                        }
                    }
                    GO_ON
                },
            )?;
        }
        // The head is read last, so that it covers whatever was dropped before the scans.
        Ok(read_head(&self.0, *generation)?
            .and_then(|head| head.log_cut_ms)
            .filter(|time_ms| *time_ms > 0))
    }

    /// Reads a version of `name`. The caller must have seen that the state keeps it, because a commit also holds versions
    /// that have been dropped.
    pub(crate) fn version(&self, name: &Name, version: u64) -> Result<Option<HistoricalVersion>> {
        Ok(self.record(name, version)?.map(|record| record.into_past(name.clone())))
    }

    /// Whether `name` had a version before this one, which the state keeps.
    pub(crate) fn has_predecessor(&self, name: &Name, version: u64) -> Result<bool> {
        Ok(self
            .record(name, version)?
            .is_none_or(|record| record.has_predecessor()))
    }

    fn record(&self, name: &Name, version: u64) -> Result<Option<VersionRecord>> {
        let generation = self.0.generation.read();
        let mut found = self.row(*generation, name, version)?;
        if found.is_none() {
            commits::scan(
                &self.0,
                *generation,
                version..=version,
                Order::Ascending,
                |_, commit| {
                    let commit = CommitRecord::decode_only(commit, name)?;
                    found = commit.written(version, |_| true).next().map(|it| it.record);
                    GO_ON
                },
            )?;
        }
        match found {
            // The version may have moved from its commit to a row between the two reads.
            None => self.row(*generation, name, version),
            found => Ok(found),
        }
    }

    fn row(&self, generation: Generation, name: &Name, version: u64) -> Result<Option<VersionRecord>> {
        let family = self.0.family(Family::State);
        let row = self.0.db.get_pinned_cf(family, generation.version(name, version))?;
        Ok(row.map(|row| VersionRecord::decode(&*row)).transpose()?)
    }
}
