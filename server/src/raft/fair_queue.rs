//! Orders waiting commands so that each lane gets an equal share of the log's bytes.

use std::collections::{BTreeMap, HashMap};

/// What an item costs beyond its size, so that a crowd of tiny ones also uses up its lane's share.
const ITEM_BYTES: u64 = 256;

/// An item's stamp, and then the number of its arrival.
type Place = (u64, u64);

/// A self-clocked fair queue. Items of one chain leave in the order that they came, as do the unchained ones of a lane.
///
/// Each item is stamped with the number of bytes that its lane will have had when the item is through, and the lowest stamp
/// leaves first. A lane that was idle starts from the stamp that left last, so it passes any backlog and saves no credit.
pub(super) struct FairQueue<T> {
    items: BTreeMap<Place, (Route, T)>,
    /// The stamp that each lane with items has reached, and the arrival number of its latest item.
    lanes: HashMap<u64, Place>,
    /// The place of the latest item of each chain that has items.
    chains: HashMap<u64, Place>,
    /// The stamp of the item that left last.
    now: u64,
    arrivals: u64,
}

/// Where an item queues.
#[derive(Clone, Copy, Default)]
pub(super) struct Route {
    pub(super) lane: u64,
    /// A chain may span lanes. An item that waits for its chain holds up nothing else in its lane.
    pub(super) chain: Option<u64>,
}

impl<T> FairQueue<T> {
    pub(super) fn new() -> Self {
        Self {
            items: BTreeMap::new(),
            lanes: HashMap::new(),
            chains: HashMap::new(),
            now: 0,
            arrivals: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub(super) fn push(&mut self, route: Route, bytes: usize, item: T) {
        self.arrivals += 1;
        let lane = self.lanes.entry(route.lane).or_default();
        *lane = (lane.0.max(self.now) + bytes as u64 + ITEM_BYTES, self.arrivals);
        let mut place = *lane;
        if let Some(chain) = route.chain {
            let latest = self.chains.entry(chain).or_default();
            place.0 = place.0.max(latest.0);
            *latest = place;
        }
        self.items.insert(place, (route, item));
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let ((stamp, arrival), (route, item)) = self.items.pop_first()?;
        self.now = stamp;
        for (latest, key) in [(&mut self.lanes, Some(route.lane)), (&mut self.chains, route.chain)] {
            if let Some(key) = key
                && latest.get(&key).is_some_and(|(_, last)| *last == arrival)
            {
                latest.remove(&key);
            }
        }
        Some(item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lane(lane: u64) -> Route {
        Route { lane, chain: None }
    }

    #[test]
    fn a_chain_keeps_its_order_across_lanes_and_holds_up_no_other_item() {
        let mut queue = FairQueue::new();
        let chained = |lane| Route { lane, chain: Some(7) };
        queue.push(lane(1), 1 << 20, "backlog");
        queue.push(chained(1), 10, "first");
        queue.push(chained(2), 10, "second");
        queue.push(lane(2), 10, "unchained");
        let order = Vec::from_iter(std::iter::from_fn(|| queue.pop()));
        assert_eq!(order, ["unchained", "backlog", "first", "second"]);
        assert!(queue.lanes.is_empty() && queue.chains.is_empty());
    }

    #[test]
    fn small_items_pass_another_lanes_backlog_and_do_not_starve_it() {
        let mut queue = FairQueue::new();
        for number in 0..100 {
            queue.push(lane(1), 1 << 20, ("large", number));
        }
        assert_eq!(queue.pop(), Some(("large", 0)));
        let mut passed = 0;
        loop {
            queue.push(lane(2), 768, ("small", passed));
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
                    queue.push(self::lane(lane as u64), rng.usize(..3) * 256, (lane, pushed[lane]));
                    pushed[lane] += 1;
                } else if let Some((lane, number)) = queue.pop() {
                    assert_eq!(number, popped[lane], "seed {seed}");
                    popped[lane] += 1;
                }
            }
            assert_eq!(pushed, popped);
            assert!(queue.is_empty() && queue.lanes.is_empty());
        }
    }
}
