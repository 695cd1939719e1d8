//! Views: what standard sections add up to. The server and the client compute them with this same
//! code, from the sections alone.

mod buckets;
mod cluster;
mod cluster_inputs;
mod cluster_query;
mod instance_alerts;
mod master;
mod master_tracker;
mod patch;
mod query;
mod rollout;
mod service;
mod summary;
#[cfg(test)]
mod tests;
mod tracker;

pub use self::{
    cluster::{Alert, AlertCode, Cluster, ClusterList, Instance, MasterSource, Replicaset},
    cluster_query::ClusterQuery,
    master_tracker::MasterTracker,
    patch::ViewPatch,
    query::ViewQuery,
    rollout::{FailedAck, Rollout, RolloutQuery, StagedRollout},
    service::{Endpoint, Service, ServiceList, ServiceQuery},
    summary::{ClusterSummary, ServiceSummary, Summary},
    tracker::ViewTracker,
};
