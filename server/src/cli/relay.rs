//! `waypost relay`

use std::{convert::Infallible, path::PathBuf};

use super::{connect::Connect, flags, server_flags::ServerFlags, upstream_flags::UpstreamFlags};
use crate::node::run_relay;

#[derive(clap::Args)]
#[command(after_help = "It follows upstream with --token-file, which must be able to read all that it holds.")]
pub(super) struct Relay {
    #[command(flatten)]
    upstream: UpstreamFlags,
    /// Where to keep a copy, to start from while upstream is down
    #[arg(long, env = "WAYPOST_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// This relay's name
    #[arg(long, env = "WAYPOST_NAME", default_value = "relay", value_parser = flags::member_name)]
    name: String,
    #[command(flatten)]
    server: ServerFlags,
}

impl Relay {
    pub(super) fn run(self, connect: &Connect) -> anyhow::Result<Infallible> {
        let Self {
            upstream,
            data_dir,
            name,
            server,
        } = self;
        let (config, security) = upstream.relay(connect, &server, name, data_dir)?;
        run_relay(config, None, server.frontend(), security, || server.start_logging())
    }
}
