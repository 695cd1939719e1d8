//! Says which stretches of the commit log may concern some prefixes, so that a reader can skip the others.

use std::ops::RangeInclusive;

use rocksdb::WriteBatch;
use waypost_api::{Commit, Prefixes};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    database::Family,
    error::Result,
    keys::{Generation, Table, number_of},
    scan::{GO_ON, Order},
    store::Store,
};

/// How many commits share a filter. A block starts at a multiple of this.
pub(super) const BLOCK_COMMITS: u64 = 1024;
/// With this size, a block whose every commit has a prefix of its own is still skipped 19 times in 20.
const FILTER_BYTES: usize = 1024;
/// How many leading segments of a name a filter knows. Two tell services and clusters apart.
const DEPTH: usize = 2;

/// A Bloom filter of the leading segments of some names. Its hashes are part of the data format.
pub(super) struct Filter(pub(super) Vec<u8>);

impl Default for Filter {
    fn default() -> Self {
        Self(vec![0; FILTER_BYTES])
    }
}

/// Returns the prefixes of `name` that a filter knows, shortest first.
fn leading(name: &str) -> impl Iterator<Item = &str> {
    let parents = name.match_indices('/').map(|(at, _)| &name[..at]);
    parents.chain([name]).take(DEPTH)
}

/// Returns the byte and the mask of each bit that stands for `prefix`.
fn bits(prefix: &str) -> [(usize, u8); 2] {
    let hash = xxh3_64(prefix.as_bytes());
    [hash as u32, (hash >> 32) as u32].map(|half| (half as usize / 8 % FILTER_BYTES, 1 << (half % 8)))
}

impl Filter {
    pub(super) fn add(&mut self, name: &str) {
        for (byte, mask) in leading(name).flat_map(bits) {
            self.0[byte] |= mask;
        }
    }
}

/// Whether the encoded `filter` may hold a name under `prefixes`. A filter that is empty or cut short may hold anything.
pub(super) fn may_match(filter: &[u8], prefixes: &Prefixes) -> bool {
    let is_set = |(byte, mask): (usize, u8)| filter.get(byte).is_none_or(|bits| bits & mask != 0);
    prefixes
        .iter()
        .any(|prefix| prefix.as_str().is_empty() || leading(prefix.as_str()).flat_map(bits).all(is_set))
}

/// The filter of the block that is being written. A block gets none unless this process has seen all of its commits.
#[derive(Default)]
pub(super) struct OpenBlock(Option<Filter>);

impl OpenBlock {
    /// Adds the next commit. If that ends a block, the block's filter goes into `batch`.
    pub(super) fn add(&mut self, store: &Store, generation: Generation, commit: &Commit, batch: &mut WriteBatch) {
        let number = commit.cursor.commit();
        if number.is_multiple_of(BLOCK_COMMITS) {
            self.0 = Some(Filter::default());
        }
        let Some(filter) = &mut self.0 else { return };
        commit
            .changes
            .iter()
            .for_each(|change| filter.add(change.name.as_str()));
        if (number + 1).is_multiple_of(BLOCK_COMMITS) {
            let key = generation.numbered(Table::Filters, number);
            batch.put_cf(store.family(Family::Commits), key, &filter.0);
        }
    }
}

/// Returns the stretches of `numbers` that may hold a commit under `prefixes`, in order.
pub(super) fn stretches(
    store: &Store,
    generation: Generation,
    numbers: RangeInclusive<u64>,
    prefixes: &Prefixes,
) -> Result<Vec<RangeInclusive<u64>>> {
    let (mut next, last) = numbers.into_inner();
    let mut stretches = Vec::new();
    let keys = (
        generation.numbered(Table::Filters, next),
        generation.numbered(Table::Filters, last.saturating_add(BLOCK_COMMITS)),
    );
    store.scan(Family::Commits, keys, Order::Ascending, |key, filter| {
        if !may_match(filter, prefixes) {
            let after = number_of(key)? + 1;
            let first = after.saturating_sub(BLOCK_COMMITS);
            if next < first {
                stretches.push(next..=first - 1);
            }
            next = after;
        }
        GO_ON
    })?;
    stretches.extend((next <= last).then_some(next..=last));
    Ok(stretches)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With other bits, watchers would skip commits in the blocks that are on disk.
    #[test]
    fn a_name_sets_the_bits_that_format_2_has_for_it() {
        let mut filter = Filter::default();
        filter.add("services/api/1");
        let set = Vec::from_iter(filter.0.into_iter().enumerate().filter(|(_, bits)| *bits != 0));
        assert_eq!(set, [(126, 128), (599, 16), (645, 1), (696, 1)]);
    }
}
