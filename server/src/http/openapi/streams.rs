//! The events that each stream can send.

use utoipa::openapi::{ContentBuilder, ObjectBuilder, OneOfBuilder, Ref, RefOr, Type, path::Operation};

use crate::http::events::CONTENT_TYPE;

/// Each kind, with the schema of its data.
fn events(route: &str) -> &'static [(&'static str, &'static str)] {
    match route {
        "/v1/watch" => &[
            ("snapshot", "SnapshotPage"),
            ("commit", "Commit"),
            ("progress", "Progress"),
            ("bye", "Bye"),
        ],
        "/v1/services"
        | "/v1/clusters"
        | "/v1/services/{service}"
        | "/v1/clusters/{cluster}"
        | "/v1/rollouts/{name}" => &[("view", "ViewAnswer"), ("progress", "Progress"), ("bye", "Bye")],
        "/v1/members" => &[("members", "Members"), ("bye", "Bye")],
        _ => &[],
    }
}

/// OpenAPI 3.1 has no word for a stream, so the schema is that of one event, with its data parsed.
pub(super) fn add(route: &str, operation: &mut Operation) {
    let (events @ [_, ..], Some(RefOr::T(success))) = (events(route), operation.responses.responses.get_mut("200"))
    else {
        return;
    };
    let schema = events.iter().fold(OneOfBuilder::new(), |schema, &(kind, data)| {
        let event = ObjectBuilder::new()
            .title(Some(kind))
            .property(
                "event",
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some([kind])),
            )
            .property("id", Ref::from_schema_name("Cursor"))
            .property("data", Ref::from_schema_name(data));
        schema.item(event.required("event").required("data"))
    });
    success.content.insert(
        CONTENT_TYPE.into(),
        ContentBuilder::new().schema(Some(schema)).build().into(),
    );
}
