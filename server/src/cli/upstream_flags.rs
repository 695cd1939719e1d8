//! The flags that `relay` and `agent` share.

use std::path::PathBuf;

use waypost_api::{Epoch, Prefix};

use super::{
    connect::Connect,
    flags::{self, Usage},
    server_flags::ServerFlags,
};
use crate::{limits::PREFIXES, net::Security, relay::RelayConfig};

#[derive(clap::Args)]
pub(super) struct UpstreamFlags {
    /// The members or relays to follow, in this order
    #[arg(
        long,
        env = "WAYPOST_UPSTREAM",
        value_name = "URL,…",
        value_delimiter = ',',
        required = true
    )]
    pub(super) upstream: Vec<String>,
    /// Hold only what is under this prefix. It may be repeated [default: everything]
    #[arg(long, env = "WAYPOST_PREFIX", value_name = "PREFIX")]
    prefix: Vec<Prefix>,
    /// Follow the newly founded group with this epoch, although it lacks data that the copy has
    #[arg(long, env = "WAYPOST_ACCEPT_EPOCH", value_name = "EPOCH", value_parser = flags::epoch)]
    accept_epoch: Option<Epoch>,
}

impl UpstreamFlags {
    /// Checks the flags, and describes the relay `name`, which listens as `server` says.
    pub(super) fn relay(
        self,
        connect: &Connect,
        server: &ServerFlags,
        name: String,
        data_dir: Option<PathBuf>,
    ) -> anyhow::Result<(RelayConfig, Security)> {
        let Self {
            upstream,
            prefix: prefixes,
            accept_epoch: accepted_epoch,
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
        Ok((config, security))
    }
}
