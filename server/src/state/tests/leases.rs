//! Leases, fences and the shares of tokens.

use super::*;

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
    let lease = |id: String| {
        Action::Grant(Grant {
            id,
            ttl_ms: 1000,
            session: None,
        })
    };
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
