//! The refusals that each route can give.

use std::collections::BTreeMap;

use utoipa::openapi::{AllOfBuilder, ContentBuilder, ObjectBuilder, Ref, ResponseBuilder, path::Operation};
use waypost_api::{Code, Problem};

fn codes(method: &str, route: &str) -> Vec<Code> {
    use Code::*;

    let is_api = route.starts_with("/v1");
    let is_write = method != "GET";
    let is_under = |roots: &[&str]| roots.iter().any(|root| route.split('/').nth(2) == Some(root));
    let writes_sections = is_write && is_under(&["sections", "txn"]);
    let takes_names = is_under(&[
        "sections", "txn", "history", "log", "snapshot", "changes", "watch", "services", "clusters", "rollouts",
        "tokens", "events", "names",
    ]);
    let rules: [(bool, &[Code]); 16] = [
        (true, &[Forbidden, Overloaded]),
        (is_api, &[InvalidRequest, Unauthenticated]),
        (is_api || ["/healthz", "/readyz"].contains(&route), &[Unavailable]),
        (takes_names, &[InvalidName]),
        (route.contains('{') || writes_sections, &[NotFound]),
        (route.starts_with("/v1/leases/") || writes_sections, &[LeaseNotFound]),
        (
            is_write || is_under(&["log", "events", "snapshot", "changes", "watch"]),
            &[TooLarge],
        ),
        (is_write, &[InvalidJson, OutcomeUnknown]),
        (is_write && !route.ends_with("/renew"), &[IdempotencyMismatch]),
        (writes_sections, &[StaleTerm, InvalidSection]),
        (is_under(&["sections", "txn"]), &[VersionMismatch]),
        (
            method == "PATCH" && writes_sections || route == "/v1/txn",
            &[PatchFailed],
        ),
        (
            is_under(&["sections"]) || is_write && !is_under(&["leases"]),
            &[Conflict],
        ),
        (
            writes_sections || is_write && ["/v1/leases", "/v1/tokens", "/v1/restore"].contains(&route),
            &[QuotaExceeded],
        ),
        (
            is_write && is_under(&["tokens", "restore", "history"])
                || route == "/v1/events"
                || (method, route) == ("DELETE", "/v1/leases"),
            &[UpgradeNeeded],
        ),
        (route == "/v1/changes", &[CursorExpired]),
    ];
    rules
        .into_iter()
        .filter(|(applies, _)| *applies)
        .flat_map(|(_, codes)| codes)
        .copied()
        .collect()
}

pub(super) fn add(method: &str, route: &str, operation: &mut Operation) {
    let mut by_status = BTreeMap::<u16, Vec<Problem>>::new();
    for problem in codes(method, route).into_iter().map(|code| Problem::new(code, "")) {
        by_status.entry(problem.status).or_default().push(problem);
    }
    for (status, problems) in by_status {
        let names = problems
            .iter()
            .filter_map(|problem| serde_json::to_value(problem.code).ok());
        let narrowed = ObjectBuilder::new().property(
            "code",
            ObjectBuilder::new()
                .schema_type(utoipa::openapi::Type::String)
                .enum_values(Some(names)),
        );
        let schema = AllOfBuilder::new()
            .item(Ref::from_schema_name("Problem"))
            .item(narrowed);
        let titles: Vec<&str> = problems.iter().map(|problem| &*problem.title).collect();
        let response = ResponseBuilder::new()
            .description(format!("{}.", titles.join(". ")))
            .content(
                "application/problem+json",
                ContentBuilder::new().schema(Some(schema)).build(),
            );
        operation
            .responses
            .responses
            .insert(status.to_string(), response.into());
    }
}
