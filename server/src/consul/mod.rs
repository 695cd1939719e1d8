//! Consul's HTTP API: the catalog, health, keys, sessions, status and blocking queries.
//!
//! Its requests arrive on a listener of their own, and pass the same checks as those of Waypost's API. `routes.rs` is the
//! place to start reading. A relay answers reads itself, and forwards the rest to a member.

mod call;
mod catalog;
mod fields;
mod kv;
mod params;
mod reads;
mod refusals;
mod register;
mod routes;
mod services;
mod sessions;
pub(crate) mod shapes;
mod status;

pub(crate) use self::{
    call::{Call, ConsulConfig, Node, empty_response, json_response},
    fields::Fields,
    params::secret,
    refusals::{refusal, unsupported},
    routes::{AgentRoutes, ConsulApi},
    services::ServiceDefinition,
};
