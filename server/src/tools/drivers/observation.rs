//! What a driver finds out about a database, and what it can tell a database to do.

use waypost_api::{Address, Position};

/// The result of asking a database for its state.
#[derive(Clone, Debug)]
pub(crate) enum Probe {
    Answered(Box<Observation>),
    /// Nothing listens at its address, so its process has ended.
    Stopped(String),
    /// It did not answer. It may be frozen, busy or out of reach, and so may still take writes.
    Silent(String),
    /// It is alive, and does not let the sidecar in.
    Refused(String),
}

impl Probe {
    pub(crate) fn observation(&self) -> Option<&Observation> {
        match self {
            Self::Answered(observation) => Some(observation),
            _ => None,
        }
    }

    /// Returns why there is no observation.
    pub(crate) fn failure(&self) -> Option<&str> {
        match self {
            Self::Answered(_) => None,
            Self::Stopped(why) | Self::Silent(why) | Self::Refused(why) => Some(why),
        }
    }
}

/// The state of a database that answers.
#[derive(Clone, Debug, Default)]
pub(crate) struct Observation {
    /// Names this run of its process. A database that has restarted may have lost writes.
    pub(crate) run: String,
    pub(crate) uuid: Option<String>,
    pub(crate) replicaset_uuid: Option<String>,
    /// The entry of the vector clock that counts its own writes.
    pub(crate) vclock_id: Option<String>,
    /// The term of its own elections, if it holds any.
    pub(crate) term: Option<u64>,

    /// Whether it takes writes, or would if it had [`Self::min_replicas`].
    pub(crate) is_master: bool,
    /// Whether a command made it master. If not, a master has been writable since it started.
    pub(crate) was_promoted: bool,
    /// Whether it lacks the data to answer reads.
    pub(crate) is_syncing: bool,
    pub(crate) is_empty: bool,
    /// It is `None` while the database loads its data.
    pub(crate) position: Option<Position>,

    /// The address that it is set to replicate from. Several are joined with commas.
    pub(crate) upstream: Option<String>,
    pub(crate) link: Link,
    /// Why the link is down, or what to check.
    pub(crate) link_error: Option<String>,
    pub(crate) lag_seconds: Option<u64>,

    /// The replicas that have acknowledged something lately.
    pub(crate) followers: Vec<Follower>,
    /// The number of followers below which it refuses writes.
    pub(crate) min_replicas: usize,
    /// Whether it has the settings of [`Command::Prepare`].
    pub(crate) is_prepared: bool,
    /// Why its role cannot be managed.
    pub(crate) obstacle: Option<String>,
}

/// The state of a replica's connection to its upstream.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Link {
    #[default]
    Down,
    /// The connection is open, and the upstream has missed its heartbeats.
    Silent,
    Up,
}

#[derive(Clone, Debug)]
pub(crate) struct Follower {
    /// Its UUID, or else its address.
    pub(crate) id: String,
    /// The offset that it has acknowledged.
    pub(crate) offset: u64,
}

/// A change to a database. Each can be repeated, and none outlasts a restart of the database.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Command {
    /// Sets the heartbeats and timeouts that the fence relies on.
    Prepare,
    /// Makes it read-only, with no upstream. Its position is final once this returns.
    Detach,
    /// Makes it writable, with no upstream and no need of replicas.
    Promote,
    /// Makes it a read-only replica of this address.
    Follow(Address),
    /// Starts afresh on a link to this address that has stayed down, unless the database does that by itself.
    Retry(Address),
    /// Closes a silent link, so that it sends no more acknowledgements over that link.
    Reconnect,
    /// Makes it refuse writes while it has fewer followers than this.
    RequireReplicas(usize),
}
