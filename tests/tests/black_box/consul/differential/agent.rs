//! The agent's API, and `catalog/register`.

use serde_json::{Value, json};
use waypost_tests::{Consul, Member, until_ok};

use super::normalized;
use crate::consul::body;

/// Returns a call that changes something: its route and its body. Some name what does not exist.
fn random_call(rng: &mut fastrand::Rng) -> (String, Value) {
    let (id, name) = rng.choice([("web", "web"), ("w/2", "web"), ("db", "db")]).unwrap();
    let check = rng
        .choice([format!("service:{id}"), format!("service:{id}:2"), "disk".into()])
        .unwrap();
    let status = rng.choice(["passing", "warning", "critical"]).unwrap();
    let described = json!({
        "ID": id, "Port": rng.choice([0, 80]), "Address": rng.choice(["", "10.0.0.5"]), "Tags": &["blue"][..rng.usize(..2)],
        "Meta": {"v": rng.u8(..2).to_string()}, "Weights": {"Passing": 3, "Warning": 2}, "EnableTagOverride": rng.bool(),
    });
    let with = |field: &str, value: Value| {
        let mut service = described.clone();
        service[field] = value;
        service
    };
    let route = match rng.u8(..14) {
        0..4 => {
            let mut service = with("Name", name.into());
            service["Checks"] = vec![json!({"TTL": "1h", "Notes": "n"}); rng.usize(..3)].into();
            // In Consul this would also end the service's maintenance.
            let query = if rng.bool() && id == "web" {
                "?replace-existing-checks"
            } else {
                ""
            };
            return (format!("agent/service/register{query}"), service);
        }
        4 => format!("agent/service/deregister/{id}"),
        // A new output with the same status is published later, so each status has its own.
        5..8 => {
            return (
                format!("agent/check/update/{check}"),
                json!({"Status": status, "Output": status}),
            );
        }
        8 => {
            return (
                "agent/check/register".into(),
                json!({"Name": "disk", "TTL": "1h", "Status": status}),
            );
        }
        9 => format!("agent/check/deregister/{check}"),
        10 if id != "web" => format!("agent/service/maintenance/{id}?enable={}&reason=why", rng.bool()),
        11 | 12 => {
            let check = json!({"CheckID": format!("c{id}"), "Name": "c", "ServiceID": id, "Status": status});
            let name = rng.choice([name, name, "db"]).unwrap();
            let request =
                json!({"Node": "far", "Address": "10.0.0.9", "Service": with("Service", name.into()), "Check": check});
            return ("catalog/register".into(), request);
        }
        _ => return ("catalog/deregister".into(), json!({"Node": "far", "ServiceID": id})),
    };
    (route, Value::Null)
}

#[tokio::test]
async fn services_and_checks_that_are_registered_alike_read_alike() {
    let (member, consul) = tokio::join!(Member::alone(&[]), Consul::start());
    let address = consul.address.ip().to_string();
    let agent = Member::new_agent("host", &member.url(), &["--node-address", &address])
        .running()
        .await;
    let waypost = agent.consul();
    let mut rng = fastrand::Rng::with_seed(1);
    for step in 0..100 {
        let (route, content) = random_call(&mut rng);
        let (target, content) = (format!("/v1/{route}"), content.to_string());
        let (theirs, ours) = (
            consul.http.send("PUT", &target, &content).await,
            waypost.send("PUT", &target, &content).await,
        );
        // Consul's status for an id that it does not know differs between releases.
        let is_unknown = ours.status == 404 && ours.text.starts_with("Unknown");
        assert!(
            ours.status == theirs.status || is_unknown,
            "step {step}: {target}: {ours:?}, {theirs:?}"
        );
        for route in [
            "agent/services",
            "agent/checks",
            "catalog/services",
            "catalog/service/web",
            "health/service/web",
            "health/service/web?passing",
            "health/service/db",
            "health/checks/web",
            "health/state/unknown",
        ] {
            // Consul's maintenance check keeps the tags that its service had when the maintenance began.
            let dropped: &[&str] = if route.starts_with("catalog") {
                &[]
            } else {
                &["ServiceTags"]
            };
            let read = format!("/v1/{route}");
            let ours = normalized(body(&waypost.get(&read).await), dropped);
            // Consul's agent may write to its catalog a moment after it has answered.
            until_ok(
                &format!("after step {step}, {target} {content}, Consul's {route} is {ours}"),
                async || {
                    let theirs = normalized(body(&consul.http.get(&read).await), dropped);
                    if theirs == ours {
                        Ok(())
                    } else {
                        Err(theirs.to_string())
                    }
                },
            )
            .await;
        }
    }
}
