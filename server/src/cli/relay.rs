//! `waypost relay`

use std::{convert::Infallible, path::PathBuf};

use waypost_api::{Epoch, Prefix};

use super::{
    connect::Connect,
    flags::{self, Usage},
    server_flags::ServerFlags,
};
use crate::{limits::PREFIXES, net::Security, node::run_relay, relay::RelayConfig};

#[derive(clap::Args)]
#[command(after_help = "It follows upstream with --token-file, which must be able to read all that it holds.")]
pub(super) struct Relay {
    /// The members or relays to follow, in this order
    #[arg(
        long,
        env = "WAYPOST_UPSTREAM",
        value_name = "URL,…",
        value_delimiter = ',',
        required = true
    )]
    upstream: Vec<String>,
    /// Hold only what is under this prefix. It may be repeated [default: everything]
    #[arg(long, env = "WAYPOST_PREFIX", value_name = "PREFIX")]
    prefix: Vec<Prefix>,
    /// Where to keep a copy, to start from while upstream is down
    #[arg(long, env = "WAYPOST_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// Follow the newly founded group with this epoch, although it lacks data that the copy has
    #[arg(long, env = "WAYPOST_ACCEPT_EPOCH", value_name = "EPOCH", value_parser = flags::epoch)]
    accept_epoch: Option<Epoch>,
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
            prefix: prefixes,
            data_dir,
            accept_epoch: accepted_epoch,
            name,
            server,
        } = self;
        let exposed = server.public_address().filter(|_| !server.insecure);
        let may_be_open = exposed.is_none();
        if let Some(address) = exposed
            && !connect.has_token()
        {
            let why = "is not a loopback address, and anybody who reaches it could write to a group with no tokens";
            return Err(Usage(format!(
                "{address} {why}; pass --token-file, or --insecure to accept that"
            ))
            .into());
        }
        // A service's prefix also needs that of its drains.
        if prefixes.len() > PREFIXES / 2 {
            return Err(Usage(format!(
                "a relay holds at most {} prefixes; use wider ones",
                PREFIXES / 2
            ))
            .into());
        }
        let upstream = connect.builder(&upstream).rounds(1);
        upstream.clone().build().map_err(|error| Usage(error.to_string()))?;
        let security = Security::load(None, None, server.tls(connect.tls_ca.clone(), None))?;
        let config = RelayConfig {
            name,
            upstream,
            prefixes,
            data_dir,
            may_be_open,
            accepted_epoch,
        };
        run_relay(config, server.frontend(), security, || server.start_logging())
    }
}
