//! Views: what standard sections add up to. The server and the client compute them with this same
//! code, from the sections alone.

mod buckets;
mod cluster;
mod master;
mod rollout;
mod service;
#[cfg(test)]
mod tests;

use serde::de::DeserializeOwned;

pub use self::{
    cluster::{Alert, AlertCode, Cluster, ClusterList, ClusterQuery, Instance, MasterSource, Replicaset},
    rollout::{FailedAck, Rollout, RolloutQuery},
    service::{Endpoint, Service, ServiceList, ServiceQuery},
};
use crate::{Name, NameError, Prefixes, Section};

/// Names a view, and computes it.
///
/// ```
/// # use waypost_api::{Section, ServiceQuery, ViewQuery};
/// let section = Section::new("services/api/a1".parse()?, 1, r#"{"address":"10.0.0.5:80"}"#.parse()?);
/// let service = ServiceQuery::new("api")?.compute([&section]);
/// assert_eq!(service.endpoints[0].address.port(), 80);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub trait ViewQuery: sealed::Sealed {
    /// The view.
    type View;

    /// Where its sections are.
    fn prefixes(&self) -> Prefixes;

    /// Computes it. The order of `sections` does not matter, and others among them do no harm.
    fn compute<'a>(&self, sections: impl IntoIterator<Item = &'a Section>) -> Self::View;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::ServiceQuery {}
    impl Sealed for super::ClusterQuery {}
    impl Sealed for super::RolloutQuery {}
}

/// Checks the name of a service or a cluster.
fn segment(text: &str) -> Result<String, NameError> {
    Name::check_segment(text).map(|()| text.into())
}

fn prefixes(names: impl IntoIterator<Item = String>) -> Prefixes {
    names.into_iter().map(|name| Name::trusted(&name).into()).collect()
}

/// The server has checked the value. One that still does not parse is left out of the view.
fn read<T: DeserializeOwned>(section: &Section) -> Option<T> {
    section.value.decode().ok()
}
