//! Measures, on a master, how far each replica is behind in time. Databases say that only in bytes or in rows.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use super::replicaset::{Peer, Replicaset};
use crate::tools::drivers::Observation;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(250);
/// That many samples cover 17 minutes, which is more than the highest bound on lag.
const MAX_SAMPLES: usize = 4096;

#[derive(Default)]
pub(super) struct Progress {
    /// The run of the master that the rest is about.
    run: String,
    /// When the master was first seen at each offset, oldest first.
    samples: VecDeque<(Duration, u64)>,
    /// The offset that each declared replica last acknowledged.
    acknowledged: BTreeMap<String, u64>,
    /// The UUID that each instance last reported. A replica goes on following while its sidecar is dead.
    uuids: BTreeMap<String, String>,
}

impl Progress {
    /// Takes in an observation of the sidecar's own database. It starts afresh each time that this becomes master.
    pub(super) fn record(&mut self, database: &Observation, set: Option<&Replicaset>, now: Duration) {
        let peers = set.map_or(&[][..], |set| &set.peers);
        self.uuids.retain(|name, _| peers.iter().any(|peer| peer.name == *name));
        self.uuids.extend(
            peers
                .iter()
                .filter_map(|peer| Some((peer.name.clone(), peer.uuid.clone()?))),
        );
        if !database.is_master || database.run != self.run {
            self.run.clone_from(&database.run);
            self.samples.clear();
            self.acknowledged.clear();
        }
        let (true, Some(position)) = (database.is_master, &database.position) else {
            return;
        };
        let is_due = |(time, offset): &(Duration, u64)| now - *time >= SAMPLE_INTERVAL && position.offset > *offset;
        if self.samples.back().is_none_or(is_due) {
            self.samples.push_back((now, position.offset));
        }
        if self.samples.len() > MAX_SAMPLES {
            self.samples.pop_front();
        }
        for peer in peers {
            if let Some(offset) = self.offset_of(peer, database) {
                self.acknowledged.insert(peer.name.clone(), offset);
            }
        }
    }

    /// Returns what `peer` has acknowledged, if it follows the master now.
    fn offset_of(&self, peer: &Peer, database: &Observation) -> Option<u64> {
        let id = self.uuids.get(&peer.name).map_or(peer.address.as_str(), String::as_str);
        let follower = database
            .followers
            .iter()
            .find(|follower| follower.id.eq_ignore_ascii_case(id));
        follower.map(|follower| follower.offset)
    }

    pub(super) fn is_following(&self, peer: &Peer, database: &Observation) -> bool {
        self.offset_of(peer, database).is_some()
    }

    /// Returns the age of the oldest write that a replica at `offset` lacks, or at least that of the oldest sample.
    pub(super) fn lag(&self, offset: u64, now: Duration) -> Duration {
        let next = self.samples.partition_point(|(_, reached)| *reached <= offset);
        self.samples.get(next).map_or(Duration::ZERO, |(time, _)| now - *time)
    }

    /// Returns the replicas that are within the bound on lag, with their runs. `listed` are those that were.
    pub(super) fn in_sync(
        &self,
        set: &Replicaset,
        master: &Peer,
        listed: &BTreeMap<String, String>,
        database: &Observation,
        now: Duration,
    ) -> BTreeMap<String, String> {
        let bound = set.failover.max_lag();
        let first_offset = self.samples.front().map_or(u64::MAX, |(_, offset)| *offset);
        // A replica joins at half of the bound, so that one near the bound does not keep changing the claim.
        let has_caught_up = |peer: &Peer| {
            let is_near = |offset| offset >= first_offset && self.lag(offset, now) <= bound / 2;
            peer.hears(master) && self.offset_of(peer, database).is_some_and(is_near)
        };
        let entry = |peer: &Peer| {
            let acknowledged = self.acknowledged.get(&peer.name).copied().unwrap_or(0);
            let run = match peer.run() {
                Some(run) if has_caught_up(peer) => run,
                _ if self.lag(acknowledged, now) <= bound => listed.get(&peer.name)?,
                _ => return None,
            };
            Some((peer.name.clone(), run.clone()))
        };
        set.others(&master.name).filter_map(entry).collect()
    }
}
