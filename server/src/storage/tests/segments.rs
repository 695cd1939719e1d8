//! Format 2's segments, rowless versions and filters.

use std::collections::BTreeMap;

use waypost_api::{Commit, Prefix, Prefixes};

use super::*;
use crate::{
    state::{Effect, Predecessor},
    storage::{filter::BLOCK_COMMITS, keys::Table},
};

/// A version's value, and whether the section had a version before it. The flag is `None` where it is not compared.
type Expected = (Option<String>, Option<bool>);

/// Does to `rows` what `effects` would do to a disk on which every version has a row.
fn follow(rows: &mut BTreeMap<(Name, u64), Expected>, effects: &[Effect]) {
    for effect in effects {
        match effect {
            Effect::PutSection(stored, predecessor) => {
                let section = &stored.section;
                let row = (Some(section.value.to_string()), Some(*predecessor != Predecessor::None));
                rows.insert((section.name.clone(), section.version), row);
            }
            Effect::KeepVersion(_, past) => {
                let value = past.value.as_ref().map(ToString::to_string);
                rows.insert((past.name.clone(), past.version), (value, None));
            }
            Effect::DropVersion(name, version) => drop(rows.remove(&(name.clone(), *version)).unwrap()),
            _ => {}
        }
    }
}

impl Member {
    fn rows_in(&self, family: Family, table: Table) -> usize {
        let mut count = 0;
        let keys = self.store.generation.read().table(table);
        let visit = |_: &[u8], _: &[u8]| {
            count += 1;
            scan::GO_ON
        };
        self.store.scan(family, keys, scan::Order::Ascending, visit).unwrap();
        count
    }
}

#[test]
fn every_version_and_outcome_survives_any_batching_trimming_and_restart_across_the_upgrade() {
    for seed in 0..12 {
        let dir = TempDir::new().unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        let retention = Retention {
            commits: [1, 8, 60, u64::MAX][seed as usize % 4],
            ..KEEP_ALL
        };
        let mut member = Member::open(&dir, retention);
        let mut model = State::default();
        model.data.cursor = member.state.data.cursor;
        let mut rows = BTreeMap::new();
        let mut steps = 1..1200;
        while !steps.is_empty() {
            let mut ours = Output::default();
            let mut theirs = Output::default();
            for step in steps.by_ref().take(rng.usize(1..12)) {
                let context = Context {
                    history_versions: 5,
                    history_bytes: 6000,
                    idempotency_keys: 25,
                    ..Context::new(step, u64::MAX)
                };
                let action = match random_action(&mut rng, step) {
                    _ if step == 200 => Action::RaiseLevel(1),
                    // A purge gives most versions their rows, so there are few.
                    Action::Purge(_) if step < 200 || rng.u8(..8) > 0 => continue,
                    action => action,
                };
                let id = rng.u128(..60).into();
                let command = Command {
                    key: (step != 200 && rng.bool()).then_some(IdempotencyKey { id, request: id }),
                    ..Command::internal(action)
                };
                let [outcome, expected] = [(&mut member.state, &mut ours), (&mut model, &mut theirs)]
                    .map(|(state, output)| state.apply(&context, 1, command.clone(), &|_| unreachable!(), output));
                assert_eq!(outcome, expected, "seed {seed}, step {step}");
            }
            assert_eq!(ours.effects, theirs.effects, "seed {seed}, before {steps:?}");
            follow(&mut rows, &theirs.effects);
            member.writer.save(&member.state, &ours).unwrap();
            if rng.u8(..30) == 0 {
                member.writer.write_all_rows(&member.state).unwrap();
                assert_eq!(member.rows_in(Family::State, Table::Versions), rows.len());
                assert_eq!(member.rows_in(Family::Commits, Table::Dropped), 0);
                assert_eq!(member.writer.missing_rows(), 0);
            }
            if rng.u8(..4) == 0 {
                (member.writer, member.state) =
                    StateWriter::load(member.store.clone(), retention, Epoch::default()).unwrap();
            }

            let archive = Archive::new(member.store.clone());
            assert_eq!(member.state.data.sections, model.data.sections);
            for ((name, version), (value, has_predecessor)) in &rows {
                let found = archive.version(name, *version).unwrap().unwrap();
                assert_eq!(found.value.map(|value| value.to_string()), *value);
                assert!(has_predecessor.is_none_or(|has| has == archive.has_predecessor(name, *version).unwrap()));
                assert_eq!(member.state.history.versions(name), model.history.versions(name));
            }
            assert!(
                member
                    .commits()
                    .into_iter()
                    .eq(member.writer.oldest() + 1..=model.data.cursor.commit())
            );
            assert!(member.rows_in(Family::State, Table::Outcomes) <= 25);
        }
        assert_eq!(model.data.feature_level, 1);
    }
}

