//! The flags that every client command takes, before or after its name.

use std::{path::PathBuf, time::Duration};

use waypost_api::{Member, Status};
use waypost_client::{Client, ClientBuilder};

use super::{
    flags::{self, Usage},
    output,
};

/// The most times that each endpoint is tried. That is about a second of retries, which is enough for a member that is
/// restarting, and is no long wait after a typo.
const MAX_ROUNDS: u32 = 7;

#[derive(clap::Args)]
#[command(next_help_heading = "Options of client commands")]
pub(super) struct Connect {
    /// The members to try, in this order
    #[arg(
        long,
        global = true,
        env = "WAYPOST_ENDPOINTS",
        value_name = "URL,…",
        value_delimiter = ',',
        default_value = "http://127.0.0.1:7400"
    )]
    pub(super) endpoints: Vec<String>,
    /// A file with the token. WAYPOST_TOKEN may hold the token itself
    #[arg(long, global = true, env = "WAYPOST_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The authorities of the members' certificates, in PEM, for a client or a member [default: the system's]
    #[arg(long, global = true, env = "WAYPOST_TLS_CA", value_name = "FILE")]
    pub(super) tls_ca: Option<PathBuf>,
    /// How long a request may take over all its attempts
    #[arg(long, global = true, env = "WAYPOST_REQUEST_TIMEOUT", value_name = "DURATION", value_parser = flags::duration, default_value = "10s")]
    request_timeout: Duration,
    /// Use only the given endpoints, as behind a proxy, and do not learn the other members
    #[arg(long, global = true, env = "WAYPOST_NO_DISCOVERY", value_parser = clap::builder::BoolishValueParser::new())]
    no_discovery: bool,
    /// Print JSON
    #[arg(long, global = true)]
    pub(super) json: bool,
}

/// Reads the token from the environment. No flag takes a token, because other users can see a command line.
fn token_variable() -> Option<std::ffi::OsString> {
    std::env::var_os("WAYPOST_TOKEN").filter(|token| !token.is_empty())
}

impl Connect {
    pub(super) fn has_token(&self) -> bool {
        self.token_file.is_some() || token_variable().is_some()
    }

    pub(super) fn builder(&self, endpoints: &[String]) -> ClientBuilder {
        let builder = Client::builder(endpoints)
            .shuffle(false)
            .discover(!self.no_discovery)
            .timeout(self.request_timeout)
            .rounds(MAX_ROUNDS);
        let builder = match (&self.token_file, token_variable()) {
            (Some(path), _) => builder.token_file(path),
            (None, Some(token)) => builder.token(token.to_string_lossy()),
            (None, None) => builder,
        };
        match &self.tls_ca {
            Some(path) => builder.tls_ca(path),
            None => builder,
        }
    }

    pub(super) fn client(&self) -> Result<Client, Usage> {
        self.builder(&self.endpoints)
            .build()
            .map_err(|error| Usage(error.to_string()))
    }

    /// Prints `answer` with `--json`, and otherwise `line`.
    pub(super) fn print(&self, answer: &impl serde::Serialize, line: impl std::fmt::Display) -> anyhow::Result<()> {
        if self.json {
            output::json(answer)
        } else {
            output::line(line)
        }
    }

    /// Builds a client that tries `member` once, at its own URL.
    pub(super) fn client_of(&self, member: &Member) -> Option<Client> {
        self.builder(std::slice::from_ref(&member.url))
            .rounds(1)
            .discover(false)
            .build()
            .ok()
    }

    /// Asks `member` for its status, once. Returns `None` if it does not answer, or if another member answers at its
    /// URL.
    pub(super) async fn status_of(&self, member: &Member) -> Option<Status> {
        self.client_of(member)?
            .status()
            .await
            .ok()
            .filter(|status| status.name == member.name)
    }

    /// Builds a client that retries for as long as the timeout allows, for a command that runs unattended.
    pub(super) fn retrying_client(&self) -> Result<Client, Usage> {
        self.builder(&self.endpoints)
            .rounds(u32::MAX)
            .build()
            .map_err(|error| Usage(error.to_string()))
    }
}
