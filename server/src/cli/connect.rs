//! The flags that every client command takes, before or after its name.

use std::{path::PathBuf, time::Duration};

use waypost_api::{Member, Status};
use waypost_client::{Client, ClientBuilder};

use super::flags::{self, Usage};

/// About a second of retries: enough for a member that is restarting, and no long wait at a typo.
const ROUNDS: u32 = 7;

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

/// It has no flag, since other users can see a command line.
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
            .rounds(ROUNDS);
        let builder = match (&self.token_file, token_variable()) {
            (Some(path), _) => builder.token_file(path),
            (None, Some(token)) => builder.token(token.to_string_lossy()),
            (None, None) => builder,
        };
        self.tls_ca.iter().fold(builder, ClientBuilder::tls_ca)
    }

    pub(super) fn client(&self) -> Result<Client, Usage> {
        self.builder(&self.endpoints).build().map_err(|error| Usage(error.to_string()))
    }

    /// The answer for programs, or the line for people.
    pub(super) fn print(&self, answer: &impl serde::Serialize, line: impl std::fmt::Display) -> anyhow::Result<()> {
        if self.json { super::output::json(answer) } else { super::output::line(line) }
    }

    /// Asks one member, once.
    pub(super) async fn status_of(&self, member: &Member) -> Option<Status> {
        let client = self.builder(std::slice::from_ref(&member.url)).rounds(1).discover(false).build().ok()?;
        client.status().await.ok().filter(|status| status.name == member.name)
    }

    /// For a command that runs unattended, and so tries for as long as the timeout allows.
    pub(super) fn patient_client(&self) -> Result<Client, Usage> {
        self.builder(&self.endpoints).rounds(u32::MAX).build().map_err(|error| Usage(error.to_string()))
    }
}

/// The options that every command that writes takes.
#[derive(clap::Args)]
pub(super) struct WriteFlags {
    /// Only if the section is at this version; 0 means absent
    #[arg(long, value_name = "N")]
    if_version: Option<u64>,
    /// Raise the name's fence to this term. A fenced name refuses a lower term, or none
    #[arg(long, value_name = "N")]
    term: Option<u64>,
    /// Drop the name's fence
    #[arg(long)]
    clear_fence: bool,
    /// Let a topology change its bucket_count
    #[arg(long)]
    force: bool,
    /// Say why, for the section's history
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Check everything and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl WriteFlags {
    /// Sends `write`, and says what became of `name`.
    pub(super) async fn send(
        &self,
        connect: &Connect,
        name: &str,
        mut write: waypost_client::Write,
    ) -> anyhow::Result<()> {
        if let Some(version) = self.if_version {
            write = write.if_version(version);
        }
        if let Some(note) = &self.note {
            write = write.note(note);
        }
        if let Some(term) = self.term {
            write = write.term(term);
        }
        if self.clear_fence {
            write = write.clear_fence();
        }
        if self.force {
            write = write.force();
        }
        if self.dry_run {
            write = write.dry_run();
        }
        let written = write.await.inspect_err(|error| explain(connect, error))?;
        if connect.json {
            return super::output::json(&written);
        }
        let lines = match (&written.changes, written.version, written.changed) {
            (Some(changes), _, true) => {
                changes.iter().map(|change| format!("would {}", super::output::change(change))).collect()
            }
            (_, Some(version), true) => vec![format!("{name} is now at version {version}")],
            (_, Some(version), false) => vec![format!("{name} is unchanged, at version {version}")],
            (_, None, true) => vec![format!("deleted {name} in commit {}", written.cursor.commit())],
            (_, None, false) => vec![format!("there is no {name} to delete")],
        };
        lines.iter().try_for_each(super::output::line)
    }
}

/// Lists each fault of an invalid section, of which the error's own line has only the first.
pub(super) fn explain(connect: &Connect, error: &waypost_client::Error) {
    match error {
        waypost_client::Error::Refused(problem) if connect.json => drop(super::output::json(problem)),
        waypost_client::Error::Refused(problem) if problem.errors.len() > 1 => {
            problem
                .errors
                .iter()
                .for_each(|fault| super::output::complain(&format!("{}: {}", fault.path, fault.message)));
        }
        _ => {}
    }
}
