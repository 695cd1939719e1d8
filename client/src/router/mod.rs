//! Routes calls to a sharded storage, in any protocol.
//!
//! The sharding is that of Tarantool's vshard. A key hashes to a *bucket*, as it does to a slot in
//! Redis Cluster. Each bucket lives in one *replicaset*, whose *instances* are one master and its
//! replicas. A [`Router`] takes a call from its bucket to a replicaset, to an instance, and to a
//! connection.
//!
//! The router learns where things are from three sources:
//!
//! - The *view* is a [`Cluster`](waypost_api::Cluster), usually followed from Waypost. It lists the
//!   replicasets, with their instances, masters and buckets, and it may lag behind the storages.
//! - A *redirect* is an instance's refusal of a call, like Redis's `READONLY` or `MOVED`. See
//!   [`Fault`](crate::pool::Fault).
//! - A *check* is the router's own request to an instance, for its role or its buckets. See
//!   [`Storage`].
//!
//! The router trusts redirects and checks over the view, because they come from the storages
//! themselves. It trusts terms over all three. A *term* numbers the failovers of a replicaset, and
//! is not a Raft term. The master of an earlier term is *deposed*: it gets no calls, even if it still
//! says that it is master.

// What the router knows flows one way. Views, redirects and checks change the `ClusterState` under
// a lock. The state publishes a `RoutingTable`, which calls read without a lock. To read the code,
// start with `table`, `call` and `master`.

mod background; // The tasks that run between calls.
mod builder; // Sets the options, and starts a router.
mod call; // One call, with its retries.
mod checks; // Asks instances for their roles and their buckets.
mod handle; // `Router` itself.
mod key; // Hashes a key to its bucket.
mod master; // Decides which instance of a replicaset is master.
mod owners; // Maps a bucket to its replicaset.
mod seeds; // Builds a view without Waypost.
mod shared; // What calls and tasks share.
mod state; // Applies views and bucket redirects.
mod storage; // The trait that the user implements.
mod table; // Picks the instance for a bucket.
mod target; // Reads and corrects the routes for one call.
#[cfg(test)]
mod tests;

pub use self::{
    builder::RouterBuilder,
    call::RoutedCall,
    handle::{Destination, Router, RouterInfo},
    key::{Key, Part, bucket_of},
    storage::{InstanceStatus, Storage},
    table::Mode,
};
