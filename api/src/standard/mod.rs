//! Standard sections: the names that Waypost gives a meaning, their values, and their checks.

mod fields;
mod replication;
mod shape;
#[cfg(test)]
mod tests;
mod topology;
mod values;

pub use self::replication::{Failover, FailoverMode, InstanceState, Position};
use self::shape::{Errors, Shape};
pub use self::values::{
    Ack, Buckets, Claim, DeclaredInstance, DeclaredReplicaset, Drain, InstanceRole, Registration, Report, Topology,
    Zones,
};
use crate::{FieldError, Json};

/// The kind of section that a standard name stands for, with the name's variable segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each field is the segment of that name")]
pub enum Standard<'a> {
    /// `services/{service}/{id}` holds a [`Registration`].
    Registration { service: &'a str, id: &'a str },
    /// `drains/{service}/{id}` holds a [`Drain`].
    Drain { service: &'a str, id: &'a str },
    /// `clusters/{cluster}/topology` holds a [`Topology`].
    Topology { cluster: &'a str },
    /// `clusters/{cluster}/instances/{instance}` holds a [`Report`].
    Report { cluster: &'a str, instance: &'a str },
    /// `clusters/{cluster}/leaders/{replicaset}` holds a [`Claim`].
    Claim { cluster: &'a str, replicaset: &'a str },
    /// `clusters/{cluster}/buckets/{replicaset}` holds [`Buckets`].
    Buckets { cluster: &'a str, replicaset: &'a str },
    /// `acks/{section}/{subscriber}` holds an [`Ack`]. The section's name may have slashes.
    Ack { section: &'a str, subscriber: &'a str },
    /// `schemas/{prefix}` holds a JSON Schema for the free-form sections under the prefix. Only a
    /// member can check one.
    Schema { prefix: &'a str },
    /// Any other name under those prefixes, which holds nothing. `expected` lists the right forms.
    #[non_exhaustive]
    Misnamed { expected: &'static str },
}

impl<'a> Standard<'a> {
    /// The first segments of all standard names, in order.
    #[doc(hidden)]
    pub const ROOTS: [&'static str; 5] = ["acks", "clusters", "drains", "schemas", "services"];

    /// Classifies `name`. Returns `None` for a free-form name.
    pub fn of(name: &'a str) -> Option<Self> {
        let mut segments = name.split('/');
        let misnamed = |expected| Self::Misnamed { expected };
        Some(match std::array::from_fn(|_| segments.next()) {
            [Some("services"), Some(service), Some(id), None, _] => Self::Registration { service, id },
            [Some("services"), ..] => misnamed("services/{service}/{id}"),
            [Some("drains"), Some(service), Some(id), None, _] => Self::Drain { service, id },
            [Some("drains"), ..] => misnamed("drains/{service}/{id}"),
            [Some("clusters"), Some(cluster), Some("topology"), None, _] => Self::Topology { cluster },
            [Some("clusters"), Some(cluster), Some("instances"), Some(instance), None] => {
                Self::Report { cluster, instance }
            }
            [Some("clusters"), Some(cluster), Some("leaders"), Some(replicaset), None] => {
                Self::Claim { cluster, replicaset }
            }
            [Some("clusters"), Some(cluster), Some("buckets"), Some(replicaset), None] => {
                Self::Buckets { cluster, replicaset }
            }
            [Some("clusters"), ..] => misnamed(
                "clusters/{cluster}/ and then topology, instances/{instance}, leaders/{replicaset} or buckets/{replicaset}",
            ),
            [Some("acks"), ..] => match name.strip_prefix("acks/").and_then(|rest| rest.rsplit_once('/')) {
                Some((section, subscriber)) => Self::Ack { section, subscriber },
                None => misnamed("acks/{section}/{subscriber}"),
            },
            [Some("schemas"), ..] => name
                .strip_prefix("schemas/")
                .map_or(misnamed("schemas/{prefix}"), |prefix| Self::Schema { prefix }),
            _ => return None,
        })
    }

    /// Checks `value` as the value of this name, and returns every fault, up to 1,000. Unknown
    /// fields are faults.
    ///
    /// These are the rules for a new write. A value that an earlier release stored may break them, and still reads.
    ///
    /// ```
    /// # use waypost_api::Standard;
    /// let errors = Standard::of("services/api/a1").unwrap().check(&r#"{"adress":"a:1"}"#.parse()?);
    /// assert_eq!(errors[0].path, "/adress");
    /// assert_eq!(errors[0].message, r#"unknown field; did you mean "address"?"#);
    /// # Ok::<(), waypost_api::JsonError>(())
    /// ```
    pub fn check(self, value: &Json) -> Vec<FieldError> {
        let fields = match self {
            Self::Registration { .. } => fields::REGISTRATION,
            Self::Drain { .. } => fields::DRAIN,
            Self::Topology { .. } => topology::FIELDS,
            Self::Report { .. } => fields::REPORT,
            Self::Claim { .. } => fields::CLAIM,
            Self::Buckets { .. } => fields::BUCKETS,
            Self::Ack { .. } => fields::ACK,
            Self::Schema { prefix } if prefix.contains('*') => {
                let message = "* is no wildcard in a schema's name; a schema judges everything under its prefix";
                return vec![FieldError::new("", message)];
            }
            Self::Schema { .. } => return Vec::new(),
            Self::Misnamed { expected } => {
                return vec![FieldError::new(
                    "",
                    format!("a name under this prefix must be {expected}"),
                )];
            }
        };
        let mut errors = Errors::default();
        Shape::Object(fields).check("", value.as_str(), &mut errors);
        match self {
            Self::Topology { .. } => topology::check_relations(value.as_str(), &mut errors),
            Self::Registration { .. } => fields::allow_no_port(value, &mut errors),
            Self::Report { .. } => fields::check_role_and_state(value, &mut errors),
            _ => {}
        }
        errors.0
    }
}
