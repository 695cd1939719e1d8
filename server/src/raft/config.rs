//! This member's Raft settings, and their translation into openraft's.

use std::time::Duration;

use openraft::{Config, SnapshotPolicy};

use crate::{limits::STALL_TIMEOUT, storage::Retention};

#[derive(Clone)]
pub(crate) struct RaftConfig {
    pub(crate) election_timeout: Duration,
    /// The log is purged each time that this many entries have been applied.
    pub(crate) log_entries: u64,
    /// The limit on the size of the stored data, which this member writes into its entries while it leads.
    pub(crate) quota_bytes: u64,
    pub(crate) retention: Retention,
}

impl RaftConfig {
    /// Returns how long the disk may take over one write. An operator who allows slow heartbeats allows a slow disk too.
    pub(super) fn stall_timeout(&self) -> Duration {
        STALL_TIMEOUT.max(5 * self.election_timeout)
    }

    pub(super) fn for_openraft(&self) -> anyhow::Result<Config> {
        let election_ms = self.election_timeout.as_millis() as u64;
        let config = Config {
            // A follower starts an election after it has heard from no leader for `election_timeout_max`, plus a random
            // time between `election_timeout_min` and `election_timeout_max`.
            election_timeout_min: election_ms / 2,
            election_timeout_max: election_ms,
            heartbeat_interval: election_ms / 6,
            enable_pre_vote: Some(true),
            // A leader that restarts must be elected again. If it went on leading in its old term, it could reuse the
            // id of an entry that it had not synced.
            enable_leader_restore: Some(false),
            // A leader without a quorum pauses its heartbeats at this interval, so that the others can elect a new one.
            quorum_loss_probe_interval: Some(3 * election_ms),
            // openraft's policies count entries and not bytes, so `purge.rs` decides when to purge.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            // The leader retries quickly, so that a member that comes back hears from it before starting an election.
            backoff: Some("10ms 20ms 40ms ...200ms".into()),
            ..Config::default()
        };
        Ok(config.validate()?)
    }
}
