use fastrand::Rng;
use serde_json::{Value, json};

use super::{AlertCode::*, MasterSource::*, *};
use crate::{Json, NameError, Section};

fn section(name: &str, value: Value) -> Section {
    Section::new(name.parse().unwrap(), 1, Json::encode(&value).unwrap())
}

fn topology(master: &str) -> Section {
    let instances = json!({"a": {"address": "a:1", "external_address": "a.example:1", "zone": "east", "uuid": "u"}, "b": {"address": "b:1"}});
    section(
        "clusters/c/topology",
        json!({"bucket_count": 30, "replicasets": {"rs": {"master": master, "instances": instances}}}),
    )
}

fn report(instance: &str, role: &str, term: Option<u64>) -> Section {
    section(
        &format!("clusters/c/instances/{instance}"),
        json!({"replicaset": "rs", "address": format!("{instance}:2"), "role": role, "term": term}),
    )
}

fn not_up(instance: &str, state: &str) -> Section {
    section(
        &format!("clusters/c/instances/{instance}"),
        json!({"replicaset": "rs", "address": format!("{instance}:2"), "role": "unknown", "state": state}),
    )
}

fn claim(instance: &str, term: u64) -> Section {
    Section {
        term: Some(term),
        ..section("clusters/c/leaders/rs", json!({"instance": instance}))
    }
}

fn cluster(sections: &[Section]) -> Cluster {
    ClusterQuery::new("c").unwrap().compute(sections)
}

#[test]
fn each_rule_of_master_resolution_holds() {
    let master = |name, term| report(name, "master", term);
    let replica = |name, term| report(name, "replica", term);
    let cases = [
        (vec![topology("a")], Some(("a", Declared)), 0, vec![MasterNotReporting]),
        (vec![topology("auto")], None, 0, vec![NoMaster]),
        (
            vec![topology("a"), replica("a", None), replica("b", None)],
            None,
            0,
            vec![NoMaster],
        ),
        (
            vec![topology("a"), replica("b", Some(1))],
            None,
            1,
            vec![NoMaster, NotReporting, MasterNotReporting],
        ),
        (
            vec![topology("a"), replica("a", None), master("b", None)],
            Some(("b", Reported)),
            0,
            vec![ConfigOutdated],
        ),
        (
            vec![master("a", None), master("b", None)],
            None,
            0,
            vec![MultipleMasters],
        ),
        (
            vec![master("a", Some(1)), master("b", Some(2))],
            Some(("b", Reported)),
            2,
            vec![StaleMaster],
        ),
        (
            vec![master("a", Some(1)), replica("b", Some(2))],
            None,
            2,
            vec![StaleMaster, NoMaster],
        ),
        (
            vec![master("a", None), master("b", None), claim("b", 3)],
            Some(("b", Reported)),
            3,
            vec![StaleMaster],
        ),
        (
            vec![master("a", Some(3)), master("b", None), claim("b", 3)],
            None,
            3,
            vec![MultipleMasters],
        ),
        (
            vec![topology("a"), claim("b", 3)],
            Some(("b", Claimed)),
            3,
            vec![MasterNotReporting],
        ),
        (
            vec![topology("a"), claim("b", 3), master("a", None)],
            Some(("b", Claimed)),
            3,
            vec![StaleMaster, NotReporting, MasterNotReporting],
        ),
        (
            vec![topology("a"), claim("b", 3), replica("b", None)],
            None,
            3,
            vec![NoMaster, NotReporting],
        ),
        (
            vec![topology("a"), claim("b", 3), replica("a", Some(4))],
            None,
            4,
            vec![NoMaster, NotReporting],
        ),
        (
            vec![topology("a"), claim("nobody", 3)],
            None,
            3,
            vec![NoMaster, UnknownClaim],
        ),
        (
            vec![topology("a"), not_up("a", "down"), replica("b", None)],
            None,
            0,
            vec![NoMaster, MasterDown],
        ),
        (
            vec![not_up("a", "down"), replica("b", None), claim("a", 2)],
            None,
            2,
            vec![NoMaster, MasterDown],
        ),
        (vec![not_up("a", "syncing"), claim("a", 2)], None, 2, vec![NoMaster]),
        (
            vec![topology("a"), not_up("a", "down"), master("b", None)],
            Some(("b", Reported)),
            0,
            vec![ConfigOutdated, InstanceDown],
        ),
        (
            vec![
                topology("auto"),
                replica("a", None),
                replica("b", None),
                master("x", None),
            ],
            Some(("x", Reported)),
            0,
            vec![UndeclaredInstance],
        ),
    ];
    for (number, (sections, master, term, alerts)) in cases.into_iter().enumerate() {
        let cluster = cluster(&sections);
        let replicaset = &cluster.replicasets["rs"];
        let codes: Vec<_> = cluster.alerts.iter().map(|alert| alert.code).collect();
        assert_eq!(
            (
                replicaset.master.as_deref().zip(replicaset.master_source),
                replicaset.term,
                codes
            ),
            (master, term, alerts),
            "case {number}"
        );
    }
}

