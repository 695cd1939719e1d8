//! What is kept of the past: versions, and services that have become empty.

use super::*;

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

fn at_level_1() -> Machine {
    let mut machine = Machine::new();
    machine.act(Action::RaiseLevel(1)).unwrap();
    machine
}

#[test]
fn from_level_1_the_last_three_versions_outlast_any_churn_of_other_sections() {
    let mut machine = at_level_1();
    machine.context.history_bytes = 2000;
    for name in ["calm", "deleted"] {
        (1..=5).for_each(|value| drop(machine.run(vec![put(name, value)])));
    }
    machine.run(vec![delete("deleted")]).unwrap();
    for value in 0..1000 {
        machine.run(vec![put(&format!("busy/{}", value % 10), value)]).unwrap();
    }
    assert_eq!(
        (machine.versions("calm"), machine.versions("deleted")),
        (vec![3, 4], vec![9, 10, 11])
    );

    for value in 0..1000 {
        machine.run(vec![put(&format!("brief/{value}"), 1)]).unwrap();
        machine.run(vec![delete(&format!("brief/{value}"))]).unwrap();
    }
    assert_eq!(machine.versions("calm"), [3, 4]);
    assert!(machine.kept.len() < 60, "{}", machine.kept.len());
}

#[test]
fn sections_that_shrink_lose_their_own_large_versions_and_not_the_small_ones_of_others() {
    let mut machine = at_level_1();
    machine.context.history_bytes = 2000;
    machine.context.quota_bytes = 100_000;
    (1..=3).for_each(|value| drop(machine.run(vec![put("calm", value)])));
    for number in 0..100 {
        let name = format!("shrunk/{number}");
        machine.run(vec![put(&name, "1".repeat(50_000))]).unwrap();
        machine.run(vec![put(&name, 1)]).unwrap();
    }
    assert_eq!(machine.versions("calm"), [1, 2]);
    let large = (0..100).flat_map(|number| machine.versions(&format!("shrunk/{number}")));
    assert_eq!(large.count(), 4);
}

#[test]
fn a_service_whose_last_endpoint_expired_stays_for_a_day() {
    const DAY_MS: u64 = 24 * 3_600_000;
    let mut machine = at_level_1();
    let register = |name: &str| leased("l", put(name, r#"{"address":"h:1"}"#));
    machine.grant("l").unwrap();
    machine
        .run(vec![register("services/expires/1"), register("services/leaves/1")])
        .unwrap();
    machine.run(vec![delete("services/leaves/1")]).unwrap();
    let expiry = LeaseCheckpoint {
        term: TERM,
        expire: vec!["l".into()],
        times: Vec::new(),
    };
    machine.act(Action::LeaseCheckpoint(expiry)).unwrap();
    let listed = |machine: &Machine, now_ms| -> Vec<String> {
        let summary = machine.state.data.services.summary(now_ms, |_| true);
        summary.into_iter().map(|service| service.name).collect()
    };
    assert_eq!(listed(&machine, DAY_MS - 1), ["expires"]);
    assert_eq!(machine.state.data.services.next_lapse_ms(0, |_| true), Some(DAY_MS));
    assert!(listed(&machine, DAY_MS).is_empty());

    machine.context.time_ms = DAY_MS;
    machine.run(vec![]).unwrap();
    assert_eq!(machine.state.data.services, Services::default());
}
