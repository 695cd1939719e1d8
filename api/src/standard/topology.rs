//! What makes a topology valid.

use std::{
    collections::{HashMap, hash_map::Entry},
    rc::Rc,
};

use super::{
    fields::{ADDRESS, EXTERNAL_ADDRESS, TEXT, ZONE},
    shape::{Errors, Field, Shape, amount, optional, path_to, required, suggestion, text},
};
use crate::{
    json::tree::{members, unquote},
    limits::BUCKETS,
};

const INSTANCE: Shape = Shape::Object(&[ADDRESS, EXTERNAL_ADDRESS, ZONE, optional("uuid", TEXT)]);

const FAILOVER: Shape = Shape::Object(&[
    required("mode", Shape::OneOf(&["auto", "manual"])),
    // Replicas acknowledge once a second, so a lower bound could not be measured.
    optional("max_lag_ms", Shape::Whole(3_000, 600_000)),
    optional("cooldown_ms", Shape::Whole(0, 86_400_000)),
]);

const REPLICASET: Shape = Shape::Object(&[
    optional("weight", Shape::Amount),
    optional("master", TEXT),
    optional("failover", FAILOVER),
    optional("uuid", TEXT),
    required("instances", Shape::Map(&Shape::Segment, &INSTANCE)),
]);

pub(super) const FIELDS: &[Field] = &[
    optional("bucket_count", Shape::Whole(1, BUCKETS as u64)),
    optional("zones", Shape::Map(&TEXT, &Shape::Map(&TEXT, &Shape::Amount))),
    required("replicasets", Shape::Map(&Shape::Segment, &REPLICASET)),
];

/// The members of `json`, or none if it is not an object.
fn entries(json: Option<&str>) -> impl Iterator<Item = (&str, &str)> {
    members(json.filter(|json| json.starts_with('{')).unwrap_or("{}"))
}

fn field<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    entries(Some(object))
        .find(|(key, _)| unquote(key) == name)
        .map(|(_, json)| json)
}

/// Where each value that must be unique was first used, by its kind and the value.
///
/// A place is a replicaset's path and the rest of the path. The first part is shared, because a long
/// replicaset name would otherwise be held once for each instance.
#[derive(Default)]
struct FirstUses(HashMap<(&'static str, String), (Rc<str>, String)>);

impl FirstUses {
    /// Records that `value`, if there is one, is used at `base` followed by `rest`. A second use is an error.
    fn record(&mut self, what: &'static str, value: Option<String>, base: &Rc<str>, rest: String, errors: &mut Errors) {
        let Some(value) = value else { return };
        match self.0.entry((what, value)) {
            Entry::Occupied(first) => {
                let (first_base, first_rest) = first.get();
                errors.add(
                    &format!("{base}{rest}"),
                    format!("repeats the {what} at {first_base}{first_rest}"),
                );
            }
            Entry::Vacant(unused) => {
                unused.insert((base.clone(), rest));
            }
        }
    }
}

/// Runs the checks that span several fields. They skip any part that has the wrong shape, so that one
/// fault hides no other.
pub(super) fn check_relations(topology: &str, errors: &mut Errors) {
    let mut first_uses = FirstUses::default();
    let caseless = |object, name| field(object, name).and_then(text).map(|text| text.to_lowercase());

    let mut has_replicasets = false;
    let mut has_weight = false;
    for (name, replicaset) in entries(field(topology, "replicasets")) {
        let path: Rc<str> = path_to("/replicasets", name).into();
        first_uses.record("uuid", caseless(replicaset, "uuid"), &path, "/uuid".into(), errors);
        let mut names = Vec::new();
        for (name, instance) in entries(field(replicaset, "instances")) {
            let rest = path_to("/instances", name);
            first_uses.record("instance name", text(name), &path, rest.clone(), errors);
            first_uses.record(
                "address",
                caseless(instance, "address"),
                &path,
                format!("{rest}/address"),
                errors,
            );
            first_uses.record(
                "uuid",
                caseless(instance, "uuid"),
                &path,
                format!("{rest}/uuid"),
                errors,
            );
            names.push(unquote(name));
        }
        if let Some(master) = field(replicaset, "master").and_then(text)
            && master != "auto"
            && !names.iter().any(|name| *name == master)
        {
            let hint = suggestion(&master, names.iter().map(|name| &**name).chain(["auto"])).unwrap_or_default();
            errors.add(
                &format!("{path}/master"),
                format!("must be \"auto\" or an instance of this replicaset{hint}"),
            );
        }
        has_replicasets = true;
        has_weight |= field(replicaset, "weight").and_then(amount) != Some(0.0);
    }
    if has_replicasets && !has_weight {
        errors.add(
            "/replicasets",
            "every weight is zero, so no replicaset could hold a bucket",
        );
    }
}