#[test]
fn there_are_never_two_masters_nor_one_below_the_term_whatever_the_order() {
    let mut rng = Rng::with_seed(7);
    let mut outcomes = [0; 4];
    for _ in 0..20_000 {
        let names = ["a", "b", "x"];
        let claimed = rng.bool().then(|| (rng.choice(names).unwrap(), rng.u64(1..4)));
        let mut reports: Vec<_> = names
            .iter()
            .map(|name| {
                (
                    *name,
                    rng.choice(["master", "replica"]).unwrap(),
                    rng.bool().then(|| rng.u64(0..4)),
                )
            })
            .collect();
        reports.retain(|_| rng.bool());
        let mut sections: Vec<_> = reports
            .iter()
            .map(|(name, role, term)| report(name, role, *term))
            .collect();
        sections.extend(claimed.map(|(name, term)| claim(name, term)));
        sections.push(topology(rng.choice(["auto", "a", "b"]).unwrap()));

        let view = cluster(&sections);
        rng.shuffle(&mut sections);
        assert_eq!(cluster(&sections), view);

        let replicaset = &view.replicasets["rs"];
        let claimed_term = |name| claimed.filter(|(claimed, _)| *claimed == name).map(|(_, term)| term);
        let highest = reports
            .iter()
            .filter_map(|(.., term)| *term)
            .chain(claimed.map(|(_, term)| term))
            .max()
            .unwrap_or(0);
        assert_eq!(replicaset.term, highest);
        let at_the_term: Vec<_> = reports
            .iter()
            .filter(|(name, role, term)| *role == "master" && term.or(claimed_term(*name)).unwrap_or(0) == highest)
            .collect();
        outcomes[replicaset.master_source.map_or(3, |source| source as usize)] += 1;
        let Some(master) = replicaset.master.as_deref() else {
            assert_ne!(at_the_term.len(), 1, "{sections:?}");
            assert!(
                view.alerts
                    .iter()
                    .any(|alert| matches!(alert.code, NoMaster | MultipleMasters))
            );
            continue;
        };
        let own_report = reports.iter().find(|(name, ..)| *name == master);
        assert!(
            at_the_term.iter().all(|(name, ..)| *name == master),
            "a rival of {master}: {sections:?}"
        );
        assert_eq!(
            own_report
                .and_then(|(.., term)| *term)
                .max(claimed_term(master))
                .unwrap_or(0),
            highest,
            "{sections:?}"
        );
        assert!(replicaset.instances.contains_key(master) && own_report.is_none_or(|(_, role, _)| *role == "master"));
    }
    assert!(outcomes.iter().all(|count| *count > 200), "{outcomes:?}");
}

#[test]
fn a_report_wins_over_the_topology_which_fills_in_the_rest() {
    let moved = section(
        "clusters/c/instances/b",
        json!({"replicaset": "new", "address": "b:2", "role": "master", "zone": "west"}),
    );
    let sections = [
        topology("auto"),
        report("a", "master", None),
        moved,
        section("clusters/other/instances/z", json!({})),
    ];
    let expected = json!({"name": "c", "bucket_count": 30, "zones": {}, "alerts": [], "replicasets": {
        "new": {"weight": 0, "master": "b", "master_source": "reported", "term": 0,
                "instances": {"b": {"address": "b:2", "zone": "west", "role": "master", "declared": true, "reporting": true, "state": "up"}}},
        "rs": {"weight": 1, "master": "a", "master_source": "reported", "term": 0,
               "instances": {"a": {"address": "a:2", "zone": "east", "uuid": "u", "role": "master", "declared": true, "reporting": true, "state": "up"}}},
    }});
    assert_eq!(json!(cluster(&sections)), expected);

    let mut query = ClusterQuery::new("c").unwrap();
    query.external = true;
    let addresses: Vec<_> = query
        .compute(&sections)
        .replicasets
        .into_values()
        .flat_map(|set| set.instances.into_values())
        .map(|instance| instance.address.to_string())
        .collect();
    assert_eq!(addresses, ["b:2", "a.example:1"]);
}

