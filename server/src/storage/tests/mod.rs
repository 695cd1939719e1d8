mod segments;

use std::sync::Arc;

use tempfile::TempDir;
use waypost_api::{Epoch, Name};

use super::{database::Family, error::StorageError, keys::Generation, *};
use crate::state::{
    Action, BackupItem, Command, ConsulSession, Context, Grant, HistoricalVersion, IdempotencyKey, KeyWrite,
    LeaseCheckpoint, Origin, Outcome, Output, RestoreEnd, RestorePiece, Saved, SavedVersion, State, Txn, TxnOp, Verb,
    features,
};

const KEEP_ALL: Retention = Retention {
    commits: u64::MAX,
    bytes: u64::MAX,
};

struct Member {
    store: Arc<Store>,
    writer: StateWriter,
    state: State,
}

impl Member {
    fn open(dir: &TempDir, retention: Retention) -> Self {
        let store = Arc::new(Store::open(dir.path(), "n1", 7, false).unwrap().0);
        let (writer, state) = StateWriter::load(store.clone(), retention, Epoch::from_bits(9)).unwrap();
        Self { store, writer, state }
    }

    fn put(&mut self, name: &str, value: &str, key: u128) -> Outcome {
        let txn = Txn {
            ops: vec![TxnOp::new(Verb::Put, name, value)],
            note: Some("why".into()),
            schemas: 0,
        };
        let key = Some(IdempotencyKey {
            id: key.into(),
            request: 0.into(),
        });
        let mut output = Output::default();
        let outcome = self.state.apply(
            &Context::new(5, u64::MAX),
            1,
            Command {
                author: "me".into(),
                key,
                action: Some(Action::Txn(txn)),
                ..Command::default()
            },
            &|_| unreachable!(),
            &mut output,
        );
        self.writer.save(&self.state, &output).unwrap();
        outcome.unwrap()
    }

    /// Applies `actions`, and saves their effects in one write.
    fn apply(&mut self, actions: &[Action]) {
        if actions.iter().any(Action::may_start_epoch) {
            self.writer.write_all_rows(&self.state).unwrap();
        }
        let mut output = Output::default();
        let context = Context {
            history_versions: 4,
            ..Context::new(5, u64::MAX)
        };
        for action in actions {
            let command = Command {
                action: Some(action.clone()),
                ..Command::default()
            };
            let read_piece = |number| self.writer.restore_piece(number).unwrap();
            self.state.apply(&context, 1, command, &read_piece, &mut output);
        }
        self.writer.save(&self.state, &output).unwrap();
    }

    fn commits(&self) -> Vec<u64> {
        let mut numbers = Vec::new();
        let numbered = |number, _: &[u8]| {
            numbers.push(number);
            scan::GO_ON
        };
        let generation = *self.store.generation.read();
        commits::scan(&self.store, generation, 0..=u64::MAX, scan::Order::Ascending, numbered).unwrap();
        numbers
    }

    /// Reads the past versions of `name` from the disk, newest first.
    fn past(&self, name: &str) -> Vec<HistoricalVersion> {
        let (archive, name) = (Archive::new(self.store.clone()), Name::trusted(name));
        let read = |version| archive.version(&name, version).unwrap().unwrap();
        self.state.history.versions(&name).into_iter().rev().map(read).collect()
    }

    fn versions(&self, name: &str) -> Vec<u64> {
        self.past(name).iter().map(|past| past.version).collect()
    }
}

#[test]
fn a_reopened_state_goes_on_as_if_it_had_never_stopped() {
    let dir = TempDir::new().unwrap();
    let mut member = Member::open(&dir, KEEP_ALL);
    let first = member.put("a/b", "1.10", 0);
    for value in 1..=32 {
        member.put("a", &value.to_string(), value);
    }
    let data = member.state.data.clone();
    drop(member);

    let mut member = Member::open(&dir, KEEP_ALL);
    assert_eq!(
        (member.state.data.cursor, &member.state.data.sections),
        (data.cursor, &data.sections)
    );
    assert_eq!(member.put("a/b", "1.10", 0), first);
    member.put("a", "33", 33);
    assert_eq!(member.versions("a"), (3..=33).rev().collect::<Vec<_>>());
}

