//! Services that are registered through Waypost's own API read as Consul's do.

use serde_json::{Value, json};
use waypost_tests::{Consul, Http, Member};

use super::normalized;
use crate::consul::{body, index, member_with};

const SERVICES: [&str; 2] = ["web", "db"];

/// Registers or removes one instance of `service` in both.
async fn change(rng: &mut fastrand::Rng, consul: &Http, member: &Member, service: &str) {
    let number = rng.u8(1..5);
    let (id, host) = (format!("{service}{number}"), format!("10.0.0.{}", number % 2));
    let section = format!("services/{service}/{id}");
    if rng.u8(..3) == 0 {
        let request = json!({"Node": host, "ServiceID": id});
        body(&consul.send("PUT", "/v1/catalog/deregister", request.to_string()).await);
        member.delete(&section).await;
        return;
    }
    let tags: Vec<_> = ["blue", "Canary"].into_iter().filter(|_| rng.bool()).collect();
    let (port, weight, meta) = (
        rng.u16(80..82),
        rng.u16(1..3),
        json!({"version": rng.u8(..2).to_string()}),
    );
    let (status, output) = rng.choice([("passing", ""), ("critical", "timed out")]).unwrap();
    let request = json!({
        "Node": host,
        "Address": host,
        "Service": {
            "ID": id, "Service": service, "Address": host, "Port": port, "Tags": tags, "Meta": meta,
            "Weights": {"Passing": weight, "Warning": 1},
        },
        "Check": {
            "CheckID": format!("service:{id}"), "Name": format!("Service '{service}' check"), "ServiceID": id,
            "Status": status, "Output": output,
        },
    });
    body(&consul.send("PUT", "/v1/catalog/register", request.to_string()).await);
    let mut registration = json!({"address": format!("{host}:{port}"), "tags": tags, "weight": weight, "meta": meta});
    if status == "critical" {
        registration["healthy"] = false.into();
        registration["detail"] = output.into();
    }
    member.put(&section, registration).await.ok();
}

fn targets() -> Vec<String> {
    let of_service = |name| {
        [
            format!("catalog/service/{name}"),
            format!("catalog/service/{name}?tag=blue"),
            format!("health/service/{name}"),
            format!("health/service/{name}?passing=1"),
            format!("health/service/{name}?passing=false&tag=canary&tag=blue"),
            format!("health/checks/{name}"),
        ]
    };
    let general = [
        "catalog/services",
        "catalog/node/unknown",
        "health/node/10.0.0.1",
        "health/state/any",
        "health/state/critical",
        "health/state/warning",
    ];
    let all = SERVICES.into_iter().flat_map(of_service).chain(general.map(Into::into));
    all.map(|target| format!("/v1/{target}")).collect()
}

#[tokio::test]
async fn the_catalog_and_health_read_as_consuls_do() {
    let ((member, address), consul) = tokio::join!(member_with(&[]), Consul::start());
    let waypost = Http::new(address);
    let targets = targets();
    let mut previous: Vec<Option<(Value, [u64; 2])>> = vec![None; targets.len()];
    let mut rng = fastrand::Rng::with_seed(1);
    for step in 0..80 {
        let service = rng.choice(SERVICES).unwrap();
        change(&mut rng, &consul.http, &member, service).await;
        for (target, previous) in targets.iter().zip(&mut previous) {
            let (theirs, ours) = (consul.http.get(target).await, waypost.get(target).await);
            let answer = normalized(body(&ours), &[]);
            assert_eq!(
                answer,
                normalized(body(&theirs), &["serfHealth"]),
                "step {step}: {target}"
            );
            let indexes = [index(&theirs), index(&ours)];
            let Some((old_answer, old)) = previous.replace((answer.clone(), indexes)) else {
                continue;
            };
            let moves = format!("step {step}: {target} went from {old:?} to {indexes:?}");
            if answer != old_answer {
                assert!(indexes[0] > old[0] && indexes[1] > old[1], "{moves}");
            }
            if SERVICES.iter().any(|other| *other != service && target.contains(other)) {
                assert_eq!(indexes[1], old[1], "{moves}");
            }
            assert!(indexes[1] >= old[1], "{moves}");
        }
    }
}
