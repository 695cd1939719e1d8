//! Each check passes a sound history, and fails one that has been doctored.

use serde_json::{Value, json};
use waypost_faults::{check::violations, history::*};

/// Returns the details of a change in commit `version`. Commits 2, 5 and 6 replace what 1, 3 and 4 wrote.
fn details(version: u64) -> Details {
    Details {
        version,
        previous: [0, 0, 1, 0, 0, 3, 4][version as usize],
        marks: String::new(),
    }
}

fn commit(number: u64, note: Option<u64>, changes: &[(&str, Option<Value>)]) -> Commit {
    Commit {
        number,
        note: note.map(|id| id.to_string()),
        changes: changes
            .iter()
            .map(|(name, value)| ((*name).into(), value.clone()))
            .collect(),
        details: changes
            .iter()
            .map(|(name, _)| ((*name).into(), details(number)))
            .collect(),
    }
}

/// Returns a history that passes every check. Commit N is seen at time 100 N.
fn sound() -> History {
    let left = "registers/0/0";
    let right = "registers/0/1";
    let put = Some(json!({"put": 1}));
    let commits = [
        commit(1, Some(1), &[(left, put.clone()), (right, put)]),
        commit(2, Some(2), &[(left, Some(json!({"put": 1, "f": 2})))]),
        commit(3, None, &[(OFFICE, Some(json!("a")))]),
        commit(4, None, &[(GUARDED, Some(json!({"token": 3})))]),
        commit(5, None, &[(OFFICE, None)]),
    ];
    let write = |id: u64, condition, edits, attempts| Write {
        id,
        pair: 0,
        sent: 100 * id as i64 - 50,
        answered: 100 * id as i64,
        condition,
        edits,
        attempts,
    };
    let end = [
        (left, (2, json!({"put": 1, "f": 2}))),
        (right, (1, json!({"put": 1}))),
        (GUARDED, (4, json!({"token": 3}))),
    ];
    let events = vec![
        Event::Snapshot(0, Sections::new()),
        Event::Commit(commits[0].clone()),
        Event::Commit(commits[1].clone()),
        Event::Progress(5),
    ];
    History {
        retained: 10,
        pauses: vec![Pause {
            fault: "KillOne".into(),
            longest: 5,
            allowed: 5,
        }],
        restores: vec![Restore {
            status: None,
            is_restored: true,
            is_untouched: false,
        }],
        reads: vec![Read {
            host: 0,
            pair: 0,
            sent: 210,
            answered: 220,
            seen: vec![(0, Some((2, [("put".into(), 1), ("f".into(), 2)].into())))],
        }],
        writes: vec![
            write(
                1,
                None,
                vec![(0, Edit::Put), (1, Edit::Put)],
                vec![Answer::Unknown, Answer::Applied(1), Answer::Applied(1)],
            ),
            write(2, None, vec![(0, Edit::Patch("f".into()))], vec![Answer::Unknown]),
            write(3, Some((0, 1)), vec![(0, Edit::Delete)], vec![Answer::Mismatch]),
            write(4, None, vec![(0, Edit::Put)], vec![Answer::Refused]),
        ],
        watchers: vec![Watcher {
            kind: "stream".into(),
            prefix: "registers".into(),
            events,
            relay_snapshots: [].into(),
            complete: vec![(200, 1), (600, 2)],
        }],
        leases: vec![Lease {
            section: OFFICE.into(),
            safe_until: 500,
        }],
        digests: ["n1", "n2"]
            .map(|member| (member.into(), "e-5".into(), "d".into()))
            .into(),
        end: Some((5, end.map(|(name, section)| (name.into(), section)).into())),
        commits: commits
            .map(|commit| (commit.number, (commit.clone(), 100 * commit.number as i64)))
            .into(),
        ..History::default()
    }
}

#[test]
fn a_sound_history_passes() {
    assert_eq!(violations(&sound()), []);
}

/// Makes a relay whose memory begins at `oldest` give the watcher, which is at 0, a snapshot at 1.
fn resync_by_a_relay(history: &mut History, oldest: Option<u64>) {
    let sections = ["registers/0/0", "registers/0/1"].map(|name| (name.into(), (1, json!({"put": 1}))));
    history.watchers[0].events[1] = Event::Snapshot(1, sections.into());
    history.watchers[0].relay_snapshots.insert(1, oldest);
}

#[test]
fn a_relay_may_give_a_snapshot_for_a_cursor_from_before_its_memory() {
    for oldest in [Some(1), None] {
        let mut history = sound();
        resync_by_a_relay(&mut history, oldest);
        assert_eq!(violations(&history), []);
    }
}

