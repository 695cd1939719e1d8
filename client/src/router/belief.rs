//! Who a router takes to be one replicaset's master, from the view, from hints and from asking.
//! It is handed the time, and does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use tokio::time::Instant;
use waypost_api::{Cursor, InstanceRole, Replicaset};

/// How long an answer waits for the others, which might be from a second master. An instance that
/// is slower than this delays nothing.
pub(super) const GRACE: Duration = Duration::from_millis(20);

/// What the view says.
#[derive(Clone, Default, PartialEq)]
struct Central {
    master: Option<String>,
    term: u64,
    /// The instances that each report master, where no term tells them apart.
    rivals: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Belief {
    pub(super) master: Option<String>,
    /// Several say that they are master.
    pub(super) is_split: bool,
    /// The highest term that has been seen. No master below it is taken.
    pub(super) term: u64,
    central: Central,
    /// The view's cursor when `central` last changed.
    central_at: Option<Cursor>,
    /// Whether `master` is a storage's word, and how far the view must get to outrank that.
    is_first_hand: bool,
    not_before: Option<Cursor>,
    /// The latest answer of each instance: whether it is master, and its term.
    answers: BTreeMap<String, (bool, Option<u64>)>,
    /// The last term in which each instance was known to be master.
    reigns: BTreeMap<String, u64>,
    /// Questions under way, each with when it was asked and whether its answer still counts.
    asked: BTreeMap<String, (Instant, bool)>,
}

impl Belief {
    /// `has_rivals` is whether the view has the alert `multiple_masters` for it.
    pub(super) fn view(&mut self, replicaset: &Replicaset, has_rivals: bool, cursor: Option<Cursor>) {
        if self.master.as_ref().is_some_and(|master| !replicaset.instances.contains_key(master)) {
            (self.master, self.is_first_hand) = (None, false);
        }
        self.answers.retain(|name, _| replicaset.instances.contains_key(name));
        self.reigns.retain(|name, _| replicaset.instances.contains_key(name));
        let masters = replicaset
            .instances
            .iter()
            .filter(|(_, instance)| has_rivals && instance.role == Some(InstanceRole::Master));
        let central = Central {
            master: replicaset.master.clone(),
            term: replicaset.term,
            rivals: masters.map(|(name, _)| name.clone()).collect(),
        };
        // Only news can outrank a storage. The same old view, with something else changed, is none.
        if central == self.central {
            return;
        }
        let is_older = central.term < self.term
            || (central.term == self.term
                && cursor.zip(self.not_before).is_some_and(|(cursor, needed)| cursor < needed));
        // That the view knows of no master says nothing against one that has been heard from.
        let is_silent =
            central.master.is_none() && central.rivals.is_empty() && central.term <= self.term && self.is_first_hand;
        if !is_older && !is_silent {
            self.adopt(central.master.clone(), false, None);
            (self.term, self.is_split) = (central.term, !central.rivals.is_empty());
            self.reigns.extend(central.master.clone().map(|master| (master, central.term)));
            self.answers = central.rivals.iter().map(|name| (name.clone(), (true, None))).collect();
        }
        (self.central, self.central_at) = (central, cursor);
    }

    /// What was asked before now may be answered from before now.
    fn adopt(&mut self, master: Option<String>, is_first_hand: bool, not_before: Option<Cursor>) {
        (self.master, self.is_first_hand, self.not_before, self.is_split) = (master, is_first_hand, not_before, false);
        self.answers.clear();
        self.asked.values_mut().for_each(|(_, counts)| *counts = false);
    }

    /// `from` has refused a write, and says that `named` is master.
    pub(super) fn hint(&mut self, from: &str, named: Option<&str>, cursor: Option<Cursor>) {
        if self.master.as_deref() != Some(from) {
            return;
        }
        let is_stale = cursor.zip(self.central_at).is_some_and(|(cursor, known)| cursor < known);
        let is_deposed = |name: &str| self.reigns.get(name).is_some_and(|term| *term < self.term);
        let named = named.filter(|named| *named != from && !is_stale && !is_deposed(named));
        self.adopt(named.map(Into::into), true, cursor);
    }

    /// Returns whether to ask, which is unless that is already under way.
    pub(super) fn ask(&mut self, instance: &str, now: Instant) -> bool {
        if self.asked.contains_key(instance) {
            return false;
        }
        // While there are two masters, neither is forgotten before it answers otherwise.
        if !self.is_split {
            self.answers.remove(instance);
        }
        self.asked.insert(instance.into(), (now, true));
        true
    }

    /// `None` if it did not answer.
    pub(super) fn answer(&mut self, instance: &str, answer: Option<(InstanceRole, Option<u64>)>, now: Instant) {
        match (self.asked.remove(instance), answer) {
            (Some((_, true)), Some((role, term))) => {
                self.answers.insert(instance.into(), (role == InstanceRole::Master, term));
                self.reigns.extend(term.filter(|_| role == InstanceRole::Master).map(|term| (instance.into(), term)));
            }
            // A rival that Waypost hears from may only be cut off from this router.
            (Some((_, true)), None) if !self.central.rivals.contains(instance) => _ = self.answers.remove(instance),
            _ => {}
        }
        self.decide(now);
    }