fn put(name: &str, value: u64) -> Action {
    Action::Txn(Txn {
        ops: vec![TxnOp::new(Verb::Put, name, &value.to_string())],
        ..Txn::default()
    })
}

#[test]
fn a_batch_is_one_row_and_only_the_versions_that_outlive_it_get_their_own() {
    let dir = TempDir::new().unwrap();
    let mut member = Member::open(&dir, KEEP_ALL);
    let puts = |values: std::ops::Range<u64>| Vec::from_iter(values.map(|value| put("a", value)));
    let rows = |member: &Member| {
        [(Family::Commits, Table::Commits), (Family::State, Table::Versions)]
            .map(|(family, table)| member.rows_in(family, table))
    };
    member.apply(&puts(0..3));
    assert_eq!(rows(&member), [3, 3], "format 1 has a row for each");
    member.apply(&[Action::RaiseLevel(1)]);
    member.apply(&puts(3..100));
    assert_eq!(rows(&member), [4, 0]);
    member.writer.write_all_rows(&member.state).unwrap();
    assert_eq!(rows(&member), [4, 4]);
}

#[test]
fn readers_of_a_rare_prefix_skip_most_commits_and_miss_none() {
    const RARE: [u64; 5] = [
        5,
        2 * BLOCK_COMMITS - 1,
        9 * BLOCK_COMMITS,
        15 * BLOCK_COMMITS - 1,
        17 * BLOCK_COMMITS + 7,
    ];
    let dir = TempDir::new().unwrap();
    let retention = Retention {
        commits: 11 * BLOCK_COMMITS,
        ..KEEP_ALL
    };
    let mut member = Member::open(&dir, retention);
    member.apply(&[Action::RaiseLevel(1)]);
    let name = |number| {
        if RARE.contains(&number) {
            "app/rare/x"
        } else {
            "app/busy/x"
        }
    };
    let actions = Vec::from_iter((1..20 * BLOCK_COMMITS + 10).map(|number| put(name(number), number)));
    actions.chunks(100).for_each(|batch| member.apply(batch));
    let archive = Archive::new(member.store.clone());
    let head = member.state.data.cursor;
    assert!((RARE[1]..RARE[2]).contains(&member.writer.oldest()));

    for prefix in ["app/rare", "app/rare/x"] {
        let prefixes = Prefixes::from(prefix.parse::<Prefix>().unwrap());
        let matching = |commits: &[Commit]| {
            assert!(commits.len() < 8 * BLOCK_COMMITS as usize, "{}", commits.len());
            let found = commits
                .iter()
                .filter(|commit| prefixes.matches(&commit.changes[0].name));
            Vec::from_iter(found.map(|commit| commit.cursor.commit()))
        };
        let mut seen = Vec::new();
        let mut visit = |commit| {
            seen.push(commit);
            true
        };
        let from = head.at(member.writer.oldest());
        assert_eq!(
            archive
                .commits_after(from, head.commit(), &prefixes, &mut visit)
                .unwrap(),
            head.commit()
        );
        assert_eq!(
            archive
                .commits_after(head.at(1), head.commit(), &prefixes, &mut visit)
                .unwrap(),
            1
        );
        assert_eq!(matching(&seen), RARE[2..]);

        seen.clear();
        let visit = |commit| {
            seen.push(commit);
            true
        };
        archive.log(RARE[4] - 1, &prefixes, visit).unwrap();
        assert_eq!(matching(&seen), [RARE[3], RARE[2], RARE[1], RARE[0]]);
    }
}