#[test]
fn each_doctored_history_fails_its_check() {
    type Doctor = fn(&mut History);
    let cases: [(&str, &str, Doctor); 36] = [
        ("recovery", "no recovery", |history| history.end = None),
        ("recovery", "a crash", |history| {
            history.incidents.push("n1 stopped".into())
        }),
        ("recovery", "a hole", |history| _ = history.commits.remove(&3)),
        ("recovery", "a lost section", |history| {
            _ = history.end.as_mut().unwrap().1.remove(GUARDED)
        }),
        ("recovery", "a wrong previous version", |history| {
            history
                .commits
                .get_mut(&5)
                .unwrap()
                .0
                .details
                .get_mut(OFFICE)
                .unwrap()
                .previous = 0
        }),
        ("durability", "a lost write", |history| {
            history.writes[3].attempts = vec![Answer::Applied(3)]
        }),
        ("refusals", "a 503 that applied", |history| {
            history.writes[1].attempts = vec![Answer::Refused]
        }),
        ("idempotency", "two commits", |history| {
            history.commits.get_mut(&4).unwrap().0.note = Some("1".into())
        }),
        ("idempotency", "two outcomes", |history| {
            history.writes[0].attempts.push(Answer::Mismatch)
        }),
        ("linearizability", "a stale read", |history| {
            history.reads[0].seen[0].1 = Some((1, [("put".into(), 1)].into()))
        }),
        ("linearizability", "half a txn", |history| {
            history.reads[0].seen.push((1, None))
        }),
        ("linearizability", "a false 412", |history| {
            history.writes[2].condition = Some((0, 2))
        }),
        ("watches", "a gap", |history| _ = history.watchers[0].events.remove(1)),
        ("watches", "progress past a commit", |history| {
            _ = history.watchers[0].events.remove(2)
        }),
        ("watches", "a repeat", |history| {
            history.watchers[0]
                .events
                .insert(2, sound().watchers[0].events[1].clone())
        }),
        ("watches", "a cursor that goes back", |history| {
            history.watchers[0].events.push(Event::Progress(4))
        }),
        ("watches", "a watcher left behind", |history| {
            history.watchers[0].events.truncate(2)
        }),
        ("watches", "a false claim to be complete", |history| {
            history.watchers[0].complete.push((201, 1))
        }),
        ("watches", "a change with another lease", |history| {
            history
                .commits
                .get_mut(&2)
                .unwrap()
                .0
                .details
                .get_mut("registers/0/0")
                .unwrap()
                .marks = "l".into()
        }),
        ("watches", "a split commit", |history| {
            history.watchers[0].events[1] =
                Event::Commit(commit(1, Some(1), &[("registers/0/0", Some(json!({"put": 1})))]))
        }),
        ("watches", "a wrong snapshot", |history| {
            history.watchers[0].events = vec![Event::Snapshot(5, Sections::new())]
        }),
        ("watches", "a needless snapshot", |history| {
            history.watchers[0]
                .events
                .insert(1, Event::Snapshot(0, Sections::new()))
        }),
        ("watches", "a relay's snapshot for a cursor in its memory", |history| {
            resync_by_a_relay(history, Some(0))
        }),
        ("watches", "a member's needless snapshot after a relay's", |history| {
            resync_by_a_relay(history, Some(1));
            let again = history.watchers[0].events[1].clone();
            history.watchers[0].events.insert(2, again)
        }),
        ("watches", "a relay's wrong snapshot", |history| {
            resync_by_a_relay(history, Some(1));
            history.watchers[0].events[1] = Event::Snapshot(1, Sections::new())
        }),
        ("watches", "a relay's snapshot that goes back", |history| {
            resync_by_a_relay(history, None);
            history.watchers[0]
                .events
                .insert(2, Event::Snapshot(0, Sections::new()));
            history.watchers[0].relay_snapshots.insert(2, None);
        }),
        ("leases", "an early end", |history| history.leases[0].safe_until = 501),
        ("leases", "no end", |history| history.leases[0].section = GUARDED.into()),
        ("fencing", "a deposed holder", |history| {
            _ = history
                .commits
                .insert(6, (commit(6, None, &[(GUARDED, Some(json!({"token": 3})))]), 600))
        }),
        ("fencing", "a second holder", |history| {
            history
                .commits
                .get_mut(&5)
                .unwrap()
                .0
                .changes
                .insert(OFFICE.into(), Some(json!("b")));
        }),
        ("progress", "a long pause", |history| history.pauses[0].longest += 1),
        ("progress", "a lost lease", |history| {
            history.failed_renewals.push("404".into())
        }),
        ("restores", "a partial restore", |history| {
            history.restores[0].is_restored = false
        }),
        ("restores", "a refused restore that applied", |history| {
            history.restores[0].status = Some(503)
        }),
        ("restores", "an acknowledged restore that did not", |history| {
            history.restores[0] = Restore {
                status: Some(200),
                is_restored: false,
                is_untouched: true,
            }
        }),
        ("digests", "a divergence", |history| {
            history.digests[1].2 = "other".into()
        }),
    ];
    for (check, what, doctor) in cases {
        let mut history = sound();
        doctor(&mut history);
        assert!(
            violations(&history).iter().any(|(failed, _)| *failed == check),
            "{what}: {:?}",
            violations(&history)
        );
    }
}
