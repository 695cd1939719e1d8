//! Which replicaset holds each bucket. Where two sections overlap, the newer wins.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{Alert, AlertCode, Cluster};
use crate::Buckets;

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

/// The buckets that are spoken for, as the last bucket of each range by its first.
#[derive(Default)]
struct Taken(BTreeMap<u32, u32>);

impl Taken {
    /// Takes a range, and adds its parts to `free` or `lost` by whether they were taken already.
    /// What it overlaps is joined into one range, so all the calls together take near-linear time.
    fn take(&mut self, [first, last]: Range, free: &mut Vec<Range>, lost: &mut Vec<Range>) {
        let overlapped: Vec<Range> =
            self.0.range(..=last).rev().map(|(from, to)| [*from, *to]).take_while(|[_, to]| *to >= first).collect();
        let (mut next, mut whole) = (u64::from(first), [first, last]);
        for [from, to] in overlapped.into_iter().rev() {
            free.extend((next < from.into()).then(|| [next as u32, from - 1]));
            lost.push([from.max(first), to.min(last)]);
            (next, whole) = (u64::from(to) + 1, [whole[0].min(from), whole[1].max(to)]);
            self.0.remove(&from);
        }
        free.extend((next <= last.into()).then_some([next as u32, last]));
        self.0.insert(whole[0], whole[1]);
    }
}

fn describe(ranges: Vec<Range>) -> String {
    let ranges = joined(ranges);
    let shown: Vec<_> = ranges
        .iter()
        .take(5)
        .map(|[first, last]| if first == last { first.to_string() } else { format!("{first}-{last}") })
        .collect();
    shown.join(", ") + if ranges.len() > shown.len() { " and more" } else { "" }
}

/// `sections` has each section's version and replicaset.
pub(super) fn assign(cluster: &mut Cluster, mut sections: Vec<(u64, &str, Buckets)>) {
    cluster.replicasets.values_mut().for_each(|replicaset| replicaset.buckets = Some(Vec::new()));
    sections.sort_by_key(|(version, name, _)| (Reverse(*version), *name));
    let (mut taken, has_sections) = (Taken::default(), !sections.is_empty());
    for (_, name, buckets) in sections {
        let (mut held, mut lost) = (Vec::new(), Vec::new());
        let within_count = |[first, last]: Range| {
            Some([first, last.min(cluster.bucket_count.unwrap_or(last))]).filter(|[first, last]| first <= last)
        };
        joined(buckets.ranges.into_iter().filter_map(within_count).collect())
            .into_iter()
            .for_each(|range| taken.take(range, &mut held, &mut lost));
        if !lost.is_empty() {
            let message = format!("{name} lists buckets that another replicaset has taken: {}", describe(lost));
            cluster.alerts.push(Alert::new(AlertCode::BucketOverlap, Some(name), None, message));
        }
        if let Some(replicaset) = cluster.replicasets.get_mut(name) {
            replicaset.buckets = Some(held);
        }
    }
    let mut unassigned = Vec::new();
    if let Some(last) =
        cluster.bucket_count.or(taken.0.values().next_back().copied()).filter(|last| has_sections && *last > 0)
    {
        taken.take([1, last], &mut unassigned, &mut Vec::new());
    }
    if !unassigned.is_empty() {
        cluster.alerts.push(Alert::new(
            AlertCode::BucketsUnassigned,
            None,
            None,
            format!("no replicaset lists buckets {}", describe(unassigned)),
        ));
    }
}
