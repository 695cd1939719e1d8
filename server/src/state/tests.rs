use std::{collections::BTreeSet, sync::Arc};

use waypost_api::{Code, Name};

use super::*;
use crate::error::ApiError;

/// The Raft term of the first entries.
const TERM: u64 = 3;

struct Machine {
    state: State,
    context: Context,
    term: u64,
    /// The names and versions that the effects have left on disk.
    kept: BTreeSet<(String, u64)>,
}

impl Machine {
    fn new() -> Self {
        Self {
            state: State::default(),
            context: Context::new(0, 1 << 30),
            term: TERM,
            kept: BTreeSet::new(),
        }
    }

    fn resolved(&self, ops: Vec<TxnOp>, key: Option<(u128, u128)>) -> Command {
        let mut txn = Txn {
            ops,
            note: None,
            schemas: 0,
        };
        resolve(&self.state.data, &mut txn);
        let key = key.map(|(id, request)| IdempotencyKey {
            id: id.into(),
            request: request.into(),
        });
        Command {
            author: "test".into(),
            key,
            action: Some(Action::Txn(txn)),
            secret_hash: None,
        }
    }

    fn apply(&mut self, command: Command) -> Option<Result<Outcome, ApiError>> {
        let mut output = Output::default();
        let outcome = self
            .state
            .apply(&self.context, self.term, command, &|_| unreachable!(), &mut output);
        for effect in output.effects {
            match effect {
                Effect::PutSection(stored, _) => {
                    assert!(
                        self.kept
                            .insert((stored.section.name.to_string(), stored.section.version))
                    )
                }
                Effect::KeepVersion(_, past) => drop(self.kept.insert((past.name.to_string(), past.version))),
                Effect::DropVersion(name, version) => assert!(self.kept.remove(&(name.to_string(), version))),
                _ => {}
            }
        }
        outcome.map(Outcome::into_result)
    }

    fn run(&mut self, ops: Vec<TxnOp>) -> Result<Outcome, ApiError> {
        self.apply(self.resolved(ops, None)).unwrap()
    }

    fn keyed(&mut self, op: TxnOp, id: u128, request: u128) -> Result<Outcome, ApiError> {
        self.apply(self.resolved(vec![op], Some((id, request)))).unwrap()
    }

    fn versions(&self, name: &str) -> Vec<u64> {
        let current = self.state.data.section(name).map(|section| section.version);
        self.kept
            .iter()
            .filter(|(kept, version)| kept == name && Some(*version) != current)
            .map(|(_, version)| *version)
            .collect()
    }
}

fn put(name: &str, value: impl ToString) -> TxnOp {
    TxnOp::new(Verb::Put, name, &value.to_string())
}

fn delete(name: &str) -> TxnOp {
    TxnOp::new(Verb::Delete, name, "")
}

fn at(version: u64, op: TxnOp) -> TxnOp {
    TxnOp {
        if_version: Some(version),
        ..op
    }
}

