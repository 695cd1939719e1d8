//! Reads what is not in memory: old commits, and past versions.

use std::{ops::RangeInclusive, sync::Arc};

use prost::Message;
use waypost_api::{Commit, Name};

use super::{
    database::Family,
    error::Result,
    keys::{GENERATION_BYTES, Table, number_of},
    load::read_head,
    records::{CommitRecord, LogSegment},
    scan::{GO_ON, Order, go_on_if},
    store::Store,
    versions::VersionRecord,
};
use crate::state::HistoricalVersion;

#[derive(Clone)]
pub(crate) struct Archive(Arc<Store>);

impl Archive {
    pub(crate) fn new(store: Arc<Store>) -> Self {
        Self(store)
    }

    /// Visits those of the numbered commits that are kept, oldest first, until `visit` returns false.
    pub(crate) fn commits(&self, numbers: RangeInclusive<u64>, mut visit: impl FnMut(Commit) -> bool) -> Result<()> {
        let generation = self.0.generation.read();
        let keys = (
            generation.numbered(Table::Commits, *numbers.start()),
            generation.numbered(Table::Commits, numbers.end().saturating_add(1)),
        );
        self.0.scan(Family::Commits, keys, Order::Ascending, |key, record| {
            go_on_if(visit(CommitRecord::decode(record)?.into_commit(number_of(key)?)))
        })
    }

    /// Visits the log's commits up to number `last`, newest first, until `visit` returns false. Their values are empty,
    /// and they have no leased sections, so some have no changes at all.
    ///
    /// Returns the time up to which the log has dropped commits, if it has dropped any.
    pub(crate) fn log(&self, last: u64, mut visit: impl FnMut(Commit) -> bool) -> Result<Option<u64>> {
        let generation = self.0.generation.read();
        let keys = (
            generation.key(Table::LogSegments, &[]),
            generation.numbered(Table::Commits, last.saturating_add(1)),
        );
        self.0.scan(Family::Commits, keys, Order::Descending, |key, record| {
            if key[GENERATION_BYTES] == Table::Commits as u8 {
                return go_on_if(visit(
                    CommitRecord::decode(record)?.for_log().into_commit(number_of(key)?),
                ));
            }
            let LogSegment { numbers, commits, .. } = LogSegment::decode(record)?;
            for (number, record) in numbers.into_iter().zip(commits).rev() {
                if number <= last && !visit(CommitRecord::decode(record)?.into_commit(number)) {
                    return go_on_if(false);
                }
            }
            GO_ON
        })?;
        // The head is read after the scan, so that it covers whatever was dropped before the scan began.
        Ok(read_head(&self.0, *generation)?
            .and_then(|head| head.log_cut_ms)
            .filter(|time_ms| *time_ms > 0))
    }

    /// Whether `name` had versions before the oldest that is kept.
    pub(crate) fn has_dropped_versions(&self, name: &Name) -> Result<bool> {
        let generation = self.0.generation.read();
        let keys = (generation.version(name, 0), generation.version(name, u64::MAX));
        let mut has_dropped = false;
        self.0.scan(Family::State, keys, Order::Ascending, |_, oldest| {
            has_dropped = VersionRecord::decode(oldest)?.has_predecessor();
            go_on_if(false)
        })?;
        Ok(has_dropped)
    }

    /// Visits those of the numbered versions of `name` that are kept, newest first. The range must
    /// not include the current version.
    pub(crate) fn past_versions(
        &self,
        name: &Name,
        versions: RangeInclusive<u64>,
        mut visit: impl FnMut(HistoricalVersion),
    ) -> Result<()> {
        if versions.is_empty() {
            return Ok(());
        }
        let generation = self.0.generation.read();
        let keys = (
            generation.version(name, *versions.start()),
            generation.version(name, versions.end().saturating_add(1)),
        );
        self.0.scan(Family::State, keys, Order::Descending, |_, record| {
            visit(VersionRecord::decode(record)?.into_past(name.clone()));
            GO_ON
        })
    }
}
