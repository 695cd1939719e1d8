//! The headers that many routes share.

use utoipa::openapi::{HeaderBuilder, ObjectBuilder, RefOr, Type, path::Operation};

pub(super) fn add(method: &str, route: &str, operation: &mut Operation) {
    for parameter in operation.parameters.iter_mut().flatten() {
        let RefOr::T(parameter) = parameter else { continue };
        let meaning = match &*parameter.name {
            "Idempotency-Key" => "A repeat of the request with this key gets the first outcome, from any member.",
            "If-Match" => "Only if the section has this `ETag`, or with `*` exists.",
            "If-None-Match" if method == "GET" => "Answers 304 if the section has this `ETag`.",
            "If-None-Match" => "`*`: only if the section is absent.",
            _ => continue,
        };
        parameter.description = Some(meaning.into());
    }
    for (status, response) in &mut operation.responses.responses {
        let RefOr::T(response) = response else { continue };
        let writes_sections = method != "GET" && (route.starts_with("/v1/sections/") || route == "/v1/txn");
        let cursor = ("Waypost-Cursor", "The state that this answer is of.");
        let leader = (
            "Waypost-Leader",
            "The leader's URL, if this member forwarded the write.",
        );
        let headers = match &**status {
            "200" if writes_sections => vec![cursor, leader],
            "200" if route.starts_with("/v1") => vec![cursor],
            "429" | "503" => vec![("Retry-After", "Seconds to wait. This attempt did not apply.")],
            _ => continue,
        };
        for (name, meaning) in headers {
            let header = HeaderBuilder::new().schema(Some(ObjectBuilder::new().schema_type(Type::String)));
            response
                .headers
                .insert(name.into(), header.description(Some(meaning)).build().into());
        }
    }
}
