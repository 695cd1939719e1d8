//! What the writers of one replicaset have seen, and the checks of that.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, SystemTime},
};

use tokio::time::Instant;

/// The window that the manual allows: a master that was frozen may acknowledge writes for this long after it resumes.
const THAW_WINDOW: Duration = Duration::from_millis(4500);
/// No master hands over and takes over again within this time.
const MIN_ROUND_TRIP: Duration = Duration::from_secs(1);

/// A write that an instance acknowledged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ack {
    pub(super) instance: usize,
    pub(super) id: u64,
    pub(super) sent: Instant,
    pub(super) answered: Instant,
}

/// What has happened since the replicaset last recovered.
#[derive(Default)]
pub(super) struct Period {
    /// The ids that each instance has acknowledged, or was seen to hold.
    pub(super) held: [BTreeSet<u64>; 3],
    /// How many writes each instance has refused.
    pub(super) refusals: [usize; 3],
    /// The instances that a fault has, at some time, killed, frozen, or hidden from Waypost.
    pub(super) unreachable: BTreeSet<usize>,
    /// The instances whose databases were killed.
    pub(super) killed: BTreeSet<usize>,
    /// Whether a failover was forced, which may lose any write of this period.
    pub(super) was_forced: bool,
    /// The master and its term, if no fault may change them.
    pub(super) fixed_master: Option<(usize, u64)>,
}

#[derive(Default)]
pub(super) struct Record {
    /// Whether a database restarts without its data.
    pub(super) is_volatile: bool,
    pub(super) last_id: u64,
    /// Each instance's writes are in the order in which they were sent.
    pub(super) acks: Vec<Ack>,
    /// When each frozen database resumed.
    pub(super) thaws: Vec<(usize, Instant)>,
    pub(super) period: Period,
    /// The ids that every instance held when the replicaset last recovered.
    pub(super) replicated: BTreeSet<u64>,
    pub(super) violations: Vec<(&'static str, String)>,
    pub(super) counts: BTreeMap<String, usize>,
    /// Each fault with its Unix time, for whoever looks into a failure.
    pub(super) diary: Vec<String>,
}

impl Record {
    /// Counts `what`, and notes it with its `detail`.
    pub(super) fn note(&mut self, what: &str, detail: &str) {
        *self.counts.entry(what.into()).or_default() += 1;
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.diary.push(format!("{:.3} {what} {detail}", time.as_secs_f64()));
    }

    pub(super) fn violate(&mut self, check: &'static str, why: String) {
        self.note("violation", &why);
        self.violations.push((check, why));
    }

    /// Returns the ids that must survive: the older ones unless every copy was lost, and all that an instance held which
    /// stayed reachable.
    pub(super) fn must_survive(&self) -> BTreeSet<u64> {
        let mut required = BTreeSet::new();
        if !self.is_volatile || self.period.killed.len() < 3 {
            required.clone_from(&self.replicated);
        }
        if !self.period.was_forced {
            let reachable = (0..3).filter(|instance| !self.period.unreachable.contains(instance));
            required.extend(reachable.flat_map(|instance| &self.period.held[instance]));
        }
        required
    }

    /// Whether the faults explain a failover that is blocked for this reason.
    pub(super) fn explains(&self, reason: &str) -> bool {
        !self.period.killed.is_empty() && (self.is_volatile || reason.contains("do not compare"))
    }

    /// Checks a period that has ended with `master` at `term`. `required` was taken before `kept` was read from it.
    pub(super) fn check_period(&mut self, master: usize, term: u64, required: &BTreeSet<u64>, kept: &BTreeSet<u64>) {
        let lost = Vec::from_iter(required.difference(kept));
        if let Some(first) = lost.first() {
            self.violate(
                "kept writes",
                format!(
                    "{} writes that a reachable instance had are lost, from {first}",
                    lost.len()
                ),
            );
        }
        if let Some(before) = self.period.fixed_master {
            let refusals = self.period.refusals[before.0];
            if before != (master, term) || refusals > 0 {
                let after = (master, term);
                self.violate(
                    "steady roles",
                    format!("the master and its term were {before:?} and are {after:?}; it refused {refusals} writes"),
                );
            }
        }
    }

    /// Checks that no instance acknowledged a write between two close writes of another.
    pub(super) fn check_one_master(&mut self) {
        let of = |instance| Vec::from_iter(self.acks.iter().filter(|ack| ack.instance == instance));
        let by_instance = [0, 1, 2].map(of);
        let has_just_thawed = |ack: &Ack| {
            let is_recent = |at: Instant| ack.answered >= at && ack.sent < at + THAW_WINDOW;
            self.thaws
                .iter()
                .any(|(instance, at)| *instance == ack.instance && is_recent(*at))
        };
        let overlap = self.acks.iter().filter(|ack| !has_just_thawed(ack)).find_map(|ack| {
            by_instance.iter().find_map(|others| {
                let before = others.get(
                    others
                        .partition_point(|other| other.answered < ack.sent)
                        .checked_sub(1)?,
                )?;
                let after = others.get(others.partition_point(|other| other.sent <= ack.answered))?;
                let is_around = before.instance != ack.instance && after.answered - before.sent < MIN_ROUND_TRIP;
                (is_around && !has_just_thawed(after)).then_some((*ack, before.instance))
            })
        });
        if let Some((
            Ack {
                instance, id, answered, ..
            },
            other,
        )) = overlap
        {
            let ago = answered.elapsed();
            self.violate(
                "one master",
                format!("instance {instance} acknowledged {id} while {other} took writes, {ago:.1?} before the end"),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the checks that fail for writes that are acknowledged 100 ms apart, each by the instance of its digit.
    /// At a letter, the first instance resumes.
    fn failures(writes: &str) -> Vec<&'static str> {
        let mut record = Record::default();
        let start = Instant::now();
        for (id, letter) in (0..).zip(writes.chars()) {
            let sent = start + Duration::from_millis(100 * id);
            match letter.to_digit(10) {
                Some(instance) => record.acks.push(Ack {
                    instance: instance as usize,
                    id,
                    sent,
                    answered: sent,
                }),
                None => record.thaws.push((0, sent)),
            }
        }
        record.check_one_master();
        record.violations.iter().map(|(check, _)| *check).collect()
    }

    #[test]
    fn writes_that_interleave_are_a_violation_unless_one_master_has_just_resumed() {
        assert!(failures("000111111111111000222").is_empty() && failures("111t10101111").is_empty());
        assert_eq!(failures("00010111"), ["one master"]);
        assert_eq!(failures(&format!("t{}0111", "1".repeat(50))), ["one master"]);
    }

    #[test]
    fn only_what_a_reachable_instance_held_must_survive() {
        let mut record = Record::default();
        record.period.held = [[1, 2, 3].into(), [1, 2].into(), [1].into()];
        record.period.unreachable.insert(0);
        record.check_period(1, 2, &record.must_survive(), &[1, 2].into());
        assert!(record.violations.is_empty());
        record.period.fixed_master = Some((0, 1));
        record.check_period(2, 2, &record.must_survive(), &[1].into());
        assert_eq!(
            Vec::from_iter(record.violations.iter().map(|(check, _)| *check)),
            ["kept writes", "steady roles"]
        );
    }
}
