//! Orders waiting commands so that each lane gets an equal share of the log's bytes.

use std::collections::{BTreeMap, HashMap};

/// What an item costs beyond its size, so that a crowd of tiny ones also uses up its lane's share.
const ITEM_BYTES: u64 = 256;

/// A self-clocked fair queue. Items of one lane leave in the order that they came.
///
/// Each item is stamped with the number of bytes that its lane will have had when the item is through, and the lowest stamp
/// leaves first. A lane that was idle starts from the stamp that left last, so it passes any backlog and saves no credit.
pub(super) struct FairQueue<T> {
    /// The items by stamp, and then by lane.
    items: BTreeMap<(u64, u64), T>,
    /// The highest stamp of each lane that has items.
    last_stamps: HashMap<u64, u64>,
    /// The stamp of the item that left last.
    now: u64,
}

impl<T> FairQueue<T> {
    pub(super) fn new() -> Self {
        Self {
            items: BTreeMap::new(),
            last_stamps: HashMap::new(),
            now: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn push(&mut self, lane: u64, bytes: usize, item: T) {
        let stamp = self.last_stamps.entry(lane).or_insert(self.now);
        *stamp += bytes as u64 + ITEM_BYTES;
        self.items.insert((*stamp, lane), item);
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let ((stamp, lane), item) = self.items.pop_first()?;
        self.now = stamp;
        if self.last_stamps.get(&lane) == Some(&stamp) {
            self.last_stamps.remove(&lane);
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_items_pass_another_lanes_backlog_and_do_not_starve_it() {
        let mut queue = FairQueue::new();
        for number in 0..100 {
            queue.push(1, 1 << 20, ("large", number));
        }
        assert_eq!(queue.pop(), Some(("large", 0)));
        let mut passed = 0;
        loop {
            queue.push(2, 768, ("small", passed));
            match queue.pop().unwrap() {
                ("small", number) => assert_eq!(number, passed),
                large => break assert_eq!(large, ("large", 1)),
            }
            passed += 1;
        }
        assert_eq!(passed, 1024);
    }

    #[test]
    fn each_lane_keeps_its_order_and_nothing_is_lost_or_left_behind() {
        for seed in 0..50 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut queue = FairQueue::new();
            let mut pushed = [0; 4];
            let mut popped = [0; 4];
            for step in 0..2000 {
                let lane = rng.usize(..4);
                if step < 1000 && rng.u8(..3) > 0 {
                    queue.push(lane as u64, rng.usize(..3) * 256, (lane, pushed[lane]));
                    pushed[lane] += 1;
                } else if let Some((lane, number)) = queue.pop() {
                    assert_eq!(number, popped[lane], "seed {seed}");
                    popped[lane] += 1;
                }
            }
            assert_eq!(pushed, popped);
            assert!(queue.is_empty() && queue.last_stamps.is_empty());
        }
    }
}
