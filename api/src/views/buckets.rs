//! Which replicaset holds each bucket. Where two sections overlap, the newer wins.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Alert, AlertCode};
use crate::Buckets;

/// The most ranges that an alert names.
const MAX_RANGES_SHOWN: usize = 5;

/// The first and the last bucket of a range.
type Range = [u32; 2];

/// Sorts ranges, and joins those that touch.
fn joined(mut ranges: Vec<Range>) -> Vec<Range> {
    ranges.sort_unstable();
    ranges.dedup_by(|next, kept| {
        let touches = next[0] <= kept[1].saturating_add(1);
        if touches {
            kept[1] = kept[1].max(next[1]);
        }
        touches
    });
    ranges
}

/// The buckets that some replicaset has taken, as a map from the first bucket of each range to its
/// last. The ranges do not overlap.
#[derive(Default)]
struct Taken(BTreeMap<u32, u32>);

impl Taken {
    /// Takes a range. The parts of it that were free are added to `free`, and those that were
    /// already taken to `lost`. The ranges that it overlaps are joined into one, so all the calls
    /// together take near-linear time.
    fn take(&mut self, [first, last]: Range, free: &mut Vec<Range>, lost: &mut Vec<Range>) {
        let overlapped: Vec<Range> = self
            .0
            .range(..=last)
            .rev()
            .map(|(from, to)| [*from, *to])
            .take_while(|[_, to]| *to >= first)
            .collect();
        // The first bucket that is not yet accounted for. It can be one past `u32::MAX`.
        let mut next = u64::from(first);
        let mut whole = [first, last];
        for [from, to] in overlapped.into_iter().rev() {
            if next < from.into() {
                free.push([next as u32, from - 1]);
            }
            lost.push([from.max(first), to.min(last)]);
            next = u64::from(to) + 1;
            whole = [whole[0].min(from), whole[1].max(to)];
            self.0.remove(&from);
        }
        if next <= last.into() {
            free.push([next as u32, last]);
        }
        self.0.insert(whole[0], whole[1]);
    }
}

fn describe(ranges: Vec<Range>) -> String {
    let ranges = joined(ranges);
    let shown: Vec<_> = ranges
        .iter()
        .take(MAX_RANGES_SHOWN)
        .map(|[first, last]| {
            if first == last {
                first.to_string()
            } else {
                format!("{first}-{last}")
            }
        })
        .collect();
    shown.join(", ") + if ranges.len() > shown.len() { " and more" } else { "" }
}

/// Where the buckets are.
#[derive(Default)]
pub(super) struct Assignment {
    /// The ranges of each replicaset that has a list.
    pub(super) held: BTreeMap<String, Vec<Range>>,
    /// The overlaps and the gaps.
    pub(super) alerts: Vec<Alert>,
}

/// Works out who holds each bucket. `lists` has each replicaset's list, after its section's version.
pub(super) fn assign(bucket_count: Option<u32>, lists: &BTreeMap<String, (u64, Buckets)>) -> Assignment {
    let mut newest_first = Vec::from_iter(lists);
    newest_first.sort_by_key(|(_, (version, _))| Reverse(*version));
    let mut assignment = Assignment::default();
    let mut taken = Taken::default();
    for (name, (_, buckets)) in newest_first {
        let mut ranges = buckets.ranges.clone();
        if let Some(count) = bucket_count {
            for [_, last] in &mut ranges {
                *last = count.min(*last);
            }
        }
        ranges.retain(|[first, last]| first <= last);
        let mut held = Vec::new();
        let mut lost = Vec::new();
        for range in joined(ranges) {
            taken.take(range, &mut held, &mut lost);
        }
        if !lost.is_empty() {
            let message = format!(
                "{name} lists buckets that another replicaset has taken: {}",
                describe(lost)
            );
            assignment
                .alerts
                .push(Alert::new(AlertCode::BucketOverlap, Some(name), None, message));
        }
        assignment.held.insert(name.clone(), held);
    }
    let mut unassigned = Vec::new();
    let highest_listed = taken.0.values().next_back().copied();
    let last = bucket_count.or(highest_listed).unwrap_or(0);
    if !lists.is_empty() && last > 0 {
        taken.take([1, last], &mut unassigned, &mut Vec::new());
    }
    if !unassigned.is_empty() {
        assignment.alerts.push(Alert::new(
            AlertCode::BucketsUnassigned,
            None,
            None,
            format!("no replicaset lists buckets {}", describe(unassigned)),
        ));
    }
    assignment
}