#[test]
fn a_patch_resolved_against_an_older_version_is_resolved_again() {
    let mut machine = Machine::new();
    let merge = || vec![TxnOp::new(Verb::Merge, "a", r#"{"y":2}"#)];
    let would_be_404 = machine.resolved(merge(), Some((1, 1)));
    machine.run(vec![put("a", "{}")]).unwrap();
    let would_lose_x = machine.resolved(merge(), Some((1, 1)));
    machine.run(vec![put("a", r#"{"x":1}"#)]).unwrap();

    assert_eq!(machine.apply(would_be_404), None);
    assert_eq!(machine.apply(would_lose_x), None);
    machine.keyed(merge().remove(0), 1, 1).unwrap();
    assert_eq!(
        machine.state.data.section("a").unwrap().value.as_str(),
        r#"{"x":1,"y":2}"#
    );
}

#[test]
fn a_write_resolved_before_a_schema_or_its_sections_changed_is_resolved_again() {
    for (first, second) in [
        (("schemas/a", "false"), ("a/x", "1")),
        (("a/x", "1"), ("schemas/a", "false")),
    ] {
        let mut machine = Machine::new();
        let would_pass = machine.resolved(vec![put(second.0, second.1)], None);
        machine.run(vec![put(first.0, first.1)]).unwrap();
        assert_eq!(machine.apply(would_pass), None);
        assert_eq!(
            machine.run(vec![put(second.0, second.1)]).unwrap_err().code(),
            Code::InvalidSection
        );

        let would_fail = machine.resolved(vec![put(second.0, second.1)], None);
        machine.run(vec![delete(first.0)]).unwrap();
        assert_eq!(machine.apply(would_fail), None);
        machine.run(vec![put(second.0, second.1)]).unwrap();
    }
}

#[test]
fn refusals_come_op_by_op_and_the_quota_last() {
    let mut machine = Machine::new();
    machine.context.quota_bytes = 10;
    let mut refusal = |ops| {
        machine
            .run(ops)
            .map_err(|refusal| (refusal.code(), refusal.0.op))
            .unwrap_err()
    };
    let absent = || TxnOp::new(Verb::Merge, "absent", "{}");
    assert_eq!(
        refusal(vec![put("a", 1), at(7, absent())]),
        (Code::VersionMismatch, Some(1))
    );
    assert_eq!(
        refusal(vec![put("a", 1), absent(), at(7, put("b", 1))]),
        (Code::NotFound, Some(1))
    );
    assert_eq!(refusal(vec![put("a", 1)]), (Code::QuotaExceeded, None));
    assert_eq!(machine.state.data.cursor.commit(), 0);
}

#[test]
fn over_the_quota_a_write_that_does_not_grow_still_works() {
    let mut machine = Machine::new();
    machine.run(vec![put("a", 1000), put("b", 1000)]).unwrap();
    machine.context.quota_bytes = 1;
    assert_eq!(
        machine.run(vec![put("a", 10000)]).unwrap_err().code(),
        Code::QuotaExceeded
    );
    for ops in [vec![put("a", 2000)], vec![delete("a"), put("c", 1)], vec![delete("b")]] {
        assert!(machine.run(ops).unwrap().changed);
    }
}

#[test]
fn patches_cannot_blow_a_txn_up_past_its_limit() {
    let mut machine = Machine::new();
    let names = ["a", "b", "c", "d", "e", "f"];
    for name in names {
        machine
            .run(vec![put(name, format!(r#"{{"x":"{}"}}"#, "x".repeat(3 << 20)))])
            .unwrap();
    }
    let refusal = machine
        .run(names.map(|name| TxnOp::new(Verb::Merge, name, r#"{"y":1}"#)).into())
        .unwrap_err();
    assert_eq!((refusal.code(), refusal.0.op), (Code::TooLarge, Some(5)));
}

#[test]
fn a_key_repeats_its_first_outcome_until_the_window_ends() {
    let mut machine = Machine::new();
    let refused = machine.keyed(at(1, put("a", 2)), 1, 10).unwrap_err();
    let done = machine.keyed(put("a", 1), 2, 20).unwrap();
    machine.context.time_ms = 599_999;
    assert_eq!(machine.keyed(at(1, put("a", 2)), 1, 10), Err(refused));
    assert_eq!(machine.keyed(put("a", 1), 2, 20), Ok(done));
    assert_eq!(
        machine.keyed(put("a", 3), 2, 21).unwrap_err().code(),
        Code::IdempotencyMismatch
    );

    machine.context.time_ms = 600_000;
    let again = machine.keyed(at(1, put("a", 2)), 1, 10).unwrap();
    assert_eq!(again.version, 2);
    assert_eq!(machine.keyed(at(1, put("a", 2)), 1, 10), Ok(again));
}

#[test]
fn the_oldest_key_goes_when_there_are_too_many() {
    let mut machine = Machine::new();
    machine.context.idempotency_keys = 2;
    for id in 1..=3 {
        machine.keyed(put("a", id), id, 0).unwrap();
    }
    assert_eq!(machine.keyed(put("a", 2), 2, 0).unwrap().version, 2);
    assert_eq!(machine.keyed(put("a", 1), 1, 0).unwrap().version, 4);
}

#[test]
fn a_full_quota_is_not_remembered() {
    let mut machine = Machine::new();
    machine.context.quota_bytes = 1;
    machine.keyed(put("a", 1), 1, 1).unwrap_err();
    machine.context.quota_bytes = 1000;
    assert!(machine.keyed(put("a", 1), 1, 1).unwrap().changed);
}

#[test]
fn history_holds_32_versions_with_the_current_one() {
    let mut machine = Machine::new();
    for value in 1..=40 {
        machine.run(vec![put("a", value)]).unwrap();
    }
    assert_eq!(machine.versions("a"), (9..=39).collect::<Vec<_>>());
    machine.run(vec![delete("a")]).unwrap();
    assert_eq!(machine.versions("a"), (10..=41).collect::<Vec<_>>());
}

#[test]
fn history_over_its_budget_drops_what_was_replaced_first() {
    let mut machine = Machine::new();
    machine.context.history_bytes = 600;
    for (name, value) in [("old", 1), ("busy", 1), ("busy", 2), ("busy", 3), ("old", 2)] {
        machine.run(vec![put(name, value)]).unwrap();
    }
    assert_eq!((machine.versions("old"), machine.versions("busy")), (vec![1], vec![3]));
}

#[test]
fn a_deleted_section_leaves_history_after_seven_days() {
    let mut machine = Machine::new();
    for op in [put("gone", 1), put("stays", 1), put("stays", 2), delete("gone")] {
        machine.run(vec![op]).unwrap();
    }
    machine.context.time_ms = 7 * 24 * 3_600_000 - 1;
    machine.run(vec![]).unwrap();
    assert_eq!(machine.versions("gone"), [1, 4]);
    machine.context.time_ms += 1;
    machine.run(vec![]).unwrap();
    assert_eq!((machine.versions("gone"), machine.versions("stays")), (vec![], vec![2]));
}

#[test]
fn the_running_digest_and_usage_equal_those_computed_afresh() {
    let mut rng = fastrand::Rng::with_seed(5);
    let mut machine = Machine::new();
    machine.context.history_bytes = 5000;
    for _ in 0..3000 {
        let name = rng.choice(["a", "a/b", "a/b/c", "a2", "b"]).unwrap();
        let verb = rng
            .choice([Verb::Put, Verb::Put, Verb::Merge, Verb::Delete, Verb::DeletePrefix])
            .unwrap();
        let before = machine.state.data.digest;
        let changed = machine
            .run(vec![TxnOp::new(verb, name, &rng.u8(..20).to_string())])
            .is_ok_and(|outcome| outcome.changed);

        let data = &machine.state.data;
        let mut afresh = Data::default();
        data.sections
            .values()
            .for_each(|stored| drop(afresh.insert(stored.clone())));
        assert_eq!((afresh.digest, &afresh.usage), (data.digest, &data.usage));
        assert_eq!(changed, data.digest != before);
    }
}

fn with_term(term: u64, op: TxnOp) -> TxnOp {
    TxnOp { term: Some(term), ..op }
}

fn leased(lease: &str, op: TxnOp) -> TxnOp {
    TxnOp {
        lease: Some(lease.into()),
        ..op
    }
}

impl Machine {
    fn act(&mut self, action: Action) -> Result<Outcome, ApiError> {
        self.apply(Command {
            action: Some(action),
            ..Command::default()
        })
        .unwrap()
    }

    fn grant(&mut self, id: &str) -> Result<Outcome, ApiError> {
        self.act(Action::Grant(Grant {
            id: id.into(),
            ttl_ms: 1000,
        }))
    }

    fn code(&mut self, op: TxnOp) -> Option<Code> {
        self.run(vec![op]).err().map(|refusal| refusal.code())
    }
}

#[test]
fn an_expiry_is_void_unless_its_entry_is_of_the_term_that_decided_it() {
    let mut machine = Machine::new();
    machine.grant("l").unwrap();
    machine.run(vec![leased("l", put("a", 1))]).unwrap();
    let expiry = |term| {
        Action::LeaseCheckpoint(LeaseCheckpoint {
            term,
            expire: vec!["gone".into(), "l".into()],
            times: vec![],
        })
    };
    machine.act(expiry(TERM - 1)).unwrap_err();
    assert_eq!(machine.state.data.sections.len(), 1);
    machine.act(expiry(TERM)).unwrap();
    assert!(machine.state.data.sections.is_empty() && machine.state.data.leases.is_empty());
    assert_eq!(machine.state.data.usage.total.bytes, 0);
}

#[test]
fn the_refusals_of_one_op_come_in_their_order() {
    let mut machine = Machine::new();
    machine.grant("l").unwrap();
    machine.run(vec![with_term(5, delete("services/s/a"))]).unwrap();
    let patch = || TxnOp::new(Verb::Merge, "services/s/a", "{}");
    assert_eq!(machine.code(leased("gone", at(9, patch()))), Some(Code::LeaseNotFound));
    assert_eq!(machine.code(leased("l", at(9, patch()))), Some(Code::VersionMismatch));
    assert_eq!(machine.code(patch()), Some(Code::StaleTerm));
    assert_eq!(machine.code(with_term(5, patch())), Some(Code::NotFound));
    machine.context.quota_bytes = 1;
    assert_eq!(
        machine.code(with_term(5, put("services/s/a", "{}"))),
        Some(Code::InvalidSection)
    );
}

#[test]
fn a_recursive_delete_passes_every_fence_of_a_section_and_fences_only_its_own_name() {
    let mut machine = Machine::new();
    machine
        .run(vec![
            put("p/free", 1),
            with_term(2, put("p/fenced", 1)),
            with_term(9, delete("p/gone")),
            with_term(9, put("p2", 1)),
        ])
        .unwrap();
    let all = || TxnOp::new(Verb::DeletePrefix, "p", "");
    assert_eq!(
        (
            machine.code(all()),
            machine.code(with_term(1, all())),
            machine.code(with_term(3, all()))
        ),
        (Some(Code::StaleTerm), Some(Code::StaleTerm), None)
    );
    let fences = |machine: &Machine| {
        machine
            .state
            .data
            .fences
            .iter()
            .map(|(name, fence)| format!("{name}={}", fence.term))
            .collect::<Vec<_>>()
    };
    assert_eq!(fences(&machine), ["p=3", "p/fenced=3", "p/gone=9", "p2=9"]);
    machine
        .run(vec![TxnOp {
            clear_fence: true,
            ..all()
        }])
        .unwrap();
    assert_eq!(fences(&machine), ["p2=9"]);
}

#[test]
fn leased_sections_and_claims_have_a_tenth_more_room_and_fences_count() {
    let mut machine = Machine::new();
    machine.grant("l").unwrap();
    machine
        .run(vec![put("full", format!("\"{}\"", "x".repeat(3000 - 64 - 4 - 2)))])
        .unwrap();
    machine.context.quota_bytes = 3000;
    for op in [put("a", 1), with_term(1, delete("a"))] {
        assert_eq!(machine.code(op), Some(Code::QuotaExceeded));
    }
    assert_eq!(machine.code(leased("l", put("a", 1))), None);
    assert_eq!(
        machine.code(with_term(1, put("clusters/c/leaders/r", r#"{"instance":"i"}"#))),
        None
    );
    assert_eq!(machine.code(leased("l", put("b", 1))), Some(Code::QuotaExceeded));
    assert_eq!(machine.code(with_term(1, delete("a"))), None);
}

#[test]
fn two_claims_that_were_resolved_at_once_cannot_share_a_term() {
    let mut machine = Machine::new();
    let claim = |instance: &str| {
        vec![with_term(
            1,
            put("clusters/c/leaders/r", format!(r#"{{"instance":"{instance}"}}"#)),
        )]
    };
    let rival = machine.resolved(claim("b"), None);
    machine.run(claim("a")).unwrap();
    assert_eq!(machine.apply(rival), None);
    assert_eq!(machine.run(claim("b")).unwrap_err().code(), Code::StaleTerm);
}

#[test]
fn the_number_of_leases_is_limited() {
    let mut machine = Machine::new();
    machine.context.leases = 1;
    machine.grant("a").unwrap();
    assert_eq!(machine.grant("b").unwrap_err().code(), Code::QuotaExceeded);
}

impl Machine {
    /// Returns a machine at level 1 that has the tokens `a`, `b` and `c`, with room for 1,000 leases.
    fn with_tokens(limits_of_c: TokenLimits) -> Self {
        let mut machine = Self::new();
        machine.act(Action::RaiseLevel(1)).unwrap();
        machine.context.leases = 1000;
        for (name, limits) in [("a", None), ("b", None), ("c", Some(limits_of_c))] {
            let token = Token {
                limits,
                ..Token::default()
            };
            machine.state.data.set_token(name, Some(Arc::new(token)));
        }
        machine
    }

    /// Has `author` take one action after another, and returns how many were taken before the first refusal.
    fn count_until_refused(&mut self, author: &str, action: fn(String) -> Action) -> usize {
        let is_taken = |number: &u32| {
            let command = Command {
                author: author.into(),
                action: Some(action(format!("{author}{number:04}"))),
                ..Command::default()
            };
            self.apply(command).unwrap().is_ok()
        };
        (0..).take_while(is_taken).count()
    }
}

#[test]
fn a_token_gets_four_fifths_of_the_leases_and_the_quota_that_others_leave_unless_it_has_a_limit() {
    const SECTION_BYTES: u64 = 5 + 1 + 256;
    let lease = |id: String| Action::Grant(Grant { id, ttl_ms: 1000 });
    let section = |name: String| {
        Action::Txn(Txn {
            ops: vec![put(&name, 1)],
            note: None,
            schemas: 0,
        })
    };
    for action in [lease as fn(String) -> Action, section] {
        for (limit, order, expected) in [
            (7, ["a", "b", "c", "r"], [800, 160, 7, 33]),
            (950, ["c", "a", "b", "r"], [950, 40, 8, 2]),
            (950, ["a", "c", "b", "r"], [800, 200, 0, 0]),
        ] {
            let limits = TokenLimits {
                quota_bytes: Some(limit * SECTION_BYTES),
                leases: Some(limit),
                connections: None,
            };
            let mut machine = Machine::with_tokens(limits);
            machine.context.quota_bytes = 1000 * SECTION_BYTES;
            // "r" is no stored token, like the root token.
            assert_eq!(
                order.map(|author| machine.count_until_refused(author, action)),
                expected
            );
        }
    }
}

#[test]
fn from_level_1_a_key_lapses_by_elapsed_time_whatever_the_leaders_clocks_say() {
    let mut machine = Machine::new();
    let before_the_upgrade = machine.keyed(put("a", 1), 1, 10);
    machine.act(Action::RaiseLevel(1)).unwrap();
    machine.context.uptime_ms = 100_000;
    let after_it = machine.keyed(put("b", 1), 2, 20);

    machine.term += 1;
    machine.context.time_ms = 86_400_000;
    for uptime_ms in [9_000_000, 8_000_000, 9_499_999] {
        machine.context.uptime_ms = uptime_ms;
        assert_eq!(machine.keyed(put("a", 1), 1, 10), before_the_upgrade);
    }
    machine.context.time_ms = 0;
    machine.context.uptime_ms = 9_500_000;
    assert!(!machine.keyed(put("a", 1), 1, 10).unwrap().changed);
    assert_eq!(machine.keyed(put("b", 1), 2, 20), after_it);
}

#[test]
fn from_level_1_the_digest_covers_leases_fences_and_tokens() {
    let changes: [fn(&mut Data, bool); 3] = [
        |data, is_set| data.set_lease(&"a".into(), is_set.then(Lease::default)),
        |data, is_set| {
            data.set_fence(
                &Name::trusted("a"),
                is_set.then(|| Fence {
                    term: 1,
                    ..Fence::default()
                }),
            )
        },
        |data, is_set| data.set_token("a", is_set.then(Arc::default)),
    ];
    for (feature_level, distinct) in [(0, 1), (1, 4)] {
        let mut data = Data::default();
        data.feature_level = feature_level;
        let mut digests = BTreeSet::from([data.full_digest()]);
        for change in changes {
            change(&mut data, true);
            digests.insert(data.full_digest());
            change(&mut data, false);
            assert_eq!(data.full_digest(), 0);
        }
        assert_eq!(digests.len(), distinct);
    }
}
