//! What makes a topology valid.

use std::{
    collections::{HashMap, hash_map::Entry},
    rc::Rc,
};

use super::{
    ADDRESS, EXTERNAL_ADDRESS, TEXT, ZONE,
    shape::{Errors, Field, Shape, amount, optional, path_to, required, suggestion, text},
};
use crate::{
    json::tree::{members, unquote},
    limits::BUCKETS,
};

const INSTANCE: Shape = Shape::Object(&[ADDRESS, EXTERNAL_ADDRESS, ZONE, optional("uuid", TEXT)]);

const REPLICASET: Shape = Shape::Object(&[
    optional("weight", Shape::Amount),
    optional("master", TEXT),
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
    entries(Some(object)).find(|(key, _)| unquote(key) == name).map(|(_, json)| json)
}

/// The checks that span fields. They skip what has the wrong shape, so that one fault hides no other.
pub(super) fn check_relations(topology: &str, errors: &mut Errors) {
    // Paths are shared, since a long replicaset name would otherwise be held once for each instance.
    let mut first_uses: HashMap<(&str, String), (Rc<str>, String)> = HashMap::new();
    let mut once =
        |what: &'static str, value: Option<String>, base: &Rc<str>, rest: String, errors: &mut Errors| match value
            .map(|value| first_uses.entry((what, value)))
        {
            Some(Entry::Occupied(first)) => errors
                .add(&format!("{base}{rest}"), format!("repeats the {what} at {}{}", first.get().0, first.get().1)),
            Some(Entry::Vacant(unused)) => drop(unused.insert((base.clone(), rest))),
            None => {}
        };
    let caseless = |object, name| field(object, name).and_then(text).map(|text| text.to_lowercase());

    let mut are_all_weightless = None;
    for (name, replicaset) in entries(field(topology, "replicasets")) {
        let path: Rc<str> = path_to("/replicasets", name).into();
        once("uuid", caseless(replicaset, "uuid"), &path, "/uuid".into(), errors);
        let mut names = Vec::new();
        for (name, instance) in entries(field(replicaset, "instances")) {
            let rest = path_to("/instances", name);
            once("instance name", text(name), &path, rest.clone(), errors);
            once("address", caseless(instance, "address"), &path, format!("{rest}/address"), errors);
            once("uuid", caseless(instance, "uuid"), &path, format!("{rest}/uuid"), errors);
            names.push(unquote(name));
        }
        if let Some(master) = field(replicaset, "master")
            .and_then(text)
            .filter(|master| master != "auto" && !names.iter().any(|name| name == master))
        {
            let hint = suggestion(&master, names.iter().map(|name| &**name).chain(["auto"])).unwrap_or_default();
            errors.add(&format!("{path}/master"), format!("must be \"auto\" or an instance of this replicaset{hint}"));
        }
        *are_all_weightless.get_or_insert(true) &= field(replicaset, "weight").and_then(amount) == Some(0.0);
    }
    if are_all_weightless == Some(true) {
        errors.add("/replicasets", "every weight is zero, so no replicaset could hold a bucket");
    }
}
