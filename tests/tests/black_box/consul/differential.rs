//! Makes the same changes in Consul and in Waypost, and compares their answers and how their indexes move.

mod agent;
mod keys;
mod native;

use serde_json::{Value, json};

/// The fields of Consul's catalog that Waypost leaves out. `docs/consul.md` lists them.
const LEFT_OUT: [&str; 13] = [
    "CreateIndex",
    "ModifyIndex",
    "Proxy",
    "Connect",
    "ServiceProxy",
    "ServiceConnect",
    "ServiceKind",
    "Definition",
    "Type",
    "TaggedAddresses",
    "ServiceTaggedAddresses",
    "consul-network-segment",
    "consul",
];

/// Takes out what is meant to differ: those fields, a node's id, the fields and checks that are `dropped`, the order of lists, and `null` or
/// `{}` or `[]` for nothing.
fn normalized(value: Value, dropped: &[&str]) -> Value {
    match value {
        Value::Object(fields) => {
            let is_node = fields.contains_key("Datacenter");
            let kept = fields
                .into_iter()
                .filter(|(key, _)| !(LEFT_OUT.iter().chain(dropped).any(|it| it == key) || is_node && key == "ID"));
            let mut fields: Vec<_> = kept.map(|(key, value)| (key, normalized(value, dropped))).collect();
            fields.retain(|(key, value)| {
                !value.is_null() && *value != json!({}) && (*value != json!([]) || !key.ends_with("Tags"))
            });
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            fields.into_iter().collect()
        }
        Value::Array(items) => {
            let mut items: Vec<_> = items.into_iter().map(|item| normalized(item, dropped)).collect();
            items.retain(|item| dropped.iter().all(|id| item["CheckID"] != *id));
            items.sort_by_key(Value::to_string);
            items.into()
        }
        other => other,
    }
}
