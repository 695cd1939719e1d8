//! The fields that each kind of standard section may have. A topology's are in `topology.rs`.

use super::{
    InstanceRole, Report,
    shape::{Errors, Field, Shape, optional, required},
};
use crate::{
    Json,
    json::tree::{members, unquote},
};

pub(super) const TEXT: Shape = Shape::Text;
const COUNT: Shape = Shape::Whole(0, u64::MAX);
const SRV_NUMBER: Shape = Shape::Whole(0, u16::MAX as u64);
pub(super) const ADDRESS: Field = required("address", Shape::Address);
pub(super) const EXTERNAL_ADDRESS: Field = optional("external_address", Shape::Address);
pub(super) const ZONE: Field = optional("zone", TEXT);

pub(super) const REGISTRATION: &[Field] = &[
    ADDRESS,
    EXTERNAL_ADDRESS,
    optional("priority", SRV_NUMBER),
    optional("weight", SRV_NUMBER),
    ZONE,
    optional("tags", Shape::List(&TEXT)),
    optional("tls", Shape::Boolean),
    optional("healthy", Shape::Boolean),
    optional("detail", TEXT),
    optional("consul", Shape::Object(CONSUL_SERVICE)),
];
/// What a registration through Consul's API has beyond Waypost's own fields.
const CONSUL_SERVICE: &[Field] = &[
    required("id", TEXT),
    required("node", TEXT),
    required("node_address", TEXT),
    optional("address", TEXT),
    optional("warning_weight", SRV_NUMBER),
    optional("tag_override", Shape::Boolean),
    optional("checks", Shape::List(&Shape::Object(CONSUL_CHECK))),
];
const CONSUL_CHECK: &[Field] = &[
    required("id", TEXT),
    required("name", TEXT),
    required("status", Shape::OneOf(&["passing", "warning", "critical"])),
    optional("notes", TEXT),
    optional("output", TEXT),
    optional("of_node", Shape::Boolean),
];
pub(super) const DRAIN: &[Field] = &[optional("reason", TEXT)];
pub(super) const REPORT: &[Field] = &[
    required("replicaset", Shape::Segment),
    ADDRESS,
    required("role", Shape::OneOf(&["master", "replica", "unknown"])),
    optional("term", COUNT),
    EXTERNAL_ADDRESS,
    ZONE,
    optional("state", Shape::OneOf(&["up", "syncing", "down"])),
    optional("detail", TEXT),
    optional("uuid", TEXT),
    optional("replicaset_uuid", TEXT),
    optional("position", Shape::Object(POSITION)),
    optional("lag", COUNT),
    optional("upstream", Shape::Address),
    optional("replica_lags", Shape::Map(&TEXT, &COUNT)),
    optional("blocked", TEXT),
    SIDECAR,
];
const POSITION: &[Field] = &[
    required("lineage", TEXT),
    required("offset", COUNT),
    optional("vclock", Shape::Map(&TEXT, &COUNT)),
    optional("parent_lineage", TEXT),
    optional("parent_offset", COUNT),
];
/// What sidecars tell each other. It is free-form, so that they can be upgraded apart from the members.
const SIDECAR: Field = optional("sidecar", Shape::Map(&TEXT, &Shape::Any));
pub(super) const CLAIM: &[Field] = &[required("instance", Shape::Segment), SIDECAR];
pub(super) const BUCKETS: &[Field] = &[required("ranges", Shape::List(&Shape::BucketRange))];
pub(super) const ACK: &[Field] = &[required("version", COUNT), optional("error", TEXT)];

/// Lets a registration through Consul's API have no address, since a service there needs no port. Views leave it out.
pub(super) fn allow_no_port(registration: &Json, errors: &mut Errors) {
    let keys = || members(registration.as_str()).map(|(key, _)| unquote(key));
    let is_object = registration.as_str().starts_with('{');
    if is_object && keys().any(|key| key == "consul") && keys().all(|key| key != "address") {
        errors.0.retain(|error| error.path != "/address");
    }
}

/// Checks that a report has a role exactly when its instance is up. So a reader that goes by the role alone never uses
/// an instance that cannot serve.
pub(super) fn check_role_and_state(report: &Json, errors: &mut Errors) {
    if errors.0.is_empty()
        && let Ok(report) = report.decode::<Report>()
        && report.is_up() == (report.role == InstanceRole::Unknown)
    {
        let rule = r#"must be "unknown" if the state is syncing or down, and otherwise "master" or "replica""#;
        errors.add("/role", rule);
    }
}
