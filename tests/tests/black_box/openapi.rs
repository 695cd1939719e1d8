//! The API document, held against a member.

use std::{collections::BTreeSet, process::Command};

use serde_json::{Value, json};
use waypost_tests::{Member, Process};

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance";

/// Schemathesis makes requests from the document, valid and not. A watch never ends, so it is left out.
async fn passes(member: &Member, config: &str, only: &[&str]) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("schemathesis.toml"), config).unwrap();
    let mut command = Command::new("schemathesis");
    command.current_dir(&dir).env("NO_PROXY", "*").args([
        "run",
        &format!("{}/openapi.json", member.url()),
        "--checks",
        CHECKS,
    ]);
    command
        .args([
            "--exclude-path",
            "/v1/watch",
            "--seed",
            "1",
            "--max-examples",
            "10",
            "--no-color",
        ])
        .args(only);
    let process = Process::start(&mut command);
    for phase in ["Coverage", "Fuzzing", "SUMMARY"] {
        process.prints(phase).await;
    }
    let finished = process.finish().await;
    assert!(
        finished.code == Some(0) && finished.stdout.contains(" passed"),
        "{}",
        finished.stdout
    );
}

#[tokio::test]
async fn schemathesis_gets_no_500_and_no_answer_outside_the_document() {
    let member = Member::alone(&[]).await;
    let lease = member.lease(600_000).await;
    member
        .put("clusters/shop/topology", crate::views::topology())
        .await
        .ok();
    member
        .put(
            &format!("services/api/a?lease={lease}"),
            json!({"address": "h:1", "meta": {"a": 1}}),
        )
        .await
        .ok();
    member
        .put("acks/limits/a", json!({"version": 4, "error": "no"}))
        .await
        .ok();
    let cursor = member.put("limits?note=why&term=1", 1).await.cursor();
    // First with names that exist, so that full answers are judged too.
    let known = format!(
        "[parameters]\nname = 'limits'\ncluster = 'shop'\nservice = 'api'\nid = '{lease}'\ncursor = '{}0'\nmin_cursor = '{cursor}'",
        &cursor[..13]
    );
    passes(&member, &known, &["--include-method", "GET"]).await;
    passes(&member, "", &[]).await;
}

async fn document(member: &Member) -> Value {
    serde_json::from_str(&member.get("/openapi.json").await.text).unwrap()
}

fn entries(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().unwrap().iter()
}

/// A unit test compares the paths.
#[tokio::test]
async fn the_document_has_the_methods_that_each_route_takes_and_every_code() {
    let member = Member::alone(&[]).await;
    let document = document(&member).await;
    let mut codes = BTreeSet::new();
    let mut ids = BTreeSet::new();
    for (route, methods) in entries(&document["paths"]) {
        let refused = member.send("TRACE", &route.replace(['{', '}'], ""), "").await;
        refused.problem(405, "method_not_allowed");
        let allowed = refused
            .header("allow")
            .split(',')
            .filter(|method| *method != "HEAD")
            .map(str::to_lowercase);
        assert_eq!(
            allowed.collect::<BTreeSet<_>>(),
            entries(methods).map(|(method, _)| method.clone()).collect(),
            "{route}"
        );
        for (_, operation) in entries(methods) {
            assert!(ids.insert(operation["operationId"].to_string()), "{operation}");
            let lists = entries(&operation["responses"]).filter_map(|(_, response)| {
                response["content"]["application/problem+json"]["schema"]["allOf"][1]["properties"]["code"]["enum"]
                    .as_array()
            });
            codes.extend(lists.flatten().map(Value::to_string));
        }
    }
    let all = document["components"]["schemas"]["Code"]["enum"]
        .as_array()
        .unwrap()
        .iter()
        .map(Value::to_string);
    let unlisted: Vec<String> = all.filter(|code| !codes.contains(code)).collect();
    assert_eq!(unlisted, [r#""method_not_allowed""#], "no operation gives this");
}

#[tokio::test]
async fn the_document_has_exactly_the_events_that_each_stream_sends() {
    let mut member = Member::alone(&[]).await;
    member.put("clusters/x/topology", crate::views::topology()).await.ok();
    member.put("x", 1).await.ok();
    let document = document(&member).await;
    let mut streams = Vec::new();
    for (route, methods) in entries(&document["paths"]) {
        let schema = &methods["get"]["responses"]["200"]["content"]["text/event-stream"]["schema"];
        if schema.is_null() {
            continue;
        }
        let path = route
            .split_once('{')
            .map_or(route.clone(), |(start, _)| format!("{start}x"));
        let query = match &**route {
            "/v1/members" => "",
            "/v1/services" | "/v1/clusters" => "?heartbeat=1s&summary=true",
            _ => "?heartbeat=1s",
        };
        let mut stream = member
            .header("accept", "text/event-stream")
            .stream(&format!("{path}{query}"))
            .await;
        let events = [stream.next().await.unwrap(), stream.next().await.unwrap()];
        streams.push((route, schema, stream, Vec::from(events)));
    }
    assert_eq!(streams.len(), 7);
    member.put("y", 1).await.ok();
    for (_, _, stream, events) in streams.iter_mut().filter(|(route, ..)| *route == "/v1/watch") {
        events.push(stream.expect("commit").await);
    }
    member.stop().await;

    for (route, schema, mut stream, mut events) in streams {
        while let Some(event) = stream.next().await {
            events.push(event);
        }
        let kinds = schema["oneOf"]
            .as_array()
            .unwrap()
            .iter()
            .map(|event| event["title"].as_str().unwrap());
        assert_eq!(
            kinds.collect::<BTreeSet<_>>(),
            events.iter().map(|event| &*event.kind).collect(),
            "{route}"
        );
        let validator =
            jsonschema::validator_for(&json!({"allOf": [schema], "components": document["components"]})).unwrap();
        for event in events {
            validator
                .validate(&json!({"event": event.kind, "data": event.data()}))
                .unwrap();
        }
    }
}
