use serde_json::{Value, json};

use super::*;

fn faults(name: &str, value: &Value) -> Vec<String> {
    let errors = Standard::of(name).unwrap().check(&Json::encode(value).unwrap());
    errors
        .into_iter()
        .map(|error| format!("{}: {}", error.path, error.message))
        .collect()
}

#[test]
fn a_name_is_standard_misnamed_or_free() {
    assert_eq!(
        Standard::of("acks/a/b/c"),
        Some(Standard::Ack {
            section: "a/b",
            subscriber: "c"
        })
    );
    for name in [
        "services",
        "services/a",
        "services/a/b/c",
        "drains/a",
        "clusters/c",
        "clusters/c/topology/x",
        "clusters/c/leader/a",
        "clusters/c/instances/a/b",
        "acks",
        "acks/a",
        "schemas",
    ] {
        assert!(matches!(Standard::of(name), Some(Standard::Misnamed { .. })), "{name}");
    }
    assert_eq!(
        (Standard::of("services2/a"), Standard::of("app/services/a/b")),
        (None, None)
    );
}

#[test]
fn a_bad_topology_gets_every_error_with_its_path() {
    let topology = json!({"bucket_cuont": 3000, "zones": {"east": {"west": -1}}, "replicasets": {
        "a/b": {"weight": -1, "instances": []},
        "rs1": {"master": "rs1-A", "uuid": "U", "instances": {"rs1-a": {"address": "h:1"}, "rs1-b": {"adress": "h:2", "uuid": "u"}}},
        "rs2": {"meta": 1, "colour": 1, "instances": {"rs1-a": {"address": "H:1", "external_address": "::1:80"}}},
    }});
    let expected = [
        r#"/bucket_cuont: unknown field; did you mean "bucket_count"?"#,
        "/replicasets/a~1b: must be a name with no slash, no control character, and no white space at its ends",
        "/replicasets/a~1b/instances: must be an object",
        "/replicasets/a~1b/weight: must be a number that is not negative",
        r#"/replicasets/rs1/instances/rs1-b/adress: unknown field; did you mean "address"?"#,
        "/replicasets/rs1/instances/rs1-b/address: is required",
        "/replicasets/rs2/colour: unknown field; the fields here are weight, master, failover, uuid, instances, meta",
        "/replicasets/rs2/instances/rs1-a/external_address: must be host:port, with an IPv6 host in brackets",
        "/replicasets/rs2/meta: must be an object",
        "/zones/east/west: must be a number that is not negative",
        "/replicasets/rs1/instances/rs1-b/uuid: repeats the uuid at /replicasets/rs1/uuid",
        r#"/replicasets/rs1/master: must be "auto" or an instance of this replicaset; did you mean "rs1-a"?"#,
        "/replicasets/rs2/instances/rs1-a: repeats the instance name at /replicasets/rs1/instances/rs1-a",
        "/replicasets/rs2/instances/rs1-a/address: repeats the address at /replicasets/rs1/instances/rs1-a/address",
    ];
    assert_eq!(faults("clusters/c/topology", &topology), expected);
    let weightless =
        json!({"replicasets": {"a": {"weight": 0, "instances": {}}, "b": {"weight": 0.0, "instances": {}}}});
    assert_eq!(
        faults("clusters/c/topology", &weightless),
        ["/replicasets: every weight is zero, so no replicaset could hold a bucket"]
    );
}

#[test]
fn a_huge_key_is_not_repeated_in_every_path_below_it() {
    let instances: serde_json::Map<_, _> = (0..2000).map(|n| (n.to_string(), json!({}))).collect();
    let faults = faults(
        "clusters/c/topology",
        &json!({"replicasets": {"é".repeat(100_000): {"instances": instances}}}),
    );
    assert!(faults.len() == 1000 && faults.iter().all(|fault| fault.len() < 700));
}

#[test]
fn a_range_of_buckets_is_two_numbers_in_order() {
    let faults = faults(
        "clusters/c/buckets/rs1",
        &json!({"ranges": [[1, 1], [2, 1], [0, 1], [1], [1, 2, 3], "12", {"1": 2}]}),
    );
    assert_eq!(
        faults
            .iter()
            .map(|fault| fault.split(':').next().unwrap())
            .collect::<Vec<_>>(),
        (1..=6).map(|at| format!("/ranges/{at}")).collect::<Vec<_>>()
    );
}

