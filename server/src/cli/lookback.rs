//! The flags and the warnings that `log` and `events` share.

use std::time::{Duration, SystemTime};

use waypost_api::Prefix;

use super::{flags, output};
use crate::limits::MAX_LOG_COMMITS;

#[derive(clap::Args)]
pub(super) struct Lookback {
    /// Only what is under these prefixes [default: everything]
    #[arg(value_name = "PREFIX")]
    pub(super) prefixes: Vec<Prefix>,
    /// Only what is younger than this, such as 1h
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    pub(super) since: Option<Duration>,
    /// The most to show
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(u32).range(1..=MAX_LOG_COMMITS as i64))]
    pub(super) limit: u32,
    /// Read one member's copy, with or without a quorum
    #[arg(long)]
    pub(super) local: bool,
}

/// Says that a limit has left records out. `shown` is how many it let through.
pub(super) fn warn_of_limit(shown: usize) {
    output::notify(&format!("these are the newest {shown}; --limit or a prefix shows more"));
}

/// Says that the range reaches further back than what is kept. `oldest` is the time of the oldest record that is shown.
pub(super) fn warn_of_cut(kept_since: SystemTime, oldest: Option<SystemTime>) {
    let oldest = oldest.map(|time| format!("; the oldest here is from {}", output::time(time)));
    output::notify(&format!(
        "this is incomplete: records up to {} may no longer be kept{}",
        output::time(kept_since),
        oldest.unwrap_or_default()
    ));
}
