use serde_json::{Value, json};
use waypost_api::{Json, Patch};

use super::*;
use crate::state::compute;

fn parse(encoded: &Encoded) -> Json {
    Json::parse(&encoded.content).unwrap()
}

#[test]
fn a_reader_of_any_earlier_state_is_led_to_the_view_computed_from_scratch() {
    let mut patches = 0;
    for seed in 0..40 {
        let mut query = ServiceQuery::new("s").unwrap();
        let mut rng = fastrand::Rng::with_seed(seed);
        // A ring of one commit makes the view compare versions instead.
        let feed = Feed::scripted(if seed % 2 == 0 { 0 } else { 1 << 20 });
        let mut view = KeptView::new(Subject::Service(query.clone()), &feed.snapshot(), 0);
        query.tags.extend((seed % 4 > 1).then(|| "x".into()));
        let subject = Subject::Service(query.clone());
        let mut filtered = (seed % 4 > 1).then(|| KeptView::filtered(subject, &view.whole_service().unwrap()));
        let mut states = vec![parse(&view.encode())];
        for _ in 0..100 {
            for _ in 0..rng.choice([1, 1, 1, 3]).unwrap() {
                let name = format!(
                    "{}/{}",
                    rng.choice(["services/s", "drains/s", "services/t"]).unwrap(),
                    rng.u8(..4)
                );
                let value = json!({"address": format!("h:{}", rng.u8(1..3)), "healthy": rng.u8(..4) > 0, "tags": [rng.choice(["x", "x", "y"])]});
                feed.commit(&name, rng.bool().then_some(&value));
                states.push(Json::encode(&compute(&feed.snapshot().sections, &query)).unwrap());
            }
            view.catch_up(&feed, 0);
            let view = match &mut filtered {
                Some(filtered) => {
                    filtered.follow(&view.whole_service().unwrap());
                    filtered
                }
                None => &mut view,
            };
            let now = states.last().unwrap();
            assert_eq!(parse(&view.encode()), *now, "seed {seed}");
            for (commit, state) in states.iter().enumerate().rev().take(12) {
                let known = commit as u64..=commit as u64;
                match view.steps.since(&known, view.cursor.commit(), 0) {
                    Difference::None => assert_eq!(state, now, "seed {seed}"),
                    Difference::Patch(patch) => {
                        let patched = state.patched(&Patch::try_from(parse(&patch)).unwrap()).unwrap();
                        assert_eq!(
                            patched.decode::<Value>().unwrap(),
                            now.decode::<Value>().unwrap(),
                            "seed {seed}"
                        );
                        patches += 1;
                    }
                    Difference::Unknown => assert!(commit + 1 < states.len()),
                }
            }
        }
    }
    assert!(patches > 10_000, "{patches}");
}

#[test]
fn a_quiet_view_on_a_busy_server_does_not_grow() {
    let feed = Feed::scripted(0);
    let mut view = KeptView::new(Subject::Service(ServiceQuery::new("s").unwrap()), &feed.snapshot(), 0);
    let footprints = [0; 3].map(|_| {
        (0..2).for_each(|_| feed.commit("other", Some(&json!(1))));
        assert!(!view.catch_up(&feed, 0));
        view.footprint()
    });
    assert_eq!(footprints, [footprints[0]; 3]);
}

#[test]
fn no_patch_holds_a_purged_value() {
    let feed = Feed::scripted(1 << 20);
    let mut view = KeptView::new(Subject::Service(ServiceQuery::new("s").unwrap()), &feed.snapshot(), 0);
    for zone in ["secret", "east"] {
        feed.commit("services/s/1", Some(&json!({"address": "h:1", "zone": zone})));
        view.catch_up(&feed, 0);
    }
    assert!(matches!(view.steps.since(&(0..=0), 2, 0), Difference::Patch(_)));
    assert!(matches!(view.steps.since(&(0..=0), 2, 2), Difference::Unknown));
}