/// Returns a random command that makes history, events, masters, locks or empty services.
fn random_action(rng: &mut fastrand::Rng, step: u64) -> Action {
    let (name, value) = match rng.u8(..8) {
        0 | 1 => (
            format!("services/s{}/{}", rng.u8(..6), rng.u8(..2)),
            format!(r#"{{"address":"h:1","healthy":{}}}"#, rng.bool()),
        ),
        2 => (format!("drains/s{}/0", rng.u8(..6)), "{}".into()),
        3 => {
            let role = rng.choice(["master", "replica"]).unwrap();
            (
                format!("clusters/c/instances/{}", rng.u8(..2)),
                format!(r#"{{"replicaset":"r","address":"h:1","role":"{role}"}}"#),
            )
        }
        _ => (
            rng.choice(["a", "a/b", "a-", "b", "c"]).unwrap().into(),
            step.to_string(),
        ),
    };
    let put = TxnOp::new(Verb::Put, &name, &value);
    let op = match rng.u8(..20) {
        0 => return Action::Purge(name),
        1 | 2 => {
            return Action::Grant(Grant {
                id: "l".into(),
                ttl_ms: 1000,
                session: rng.bool().then(|| {
                    Box::new(ConsulSession {
                        deletes_keys: rng.bool(),
                        lock_delay_ms: rng.u64(..20),
                        ..ConsulSession::default()
                    })
                }),
            });
        }
        3 => {
            return Action::LeaseCheckpoint(LeaseCheckpoint {
                term: 1,
                expire: vec!["l".into()],
                times: Vec::new(),
            });
        }
        4..9 => TxnOp::new(Verb::Delete, &name, ""),
        9..14 => TxnOp {
            lease: Some("l".into()),
            ..put
        },
        14..17 => {
            let session = Some("l".to_owned());
            let (acquire, release) = rng
                .choice([(&session, &None), (&None, &session), (&None, &None)])
                .unwrap();
            let write = KeyWrite {
                flags: rng.u64(..2),
                acquire: acquire.clone(),
                release: release.clone(),
            };
            TxnOp {
                key: Some(Box::new(write)),
                ..put
            }
        }
        _ => put,
    };
    Action::Txn(Txn {
        ops: vec![op],
        note: None,
        schemas: 0,
    })
}

#[test]
fn a_state_that_is_reopened_at_random_does_exactly_what_one_in_memory_does() {
    let dir = TempDir::new().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let retention = Retention {
        commits: 20,
        ..KEEP_ALL
    };
    let mut member = Member::open(&dir, retention);
    let mut model = State::default();
    model.data.cursor = member.state.data.cursor;
    for step in 1..4000 {
        let context = Context {
            history_versions: 7,
            history_bytes: 2500,
            event_bytes: 16_000,
            event_retention_ms: 60,
            empty_services: 1,
            marks: 6,
            uptime_ms: step,
            ..Context::new(step, u64::MAX)
        };
        let action = if step == 500 {
            Action::RaiseLevel(1)
        } else {
            random_action(&mut rng, step)
        };
        let command = Command::internal(action);
        if features::level_needed(&command) > model.data.feature_level {
            continue;
        }
        let mut ours = Output::default();
        let mut theirs = Output::default();
        member
            .state
            .apply(&context, 1, command.clone(), &|_| unreachable!(), &mut ours);
        model.apply(&context, 1, command, &|_| unreachable!(), &mut theirs);
        let [loaded, in_memory] = [(&member.state, &ours), (&model, &theirs)].map(|(state, output)| {
            (
                &output.effects,
                &state.data.sections,
                &state.data.services,
                &state.data.marks,
                &state.data.lock_delays,
                state.data.purges,
                state.events.kept(),
            )
        });
        assert_eq!(loaded, in_memory, "{step}");
        member.writer.save(&member.state, &ours).unwrap();
        assert!(
            member
                .commits()
                .iter()
                .all(|number| *number > model.data.purges.through)
        );
        if rng.usize(..10) == 0 {
            (member.writer, member.state) =
                StateWriter::load(member.store.clone(), retention, Epoch::default()).unwrap();
        }
    }
    assert!(model.events.kept().by_serial.len() > 5 && model.data.purges.count > 100);
}

const NAMES: [&str; 4] = ["a", "a/b", "b", "c"];

/// Returns the next few of a random series of commands: a write, or a restore that a write may interrupt.
fn random_actions(rng: &mut fastrand::Rng, step: u64) -> Vec<Action> {
    let op = TxnOp::new(
        [Verb::Put, Verb::Put, Verb::Delete][rng.usize(..3)],
        NAMES[rng.usize(..4)],
        &step.to_string(),
    );
    let op = match rng.usize(..8) {
        0 if op.verb == Verb::Put as i32 => TxnOp {
            lease: Some("l".into()),
            ..op
        },
        1 if op.name == "c" => TxnOp { term: Some(step), ..op },
        _ => op,
    };
    let write = Action::Txn(Txn {
        ops: vec![op],
        note: Some("why".into()),
        schemas: 0,
    });
    if rng.usize(..4) > 0 {
        return vec![write];
    }
    let piece = |(number, name): (u64, &str)| {
        let version = |version| SavedVersion {
            version,
            origin: Origin::default(),
            value: Some(format!("[{step}]")),
            ..SavedVersion::default()
        };
        let items = [Saved::Historical(version(1)), Saved::Section(version(2))];
        let items = items.map(|saved| BackupItem {
            name: name.into(),
            saved: Some(saved),
        });
        Action::RestorePiece(RestorePiece {
            id: step,
            number,
            items: items.into(),
            time_ms: 0,
        })
    };
    let mut actions: Vec<Action> = (0..).zip(NAMES.into_iter().skip(rng.usize(..4))).map(piece).collect();
    let end = RestoreEnd {
        id: step,
        pieces: actions.len() as u64,
        epoch: step,
        saved_commit: 2,
        force: true,
        note: String::new(),
    };
    actions.push(Action::RestoreEnd(end));
    actions.insert(rng.usize(..actions.len()), write);
    actions
}

#[test]
fn restores_leave_the_same_on_disk_however_the_commands_are_batched() {
    let mut rng = fastrand::Rng::with_seed(2);
    let dirs = [(); 2].map(|()| TempDir::new().unwrap());
    let [mut one_by_one, mut batched] = dirs.each_ref().map(|dir| Member::open(dir, KEEP_ALL));
    let mut actions = vec![
        Action::RaiseLevel(1),
        Action::Grant(Grant {
            id: "l".into(),
            ttl_ms: 1000,
            session: None,
        }),
    ];
    actions.extend((1..300).flat_map(|step| random_actions(&mut rng, step)));

    let mut rest = &actions[..];
    while !rest.is_empty() {
        let batch = rest.split_off(..rng.usize(1..20).min(rest.len())).unwrap();
        batch.chunks(1).for_each(|action| one_by_one.apply(action));
        batched.apply(batch);
        (batched.writer, batched.state) = StateWriter::load(batched.store.clone(), KEEP_ALL, Epoch::default()).unwrap();
        let [expected, loaded] = [&one_by_one, &batched].map(|member| {
            let data = &member.state.data;
            (
                data.cursor,
                &data.sections,
                &data.usage,
                data.full_digest(),
                member.state.events.kept(),
                NAMES.map(|name| member.versions(name)),
            )
        });
        assert_eq!(loaded, expected, "with {} commands to go", rest.len());
    }
    assert_ne!(batched.state.data.cursor.epoch(), Epoch::from_bits(9));
}

#[test]
fn the_commit_log_stays_between_once_and_twice_its_limit() {
    for retention in [
        Retention {
            commits: 10,
            ..KEEP_ALL
        },
        Retention {
            bytes: 10_500,
            ..KEEP_ALL
        },
    ] {
        let dir = TempDir::new().unwrap();
        let mut member = Member::open(&dir, retention);
        for number in 1..=100 {
            member.put("a", &format!("\"{number:1000}\""), number.into());
            let commits = member.commits();
            assert_eq!(commits, (member.writer.oldest() + 1..=number).collect::<Vec<_>>());
            assert!(
                (number.min(10)..=20).contains(&(commits.len() as u64)),
                "{retention:?}: {commits:?}"
            );
        }
    }
}

#[test]
fn a_snapshot_replaces_the_state_whole_or_not_at_all() {
    let leader_dir = TempDir::new().unwrap();
    let dir = TempDir::new().unwrap();
    let mut leader = Member::open(&leader_dir, KEEP_ALL);
    for number in 1..=3 {
        leader.put("new", &format!("\"{}{number}\"", " ".repeat(700_000)), number);
    }
    let mut member = Member::open(&dir, KEEP_ALL);
    member.put("old", "1", 1);

    // What a crash in the middle of a transfer leaves.
    let interrupted = Staging::new(member.store.clone());
    let stale_dir = TempDir::new().unwrap();
    let mut stale = Member::open(&stale_dir, KEEP_ALL);
    stale.put("stale", "1", 1);
    Export::new(stale.store.clone())
        .unwrap()
        .for_each(|rows| interrupted.add(&rows).unwrap());
    interrupted.keep();
    drop(member);
    let mut member = Member::open(&dir, KEEP_ALL);
    assert_eq!(
        member.state.data.sections.keys().map(Name::as_str).collect::<Vec<_>>(),
        ["old"]
    );

    let export = Export::new(leader.store.clone()).unwrap();
    let sections = leader.state.data.sections.clone();
    leader.put("later", "1", 4);
    let staging = Staging::new(member.store.clone());
    export.for_each(|rows| staging.add(&rows).unwrap());
    assert_eq!(member.writer.install(staging).unwrap().data.sections, sections);
    drop(member);
    let member = Member::open(&dir, KEEP_ALL);
    assert_eq!(member.state.data.sections, sections);
    assert_eq!((member.commits(), member.versions("new")), (vec![1, 2, 3], vec![2, 1]));
}

#[test]
fn sections_that_do_not_match_their_digest_are_not_loaded() {
    let dir = TempDir::new().unwrap();
    let mut member = Member::open(&dir, KEEP_ALL);
    member.put("a", "1", 1);
    member
        .store
        .db
        .delete_cf(
            member.store.family(Family::State),
            Generation(0).version(&Name::trusted("a"), 1),
        )
        .unwrap();
    assert!(matches!(
        StateWriter::load(member.store, KEEP_ALL, Epoch::default()),
        Err(StorageError::Damaged(_))
    ));
}