    pub(super) fn decide(&mut self, now: Instant) {
        if self.asked.values().any(|(at, counts)| *counts && now < *at + GRACE) {
            return;
        }
        self.term = self.answers.values().filter_map(|(_, term)| *term).fold(self.term, u64::max);
        let says_replica = |name: &String| self.answers.get(name).is_some_and(|(is_master, _)| !is_master);
        // One with no term of its own is at the view's if the view names it. Otherwise it may be
        // the deposed one, unless the view's master has itself stood down.
        let is_unopposed = self.term == 0 || self.central.master.as_ref().is_none_or(says_replica);
        let is_current = |name: &String, term: Option<u64>| match term {
            Some(term) => term == self.term,
            None => {
                is_unopposed
                    || (self.central.term == self.term && self.central.master.as_ref() == Some(name))
                    || (self.is_first_hand && self.master.as_ref() == Some(name))
            }
        };
        let mut masters: Vec<_> =
            self.answers.iter().filter(|(name, (is_master, term))| *is_master && is_current(name, *term)).collect();
        if self.term > 0 && masters.iter().any(|(_, (_, term))| term.is_some()) {
            masters.retain(|(_, (_, term))| term.is_some());
        }
        let master = match masters[..] {
            [(only, _)] => Some(only.clone()),
            // A master that does not answer may come back. One that has answered otherwise will not.
            [] => self.master.clone().filter(|master| {
                !self.answers.contains_key(master) && (self.is_first_hand || self.central.term == self.term)
            }),
            _ => None,
        };
        self.is_split = masters.len() > 1;
        self.is_first_hand |= master != self.master;
        self.master = master;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use waypost_api::{Epoch, InstanceRole::*};

    use super::*;

    fn at(commit: u64) -> Option<Cursor> {
        Some(Cursor::new(Epoch::from_bits(1), commit))
    }

    fn view(belief: &mut Belief, master: Option<&str>, term: u64, commit: u64) {
        let instance = json!({"address": "h:1", "role": "master", "declared": true, "reporting": true});
        let replicaset = json!({"weight": 1, "master": master.filter(|name| *name != "two"), "term": term, "instances": {"a": instance, "b": instance}});
        belief.view(&serde_json::from_value(replicaset).unwrap(), master == Some("two"), at(commit));
    }

    fn believing(master: &str, term: u64) -> Belief {
        let mut belief = Belief::default();
        view(&mut belief, Some(master), term, 10);
        belief
    }

    fn search(belief: &mut Belief, answers: [Option<(InstanceRole, Option<u64>)>; 2]) -> Option<&str> {
        let now = Instant::now();
        assert!(belief.ask("a", now) && belief.ask("b", now));
        ["a", "b"].into_iter().zip(answers).for_each(|(name, answer)| belief.answer(name, answer, now));
        belief.master.as_deref()
    }

    #[test]
    fn a_hint_is_followed_and_not_undone_by_an_older_view() {
        let mut belief = believing("a", 0);
        belief.hint("a", Some("b"), at(20));
        for (master, commit) in [(Some("a"), 25), (None, 12), (Some("a"), 15)] {
            view(&mut belief, master, 0, commit);
            assert_eq!(belief.master.as_deref(), Some("b"));
        }
        view(&mut belief, Some("b"), 0, 20);
        view(&mut belief, Some("a"), 0, 30);
        assert_eq!(belief.master.as_deref(), Some("a"));
    }

    #[test]
    fn a_stale_or_self_naming_hint_is_ignored() {
        for (from, named, cursor, expected) in
            [("a", "a", None, None), ("a", "b", at(9), None), ("b", "b", None, Some("a"))]
        {
            let mut belief = believing("a", 0);
            belief.hint(from, Some(named), cursor);
            assert_eq!(belief.master.as_deref(), expected);
        }
    }

    #[test]
    fn a_frozen_instance_delays_a_search_by_the_grace_alone() {
        let (mut belief, now) = (believing("a", 0), Instant::now());
        assert!(belief.ask("a", now) && belief.ask("b", now) && !belief.ask("a", now));
        belief.answer("b", Some((Master, None)), now);
        assert_eq!(belief.master.as_deref(), Some("a"));
        belief.decide(now + GRACE);
        assert_eq!(belief.master.as_deref(), Some("b"));
    }

    #[test]
    fn two_masters_are_none_until_one_stands_down_or_a_term_tells_them_apart() {
        let mut belief = believing("a", 0);
        assert_eq!(search(&mut belief, [Some((Master, None)); 2]), None);
        assert!(belief.is_split);
        assert_eq!(search(&mut belief, [Some((Master, Some(1))), Some((Master, Some(2)))]), Some("b"));

        let mut belief = believing("two", 0);
        assert_eq!(search(&mut belief, [None, Some((Master, None))]), None);
        assert_eq!(search(&mut belief, [Some((Replica, None)), Some((Master, None))]), Some("b"));
    }

    #[test]
    fn it_never_returns_to_a_lower_term() {
        let mut belief = believing("a", 1);
        assert_eq!(search(&mut belief, [None, Some((Master, Some(2)))]), Some("b"));
        assert_eq!(search(&mut belief, [Some((Master, Some(1))), None]), Some("b"));
        view(&mut belief, Some("a"), 0, 99);
        assert_eq!(search(&mut belief, [Some((Master, Some(1))), Some((Replica, Some(2)))]), None);

        let mut belief = believing("a", 1);
        view(&mut belief, Some("b"), 3, 11);
        belief.hint("b", Some("a"), None);
        assert_eq!(belief.master, None);

        // The terms are the claims', and the storage knows of none.
        let mut belief = believing("b", 3);
        assert_eq!(search(&mut belief, [Some((Master, None)), None]), Some("b"));
        assert_eq!(search(&mut belief, [Some((Master, None)); 2]), Some("b"));
        assert_eq!(search(&mut belief, [Some((Master, None)), Some((Replica, None))]), Some("a"));
    }

    #[test]
    fn an_answer_to_a_question_from_before_the_news_does_not_count() {
        let (mut belief, now) = (believing("a", 0), Instant::now());
        belief.ask("a", now);
        view(&mut belief, Some("b"), 0, 11);
        belief.answer("a", Some((Master, None)), now + GRACE);
        assert_eq!(belief.master.as_deref(), Some("b"));
    }
}
