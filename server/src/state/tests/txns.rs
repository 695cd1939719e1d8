//! Guards, refusals, the quota and idempotency keys.

use super::*;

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
