//! Consul's HTTP API for finding services: the catalog, health, status and blocking queries.
//!
//! Its requests arrive on a listener of their own, and pass the same checks as those of Waypost's API.

mod catalog;
mod params;
mod refusals;
mod routes;
mod shapes;

pub(crate) use self::{params::secret, refusals::refusal, routes::ConsulApi};