#[test]
fn buckets_go_where_a_plain_array_of_owners_puts_them() {
    let mut rng = Rng::with_seed(8);
    let mut query = ClusterQuery::new("c").unwrap();
    query.buckets = true;
    for _ in 0..3000 {
        let mut owners = [None; 31];
        let mut has_overlap = false;
        let mut sections = vec![topology("a")];
        let mut names = ["p", "q", "rs"];
        rng.shuffle(&mut names);
        for (version, name) in (1..).zip(names) {
            let ranges: Vec<_> = (0..rng.usize(0..4))
                .map(|_| rng.usize(1..35))
                .collect::<Vec<_>>()
                .into_iter()
                .map(|first| [first, first + rng.usize(0..20)])
                .collect();
            for bucket in ranges.iter().flat_map(|[first, last]| *first..=(*last).min(30)) {
                has_overlap |= owners[bucket].replace(name).is_some_and(|earlier| earlier != name);
            }
            sections.push(Section {
                version,
                ..section(&format!("clusters/c/buckets/{name}"), json!({"ranges": ranges}))
            });
        }
        rng.shuffle(&mut sections);
        let view = query.compute(&sections);
        for name in names {
            let held: Vec<u32> = view.replicasets[name]
                .buckets
                .iter()
                .flatten()
                .flat_map(|[first, last]| *first..=*last)
                .collect();
            assert_eq!(
                held,
                (1..=30)
                    .filter(|bucket| owners[*bucket as usize] == Some(name))
                    .collect::<Vec<_>>()
            );
        }
        let has = |code| view.alerts.iter().any(|alert| alert.code == code);
        assert_eq!(
            (has(BucketOverlap), has(BucketsUnassigned)),
            (has_overlap, owners[1..].contains(&None))
        );
    }
    assert_eq!(
        query
            .compute([
                &topology("a"),
                &report("a", "master", None),
                &report("b", "replica", None)
            ])
            .alerts,
        []
    );
}

#[test]
fn a_service_shows_the_endpoints_in_use_unless_all_are_asked_for() {
    let sections = [
        section(
            "services/s/sick",
            json!({"address": "h:1", "healthy": false, "tags": ["v2"]}),
        ),
        section(
            "services/s/b",
            json!({"address": "h:2", "tags": ["v2", "eu"], "external_address": "e:2"}),
        ),
        section("services/s/a", json!({"address": "h:3"})),
        section("services/s/drained", json!({"address": "h:4"})),
        section("drains/s/drained", json!({})),
        section("drains/s2/a", json!({})),
    ];
    let shown = |edit: fn(&mut ServiceQuery)| {
        let mut query = ServiceQuery::new("s").unwrap();
        edit(&mut query);
        query
            .compute(&sections)
            .endpoints
            .iter()
            .map(|endpoint| format!("{}@{}", endpoint.id, endpoint.address))
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(shown(|_| {}), "a@h:3 b@h:2");
    assert_eq!(shown(|query| query.all = true), "a@h:3 b@h:2 drained@h:4 sick@h:1");
    assert_eq!(shown(|query| query.tags = vec!["v2".into()]), "b@h:2");
    assert_eq!(shown(|query| query.external = true), "a@h:3 b@e:2");
    assert_eq!(ServiceQuery::new("a/b"), Err(NameError::Slash));
}

#[test]
fn a_rollout_is_done_when_enough_have_applied_and_nobody_lags() {
    let ack = |subscriber: &str, value| section(&format!("acks/clusters/c/topology/{subscriber}"), value);
    let mut query = RolloutQuery::new("clusters/c/topology").unwrap();
    let subject = Section {
        version: 5,
        ..topology("a")
    };
    let mixed = [
        subject.clone(),
        ack("r2", json!({"version": 4, "error": "old"})),
        ack("r1", json!({"version": 5, "error": "no"})),
        ack("a", json!({"version": 5})),
        ack("deeper/x", json!({"version": 1})),
    ];
    let expected = json!({"name": "clusters/c/topology", "version": 5, "done": false,
        "applied": ["a"], "behind": ["r2"], "missing": ["b"], "failed": [{"subscriber": "r1", "error": "no"}],
        "staged": null, "staged_applied": [], "staged_failed": []});
    assert_eq!(json!(query.compute(&mixed)), expected);

    let complete = [
        subject,
        ack("a", json!({"version": 5})),
        ack("b", json!({"version": 5})),
    ];
    assert!(query.compute(&complete).done);
    query.expect = 3;
    assert!(!query.compute(&complete).done);
}
