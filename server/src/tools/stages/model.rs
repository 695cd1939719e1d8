//! A seeded model of staged rollouts, in which subscribers join, leave, restart and refuse.
//!
//! The stager sees the subscribers only through their acks, and they see it only through the candidate.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use fastrand::Rng;
use waypost_api::{AckMarks, Candidate, Json, Name, Section};

use super::{
    census::{self, Census},
    schedule::{Schedule, Stages},
    stager::{MAX_RESTARTS, RESTART_GRACE, Stager, Verdict},
};

const CURRENT: u64 = 1;
const STAGED: u64 = 2;
const BAKE_SECONDS: u64 = 5;
const TIMEOUT_SECONDS: u64 = 60;

#[derive(Default)]
struct Program {
    takes_part: bool,
    refuses: bool,
    /// The second at which it runs again, while it is down.
    back_at: Option<u64>,
    restarts: usize,
    /// The version that it has acknowledged in this run.
    version: u64,
    /// The second since which it has run with the staged value.
    staged_since: Option<u64>,
    was_admitted: bool,
}

struct World {
    rng: Rng,
    second: u64,
    programs: BTreeMap<String, Program>,
    candidate: Candidate,
    /// Of a hundred programs, how many refuse the staged value.
    refusers: u32,
    /// Whether a program has done something that allows an abort.
    has_cause: bool,
}

impl World {
    fn join(&mut self) {
        let program = Program {
            takes_part: self.programs.is_empty() || self.rng.u8(..10) > 0,
            refuses: self.rng.u32(..100) < self.refusers,
            version: CURRENT,
            ..Program::default()
        };
        self.programs
            .insert(format!("s{}-{}", self.rng.u8(..), self.programs.len()), program);
    }

    fn pass_a_second(&mut self) {
        self.second += 1;
        if self.rng.u8(..12) == 0 {
            self.join();
        }
        for (name, program) in &mut self.programs {
            let is_admitted = program.takes_part && self.candidate.admits(name);
            assert!(
                is_admitted || !program.was_admitted,
                "{name} was taken out of the rollout"
            );
            program.was_admitted = is_admitted;
            program.back_at.take_if(|second| *second <= self.second);
            if program.back_at.is_none() && self.rng.u16(..250) == 0 {
                let downtime = self.rng.choice([0, 0, 3, 3, 1000]).unwrap();
                program.back_at = (downtime > 0).then_some(self.second + downtime);
                program.restarts += 1;
                program.staged_since = None;
                program.version = CURRENT;
                self.has_cause |= is_admitted && downtime >= RESTART_GRACE.as_secs();
            }
            if program.back_at.is_none() && is_admitted && self.rng.bool() {
                program.version = STAGED;
                program.staged_since.get_or_insert(self.second);
                self.has_cause |= program.refuses;
            }
            self.has_cause |= is_admitted && program.restarts >= MAX_RESTARTS;
        }
    }

    fn census(&self) -> Census {
        let ack = |(name, program): (&String, &Program)| {
            let marks = AckMarks {
                stages: program.takes_part,
                ..AckMarks::default()
            };
            let error = (program.refuses && program.version == STAGED).then(|| "no".into());
            let value = Json::encode(&marks.ack(program.version, error)).unwrap();
            let mut ack = Section::new(format!("acks/app/{name}").parse().unwrap(), 1, value);
            ack.lease = Some(program.restarts.to_string().as_str().into());
            ack
        };
        let acks: Vec<Section> = self
            .programs
            .iter()
            .filter(|(_, it)| it.back_at.is_none())
            .map(ack)
            .collect();
        census::take(&acks, &[(Name::trusted("app"), STAGED)].into())
    }
}

/// Runs one rollout, and returns whether it was promoted.
fn run(seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let stages: Stages = rng
        .choice(["1,25%,100%", "2,50%", "10%,5,90%", "100%"])
        .unwrap()
        .parse()
        .unwrap();
    let mut world = World {
        refusers: rng.choice([0, 0, 10, 100]).unwrap(),
        rng: rng.fork(),
        second: 0,
        programs: BTreeMap::new(),
        candidate: Candidate::default(),
        has_cause: false,
    };
    (0..rng.usize(1..30)).for_each(|_| world.join());
    let mut stager = Stager::new(Schedule {
        stages: stages.clone(),
        bake: Duration::from_secs(BAKE_SECONDS),
        timeout: Duration::from_secs(TIMEOUT_SECONDS),
        verify: None,
    });
    let start = Instant::now();
    let mut admitted = BTreeSet::new();
    while stager.open_next(&world.census()) {
        let takers = world.census().values().filter(|it| it.takes_part).count();
        let before = std::mem::replace(&mut admitted, BTreeSet::from_iter(stager.admitted()));
        assert!(admitted.is_superset(&before) && admitted.len() > before.len());
        assert_eq!(
            admitted.len(),
            stages.0[stager.stage() - 1].of(takers),
            "the stage has its size"
        );
        world.candidate.everyone = stager.admits_everyone();
        world.candidate.subscribers = stager.admitted();
        loop {
            world.pass_a_second();
            assert!(world.second < 1000, "the rollout never ends");
            let census = world.census();
            let has_refusal = world.programs.values().any(|it| it.refuses && it.version == STAGED);
            match stager.evaluate(start + Duration::from_secs(world.second), &census) {
                Verdict::Failed(reasons) => {
                    assert!(world.has_cause, "{reasons:?}");
                    return false;
                }
                _ if has_refusal => panic!("a refusal did not abort the rollout at once"),
                Verdict::Wait => {}
                Verdict::Passed => break,
            }
        }
        for name in &admitted {
            let baked = world.programs[name].staged_since.map(|since| world.second - since);
            assert!(baked >= Some(BAKE_SECONDS), "{name} has baked for {baked:?}");
        }
    }
    let is_left_out = |it: &Program| it.takes_part && it.back_at.is_none() && it.version != STAGED;
    assert!(
        !world.programs.values().any(is_left_out),
        "the promotion came before the last subscriber"
    );
    true
}

#[test]
fn a_rollout_advances_only_past_healthy_stages_and_aborts_only_with_cause() {
    let check = |seed: &u64| std::panic::catch_unwind(|| run(*seed)).unwrap_or_else(|_| panic!("seed {seed} failed"));
    let promoted = (0..600).filter(check).count();
    assert!((100..500).contains(&promoted), "both endings are common: {promoted}");
}

#[test]
fn every_section_gets_a_first_subscriber_of_its_own() {
    let follower = |(name, sections): (&str, &str)| {
        let subscriber = census::Subscriber {
            sections: sections.split(' ').map(Name::trusted).collect(),
            takes_part: true,
            ..Default::default()
        };
        (name.to_owned(), subscriber)
    };
    let census = [("a", "x"), ("b", "x y"), ("c", "y"), ("d", "z"), ("e", "z")]
        .map(follower)
        .into();
    let mut stager = Stager::new(Schedule {
        stages: "1".parse().unwrap(),
        bake: Duration::ZERO,
        timeout: Duration::ZERO,
        verify: None,
    });
    assert!(stager.open_next(&census));
    assert_eq!(stager.admitted(), ["b", "d"]);
}
