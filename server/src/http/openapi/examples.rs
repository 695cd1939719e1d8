//! Gives the operations examples that work and do no harm, because the viewer sends them as they are.

use serde_json::{Value, json};
use utoipa::openapi::{
    RefOr,
    path::{Operation, ParameterBuilder},
};
use waypost_api::Cursor;

const SECTION: &str = "example/hello";

fn body(method: &str, route: &str, media_type: &str) -> Option<Value> {
    Some(match (method, route) {
        ("PUT", "/v1/sections/{name}") => json!({"greeting": "hello"}),
        ("PATCH", "/v1/sections/{name}") if media_type.contains("merge") => json!({"greeting": "hello again"}),
        ("PATCH", "/v1/sections/{name}") => json!([{"op": "add", "path": "/greeting", "value": "hello again"}]),
        (_, "/v1/txn") => {
            json!({"dry_run": true, "ops": [{"op": "put", "name": SECTION, "value": {"greeting": "hi"}}]})
        }
        (_, "/v1/leases") => json!({"ttl_ms": 60_000}),
        (_, "/v1/tokens") => json!({"name": "example", "read": ["example"], "expires_in_ms": 3_600_000}),
        (_, "/v1/tokens/{name}") => json!({"read": ["example"]}),
        (_, "/v1/tokens/{name}/rotate") => json!({"grace_ms": 60_000}),
        _ => return None,
    })
}

fn parameter(method: &str, route: &str, name: &str, cursor: Cursor) -> Option<Value> {
    Some(match (route, name) {
        ("/v1/changes", "cursor") => json!(cursor),
        // A purge drops commits that readers may need, whatever its name, so it gets no example.
        ("/v1/history/{name}", _) if method == "DELETE" => return None,
        ("/v1/sections/{name}" | "/v1/history/{name}" | "/v1/rollouts/{name}", "name") => json!(SECTION),
        ("/v1/tokens/{name}" | "/v1/tokens/{name}/rotate", "name") | (_, "service") => json!("example"),
        _ => return None,
    })
}

pub(super) fn add(method: &str, route: &str, operation: &mut Operation, cursor: Cursor) {
    for given in operation.parameters.iter_mut().flatten() {
        if let RefOr::T(given) = given {
            let example = parameter(method, route, &given.name, cursor);
            *given = ParameterBuilder::from(given.clone()).example(example).build();
        }
    }
    if let Some(RefOr::T(request)) = &mut operation.request_body {
        for (media_type, content) in &mut request.content {
            if let RefOr::T(content) = content {
                content.example = body(method, route, media_type);
            }
        }
    }
}