#[test]
fn a_report_has_a_role_exactly_when_it_is_up() {
    for state in ["up", "syncing", "down"] {
        for role in ["master", "replica", "unknown"] {
            let report = json!({"replicaset": "rs", "address": "h:1", "role": role, "state": state});
            let is_valid = faults("clusters/c/instances/a", &report).is_empty();
            assert_eq!(is_valid, (state == "up") == (role != "unknown"), "{report}");
        }
    }
}

/// Replaces or removes one part of `value`.
fn damage(value: &mut Value, rng: &mut fastrand::Rng) {
    let others = [
        json!(null),
        json!(-1),
        json!(0),
        json!(1.5),
        json!(70_000),
        json!(u64::MAX),
        json!(""),
        json!("h:9"),
        json!(true),
        json!([]),
        json!({}),
    ];
    match value {
        Value::Object(members) if !members.is_empty() && rng.u8(..8) > 0 => {
            let key = members.keys().nth(rng.usize(..members.len())).unwrap().clone();
            if rng.u8(..6) == 0 {
                drop(members.remove(&key))
            } else {
                damage(&mut members[&key], rng)
            }
        }
        Value::Array(items) if !items.is_empty() && rng.bool() => damage(&mut items[0], rng),
        _ => *value = rng.choice(others).unwrap(),
    }
}

#[test]
fn whatever_passes_the_check_reads_as_its_type_and_passes_again_when_written_back() {
    fn run<T: serde::Serialize + serde::de::DeserializeOwned>(name: &str, full: Value) {
        assert_eq!(faults(name, &full), [""; 0]);
        assert_eq!(
            json!(Json::encode(&full).unwrap().decode::<T>().unwrap()),
            full,
            "the type lacks a field"
        );
        let mut rng = fastrand::Rng::with_seed(6);
        for _ in 0..2000 {
            let mut value = full.clone();
            damage(&mut value, &mut rng);
            if faults(name, &value).is_empty() {
                let read = Json::encode(&value)
                    .unwrap()
                    .decode::<T>()
                    .unwrap_or_else(|error| panic!("{value}: {error}"));
                assert_eq!(faults(name, &json!(read)), [""; 0]);
            }
        }
    }
    let instance = json!({"address": "h:1", "external_address": "e:1", "zone": "z", "uuid": "1", "meta": {}});
    let replicaset = json!({"weight": 0.5, "master": "a", "failover": {"mode": "auto", "max_lag_ms": 5000, "cooldown_ms": 0}, "uuid": "2", "meta": {}, "instances": {"a": instance}});
    run::<Topology>(
        "clusters/c/topology",
        json!({"bucket_count": 9, "zones": {"z": {"y": 1}}, "meta": {}, "replicasets": {"rs": replicaset}}),
    );
    run::<Registration>(
        "services/s/a",
        json!({"address": "h:1", "external_address": "e:1", "priority": 1, "weight": 2, "zone": "z", "tags": ["t"], "tls": true, "healthy": false, "detail": "d", "meta": {}}),
    );
    run::<Report>(
        "clusters/c/instances/a",
        json!({"replicaset": "rs", "address": "h:1", "role": "master", "term": 1, "external_address": "e:1", "zone": "z", "meta": {},
            "state": "up", "detail": "d", "uuid": "1", "replicaset_uuid": "2", "lag": 0, "upstream": "h:2", "replica_lags": {"h:3": 1},
            "position": {"lineage": "l", "offset": 2, "vclock": {"1": 2}, "parent_lineage": "k", "parent_offset": 1}, "blocked": "b", "sidecar": {"a": 1}}),
    );
    run::<Drain>("drains/s/a", json!({"reason": "r", "meta": {}}));
    run::<Claim>(
        "clusters/c/leaders/rs",
        json!({"instance": "a", "sidecar": {"a": 1}, "meta": {}}),
    );
    run::<Buckets>("clusters/c/buckets/rs", json!({"ranges": [[1, 2]], "meta": {}}));
    run::<Ack>("acks/a/b", json!({"version": 1, "error": "e", "meta": {}}));
}

#[test]
fn a_reader_ignores_a_field_that_the_check_refuses() {
    let later = json!({"address": "h:1", "rack": 7});
    assert_eq!(faults("services/s/a", &later).len(), 1);
    assert_eq!(
        Json::encode(&later).unwrap().decode::<Registration>().unwrap(),
        Registration::new("h:1".parse().unwrap())
    );
}
